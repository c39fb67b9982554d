//! What the two ends of a new connection tell each other, and check, before any of Raft crosses it.

use std::io;

use super::hello::{Callee, Greeting, Hello};
use crate::consensus::Consensus;
use crate::memory::{Logged, Parted, Tip, includes};
use crate::store::era_at;
use crate::types::{LeaderId, MemberId};
use crate::view::by_node;

pub(super) fn own(consensus: &Consensus) -> Greeting {
    Greeting {
        id: consensus.me,
        boot: consensus.memory.boot,
        heard: consensus.memory.marks(),
        applied: None,
    }
}

/// The callee's side.
pub(crate) async fn answer(
    consensus: &Consensus,
    hello: &Hello,
    caller: &Greeting,
) -> io::Result<Greeting> {
    hear(consensus, hello, caller)?;
    let Some(tip) = consensus.memory.tip().filter(|_| hello.purpose.is_a_leaders()) else {
        return Ok(own(consensus));
    };
    let vote = consensus.raft().with_raft_state(|raft| raft.vote_ref().leader_id).await;
    Ok(Greeting { applied: Some((tip, vote.map_err(io::Error::other)?)), ..own(consensus) })
}

/// The caller's side.
pub(super) async fn take(
    consensus: &Consensus,
    hello: &Hello,
    callee: &Greeting,
) -> io::Result<()> {
    hear(consensus, hello, callee)?;
    match callee.applied {
        Some((tip, vote)) => {
            check_history(consensus, callee.id, callee.boot, tip, Some(vote)).await
        }
        None => Ok(()),
    }
}

fn hear(consensus: &Consensus, hello: &Hello, other: &Greeting) -> io::Result<()> {
    consensus.answer_to(other.id.node, &other.heard);
    if matches!(hello.to, Callee::Member(_)) { consensus.memory.check() } else { Ok(()) }
}

/// Fails unless this node leads, and has what `member` has applied. A leader that is older than the member's `vote`
/// need not have it, and the member will not follow that one.
pub(crate) async fn check_history(
    consensus: &Consensus,
    member: MemberId,
    boot: u64,
    tip: Tip,
    vote: Option<LeaderId>,
) -> io::Result<()> {
    let index = tip.id.index;
    let state = consensus.raft().with_raft_state(move |raft| {
        let is_purged = raft.log_ids.purged().is_some_and(|purged| index < purged.index);
        let absent = if is_purged { Logged::Purged } else { Logged::Nothing };
        (*raft.vote_ref(), raft.log_ids.get(index).map_or(absent, Logged::Entry))
    });
    let (own, logged) = state.await.map_err(io::Error::other)?;
    if !own.is_committed() || own.leader_id.node_id != consensus.me {
        return Err(io::Error::other("this node no longer leads"));
    }
    if Some(own.leader_id) < vote {
        return Ok(());
    }
    let era = consensus.store.run(move |store| era_at(store, index)).await?;
    let has_parted = !includes(tip, logged, era.map(|(_, era)| era));
    let host = match by_node(consensus.root().view().membership()).get(&member.node) {
        Some((host, _)) if consensus.is_quiet() => *host,
        _ => member,
    };
    if consensus.memory.set_parted(member, Parted { boot, host }, has_parted) && has_parted {
        tracing::error!(
            node = member.node,
            shard = consensus.store.shard().map(tracing::field::display),
            entry = index,
            term = tip.id.leader_id.term,
            "histories have parted: that node has a committed entry which this leader lacks. Both stores are kept"
        );
    }
    if has_parted {
        Err(io::Error::other("its history has parted from the leader's"))
    } else {
        Ok(())
    }
}
