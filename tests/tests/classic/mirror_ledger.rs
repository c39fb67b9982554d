//! Judges what an application saw while it moved from RocketMQ.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

const QUEUES: u32 = 4;
/// What a consumer was given this shortly before it was told to stop was in flight.
const IN_FLIGHT_MS: i64 = 200;

/// An ack or a delivery.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub(crate) servers: String,
    pub(crate) group: String,
    pub(crate) tag: String,
    /// Grows from send to send.
    pub(crate) number: u32,
    /// Of the send, or of the delivery.
    pub(crate) retries: u32,
    key: u32,
    /// The topic, id, keys, a property, the flag and the body's hash.
    content: String,
    queue: u32,
    offset: u64,
    born_ms: i64,
    stored_ms: i64,
    at_ms: i64,
}

#[derive(Default, Deserialize)]
pub(crate) struct Ledger {
    pub(crate) acked: Vec<Entry>,
    /// In the order in which it happened.
    pub(crate) delivered: Vec<Entry>,
}

/// Each group that must get such a message, with the retries that it has had by then.
fn due(tag: &str) -> &'static [(&'static str, u32)] {
    match tag {
        "ordered" | "forgotten" => &[("shipping", 0), ("audit", 0)],
        "retry" | "slow-retry" | "poison" => &[("billing", 0), ("billing", 1)],
        "rolled-back" => &[],
        _ => &[("billing", 0)],
    }
}

impl Ledger {
    pub(crate) fn add(&mut self, news: Self) {
        self.acked.extend(news.acked);
        self.delivered.extend(news.delivered);
    }

    pub(crate) fn check_complete(&self) -> Result<()> {
        let seen: BTreeSet<_> =
            self.delivered.iter().map(|it| (it.number, it.group.as_str(), it.retries)).collect();
        for ack in &self.acked {
            for (group, retries) in due(&ack.tag) {
                let is_seen = seen.contains(&(ack.number, group, *retries));
                ensure!(is_seen, "{group} lacks attempt {retries} of {ack:?}");
            }
        }
        Ok(())
    }

    /// `stopped_ms` is when each group's consumer at RocketMQ was told to stop. Returns how many came twice.
    pub(crate) fn check_deliveries(&self, stopped_ms: &BTreeMap<&str, i64>) -> Result<usize> {
        let acks: BTreeMap<_, _> = self.acked.iter().map(|it| (it.number, it)).collect();
        let (mut firsts, mut last_of_key, mut twice) = (BTreeMap::new(), BTreeMap::new(), 0);
        for seen in &self.delivered {
            let ack = acks.get(&seen.number).with_context(|| format!("never acked: {seen:?}"))?;
            let is_due = due(&ack.tag).contains(&(&seen.group, seen.retries));
            // A send that failed may have been stored, under another id.
            let is_same = seen.tag == ack.tag && (seen.content == ack.content || ack.retries > 0);
            ensure!(is_due && is_same, "{ack:?} came as {seen:?}");
            if let Some(first) = firsts.insert((seen.number, &seen.group, seen.retries), seen) {
                let was_in_flight = first.servers != seen.servers
                    && first.at_ms >= stopped_ms[seen.group.as_str()] - IN_FLIGHT_MS;
                let was_resent = seen.content != first.content;
                ensure!(was_in_flight || was_resent, "{first:?} came again as {seen:?}");
                twice += 1;
            } else if seen.group != "billing" {
                let last = last_of_key.insert((&seen.group, seen.key), seen.number);
                ensure!(last < Some(seen.number), "{seen:?} came after number {last:?}");
            }
        }
        Ok(twice)
    }

    /// Compares the orders that were read on both sides, and returns how many those are.
    pub(crate) fn check_places(&self, rocketmq: &str) -> Result<usize> {
        let orders = self.delivered.iter().filter(|it| it.tag == "ordered");
        let (there, here): (Vec<_>, Vec<_>) = orders.partition(|it| it.servers == rocketmq);
        let there: BTreeMap<_, _> = there.into_iter().map(|it| (&it.content, it)).collect();
        let place = |it: &Entry| (it.offset, it.born_ms, it.stored_ms);
        let mut compared = 0;
        for copy in here {
            ensure!(copy.queue == copy.key % QUEUES, "not in its selector's queue: {copy:?}");
            if let Some(original) = there.get(&copy.content) {
                ensure!(place(original) == place(copy), "{original:?} became {copy:?}");
                compared += 1;
            }
        }
        Ok(compared)
    }
}
