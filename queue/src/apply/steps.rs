//! Notes what groups do with messages, for [traces](crate::trace). No decision of apply depends on these rows.

use std::ops::Range;

use holdfast_model::{Locator, Offset, QueueId, SubscriptionId, TopicId, TopicName};
use holdfast_storage::{Expiring, Read, Result, Table};

use super::{Apply, lease::Ledger};
use crate::{
    command::Failure,
    read::home_of,
    source::Source,
    tables::{
        Action, LeaseRow, NO_TOPIC, OriginRow, Origins, Placed, Placement, Retries, RetryRow,
        StepRow, Steps, Subscriptions, Timers, Topics,
    },
    trace::Trail,
};

/// Why a message became a dead letter.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Failed,
    Lapsed,
    /// See [`OriginRow::returns_as_copy`].
    Operator {
        returns_as_copy: bool,
    },
}

#[derive(Default)]
pub(super) struct Notes {
    /// Of the command being applied.
    pub(super) source: Option<Source>,
    /// The last step, which the next may extend.
    open: Option<(Trail, Range<Offset>, Action, u32)>,
    written: u32,
}

impl Apply<'_, '_> {
    /// For what happens to a message once in each pass of its group. Neighbours share a row.
    pub(super) fn note_range(
        &mut self,
        trail: Trail,
        offsets: Range<Offset>,
        action: Action,
        attempts: u32,
    ) {
        match &mut self.notes.open {
            _ if offsets.is_empty() => {}
            Some((known, open, same, as_often))
                if (*known, open.end, &*same, *as_often)
                    == (trail, offsets.start, &action, attempts) =>
            {
                open.end = offsets.end;
            }
            _ => {
                self.close_step();
                self.notes.open = Some((trail, offsets, action, attempts));
            }
        }
    }

    /// For what can be repeated. Its row is its own, so that a repeat overwrites no other message's.
    pub(super) fn note_one(&mut self, trail: Trail, offset: Offset, action: Action, attempts: u32) {
        self.close_step();
        self.write_step(
            trail.key(&(offset..offset.plus(1)), &action, attempts),
            1,
            action,
            attempts,
            None,
        );
    }

    pub(super) fn note_death(&mut self, trail: Trail, offset: Offset, attempts: u32, cause: Cause) {
        self.close_step();
        let key = trail.key(&(offset..offset.plus(1)), &Action::Dead, attempts);
        self.write_step(key, 1, Action::Dead, attempts, Some(cause));
    }

    pub(super) fn origin(
        &self,
        (queue, offset): (QueueId, Offset),
        attempts: u32,
        cause: Cause,
    ) -> Expiring<OriginRow> {
        let (error, returns_as_copy) =
            (self.error(Some(cause)), cause == Cause::Operator { returns_as_copy: true });
        let value = OriginRow { queue, offset, attempts, error, returns_as_copy };
        Expiring { written_ms: self.now_ms, value }
    }

    pub(super) fn note_lease(&mut self, ledger: &Ledger, lease: &LeaseRow, action: Action) {
        let (trail, offset) = (ledger.trail(lease.message.queue), lease.message.offset);
        match action {
            // Its offset is another message's.
            _ if lease.is_stray => {}
            Action::Acked => self.note_range(trail, offset..offset.plus(1), action, lease.attempts),
            _ => self.note_one(trail, offset, action, lease.attempts),
        }
    }

    /// Notes each copy that a classic consumer has handed back with the message that it stands for. `own` is the
    /// id of the topic that has the copies, or [`NO_TOPIC`] if another shard has that.
    pub(super) fn note_copies(
        &mut self,
        name: &TopicName,
        own: TopicId,
        copies: Vec<(Failure, Placement)>,
    ) -> Result<()> {
        let Some(group) = name.owner() else { return Ok(()) };
        for (Failure { topic, locator, attempts }, copy) in copies {
            let Some(topic) = self.txn.get::<Topics>(&topic)? else { continue };
            let Some((queue, offset, stored_ms)) = home_of(self.txn, topic.id, locator)? else {
                continue;
            };
            if let (true, Placed::Queued(letter)) =
                (name.holds_dead_letters() && own != NO_TOPIC, copy.state)
            {
                let origin = self.origin((queue, offset), attempts, Cause::Failed);
                self.txn.put::<Origins>(&(own, letter), &origin);
            }
            let Some(of) = self.txn.get::<Subscriptions>(&(group.clone(), topic.id))? else {
                continue;
            };
            let trail = Trail::new(of.id, topic.id, queue);
            if name.holds_dead_letters() {
                self.note_death(trail, offset, attempts, Cause::Failed);
                continue;
            }
            self.note_one(trail, offset, Action::Copied(own, copy), attempts);
            if let Placed::DueAt(due_ms) = copy.state {
                let retry = RetryRow { topic: topic.id, queue, offset, attempts, due_ms };
                self.list_retry((of.id, stored_ms, copy.locator), &retry)?;
            }
        }
        Ok(())
    }

    fn list_retry(&mut self, key: (SubscriptionId, u64, Locator), retry: &RetryRow) -> Result<()> {
        if let Some(mut timer) = self.txn.get::<Timers>(&(retry.due_ms, key.2))? {
            timer.retry_of = Some((key.0, key.1));
            self.txn.put::<Timers>(&(retry.due_ms, key.2), &timer);
            self.txn.insert::<Retries>(&key, retry);
        }
        Ok(())
    }

    /// What the consumer has said, or else what is known.
    pub(super) fn error(&self, cause: Option<Cause>) -> String {
        let given = self.notes.source.as_ref().map(|source| source.error.as_str());
        let known = match cause {
            None => "",
            Some(Cause::Failed) => "the consumer failed it, and gave no reason",
            // RocketMQ's consumers fail a message by letting its lease run out.
            Some(Cause::Lapsed) => "the last attempt failed, or was not acked in time",
            Some(Cause::Operator { .. }) => "an operator made it a dead letter",
        };
        given.filter(|error| !error.is_empty()).unwrap_or(known).to_owned()
    }

    /// Call it after each command.
    pub(super) fn finish_notes(&mut self) {
        self.close_step();
        self.notes.source = None;
    }

    fn close_step(&mut self) {
        if let Some((trail, offsets, action, attempts)) = self.notes.open.take() {
            // Under no attempt, so that a delivery after a release leaves the first one standing.
            let key = trail.key(&offsets, &action, 0);
            self.write_step(key, offsets.end.0 - offsets.start.0, action, attempts, None);
        }
    }

    fn write_step(
        &mut self,
        key: <Steps as Table>::Key,
        messages: u64,
        action: Action,
        attempts: u32,
        cause: Option<Cause>,
    ) {
        if !self.rules.traces {
            return;
        }
        self.notes.written += 1;
        // A lapse is found by whoever receives next, who had no part in it.
        let is_lapse = cause == Some(Cause::Lapsed) || action == Action::Lapsed;
        let source = self.notes.source.as_ref().filter(|_| !is_lapse);
        let value = StepRow {
            messages,
            order: (self.index, self.notes.written),
            client: source.map(|source| source.client.clone()),
            action,
            attempts,
            error: self.error(cause),
        };
        self.txn.put::<Steps>(&key, &Expiring { written_ms: self.now_ms, value });
    }
}
