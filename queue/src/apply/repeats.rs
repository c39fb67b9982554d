//! Finds the earlier copy of a message that has an id, and writes the rows by which messages are found.
//!
//! The key of a message that a resend can match has the *period* in which it was stored, which is at least as long as
//! its topic's window. So an earlier copy is in this period or the last, and the usual periods are short enough for
//! [`Sightings`](crate::sightings::Sightings) to know that there is none.

use holdfast_model::{Locator, QueueId, Repeats, TopicId, text_hash};
use holdfast_storage::{Expiring, Read};

use super::{Applied, Apply};
use crate::{
    command::{Parcel, Release},
    sightings::{self, Sighting},
    tables::{HalfRow, IdRow, Ids, Keys, Placed, Placement, TopicRow},
};

type IdKey = (TopicId, u64, u64);

/// Whether a message with the id and content of a recent one is taken for a repeat of it.
fn is_matched(topic: TopicRow, repeats: Repeats) -> bool {
    topic.dedup_window_ms > 0
        && (repeats == Repeats::ById || repeats == Repeats::ByIdIfOptedIn && topic.dedup_classic)
}

/// A stretch of log time, 2^`bits` milliseconds long.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Period {
    bits: u32,
    number: u64,
}

fn period_bits(topic: TopicRow) -> u32 {
    (u64::BITS - topic.dedup_window_ms.leading_zeros()).clamp(sightings::PERIOD_BITS, 63)
}

/// The lengths of the periods in which a window may still be open, the present one first.
fn open_period_bits(topic: TopicRow, now_ms: u64) -> impl Iterator<Item = u32> + Clone {
    let (present, (former, until_ms)) = (period_bits(topic), topic.former_periods);
    let former = if until_ms > now_ms { former & !(1 << present) } else { 0 };
    let candidates = 0..u64::BITS - former.leading_zeros();
    [present].into_iter().chain(candidates.filter(move |bits| former >> bits & 1 == 1))
}

impl Period {
    fn of(bits: u32, time_ms: u64) -> Self {
        Self { bits, number: time_ms >> bits }
    }

    fn previous(self) -> Option<Self> {
        self.number.checked_sub(1).map(|number| Self { number, ..self })
    }

    fn key(self, topic: TopicId, (id, content): (u64, u64)) -> IdKey {
        (topic, id, content ^ (self.number << 6 | u64::from(self.bits)))
    }

    /// `None` for a period of which nothing is kept in memory.
    fn sighting(self, topic: TopicId, (id, content): (u64, u64)) -> Option<Sighting> {
        let hash = id ^ content.rotate_left(32) ^ topic.0.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (self.bits == sightings::PERIOD_BITS).then_some(Sighting { period: self.number, hash })
    }
}

/// For a row that no resend can match.
fn own_key(topic: TopicId, id: u64, locator: Locator) -> IdKey {
    (topic, id, locator.to_i64().cast_unsigned())
}

impl Apply<'_, '_> {
    pub(super) fn duplicate_of(
        &self,
        topic: TopicRow,
        repeats: Repeats,
        parcel: &Parcel,
    ) -> Applied<Option<Placement>> {
        if let Repeats::OfDeadLetter(failed) = repeats {
            let letter = self.waiting_letter(topic.id, failed)?;
            let queued = |offset| Placement {
                locator: failed,
                queue: QueueId(0),
                state: Placed::Queued(offset),
            };
            return Ok(letter.map(queued));
        }
        let Some(fingerprint) = parcel.fingerprint.filter(|_| is_matched(topic, repeats)) else {
            return Ok(None);
        };
        let Some(placement) = self.latest_copy(topic, fingerprint)? else { return Ok(None) };
        // A plain send must not share the fate of a half message, nor wait for a delayed one.
        let same_kind = matches!(
            (placement.state, &parcel.release),
            (Placed::Queued(_), Release::Now)
                | (Placed::DueAt(_), Release::AfterMs(_) | Release::AtMs(_))
                | (Placed::Half, Release::OnCommit { .. })
        );
        // What was recalled or rolled back will never be delivered, so it cannot stand in for this send.
        let withdrawn = !matches!(placement.state, Placed::Queued(_))
            && self.verdict(placement.locator)? == Some(false);
        Ok((same_kind && !withdrawn && !self.is_purged(topic, placement)?).then_some(placement))
    }

    /// A topic's new row, in which the windows that were opened under the old one can still be found.
    pub(super) fn keeping_windows(&self, old: TopicRow, new: TopicRow) -> TopicRow {
        if !self.rules.indexes_each_copy || period_bits(old) == period_bits(new) {
            return new;
        }
        let lengths = open_period_bits(old, self.now_ms).fold(0, |all, bits| all | 1 << bits);
        // The window may have been longer before, but not longer than its period.
        let until_ms = old.former_periods.1.max(self.now_ms.saturating_add(1 << period_bits(old)));
        TopicRow { former_periods: (lengths, until_ms), ..new }
    }

    /// Among those whose window is still open.
    fn latest_copy(&self, topic: TopicRow, fingerprint: (u64, u64)) -> Applied<Option<Placement>> {
        let open = |row: Option<Expiring<IdRow>>| {
            row.map(|row| row.value)
                .filter(|it| it.dedup_until_ms > self.now_ms)
                .map(|it| it.placement)
        };
        if self.rules.indexes_each_copy {
            let mut present =
                open_period_bits(topic, self.now_ms).map(|bits| Period::of(bits, self.now_ms));
            for period in present.clone().flat_map(|it| [Some(it), it.previous()]).flatten() {
                if let Some(placement) = open(self.copy_in(period, topic.id, fingerprint)?) {
                    return Ok(Some(placement));
                }
            }
            if present.all(|it| it.number > Period::of(it.bits, self.totals.upgraded_ms).number + 1)
            {
                return Ok(None);
            }
        }
        // The keys of format 1 have no period.
        Ok(open(self.txn.get::<Ids>(&(topic.id, fingerprint.0, fingerprint.1))?))
    }

    fn copy_in(
        &self,
        period: Period,
        topic: TopicId,
        fingerprint: (u64, u64),
    ) -> Applied<Option<Expiring<IdRow>>> {
        if period.sighting(topic, fingerprint).is_some_and(|it| self.sightings.rules_out(it)) {
            return Ok(None);
        }
        Ok(self.txn.get::<Ids>(&period.key(topic, fingerprint))?)
    }

    /// Writes the rows by which a message is found, and its repeats are matched.
    pub(super) fn index(
        &mut self,
        topic: TopicRow,
        repeats: Repeats,
        parcel: &Parcel,
        placement: Placement,
    ) -> Applied<()> {
        let readable_by_ms = match placement.state {
            Placed::Queued(_) => self.now_ms,
            Placed::DueAt(due_ms) => due_ms,
            Placed::Half => self.now_ms + HalfRow::LIFETIME_MS,
        };
        if let (Repeats::OfDeadLetter(failed), Placed::Queued(offset)) = (repeats, placement.state)
        {
            self.note_letter(topic.id, failed, offset);
        }
        let value = IdRow { placement, dedup_until_ms: self.now_ms + topic.dedup_window_ms };
        if let Some(fingerprint @ (id, content)) = parcel.fingerprint {
            let key = match (self.rules.indexes_each_copy, is_matched(topic, repeats)) {
                (true, true) => self.claim_key(topic, fingerprint)?,
                (true, false) => own_key(topic.id, id, placement.locator),
                (false, _) => (topic.id, id, content),
            };
            let written_ms = readable_by_ms.max(value.dedup_until_ms);
            self.txn.put::<Ids>(&key, &Expiring { written_ms, value });
        } else if self.rules.traces && matches!(placement.state, Placed::DueAt(_)) {
            // A derived id tells where the message is, but not when it is due.
            let key =
                own_key(topic.id, text_hash(&placement.locator.message_id()), placement.locator);
            self.txn.put::<Ids>(&key, &Expiring { written_ms: readable_by_ms, value });
        }
        for key in &parcel.key_hashes {
            self.txn.put::<Keys>(
                &(topic.id, *key, placement.locator),
                &Expiring { written_ms: readable_by_ms, value: () },
            );
        }
        Ok(())
    }

    /// The key at which a resend will look. A copy that has it is moved aside, so that it can still be found.
    fn claim_key(&mut self, topic: TopicRow, fingerprint: (u64, u64)) -> Applied<IdKey> {
        let period = Period::of(period_bits(topic), self.now_ms);
        if let Some(earlier) = self.copy_in(period, topic.id, fingerprint)? {
            let key = own_key(topic.id, fingerprint.0, earlier.value.placement.locator);
            self.txn.put::<Ids>(&key, &earlier);
        }
        period.sighting(topic.id, fingerprint).into_iter().for_each(|it| self.sightings.note(it));
        Ok(period.key(topic.id, fingerprint))
    }
}
