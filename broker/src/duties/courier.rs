//! Carries a shard's [crossings](holdfast_queue::crossing) to their destinations.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, stream::FuturesUnordered};
use holdfast_model::{Message, Result, TopicName};
use holdfast_queue::{
    command::{Arrival, Command},
    crossing::{Destination, PassageRow},
    entry::{Entry, is_lost},
    read::detached,
    tables::{Crossing, Departures},
};
use holdfast_storage::{Read, Store};
use tokio::time::Instant;

use crate::{
    session::{Cargo, Session},
    shard::Shard,
    shards::Shards,
};

const CROSSINGS_AT_ONCE: usize = 256;
/// A load ends with the message that reaches this.
const LOAD_BYTES: usize = 256 << 10;
const DESTINATIONS_AT_ONCE: usize = 16;

/// The next crossings for a destination whose messages were all sent to one topic.
#[derive(Default)]
struct Load {
    crossings: Vec<(u64, Crossing)>,
    sent_to: Option<TopicName>,
    messages: Vec<Message>,
    through: u64,
}

/// Each destination has its own trips, so that one which is out of reach holds up no other.
pub(super) async fn carry(shard: Arc<Shard>, shards: Arc<Shards>, own: Session) {
    let (ends, own) = ((&*shard, &*shards.root), &own);
    let travel = |to: Destination, passage: PassageRow| async move {
        if let Err(error) = trip(ends, own, &to, passage).await {
            tracing::debug!(%error, "a crossing is put off");
        }
        to
    };
    let (mut trips, mut under_way) = (FuturesUnordered::new(), BTreeSet::new());
    // A trip that has changed nothing is not made again before the next tick.
    let mut tried = BTreeMap::new();
    loop {
        let changed = shard.audience.crossings_changed.notified();
        let room = if shard.leads() { DESTINATIONS_AT_ONCE - trips.len() } else { 0 };
        let is_due = |(to, passage): &(&Destination, &PassageRow)| {
            !under_way.contains(*to) && tried.get(*to) != Some(*passage)
        };
        let due = Vec::from_iter(
            shard
                .view()
                .passages
                .iter()
                .filter(is_due)
                .take(room)
                .map(|(to, it)| (to.clone(), *it)),
        );
        for (to, passage) in due {
            tried.insert(to.clone(), passage);
            under_way.insert(to.clone());
            trips.push(travel(to, passage));
        }
        tokio::select! {
            biased;
            () = shard.commons.tick() => tried.clear(),
            Some(to) = trips.next() => drop(under_way.take(&to)),
            () = changed => {}
        }
    }
}

async fn trip(
    (shard, root): (&Shard, &Shard),
    own: &Session,
    to: &Destination,
    passage: PassageRow,
) -> Result<()> {
    let is_backing_up = || {
        let metadata = root.view();
        root.now_ms(&metadata) < metadata.totals.crossings_held_until_ms
    };
    let mut through = passage.delivered;
    if !passage.is_delivered() {
        let line = to.clone();
        let load = shard
            .read_log(&shard.commons.own_tab(), move |store| load(store, &line, passage))
            .await?;
        let arrival = Arrival {
            from: shard.id.unwrap_or_default(),
            to: to.clone(),
            crossings: load.crossings,
        };
        own.deliver(arrival, load.sent_to.map(|topic| Cargo { topic, messages: load.messages }))
            .await?;
        through = load.through;
    } else if is_backing_up() {
        return Ok(());
    }
    // A backup that had not begun by this barrier has the arrival in its copy of the destination.
    root.barrier(Instant::now() + shard.commons.write_timeout()).await?;
    shard
        .write(Command::Delivered { to: to.clone(), through, keep: is_backing_up() })
        .await
        .map(drop)
}

fn load(store: &Store, to: &Destination, passage: PassageRow) -> holdfast_storage::Result<Load> {
    let tickets = (to.clone(), passage.delivered + 1)..=(to.clone(), passage.last);
    let rows = store.read().scan::<Departures>(tickets, CROSSINGS_AT_ONCE)?;
    let (mut load, mut bytes) = (Load { through: passage.delivered, ..Load::default() }, 0);
    for ((_, ticket), crossing) in rows {
        if let Some(locator) = crossing.locator() {
            // Gone: another leader has delivered it meanwhile.
            let Some(payload) = store.payload_in_parts(locator.entry())? else { break };
            if is_lost(&payload) {
                load.through = ticket;
                continue;
            }
            let entry = Entry::parse(locator.entry(), payload)?;
            let (sent_to, message) = entry.message(locator.slot())?;
            if bytes >= LOAD_BYTES
                || *load.sent_to.get_or_insert_with(|| sent_to.clone()) != sent_to
            {
                break;
            }
            bytes += message.size();
            load.messages.push(detached(&entry, message));
        }
        load.crossings.push((ticket, crossing));
        load.through = ticket;
    }
    Ok(load)
}
