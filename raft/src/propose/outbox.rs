//! This node's proposals, from the call until they are applied. Invariants:
//! - A proposal is numbered when it is first sent, so one that is still waiting can be withdrawn without a trace.
//! - `sent` holds consecutive numbers from `floor`, and only ever loses its oldest.
//! - What is on its way through the log counts against the capacity even once its caller has given up.
//!   Otherwise timeouts would let in more than the cluster applies, and the backlog would grow without end.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::config::MAX_PAYLOAD;
use crate::error::ProposeError;
use crate::machine::AnyReply;
use crate::types::{MemberId, Proposal};

/// What a proposal is charged on top of its payload, which bounds their number too.
const OVERHEAD: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

type Outcome = Result<AnyReply, ProposeError>;

pub(crate) struct Outbox {
    pub(crate) origin: MemberId,
    pub(crate) boot: u64,
    capacity: usize,
    queues: Mutex<Queues>,
    /// Signalled when there may be something to send.
    pub(crate) ready: Notify,
}

#[derive(Default)]
struct Queues {
    waiting: BTreeMap<u64, Pending>,
    next_ticket: u64,
    sent: VecDeque<Pending>,
    floor: u64,
    /// How many of `sent` have gone out in this pass.
    cursor: usize,
    pass: u64,
    bytes: usize,
    /// The number and cost of each proposal of this pass that was given up, and is not yet applied.
    overdue: VecDeque<(u64, usize)>,
    overdue_bytes: usize,
    closed: bool,
}

struct Pending {
    payload: Bytes,
    deadline: Instant,
    reply: oneshot::Sender<Outcome>,
}

fn cost(payload: &Bytes) -> usize {
    payload.len() + OVERHEAD
}

impl Outbox {
    pub(crate) fn new(origin: MemberId, boot: u64, capacity: usize) -> Self {
        Self { origin, boot, capacity, queues: Mutex::default(), ready: Notify::new() }
    }

    pub(super) fn push(
        &self,
        payload: Bytes,
        deadline: Instant,
    ) -> Result<(u64, oneshot::Receiver<Outcome>), ProposeError> {
        let mut queues = self.queues.lock();
        if queues.closed {
            return Err(ProposeError::Unavailable);
        }
        let used = queues.bytes + queues.overdue_bytes;
        if payload.len() > MAX_PAYLOAD || used > 0 && used + cost(&payload) > self.capacity {
            return Err(ProposeError::Overloaded);
        }
        let (reply, outcome) = oneshot::channel();
        let ticket = queues.next_ticket;
        queues.next_ticket += 1;
        queues.bytes += cost(&payload);
        queues.waiting.insert(ticket, Pending { payload, deadline, reply });
        drop(queues);
        self.ready.notify_one();
        Ok((ticket, outcome))
    }

    /// Takes a proposal back, if it has not been sent.
    pub(super) fn withdraw(&self, ticket: u64) -> bool {
        let mut queues = self.queues.lock();
        let withdrawn = queues.waiting.remove(&ticket);
        withdrawn.map(|pending| queues.finish(pending, Err(ProposeError::Unavailable))).is_some()
    }

    /// The next proposals to send, which from now on may be applied.
    pub(crate) fn next_batch(&self, now: Instant) -> Vec<Proposal> {
        let mut queues = self.queues.lock();
        queues.give_up_sent(now);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES && (queues.cursor < queues.sent.len() || queues.number_next(now))
        {
            let Queues { floor, cursor, pass, .. } = *queues;
            let payload = queues.sent[cursor].payload.clone();
            bytes += cost(&payload);
            let seq = floor + cursor as u64;
            batch.push(Proposal {
                origin: self.origin,
                boot: self.boot,
                seq,
                floor,
                pass,
                payload,
            });
            queues.cursor += 1;
        }
        batch
    }

    /// Starts a new pass: everything not yet applied is sent again.
    pub(crate) fn rewind(&self) {
        self.queues.lock().rewind();
        self.ready.notify_one();
    }

    /// A copy sent in `pass` was applied out of turn. One new pass makes up for all such copies.
    pub(crate) fn came_early(&self, pass: u64) {
        let mut queues = self.queues.lock();
        if queues.pass == pass {
            queues.rewind();
            self.ready.notify_one();
        }
    }

    /// Everything up to `seq` has been applied or passed over. `reply` is missing when a snapshot did that.
    pub(crate) fn applied(&self, seq: u64, mut reply: Option<AnyReply>) {
        let mut queues = self.queues.lock();
        while let Some((_, cost)) = queues.overdue.pop_front_if(|(overdue, _)| *overdue <= seq) {
            queues.overdue_bytes -= cost;
        }
        while queues.floor <= seq && !queues.sent.is_empty() {
            let reply = reply.take_if(|_| queues.floor == seq);
            queues.finish_oldest(reply.ok_or(ProposeError::OutcomeUnknown));
        }
    }

    /// Frees what is past its deadline, even if nobody waits for it and nothing can be sent.
    pub(crate) fn expire(&self, now: Instant) {
        let mut queues = self.queues.lock();
        queues.give_up_sent(now);
        let expired: Vec<_> =
            queues.waiting.extract_if(.., |_, pending| pending.deadline <= now).collect();
        for (_, pending) in expired {
            queues.finish(pending, Err(ProposeError::Unavailable));
        }
    }

    /// Takes no further proposals.
    pub(crate) fn close(&self) {
        self.queues.lock().closed = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.queues.lock().closed
    }

    /// Fails everything that is left.
    pub(crate) fn abandon(&self) {
        let mut queues = self.queues.lock();
        while !queues.sent.is_empty() {
            queues.finish_oldest(Err(ProposeError::OutcomeUnknown));
        }
        while let Some((_, pending)) = queues.waiting.pop_first() {
            queues.finish(pending, Err(ProposeError::Unavailable));
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.queues.lock().bytes
    }
}

impl Queues {
    /// Moves the oldest waiting proposal that still has time into `sent`, if there is one.
    fn number_next(&mut self, now: Instant) -> bool {
        while let Some((_, pending)) = self.waiting.pop_first() {
            if pending.deadline > now {
                self.sent.push_back(pending);
                return true;
            }
            self.finish(pending, Err(ProposeError::Unavailable));
        }
        false
    }

    fn rewind(&mut self) {
        self.cursor = 0;
        self.pass += 1;
        // These may have been lost, and are not sent again.
        self.overdue.clear();
        self.overdue_bytes = 0;
    }

    fn give_up_sent(&mut self, now: Instant) {
        while let Some(oldest) = self.sent.front().filter(|oldest| oldest.deadline <= now) {
            if self.cursor > 0 {
                self.overdue.push_back((self.floor, cost(&oldest.payload)));
                self.overdue_bytes += cost(&oldest.payload);
            }
            self.finish_oldest(Err(ProposeError::OutcomeUnknown));
        }
    }

    fn finish_oldest(&mut self, outcome: Outcome) {
        let oldest = self.sent.pop_front().expect("callers check that something was sent");
        self.floor += 1;
        self.cursor = self.cursor.saturating_sub(1);
        self.finish(oldest, outcome);
    }

    fn finish(&mut self, pending: Pending, outcome: Outcome) {
        self.bytes -= cost(&pending.payload);
        // The caller may have stopped waiting.
        let _ = pending.reply.send(outcome);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn numbers(batch: Vec<Proposal>) -> Vec<(u64, u64)> {
        batch.iter().map(|proposal| (proposal.seq, proposal.floor)).collect()
    }

    #[test]
    fn only_what_was_sent_has_an_unknown_outcome() {
        let (outbox, now) = (Outbox::new(1.into(), 1, 1 << 20), Instant::now());
        let after = |seconds| now + Duration::from_secs(seconds);
        let (ticket, mut sent) = outbox.push("a".into(), after(1)).unwrap();
        let (_, mut patient) = outbox.push("b".into(), after(9)).unwrap();
        assert_eq!(numbers(outbox.next_batch(now)), [(0, 0), (1, 0)]);
        assert!(!outbox.withdraw(ticket));

        let (_, mut unsent) = outbox.push("c".into(), after(1)).unwrap();
        outbox.push("d".into(), after(9)).unwrap();
        outbox.rewind();
        assert_eq!(numbers(outbox.next_batch(after(2))), [(1, 1), (2, 1)]);
        assert_eq!(sent.try_recv().unwrap().unwrap_err(), ProposeError::OutcomeUnknown);
        assert_eq!(unsent.try_recv().unwrap().unwrap_err(), ProposeError::Unavailable);

        outbox.applied(1, Some(Box::new(7)));
        assert_eq!(patient.try_recv().unwrap().unwrap().downcast_ref(), Some(&7));
        outbox.applied(2, None);
        assert_eq!(outbox.bytes(), 0);
    }

    #[test]
    fn a_proposal_that_timed_out_takes_up_room_until_it_is_applied_or_lost() {
        let (outbox, now) = (Outbox::new(1.into(), 1, 1000), Instant::now());
        let deadline = now + Duration::from_secs(1);
        let push = || outbox.push(vec![0; 600].into(), deadline).map(drop);
        let releases: [&dyn Fn(); 2] = [&|| outbox.applied(0, None), &|| outbox.rewind()];
        for release in releases {
            push().unwrap();
            assert_eq!(outbox.next_batch(now).len(), 1);
            outbox.expire(deadline);
            assert_eq!(push(), Err(ProposeError::Overloaded));
            release();
        }
        push().unwrap();
    }

    #[test]
    fn many_early_copies_cause_one_new_pass() {
        let (outbox, now) = (Outbox::new(1.into(), 1, 1 << 20), Instant::now());
        outbox.push("a".into(), now + Duration::from_secs(1)).unwrap();
        let pass = outbox.next_batch(now)[0].pass;
        outbox.came_early(pass);
        assert_eq!(outbox.next_batch(now).len(), 1);
        outbox.came_early(pass);
        assert_eq!(outbox.next_batch(now).len(), 0);
    }

    #[test]
    fn a_full_outbox_refuses_but_an_empty_one_takes_a_large_payload() {
        let (outbox, deadline) = (Outbox::new(1.into(), 1, 1000), Instant::now());
        let (ticket, _) = outbox.push(vec![0; 5000].into(), deadline).unwrap();
        assert_eq!(outbox.push("a".into(), deadline).unwrap_err(), ProposeError::Overloaded);
        assert!(outbox.withdraw(ticket));
        outbox.push("a".into(), deadline).unwrap();
    }
}
