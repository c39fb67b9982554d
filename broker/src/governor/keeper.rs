//! Makes this node's replicas follow its seats.
//!
//! The view may be behind the disk: after a crash, it is as apply last stored it. So a replica is created or deleted
//! only behind a barrier. Else one that has a seat could be deleted, or one that was deleted could come back under
//! its old id, without its vote. A replica that runs needs no barrier: this run's view had its seat, and only advances.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use holdfast_meta::{Decree, ROOT_VOTERS, Seat, ShardRow};
use holdfast_model::{Code, Result, ShardId};
use holdfast_raft::Seating;
use tokio::time::{Instant, timeout};

use crate::{commons::TICK, shards::Shards};

/// While a replica is coming or going.
const BUSY_TICK: Duration = Duration::from_millis(50);
/// Replicas that start together share their fsyncs.
const STARTS_AT_ONCE: usize = 16;

/// The rows in which this node has a seat, each with the id of that seat's replica.
type Seats = BTreeMap<ShardId, (u64, ShardRow)>;

pub(super) async fn run(shards: Arc<Shards>) {
    let mut keeper = Keeper { shards: &shards, running: BTreeMap::new(), idle: None };
    loop {
        let changed = shards.root.audience.placement_changed.notified();
        let is_done = keeper.round().await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot start or delete a replica");
            true
        });
        let pause = if is_done { TICK * 4 } else { BUSY_TICK };
        _ = timeout(pause, changed).await;
    }
}

struct Keeper<'a> {
    shards: &'a Arc<Shards>,
    /// The id of each replica that runs, and the version of the row that it was last given.
    running: BTreeMap<ShardId, (u64, u64)>,
    /// The ids of the replicas that are stored and do not run. `None` until the disk has been asked.
    idle: Option<BTreeMap<ShardId, u64>>,
}

impl Keeper<'_> {
    /// Tells whether all is as the rows say, and they are settled.
    async fn round(&mut self) -> Result<bool> {
        let root = &self.shards.root;
        if root.view().plan.is_some() {
            root.replica.limit_voters(ROOT_VOTERS);
        }
        let mut idle = match self.idle.take() {
            Some(idle) => idle,
            None => {
                let stored = root.on_disk(|store| store.shards()).await?.into_iter();
                stored.filter(|(id, _)| !self.running.contains_key(id)).collect()
            }
        };
        let mut seats = self.seats();
        self.follow(&seats, &mut idle).await?;
        let mut is_done = idle.is_empty() && self.running.len() == seats.len();
        if !is_done && self.is_current().await {
            seats = self.seats();
            self.follow(&seats, &mut idle).await?;
            for (id, _) in std::mem::take(&mut idle) {
                self.delete(id).await?;
            }
            let missing = seats.iter().filter(|(id, _)| !self.running.contains_key(id)).collect();
            self.start_all(missing).await?;
            is_done = true;
        }
        self.idle = Some(idle);
        self.confirm(&seats).await;
        Ok(is_done && seats.values().all(|(_, row)| row.is_settled()))
    }

    fn seats(&self) -> Seats {
        let root = &self.shards.root;
        let (node, disk) = (root.commons.config.raft.node, root.store.identity().disk);
        let own = |(id, row): (&ShardId, &ShardRow)| {
            Some((*id, (row.seat_of(node, disk)?.replica, row.clone())))
        };
        root.view().shards.iter().filter_map(own).collect()
    }

    async fn is_current(&self) -> bool {
        let root = &self.shards.root;
        root.barrier(Instant::now() + root.commons.write_timeout()).await.is_ok()
    }

    /// Does what is safe by a view of any age.
    async fn follow(&mut self, seats: &Seats, idle: &mut BTreeMap<ShardId, u64>) -> Result<()> {
        for (id, (replica, version)) in self.running.clone() {
            match seats.get(&id).filter(|(seated, _)| *seated == replica) {
                Some((_, row)) if row.version == version => {}
                Some((_, row)) => {
                    self.shards.get(id).inspect(|shard| shard.replica.reseat(seating(row)));
                    self.running.insert(id, (replica, row.version));
                }
                None => {
                    self.shards.stop(id).await;
                    self.running.remove(&id);
                    self.delete(id).await?;
                }
            }
        }
        let stored: Vec<_> =
            seats.iter().filter(|(id, (replica, _))| idle.get(id) == Some(replica)).collect();
        stored.iter().for_each(|(id, _)| _ = idle.remove(id));
        self.start_all(stored).await
    }

    async fn start_all(&mut self, seats: Vec<(&ShardId, &(u64, ShardRow))>) -> Result<()> {
        for some in seats.chunks(STARTS_AT_ONCE) {
            let starts = some.iter().map(|(id, (replica, row))| self.start(**id, *replica, row));
            let outcomes = join_all(Vec::from_iter(starts)).await;
            for ((id, (replica, row)), _) in some.iter().zip(&outcomes).filter(|(_, it)| it.is_ok())
            {
                self.running.insert(**id, (*replica, row.version));
            }
            outcomes.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn start(&self, id: ShardId, replica: u64, row: &ShardRow) -> Result<()> {
        let store = self.shards.root.on_disk(move |store| store.open_shard(id, replica)).await?;
        let started = self.shards.start(store, seating(row)).await;
        started
            .map(drop)
            .map_err(|error| Code::Unavailable.because(format_args!("shard {id}: {error}")))
    }

    async fn delete(&self, id: ShardId) -> Result<()> {
        self.shards.root.on_disk(move |store| store.remove_shard(id)).await?;
        tracing::info!(shard = %id, "deleted a replica that has moved away");
        Ok(())
    }

    /// Stores the rows that the shards which this node leads have carried out. One that fails is tried again.
    async fn confirm(&self, seats: &Seats) {
        let root = &self.shards.root;
        let done = seats.iter().filter(|(id, (_, row))| {
            !row.is_settled()
                && root.is_serving()
                && self.shards.get(**id).is_some_and(|it| it.replica.settled() == Some(row.version))
        });
        join_all(done.map(|(id, (_, row))| root.decree(Decree::Seat(*id, row.settled())))).await;
    }
}

fn seating(row: &ShardRow) -> Seating {
    let member = |seat: &Seat| (seat.node, seat.replica);
    Seating {
        version: row.version,
        voters: row.staying().map(member).collect(),
        founders: row.founders.iter().map(member).collect(),
    }
}
