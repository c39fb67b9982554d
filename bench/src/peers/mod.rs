//! The brokers that Holdfast is compared with. Each one's file holds all of its server settings, and its
//! class in `driver/` all of its client's.

mod cluster;
mod install;
mod kafka;
mod nats;
mod rabbitmq;
mod rocketmq;

use std::{path::Path, process::Command};

pub(crate) use self::{cluster::PeerCluster, install::install};
use crate::system::Peer;

/// A JVM with the driver and this peer's client on its class path.
pub(crate) fn driver(client: Peer, home: &Path) -> Command {
    let jars: &[&str] = match client {
        Peer::Kafka => &["kafka", "driver"],
        // The RocketMQ 5 client and the proxy each have their own build of the protocol's classes.
        Peer::Rocketmq => &["driver", "rocketmq"],
        Peer::Nats | Peer::Rabbitmq => &["driver"],
    };
    let jars = jars.iter().copied().map(install::class_path);
    let classes = install::driver_classes().display().to_string();
    let mut command = java(home, &jars.chain([classes]).collect::<Vec<_>>().join(":"));
    command.args(["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=off");
    command.arg("-Drmq.logback.configurationFile=rmq.client.logback.xml");
    command
}

fn java(home: &Path, class_path: &str) -> Command {
    let mut command = Command::new("java");
    command.arg(format!("-Duser.home={}", home.display())).args(["-cp", class_path]);
    command
}
