//! Gets this node into its cluster, and keeps what the membership says about it true.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_storage::Error;

use super::Members;
use crate::error::MembershipError;
use crate::peer::{Change, Description, OTHER_CLUSTER, is_lasting_refusal};
use crate::survey::Sightings;
use crate::types::{Member, MemberId};

#[derive(Debug, PartialEq)]
enum Move {
    /// Found the cluster, with these others.
    Found(BTreeMap<MemberId, Member>),
    /// Tell the cluster, through any of these nodes, who we are.
    Announce(Vec<u32>),
    Wait(String),
}

/// A cluster is founded only when *all* peers answer that they have no log. With anything less, wiped nodes
/// could found a second cluster beside the one that holds the data.
fn next_move(own: &Description, peers: &Sightings) -> Move {
    let node = own.id.node;
    let with_log = peers.iter().filter(|(_, seen)| seen.as_ref().is_ok_and(|seen| seen.formed));
    let with_log: Vec<u32> = with_log.map(|(node, _)| *node).collect();
    if own.formed || !with_log.is_empty() {
        return Move::Announce(with_log);
    }
    let mut all = peers.values().flatten().chain([own]);
    if let Some((pinned, cluster)) = all.find_map(|seen| Some((seen.id.node, seen.pinned?))) {
        return Move::Wait(format!(
            "node {pinned} is pinned to cluster {cluster:016x}, and no node of that cluster answers: check --peers"
        ));
    }
    if let Some((peer, Err(cause))) = peers.iter().find(|(_, seen)| seen.is_err()) {
        return Move::Wait(format!(
            "the cluster forms when all peers answer, and node {peer} does not: {cause}"
        ));
    }
    if let Some(damaged) = peers.values().flatten().chain([own]).find(|seen| seen.lost_data) {
        return Move::Wait(format!(
            "no node has data, and node {} has set a damaged store aside: put that store back, run \
             `holdfast salvage` on it, or restore a backup (see docs/operations.md). Deleting the `.damaged` folders loses their data, and \
             lets the cluster begin empty",
            damaged.id.node
        ));
    }
    match peers.keys().next() {
        Some(lowest) if *lowest < node => {
            Move::Wait(format!("waiting for node {lowest} to found the cluster"))
        }
        _ => Move::Found(
            peers.values().flatten().map(|seen| (seen.id, seen.record.clone())).collect(),
        ),
    }
}

/// Why a node that its peers turn away hears nothing. No leader will talk to it, so none can tell it.
fn turned_away(peers: &Sightings) -> Option<String> {
    if peers.values().any(Result::is_ok) {
        return None;
    }
    let mut refusals = peers.values().filter_map(|seen| seen.as_ref().err());
    let refusal = refusals.find(|cause| is_lasting_refusal(cause))?;
    let advice =
        if refusal.contains(OTHER_CLUSTER) { "check --data-dir and --peers: " } else { "" };
    Some(format!("{advice}{refusal}"))
}

/// The node that has found `me` to have a history of its own, if one has.
fn parted_from(me: MemberId, peers: &Sightings) -> Option<u32> {
    peers.values().flatten().find(|seen| seen.parted.contains(&me)).map(|seen| seen.id.node)
}

pub(crate) fn parted_histories(one: u32, other: u32) -> String {
    format!(
        "the histories of node {} and node {} have parted, and each may hold acknowledged writes. Both stores are \
         kept until you choose one, with `holdfast rejoin` or `holdfast recover`: see docs/operations.md",
        one.min(other),
        one.max(other)
    )
}

impl Members {
    pub(crate) async fn enlist(self: Arc<Self>) {
        // Only until it has been a member in this run, or its removal would be undone.
        let mut joins = self.consensus.config.join;
        loop {
            self.survey.done.notified().await;
            let view = self.consensus.view();
            let listed = view.membership().get_node(&self.consensus.me)
                == Some(&self.consensus.own_record());
            let standing = if listed && self.consensus.in_contact() {
                joins = false;
                None
            } else if let Some(reason) = self.consensus.memory.forgotten() {
                Some(self.refill(reason).await)
            } else if let Some(leader) =
                parted_from(self.consensus.me, &self.survey.sightings.lock())
            {
                Some(parted_histories(self.consensus.me.node, leader))
            } else {
                let own = self.survey.describe();
                let next = next_move(&own, &self.survey.sightings.lock());
                match next {
                    Move::Found(others) => self.found(others).await.err(),
                    Move::Announce(through) => self
                        .announce(through, &mut joins)
                        .await
                        .or_else(|| turned_away(&self.survey.sightings.lock())),
                    Move::Wait(reason) => {
                        turned_away(&self.survey.sightings.lock()).or(Some(reason))
                    }
                }
            };
            if self.survey.set_standing(standing.clone())
                && let Some(reason) = standing
            {
                tracing::info!(%reason, "not in the cluster yet");
            }
        }
    }

    async fn found(&self, mut members: BTreeMap<MemberId, Member>) -> Result<(), String> {
        // A cluster that grew from this node alone is not among its peers, but its leader keeps calling.
        if members.is_empty() && !self.consensus.config.peers.is_empty() {
            tokio::time::sleep(self.consensus.config.recent_contact()).await;
        }
        if self
            .survey
            .missed
            .lock()
            .is_some_and(|at| at.elapsed() < self.consensus.config.lost_contact())
        {
            return Err(
                "a running cluster counts this node as a member: list its nodes in --peers".into(),
            );
        }
        // The view may be a moment old, and the cluster's id must never change once there is a log.
        let formed = self
            .consensus
            .raft()
            .with_raft_state(|raft| raft.membership_state.effective().log_id().is_some());
        if formed.await != Ok(false) {
            return Ok(());
        }
        members.insert(self.consensus.me, self.consensus.own_record());
        let (cluster, nodes) = (rand::random(), members.len());
        self.consensus.join(cluster).await.map_err(|error| error.to_string())?;
        self.consensus
            .raft()
            .initialize(members)
            .await
            .map_err(|error| format!("cannot found the cluster: {error}"))?;
        tracing::info!(cluster = format_args!("{cluster:016x}"), nodes, "founded a new cluster");
        Ok(())
    }

    /// Gives up the store of a node that has withdrawn, as one does a damaged one. Until a leader allows that, it may
    /// be the best copy left. Returns what it waits for.
    async fn refill(&self, reason: &str) -> String {
        let change = Change::Refill {
            id: self.consensus.me,
            boot: self.consensus.memory.boot,
            tip: self.consensus.memory.tip(),
        };
        let answering: Vec<u32> =
            self.survey.sightings.lock().values().flatten().map(|seen| seen.id.node).collect();
        let hindrance = match self.ask_leader(change, answering).await {
        Ok(()) => {
            self.consensus.store.fail(Error::Damaged(format!("this node has forgotten what it confirmed: {reason}")));
            "it is being set aside".into()
        }
        Err(MembershipError::Refused(refusal)) => refusal,
        Err(MembershipError::Unavailable) => turned_away(&self.survey.sightings.lock()).unwrap_or_else(|| {
            "it is refilled once the others have a leader. If they never will, see `holdfast recover`".into()
        }),
    };
        format!("node {} has an outdated store: {hindrance}", self.consensus.me.node)
    }

    async fn ask_leader(&self, change: Change, through: Vec<u32>) -> Result<(), MembershipError> {
        let mut answer = self.receive(change.clone(), true).await;
        for node in through {
            if answer == Err(MembershipError::Unavailable) {
                answer = self.ask(node, change.clone(), false).await;
            }
        }
        answer
    }

    /// Returns the leader's reason if it refuses.
    async fn announce(&self, through: Vec<u32>, joins: &mut bool) -> Option<String> {
        let change = Change::Announce {
            id: self.consensus.me,
            boot: self.consensus.memory.boot,
            record: self.consensus.own_record(),
            joins: *joins,
        };
        let answer = self.ask_leader(change, through).await;
        // A learner sees its own place only once it has caught up.
        *joins &= answer.is_err();
        match answer {
        Err(MembershipError::Refused(reason)) => Some(reason),
        Err(MembershipError::Unavailable) if self.consensus.cluster().is_none() => {
            Some("this node is empty and its cluster has no leader; it will join when a majority is back".into())
        }
        _ => None,
    }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lowest_of_all_empty_nodes_founds() {
        // One letter for each node, from node 1: empty, formed, damaged, pinned or silent.
        for (case, nodes, own, want) in [
            ("alone", "e", 1, "Found"),
            ("all empty", "eee", 1, "Found"),
            ("not the lowest", "eee", 2, "Wait"),
            ("the silent one may hold the data", "ees", 1, "Wait"),
            ("wiped", "esf", 1, "Announce([3])"),
            ("damaged", "dff", 1, "Announce([2, 3])"),
            ("the others were wiped", "fee", 1, "Announce([])"),
            ("the last copy was damaged", "eed", 1, "Wait"),
            ("pinned, and alone", "p", 1, "Wait"),
            ("another is pinned", "eep", 1, "Wait"),
            ("pinned, and wiped", "pff", 1, "Announce([2, 3])"),
            ("its own was the last copy", "dee", 1, "Wait"),
        ] {
            let sighting = |(node, state)| {
                let (id, formed, lost_data) =
                    (MemberId { node, disk: 0 }, state == 'f', state == 'd');
                let pinned = (state == 'p').then_some(7);
                let seen = Description { id, formed, lost_data, pinned, ..Default::default() };
                (node, if state == 's' { Err(String::new()) } else { Ok(seen) })
            };
            let mut peers: Sightings = (1..).zip(nodes.chars()).map(sighting).collect();
            let own = peers.remove(&own).unwrap().unwrap();
            let got = format!("{:?}", next_move(&own, &peers));
            assert!(got.starts_with(want), "{case}: {got}");
        }
    }
}
