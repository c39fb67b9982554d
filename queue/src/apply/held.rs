//! A source's delayed and half messages. The source decides when they take their offsets, so here they are only held,
//! until their topic is promoted.

use holdfast_model::{Locator, Pendings, QueueId, Repeats, TopicId, TopicName, text_hash};
use holdfast_storage::{Read, Table};

use super::{
    Applied, Apply,
    copy::{Copy, Target},
};
use crate::{
    command::{Release, Reply, Route},
    mirroring::{Awaits, HeldRow},
    tables::{HalfRow, Halves, Held, Mirrors, Pending, Placed, Placement, Turns},
};

type Key = <Held as Table>::Key;

impl HeldRow {
    fn pending(&self, topic: TopicId) -> Pending {
        Pending { topic, queue: self.queue, bytes: self.bytes }
    }
}

impl Apply<'_, '_> {
    pub(super) fn hold(
        &mut self,
        target: &mut Target<'_>,
        (locator, parcel, past): Copy<'_>,
    ) -> Applied<()> {
        let (topic, key) = (target.topic, (target.topic.id, target.source, past.key));
        let (awaits, state, count): (_, _, fn(&mut Pendings, u64)) = match &parcel.release {
            _ if self.txn.get::<Held>(&key)?.is_some() => return Ok(()),
            Release::OnCommit { producer_group, .. } => {
                (Awaits::Verdict(producer_group.to_string()), Placed::Half, Pendings::add_half)
            }
            Release::AtMs(due_ms) if *due_ms > self.now_ms => {
                (Awaits::Time(*due_ms), Placed::DueAt(*due_ms), Pendings::add_delayed)
            }
            _ => (Awaits::Time(self.now_ms), Placed::DueAt(self.now_ms), Pendings::add_delayed),
        };
        let queue = if let Route::Queue(queue) = parcel.route { queue.0 % topic.queues } else { 0 };
        let (queue, bytes, owner) = (QueueId(queue), parcel.bytes, self.payer.user);
        let row = HeldRow {
            topic: target.name.clone(),
            locator,
            queue,
            bytes,
            owner,
            awaits,
            is_released: false,
        };
        self.txn.pin(locator.entry())?;
        self.store_bytes(owner, bytes)?;
        self.count_pending(row.pending(topic.id), |counts| count(counts, bytes))?;
        self.index(topic, Repeats::Never, parcel, Placement { locator, queue, state })?;
        target.mirror.held += 1;
        match target.mirror.promoted_ms {
            None => self.txn.put::<Held>(&key, &row),
            Some(_) => self.start_waiting(&key, row),
        }
        Ok(())
    }

    /// Whether a message that has taken its offset at the source takes one here too, or has, by other means.
    pub(super) fn has_had(&mut self, target: &mut Target<'_>, key: u64) -> Applied<bool> {
        let key = (target.topic.id, target.source, key);
        let Some(row) = self.txn.get::<Held>(&key)? else { return Ok(false) };
        target.mirror.held -= 1;
        self.discard(&key, &row)?;
        match row.awaits {
            _ if !row.is_released => Ok(false),
            Awaits::Time(_) => Ok(true),
            // Its producer has committed it there, and may never be asked here.
            Awaits::Verdict(_) => self.withdraw_half(row.locator),
        }
    }

    /// Returns whether it is too late for that, since it is known to be committed.
    fn withdraw_half(&mut self, locator: Locator) -> Applied<bool> {
        if let Some(half) = self.txn.get::<Halves>(&locator)? {
            self.end_half(locator, &half, false)?;
        }
        Ok(self.verdict(locator)? == Some(true))
    }

    pub(super) fn drop_held(&mut self, source: &str, name: &TopicName, keys: Vec<u64>) -> Applied {
        let following = self.mirror_of(source, name)?.filter(|(_, it)| it.promoted_ms.is_none());
        let Some((topic, mut mirror)) = following else { return Ok(Reply::Done) };
        for key in keys.into_iter().map(|key| (topic.id, text_hash(source), key)) {
            if let Some(row) = self.txn.get::<Held>(&key)? {
                mirror.held -= 1;
                self.discard(&key, &row)?;
            }
        }
        self.txn.put::<Mirrors>(&(topic.id, source.into()), &mirror);
        Ok(Reply::Done)
    }

    /// For a topic that has been promoted or deleted.
    pub(super) fn let_go(&mut self, key: &Key, row: HeldRow) -> Applied<()> {
        if self.txn.get::<Turns>(&key.0)?.is_none() {
            return self.discard(key, &row);
        }
        if !row.is_released {
            self.start_waiting(key, row);
        }
        Ok(())
    }

    fn start_waiting(&mut self, key: &Key, row: HeldRow) {
        let (pending, owner) = (row.pending(key.0), row.owner);
        match row.awaits.clone() {
            Awaits::Time(due_ms) => self.set_timer((due_ms, row.locator), pending, owner),
            Awaits::Verdict(producer_group) => {
                let (topic, stored_ms, next_check_ms) =
                    (row.topic.clone(), self.now_ms, self.now_ms);
                let half = HalfRow {
                    pending,
                    topic,
                    producer_group,
                    stored_ms,
                    next_check_ms,
                    checks: 0,
                    owner,
                };
                self.put_half(row.locator, &half);
                self.totals.halves += 1;
            }
        }
        self.txn.put::<Held>(key, &HeldRow { is_released: true, ..row });
    }

    fn discard(&mut self, key: &Key, row: &HeldRow) -> Applied<()> {
        self.txn.delete::<Held>(key);
        if row.is_released {
            return Ok(());
        }
        self.count_pending(row.pending(key.0), |counts| match row.awaits {
            Awaits::Time(_) => counts.remove_delayed(row.bytes),
            Awaits::Verdict(_) => counts.remove_half(row.bytes),
        })?;
        self.release(row.locator, row.pending(key.0), row.owner, None)
    }
}
