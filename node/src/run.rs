//! One node, from its start to its stop.

use std::{
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Result, anyhow};
use holdfast_broker::{Admission, Broker};
use holdfast_host::{Host, Os};
use holdfast_raft::PeerTls;
use holdfast_rocketmq::Remoting;
use holdfast_storage::{Disk, Error as Fault, Store};
use prometheus_client::registry::Registry;
use tokio::{runtime::Handle, sync::oneshot, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    advertise,
    config::Settings,
    grpc, http,
    metrics::{self, Metrics},
    net::{Frontends, Guard, Ports, Watcher},
    recovery, store, tls,
};

/// How long a stopping node still takes the requests that clients had already sent.
const LAST_CALL: Duration = Duration::from_millis(100);
/// How long it then waits for its last replies to be read.
const LAST_REPLIES: Duration = Duration::from_secs(1);

/// What a node is given to run on.
pub struct Surroundings {
    /// Its network, and its threads for work that blocks.
    pub host: Arc<dyn Host>,
    /// Where its store lives.
    pub disk: Disk,
    /// Where Raft's tasks run.
    pub raft_runtime: Handle,
    /// Is handed the store once that is open.
    pub opened: oneshot::Sender<Weak<Store>>,
}

impl Surroundings {
    /// The operating system's network, threads and files, and RocksDB.
    pub fn real(raft_runtime: Handle) -> Self {
        Self {
            host: Arc::new(Os),
            disk: Disk::default(),
            raft_runtime,
            opened: oneshot::channel().0,
        }
    }
}

/// How a node ended, if it did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It was told to.
    Stopped,
    /// Its store is damaged. A new process will set it aside, and be refilled.
    NeedsRestart,
}

/// What the files that the settings name hold.
struct Secrets {
    client_tls: TlsAcceptor,
    peer_tls: Option<PeerTls>,
    expiries: tls::Expiries,
    admission: Admission,
}

impl Secrets {
    fn read(settings: &Settings) -> Result<Self> {
        let expiries = tls::Expiries::default();
        let client_tls = tls::for_clients(settings, &expiries)?;
        let peer_tls = tls::for_peers(settings, &expiries)?;
        Ok(Self { client_tls, peer_tls, expiries, admission: settings.admission()? })
    }
}

/// Fails if a node could not start from the files that the settings name. Opens no port and no store.
pub async fn check(settings: &Settings) -> Result<()> {
    Secrets::read(settings).map(drop)
}

/// Runs a node until `signalled` is cancelled, or it fails.
pub async fn serve(
    settings: &Settings,
    Surroundings { host, disk, raft_runtime, opened }: Surroundings,
    signalled: CancellationToken,
) -> Result<End> {
    let Secrets { client_tls, peer_tls, expiries, admission } = Secrets::read(settings)?;
    let ports = Ports::bind(&*host, &settings.listen(), settings.window()).await?;
    let bound = ports.addresses()?;
    let store = store::open(settings, disk)?;
    _ = opened.send(Arc::downgrade(&store));

    let config = holdfast_broker::Config {
        raft: holdfast_raft::Config {
            runtime: Some(raft_runtime),
            host,
            ..settings.replica(advertise::addresses(settings, &bound), peer_tls)
        },
        admission,
        long_polling: settings.long_polling,
        auto_create_topics: settings.auto_create_topics,
        max_held_pulls: settings.max_held_pulls.unwrap_or(usize::MAX),
        memory: settings.memory(),
        more_memory_for_holds: settings.more_memory_for_holds(),
        shards: settings.shards,
        replicas: settings.replicas,
        zone: settings.zone.clone().unwrap_or_default(),
        replace_after: settings.replace_after,
    };
    let failure = match Broker::start(config, Arc::clone(&store)).await {
        Ok(broker) => {
            let stopping = CancellationToken::new();
            let frontends = frontends(settings, &broker, expiries, &stopping)?;
            let remoting = Arc::clone(&frontends.remoting);
            let connections = ports.open(frontends, client_tls);
            tokio::spawn(announce(broker.clone(), bound));
            tokio::spawn(recovery::watch(broker.clone(), settings.data_dir.clone()));
            tokio::select! {
                reason = broker.replica().failed() => anyhow!(reason),
                () = signalled.cancelled() => {
                    tracing::info!("stopping");
                    remoting.drain(settings.drain).await;
                    stop(&broker, &stopping, &connections).await;
                    return Ok(End::Stopped);
                }
            }
        }
        Err(error) => error.into(),
    };
    match store.fault() {
        Some(damage @ Fault::Damaged(_)) => {
            store::repair(settings, &damage).map(|()| End::NeedsRestart)
        }
        Some(bug @ Fault::Bug(_)) => Err(store::halted(&bug)),
        Some(Fault::Io(_) | Fault::Removed) | None => Err(failure),
    }
}

fn frontends(
    settings: &Settings,
    broker: &Broker,
    expiries: tls::Expiries,
    stopping: &CancellationToken,
) -> Result<Frontends> {
    let mut registry = Registry::with_prefix(metrics::PREFIX);
    broker.register_metrics(&mut registry);
    expiries.register(&mut registry);
    let metrics = Metrics::new(&mut registry);
    Ok(Frontends {
        broker: broker.clone(),
        watcher: Watcher::new(broker.budget().clone(), metrics.dropped.clone()),
        window: settings.window(),
        metrics,
        http: http::router(broker.clone(), registry, stopping.clone()),
        grpc: grpc::router(broker, stopping)?,
        remoting: Arc::new(Remoting::new(broker.clone())),
        guard: Guard { own_hosts: settings.own_hosts() },
        require_tls: settings.require_tls,
        serving: broker.replica().serving(),
        stopping: stopping.clone(),
    })
}

/// Says that the node is ready, once it is. Only then does it know whether the cluster has users.
async fn announce(broker: Broker, bound: Vec<SocketAddr>) {
    let node = broker.config().raft.node;
    let listen = bound.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    tracing::info!(node, %listen, version = %env!("CARGO_PKG_VERSION"), "starting");
    if broker.started().wait_for(|started| *started).await.is_err() {
        return;
    }
    if !broker.access_control_is_on() && bound.iter().any(|address| !address.ip().is_loopback()) {
        match broker.config().admission {
            Admission::Anonymous => tracing::warn!(
                %listen,
                "access control is off: anyone who reaches this node can read and change everything; \
                 `holdfast user create` turns it on"
            ),
            Admission::Loopback => tracing::warn!(
                %listen,
                "there are no users, so only loopback callers are served: run `holdfast user create` here, or \
                 give --admin-secret-file or --allow-anonymous"
            ),
            Admission::Administrator(_) => {}
        }
    }
    let cluster = format!("{:016x}", broker.replica().cluster_id().unwrap_or_default());
    tracing::info!(node, %listen, %cluster, "ready");
}

/// The leadership goes first, while this node still forwards what it is sent, so that no send fails.
async fn stop(broker: &Broker, stopping: &CancellationToken, connections: &TaskTracker) {
    broker.replica().hand_over().await;
    stopping.cancel();
    _ = timeout(LAST_CALL, connections.wait()).await;
    broker.shutdown().await;
    _ = timeout(LAST_REPLIES, connections.wait()).await;
    tracing::info!("stopped");
}
