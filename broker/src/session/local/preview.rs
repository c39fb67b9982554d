//! Counting what a change of a topic, or its deletion, would destroy.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Bound,
};

use holdfast_model::{Locator, Need, Offset, QueueId, Result, TopicChange, TopicId, TopicName};
use holdfast_queue::{
    retention::{Arrival, Cutter, Limits},
    tables::{Timers, TopicRow},
    unacked::each_unacked,
};
use holdfast_storage::{Read, Store};
use serde::{Deserialize, Serialize};

use super::Local;

/// A preview gives up counting after this many rows, some seconds of reading.
const PREVIEW_ROWS: usize = 1_000_000;
const PAGE_ROWS: usize = 4096;
/// What goes within this time goes at once, as far as whoever asks can tell.
const PREVIEW_AHEAD_MS: u64 = 10_000;

/// What a change of a topic's retention, or its deletion, would delete at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    /// The number of messages.
    pub messages: u64,
    /// Those of them that are in no queue any more, and that a group has yet to finish.
    pub unacked: u64,
    /// There are more, too many to count.
    pub and_more: bool,
}

impl Local<'_> {
    pub(crate) async fn preview_topic_change(
        &self,
        name: &TopicName,
        change: TopicChange,
    ) -> Result<Loss> {
        change.check(name)?;
        let (id, timers_ms) = self
            .current(|view| {
                self.permit(Need::ADMINISTER.on(name))?;
                let id = view.topic(name)?.id;
                let first_ms = view.totals.next_timer_ms.filter(|_| view.pending(id).delayed > 0);
                Ok((id, first_ms.map(|ms| (ms, self.shard.now_ms(view) + PREVIEW_AHEAD_MS))))
            })
            .await?;
        // Before the queues are looked at, so that a message which falls due in between is not missed.
        let (due, has_more_due) = match timers_ms {
            Some(span) => self.shard.on_disk(move |store| falling_due(store, id, span)).await?,
            None => Default::default(),
        };
        let cutters = self.current(|view| {
            let (known, now) = (view.topic(name)?, self.shard.run_clock(view));
            let soon = now.clone().advanced(PREVIEW_AHEAD_MS, now.as_of_ms + PREVIEW_AHEAD_MS);
            Ok([known, TopicRow { queues: known.queues, ..known.changed(change) }].map(|topic| {
                let held_from = view.held_from(name, topic, &soon);
                let held_from = move |queue: QueueId| held_from[queue.0 as usize];
                let queues = view.queues_of(topic.id).map(|(queue, row)| (queue, *row)).collect();
                Cutter::new(topic.id, queues, Limits::of(topic, &soon), held_from, 64)
            }))
        });
        let [unchanged, changed] = cutters.await?;
        self.shard
            .on_disk(move |store| {
                let anyway = count_cuts(store, unchanged, &due)?;
                let all = count_cuts(store, changed, &due)?;
                let messages = all.messages.saturating_sub(anyway.messages);
                Ok(Loss { messages, and_more: all.and_more || has_more_due && messages > 0, ..all })
            })
            .await
    }

    pub(crate) async fn preview_topic_deletion(&self, name: &TopicName) -> Result<Loss> {
        let (queues, pending, ledgers) = self
            .current(|view| {
                self.permit(Need::ADMINISTER.on(name))?;
                let id = view.topic(name)?.id;
                let queues: BTreeMap<_, _> =
                    view.queues_of(id).map(|(it, row)| (it, *row)).collect();
                let ledgers = view.ledgers.iter().filter(|(_, it)| it.topic == id && it.open > 0);
                Ok((queues, view.pending(id), ledgers.map(|(id, _)| *id).collect::<Vec<_>>()))
            })
            .await?;
        let queued: u64 = queues.values().map(|row| row.max.0 - row.min.0).sum();
        self.shard
            .on_disk(move |store| {
                // Several groups may have the same message.
                let (mut last_copies, mut rows, mut ledgers) = (HashSet::new(), 0, ledgers.iter());
                while (rows < PREVIEW_ROWS || last_copies.is_empty())
                    && let Some(ledger) = ledgers.next()
                {
                    each_unacked(&store.read(), *ledger, |unacked| {
                        let queue = queues.get(&unacked.message.queue).copied().unwrap_or_default();
                        last_copies
                            .extend(unacked.is_last_copy(queue).then_some(unacked.message.locator));
                        rows += 1;
                    })?;
                }
                let unacked = last_copies.len() as u64;
                let messages = queued + pending.delayed + pending.half + unacked;
                Ok(Loss { messages, unacked, and_more: ledgers.next().is_some() })
            })
            .await
    }
}

/// The topic's delayed messages that are due between two times, in order, and whether there may be more.
fn falling_due(
    store: &Store,
    topic: TopicId,
    (from_ms, until_ms): (u64, u64),
) -> holdfast_storage::Result<(Vec<Arrival>, bool)> {
    let (mut due, mut from) = (Vec::new(), Bound::Included((from_ms, Locator::default())));
    for _ in 0..PREVIEW_ROWS / PAGE_ROWS {
        let range = (from, Bound::Included((until_ms, Locator::LAST)));
        let page = store.read().scan::<Timers>(range, PAGE_ROWS)?;
        let Some((last, _)) = page.last() else { return Ok((due, false)) };
        from = Bound::Excluded(*last);
        let own = page.iter().filter(|(_, timer)| timer.pending.topic == topic);
        due.extend(own.map(|((at_ms, _), it)| Arrival { at_ms: *at_ms, bytes: it.pending.bytes }));
    }
    Ok((due, true))
}

fn count_cuts(
    store: &Store,
    mut cutter: Cutter<impl Fn(QueueId) -> Offset>,
    due: &[Arrival],
) -> holdfast_storage::Result<Loss> {
    cutter.expect(due);
    let mut loss = Loss::default();
    for _ in 0..PREVIEW_ROWS {
        match cutter.next(&store.read())? {
            Some(cut) => loss.messages += cut.offsets.end.0 - cut.offsets.start.0,
            None => return Ok(Loss { messages: loss.messages + cutter.cuts_among(due), ..loss }),
        }
    }
    Ok(Loss { and_more: true, ..loss })
}
