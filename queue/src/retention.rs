//! Decides what retention takes from a topic. Apply carries the cuts out, and a preview only counts them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use holdfast_model::{Offset, QueueId, TopicId, UserId};
use holdfast_storage::{Read, Result};

use crate::{
    read::runs_from,
    run_clock::RunClock,
    tables::{BlockedRow, QueueRow, Run, TopicRow},
};

/// A topic's retention at one moment.
#[derive(Clone, Copy)]
pub struct Limits {
    /// What was stored before this is too old.
    cutoff_ms: u64,
    max_bytes: u64,
}

impl Limits {
    /// Takes every message that is not held back.
    pub const NONE_KEPT: Self = Self { cutoff_ms: u64::MAX, max_bytes: u64::MAX };

    pub fn of(topic: TopicRow, clock: &RunClock) -> Self {
        let cutoff_ms =
            if topic.retention_ms == 0 { 0 } else { clock.cutoff_ms(topic.retention_ms) };
        Self {
            // Old messages that have just been copied get their full time here.
            cutoff_ms: if cutoff_ms > topic.copied_ms { cutoff_ms } else { 0 },
            max_bytes: if topic.retention_bytes == 0 { u64::MAX } else { topic.retention_bytes },
        }
    }

    pub fn is_too_old(self, stored_ms: u64) -> bool {
        stored_ms < self.cutoff_ms
    }

    pub fn excess_bytes(self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.max_bytes)
    }
}

/// Tells which of the messages that wait behind order keys a limit set by a user has overtaken. They would else
/// stay for as long as their key is stuck.
#[derive(Clone)]
pub struct Overtaken {
    oldest_kept: BTreeMap<QueueId, Offset>,
    by_age: Option<Limits>,
    by_size: bool,
}

impl Overtaken {
    pub fn of(topic: TopicRow, clock: &RunClock, queues: &[(QueueId, QueueRow)]) -> Self {
        let bytes: u64 = queues.iter().map(|(_, row)| row.bytes).sum();
        Self {
            oldest_kept: queues.iter().map(|(queue, row)| (*queue, row.min)).collect(),
            by_age: (!topic.has_default_retention()).then(|| Limits::of(topic, clock)),
            // A topic that is far below its size was trimmed by age.
            by_size: topic.retention_bytes > 0 && bytes >= topic.retention_bytes / 2,
        }
    }

    pub fn may_cover_any(&self) -> bool {
        self.by_size || self.by_age.is_some()
    }

    pub fn covers(&self, BlockedRow { message, is_replay, .. }: &BlockedRow) -> bool {
        !is_replay
            && self.oldest_kept.get(&message.queue).is_some_and(|oldest| message.offset < *oldest)
            && (self.by_size
                || self.by_age.is_some_and(|limits| limits.is_too_old(message.stored_ms)))
    }
}

/// The oldest messages of a queue, all of one run.
pub struct Cut {
    pub queue: QueueId,
    pub offsets: Range<Offset>,
    /// The queue without them.
    pub row: QueueRow,
    /// The offset that the run is keyed by.
    pub end: Offset,
    pub entry: u64,
    /// The bytes freed, and whose they were.
    pub freed: (UserId, u64),
    /// What is left of the run.
    pub rest: Option<Run>,
}

/// A message that is about to enter a queue.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub at_ms: u64,
    pub bytes: u64,
}

/// Takes a topic's oldest messages, whichever queue they are in, until it is within its limits.
pub struct Cutter<F> {
    topic: TopicId,
    limits: Limits,
    /// The offset from which a queue's messages are kept however old they are.
    held_from: F,
    /// How many runs to read at once.
    read_ahead: usize,
    bytes: u64,
    by_age: BTreeSet<(u64, QueueId)>,
    queues: BTreeMap<QueueId, (QueueRow, VecDeque<(Offset, Run)>)>,
}

impl<F: Fn(QueueId) -> Offset> Cutter<F> {
    pub fn new(
        topic: TopicId,
        queues: Vec<(QueueId, QueueRow)>,
        limits: Limits,
        held_from: F,
        read_ahead: usize,
    ) -> Self {
        Self {
            topic,
            limits,
            held_from,
            read_ahead: read_ahead.max(2),
            bytes: queues.iter().map(|(_, row)| row.bytes).sum(),
            by_age: queues.iter().filter_map(|(id, row)| Some((row.oldest_ms?, *id))).collect(),
            queues: queues.into_iter().map(|(id, row)| (id, (row, VecDeque::new()))).collect(),
        }
    }

    /// Makes room for these too.
    pub fn expect(&mut self, arrivals: &[Arrival]) {
        self.bytes += arrivals.iter().map(|it| it.bytes).sum::<u64>();
    }

    /// How many of the [expected](Self::expect) would go themselves. Call it after the last cut.
    pub fn cuts_among(mut self, arrivals: &[Arrival]) -> u64 {
        let cut = arrivals.iter().take_while(|it| {
            let goes = self.limits.excess_bytes(self.bytes) > 0 || self.limits.is_too_old(it.at_ms);
            self.bytes = self.bytes.saturating_sub(it.bytes);
            goes
        });
        cut.count() as u64
    }

    /// `state` may or may not show the cuts made so far.
    pub fn next(&mut self, state: &impl Read) -> Result<Option<Cut>> {
        while let Some((oldest_ms, queue)) = self.by_age.pop_first() {
            let excess_bytes = self.limits.excess_bytes(self.bytes);
            let too_old = match self.limits.is_too_old(oldest_ms) {
                true => (self.held_from)(queue).since(self.queues[&queue].0.min),
                false if excess_bytes == 0 => break,
                false => 0,
            };
            if (too_old > 0 || excess_bytes > 0)
                && let Some(cut) = self.cut(state, queue, too_old, excess_bytes)?
            {
                return Ok(Some(cut));
            }
        }
        Ok(None)
    }

    /// Takes `messages`, or those that have about `bytes` if that is more, up to one run.
    fn cut(
        &mut self,
        state: &impl Read,
        queue: QueueId,
        messages: usize,
        bytes: u64,
    ) -> Result<Option<Cut>> {
        let (row, runs) = self.queues.get_mut(&queue).expect("only known queues have an age");
        // The second run tells the queue's age once the first is gone.
        if runs.len() < 2 {
            let from = runs.back().map_or(row.min, |(end, _)| *end);
            runs.extend(runs_from(state, self.topic, queue, from, self.read_ahead)?);
        }
        // Only a preview can find none: apply may have emptied the queue since it began.
        let Some((end, mut run)) = runs.pop_front() else { return Ok(None) };
        let for_bytes = usize::try_from(bytes.div_ceil(run.mean_bytes().max(1)));
        let messages = messages.max(for_bytes.unwrap_or(usize::MAX));
        let (start, entry, owner) = (row.min, run.entry, run.owner);
        let (freed, rest) = if messages < run.slots.len() {
            let freed = run.mean_bytes() * messages as u64;
            run.drop_first(messages);
            run.bytes -= freed;
            row.min = run.start(end);
            runs.push_front((end, run.clone()));
            (freed, Some(run))
        } else {
            (row.min, row.oldest_ms) = (end, runs.front().map(|(_, next)| next.stored_ms));
            (run.bytes, None)
        };
        // A preview may also come upon runs that are newer than its totals.
        (row.bytes, self.bytes) =
            (row.bytes.saturating_sub(freed), self.bytes.saturating_sub(freed));
        self.by_age.extend(row.oldest_ms.map(|oldest_ms| (oldest_ms, queue)));
        Ok(Some(Cut {
            queue,
            offsets: start..row.min,
            row: *row,
            end,
            entry,
            freed: (owner, freed),
            rest,
        }))
    }
}
