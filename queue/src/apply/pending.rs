//! Messages that have no offset yet: delayed ones and halves.

use holdfast_model::{Code, Locator, Pendings, RecallHandle, TopicName, UserId};
use holdfast_storage::{Expiring, Read};

use super::{Applied, Apply};
use crate::{
    command::Reply,
    missing::no_such_transaction,
    tables::{
        Action, Checks, HalfRow, Halves, NO_TOPIC, Pending, PendingCounts, Recalls, Retries,
        TimerRow, Timers, Turns, Verdicts,
    },
    trace::Trail,
};

const TIMERS_AT_ONCE: usize = 4096;

impl Apply<'_, '_> {
    pub(super) fn fire_timers(&mut self) -> Applied {
        let Some(from_ms) = self.totals.next_timer_ms else { return Ok(Reply::Done) };
        let mut last = (from_ms, Locator::default()).max(*self.timer_floor);
        let timers =
            self.txn.scan::<Timers>(last..=(self.now_ms, Locator::LAST), TIMERS_AT_ONCE)?;
        for (key, timer) in timers {
            self.end_timer(key, timer, !self.totals.has_purged_timer(timer.pending.topic, key.1))?;
            last = key;
        }
        *self.timer_floor = last;
        self.totals.next_timer_ms =
            self.txn.scan::<Timers>(last.., 1)?.pop().map(|((due_ms, _), _)| due_ms);
        Ok(Reply::Done)
    }

    pub(super) fn end_timer(
        &mut self,
        key @ (_, locator): (u64, Locator),
        TimerRow { pending, owner, retry_of }: TimerRow,
        delivers: bool,
    ) -> Applied<()> {
        self.txn.delete::<Timers>(&key);
        if let Some((subscription, stored_ms)) = retry_of {
            self.txn.delete::<Retries>(&(subscription, stored_ms, locator));
        }
        self.count_pending(pending, |counts| counts.remove_delayed(pending.bytes))?;
        self.release(locator, pending, owner, delivers.then_some(0))
    }

    pub(super) fn recall(
        &mut self,
        topic: &TopicName,
        RecallHandle { due_ms, locator }: RecallHandle,
        id: String,
    ) -> Applied {
        let topic = self.topic(topic)?.id;
        let (key, recall) = ((due_ms, locator), (NO_TOPIC, topic, locator));
        if let Some(timer) = self.txn.get::<Timers>(&key)?.filter(|it| it.pending.topic == topic) {
            if let Some((subscription, stored_ms)) = timer.retry_of
                && let Some(retry) = self.txn.get::<Retries>(&(subscription, stored_ms, locator))?
            {
                let trail = Trail::new(subscription, retry.topic, retry.queue);
                self.note_one(trail, retry.offset, Action::Skipped, retry.attempts);
            }
            self.end_timer(key, timer, false)?;
            self.record_verdict(locator, false);
            let row = Expiring { written_ms: self.now_ms, value: id };
            self.txn.put::<Recalls>(&recall, &row);
            return Ok(Reply::Recalled(row.value));
        }
        let gone =
            || Code::NotFound.because("the message has been delivered, or is not in this topic");
        Ok(Reply::Recalled(self.remembered(self.txn.get::<Recalls>(&recall)?).ok_or_else(gone)?))
    }

    pub(super) fn end_transaction(&mut self, locator: Locator, commit: bool) -> Applied {
        if let Some(half) = self.txn.get::<Halves>(&locator)? {
            self.end_half(locator, &half, commit)?;
            return Ok(Reply::Done);
        }
        Err(match self.verdict(locator)? {
            Some(committed) if committed == commit => return Ok(Reply::Done),
            Some(true) => Code::Conflict.because("the transaction has been committed"),
            Some(false) => Code::Conflict.because("the transaction has been rolled back"),
            None => no_such_transaction(),
        }
        .into())
    }

    pub(super) fn claim_checks(&mut self, halves: Vec<Locator>) -> Applied {
        let (clock, mut claimed) = (self.clock()?, Vec::new());
        for locator in halves {
            let is_due = |half: &HalfRow| half.next_check_ms <= self.now_ms;
            let Some(half) = self.txn.get::<Halves>(&locator)?.filter(is_due) else { continue };
            if !half.is_abandoned(self.now_ms, &clock, &self.rules) {
                self.txn.delete::<Checks>(&half.check_key(locator));
                let next_check_ms = self.after(half.check_interval_ms());
                self.put_half(locator, &HalfRow { next_check_ms, checks: half.checks + 1, ..half });
                claimed.push(locator);
            } else if self.rules.counts_pending {
                self.end_half(locator, &half, false)?;
            }
        }
        Ok(Reply::Claimed(claimed))
    }

    pub(super) fn abandon_halves(&mut self, halves: Vec<Locator>) -> Applied {
        let clock = self.clock()?;
        for locator in halves {
            if let Some(half) = self
                .txn
                .get::<Halves>(&locator)?
                .filter(|half| half.is_abandoned(self.now_ms, &clock, &self.rules))
            {
                self.end_half(locator, &half, false)?;
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn put_half(&mut self, locator: Locator, half: &HalfRow) {
        self.txn.put::<Halves>(&locator, half);
        if self.rules.counts_pending {
            self.txn.insert::<Checks>(&half.check_key(locator), &());
        }
    }

    pub(super) fn end_half(
        &mut self,
        locator: Locator,
        half: &HalfRow,
        commit: bool,
    ) -> Applied<()> {
        self.txn.delete::<Halves>(&locator);
        self.txn.delete::<Checks>(&half.check_key(locator));
        self.totals.halves -= 1;
        let checks = if self.rules.counts_pending { half.checks } else { 0 };
        self.record_verdict(locator, commit);
        self.count_pending(half.pending, |counts| counts.remove_half(half.pending.bytes))?;
        self.release(locator, half.pending, half.owner, commit.then_some(checks))
    }

    /// Changes the counts of a pending message's topic, unless that has been deleted.
    pub(super) fn count_pending(
        &mut self,
        Pending { topic, .. }: Pending,
        change: impl FnOnce(&mut Pendings),
    ) -> holdfast_storage::Result<()> {
        if self.rules.counts_pending && self.txn.get::<Turns>(&topic)?.is_some() {
            let mut counts = self.txn.get::<PendingCounts>(&topic)?.unwrap_or_default();
            change(&mut counts);
            match counts == Pendings::default() {
                true => self.txn.delete::<PendingCounts>(&topic),
                false => self.txn.put::<PendingCounts>(&topic, &counts),
            }
        }
        Ok(())
    }

    /// Gives up a pending message's pin, after delivering it if its topic still exists. `None` withdraws it.
    pub(super) fn release(
        &mut self,
        locator: Locator,
        pending: Pending,
        owner: UserId,
        after_checks: Option<u32>,
    ) -> Applied<()> {
        if let Some(checks) = after_checks
            && self.txn.get::<Turns>(&pending.topic)?.is_some()
        {
            self.append(locator, pending, owner, checks)?;
        } else {
            self.free_bytes(owner, pending.bytes)?;
        }
        Ok(self.txn.unpin(locator.entry())?)
    }

    fn record_verdict(&mut self, locator: Locator, delivered: bool) {
        self.txn.put::<Verdicts>(
            &(NO_TOPIC, locator),
            &Expiring { written_ms: self.now_ms, value: delivered },
        );
    }

    pub(super) fn verdict(&self, locator: Locator) -> Applied<Option<bool>> {
        Ok(self.remembered(self.txn.get::<Verdicts>(&(NO_TOPIC, locator))?))
    }
}
