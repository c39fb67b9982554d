//! The cluster under test, and the machinery that faults work through.

pub(crate) mod clock;
mod compose;
pub(crate) mod delay;
pub(crate) mod disk;
pub(crate) mod facility;
pub(crate) mod firewall;
pub(crate) mod fsync;
mod local;
pub(crate) mod sandbox;

use std::ffi::OsStr;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub(crate) use self::compose::Compose;
pub(crate) use self::local::Local;
use crate::access::Access;
use crate::history::NodeId;

/// Nodes with ids from 1, as processes or as containers. The calls block.
pub(crate) trait Testbed {
    /// Each node's client address.
    fn addresses(&self) -> Vec<SocketAddr>;
    /// Absent for a cluster that is open to all.
    fn access(&self) -> Option<Access> {
        None
    }
    fn is_running(&self, node: NodeId) -> Result<bool>;
    /// How a node that is not running ended.
    fn exit_status(&self, node: NodeId) -> Result<String>;
    fn start(&self, node: NodeId) -> Result<()>;
    /// Kills all of them at nearly the same moment, and returns once they are gone.
    fn kill(&self, nodes: &[NodeId]) -> Result<()>;
    fn set_paused(&self, node: NodeId, paused: bool) -> Result<()>;
    fn log(&self, node: NodeId) -> Result<String>;
    /// Absent while the node has no network of its own.
    fn network(&self, node: NodeId) -> Result<Option<Network>>;
    /// For the faults that reach a node's process, disk or clock directly.
    fn local(&self) -> Result<&Local>;
}

/// A node's place in the network.
#[derive(Clone, Debug)]
pub(crate) struct Network {
    pub(crate) namespace: PathBuf,
    pub(crate) ip: IpAddr,
}

impl Network {
    /// The words that run a command in this namespace.
    fn enter(&self) -> [String; 2] {
        ["nsenter".to_owned(), format!("--net={}", self.namespace.display())]
    }

    fn command(&self, words: &str) -> Command {
        command(self.enter().iter().map(String::as_str).chain(words.split(' ')))
    }
}

fn command(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut words = words.into_iter();
    let mut command = Command::new(words.next().expect("a command has a program"));
    command.args(words);
    command
}

/// Runs a tool to its end, and returns what it printed.
fn run(command: &mut Command) -> Result<String> {
    feed(command, "")
}

fn feed(command: &mut Command, input: &str) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
    let fed = child.stdin.take().expect("it was piped").write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    fed?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
