//! A real RocketMQ cluster: a name server and brokers, each a small JVM.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use crate::{Process, cache, eventually_within, repository, tail};

const START_PATIENCE: Duration = Duration::from_secs(180);
const LOG_LINES_SHOWN: usize = 30;
/// A broker also listens two below its port, and one above.
const PORTS_OF_A_BROKER: u16 = 4;
const OPENED_PACKAGES: [&str; 5] =
    ["java.nio", "sun.nio.ch", "java.lang", "jdk.internal.ref", "jdk.internal.misc"];

/// Small files and pools, and no refusals on a machine that is busy or whose disk is nearly full.
const SMALL: &str = "brokerIP1=127.0.0.1
bindAddress=127.0.0.1
mappedFileSizeCommitLog=33554432
mappedFileSizeConsumeQueue=600000
mappedFileSizeTimerLog=5200000
maxHashSlotNum=10000
maxIndexNum=100000
pullMessageThreadPoolNums=4
adminBrokerThreadPoolNums=4
clientManageThreadPoolNums=2
consumerManageThreadPoolNums=2
serverWorkerThreads=2
serverSelectorThreads=1
brokerFastFailureEnable=false
osPageCacheBusyTimeOutMills=60000
diskSpaceWarningLevelRatio=99
diskSpaceCleanForciblyRatio=99";

/// Installs its jars, unless that is done, and returns their folder.
pub fn install() -> Result<PathBuf> {
    let script = "set -euo pipefail; source lib.sh; source rocketmq.sh; install_rocketmq";
    let mut bash = Command::new("bash");
    let output =
        bash.current_dir(repository().join("tests/stock")).args(["-c", script]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(cache().join("bench/rocketmq"))
}

/// Its processes are killed when this is dropped.
pub struct RocketMq {
    pub address: String,
    /// `broker-a`, `broker-b` and so on.
    pub brokers: Vec<Part>,
    _name_server: Part,
}

impl RocketMq {
    /// Takes the ports from `port` on. `settings` are further lines of each `broker.conf`.
    pub async fn start(
        jars: &Path,
        dir: &Path,
        port: u16,
        brokers: u16,
        settings: &str,
    ) -> Result<Self> {
        let address = format!("127.0.0.1:{port}");
        let listen = format!("bindAddress=127.0.0.1\nlistenPort={port}");
        let name_server = Part::new(jars, dir.join("namesrv"), "namesrv.NamesrvStartup", &listen)?;
        name_server.ready().await?;
        let broker = |(number, letter): (u16, char)| {
            let (name, port) = (format!("broker-{letter}"), port + number * PORTS_OF_A_BROKER);
            let own = format!("brokerName={name}\nlistenPort={port}\nhaListenPort={}", port + 1);
            let all = format!("{own}\nnamesrvAddr={address}\n{SMALL}\n{settings}");
            Part::new(jars, dir.join(name), "broker.BrokerStartup", &all)
        };
        let brokers: Vec<_> = (1..=brokers).zip('a'..).map(broker).collect::<Result<_>>()?;
        try_join_all(brokers.iter().map(Part::ready)).await?;
        Ok(Self { address, brokers, _name_server: name_server })
    }
}

/// A name server or a broker.
pub struct Part {
    jars: PathBuf,
    home: PathBuf,
    class: &'static str,
    process: Process,
}

impl Part {
    fn new(jars: &Path, home: PathBuf, class: &'static str, settings: &str) -> Result<Self> {
        fs::create_dir_all(&home)?;
        fs::write(home.join("settings"), settings)?;
        Ok(Self { process: spawn(jars, &home, class)?, jars: jars.into(), home, class })
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills it if it runs, and starts it on the same data.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        self.process = spawn(&self.jars, &self.home, self.class)?;
        self.ready().await
    }

    async fn ready(&self) -> Result<()> {
        let printed = || fs::read_to_string(self.home.join("output")).unwrap_or_default();
        let is_up = || printed().contains("boot success");
        eventually_within(START_PATIENCE, "RocketMQ starts", || async {
            ensure!(is_up() || self.process.exit_status().is_some(), "{}", printed());
            Ok(())
        })
        .await?;
        ensure!(is_up(), "{} ended:\n{}", self.class, tail(&printed(), LOG_LINES_SHOWN));
        Ok(())
    }
}

fn spawn(jars: &Path, home: &Path, class: &str) -> Result<Process> {
    let mut java = Command::new("java");
    java.args(["-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
        .args(OPENED_PACKAGES.map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")))
        .arg(format!("-Duser.home={}", home.display()))
        .arg("--class-path")
        .arg(jars.join("*"))
        .args([&format!("org.apache.rocketmq.{class}"), "-c"])
        .arg(home.join("settings"))
        .env("ROCKETMQ_HOME", home);
    let output = home.join("output");
    fs::write(&output, "")?;
    Process::spawn_logged(java, &output)
}
