//! Tells the other nodes how this one is, and this one when it is ready and where new topics should not go.

use std::{sync::Arc, time::Duration};

use holdfast_meta::{Standing, Willingness, avoided};
use holdfast_model::ShardId;
use tokio::time::{Instant, sleep};

use crate::{commons::TICK, notice::Notice, shard::Shard, shards::Shards};

/// Until the node is ready.
const STARTING_TICK: Duration = Duration::from_millis(20);
/// A node that keeps crashing soon after its start gets no leaderships.
const WARM_UP: Duration = Duration::from_secs(3);
/// New shards whose founders have died meanwhile keep no node from being ready for longer.
const FOUNDING_PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn run(shards: Arc<Shards>) {
    let (root, run, start) = (&shards.root, rand::random(), Instant::now());
    let mut ready_at = None;
    loop {
        // Asked first: the view is current by the time that it is true.
        let is_serving = root.is_serving();
        let behind = behind(&shards);
        let is_sound = is_serving && !owes_a_copy(root, &behind);
        if is_serving {
            // It fails without a leader, and is tried again.
            _ = root.found_shards().await;
        }
        if ready_at.is_none() && is_sound && is_founded(root, start.elapsed() < FOUNDING_PATIENCE) {
            ready_at = Some(Instant::now());
        }
        let willingness = match ready_at {
            _ if root.commons.draining.is_cancelled() => Willingness::Resting,
            Some(at) if is_sound && at.elapsed() >= WARM_UP => Willingness::Willing,
            _ => Willingness::Warming,
        };
        let loads = shards.held().into_iter().filter_map(|it| Some((it.id?, it.load()))).collect();
        let (disk, zone) = (root.store.identity().disk, root.commons.config.zone.clone());
        *root.commons.board.notice.lock() =
            Some(Notice { disk, run, zone, willingness, loads, behind });
        if let Some(survey) = ready_at.and_then(|_| root.survey()) {
            shards.avoid(avoided(&survey.loads()));
        }
        root.commons
            .board
            .has_started
            .send_if_modified(|has| std::mem::replace(has, ready_at.is_some()) != *has);
        match ready_at {
            Some(_) => root.commons.tick().await,
            // A node may wait for its cluster for long.
            None => sleep(STARTING_TICK.max(start.elapsed() / 100).min(TICK)).await,
        }
    }
}

fn behind(shards: &Shards) -> Vec<ShardId> {
    let (node, view) = (shards.root.commons.config.raft.node, shards.root.view());
    let seated = view.shards.iter().filter(|(_, row)| row.seats.iter().any(|it| it.node == node));
    let seated: Vec<ShardId> = seated.map(|(id, _)| *id).collect();
    drop(view);
    seated.into_iter().filter(|id| shards.get(*id).is_none_or(|it| !it.is_serving())).collect()
}

/// Whether a shard that has a leader counts on a copy of this node's that is behind, or went with its former disk.
fn owes_a_copy(root: &Shard, behind: &[ShardId]) -> bool {
    let (node, disk, view) =
        (root.commons.config.raft.node, root.store.identity().disk, root.view());
    behind.iter().filter(|id| root.replica.shard_leader(**id).is_some()).any(|id| {
        let mut own =
            view.shards.get(id).into_iter().flat_map(|row| &row.seats).filter(|it| it.node == node);
        own.any(|seat| seat.standing == Standing::Member || seat.disk != disk)
    })
}

/// Whether a new cluster's shards have their first leaders. The leader of one that has had one is not waited for.
fn is_founded(root: &Shard, is_patient: bool) -> bool {
    let view = root.view();
    let Some(plan) = view.plan else { return !root.awaits_founding(&view) };
    let has_begun = |id: ShardId| {
        view.shards
            .get(&id)
            .is_some_and(|row| row.founders.is_empty() || root.replica.shard_leader(id).is_some())
    };
    plan.seated_shards().all(has_begun) || !is_patient && plan.seated_shards().any(has_begun)
}
