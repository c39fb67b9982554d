//! A topic's settings, and its listing in the catalog.

use std::time::Duration;

use holdfast_model::{
    Layout, Permission, QueueId, Retention, ShardId, TopicChange, TopicId, limits, limits::millis,
};
use serde::{Deserialize, Serialize};

use crate::catalog::{Edition, Part};

const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicRow {
    pub id: TopicId,
    pub shard: ShardId,
    pub queues: u32,
    /// Order keys hash over the queues that the topic began with, so adding queues moves no key.
    pub keyed_queues: u32,
    /// 0: no limit.
    pub retention_ms: u64,
    /// 0: no limit.
    pub retention_bytes: u64,
    pub dedup_window_ms: u64,
    pub dedup_classic: bool,
    /// A user has set the retention, to what happens to be the default's age.
    pub default_age_by_choice: bool,
    /// 0: all.
    pub read_queues: u32,
    /// 0: all.
    pub write_queues: u32,
    pub permission: Permission,
    pub priorities: bool,
    /// The index of the entry that last purged it.
    pub purged_by: u64,
    /// It takes only its source's messages.
    pub is_mirrored: bool,
    /// When a mirror or an import last began; 0 if none has. No message counts as older.
    pub copied_ms: u64,
    /// It has ids that another cluster derived, and that this one may derive again.
    pub has_foreign_ids: bool,
    /// One bit for each length of period that its earlier windows had, and when the last of those windows closes.
    pub former_periods: (u64, u64),
    /// Of its listing. Zero in a topic that the metadata group stores itself.
    pub edition: Edition,
    pub part: Part,
    /// Until when it takes no sends, because a narrower edition or its deletion is about to follow.
    pub paused_until_ms: u64,
}

impl TopicRow {
    /// With the default settings.
    pub fn new(id: TopicId, queues: u32) -> Self {
        Self {
            id,
            shard: ShardId(0),
            queues,
            keyed_queues: queues,
            retention_ms: limits::DEFAULT_RETENTION_MS,
            retention_bytes: 0,
            dedup_window_ms: millis(DEFAULT_DEDUP_WINDOW),
            dedup_classic: false,
            default_age_by_choice: false,
            read_queues: 0,
            write_queues: 0,
            permission: Permission::default(),
            priorities: false,
            purged_by: 0,
            is_mirrored: false,
            copied_ms: 0,
            has_foreign_ids: false,
            former_periods: (0, 0),
            edition: Edition::default(),
            part: Part::default(),
            paused_until_ms: 0,
        }
    }

    /// The queue of the order key with this hash.
    pub fn queue_of_key(&self, hash: u64) -> QueueId {
        QueueId(u32::try_from(hash % u64::from(self.key_queues())).expect("below a u32"))
    }

    /// Whether becoming `new` could hide messages from groups, and whether it moves order keys.
    pub fn narrows_to(&self, new: &Self) -> (bool, bool) {
        (
            new.layout().read_queues < self.layout().read_queues,
            new.key_queues() != self.key_queues(),
        )
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + Clone + use<> {
        (0..self.queues).map(QueueId)
    }

    pub fn layout(&self) -> Layout {
        let or_all = |count| if count == 0 { self.queues } else { count };
        Layout {
            read_queues: or_all(self.read_queues),
            write_queues: or_all(self.write_queues),
            permission: self.permission,
            priorities: self.priorities,
        }
    }

    /// How many queues the order keys are spread over.
    pub fn key_queues(&self) -> u32 {
        self.keyed_queues.min(self.layout().write_queues)
    }

    /// How many queues a group's members share out.
    pub fn assigned_queues(&self) -> u32 {
        if self.permission.reads() { self.layout().read_queues } else { 0 }
    }

    /// Whether its groups hold its retention back.
    pub fn has_default_retention(&self) -> bool {
        self.retention_ms == limits::DEFAULT_RETENTION_MS && !self.default_age_by_choice
    }

    pub fn changed(self, change: TopicChange) -> Self {
        let (retention_ms, default_age_by_choice) = match change.retention {
            None => (self.retention_ms, self.default_age_by_choice),
            Some(Retention::Default) => (limits::DEFAULT_RETENTION_MS, false),
            Some(Retention::Millis(ms)) => (ms, ms == limits::DEFAULT_RETENTION_MS),
        };
        let queues = change.queues.unwrap_or(self.queues).max(change.least_queues().unwrap_or(0));
        // A count that takes in all queues goes on doing so when the topic grows.
        let part = |given: Option<u32>, old| Some(given.unwrap_or(old)).filter(|it| *it < queues);
        Self {
            queues,
            read_queues: part(change.read_queues, self.read_queues).unwrap_or(0),
            write_queues: part(change.write_queues, self.write_queues).unwrap_or(0),
            permission: change.permission.unwrap_or(self.permission),
            priorities: change.priorities.unwrap_or(self.priorities),
            retention_ms,
            default_age_by_choice,
            retention_bytes: change.retention_bytes.unwrap_or(self.retention_bytes),
            dedup_window_ms: change.dedup_window_ms.unwrap_or(self.dedup_window_ms),
            dedup_classic: change.dedup_classic.unwrap_or(self.dedup_classic),
            ..self
        }
    }
}

/// A topic as the metadata group knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Its settings and edition.
    pub topic: TopicRow,
    /// They take its queues in turn.
    pub(crate) shards: Vec<ShardId>,
    /// It has outlived its group.
    pub is_orphaned: bool,
}

impl Listing {
    pub fn shards(&self) -> &[ShardId] {
        &self.shards
    }

    pub fn shard_of(&self, queue: QueueId) -> Option<ShardId> {
        queue.shard_among(&self.shards)
    }
}
