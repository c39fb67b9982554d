//! The broker names that producers see, and the queues under each.
//!
//! A producer's list has each name's queues in turn, numbered from 0, and it fails over to another name. So that the
//! list has each queue once, each name gets a *block* of the topic's queues, in order:
//!
//! ```text
//! queue  0 1 2      3 4 5           6 7
//! id     0 1 2      0 1 2           0 1
//! name   holdfast   holdfast-2of3   holdfast-3of3
//! ```
//!
//! That takes a client which says under which name it sends. Any other sees all queues under each name.

use std::ops::Range;

use holdfast_broker::QueueId;

use super::wire::{Command, Language};

/// The broker name that consumers see. Broadcast consumers file their offsets under it, so it never changes.
pub(super) const BROKER_NAME: &str = "holdfast";

/// Java 4.9.5 and later, but for 5.0.
pub(super) fn says_broker_names(request: &Command) -> bool {
    request.language == Language::Java && matches!(request.version, 403..413 | 433..)
}

/// One of `count`, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub(super) place: u32,
    pub(super) count: u32,
}

impl Block {
    pub(super) fn all(count: usize) -> impl Iterator<Item = Self> + Clone {
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        (0..count).map(move |place| Self { place, count })
    }

    /// `None` for the first too, whose ids are the queues' own.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (number, count) =
            name.strip_prefix(BROKER_NAME)?.strip_prefix('-')?.split_once("of")?;
        let (number, count): (u32, _) = (number.parse().ok()?, count.parse().ok()?);
        (2..=count).contains(&number).then(|| Self { place: number - 1, count })
    }

    pub(super) fn name(self) -> String {
        match self.place {
            0 => BROKER_NAME.into(),
            place => format!("{BROKER_NAME}-{}of{}", place + 1, self.count),
        }
    }

    /// No block is larger than one before it.
    pub(super) fn queues(self, of: u32) -> Range<u32> {
        let start = |place: u32| place * (of / self.count) + place.min(of % self.count);
        start(self.place)..start(self.place + 1)
    }

    /// Replies give a queue's own id, which clients may then use under this name. Those never clash with the
    /// block's, which are all below its start.
    pub(super) fn queue(self, QueueId(id): QueueId, of: u32) -> QueueId {
        let start = self.queues(of).start;
        QueueId(if id < start { (start + id) % of } else { id })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_producers_list_has_each_queue_once_and_in_order() {
        for (count, queues) in (1..=5).flat_map(|count| (1..=17).map(move |queues| (count, queues)))
        {
            let listed = Block::all(count).flat_map(|block| {
                assert_eq!(Block::named(&block.name()), Some(block).filter(|it| it.place > 0));
                let own = block.queues(queues);
                assert!(own.clone().all(|id| block.queue(QueueId(id), queues).0 == id));
                (0..own.end - own.start).map(move |id| block.queue(QueueId(id), queues).0)
            });
            assert!(listed.eq(0..queues), "{queues} queues in {count} blocks");
        }
    }

    #[test]
    fn no_other_name_is_a_block() {
        for name in ["holdfast", "holdfast-w1", "holdfast-0of0", "holdfast-4of3", "broker-2of3"] {
            assert_eq!(Block::named(name), None, "{name}");
        }
    }
}
