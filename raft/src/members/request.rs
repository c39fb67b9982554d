//! Takes a change from any node to the leader.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Members;
use crate::error::MembershipError;
use crate::peer::{Callee, Change, Request};
use crate::types::MemberId;
use crate::view::by_node;

const RETRY: Duration = Duration::from_millis(50);
const PROMOTION_WAIT: Duration = Duration::from_secs(3);

impl Members {
    fn patience(&self) -> Duration {
        self.consensus.config.call_timeout() * 5
    }

    /// Whether a learner is meant to stay one.
    pub(crate) fn has_enough_voters(&self) -> bool {
        let voters = self.consensus.view().membership().voter_ids().count();
        self.most_voters.lock().is_some_and(|most| voters >= most)
    }

    pub(crate) async fn add_node(&self, node: u32, address: String) -> Result<(), MembershipError> {
        self.request(Change::Add { node, address }).await?;
        if self.has_enough_voters() {
            return Ok(());
        }
        let mut views = self.consensus.view.subscribe();
        let votes = views.wait_for(|view| {
        let membership = view.membership();
        let settled = |(id, _): &(MemberId, _)| matches!(&membership.get_joint_config()[..], [voters] if voters.contains(id));
        by_node(membership).get(&node).is_some_and(settled)
    });
        // A node with much to fetch goes on catching up afterwards.
        let _ = timeout(PROMOTION_WAIT, votes).await;
        Ok(())
    }

    pub(crate) async fn remove_node(&self, node: u32) -> Result<(), MembershipError> {
        // Checked here, once, because the leader must take a repeated removal for done.
        self.barrier
            .pass(Instant::now() + self.patience())
            .await
            .map_err(|_| MembershipError::Unavailable)?;
        if !self.is_member(node) {
            return Err(MembershipError::Refused(format!("node {node} is not a member")));
        }
        self.request(Change::Remove(node)).await
    }

    /// Keeps asking through elections, and returns once this node sees the result, if it is still a member.
    pub(crate) async fn request(&self, change: Change) -> Result<(), MembershipError> {
        let deadline = Instant::now() + self.patience();
        loop {
            match self.receive(change.clone(), false).await {
                Err(MembershipError::Unavailable) if Instant::now() < deadline => {
                    sleep(RETRY).await
                }
                Ok(()) if !matches!(change, Change::Remove(node) if node == self.consensus.me.node) =>
                {
                    let _ = self
                        .barrier
                        .pass(Instant::now() + self.consensus.config.call_timeout())
                        .await;
                    return Ok(());
                }
                answer => return answer,
            }
        }
    }

    /// Carries a change out as the leader, or passes it on to the leader.
    pub(crate) async fn receive(
        &self,
        change: Change,
        relayed: bool,
    ) -> Result<(), MembershipError> {
        match self.consensus.live_leader() {
            Some(leader) if leader == self.consensus.me => {
                timeout(self.patience(), self.carry_out(change))
                    .await
                    .unwrap_or(Err(MembershipError::Unavailable))
            }
            Some(leader) if !relayed => self.ask(leader.node, change, true).await,
            _ => Err(MembershipError::Unavailable),
        }
    }

    pub(super) async fn ask(
        &self,
        node: u32,
        change: Change,
        relayed: bool,
    ) -> Result<(), MembershipError> {
        let answer = self
            .calls
            .call(Callee::Node(node), &Request::Change { change, relayed }, self.patience())
            .await;
        answer.unwrap_or(Err(MembershipError::Unavailable))
    }
}
