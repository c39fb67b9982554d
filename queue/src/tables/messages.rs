//! Where messages are, and how a repeated send is told.

use holdfast_model::{Locator, Offset, QueueId, UserId};
use serde::{Deserialize, Serialize};

use super::Leasable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueRow {
    pub min: Offset,
    /// The next offset to be written.
    pub max: Offset,
    pub bytes: u64,
    /// When the message at `min` was stored; `None` if the queue is empty.
    pub oldest_ms: Option<u64>,
}

/// Consecutive messages of one queue whose bodies are in one entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub entry: u64,
    /// Of the last.
    pub stored_ms: u64,
    pub bytes: u64,
    /// Never empty.
    pub slots: Vec<u16>,
    /// Whose stored bytes they count as.
    pub owner: UserId,
    /// How often their producer was asked about them.
    pub checks: u32,
    /// How much earlier each was stored. Empty unless they were copied from a source.
    pub earlier_ms: Vec<u64>,
}

impl Run {
    /// When the message at `offset` was stored, given the offset that the run is keyed by.
    pub fn stored_at(&self, end: Offset, offset: Offset) -> u64 {
        self.stored_ms - self.earlier_ms.get(offset.since(self.start(end))).unwrap_or(&0)
    }

    pub fn drop_first(&mut self, messages: usize) {
        self.slots.drain(..messages);
        self.earlier_ms.drain(..messages.min(self.earlier_ms.len()));
    }

    pub fn start(&self, end: Offset) -> Offset {
        Offset(end.0 - self.slots.len() as u64)
    }

    pub fn mean_bytes(&self) -> u64 {
        self.bytes / self.slots.len() as u64
    }

    /// The messages from `from` on, given the offset that the run is keyed by.
    pub fn messages(&self, end: Offset, from: Offset) -> impl Iterator<Item = (Offset, Locator)> {
        let start = self.start(end);
        let slots = self.slots.iter().enumerate().skip(from.since(start));
        slots.map(move |(position, slot)| (start.plus(position), Locator::new(self.entry, *slot)))
    }

    /// The same, as leases refer to them.
    pub fn leasables(
        &self,
        queue: QueueId,
        end: Offset,
        from: Offset,
    ) -> impl Iterator<Item = Leasable> {
        let bytes = self.mean_bytes();
        let leasable = move |(offset, locator)| Leasable {
            locator,
            queue,
            offset,
            stored_ms: self.stored_at(end, offset),
            bytes,
            key: None,
        };
        self.messages(end, from).map(leasable)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IdRow {
    pub placement: Placement,
    /// Fixed when stored, so that a longer window never brings back a row that some replica has dropped.
    pub dedup_until_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerRow {
    pub epoch: u32,
    pub next: u64,
    /// The hash of its topic's name; 0 if that is not known.
    pub topic: u64,
}

/// Where a sent message went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub locator: Locator,
    pub queue: QueueId,
    pub state: Placed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placed {
    Queued(Offset),
    DueAt(u64),
    Half,
}
