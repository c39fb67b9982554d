//! Gets this node into its cluster, and keeps what the membership says about it true.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::request::{Change, ask, receive};
use super::survey::Sightings;
use crate::MembershipError;
use crate::core::Core;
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
fn next_move(node: u32, formed: bool, peers: &Sightings) -> Move {
    let with_log = peers.iter().filter(|(_, seen)| seen.as_ref().is_ok_and(|seen| seen.formed));
    let with_log: Vec<u32> = with_log.map(|(node, _)| *node).collect();
    if formed || !with_log.is_empty() {
        return Move::Announce(with_log);
    }
    if let Some((peer, Err(cause))) = peers.iter().find(|(_, seen)| seen.is_err()) {
        return Move::Wait(format!(
            "the cluster forms when all peers answer, and node {peer} does not: {cause}"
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

pub(crate) async fn enlist(core: Arc<Core>) {
    loop {
        core.survey.done.notified().await;
        let view = core.view();
        let listed = view.membership().get_node(&core.me) == Some(&core.own_record());
        let standing = if listed && core.in_contact() {
            None
        } else {
            let next = next_move(core.me.node, view.is_formed(), &core.survey.sightings.lock());
            match next {
                Move::Found(others) => found(&core, others).await.err(),
                Move::Announce(through) => announce(&core, through).await,
                Move::Wait(reason) => Some(reason),
            }
        };
        if core.survey.set_standing(standing.clone())
            && let Some(reason) = standing
        {
            tracing::info!(%reason, "not in the cluster yet");
        }
    }
}

async fn found(core: &Core, mut members: BTreeMap<MemberId, Member>) -> Result<(), String> {
    // The view may be a moment old, and the cluster's id must never change once there is a log.
    if core
        .raft()
        .with_raft_state(|state| state.membership_state.effective().log_id().is_some())
        .await
        != Ok(false)
    {
        return Ok(());
    }
    members.insert(core.me, core.own_record());
    let (cluster, nodes) = (rand::random(), members.len());
    core.join(cluster).await.map_err(|error| error.to_string())?;
    core.raft()
        .initialize(members)
        .await
        .map_err(|error| format!("cannot found the cluster: {error}"))?;
    tracing::info!(cluster = format_args!("{cluster:016x}"), nodes, "founded a new cluster");
    Ok(())
}

/// Returns the leader's reason if it refuses.
async fn announce(core: &Arc<Core>, through: Vec<u32>) -> Option<String> {
    let change = Change::Announce(core.me, core.own_record());
    let mut answer = receive(core, change.clone(), true).await;
    for node in through {
        if answer == Err(MembershipError::Unavailable) {
            answer = ask(core, node, change.clone(), false).await;
        }
    }
    match answer {
        Err(MembershipError::Refused(reason)) => Some(reason),
        Err(MembershipError::Unavailable) if core.cluster().is_none() => {
            Some("this node is empty and its cluster has no leader; it will join when a majority is back".into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::Description;
    use super::*;

    #[test]
    fn only_the_lowest_of_all_empty_nodes_founds() {
        let (empty, formed, silent) = (Some(false), Some(true), None);
        for (case, node, has_log, peers, want) in [
            ("alone", 1, false, vec![], "Found"),
            ("all empty", 1, false, vec![(2, empty), (3, empty)], "Found"),
            ("not the lowest", 2, false, vec![(1, empty), (3, empty)], "Wait"),
            ("the silent one may hold the data", 1, false, vec![(2, empty), (3, silent)], "Wait"),
            ("wiped", 1, false, vec![(2, silent), (3, formed)], "Announce([3])"),
            ("the others were wiped", 1, true, vec![(2, empty), (3, empty)], "Announce([])"),
        ] {
            let seen = |formed: Option<bool>| {
                formed.map(|formed| Description { formed, ..Default::default() })
            };
            let peers = peers
                .into_iter()
                .map(|(node, formed)| (node, seen(formed).ok_or(String::new())))
                .collect();
            let got = format!("{:?}", next_move(node, has_log, &peers));
            assert!(got.starts_with(want), "{case}: {got}");
        }
    }
}
