//! A producer's numbered, unanswered requests. Invariants:
//!
//! - Within an epoch, a number never changes its content, so a resend is stored at most once.
//! - The broker stores a number only after the one before it. So if the oldest request is surely
//!   not stored, none behind it is, and they can all be numbered afresh in a new epoch.
//! - A request that may be stored is never renumbered, and never reported as rejected.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::batch::Batch;
use crate::{
    Code, Error, SendResult,
    proto::{SendRequest, Sequence},
};

/// The broker remembers the answers to this many requests of a producer.
const MAX_IN_FLIGHT: usize = 16;

#[derive(Debug)]
pub(super) struct Window {
    /// The sequence of the oldest request.
    oldest: Sequence,
    batches: VecDeque<Batch>,
    /// How many, from the oldest, are on the present stream.
    written: usize,
    /// How many, from the oldest, were sent once without a verdict.
    doubtful: usize,
    /// How many may be on a stream. It starts anew from one after the user's rate was passed.
    allowed: usize,
    /// No request is given up before this: the wait for a user's rate is no outage.
    excused_until: Option<Instant>,
}

impl Window {
    pub(super) fn new(producer: u64) -> Self {
        Self {
            oldest: Sequence { producer, epoch: 0, number: 0 },
            batches: VecDeque::new(),
            written: 0,
            doubtful: 0,
            allowed: MAX_IN_FLIGHT,
            excused_until: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.batches.len()
    }

    pub(super) fn awaits_replies(&self) -> bool {
        self.written > 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= MAX_IN_FLIGHT
    }

    /// When the oldest request is to be given up, if there is one.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.batches
            .front()
            .map(|batch| batch.deadline)
            .max(self.excused_until.filter(|_| self.len() > 0))
    }

    /// The user is over its rate. Call it before [`interrupted`](Self::interrupted).
    pub(super) fn slow_down(&mut self, now: Instant, timeout: Duration) {
        (self.allowed, self.excused_until) = (1, Some(now + timeout));
    }

    pub(super) fn push(&mut self, batch: Batch) {
        self.batches.push_back(batch);
    }

    /// The next request to put on the stream.
    pub(super) fn next_request(&mut self, topic: &str) -> Option<SendRequest> {
        let batch = self.batches.get(self.written).filter(|_| self.written < self.allowed)?;
        let sequence = Sequence { number: self.oldest.number + self.written as u64, ..self.oldest };
        self.written += 1;
        Some(SendRequest {
            topic: topic.into(),
            messages: batch.messages.clone(),
            sequence: Some(sequence),
        })
    }

    /// The oldest request is stored.
    pub(super) fn stored(&mut self, mut results: Vec<SendResult>) {
        let Some(batch) = self.batches.pop_front() else { return };
        // What an earlier try of this same request stored is new to its caller.
        if self.doubtful > 0 {
            results.iter_mut().for_each(|result| result.duplicate = false);
        }
        batch.finish(Ok(results));
        self.oldest.number += 1;
        self.allowed = MAX_IN_FLIGHT.min(self.allowed + 1);
        self.written = self.written.saturating_sub(1);
        self.doubtful = self.doubtful.saturating_sub(1);
    }

    /// The stream is over. A rejection is the verdict on the oldest request; the others got none.
    pub(super) fn interrupted(&mut self, error: Error, now: Instant) {
        let written = std::mem::take(&mut self.written);
        // After a clean rejection, those behind are in doubt only once the oldest may be stored.
        // A new epoch settles that for good.
        if error.is_outcome_unknown() || self.doubtful > 0 {
            self.doubtful = self.doubtful.max(written);
        } else if written > 0 {
            self.renumber();
        }
        let Some(deadline) = self.deadline() else { return };
        let forgotten = matches!(error.code(), Code::ProducerExpired | Code::SequenceGap);
        let may_pass = error.is_transient() || (forgotten && self.doubtful == 0);
        if may_pass && now < deadline {
            return;
        }
        if self.doubtful > 0 {
            for batch in self.batches.drain(..std::mem::take(&mut self.doubtful)) {
                batch.finish(Err(error.clone().in_doubt()));
            }
            self.renumber();
        } else if let Some(oldest) = self.batches.pop_front() {
            self.refuse(oldest, error.harmless());
        }
    }

    /// Starts a new epoch, which also fences off any request of the old one that is still on its way.
    pub(super) fn renumber(&mut self) {
        assert_eq!(
            (self.written, self.doubtful),
            (0, 0),
            "a request that may be stored keeps its number"
        );
        self.oldest = Sequence { epoch: self.oldest.epoch + 1, number: 0, ..self.oldest };
    }

    /// One bad message must not fail the sends that happened to share its request.
    fn refuse(&mut self, batch: Batch, error: Error) {
        let one_message_may_be_at_fault =
            matches!(error.code(), Code::InvalidArgument | Code::TooLarge | Code::QueueNotFound);
        if one_message_may_be_at_fault && batch.is_merged() {
            let [front, back] = batch.split();
            self.batches.push_front(back);
            self.batches.push_front(front);
        } else {
            batch.finish(Err(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{iter, sync::Arc};

    use futures::FutureExt;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::{Message, producer::batch::Pending};

    const TIMEOUT: Duration = Duration::from_secs(30);

    /// A window of batches with this many sends each.
    fn window(now: Instant, batches: &[usize]) -> (Window, Vec<Pending>) {
        let (mut window, mut sends) = (Window::new(7), Vec::new());
        let buffer = Arc::new(Semaphore::new(100));
        for &count in batches {
            let mut batch = Batch::new(now + TIMEOUT);
            for _ in 0..count {
                let room = buffer.clone().try_acquire_owned().unwrap();
                sends.push(Pending(batch.add([Message::new("").0], room)));
            }
            window.push(batch);
        }
        (window, sends)
    }

    /// Writes all that may be written, and returns each request's epoch, number and size.
    fn write(window: &mut Window) -> Vec<(u32, u64, usize)> {
        iter::from_fn(|| window.next_request("t"))
            .map(|request| {
                (
                    request.sequence.unwrap().epoch,
                    request.sequence.unwrap().number,
                    request.messages.len(),
                )
            })
            .collect()
    }

    fn outcomes(sends: Vec<Pending>) -> Vec<String> {
        let name = |send: Pending| match send.now_or_never() {
            None => "pending".into(),
            Some(Ok(_)) => "stored".into(),
            Some(Err(error)) => error.code().to_string(),
        };
        sends.into_iter().map(name).collect()
    }

    #[test]
    fn requests_without_a_verdict_are_resent_under_their_numbers() {
        let now = Instant::now();
        let (mut window, _sends) = window(now, &[1, 2, 3]);
        assert_eq!(write(&mut window), [(0, 0, 1), (0, 1, 2), (0, 2, 3)]);
        window.stored(vec![SendResult::default()]);
        for code in [Code::OutcomeUnknown, Code::Unavailable, Code::Overloaded] {
            window.interrupted(Error::new(code, ""), now);
            assert_eq!(write(&mut window), [(0, 1, 2), (0, 2, 3)]);
        }
    }

    #[test]
    fn a_send_once_in_doubt_is_never_rejected_nor_renumbered() {
        for (code, after) in [
            (Code::Forbidden, Duration::ZERO),
            (Code::ProducerExpired, Duration::ZERO),
            (Code::Unavailable, TIMEOUT),
        ] {
            let now = Instant::now();
            let (mut window, sends) = window(now, &[1, 1, 1]);
            window.next_request("t");
            window.interrupted(Error::unknown(""), now);
            window.next_request("t");
            window.next_request("t");
            window.interrupted(Error::new(code, ""), now + after);
            assert_eq!(write(&mut window), [(1, 0, 1)]);
            assert_eq!(outcomes(sends), ["outcome_unknown", "outcome_unknown", "pending"]);
        }
    }

    #[test]
    fn a_send_that_never_left_is_rejected_at_its_deadline() {
        let now = Instant::now();
        let (mut window, sends) = window(now, &[1]);
        window.interrupted(Error::unknown("the stream did not open"), now + TIMEOUT);
        assert_eq!(outcomes(sends), ["unavailable"]);
    }

    #[test]
    fn over_its_rate_a_producer_waits_past_its_timeout_and_sends_less_at_once() {
        let start = Instant::now();
        let (mut window, sends) = window(start, &[1, 2, 3, 4]);
        write(&mut window);
        let now = start + 9 * TIMEOUT;
        window.slow_down(now, TIMEOUT);
        window.interrupted(Error::new(Code::RateLimited, ""), now);
        assert_eq!(write(&mut window), [(1, 0, 1)]);
        window.stored(vec![SendResult::default()]);
        assert_eq!(write(&mut window), [(1, 1, 2), (1, 2, 3)]);
        window.interrupted(Error::new(Code::Unavailable, ""), now + TIMEOUT);
        assert_eq!(outcomes(sends)[..4], ["stored", "unavailable", "unavailable", "pending"]);
    }

    #[test]
    fn an_expired_producer_starts_a_new_epoch() {
        let now = Instant::now();
        let (mut window, _sends) = window(now, &[1, 2]);
        write(&mut window);
        window.stored(vec![SendResult::default()]);
        window.interrupted(Error::new(Code::ProducerExpired, ""), now);
        assert_eq!(write(&mut window), [(1, 0, 2)]);
    }

    #[test]
    fn a_bad_message_fails_alone() {
        let now = Instant::now();
        let (mut window, sends) = window(now, &[3]);
        let bad = || Error::new(Code::QueueNotFound, "");
        write(&mut window);
        window.interrupted(bad(), now);
        assert_eq!(write(&mut window), [(1, 0, 1), (1, 1, 2)]);
        window.stored(vec![SendResult::default()]);
        window.interrupted(bad(), now);
        assert_eq!(write(&mut window), [(2, 0, 1), (2, 1, 1)]);
        window.interrupted(bad(), now);
        assert_eq!(write(&mut window), [(3, 0, 1)]);
        window.stored(vec![SendResult::default()]);
        assert_eq!(outcomes(sends), ["stored", "queue_not_found", "stored"]);
    }

    #[test]
    fn no_more_are_in_flight_than_the_broker_remembers() {
        let (mut window, _sends) = window(Instant::now(), &[1; 20]);
        assert_eq!(write(&mut window).len(), 16);
    }
}
