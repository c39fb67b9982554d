//! One `holdfast serve` process, across its restarts.

use std::{
    env,
    ffi::OsString,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use serde_json::Value;

use crate::{
    Http, Port, Process,
    binary::remove_variables,
    eventually,
    relay::{Link, Relay},
    tail,
};

/// A frozen node accepts connections and never answers, so questions about its state give up early.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The one setting that nodes inherit, so that every test can be run with any number of shards. A test's own wins.
const SHARDS: &str = "HOLDFAST_SHARDS";

/// How a node is run.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    /// The `holdfast` binary.
    pub binary: PathBuf,
    /// Words before the binary, such as `ip netns exec n1`. They must `exec` it, so that signals reach it.
    pub prefix: Vec<OsString>,
    /// The client address.
    pub listen: SocketAddr,
    /// The peer address.
    pub peer: SocketAddr,
    /// The data directory.
    pub data_dir: PathBuf,
    /// Further flags of `holdfast serve`.
    pub args: Vec<OsString>,
    /// Further environment variables.
    pub env: Vec<(OsString, OsString)>,
}

/// A member of a [`Cluster`](crate::Cluster), running or not.
#[derive(Debug)]
pub struct Node {
    id: u32,
    log: PathBuf,
    /// The links by which the other nodes reach this one, with their ids. Empty unless the cluster is relayed.
    inbound: Vec<(u32, Link)>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    spec: NodeSpec,
    /// The value of `--peers`.
    peers: String,
    process: Option<Arc<Process>>,
    relays: Vec<Relay>,
    paused: bool,
}

impl Node {
    pub(crate) fn new(
        id: u32,
        spec: NodeSpec,
        log: PathBuf,
        peers: String,
        inbound: Vec<(u32, Link)>,
    ) -> Self {
        let state =
            Mutex::new(State { spec, peers, process: None, relays: Vec::new(), paused: false });
        Self { id, log, inbound, state }
    }

    /// The node's id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The client address.
    pub fn address(&self) -> SocketAddr {
        self.state().spec.listen
    }

    /// How the node is run.
    pub fn spec(&self) -> NodeSpec {
        self.state().spec.clone()
    }

    /// Changes how the node is run, from its next start.
    pub fn reconfigure(&self, change: impl FnOnce(&mut NodeSpec)) {
        change(&mut self.state().spec);
    }

    /// Replaces the value of `--peers`, from the node's next start.
    pub fn set_peers(&self, peers: String) {
        self.state().peers = peers;
    }

    /// A new HTTP client for this node.
    pub fn http(&self) -> Http {
        Http::new(self.address())
    }

    /// The command that [`start`](Self::start) runs.
    pub fn command(&self) -> Command {
        let peers = self.state().peers.clone();
        self.command_for(self.spec(), &peers)
    }

    fn command_for(&self, spec: NodeSpec, peers: &str) -> Command {
        let mut words = spec.prefix.into_iter().chain([spec.binary.into_os_string()]);
        let mut command = Command::new(words.next().expect("the binary is there"));
        command
            .args(words)
            .args(["serve", "--id", &self.id.to_string(), "--data-dir"])
            .arg(spec.data_dir);
        command.args(["--listen", &spec.listen.to_string(), "--peers", peers]);
        if !self.inbound.is_empty() {
            command.args(["--peer-listen", &spec.peer.to_string()]);
        }
        remove_variables(&mut command, &["HOLDFAST_"]);
        command.envs(env::var_os(SHARDS).map(|shards| (SHARDS, shards)));
        command.args(spec.args).envs(spec.env);
        command
    }

    /// Starts a second process as this node, on a [copy](Self::copy_data) of its data and with ports of its own.
    /// Returns it with its client port and its peer port.
    pub fn start_twin(&self, data_dir: &Path, log: &Path) -> Result<(Process, [Port; 2])> {
        let (own, ports) = (self.spec(), [Port::reserve()?, Port::reserve()?]);
        let [listen, peer] =
            [0, 1].map(|at| SocketAddr::new(own.peer.ip(), ports[at].address().port()));
        let entry = |address| format!("{}={address}", self.id);
        let peers = self.state().peers.replace(&entry(own.peer), &entry(peer));
        let spec = NodeSpec { listen, peer, data_dir: data_dir.into(), ..own };
        Ok((Process::spawn_logged(self.command_for(spec, &peers), log)?, ports))
    }

    /// Starts the process, and does not wait for it to be [`ready`](Self::ready).
    pub fn start(&self) -> Result<()> {
        ensure!(!self.is_running(), "node {} is already running", self.id);
        let command = self.command();
        let mut state = self.state();
        state.relays.clear();
        state.relays = self
            .inbound
            .iter()
            .map(|(_, link)| link.open(state.spec.peer))
            .collect::<Result<_>>()?;
        state.process = Some(Arc::new(Process::spawn_logged(command, &self.log)?));
        state.paused = false;
        Ok(())
    }

    /// Waits until the node has a leader and has caught up. Fails at once if it exits instead.
    pub async fn ready(&self) -> Result<()> {
        let http = self.http().timeout(PROBE_TIMEOUT);
        let running = eventually(&format!("node {} is ready", self.id), || async {
            if !self.is_running() {
                return Ok(false);
            }
            let reply = http.get("/readyz").await?;
            ensure!(reply.status == 200, "status {}: {}", reply.status, reply.text());
            Ok(true)
        })
        .await?;
        ensure!(running, "node {} is not running. Its log ends:\n{}", self.id, self.log_tail(10));
        Ok(())
    }

    /// Sends SIGTERM, and waits for the node to exit.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM);
        self.resume();
        self.exited().await
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process()?.exit_status()
    }

    /// Waits for the node to exit by itself.
    pub async fn exited(&self) -> Result<ExitStatus> {
        let Some(process) = self.process() else { bail!("node {} was never started", self.id) };
        let status =
            process.exited().await.with_context(|| format!("node {} did not exit", self.id))?;
        self.state().relays.clear();
        Ok(status)
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.state().relays.clear();
        if let Some(process) = self.process() {
            process.kill();
        }
    }

    /// Freezes the process with SIGSTOP.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        self.state().paused = true;
    }

    /// Thaws the process with SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
        self.state().paused = false;
    }

    /// Sends any signal.
    pub fn signal(&self, signal: Signal) {
        if let Some(process) = self.process() {
            process.signal(signal);
        }
    }

    /// Kills the node and empties its data directory, which may be a mount point.
    pub fn wipe(&self) -> Result<()> {
        self.kill();
        for entry in fs::read_dir(self.spec().data_dir)? {
            let path = entry?.path();
            if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
        }
        Ok(())
    }

    /// Copies the data directory of a node that is stopped or frozen to `to`.
    pub fn copy_data(&self, to: &Path) -> Result<()> {
        ensure!(!self.is_running() || self.is_paused(), "node {} is running", self.id);
        copy_tree(&self.spec().data_dir, to)
    }

    /// Kills the node, and replaces its data with a [copy](Self::copy_data).
    pub fn put_back(&self, copy: &Path) -> Result<()> {
        self.wipe()?;
        copy_tree(copy, &self.spec().data_dir)
    }

    /// The process id, while the process exists.
    pub fn pid(&self) -> Option<u32> {
        self.process().filter(|process| process.exit_status().is_none()).map(|process| process.id())
    }

    /// Whether the process exists, paused or not.
    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    /// Whether the process exists and is frozen.
    pub fn is_paused(&self) -> bool {
        self.is_running() && self.state().paused
    }

    /// The cluster as this node sees it: `GET /v1/cluster`.
    pub async fn status(&self) -> Result<Value> {
        self.http().timeout(PROBE_TIMEOUT).get("/v1/cluster").await?.ok()
    }

    /// Unlike the status, metrics need no credentials.
    pub async fn metric(&self, name: &str) -> Result<f64> {
        self.http().timeout(PROBE_TIMEOUT).metric(name).await
    }

    /// Waits until the node holds exactly `count` pulls.
    pub async fn holds(&self, count: u64) -> Result<()> {
        eventually(&format!("node {} holds {count} pulls", self.id), || async {
            let held = self.metric("holdfast_held_pulls").await?;
            ensure!(held == count as f64, "it holds {held}");
            Ok(())
        })
        .await
    }

    /// The file that takes all that the node prints, across restarts.
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// All that the node has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until the node has printed `text`.
    pub async fn logs(&self, text: &str) -> Result<()> {
        eventually(&format!("node {} logs {text:?}", self.id), || async {
            ensure!(self.log().contains(text), "it has not");
            Ok(())
        })
        .await
    }

    pub(crate) fn log_tail(&self, lines: usize) -> String {
        tail(&self.log(), lines)
    }

    pub(crate) fn inbound(&self) -> &[(u32, Link)] {
        &self.inbound
    }

    fn process(&self) -> Option<Arc<Process>> {
        self.state().process.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Synced, so that the copy outlasts a power cut.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), &target)?;
            fs::File::open(target)?.sync_all()?;
        }
    }
    Ok(fs::File::open(to)?.sync_all()?)
}
