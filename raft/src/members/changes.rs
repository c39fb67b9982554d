//! What the leader does to the membership. Every change is safe to repeat.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::{ChangeMembers, Precondition};
use tokio::time::{sleep, timeout};

use super::Members;
use super::plan::{former_disks, next_voters, voters_without};
use crate::config::{MAX_NODES, MAX_NODES_WITH_SHARDS};
use crate::error::MembershipError::{self, Refused, Unavailable};
use crate::error::TooOld;
use crate::memory::Tip;
use crate::peer::greet::check_history;
use crate::peer::{Callee, Change, Description, Request, introduce, second_claimant};
use crate::types::{Command, Member, MemberId};
use crate::view::{View, Voters, by_node, has_quorum};

const STEWARD_INTERVAL: Duration = Duration::from_millis(200);

type Outcome = Result<(), MembershipError>;

impl Members {
    pub(super) async fn carry_out(&self, change: Change) -> Outcome {
        let _one_at_a_time = self.changing.lock().await;
        match change {
            Change::Transfer(to) => self.transfer(to).await,
            _ if self.consensus.is_quiet() => {
                Err(Refused("a shard's members follow from its seating".into()))
            }
            Change::Announce { id, record, joins: true, .. } if !self.is_member(id.node) => {
                self.add(id.node, record.peer_address).await
            }
            Change::Announce { id, boot, record, .. } => {
                self.take_announcement(id, boot, record).await
            }
            Change::Refill { id, boot, tip } => self.allow_refill(id, boot, tip).await,
            Change::Add { node, address } => self.add(node, address).await,
            Change::Remove(node) => self.remove(node).await,
            Change::Voters(nodes) => self.set_voters(&nodes).await,
        }
    }

    pub(super) fn is_member(&self, node: u32) -> bool {
        by_node(self.consensus.view().membership()).contains_key(&node)
    }

    /// Applies a change that was decided on `view`, unless the membership has moved on since.
    async fn commit(&self, view: &View, change: ChangeMembers<MemberId, Member>) -> Outcome {
        self.commit_retaining(view, change, false).await
    }

    /// With `retain`, those who no longer vote stay as learners.
    pub(super) async fn commit_retaining(
        &self,
        view: &View,
        change: ChangeMembers<MemberId, Member>,
        retain: bool,
    ) -> Outcome {
        let unchanged =
            Precondition::LastMembershipLogId { last_membership_log_id: *view.stored.log_id() };
        let committed =
            self.consensus.raft().change_membership_if(change, retain, [unchanged]).await;
        committed.map(drop).map_err(|error| {
            tracing::debug!(%error, "a membership change did not go through");
            Unavailable
        })
    }

    /// An announcement is believed only if the address in question leads to the disk that made it. A stray
    /// process with a member's id must not push that member out.
    async fn take_announcement(&self, id: MemberId, boot: u64, record: Member) -> Outcome {
        let (view, node) = (self.consensus.view(), id.node);
        if let Some(listed) = view.membership().get_node(&id).filter(|listed| **listed != record) {
            let first = if id == self.consensus.me {
                Ok(self.survey.describe())
            } else {
                introduce(&self.consensus, node, &listed.peer_address).await
            };
            if first.is_ok_and(|first| first.is_other_run_of(id, boot)) {
                return Err(Refused(second_claimant(node, &listed.peer_address)));
            }
        }
        let seen = match view.membership().get_node(&id) {
            Some(listed) if *listed == record => return Ok(()),
            Some(listed)
                if listed.peer_address == record.peer_address || id == self.consensus.me =>
            {
                return self.enrol(&view, id, record).await;
            }
            Some(_) => introduce(&self.consensus, node, &record.peer_address)
                .await
                .map_err(|error| error.to_string()),
            None if by_node(view.membership()).contains_key(&node) => self.survey.ask(node).await,
            None => {
                return Err(Refused(format!(
                    "node {node} is not a member; `holdfast cluster add` makes it one"
                )));
            }
        };
        match seen {
            Ok(seen) if (seen.id, seen.boot) == (id, boot) => self.enrol(&view, id, record).await,
            Ok(_) => Err(Refused(format!("another process is already serving as node {node}"))),
            Err(cause) => Err(Refused(format!("the leader cannot reach node {node}: {cause}"))),
        }
    }

    /// A store may go once a leader, confirmed without it, has all that it applied. A copy beside the real node keeps its
    /// own, since nobody would refill it.
    async fn allow_refill(&self, id: MemberId, boot: u64, tip: Option<Tip>) -> Outcome {
        let node = id.node;
        self.consensus.read_index_as_leader().await.ok_or(Unavailable)?;
        if let Some(tip) = tip {
            check_history(&self.consensus, id, boot, tip, None)
                .await
                .map_err(|it| Refused(it.to_string()))?;
        }
        match self.survey.ask(node).await {
            Ok(seen) if (seen.id, seen.boot) == (id, boot) => Ok(()),
            Ok(seen) => Err(Refused(second_claimant(node, &seen.record.peer_address))),
            Err(cause) => Err(Refused(format!("the leader cannot reach node {node}: {cause}"))),
        }
    }

    async fn add(&self, node: u32, address: String) -> Outcome {
        if self.consensus.config.peers.is_empty() {
            return Err(Refused(
                "the leader has no peer port: restart it with its own address in --peers".into(),
            ));
        }
        let view = self.consensus.view();
        let members = by_node(view.membership());
        let seen = introduce(&self.consensus, node, &address).await;
        let Description { id, boot, record, .. } =
            seen.map_err(|error| Refused(format!("cannot add node {node}: {error}")))?;
        let first = if id == self.consensus.me && boot != self.consensus.memory.boot {
            Some(self.consensus.own_record().peer_address)
        } else {
            self.survey.rival(id, boot).await
        };
        if let Some(first) = first {
            return Err(Refused(second_claimant(node, &first)));
        }
        let most = self.most_voters.lock().map_or(MAX_NODES, |_| MAX_NODES_WITH_SHARDS);
        match members.get(&node) {
            None if members.len() >= most => {
                Err(Refused(format!("a cluster has at most {most} nodes")))
            }
            Some((listed, at)) if *listed != id && self.disk.is_low_at(*listed).is_some() => {
                Err(Refused(format!(
                    "node {node} is already a member, and is running at {}",
                    at.peer_address
                )))
            }
            _ => self.enrol(&view, id, Member { peer_address: address, ..record }).await,
        }
    }

    /// Updates a member's record, or lists a new disk as a learner for the steward to promote.
    async fn enrol(&self, view: &View, id: MemberId, record: Member) -> Outcome {
        let format = self.consensus.applied.borrow().format;
        TooOld::check(format, record.newest_format)
            .map_err(|error| Refused(format!("node {}: {error}", id.node)))?;
        let superseded = view
            .membership()
            .non_write_voter_ids()
            .filter(|learner| learner.node == id.node && *learner != id);
        let address = record.peer_address.clone();
        // The node's former disk gets the record too, so that a node has one address.
        let disks = view.membership().voter_ids().filter(|voter| voter.node == id.node).chain([id]);
        let records = disks.map(|disk| (disk, record.clone())).collect();
        let steps = vec![
            ChangeMembers::RemoveNodes(superseded.collect()),
            ChangeMembers::SetNodes(records),
        ];
        self.commit(view, ChangeMembers::Batch(steps)).await?;
        tracing::info!(member = %id, address, "enrolled a member");
        Ok(())
    }

    async fn remove(&self, node: u32) -> Outcome {
        let view = self.consensus.view();
        if !by_node(view.membership()).contains_key(&node) {
            return Ok(());
        }
        // Asked now: a voter that died a moment ago would still pass for alive.
        let others = view
            .membership()
            .voter_ids()
            .filter(|voter| *voter != self.consensus.me && voter.node != node);
        let answers = join_all(others.map(|voter| self.survey.ask(voter.node))).await;
        let answering: BTreeSet<_> =
            answers.into_iter().flatten().map(|seen| seen.id).chain([self.consensus.me]).collect();
        let voters = voters_without(view.membership(), node, |voter| answering.contains(&voter))
            .map_err(Refused)?;
        if node == self.consensus.me.node {
            // The caller asks again, and finds the next leader.
            return self.transfer(None).await.and(Err(Unavailable));
        }
        let learners = view
            .membership()
            .non_write_voter_ids()
            .filter(|learner| learner.node == node)
            .collect();
        let steps =
            vec![ChangeMembers::RemoveNodes(learners), ChangeMembers::ReplaceAllVoters(voters)];
        self.commit(&view, ChangeMembers::Batch(steps)).await?;
        tracing::info!(node, "removed a member");
        Ok(())
    }

    async fn set_voters(&self, nodes: &BTreeSet<u32>) -> Outcome {
        let (view, me) = (self.consensus.view(), self.consensus.me);
        let members = by_node(view.membership());
        let id_of = |node| {
            let id = members.get(node).map(|(id, _)| *id);
            id.ok_or_else(|| Refused(format!("node {node} is not a member")))
        };
        let mut wanted = nodes.iter().map(id_of).collect::<Result<Voters, _>>()?;
        // Asked now: a node that died a moment ago would still pass for alive.
        let others = nodes.iter().filter(|node| **node != me.node);
        let answers = join_all(others.map(|node| self.survey.ask(*node))).await;
        let serving: Voters = answers
            .iter()
            .flatten()
            .filter(|seen| seen.serving)
            .map(|seen| seen.id)
            .chain([me])
            .collect();
        let voters: Voters = view.membership().voter_ids().collect();
        if let Some(unfit) = wanted.iter().find(|id| !voters.contains(id) && !serving.contains(id))
        {
            return Err(Refused(format!("node {} cannot vote: it is not serving", unfit.node)));
        }
        if !has_quorum(std::slice::from_ref(&wanted), |id| serving.contains(&id)) {
            return Err(Refused("too few of those voters are serving".into()));
        }
        let former = former_disks(view.membership());
        if !former.is_empty() {
            // These must not stay as learners. The caller asks again for the rest.
            let rest = ChangeMembers::ReplaceAllVoters(&voters - &former);
            return self.commit(&view, rest).await.and(Err(Unavailable));
        }
        let is_leaving = wanted.insert(me);
        if view.membership().get_joint_config()[..] != [wanted.clone()] {
            self.commit_retaining(&view, ChangeMembers::ReplaceAllVoters(wanted), true).await?;
            tracing::info!(?nodes, "the voters changed");
        }
        if is_leaving {
            // The caller asks again, and finds the next leader.
            _ = self.transfer_among(|voter| nodes.contains(&voter.node)).await;
            return Err(Unavailable);
        }
        Ok(())
    }

    /// Hands the leadership to `to`, or else to the sound voter that is furthest along.
    pub(crate) async fn transfer(&self, to: Option<u32>) -> Outcome {
        if to == Some(self.consensus.me.node) {
            return Ok(());
        }
        let is_wanted = |voter: MemberId| to.is_none_or(|node| voter.node == node);
        match (self.transfer_among(is_wanted).await, to) {
            (Ok(leader), _) if is_wanted(leader) => Ok(()),
            (Ok(_), _) => Err(Unavailable),
            (Err(Refused(_)), Some(node)) => Err(Refused(format!(
                "node {node} cannot lead: it must be a voter that is serving and has disk space"
            ))),
            (Err(error), _) => Err(error),
        }
    }

    /// Returns the next leader, who may after all be another.
    pub(super) async fn transfer_among(
        &self,
        is_wanted: impl Fn(MemberId) -> bool,
    ) -> Result<MemberId, MembershipError> {
        let vote = self.consensus.view().vote;
        let target = self.successor(is_wanted).await;
        let target = target.ok_or_else(|| Refused("no other voter can lead".into()))?;
        if self.consensus.is_quiet() && vote.leader_id.node_id == self.consensus.me {
            // A quiet leader would wait for ever for a successor that fails to stand.
            let consensus = self.consensus.clone();
            self.life.spawn(async move {
                sleep(consensus.config.recent_contact()).await;
                consensus.abdicate(vote).await;
            });
        }
        if self.consensus.view().vote != vote {
            return Err(Unavailable);
        }
        self.consensus.raft().trigger().transfer_leader(target).await.map_err(|_| Unavailable)?;
        let mut views = self.consensus.view.subscribe();
        let succeeded =
            views.wait_for(|view| view.leader.is_some_and(|leader| leader != self.consensus.me));
        let succeeded = timeout(self.consensus.config.call_timeout(), succeeded).await;
        succeeded.ok().and_then(|view| view.ok()?.leader).ok_or(Unavailable)
    }

    /// A transfer cannot be called off, and one to a dead node costs an election timeout, so each is asked first.
    async fn successor(&self, is_wanted: impl Fn(MemberId) -> bool) -> Option<MemberId> {
        let (matched, patience) =
            (self.consensus.matched(), self.consensus.config.recent_contact());
        let eligible = |voter: &MemberId| *voter != self.consensus.me && is_wanted(*voter);
        let mut voters: Vec<_> =
            self.consensus.view().membership().voter_ids().filter(eligible).collect();
        voters.sort_by_key(|voter| std::cmp::Reverse(matched.get(voter).copied().flatten()));
        for voter in voters {
            if self.disk.is_low_at(voter) != Some(true)
                && let Ok(true) =
                    self.calls.call(Callee::Member(voter), &Request::MayLead, patience).await
            {
                return Some(voter);
            }
        }
        None
    }

    /// While this node leads: promotes learners, finishes changes left half done, and turns new formats on.
    pub(crate) async fn steward(self: Arc<Self>) {
        loop {
            // A learner has caught up when it holds all that was applied one interval ago.
            let goal = self.consensus.applied.borrow().index;
            sleep(STEWARD_INTERVAL).await;
            if self.consensus.is_leader() {
                let _one_at_a_time = self.changing.lock().await;
                let _ = timeout(self.consensus.config.stall_timeout(), self.tend(goal)).await;
            }
        }
    }

    async fn tend(&self, goal: Option<u64>) -> Outcome {
        let view = self.consensus.view();
        let matched = self.consensus.matched();
        let caught_up =
            |id| matched.get(&id).copied().flatten().is_some_and(|last| Some(last.index) >= goal);
        let (most, answers) = (*self.most_voters.lock(), |id| self.disk.is_low_at(id).is_some());
        if let Some(voters) =
            next_voters(view.membership(), most.unwrap_or(usize::MAX), caught_up, answers)
        {
            let nodes: Vec<u32> = voters.iter().map(|voter| voter.node).collect();
            // What was left half done may have been meant to make a learner of a node, and not to remove it.
            let retain = most.is_some() && former_disks(view.membership()).is_subset(&voters);
            self.commit_retaining(&view, ChangeMembers::ReplaceAllVoters(voters), retain).await?;
            tracing::info!(?nodes, "the voters changed");
        }
        let common = view.stored.nodes().map(|(_, member)| member.newest_format).min().unwrap_or(0);
        if common > self.consensus.applied.borrow().format {
            self.use_format(common).await?;
            tracing::info!(
                format = common,
                "every member knows a newer format, which is now in use"
            );
        }
        Ok(())
    }

    pub(super) async fn use_format(&self, format: u32) -> Outcome {
        let written = self.consensus.raft().client_write(Command::UseFormat(format)).await;
        written.map(drop).map_err(|_| Unavailable)
    }
}
