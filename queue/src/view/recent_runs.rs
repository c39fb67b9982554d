//! The newest runs of all queues, so that a pull which keeps up never reads RocksDB.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use holdfast_model::{Offset, QueueId, TopicId};

use crate::tables::Run;

const CAPACITY_BYTES: usize = 1 << 20;

type RunKey = (TopicId, QueueId, Offset);

#[derive(Default)]
pub struct RecentRuns {
    runs: BTreeMap<RunKey, Arc<Run>>,
    oldest_first: VecDeque<(RunKey, usize)>,
    bytes: usize,
}

impl RecentRuns {
    pub(super) fn push(&mut self, key: RunKey, run: Run) {
        let bytes = 192 + size_of_val(&run.slots[..]);
        self.runs.insert(key, Arc::new(run));
        self.oldest_first.push_back((key, bytes));
        self.bytes += bytes;
        while self.bytes > CAPACITY_BYTES
            && let Some((oldest, bytes)) = self.oldest_first.pop_front()
        {
            self.runs.remove(&oldest);
            self.bytes -= bytes;
        }
    }

    pub(super) fn forget(&mut self, key: RunKey) {
        self.runs.remove(&key);
    }

    /// Some of a queue's runs that end after `offset`, each with its end.
    pub fn from(&self, topic: TopicId, queue: QueueId, offset: Offset) -> Vec<(Offset, Arc<Run>)> {
        let later =
            self.runs.range((topic, queue, offset.plus(1))..=(topic, queue, Offset(u64::MAX)));
        later.take(16).map(|((_, _, end), run)| (*end, Arc::clone(run))).collect()
    }
}
