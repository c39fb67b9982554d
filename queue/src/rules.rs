//! The decisions of apply that depend on the format of the entry.

/// The format of the entries that this release writes.
pub const FORMAT: u8 = 2;

/// `format1.rs` says why the older values are kept.
#[derive(Clone, Copy)]
pub struct Rules {
    /// A producer id is refused on any topic but its first.
    pub binds_producers: bool,
    /// Every message can be found by its id, also beside another with the same id and content.
    pub indexes_each_copy: bool,
    /// A group's contacts outlive their topics, and hold back the default retention.
    pub tracks_groups: bool,
    /// A message is among a group's retries and its dead letters once, and a letter goes only when told to.
    pub tracks_letters: bool,
    /// Each topic's delayed and half messages are counted, and halves are indexed by when to ask about them.
    pub counts_pending: bool,
    /// A half outlives any number of checks that bring no verdict.
    pub keeps_asking: bool,
    /// Ages leave out the time for which the cluster did not run.
    pub counts_running_time: bool,
    /// A seek of some queues forgets the leases of those queues, and no seek forgets a message's last copy.
    pub seeks_clear_their_queues: bool,
    /// A commit beyond a queue's end does not move its group.
    pub keeps_offsets_in_queues: bool,
    /// A delivery is named by its entry's index, which no other history of the cluster uses. A count would recur.
    pub names_deliveries_by_entry: bool,
    /// What groups do is noted for traces, and every delayed message can be found by its id.
    pub traces: bool,
    /// Limits that all groups or topics share. Today each has its own, so that none can starve the rest.
    pub shared_limits: Option<SharedLimits>,
}

#[derive(Clone, Copy)]
pub struct SharedLimits {
    pub leases: u64,
    pub halves: u64,
}

impl Rules {
    pub const CURRENT: Self = Self {
        binds_producers: true,
        indexes_each_copy: true,
        tracks_groups: true,
        tracks_letters: true,
        counts_pending: true,
        keeps_asking: true,
        counts_running_time: true,
        seeks_clear_their_queues: true,
        keeps_offsets_in_queues: true,
        names_deliveries_by_entry: true,
        traces: true,
        shared_limits: None,
    };
}
