//! The workloads and the checks, for a cluster whose nodes and faults are someone else's: the simulator's.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use holdfast_client::Client;
use holdfast_host::Host;
use holdfast_tests::{PATIENCE, User};

use crate::access::Access;
use crate::check;
use crate::history::{Event, FaultWindow, Recorder, Setup, Workload};
use crate::schedule::FaultKind;
use crate::workload::{Clients, Crowd, Leaders};

/// Clients that record what they see, and the verdict on it.
pub struct Audit {
    clients: Arc<Clients>,
    workloads: Vec<Workload>,
    crowd: Crowd,
}

impl Audit {
    /// `addresses` are those of nodes 1, 2 and so on. Each event is written to `history` as a line.
    pub fn new(
        host: &Arc<dyn Host>,
        addresses: Vec<SocketAddr>,
        user: Option<User>,
        workloads: &[Workload],
        rate: f64,
        history: impl Write + Send + 'static,
    ) -> Result<Self> {
        let setup = Setup { workloads: workloads.into(), ..Setup::default() };
        let recorder = Recorder::writing_to(Box::new(history), setup);
        let access = user.map(|user| Access { user, certificate: None });
        let mut clients = Clients::new(host.clone(), recorder, addresses, access, rate)?;
        clients.patience = || PATIENCE;
        Ok(Self {
            clients: Arc::new(clients),
            workloads: workloads.into(),
            crowd: Crowd::default(),
        })
    }

    /// Waits until every node is ready, and starts the workloads. A topic lies on up to `spread` shards.
    pub async fn start(&mut self, spread: u32) -> Result<()> {
        self.clients.await_ready().await?;
        self.crowd = Crowd::start(&self.clients, &self.workloads, spread).await?;
        Ok(())
    }

    /// A client whose calls are not recorded.
    pub fn client(&self) -> &Client {
        &self.clients.failover
    }

    /// The nodes that lead, if the metadata group has a leader.
    pub async fn leaders(&self) -> Option<Leaders> {
        Some(self.clients.leaders_under(self.clients.leader().await?).await)
    }

    /// Makes a change that every node stores, whatever shards it holds.
    pub async fn write_to_all(&self) {
        _ = self.clients.failover.put_group(self.clients.metadata_change()).await;
    }

    /// Microseconds since the history began.
    pub fn now(&self) -> u64 {
        self.clients.recorder.now()
    }

    /// Tells the checks that clocks were wrong from `start` until now, so that leases may have ended early.
    pub fn clocks_were_wrong(&self, start: u64) {
        let (kind, detail, end) = (FaultKind::Clock, String::new(), self.now());
        let window = FaultWindow { kind, detail, start, end, evidence: None };
        self.clients.recorder.record(Event::Fault(window));
    }

    /// Waits until every node has its place, stores a message and serves it. Returns whether they all did.
    pub async fn recover(&self) -> bool {
        self.clients.recover().await
    }

    /// Stops the writers, lets the readers finish, and reads everything from every node.
    pub async fn finish(&mut self) -> Result<()> {
        std::mem::take(&mut self.crowd).finish(&self.clients).await?;
        self.clients.recorder.finish()
    }

    /// How many operations have succeeded.
    pub fn operations(&self) -> usize {
        self.clients.recorder.inspect(|history| history.ops.iter().filter(|op| op.is_ok()).count())
    }

    /// The kind and explanation of each anomaly. That a workload got too little done is one too.
    pub fn findings(&self) -> Vec<(String, String)> {
        self.clients.recorder.inspect(|history| {
            let anomalies = check::check(history).anomalies.into_iter();
            let explain = |it: check::Anomaly| {
                (it.kind.to_string(), format!("{} (operations {:?})", it.explanation, it.ops))
            };
            let starved = (history.ended && !check::enough_succeeded(history))
                .then(|| ("starved".into(), "too little succeeded in a workload".into()));
            anomalies.map(explain).chain(starved).collect()
        })
    }
}
