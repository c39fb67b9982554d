//! Rolls back the transactions that their producers have had every chance to end. They are on the disk alone.

use std::{ops::Bound, sync::Arc, time::Duration};

use holdfast_model::{Locator, Result};
use holdfast_queue::{command::Command, tables::Halves};
use holdfast_storage::Read;
use tokio::time::Instant;

use super::{BATCH, ageing, rest_after};
use crate::broker::Shared;

pub(super) async fn abandon(broker: Arc<Shared>) {
    // No half is before this, so a scan passes no tombstones there.
    let mut oldest = Locator::default();
    loop {
        let mut searching = Duration::ZERO;
        if broker.leads() && broker.view().totals.halves > 0 {
            _ = go_through(&broker, &mut oldest, &mut searching).await;
        }
        rest_after(searching).await;
    }
}

async fn go_through(broker: &Shared, oldest: &mut Locator, searching: &mut Duration) -> Result<()> {
    let mut from = Bound::Included(*oldest);
    loop {
        let started = Instant::now();
        let page = broker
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
            let view = broker.view();
            (broker.run_clock(&view), ageing::report(broker, &view))
        };
        let abandoned = page.iter().filter(|(_, half)| half.is_abandoned(clock.as_of_ms, &clock));
        let halves: Vec<_> = abandoned.map(|(locator, _)| *locator).collect();
        if !halves.is_empty() {
            broker.write(report).await?;
            broker.write(Command::AbandonHalves { halves }).await?;
        }
    }
}
