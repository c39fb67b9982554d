//! What a node's operator decides.

use std::time::Duration;

use crate::Admission;

/// The shards of a new cluster, unless its operator asks for another number.
pub const DEFAULT_SHARDS: u16 = 12;
/// More copies of a shard would only slow its commits down.
pub const MAX_REPLICAS: u8 = 9;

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
    /// The shards of a cluster that this node founds. With 0, the metadata group stores the topics itself.
    pub shards: u16,
    /// The copies of each of them. `None`: three below five nodes, and five from then on.
    pub replicas: Option<u8>,
    /// A shard's copies are kept in different zones. Empty: none is named.
    pub zone: String,
    /// For how long a node may be down before its replicas are made anew on other nodes.
    pub replace_after: Duration,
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
            shards: DEFAULT_SHARDS,
            replicas: None,
            zone: String::new(),
            replace_after: Duration::from_secs(600),
        }
    }
}
