//! NATS: three servers with JetStream.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::{
    cluster::{Layout, Server},
    install::{cache, unless_made_from},
};
use crate::command::run;

const MODULE: &str = "github.com/nats-io/nats-server/v2@v2.15.3";
const PORTS: [u16; 3] = [4222, 4322, 4422];

pub(super) fn install() -> Result<()> {
    let folder = cache().join("nats");
    unless_made_from(MODULE.as_bytes(), &folder, || {
        run(Command::new("go").args(["install", MODULE]).env("GOBIN", &folder))
    })
}

fn settings(port: u16, dir: &Path, fsync: bool) -> String {
    let routes = PORTS.map(|port| format!("nats://127.0.0.1:{}", port + 1)).join(", ");
    let (dir, route) = (dir.display(), port + 1);
    let sync = if fsync { "sync_interval: always" } else { "" };
    format!(
        r#"server_name: "{port}"
listen: "127.0.0.1:{port}"
cluster {{ name: bench, listen: "127.0.0.1:{route}", routes: [{routes}] }}
jetstream {{
  store_dir: "{dir}/{port}"
  {sync}
}}
"#
    )
}

pub(super) fn lay_out(dir: &Path, fsync: bool) -> Result<Layout> {
    let node = |port| {
        let config = dir.join(format!("{port}.conf"));
        fs::write(&config, settings(port, dir, fsync))?;
        let command = Box::new(move || {
            let mut command = Command::new(cache().join("nats/nats-server"));
            command.arg("--config").arg(&config);
            command
        });
        Ok(Server { port, command, ready: "metadata leader" })
    };
    let nodes = PORTS.into_iter().map(node).collect::<Result<_>>()?;
    Ok(Layout { helper: None, front: None, nodes, entries: PORTS.to_vec() })
}
