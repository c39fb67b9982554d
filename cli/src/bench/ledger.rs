//! Numbered bodies, and which of them were acknowledged and read.

use std::{
    cell::RefCell,
    sync::LazyLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use holdfast_broker::limits;
use holdfast_client::StoredMessage;
use holdfast_node::parse;
use rand::Rng;

use super::{report::Report, window::Window};

const NUMBER_BYTES: usize = size_of::<u64>();
/// Rates over time are counted in steps of this length.
const STEP: Duration = Duration::from_millis(100);

pub(super) fn body_size(text: &str) -> Result<usize, String> {
    let size = usize::try_from(parse::size(text)?).ok();
    size.filter(|size| (NUMBER_BYTES..=limits::BODY_BYTES).contains(size))
        .ok_or_else(|| format!("a body takes from {NUMBER_BYTES} bytes to 4 MiB"))
}

/// Random bytes that start with their number.
pub(super) fn body(number: u64, size: usize) -> Bytes {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 2 * limits::BODY_BYTES];
        rand::rng().fill_bytes(&mut noise);
        noise
    });
    let start = index(number).wrapping_mul(size) % (NOISE.len() - size);
    let mut body = NOISE[start..start + size].to_vec();
    body[..NUMBER_BYTES].copy_from_slice(&number.to_be_bytes());
    body.into()
}

fn index(number: u64) -> usize {
    usize::try_from(number).expect("no run sends that many")
}

/// A set of numbers, at one bit each.
#[derive(Default)]
struct Numbers(Vec<u64>);

impl Numbers {
    /// Returns whether it is new.
    fn insert(&mut self, number: u64) -> bool {
        let (word, new) = (index(number / 64), !self.contains(number));
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (number % 64);
        new
    }

    fn contains(&self, number: u64) -> bool {
        self.0.get(index(number / 64)).is_some_and(|word| word & (1 << (number % 64)) != 0)
    }
}

/// The longest time between two events, of those that began after the warm-up.
#[derive(Default)]
struct Gap {
    last: Option<Instant>,
    longest: Duration,
}

impl Gap {
    fn note(&mut self, now: Instant, opens: Instant) {
        if let Some(last) = self.last.replace(now).filter(|last| *last >= opens) {
            self.longest = self.longest.max(now - last);
        }
    }
}

/// Shared by the senders and readers of a run, which all live on one task.
pub(super) struct Ledger<'a> {
    window: &'a Window,
    counts: RefCell<Counts>,
}

#[derive(Default)]
struct Counts {
    issued: u64,
    acked: Numbers,
    read: Numbers,
    acks: u64,
    acks_by_step: Vec<u64>,
    acked_and_unread: u64,
    failed: u64,
    first_failure: Option<String>,
    duplicates: u64,
    ack_gap: Gap,
    delivery_gap: Gap,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(window: &'a Window) -> Self {
        Self { window, counts: RefCell::default() }
    }

    /// The next number, unless `limit` have been given out.
    pub(super) fn issue(&self, limit: u64) -> Option<u64> {
        let issued = &mut self.counts.borrow_mut().issued;
        (*issued < limit).then(|| std::mem::replace(issued, *issued + 1))
    }

    /// Makes room for numbers that are given out elsewhere.
    pub(super) fn issued_below(&self, end: u64) {
        self.counts.borrow_mut().issued = end;
    }

    pub(super) fn answered<T>(
        &self,
        number: u64,
        answer: holdfast_client::Result<T>,
        now: Instant,
    ) {
        let counts = &mut *self.counts.borrow_mut();
        if let Err(error) = answer {
            counts.failed += 1;
            counts.first_failure.get_or_insert_with(|| error.to_string());
            return;
        }
        counts.acked.insert(number);
        counts.acks += 1;
        counts.acked_and_unread += u64::from(!counts.read.contains(number));
        counts.ack_gap.note(now, self.window.opens);
        if self.window.contains(now) {
            let step = (now - self.window.opens).as_millis() / STEP.as_millis();
            let step = usize::try_from(step).expect("no run lasts that long");
            counts.acks_by_step.resize(counts.acks_by_step.len().max(step + 1), 0);
            counts.acks_by_step[step] += 1;
        }
    }

    /// Returns the message's number on its first delivery. What others sent to the topic is ignored.
    pub(super) fn read(&self, stored: &StoredMessage, now: Instant) -> Option<u64> {
        let counts = &mut *self.counts.borrow_mut();
        let number = stored.body().first_chunk().copied().map(u64::from_be_bytes);
        let number = number.filter(|number| *number < counts.issued)?;
        if !counts.read.insert(number) {
            counts.duplicates += 1;
            return None;
        }
        counts.acked_and_unread -= u64::from(counts.acked.contains(number));
        counts.delivery_gap.note(now, self.window.opens);
        Some(number)
    }

    pub(super) fn unread(&self) -> u64 {
        self.counts.borrow().acked_and_unread
    }

    pub(super) fn report_sends(&self, report: &mut Report) {
        let counts = self.counts.borrow();
        let in_window = counts.acks_by_step.iter().sum();
        report.add("seconds", self.window.length().as_secs_f64());
        report.rate("messages_per_second", in_window, self.window.length());
        report.count("acked", counts.acks);
        report.count("failed", counts.failed);
        if let Some(error) = &counts.first_failure {
            report.warn(format!("the first send that failed: {error}"));
        }
    }

    /// Shows whether the rate holds over time.
    pub(super) fn report_thirds(&self, report: &mut Report) {
        let steps = self.window.length().as_millis() / STEP.as_millis() / 3;
        let steps = u32::try_from(steps).expect("no run lasts that long");
        let acks = &self.counts.borrow().acks_by_step;
        for (name, third) in [("first_third_per_second", 0), ("last_third_per_second", 2)] {
            let acks = acks.iter().skip(third * steps as usize).take(steps as usize);
            report.rate(name, acks.sum(), STEP * steps);
        }
    }

    pub(super) fn report_reads(&self, report: &mut Report) {
        report.missing(self.unread());
        report.count("duplicates", self.counts.borrow().duplicates);
    }

    pub(super) fn report_gaps(&self, report: &mut Report) {
        let counts = self.counts.borrow();
        report.millis("longest_ack_gap_ms", counts.ack_gap.longest);
        report.millis("longest_delivery_gap_ms", counts.delivery_gap.longest);
    }
}

#[cfg(test)]
mod tests {
    use holdfast_client::proto::Message;

    use super::*;

    fn stored(body: Bytes) -> StoredMessage {
        StoredMessage {
            message: Some(Message { body, ..Default::default() }),
            ..Default::default()
        }
    }

    #[test]
    fn only_an_acknowledged_message_that_is_never_read_is_missing() {
        let window = Window::of(Duration::ZERO, Duration::from_secs(1));
        let (ledger, now) = (Ledger::new(&window), window.opens);
        ledger.issued_below(200);
        ledger.answered(0, Ok(()), now);
        assert_eq!(ledger.read(&stored(body(0, 8)), now), Some(0));
        assert_eq!(ledger.read(&stored(body(0, 8)), now), None, "a duplicate");
        assert_eq!(ledger.read(&stored(body(64, 9)), now), Some(64), "read before its ack");
        ledger.answered(64, Ok(()), now);
        assert_eq!(ledger.unread(), 0);

        ledger.answered(199, Ok(()), now);
        for foreign in ["", "short", "from another sender"] {
            assert_eq!(ledger.read(&stored(foreign.into()), now), None);
        }
        assert_eq!((ledger.unread(), ledger.counts.borrow().duplicates), (1, 1));
    }

    #[test]
    fn a_gap_that_began_in_the_warm_up_does_not_count() {
        let (start, mut gap) = (Instant::now(), Gap::default());
        let at = |ms| start + Duration::from_millis(ms);
        for ms in [0, 900, 905, 1205, 1210] {
            gap.note(at(ms), at(100));
        }
        assert_eq!(gap.longest, Duration::from_millis(300));
    }
}
