//! Starts a replica.

use std::sync::Arc;

use holdfast_storage::Store;
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use crate::clock::wall_ms;
use crate::consensus::Core;
use crate::machine::{AnyMachine, Erased};
use crate::memory::Memory;
use crate::store::{LogStore, StateMachine};
use crate::types::Raft;
use crate::{Config, Machine, Proposer, Replica, StartError, TooOld};
use crate::{
    barrier, blocking, disk, forward, maintenance, members, monitor, replication, server, store,
};

/// Starts this node's replica of `machine`. Returns without waiting for any peer.
pub async fn start<M: Machine>(
    config: Config,
    store: Arc<Store>,
    machine: M,
) -> Result<(Replica, Proposer<M::Reply>), StartError> {
    let runtime = config.runtime.clone().unwrap_or_else(Handle::current);
    let starting = runtime.spawn(start_erased(config, store, Box::new(Erased(machine))));
    let core = starting.await.map_err(|error| StartError::Load(error.to_string()))??;
    let proposer = Proposer::new(core.outbox.clone());
    Ok((Replica { core }, proposer))
}

async fn start_erased(
    config: Config,
    store: Arc<Store>,
    machine: AnyMachine,
) -> Result<Arc<Core>, StartError> {
    config.check()?;
    let listener = listen(&config).await?;
    let (core, log, state) = blocking(move || load(config, store, machine)).await?;
    let network = replication::Network(core.clone());
    let raft =
        Raft::build(core.me, Arc::new(core.config.for_openraft()?), network, log, state).await;
    let raft = raft.map_err(|error| StartError::Load(error.to_string()))?;
    core.raft.get_or_init(|| raft).run();

    // openraft publishes its view a moment after it starts, and until then this node would pass for empty.
    let loaded =
        core.raft().with_raft_state(|state| state.membership_state.effective().clone()).await;
    let loaded = loaded.map_err(|error| StartError::Load(error.to_string()))?;
    if listener.is_none() && loaded.voter_ids().any(|voter| voter != core.me) {
        monitor::halt(&core).await;
        return Err(StartError::Config(
            "this node belongs to a cluster, so it needs its list of peers".into(),
        ));
    }
    monitor::refresh_view(&core);
    disk::measure(&core).await;
    spawn_tasks(&core, listener);
    Ok(core)
}

async fn listen(config: &Config) -> Result<Option<TcpListener>, StartError> {
    let Some(own_entry) = config.peers.get(&config.node) else { return Ok(None) };
    let address = config.peer_listen.as_ref().unwrap_or(own_entry);
    let listener = TcpListener::bind(address).await;
    listener.map(Some).map_err(|cause| StartError::Listen { address: address.clone(), cause })
}

fn load(
    config: Config,
    store: Arc<Store>,
    machine: AnyMachine,
) -> Result<(Arc<Core>, LogStore, StateMachine), StartError> {
    let stored = store.identity().node;
    if stored != config.node {
        return Err(StartError::Config(format!(
            "the store belongs to node {stored}, not to node {}",
            config.node
        )));
    }
    let progress = store::Progress::load(&store.read())?;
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
    let memory = Memory::open(&store, vote, last, wall_ms())?;
    let core = Arc::new(Core::new(config, store, memory));
    let state = StateMachine::open(core.clone(), machine)?;
    Ok((core, log, state))
}

fn spawn_tasks(core: &Arc<Core>, listener: Option<TcpListener>) {
    let faulted = Arc::downgrade(core);
    core.store
        .on_fault(move |error| faulted.upgrade().into_iter().for_each(|core| core.fail(&error)));
    core.tasks.spawn(monitor::stop_on_failure(core.clone()));
    if let Some(listener) = listener {
        core.spawn(|core| server::serve(core, listener));
    }
    core.spawn(monitor::follow_view);
    core.spawn(monitor::follow_contact);
    core.spawn(monitor::expire_proposals);
    core.spawn(monitor::follow_withdrawal);
    core.spawn(maintenance::remember);
    core.spawn(forward::deliver);
    core.spawn(barrier::run_rounds);
    core.spawn(members::survey);
    core.spawn(members::enlist);
    core.spawn(members::steward);
    core.spawn(disk::watch);
    core.spawn(maintenance::reclaim);
    core.spawn(maintenance::scrub);
}
