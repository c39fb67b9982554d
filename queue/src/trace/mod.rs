//! What became of a message in a group.
//!
//! Apply notes each *step* for a range of a queue, so a commit or a batch costs one row. A range is filed under its
//! *level*, the power of 16 that its length reaches, and its start. Those that take in one offset are therefore
//! found with one short scan for each level.
//!
//! The rest of the key is the action and the attempt. A repeat overwrites its row, so no consumer can grow a trace
//! without bound. Rows expire with their topic's oldest message.

mod standing;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use holdfast_model::{GroupName, LedgerId, Offset, QueueId, RecallHandle, SubscriptionId, TopicId};
use holdfast_storage::{Read, Reader, Result, Store, Table};

pub use self::standing::{Facts, Standing, State, Step};
use crate::{
    command::Whereabouts,
    read::home_of,
    tables::{
        Action, Blocked, LeaseRow, Leases, NO_TOPIC, Offsets, Placed, Placement, Queues, Steps,
        Subscriptions, Timers, Topics,
    },
    unacked::each_row,
};

const LEVEL_BITS: u32 = 4;
/// Later attempts share the row of this one.
const ATTEMPTS_KEPT: u32 = 32;
const ROWS_OF_A_LEVEL: usize = 4096;
/// How often a trace is read again because its message moved on meanwhile.
const READINGS: usize = 4;

/// One group's way through one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trail {
    topic: TopicId,
    subscription: SubscriptionId,
    queue: QueueId,
}

fn level_of(messages: u64) -> u8 {
    let bits = u64::BITS - (messages - 1).leading_zeros();
    u8::try_from(bits.div_ceil(LEVEL_BITS)).expect("there are 17 levels")
}

impl Trail {
    pub fn new(subscription: SubscriptionId, topic: TopicId, queue: QueueId) -> Self {
        Self { topic, subscription, queue }
    }

    /// `offsets` must not be empty.
    pub(crate) fn key(
        self,
        offsets: &Range<Offset>,
        action: &Action,
        attempts: u32,
    ) -> <Steps as Table>::Key {
        let (attempt, messages) =
            (u64::from(attempts.min(ATTEMPTS_KEPT)), offsets.end.0 - offsets.start.0);
        let kind = match action {
            Action::Delivered => (0, attempt),
            Action::Acked => (1, 0),
            Action::Failed | Action::Copied(..) => (2, attempt),
            Action::Released => (3, attempt),
            Action::Dead => (4, 0),
            Action::Committed(_) => (5, 0),
            Action::Passed => (6, 0),
            Action::Blocked => (7, 0),
            Action::Replayed => (8, 0),
            Action::Skipped => (9, 0),
            // A shorter move from the same place must not undo what a longer one did to the rest.
            Action::Jumped => (10, messages),
            Action::Rewound => (11, messages),
            Action::Lapsed => (12, attempt),
        };
        (self.topic, (self.subscription, self.queue), (level_of(messages), offsets.start), kind)
    }

    /// The steps that take in `offset`, oldest first.
    pub fn steps(self, state: &Reader<'_>, offset: Offset) -> Result<Vec<Step>> {
        let end = state.get::<Queues>(&(self.topic, self.queue))?.unwrap_or_default().max;
        let mut rows = Vec::new();
        for level in 0..=level_of(end.0.max(1)) {
            let longest = 1_u64.checked_shl(LEVEL_BITS * u32::from(level)).unwrap_or(u64::MAX);
            let key =
                |start, kind| (self.topic, (self.subscription, self.queue), (level, start), kind);
            let first = Offset(offset.0.saturating_sub(longest - 1));
            let keys = key(first, (0, 0))..=key(offset, (u8::MAX, 0));
            let near = state.scan_back::<Steps>(keys, ROWS_OF_A_LEVEL)?.into_iter();
            rows.extend(
                near.filter(|((_, _, (_, start), _), row)| offset.0 - start.0 < row.value.messages),
            );
        }
        rows.sort_by_key(|(_, row)| row.value.order);
        Ok(rows.into_iter().map(|(_, row)| Step::from(row)).collect())
    }
}

/// What is on record of some messages of a topic in a group. It may block for as long as the group's leases take to read.
pub fn facts(
    store: &Store,
    group: &GroupName,
    topic: TopicId,
    messages: &[(QueueId, Offset)],
) -> Result<Vec<Facts>> {
    let Some(subscription) = store.read().get::<Subscriptions>(&(group.clone(), topic))? else {
        return Ok(vec![Facts::default(); messages.len()]);
    };
    let history = || -> Result<Vec<Facts>> {
        let of_message = |&(queue, offset): &(QueueId, Offset)| {
            let state = store.read();
            let place = state.get::<Offsets>(&(subscription.id, queue))?.unwrap_or_default();
            let steps = Trail::new(subscription.id, topic, queue).steps(&state, offset)?;
            Ok(Facts { steps, is_passed: offset < place.offset, ..Facts::default() })
        };
        messages.iter().map(of_message).collect()
    };
    // The store is not read at one instant. A lease that ended in between would look like one that was forgotten.
    let (mut all, mut open) = (history()?, BTreeMap::new());
    for _ in 0..READINGS {
        let unsure = messages.iter().zip(&all).filter(|(_, facts)| !facts.has_ended());
        open = open_among(store, subscription.ledger, &unsure.map(|(it, _)| *it).collect())?;
        if std::mem::replace(&mut all, history()?) == all {
            break;
        }
    }
    for (facts, it) in all.iter_mut().zip(messages) {
        if let Some((whereabouts, lease)) = open.get(it) {
            (facts.whereabouts, facts.lease) = (Some(*whereabouts), *lease);
        } else if let Some(Action::Copied(retries, copy)) = facts.last_act().map(|it| &it.action) {
            let (retries, copy) = (*retries, *copy);
            if retries != NO_TOPIC {
                follow_copy(&store.read(), group, (retries, copy), facts)?;
            }
        }
    }
    Ok(all)
}

type Open = BTreeMap<(QueueId, Offset), (Whereabouts, Option<LeaseRow>)>;

fn open_among(
    store: &Store,
    ledger: LedgerId,
    messages: &BTreeSet<(QueueId, Offset)>,
) -> Result<Open> {
    let is_wanted = |place| messages.contains(&place);
    let (mut open, state) = (Open::new(), store.read());
    if messages.is_empty() {
        return Ok(open);
    }
    // In the direction in which messages move, so that none is missed on its way.
    each_row::<Blocked>(
        &state,
        (ledger, 0, 0),
        (ledger, u64::MAX, u64::MAX),
        |(_, key, _), row| {
            let place = (row.message.queue, row.message.offset);
            if !row.is_stray && is_wanted(place) {
                open.insert(place, (Whereabouts::Blocked(*key), None));
            }
        },
    )?;
    each_row::<Leases>(&state, (ledger, 0), (ledger, u64::MAX), |(_, number), lease| {
        let place = (lease.message.queue, lease.message.offset);
        if !lease.is_stray && is_wanted(place) {
            open.insert(place, (Whereabouts::Leased(*number), Some(*lease)));
        }
    })?;
    Ok(open)
}

impl Facts {
    /// The classic consumer's copy that these facts end with, if another shard has it.
    pub fn foreign_copy(&self) -> Option<Placement> {
        match self.last_act()?.action {
            Action::Copied(NO_TOPIC, copy) if self.whereabouts.is_none() => Some(copy),
            _ => None,
        }
    }

    /// Adds what the store of that shard knows.
    pub fn completed(mut self, store: &Store, group: &GroupName) -> Result<Self> {
        let (state, copy) = (store.read(), self.foreign_copy());
        let retries = state.get::<Topics>(&group.retry_topic())?.map_or(NO_TOPIC, |it| it.id);
        copy.map_or(Ok(()), |copy| follow_copy(&state, group, (retries, copy), &mut self))
            .map(|()| self)
    }
}

/// Adds how a classic consumer's copy has fared in its retry topic.
fn follow_copy(
    state: &Reader<'_>,
    group: &GroupName,
    (retries, Placement { locator, state: placed, .. }): (TopicId, Placement),
    facts: &mut Facts,
) -> Result<()> {
    let Some(copied) = facts.last_act().cloned() else { return Ok(()) };
    if let Placed::DueAt(due_ms) = placed
        && state.get::<Timers>(&(due_ms, locator))?.is_some()
    {
        facts.whereabouts =
            Some(Whereabouts::Copy(RecallHandle { due_ms, locator }, copied.attempts));
    } else if let Some((queue, offset, _)) = home_of(state, retries, locator)? {
        let subscription = state.get::<Subscriptions>(&(group.clone(), retries))?.map(|it| it.id);
        let place = subscription.map(|id| state.get::<Offsets>(&(id, queue))).transpose()?;
        match subscription.zip(place.flatten()).filter(|(_, place)| place.offset > offset) {
            None => facts.queued_copy = Some((queue, offset)),
            Some((id, _)) => {
                let steps = Trail::new(id, retries, queue).steps(state, offset)?;
                facts.steps.extend(Facts { steps, ..Facts::default() }.end_of_copy(&copied));
            }
        }
    } else {
        // The default retention waits until the group has finished a copy. Nothing else that takes one does.
        let topic = state.get::<Topics>(&group.retry_topic())?.filter(|it| it.id == retries);
        if !topic.is_some_and(|it| it.has_default_retention() && it.purged_by < locator.entry()) {
            let error = "its retry has been deleted, and may not have been consumed".into();
            facts.steps.push(Step { action: Action::Skipped, client: None, error, ..copied });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_holds_ranges_of_up_to_its_power_of_16() {
        assert_eq!([1, 2, 16, 17, 256, 257, u64::MAX].map(level_of), [0, 1, 1, 2, 2, 3, 16]);
    }
}
