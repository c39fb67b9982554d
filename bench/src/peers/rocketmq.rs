//! RocketMQ: a master and two slaves in controller mode, with one name server that is the controller too.
//!
//! This is its most durable mode: the master fsyncs before it answers, and waits for every slave in the
//! sync set. A slave answers once it has the bytes, before its own fsync.

use std::{fs, path::Path};

use anyhow::Result;

use super::{
    cluster::{Layout, Server},
    install::class_path,
    java,
};

const NAME_SERVER_PORT: u16 = 9876;
const PROXY_PORT: u16 = 8081;
const PORTS: [u16; 3] = [10911, 11911, 12911];
const JVM: &str = "-Xms2g -Xmx2g -XX:+UseG1GC -XX:G1HeapRegionSize=16m -XX:G1ReservePercent=25 \
    --add-opens=java.base/java.nio=ALL-UNNAMED --add-opens=java.base/sun.nio.ch=ALL-UNNAMED \
    --add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/jdk.internal.ref=ALL-UNNAMED \
    --add-opens=java.base/jdk.internal.misc=ALL-UNNAMED";

const NAME_SERVER: &str = "enableControllerInNamesrv=true
controllerDLegerGroup=bench
controllerDLegerPeers=n0-127.0.0.1:9878
controllerDLegerSelfId=n0
";

const BROKER: &str = "brokerName=bench
brokerId=-1
brokerRole=SLAVE
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
namesrvAddr=127.0.0.1:9876
controllerAddr=127.0.0.1:9878
enableControllerMode=true
flushDiskType=SYNC_FLUSH
allAckInSyncStateSet=true
minInSyncReplicas=2
brokerFastFailureEnable=false
maxTransferCountOnMessageInMemory=1024
maxTransferBytesOnMessageInMemory=1048576
maxTransferCountOnMessageInDisk=1024
maxTransferBytesOnMessageInDisk=1048576
";

/// A mirror's source. It has the default limits on a pull, as a cluster that is moved from would.
const LONE_BROKER: &str = "brokerName=bench
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
namesrvAddr=127.0.0.1:9876
brokerFastFailureEnable=false
";

const PROXY: &str = r#"{
  "rocketMQClusterName": "DefaultCluster",
  "namesrvAddr": "127.0.0.1:9876",
  "localServeAddr": "127.0.0.1",
  "enableTopicMessageTypeCheck": false,
  "enableBatchAck": true
}"#;

fn server(dir: &Path, port: u16, main: &'static str, settings: &str) -> Result<Server> {
    let (home, config) = (dir.join(port.to_string()), dir.join(format!("{port}.conf")));
    fs::write(&config, format!("{settings}listenPort={port}\nhaListenPort={}\n", port + 1))?;
    let command = Box::new(move || {
        let mut command = java(&home, &class_path("rocketmq"));
        command.env("ROCKETMQ_HOME", &home).args(JVM.split(' '));
        command.arg(format!("org.apache.rocketmq.{main}")).arg("-c").arg(&config);
        command
    });
    Ok(Server { port, command, ready: "boot success" })
}

fn proxy(dir: &Path) -> Result<Server> {
    let (home, config) = (dir.join("proxy"), dir.join("proxy.json"));
    fs::write(&config, PROXY)?;
    let command = Box::new(move || {
        let mut command = java(&home, &class_path("rocketmq"));
        command.env("ROCKETMQ_HOME", &home).args(JVM.split(' '));
        command.args(["org.apache.rocketmq.proxy.ProxyStartup", "-pc"]).arg(&config);
        command
    });
    Ok(Server { port: PROXY_PORT, command, ready: "startup successfully" })
}

pub(super) fn lay_out(dir: &Path, with_proxy: bool) -> Result<Layout> {
    let helper = server(dir, NAME_SERVER_PORT, "namesrv.NamesrvStartup", NAME_SERVER)?;
    let nodes = PORTS.into_iter().map(|port| server(dir, port, "broker.BrokerStartup", BROKER));
    let nodes = nodes.collect::<Result<_>>()?;
    let front = with_proxy.then(|| proxy(dir)).transpose()?;
    Ok(Layout { helper: Some(helper), nodes, front, entries: vec![NAME_SERVER_PORT] })
}

/// One plain master and a name server.
pub(super) fn lay_out_alone(dir: &Path) -> Result<Layout> {
    let helper = server(dir, NAME_SERVER_PORT, "namesrv.NamesrvStartup", "")?;
    let nodes = vec![server(dir, PORTS[0], "broker.BrokerStartup", LONE_BROKER)?];
    Ok(Layout { helper: Some(helper), nodes, front: None, entries: vec![NAME_SERVER_PORT] })
}
