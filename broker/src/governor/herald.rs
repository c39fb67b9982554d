//! Tells the other nodes how this one is, and this one when it is ready and where new topics should not go.

use std::{sync::Arc, time::Duration};

use holdfast_meta::{Picture, Seat, Standing, Willingness, avoided, expects_leaders};
use holdfast_model::ShardId;
use tokio::time::{Instant, sleep};

use crate::{commons::TICK, notice::Notice, shards::Shards};

/// Until the node is ready.
const STARTING_TICK: Duration = Duration::from_millis(20);
/// A node that keeps crashing soon after its start gets no leaderships.
const WARM_UP: Duration = Duration::from_secs(3);
/// For how long a node that serves waits for the shards' leaders, should an election that seems possible fail.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn run(shards: Arc<Shards>) {
    let (root, run, start) = (&shards.root, rand::random(), Instant::now());
    let (commons, disk) = (&root.commons, root.store.identity().disk);
    let (mut sound_since, mut ready_at) = (None, None::<Instant>);
    loop {
        // Asked first: the view is current by the time that it is true.
        let serves = root.is_serving() && root.found_shards().await.is_ok();
        let behind = behind(&shards);
        let is_sound = serves && behind.iter().all(|id| root.replica.shard_leader(*id).is_none());
        // Not counted while it is being filled, or an election in the middle of that would end the wait.
        sound_since = is_sound.then(|| sound_since.unwrap_or_else(Instant::now));
        let willingness = match ready_at {
            _ if commons.draining.is_cancelled() => Willingness::Resting,
            Some(at) if is_sound && at.elapsed() >= WARM_UP => Willingness::Willing,
            _ => Willingness::Warming,
        };
        let loads = shards.held().into_iter().filter_map(|it| Some((it.id?, it.load()))).collect();
        let zone = commons.config.zone.clone();
        *commons.board.notice.lock() =
            Some(Notice { disk, run, zone, willingness, loads, behind: behind.clone() });

        let survey = serves.then(|| root.survey()).flatten();
        survey.iter().for_each(|survey| shards.avoid(avoided(&survey.loads())));
        if let Some(since) = sound_since.filter(|_| ready_at.is_none())
            && survey.is_none_or(|it| may_start(&it.picture, &behind, since.elapsed()))
        {
            ready_at = Some(Instant::now());
            commons.board.has_started.send_replace(true);
        }
        match ready_at {
            Some(_) => commons.tick().await,
            // A node may wait for its cluster for long.
            None => sleep(STARTING_TICK.max(start.elapsed() / 100).min(TICK)).await,
        }
    }
}

/// The shards that count on a copy of this node's which does not serve, or went with its former disk.
fn behind(shards: &Shards) -> Vec<ShardId> {
    let root = &shards.root;
    let (node, disk) = (root.commons.config.raft.node, root.store.identity().disk);
    let counts =
        |seat: &Seat| seat.node == node && (seat.standing == Standing::Member || seat.disk != disk);
    let view = root.view();
    let mut seated = Vec::from_iter(
        view.shards.iter().filter(|(_, row)| row.seats.iter().any(counts)).map(|(id, _)| *id),
    );
    drop(view);
    seated.retain(|id| shards.get(*id).is_none_or(|it| !it.is_serving()));
    seated
}

/// A shard without a majority keeps no node from being ready, unless no shard has ever had a leader.
fn may_start(picture: &Picture, behind: &[ShardId], waited: Duration) -> bool {
    let is_led = |id: &ShardId| picture.shards.get(id).is_some_and(|it| it.leader.is_some());
    let has_begun =
        picture.plan.has_own_topics || picture.shards.values().any(|it| it.row.founders.is_empty());
    !behind.iter().any(is_led) && (!expects_leaders(picture) || has_begun && waited >= PATIENCE)
}
