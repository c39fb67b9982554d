//! Replicas in one process, on real stores and sockets, of a machine that lists what it applies.

#![expect(clippy::disallowed_methods, reason = "the sockets are real on purpose")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use holdfast_raft::{Committed, Config, Machine, ProposeError, Proposer, Replica, Role};
use holdfast_storage::{
    Changes, DataDir, Error, OpenError, Options, Read, Result, Store, Table, Txn,
};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep};

/// Longer payloads are ballast: they are not listed, and nothing pins them.
const MAX_LISTED: usize = 100;

/// The log index of each listed payload, by position.
struct List;

impl Table for List {
    const ID: u8 = 16;
    type Key = u64;
    type Value = u64;
}

struct Length;

impl Table for Length {
    const ID: u8 = 17;
    type Key = ();
    type Value = u64;
}

pub(crate) struct Lister;

/// Applies an entry only once it is given leave, or no more can be given.
pub(crate) struct Dawdler(pub(crate) std::sync::mpsc::Receiver<()>);

impl Machine for Dawdler {
    type Reply = u64;

    fn apply(&mut self, txn: &mut Txn<'_>, entry: Committed) -> Result<u64> {
        _ = self.0.recv();
        Lister.apply(txn, entry)
    }

    fn publish(&mut self, _: Changes) -> Result<()> {
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Machine for Lister {
    /// The payload's position in the list.
    type Reply = u64;

    fn apply(&mut self, txn: &mut Txn<'_>, entry: Committed) -> Result<u64> {
        if entry.payload == "poison" {
            return Err(Error::Bug("a command does not decode".into()));
        }
        let position = txn.get::<Length>(&())?.unwrap_or(0);
        if entry.payload.len() <= MAX_LISTED {
            txn.put::<List>(&position, &entry.index);
            txn.put::<Length>(&(), &(position + 1));
            txn.pin_new(entry.index, entry.payload.len(), 1);
        }
        Ok(position)
    }

    fn publish(&mut self, _: Changes) -> Result<()> {
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

pub(crate) async fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = deadline();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// Returns an address that leads to `target`, and on which each connection is silent at first.
pub(crate) async fn slow_to_connect(target: String, silence: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = listener.accept().await {
            let target = target.clone();
            tokio::spawn(async move {
                sleep(silence).await;
                tokio::io::copy_bidirectional(&mut caller, &mut TcpStream::connect(target).await?)
                    .await
            });
        }
    });
    address
}

/// Returns an address that leads to `target`, and adds the bytes that cross it either way to `count`.
pub(crate) async fn metered(target: String, count: Arc<AtomicUsize>) -> String {
    async fn pass(
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        count: &AtomicUsize,
    ) -> Option<()> {
        let mut buffer = vec![0; 4096];
        loop {
            let read = from.read(&mut buffer).await.ok().filter(|read| *read > 0)?;
            count.fetch_add(read, Relaxed);
            to.write_all(&buffer[..read]).await.ok()?;
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = listener.accept().await {
            let (target, count) = (target.clone(), count.clone());
            tokio::spawn(async move {
                let mut callee = TcpStream::connect(target).await.ok()?;
                caller.set_nodelay(true).and(callee.set_nodelay(true)).ok()?;
                let (caller, callee) = (caller.split(), callee.split());
                tokio::select! {
                    ended = pass(caller.0, callee.1, &count) => ended,
                    ended = pass(callee.0, caller.1, &count) => ended,
                }
            });
        }
    });
    address
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(|entry| entry.unwrap()) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_folder(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

pub(crate) struct Node {
    pub(crate) replica: Replica,
    pub(crate) proposer: Proposer<u64>,
    pub(crate) store: Arc<Store>,
}

impl Node {
    pub(crate) fn propose(
        &self,
        payload: impl Into<Bytes>,
    ) -> impl Future<Output = Result<u64, ProposeError>> + 'static {
        self.proposer.propose(payload.into(), deadline())
    }

    pub(crate) async fn propose_briefly(&self, payload: &'static str) -> Result<u64, ProposeError> {
        self.proposer.propose(payload.into(), Instant::now() + Duration::from_millis(100)).await
    }

    /// Everything listed, read behind a barrier.
    pub(crate) async fn list(&self) -> Vec<String> {
        self.replica.barrier(deadline()).await.unwrap();
        let rows = self.store.read().scan::<List>(.., usize::MAX).unwrap();
        let payloads =
            rows.into_iter().map(|(_, index)| self.store.payload(index).unwrap().unwrap());
        payloads.map(|payload| String::from_utf8(payload.into()).unwrap()).collect()
    }

    pub(crate) fn metric(&self, name: &str) -> u64 {
        let (mut registry, mut text) = (Default::default(), String::new());
        self.replica.register_metrics(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }
}

pub(crate) struct Rig {
    pub(crate) nodes: BTreeMap<u32, Node>,
    /// Bound and never listening, which keeps each port ours while its node is down.
    ports: BTreeMap<u32, TcpSocket>,
    dirs: BTreeMap<u32, TempDir>,
}

impl Rig {
    pub(crate) async fn start(size: u32) -> Self {
        let mut rig = Self::lay_out(size);
        rig.run_all().await;
        rig
    }

    pub(crate) fn lay_out(size: u32) -> Self {
        // Shown when a test fails. Only the first test of a process can set it up.
        let filter = std::env::var("RUST_LOG").unwrap_or_else(|_| "holdfast_raft=info".into());
        let _ = tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init();
        let mut rig =
            Self { nodes: BTreeMap::new(), ports: BTreeMap::new(), dirs: BTreeMap::new() };
        (1..=size).for_each(|id| _ = rig.new_address(id));
        rig
    }

    pub(crate) async fn run_all(&mut self) {
        for id in self.peers().into_keys() {
            self.run(id).await;
        }
        self.settled().await;
    }

    pub(crate) fn new_address(&mut self, id: u32) -> String {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap().to_string();
        self.ports.insert(id, socket);
        address
    }

    pub(crate) async fn run(&mut self, id: u32) {
        self.run_with(id, |_| {}).await.unwrap();
    }

    /// Opens the store of a node that is not running.
    pub(crate) async fn store(&mut self, id: u32) -> Arc<Store> {
        let dir = self.dirs.entry(id).or_insert_with(|| TempDir::new().unwrap());
        let locked = || {
            Some(DataDir::lock(dir.path())).filter(|dir| !matches!(dir, Err(OpenError::Locked(_))))
        };
        let dir = eventually("the store to close", locked).await.unwrap();
        dir.open(id, &Options { memory_bytes: 16 << 20 }).unwrap()
    }

    pub(crate) fn peers(&self) -> BTreeMap<u32, String> {
        self.ports.iter().map(|(id, port)| (*id, port.local_addr().unwrap().to_string())).collect()
    }

    pub(crate) async fn run_with(
        &mut self,
        id: u32,
        adjust: impl FnOnce(&mut Config),
    ) -> Result<(), String> {
        let (store, peers) = (self.store(id).await, self.peers());
        let mut config = Config { node: id, peers, ..Config::default() };
        adjust(&mut config);
        let started = holdfast_raft::start(config, store.clone(), Lister).await;
        let (replica, proposer) = started.map_err(|error| error.to_string())?;
        self.nodes.insert(id, Node { replica, proposer, store });
        Ok(())
    }

    /// Stops a node without handing over.
    pub(crate) async fn stop(&mut self, id: u32) {
        self.nodes.remove(&id).unwrap().replica.shutdown().await;
    }

    /// A copy of the data directory of a node that is writing nothing.
    pub(crate) fn copy_of(&self, id: u32) -> TempDir {
        let copy = TempDir::new().unwrap();
        copy_folder(self.dirs[&id].path(), copy.path());
        copy
    }

    pub(crate) fn put_back(&mut self, id: u32, copy: TempDir) {
        self.dirs.insert(id, copy);
    }

    pub(crate) async fn wipe(&mut self, id: u32) {
        self.stop(id).await;
        self.dirs.remove(&id);
    }

    /// Waits until every running node knows all of them as voters, under one leader, and returns the leader.
    pub(crate) async fn settled(&self) -> u32 {
        let leader_seen_by = |node: &Node| {
            let status = node.replica.status();
            let votes =
                |id| status.nodes.iter().any(|node| node.id == id && node.role != Role::Learner);
            status.leader.filter(|_| {
                self.nodes.keys().copied().all(votes) && *node.replica.serving().borrow()
            })
        };
        eventually("the cluster to settle", || {
            let leaders: Option<Vec<u32>> = self.nodes.values().map(leader_seen_by).collect();
            leaders
                .filter(|all| all.iter().all(|id| *id == all[0] && self.nodes.contains_key(id)))
                .map(|all| all[0])
        })
        .await
    }

    pub(crate) async fn follower(&self) -> u32 {
        let leader = self.settled().await;
        *self.nodes.keys().find(|id| **id != leader).unwrap()
    }

    pub(crate) async fn assert_all_list(&self, want: &[impl AsRef<str>]) {
        let want: Vec<&str> = want.iter().map(AsRef::as_ref).collect();
        for (id, node) in &self.nodes {
            assert_eq!(node.list().await, want, "node {id}");
        }
    }
}
