//! Puts a replica together from its parts, bottom first, and starts it.

use std::sync::Arc;

use holdfast_host::Listener;
use holdfast_storage::Store;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use crate::barrier::Barrier;
use crate::clock::wall_ms;
use crate::config::Config;
use crate::consensus::{Consensus, Raft};
use crate::counters::Counters;
use crate::detector::Detector;
use crate::disk::Disk;
use crate::error::{StartError, TooOld};
use crate::exchange::Exchange;
use crate::forward::Forwarding;
use crate::life::Life;
use crate::machine::{AnyMachine, Erased, Machine};
use crate::maintenance::Maintenance;
use crate::members::{Members, Seating, Steward, member_ids};
use crate::memory::Memory;
use crate::monitor::Monitor;
use crate::peer::{Calls, Route, Trunks};
use crate::port::Port;
use crate::propose::{Outbox, Proposer};
use crate::pulses::Pulses;
use crate::quiet::Quiet;
use crate::replica::{Node, Parts, Replica};
use crate::replication::{Network, Replication};
use crate::server::Server;
use crate::shards::{Held, Shards};
use crate::store::{
    Audience, LogStore, Progress, StateMachine, StoreHandle, found, was_interrupted,
};
use crate::survey::Survey;
use crate::takeover::Takeover;

/// Starts this node's replica of `machine`. Returns without waiting for any peer.
pub async fn start<M: Machine>(
    config: Config,
    store: Arc<Store>,
    machine: M,
) -> Result<(Replica, Proposer<M::Reply>), StartError> {
    let runtime = config.runtime.clone().unwrap_or_else(Handle::current);
    let starting = runtime.spawn(start_erased(config, store, Box::new(Erased(machine))));
    let parts = starting.await.map_err(|error| StartError::Load(error.to_string()))??;
    let proposer = Proposer::new(parts.outbox.clone());
    Ok((Replica(Arc::new(parts)), proposer))
}

impl Replica {
    /// On the root: starts this node's replica of the shard whose store this is. A founder's empty store gets the first
    /// state, and any other is filled by the leader. Returns without waiting for any peer.
    pub async fn start_shard<M: Machine>(
        &self,
        store: Arc<Store>,
        seating: Seating,
        machine: M,
    ) -> Result<(Replica, Proposer<M::Reply>), StartError> {
        let runtime = self.0.consensus.config.runtime.clone().unwrap_or_else(Handle::current);
        let starting = start_shard(self.0.clone(), store, seating, Box::new(Erased(machine)));
        let parts =
            runtime.spawn(starting).await.map_err(|it| StartError::Load(it.to_string()))??;
        let proposer = Proposer::new(parts.outbox.clone());
        Ok((Replica(Arc::new(parts)), proposer))
    }
}

async fn start_erased(
    config: Config,
    store: Arc<Store>,
    machine: AnyMachine,
) -> Result<Parts, StartError> {
    config.check()?;
    let listener = listen(&config).await?;
    let tuning = config.for_openraft()?;
    let (parts, server) = launch(config, tuning, store, machine, None).await?;
    let Parts { consensus, monitor, disk, .. } = &parts;
    if listener.is_none() && consensus.view().membership().voter_ids().any(|it| it != consensus.me)
    {
        monitor.halt().await;
        return Err(StartError::Config(
            "this node belongs to a cluster, so it needs its list of peers".into(),
        ));
    }
    disk.measure(&consensus.store).await;
    spawn_tasks(&parts, server, listener);
    Ok(parts)
}

async fn start_shard(
    root: Arc<Parts>,
    store: Arc<Store>,
    seating: Seating,
    machine: AnyMachine,
) -> Result<Parts, StartError> {
    let refuse = |reason: &str| StartError::Config(reason.into());
    let shard = store.shard().ok_or_else(|| refuse("the root's store is no shard's"))?;
    let shards = root.node.shards.clone();
    if shards.get(shard).is_some() {
        return Err(refuse("this node already runs a replica of the shard"));
    }
    let config = Config { peers: Default::default(), ..root.consensus.config.clone() };
    let identity = store.identity();
    if seating.founders.contains(&(identity.node, identity.disk)) {
        let (store, founders) = (store.clone(), member_ids(&seating.founders).collect());
        config.host.blocking(move || found(&store, shard.first_index(), founders)).await?;
    }
    let tuning = config.for_quiet_openraft()?;
    let (mut parts, server) = launch(config, tuning, store, machine, Some(root.clone())).await?;

    let Parts { life, barrier, members, monitor, maintenance, .. } = &parts;
    let (detector, takeover) = (shards.detector.clone(), server.takeover.clone());
    let steward = Arc::new(Steward::new(shard, members.clone(), detector.clone(), seating));
    let quiet = Arc::new(Quiet::new(shard, monitor.clone(), steward.clone(), takeover, detector));
    life.spawn(server.forwarding.clone().deliver());
    life.spawn(monitor.clone().follow_view());
    life.spawn(barrier.clone().run_rounds());
    life.spawn(steward.clone().run());
    let held = Held { quiet: quiet.clone(), server, maintenance: maintenance.clone() };
    shards.held.lock().insert(shard, held);
    life.spawn(quiet.clone().report_views());
    life.spawn(quiet.clone().serve());
    life.spawn(quiet.clone().stand());
    // The shutdown of either waits for this.
    root.life.tasks.spawn(life.tasks.track_future(async move {
        quiet.monitor.life.stop.cancelled().await;
        shards.held.lock().remove(&shard);
        shards.detector.stirred.notify_one();
        quiet.monitor.halt().await;
    }));
    parts.steward = Some(steward);
    Ok(parts)
}

/// Loads a replica and starts its Raft, but none of its tasks. A shard's is given the `root`.
async fn launch(
    config: Config,
    tuning: openraft::Config,
    store: Arc<Store>,
    machine: AnyMachine,
    root: Option<Arc<Parts>>,
) -> Result<(Parts, Arc<Server>), StartError> {
    let (host, runtime) = (config.host.clone(), Handle::current());
    let store = StoreHandle::new(store, host.clone());
    let loading = host.blocking(move || load(config, store, machine, root.as_deref(), runtime));
    let (parts, server, log, state) = loading.await?;
    let (consensus, network) = (&parts.consensus, Network(server.replication.clone()));
    let raft = Raft::build(consensus.me, Arc::new(tuning), network, log, state).await;
    let raft = raft.map_err(|error| StartError::Load(error.to_string()))?;
    consensus.raft.get_or_init(|| raft).run();

    // openraft publishes its view a moment after it starts, and until then this node would pass for empty.
    let loaded = consensus.raft().with_raft_state(|_| ()).await;
    loaded.map_err(|error| StartError::Load(error.to_string()))?;
    parts.monitor.refresh_view();
    Ok((parts, Arc::new(server)))
}

async fn listen(config: &Config) -> Result<Option<Box<dyn Listener>>, StartError> {
    let Some(own_entry) = config.peers.get(&config.node) else { return Ok(None) };
    let address = config.peer_listen.as_ref().unwrap_or(own_entry);
    let listener = config.host.listen(address, Default::default()).await;
    listener.map(Some).map_err(|cause| StartError::Listen { address: address.clone(), cause })
}

/// Checks the store against the settings, and records this start. Blocks.
fn open(config: &Config, store: &StoreHandle) -> Result<(LogStore, Memory), StartError> {
    let stored = store.identity().node;
    if stored != config.node {
        return Err(StartError::Config(format!(
            "the store belongs to node {stored}, not to node {}",
            config.node
        )));
    }
    if was_interrupted(store)? {
        let advice = "run it again, or give this store up with `holdfast rejoin`";
        return Err(StartError::Config(format!("`holdfast recover` was interrupted: {advice}")));
    }
    let progress = Progress::load(&store.read())?;
    TooOld::check(progress.format, config.newest_format)?;
    let log = LogStore::open(store.clone())?;
    log.check_covers(progress.applied)?;
    let (vote, last) = (log.vote()?.map(|vote| vote.leader_id), log.state()?.last_log_id);
    if let (Some(pinned), Some(stored)) = (config.cluster, store.identity().cluster)
        && pinned != stored
        && last.is_some()
    {
        return Err(StartError::Config(format!(
            "the data directory belongs to cluster {stored:016x}, and --cluster-id is {pinned:016x}"
        )));
    }
    Ok((log, Memory::open(store, vote, last, wall_ms())?))
}

fn load(
    config: Config,
    store: StoreHandle,
    machine: AnyMachine,
    root: Option<&Parts>,
    runtime: Handle,
) -> Result<(Parts, Server, LogStore, StateMachine), StartError> {
    let (log, memory) = open(&config, &store)?;
    let (memory, life, counters) = match root {
        None => (Arc::new(memory), Life::default(), Counters::default()),
        Some(root) => {
            (memory.beside(&root.consensus.memory), root.life.child(), root.counters.for_shard())
        }
    };

    let outbox = Arc::new(Outbox::new(memory.me, memory.boot, config.proposal_bytes));
    let (publish, applied) = watch::channel(Default::default());
    let audience = Audience {
        applied: publish,
        outbox: outbox.clone(),
        memory: memory.clone(),
        snapshots: counters.snapshots_installed.clone(),
        life: life.clone(),
    };
    let state = StateMachine::open(store.clone(), machine, config.newest_format, audience)?;
    let above = root.map(|root| root.consensus.clone());
    let consensus = Arc::new(Consensus::new(config, store, memory, applied, above));
    let (parts, server) = assemble(consensus, outbox, life, counters, root, runtime);
    Ok((parts, server, log, state))
}

/// A part with a clone of each variable named.
macro_rules! part {
    ($part:ident { $($field:ident),* $(; $($rest:tt)*)? }) => {
        $part { $($field: $field.clone(),)* $($($rest)*)? }
    };
}

fn assemble(
    consensus: Arc<Consensus>,
    outbox: Arc<Outbox>,
    life: Life,
    counters: Counters,
    root: Option<&Parts>,
    runtime: Handle,
) -> (Parts, Server) {
    let Consensus { me, config, group, .. } = &*consensus;
    let disk = root.map_or_else(|| Disk::new(*me, config), |root| root.disk.for_shard(*me, config));
    let disk = Arc::new(disk);
    let node = root
        .map_or_else(|| assemble_node(&consensus, &disk, &life, runtime), |root| root.node.clone());
    let (trunks, detector) = (node.trunks.clone(), node.shards.detector.clone());
    let route = group.shard().map(|shard| Route { shard, trunks, detector, life: life.clone() });
    let calls = Arc::new(Calls::new(consensus.clone(), route));
    let barrier = Arc::new(Barrier::new(consensus.clone(), calls.clone(), life.clone()));
    let survey = root.map_or_else(
        || Arc::new(Survey::new(consensus.clone(), calls.clone(), disk.clone(), life.clone())),
        |root| root.survey.clone(),
    );
    let takeover = Arc::new(Takeover::new(consensus.clone()));
    let forwarding = Arc::new(part!(Forwarding { consensus, calls, outbox, takeover }));
    let replication =
        Arc::new(part!(Replication { consensus, calls, survey, takeover, disk, life, counters }));
    let members = part!(Members { consensus, calls, survey, barrier, disk, life; most_voters: Mutex::default(), changing: Default::default() });
    let members = Arc::new(members);
    let monitor =
        Arc::new(part!(Monitor { consensus, barrier, members, outbox, disk, life, counters }));
    let maintenance = Arc::new(
        part!(Maintenance { consensus, disk, life, counters; held_since: Mutex::default() }),
    );
    let server =
        part!(Server { consensus, survey, members, replication, forwarding, takeover, disk, life });
    let backups = Arc::new(Semaphore::new(1));
    let parts = Parts {
        consensus,
        life,
        outbox,
        disk,
        counters,
        barrier,
        survey,
        members,
        monitor,
        maintenance,
        backups,
        node,
        steward: None,
    };
    (parts, server)
}

fn assemble_node(root: &Arc<Consensus>, disk: &Arc<Disk>, life: &Life, runtime: Handle) -> Node {
    let trunks = Arc::new(Trunks::new(root.clone(), life.clone(), runtime));
    let detector = Arc::new(Detector::new(&root.config));
    let exchange = Exchange::new(root.me.node, trunks.clone(), detector.clone(), life.clone());
    let pulses =
        Pulses::new(root.clone(), trunks.clone(), detector.clone(), disk.clone(), life.clone());
    let (pulses, heartbeat) = (Arc::new(pulses), root.config.heartbeat);
    let shards = Shards { detector, pulses, heartbeat, held: Mutex::default() };
    Node { trunks, exchange: Arc::new(exchange), shards: Arc::new(shards) }
}

fn spawn_tasks(parts: &Parts, server: Arc<Server>, listener: Option<Box<dyn Listener>>) {
    let Parts { consensus, life, barrier, survey, members, monitor, maintenance, .. } = parts;
    let Node { shards, exchange, .. } = &parts.node;
    let faulted = life.clone();
    consensus.store.on_fault(move |error| faulted.fail(error));
    life.tasks.spawn(monitor.clone().stop_on_failure());
    life.spawn(server.forwarding.clone().deliver());
    if let Some(listener) = listener {
        life.spawn(Arc::new(part!(Port { shards, exchange; root: server })).serve(listener));
        life.spawn(shards.pulses.clone().follow_members());
    }
    life.spawn(shards.clone().beat());
    life.spawn(shards.clone().expire_proposals());
    life.spawn(shards.clone().reclaim());
    life.spawn(shards.clone().scrub());
    life.spawn(monitor.clone().follow_view());
    life.spawn(monitor.clone().follow_contact());
    life.spawn(monitor.clone().follow_disk());
    life.spawn(monitor.clone().follow_withdrawal());
    life.spawn(monitor.clone().expire_proposals());
    life.spawn(barrier.clone().run_rounds());
    life.spawn(survey.clone().run());
    life.spawn(members.clone().enlist());
    life.spawn(members.clone().steward());
    life.spawn(maintenance.clone().remember());
    life.spawn(maintenance.clone().reclaim());
    life.spawn(maintenance.clone().scrub());
}
