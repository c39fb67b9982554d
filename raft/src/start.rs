//! Puts a replica together from its parts, bottom first, and starts it.

use std::sync::Arc;

use holdfast_host::Listener;
use holdfast_storage::Store;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use crate::barrier::Barrier;
use crate::clock::wall_ms;
use crate::config::Config;
use crate::consensus::{Consensus, Raft};
use crate::counters::Counters;
use crate::disk::Disk;
use crate::error::{StartError, TooOld};
use crate::forward::Forwarding;
use crate::life::Life;
use crate::machine::{AnyMachine, Erased, Machine};
use crate::maintenance::Maintenance;
use crate::members::Members;
use crate::memory::Memory;
use crate::monitor::Monitor;
use crate::peer::Calls;
use crate::propose::{Outbox, Proposer};
use crate::replica::{Parts, Replica};
use crate::replication::{Network, Replication};
use crate::server::Server;
use crate::store::{Audience, LogStore, Progress, StateMachine, StoreHandle};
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

async fn start_erased(
    config: Config,
    store: Arc<Store>,
    machine: AnyMachine,
) -> Result<Parts, StartError> {
    config.check()?;
    let listener = listen(&config).await?;
    let (host, tuning) = (config.host.clone(), Arc::new(config.for_openraft()?));
    let store = StoreHandle::new(store, host.clone());
    let (parts, server, log, state) = host.blocking(move || load(config, store, machine)).await?;
    let Parts { consensus, monitor, disk, .. } = &parts;
    let raft =
        Raft::build(consensus.me, tuning, Network(server.replication.clone()), log, state).await;
    let raft = raft.map_err(|error| StartError::Load(error.to_string()))?;
    consensus.raft.get_or_init(|| raft).run();

    // openraft publishes its view a moment after it starts, and until then this node would pass for empty.
    let loaded =
        consensus.raft().with_raft_state(|state| state.membership_state.effective().clone()).await;
    let loaded = loaded.map_err(|error| StartError::Load(error.to_string()))?;
    if listener.is_none() && loaded.voter_ids().any(|voter| voter != consensus.me) {
        monitor.halt().await;
        return Err(StartError::Config(
            "this node belongs to a cluster, so it needs its list of peers".into(),
        ));
    }
    monitor.refresh_view();
    disk.measure(&consensus.store).await;
    spawn_tasks(&parts, server, listener);
    Ok(parts)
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
) -> Result<(Parts, Server, LogStore, StateMachine), StartError> {
    let (log, memory) = open(&config, &store)?;
    let (memory, life, counters) = (Arc::new(memory), Life::default(), Counters::default());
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
    let consensus = Arc::new(Consensus::new(config, store, memory, applied));
    let (parts, server) = assemble(consensus, outbox, life, counters);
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
) -> (Parts, Server) {
    let disk = Arc::new(Disk::new(consensus.me, &consensus.config));
    let calls = Arc::new(Calls::new(consensus.clone()));
    let barrier = Arc::new(Barrier::new(consensus.clone(), calls.clone(), life.clone()));
    let survey =
        Arc::new(Survey::new(consensus.clone(), calls.clone(), disk.clone(), life.clone()));
    let takeover = Arc::new(Takeover::new(consensus.clone()));
    let forwarding = Arc::new(part!(Forwarding { consensus, outbox, takeover }));
    let replication =
        Arc::new(part!(Replication { consensus, calls, survey, takeover, disk, life, counters }));
    let members =
        part!(Members { consensus, calls, survey, barrier, disk; changing: Default::default() });
    let members = Arc::new(members);
    let monitor =
        Arc::new(part!(Monitor { consensus, barrier, members, outbox, disk, life, counters }));
    let maintenance = Arc::new(part!(Maintenance { consensus, disk, life, counters }));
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
    };
    (parts, server)
}

fn spawn_tasks(parts: &Parts, server: Server, listener: Option<Box<dyn Listener>>) {
    let Parts { consensus, life, barrier, survey, members, monitor, maintenance, .. } = parts;
    let faulted = life.clone();
    consensus.store.on_fault(move |error| faulted.fail(error));
    life.tasks.spawn(monitor.clone().stop_on_failure());
    life.spawn(server.forwarding.clone().deliver());
    if let Some(listener) = listener {
        life.spawn(Arc::new(server).serve(listener));
    }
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
