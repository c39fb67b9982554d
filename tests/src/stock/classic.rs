//! The classic clients.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

use super::driver::Driver;
use crate::repository;

/// Installs them all, unless that is done.
pub fn install() -> Result<()> {
    let installed = Command::new(repository().join("tests/stock/classic/install")).output()?;
    ensure!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    Ok(())
}

/// `line` is what `tests/stock/classic/run` takes. Clients write logs under `home`.
pub fn program(line: &str, servers: &[String], home: &Path) -> Command {
    let mut command = Command::new(repository().join("tests/stock/classic/run"));
    command.args(line.split(' ')).env("LOGS", home).env_remove("ACCESS_KEY");
    command.env("NAMESRV_ADDR", servers.join(";")).env("GRPC_ADDR", servers.join(";"));
    command
}

/// The driver of `java4`, `java5`, `go` or `python`.
pub fn driver(client: &str, servers: &[String]) -> Result<Driver> {
    Driver::start(|home| program(&format!("{client} Driver"), servers, home))
}

/// The application of `java5/Moving.java`, whose commands each name their cluster.
pub fn moving_application(servers: &[String]) -> Result<Driver> {
    let line = "java5 -Drocketmq.client.rebalance.waitInterval=1000 Moving";
    Driver::start(|home| program(line, servers, home))
}
