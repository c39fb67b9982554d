//! The work of the metadata group's leader. A shard's row is replaced only if it has not changed since it was read,
//! so a leader that has been deposed, or is behind, does no harm.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use holdfast_meta::{
    Decree, Liveness, NodeChange, Picture, ROOT_VOTERS, ShardRow, Standing, found, moves,
    root_voters,
};
use holdfast_model::{ShardId, limits::millis};
use holdfast_raft::MembershipError;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    commons::TICK,
    shard::{Shard, Survey},
};

/// The least time between rounds.
const PAUSE: Duration = Duration::from_millis(20);
/// For how long new shards wait for a node that has not been heard yet, to begin evenly spread.
const GATHERING: Duration = Duration::from_secs(3);
/// A drained node takes no more requests, and stays a member for this long to finish those that it has.
const FAREWELL: Duration = Duration::from_millis(900);
/// For how long a node that has handed over its leaderships is given none.
const REST: Duration = Duration::from_secs(300);

/// A removal shows before it is committed, and a new leader may undo it. The node's drain must then go on.
const FORGET_AFTER: Duration = Duration::from_secs(3);

pub(super) async fn run(root: Arc<Shard>) {
    let mut governor = Governor {
        root: &root,
        unfounded_since: None,
        drained_since: BTreeMap::new(),
        absent_since: BTreeMap::new(),
        refusal: None,
    };
    loop {
        let changed = root.audience.placement_changed.notified();
        if root.leads()
            && let Some(survey) = root.survey()
        {
            governor.round(&survey).await;
        } else {
            governor.unfounded_since = None;
            governor.absent_since.clear();
        }
        sleep(PAUSE).await;
        if governor.unfounded_since.is_none_or(|since| since.elapsed() > GATHERING) {
            _ = timeout(TICK, changed).await;
        }
    }
}

struct Governor<'a> {
    root: &'a Shard,
    /// Since when a shard of the plan has had no row.
    unfounded_since: Option<Instant>,
    /// Since when each member that is to go has had no seat.
    drained_since: BTreeMap<u32, Instant>,
    /// Since when each node that has a row has been no member.
    absent_since: BTreeMap<u32, Instant>,
    /// The last one that was logged.
    refusal: Option<String>,
}

impl Governor<'_> {
    async fn round(&mut self, survey: &Survey) {
        let picture = &survey.picture;
        let mut decrees = self.node_changes(survey);
        let mut rows = self.founded(picture);
        if rows.is_empty() {
            rows = moves(picture, rand::random);
            rows.iter().for_each(|(id, row)| log_move(*id, row));
        }
        decrees.extend(rows.into_iter().map(|(id, row)| Decree::Seat(id, row)));
        // What fails is decided again in the next round.
        join_all(decrees.into_iter().map(|decree| self.root.decree(decree))).await;

        match self.change_members(picture).await {
            Err(MembershipError::Refused(reason)) if self.refusal.as_ref() != Some(&reason) => {
                tracing::warn!(reason, "cannot change the metadata group's members");
                self.refusal = Some(reason);
            }
            _ => {}
        }
    }

    fn node_changes(&mut self, Survey { picture, notices }: &Survey) -> Vec<Decree> {
        let (view, now_ms) = (self.root.view(), self.root.replica.cluster_time_ms());
        let mut changes = Vec::new();
        for (id, notice) in notices {
            if view.nodes.get(id).map_or("", |row| &row.zone) != notice.zone {
                changes.push(Decree::Node(*id, NodeChange::Zone(notice.zone.clone())));
            }
        }
        self.absent_since
            .retain(|id, _| view.nodes.contains_key(id) && !picture.nodes.contains_key(id));
        for (id, row) in &view.nodes {
            if !picture.nodes.contains_key(id) {
                if self.absent_since.entry(*id).or_insert_with(Instant::now).elapsed()
                    >= FORGET_AFTER
                {
                    changes.push(Decree::Node(*id, NodeChange::Forget));
                }
            } else if row.rest.is_some_and(|rest| rest.since_ms + millis(REST) <= now_ms) {
                changes.push(Decree::Node(*id, NodeChange::Rest(None)));
            }
        }
        changes
    }

    fn founded(&mut self, picture: &Picture) -> Vec<(ShardId, ShardRow)> {
        if picture.plan.seated_shards().all(|id| picture.shards.contains_key(&id)) {
            self.unfounded_since = None;
            return Vec::new();
        }
        let waited = self.unfounded_since.get_or_insert_with(Instant::now).elapsed();
        if waited < GATHERING && picture.nodes.values().any(|it| it.liveness == Liveness::Silent) {
            return Vec::new();
        }
        let rows = found(picture, rand::random);
        if !rows.is_empty() {
            tracing::info!(shards = rows.len(), copies = picture.copies(), "founding shards");
        }
        rows
    }

    /// Takes one step: a drained node goes, or the voters change.
    async fn change_members(&mut self, picture: &Picture) -> Result<(), MembershipError> {
        let (root, replica) = (self.root, &self.root.replica);
        let (now, before) = (Instant::now(), std::mem::take(&mut self.drained_since));
        let drained = picture.nodes.keys().filter(|id| root.view().is_drained(**id));
        self.drained_since =
            drained.map(|id| (*id, before.get(id).copied().unwrap_or(now))).collect();
        if let Some((&node, _)) =
            self.drained_since.iter().find(|(_, since)| now >= **since + FAREWELL)
        {
            let deadline = now + root.commons.write_timeout();
            replica.barrier(deadline).await.map_err(|_| MembershipError::Unavailable)?;
            if root.view().is_drained(node) {
                replica.remove_node(node).await?;
                // At once, lest the node be drained again when it is added again.
                _ = root.decree(Decree::Node(node, NodeChange::Forget)).await;
            }
            return Ok(());
        }
        // While there are too few, Raft promotes learners by itself.
        let has_enough = picture.nodes.values().filter(|node| node.votes).count() >= ROOT_VOTERS;
        match root_voters(picture, root.commons.config.raft.node).filter(|_| has_enough) {
            Some(voters) => replica.set_voters(voters).await,
            None => Ok(()),
        }
    }
}

fn log_move(shard: ShardId, row: &ShardRow) {
    let [joining, leaving] =
        [Standing::Joining, Standing::Leaving].map(|it| Vec::from_iter(row.nodes(it)));
    tracing::info!(%shard, ?joining, ?leaving, "moving a replica");
}
