//! How a shard's copies of topics and groups stand to the metadata group's. The order of the fields is the on-disk format.

use std::collections::BTreeSet;

use holdfast_model::{QueueId, ShardId};
use serde::{Deserialize, Serialize};

/// A state of a topic or group. Both numbers are ids of the metadata group, which only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition {
    /// From its creation, so that one made anew under the same name has a higher one.
    pub id: u64,
    /// From its last change.
    pub version: u64,
}

/// Which of a topic's queues a shard has: those that leave `index` when divided by the number of its shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub index: u32,
    /// The topic's other shards.
    pub others: u32,
}

impl Part {
    pub fn has(self, queue: QueueId) -> bool {
        queue.0 % (self.others + 1) == self.index
    }

    /// The queue whose `turn` it is among its own below `end`, and the next turn.
    pub(crate) fn in_turn(self, turn: u32, end: u32) -> (QueueId, u32) {
        let own = end.saturating_sub(self.index).div_ceil(self.others + 1).max(1);
        (QueueId(turn % own * (self.others + 1) + self.index), (turn + 1) % own)
    }
}

/// What the metadata group keeps of a group for the sake of its shards.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub edition: Edition,
    /// Those on which it has ever consumed.
    pub shards: BTreeSet<ShardId>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_goes_round_its_own_writable_queues() {
        let round = |part: Part, end| {
            let mut turn = 0;
            [(); 4].map(|()| {
                let queue;
                (queue, turn) = part.in_turn(turn, end);
                queue.0
            })
        };
        assert_eq!(round(Part::default(), 3), [0, 1, 2, 0]);
        assert_eq!(round(Part { index: 1, others: 2 }, 8), [1, 4, 7, 1]);
        assert_eq!(round(Part { index: 2, others: 2 }, 8), [2, 5, 2, 5]);
        assert_eq!(round(Part { index: 2, others: 2 }, 1), [2, 2, 2, 2]);
    }
}
