//! Describes every group, for a mirror to copy.

use std::collections::BTreeMap;

use holdfast_model::{GroupChange, GroupName, Offset, QueueId, TopicId};
use holdfast_storage::{Read, Result};

use crate::{
    mirroring::{GroupCopy, LeaseCopy, Progress},
    tables::{
        Blocked, Groups, LeaseRow, Leases, Ledgers, Offsets, Queues, Replays, SubscriptionRow,
        Subscriptions, Topics,
    },
    unacked::{Unacked, each_row},
};

/// In place of any more of one topic, the group's offsets are put back to the first of them.
const LEASES_COPIED: usize = 1 << 14;

/// `state` must be of one instant, or a message could be missed on its way from a queue to a lease or a letter.
pub fn group_copies(state: &impl Read) -> Result<Vec<GroupCopy>> {
    let describe = |(group, settings): (GroupName, holdfast_model::GroupSettings)| {
        let topics = state.scan_prefix::<Subscriptions>(&group, usize::MAX)?.into_iter();
        let topics = topics.map(|((_, topic), subscription)| progress(state, topic, subscription));
        let letters = state.get::<Topics>(&group.dead_letter_topic())?;
        let taken = letters.map(|it| state.get::<Replays>(&it.id)).transpose()?.flatten();
        let taken =
            taken.into_iter().flat_map(|it| [Offset(0)..it.before].into_iter().chain(it.beyond));
        Ok(GroupCopy {
            group,
            change: GroupChange {
                fifo: Some(settings.fifo),
                max_attempts: Some(settings.max_attempts),
                retry_delays_ms: Some(settings.retry_delays_ms),
                max_rate: Some(settings.max_rate),
                paused: Some(settings.paused),
                ..GroupChange::default()
            },
            leased_topics: settings.leased_topics,
            topics: topics.collect::<Result<_>>()?,
            taken_letters: taken.map(|range| range.start.0..range.end.0).collect(),
            only_enters: false,
        })
    };
    state.scan::<Groups>(.., usize::MAX)?.into_iter().map(describe).collect()
}

fn progress(state: &impl Read, topic: TopicId, subscription: SubscriptionRow) -> Result<Progress> {
    let queues = state.scan_prefix::<Queues>(&topic, usize::MAX)?.into_iter();
    let oldest: BTreeMap<_, _> = queues.map(|((_, queue), row)| (queue, row.min.0)).collect();
    // The copy may still have what the source has purged, and the group will never get.
    let mut offsets = oldest.clone();
    for ((_, queue), row) in state.scan_prefix::<Offsets>(&subscription.id, usize::MAX)? {
        offsets.entry(queue).and_modify(|oldest| *oldest = row.offset.0.max(*oldest));
    }
    let (mut leases, id) = (Vec::new(), subscription.ledger);
    if state.get::<Ledgers>(&id)?.is_some_and(|ledger| ledger.open > 0) {
        each_row::<Leases>(state, (id, 0), (id, u64::MAX), |_, row| leases.push(of_lease(row)))?;
        let last = (id, u64::MAX, u64::MAX);
        each_row::<Blocked>(state, (id, 0, 0), last, |_, row| leases.push(waiting(row.unacked())))?;
    }
    shorten(&mut leases, &mut offsets, &oldest, LEASES_COPIED);
    let offsets = offsets.into_iter().map(|(queue, offset)| (queue.0.to_string(), offset));
    Ok(Progress { topic: subscription.topic, offsets: offsets.collect(), leases })
}

fn waiting(Unacked { message, is_stray }: Unacked) -> LeaseCopy {
    LeaseCopy {
        queue: message.queue,
        offset: message.offset.0,
        is_stray,
        key: message.locator.to_i64().cast_unsigned(),
        order_key: message.key,
        ..LeaseCopy::default()
    }
}

/// Its consumer cannot ack in the copy, so that attempt does not count there.
fn of_lease(lease: &LeaseRow) -> LeaseCopy {
    let (attempts, visible_ms) = match lease.holder {
        Some(_) => (lease.attempts.saturating_sub(1), 0),
        None => (lease.attempts, lease.visible_ms),
    };
    LeaseCopy { attempts, visible_ms, ..waiting(lease.unacked()) }
}

/// Has the group get again from its queues what comes after the first `most` leases.
fn shorten(
    leases: &mut Vec<LeaseCopy>,
    offsets: &mut BTreeMap<QueueId, u64>,
    oldest: &BTreeMap<QueueId, u64>,
    most: usize,
) {
    if leases.len() <= most {
        return;
    }
    let is_queued =
        |it: &LeaseCopy| !it.is_stray && oldest.get(&it.queue).is_some_and(|min| it.offset >= *min);
    for lease in leases[most..].iter().filter(|it| is_queued(it)) {
        offsets.entry(lease.queue).and_modify(|offset| *offset = lease.offset.min(*offset));
    }
    leases.retain(|it| !is_queued(it) || it.offset < offsets[&it.queue]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_leases_put_the_offset_back_and_none_is_lost() {
        let at = |offset| LeaseCopy { offset, ..LeaseCopy::default() };
        let mut leases = [12, 18, 15, 3].map(at).to_vec();
        let mut offsets = [(QueueId(0), 20)].into();
        shorten(&mut leases, &mut offsets, &[(QueueId(0), 10)].into(), 2);
        assert_eq!((leases, offsets[&QueueId(0)]), ([12, 3].map(at).to_vec(), 15));
    }
}
