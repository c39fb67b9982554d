//! The picture of the cluster that decisions on shards are made from: the metadata group's rows, Raft's failure
//! detector, and each node's notice.

use std::collections::BTreeMap;

use holdfast_meta::{self as meta, Decree, Liveness, Load, NodeRow, Picture, Rest, Willingness};
use holdfast_model::{Result, ShardId};
use holdfast_queue::{
    command::Command,
    tables::TopicRow,
    view::{Flow, View},
};
use holdfast_raft::{NodeStatus, Role, Status};

use super::Shard;
use crate::{notice::Notice, presence::Report};

pub(crate) struct Survey {
    pub(crate) picture: Picture,
    /// Of the members that have answered.
    pub(crate) notices: BTreeMap<u32, Notice>,
}

impl Survey {
    /// `None` for a shard without a leader.
    pub(crate) fn loads(&self) -> BTreeMap<ShardId, Option<Load>> {
        let load = |id: ShardId| {
            let leader = self.picture.shards.get(&id)?.leader?;
            let mut told = self.notices.get(&leader).into_iter().flat_map(|notice| &notice.loads);
            Some(told.find(|(shard, _)| *shard == id).map(|(_, load)| *load).unwrap_or_default())
        };
        self.picture.plan.seated_shards().map(|id| (id, load(id))).collect()
    }
}

impl Shard {
    /// What this replica stores, and has been sent in the last minute.
    pub(crate) fn load(&self) -> Load {
        let view = self.view();
        let bytes = |topic: &TopicRow| view.extent(topic.id).1 + view.pending(topic.id).bytes;
        let [minute, ..] = view.flows.traffic(Flow::Stored, self.now_ms(&view));
        Load {
            bytes: view.topics.values().map(bytes).sum(),
            bytes_per_second: minute.bytes * 1000 / minute.span_ms.max(1),
        }
    }
}

/// All of this is for the metadata group's replica.
impl Shard {
    /// `None` without a plan.
    pub(crate) fn survey(&self) -> Option<Survey> {
        self.view().plan?;
        self.survey_of(&self.replica.status())
    }

    pub(super) fn survey_of(&self, status: &Status) -> Option<Survey> {
        let (plan, rows, node_rows) = {
            let view = self.view();
            (view.plan?, view.shards.clone(), view.nodes.clone())
        };
        let (mut nodes, mut notices) = (BTreeMap::new(), BTreeMap::new());
        for member in &status.nodes {
            let Report { notice, disk_short, .. } = Report::decode(&member.report);
            // Until a new disk is a member, the node is as good as down.
            let notice = notice.filter(|notice| notice.disk == member.disk);
            let row = node_rows.get(&member.id).cloned().unwrap_or_default();
            let node = self.describe(member, row, notice.as_ref());
            nodes.insert(member.id, meta::Node { is_full: node.is_full || disk_short, ..node });
            notices.extend(notice.map(|notice| (member.id, notice)));
        }
        let shard =
            |(id, row)| (id, meta::Shard { row, leader: self.replica.shard_leader(id), bytes: 0 });
        let mut shards: BTreeMap<_, _> = rows.into_iter().map(shard).collect();
        for (id, load) in notices.values().flat_map(|notice| &notice.loads) {
            shards.entry(*id).and_modify(|shard| shard.bytes = shard.bytes.max(load.bytes));
        }
        Some(Survey { picture: Picture { plan, nodes, shards }, notices })
    }

    fn describe(&self, member: &NodeStatus, row: NodeRow, notice: Option<&Notice>) -> meta::Node {
        let liveness = match notice.is_some() && self.replica.is_alive(member.id) {
            true => Liveness::Up,
            false => Liveness::after(
                self.replica.silence_of(member.id),
                self.commons.config.replace_after,
            ),
        };
        let willingness = match notice {
            Some(notice) if row.rest.is_some_and(|rest| rest.run == notice.run) => {
                Willingness::Resting
            }
            Some(_) if member.disk_low => Willingness::Resting,
            Some(notice) => notice.willingness,
            None => Willingness::Warming,
        };
        meta::Node {
            disk: member.disk,
            zone: notice.map_or(row.zone, |notice| notice.zone.clone()),
            liveness,
            willingness,
            is_draining: row.is_draining,
            is_full: member.disk_low,
            votes: member.role != Role::Learner,
            behind: notice.map(|notice| notice.behind.clone()).unwrap_or_default(),
        }
    }

    /// The rest that this run of the node has been given.
    pub(crate) fn rest(&self) -> Option<Rest> {
        let rest = self.view().nodes.get(&self.commons.config.raft.node)?.rest?;
        self.commons
            .board
            .notice
            .lock()
            .as_ref()
            .filter(|notice| notice.run == rest.run)
            .map(|_| rest)
    }

    pub(crate) async fn decree(&self, decree: Decree) -> Result<()> {
        self.write(Command::Govern(decree)).await.map(drop)
    }

    /// Whether this is a new cluster that is to have shards. The first topic or group would make it one without.
    pub(crate) fn awaits_founding(&self, view: &View) -> bool {
        self.commons.config.shards > 0 && view.plan.is_none() && view.totals.last_id == 0
    }

    /// Any node may, so that one whose settings differ from its leader's does not wait for ever.
    pub(crate) async fn found_shards(&self) -> Result<()> {
        if !self.awaits_founding(&self.view()) {
            return Ok(());
        }
        self.decree(Decree::Found {
            shards: self.commons.config.shards,
            replicas: self.commons.config.replicas,
        })
        .await
    }
}
