//! Rolls back the transactions that their producers have had every chance to end. They are on the disk alone.

use std::{collections::BTreeSet, ops::Bound, sync::Arc, time::Duration};

use holdfast_model::{Locator, Result};
use holdfast_queue::{command::Command, rules::Rules, tables::Halves};
use holdfast_storage::Read;
use tokio::time::Instant;

use super::{BATCH, rest_after};
use crate::shard::Shard;

pub(super) async fn abandon(shard: Arc<Shard>) {
    // No half is before this, so a scan passes no tombstones there.
    let mut oldest = Locator::default();
    loop {
        let mut searching = Duration::ZERO;
        if shard.leads() && shard.view().totals.halves > 0 {
            _ = go_through(&shard, &mut oldest, &mut searching).await;
        }
        rest_after(&shard, searching).await;
    }
}

async fn go_through(shard: &Shard, oldest: &mut Locator, searching: &mut Duration) -> Result<()> {
    let mut from = Bound::Included(*oldest);
    loop {
        let started = Instant::now();
        let page = shard
            .on_disk(move |store| store.read().scan::<Halves>((from, Bound::Unbounded), BATCH))
            .await?;
        *searching += started.elapsed();
        let (Some((first, _)), Some((last, _))) = (page.first(), page.last()) else {
            return Ok(());
        };
        if matches!(from, Bound::Included(_)) {
            *oldest = *first;
        }
        from = Bound::Excluded(*last);
        let (clock, report) = {
            let view = shard.view();
            (shard.run_clock(&view), shard.report_of_running_time(&view))
        };
        let abandoned = page
            .iter()
            .filter(|(_, half)| half.is_abandoned(clock.as_of_ms, &clock, &Rules::CURRENT));
        let (halves, topics): (Vec<_>, BTreeSet<_>) =
            abandoned.map(|(locator, half)| (*locator, half.topic.as_str())).unzip();
        if !halves.is_empty() {
            tracing::warn!(
                count = halves.len(),
                ?topics,
                "rolling back transactions that nobody has decided in 72 hours"
            );
            shard.write(report).await?;
            shard.write(Command::AbandonHalves { halves }).await?;
        }
    }
}
