//! What a node's operator decides.

use crate::Admission;

/// One node's settings. Apply reads none of them, so nodes may differ.
#[derive(Clone, Debug)]
pub struct Config {
    /// The node's place in its cluster.
    pub raft: holdfast_raft::Config,
    /// Whom it serves while there is no user.
    pub admission: Admission,
    /// Off: a pull that finds nothing waits 1 s, and nothing wakes it.
    pub long_polling: bool,
    /// Whether a send to an unknown topic creates it.
    pub auto_create_topics: bool,
    /// Pulls and receives that may wait at once, if there is memory for them.
    pub max_held_pulls: usize,
    /// The bytes that clients can make this node hold.
    pub memory: usize,
    /// Bytes on top of that, for held pulls alone.
    pub more_memory_for_holds: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            raft: holdfast_raft::Config::default(),
            admission: Admission::default(),
            long_polling: true,
            auto_create_topics: true,
            max_held_pulls: usize::MAX,
            memory: 256 << 20,
            more_memory_for_holds: 0,
        }
    }
}
