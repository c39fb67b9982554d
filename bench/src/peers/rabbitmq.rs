//! RabbitMQ: three clustered nodes.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{
    cluster::{Layout, Server},
    install::{cache, unless_made_from},
};
use crate::command::run;

const PACKAGE: &str = "rabbitmq-server=4.2.5";
const PORTS: [u16; 3] = [5672, 5772, 5872];

fn prefix() -> PathBuf {
    cache().join("rabbitmq")
}

pub(super) fn install() -> Result<()> {
    unless_made_from(PACKAGE.as_bytes(), &prefix(), || {
        let mut create = Command::new("micromamba");
        run(create.args(["create", "-qy", "-c", "conda-forge", PACKAGE, "-p"]).arg(prefix()))
    })
}

fn settings() -> String {
    let members = PORTS.map(|port| {
        format!("cluster_formation.classic_config.nodes.{port} = rabbit{port}@localhost\n")
    });
    "log.console = true
cluster_formation.peer_discovery_backend = classic_config
quorum_queue.commands_soft_limit = 1024
"
    .to_owned()
        + &members.concat()
}

fn server(port: u16, dir: &Path) -> Command {
    let home = dir.join(port.to_string());
    let path = env::var("PATH").unwrap_or_default();
    let mut command = Command::new(prefix().join("lib/rabbitmq/sbin/rabbitmq-server"));
    command
        .env("PATH", format!("{}:{path}", prefix().join("bin").display()))
        .env("HOME", dir)
        .env("RABBITMQ_NODENAME", format!("rabbit{port}@localhost"))
        .env("RABBITMQ_NODE_PORT", port.to_string())
        .env("RABBITMQ_CONFIG_FILE", dir.join("rabbitmq.conf"))
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", home.join("plugins"))
        .env("RABBITMQ_MNESIA_BASE", &home)
        .env("RABBITMQ_LOG_BASE", &home)
        // Without busy waiting, as its guide advises where nodes share their cores.
        .env(
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
            "-setcookie bench +sbwt none +sbwtdcpu none +sbwtdio none +stbt u",
        )
        // The script then becomes the server, so that signals reach it.
        .env("RUNNING_UNDER_SYSTEMD", "true");
    command
}

pub(super) fn lay_out(dir: &Path) -> Result<Layout> {
    fs::write(dir.join("rabbitmq.conf"), settings())?;
    let nodes = PORTS.map(|port| {
        let dir = dir.to_owned();
        let command = Box::new(move || server(port, &dir));
        Server { port, command, ready: "Server startup complete" }
    });
    Ok(Layout { helper: None, front: None, nodes: nodes.into(), entries: PORTS.to_vec() })
}
