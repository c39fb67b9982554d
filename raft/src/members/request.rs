//! Takes a change from any node to the leader.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::changes;
use super::plan::by_node;
use crate::consensus::Core;
use crate::memory::Tip;
use crate::peer::{Callee, Request, call};
use crate::types::{Member, MemberId};
use crate::{MembershipError, barrier};

const RETRY: Duration = Duration::from_millis(50);
const PROMOTION_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// A node says who it is now: its disk or its addresses may be new.
    Announce {
        id: MemberId,
        boot: u64,
        record: Member,
    },
    /// A node that has withdrawn asks whether it may give up its store. It changes nothing.
    Refill {
        id: MemberId,
        boot: u64,
        tip: Option<Tip>,
    },
    Add {
        node: u32,
        address: String,
    },
    Remove(u32),
    Transfer(Option<u32>),
}

fn patience(core: &Core) -> Duration {
    core.config.call_timeout() * 5
}

pub(crate) async fn add_node(
    core: &Core,
    node: u32,
    address: String,
) -> Result<(), MembershipError> {
    request(core, Change::Add { node, address }).await?;
    let mut views = core.view.subscribe();
    let votes = views.wait_for(|view| {
        let membership = view.membership();
        let settled = |(id, _): &(MemberId, _)| matches!(&membership.get_joint_config()[..], [voters] if voters.contains(id));
        by_node(membership).get(&node).is_some_and(settled)
    });
    // A node with much to fetch goes on catching up afterwards.
    let _ = timeout(PROMOTION_WAIT, votes).await;
    Ok(())
}

pub(crate) async fn remove_node(core: &Core, node: u32) -> Result<(), MembershipError> {
    // Checked here, once, because the leader must take a repeated removal for done.
    barrier::pass(core, Instant::now() + patience(core))
        .await
        .map_err(|_| MembershipError::Unavailable)?;
    if !by_node(core.view().membership()).contains_key(&node) {
        return Err(MembershipError::Refused(format!("node {node} is not a member")));
    }
    request(core, Change::Remove(node)).await
}

/// Keeps asking through elections, and returns once this node sees the result, if it is still a member.
pub(crate) async fn request(core: &Core, change: Change) -> Result<(), MembershipError> {
    let deadline = Instant::now() + patience(core);
    loop {
        match receive(core, change.clone(), false).await {
            Err(MembershipError::Unavailable) if Instant::now() < deadline => sleep(RETRY).await,
            Ok(()) if !matches!(change, Change::Remove(node) if node == core.me.node) => {
                let _ = barrier::pass(core, Instant::now() + core.config.call_timeout()).await;
                return Ok(());
            }
            answer => return answer,
        }
    }
}

/// Carries a change out as the leader, or passes it on to the leader.
pub(crate) async fn receive(
    core: &Core,
    change: Change,
    relayed: bool,
) -> Result<(), MembershipError> {
    match core.live_leader() {
        Some(leader) if leader == core.me => {
            timeout(patience(core), changes::carry_out(core, change))
                .await
                .unwrap_or(Err(MembershipError::Unavailable))
        }
        Some(leader) if !relayed => ask(core, leader.node, change, true).await,
        _ => Err(MembershipError::Unavailable),
    }
}

pub(crate) async fn ask(
    core: &Core,
    node: u32,
    change: Change,
    relayed: bool,
) -> Result<(), MembershipError> {
    let answer =
        call(core, Callee::Node(node), &Request::Change { change, relayed }, patience(core)).await;
    answer.unwrap_or(Err(MembershipError::Unavailable))
}
