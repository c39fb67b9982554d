//! The leaders at which faults are aimed.

use std::time::Duration;

use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::timeout;

use super::Clients;
use crate::history::NodeId;

/// A fault waits no longer to learn who leads the shards.
const STATUS_TIMEOUT: Duration = Duration::from_millis(500);

/// Who leads what. The metadata group's leader stands in for one that is not known.
pub struct Leaders {
    /// Of the metadata group.
    pub metadata: NodeId,
    /// Of the log topic's shard, which every run keeps busy.
    pub log: NodeId,
    /// Of each shard that has topics.
    pub shards: Vec<NodeId>,
}

impl Leaders {
    /// Each of the three kinds is as likely as the others.
    pub fn pick(&self, dice: &mut impl Rng) -> NodeId {
        let of_any = self.shards.choose(dice).copied().unwrap_or(self.log);
        *[self.metadata, self.log, of_any].choose(dice).expect("there are three")
    }
}

impl Clients {
    /// As the metadata group's leader tells them.
    pub(crate) async fn leaders_under(&self, metadata: NodeId) -> Leaders {
        let status = timeout(STATUS_TIMEOUT, self.node(metadata).status()).await;
        let shards = status.ok().and_then(Result::ok).unwrap_or_default().shards;
        let log = shards.iter().find(|shard| Some(&shard.id) == self.log_shard.get());
        Leaders {
            metadata,
            log: log.and_then(|shard| shard.leader).unwrap_or(metadata),
            shards: shards.iter().filter(|it| it.topics > 0).filter_map(|it| it.leader).collect(),
        }
    }
}
