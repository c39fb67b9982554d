//! Holds groups to their `max_rate`. Pulls are not in the log, so each node reports what it has delivered, and
//! spends what its peers have as well as its own.

use std::{collections::HashMap, sync::Arc, time::Duration};

use holdfast_model::{GroupName, text_hash};
use parking_lot::Mutex;

use crate::meter::{BURST, Meter};

/// A consumer that has used up the rate waits for at least this much of it, so that replies stay few.
const STEP: Duration = Duration::from_millis(50);

/// The microseconds of each group's rate that a node has ever spent, by the hash of the group's name.
pub(crate) type Spent = Vec<(u64, u64)>;

#[derive(Default)]
pub(crate) struct GroupRates {
    groups: Mutex<HashMap<u64, Arc<Rate>>>,
    /// What each peer last reported.
    heard: Mutex<HashMap<u32, HashMap<u64, u64>>>,
}

#[derive(Default)]
struct Rate {
    meter: Meter,
    spent_here: Mutex<Duration>,
}

/// Leave to deliver some messages. What is not used is given back when it is dropped.
pub(crate) struct Allowance {
    pub(crate) messages: usize,
    used: usize,
    of: Option<(Arc<Rate>, u64)>,
}

fn cost(messages: usize, per_second: u64) -> Duration {
    Duration::from_nanos(messages as u64 * 1_000_000_000 / per_second)
}

impl Allowance {
    pub(crate) fn unlimited(messages: usize) -> Self {
        Self { messages, used: 0, of: None }
    }

    pub(crate) fn use_up(mut self, messages: usize) {
        self.used = messages;
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        if let Some((rate, per_second)) = &self.of {
            rate.meter.refund(cost(self.messages.saturating_sub(self.used), *per_second));
            *rate.spent_here.lock() += cost(self.used, *per_second);
        }
    }
}

impl GroupRates {
    /// Up to `wanted` messages, or else how long to wait for some.
    pub(crate) fn take(
        &self,
        group: &GroupName,
        per_second: u64,
        wanted: usize,
    ) -> Result<Allowance, Duration> {
        let mut groups = self.groups.lock();
        let rate = groups.entry(text_hash(group.as_str())).or_default();
        let least = cost(1, per_second).max(STEP.min(cost(wanted, per_second)));
        let debt = rate.meter.debt();
        if debt + least > BURST {
            return Err(debt + least - BURST);
        }
        let affordable = (BURST - debt).as_nanos() * u128::from(per_second) / 1_000_000_000;
        let messages = usize::try_from(affordable).unwrap_or(wanted).clamp(1, wanted);
        rate.meter.spend(cost(messages, per_second));
        Ok(Allowance { messages, used: 0, of: Some((Arc::clone(rate), per_second)) })
    }

    pub(crate) fn spent(&self) -> Spent {
        let micros =
            |rate: &Rate| u64::try_from(rate.spent_here.lock().as_micros()).unwrap_or(u64::MAX);
        let groups = self.groups.lock();
        groups
            .iter()
            .map(|(group, rate)| (*group, micros(rate)))
            .filter(|(_, micros)| *micros > 0)
            .collect()
    }

    /// Takes in a peer's report. Its first one is old news.
    pub(crate) fn hear(&self, node: u32, spent: Spent) {
        let Some(before) = self.heard.lock().insert(node, spent.iter().copied().collect()) else {
            return;
        };
        let mut groups = self.groups.lock();
        for (group, micros) in spent {
            let more = micros.saturating_sub(before.get(&group).copied().unwrap_or(0));
            groups.entry(group).or_default().meter.spend(Duration::from_micros(more));
        }
    }

    /// Forgets the groups that no longer have a rate.
    pub(crate) fn keep<'a>(&self, limited: impl Iterator<Item = &'a GroupName>) {
        let limited: std::collections::HashSet<_> =
            limited.map(|group| text_hash(group.as_str())).collect();
        self.groups.lock().retain(|group, _| limited.contains(group));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_group_gets_its_rate_between_all_nodes() {
        let (group, nodes) =
            (GroupName::new("g").unwrap(), [(); 3].map(|()| GroupRates::default()));
        let mut delivered = 0;
        for tick in 0..6000 {
            for (id, node) in (0..).zip(&nodes) {
                if tick % 100 == 0 {
                    let others = (0..).zip(&nodes).filter(|(other, _)| *other != id);
                    others.for_each(|(other, peer)| node.hear(other, peer.spent()));
                }
                if let Ok(allowance) = node.take(&group, 100, 32) {
                    let found = allowance.messages.min(7);
                    delivered += found;
                    allowance.use_up(found);
                }
            }
            tokio::time::advance(Duration::from_millis(10)).await;
        }
        assert!((5500..6600).contains(&delivered), "{delivered} in a minute");
    }
}
