//! What a node tells the others of itself and its replicas, for the decisions on where shards are kept.

use holdfast_meta::{Load, Willingness};
use holdfast_model::ShardId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// Part of a node's report.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub(crate) disk: u64,
    /// Another one after each start.
    pub(crate) run: u64,
    pub(crate) zone: String,
    pub(crate) willingness: Willingness,
    /// Of each of its replicas.
    pub(crate) loads: Vec<(ShardId, Load)>,
    /// The shards that count on it, and of which it has no replica that serves.
    pub(crate) behind: Vec<ShardId>,
}

/// Where a node's own notice is posted.
#[derive(Default)]
pub(crate) struct Board {
    pub(crate) notice: Mutex<Option<Notice>>,
    /// Whether the node has caught up since its start, with its shards too.
    pub(crate) has_started: watch::Sender<bool>,
}
