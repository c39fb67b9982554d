//! Gives this node's leaderships away. Every node works out the same round of transfers, and makes its own.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use holdfast_meta::{Transfer, evacuate, transfers};
use tokio::time::{Instant, sleep, timeout_at};

use crate::shards::Shards;

/// Longer than the news of a transfer takes to reach every node.
const ROUND: Duration = Duration::from_secs(1);
/// After a transfer has failed.
const RETRY: Duration = Duration::from_millis(200);

pub(super) async fn run(shards: Arc<Shards>) {
    let (root, node) = (&shards.root, shards.node());
    // The rest for which this node has given all away. Once: two nodes that rest would pass a shard back and forth.
    let mut heeded = None;
    loop {
        let (next_round, mut rest) = (Instant::now() + ROUND, None);
        while rest.is_none() && Instant::now() < next_round {
            let changed = root.audience.placement_changed.notified();
            rest = root.rest().filter(|rest| heeded != Some(*rest));
            if rest.is_none() {
                _ = timeout_at(next_round, changed).await;
            }
        }
        let Some(survey) = root.survey() else { continue };
        let mut due = match rest {
            Some(rest) => evacuate(&survey.picture, node, rest.heir),
            None => transfers(&survey.picture),
        };
        due.retain(|transfer| transfer.from == node);
        let made = join_all(due.into_iter().map(|transfer| hand_over(&shards, transfer))).await;
        if made.contains(&false) {
            sleep(RETRY).await;
        } else {
            heeded = rest.or(heeded);
        }
    }
}

/// Tells whether there is nothing left to do for it.
async fn hand_over(shards: &Shards, Transfer { shard, to, .. }: Transfer) -> bool {
    let Some(replica) = shards.get(shard).map(|it| it.replica.clone()) else { return true };
    if !replica.is_leader() {
        return true;
    }
    let outcome = replica.transfer_leader(Some(to)).await;
    outcome
        .inspect_err(|error| tracing::debug!(%shard, to, %error, "did not hand a shard over"))
        .is_ok()
}
