//! The newest entries of every log, in memory, within one budget. Invariants:
//! - An entry stays until it is written.
//! - A log's entries leave oldest first, so those that stay have no gap.

use std::{collections::BTreeMap, ops::Range};

use crate::{db::Tenant, engine::Scope, entry::LogEntry};

pub(crate) struct Tails {
    tails: BTreeMap<Tenant, Tail>,
    /// Only of the logs that have any, so that idle ones cost a round nothing.
    unwritten: BTreeMap<Tenant, Vec<LogEntry>>,
    weight: usize,
    capacity: usize,
}

struct Tail {
    scope: Scope,
    recent: BTreeMap<u64, LogEntry>,
    weight: usize,
    is_sealed: bool,
}

/// The entries of one log that are to be written next.
pub(crate) struct Queued {
    pub(crate) tenant: Tenant,
    pub(crate) scope: Scope,
    pub(crate) entries: Vec<LogEntry>,
}

impl Tails {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { tails: BTreeMap::new(), unwritten: BTreeMap::new(), weight: 0, capacity }
    }

    /// How many logs there are.
    pub(crate) fn len(&self) -> usize {
        self.tails.len()
    }

    pub(crate) fn add(&mut self, tenant: Tenant, scope: Scope) {
        let tail = Tail { scope, recent: BTreeMap::new(), weight: 0, is_sealed: false };
        self.tails.insert(tenant, tail);
    }

    /// Lets nothing more be appended to a log.
    pub(crate) fn seal(&mut self, tenant: Tenant) {
        self.tails.entry(tenant).and_modify(|tail| tail.is_sealed = true);
    }

    pub(crate) fn remove(&mut self, tenant: Tenant) {
        self.unwritten.remove(&tenant);
        self.weight -= self.tails.remove(&tenant).map_or(0, |tail| tail.weight);
    }

    /// False if the log takes no more.
    pub(crate) fn append(&mut self, tenant: Tenant, entries: Vec<LogEntry>) -> bool {
        let Some(tail) = self.tails.get_mut(&tenant).filter(|tail| !tail.is_sealed) else {
            return false;
        };
        self.weight -= tail.weight;
        for entry in entries {
            tail.weight += entry.weight();
            tail.weight -=
                tail.recent.insert(entry.index, entry.clone()).map_or(0, |old| old.weight());
            self.unwritten.entry(tenant).or_default().push(entry);
        }
        self.weight += tail.weight;
        true
    }

    pub(crate) fn first_unwritten(&self, tenant: Tenant) -> Option<u64> {
        Some(self.unwritten.get(&tenant)?.first()?.index)
    }

    pub(crate) fn queued(&self) -> Vec<Queued> {
        let queued = |(&tenant, entries): (&Tenant, &Vec<LogEntry>)| Queued {
            tenant,
            scope: self.tails[&tenant].scope,
            entries: entries.clone(),
        };
        self.unwritten.iter().map(queued).collect()
    }

    /// Takes note that so many entries of each log are written. The log that takes the most room gives way.
    pub(crate) fn written(&mut self, counts: impl Iterator<Item = (Tenant, usize)>) {
        for (tenant, count) in counts {
            self.unwritten.entry(tenant).and_modify(|entries| drop(entries.drain(..count)));
        }
        self.unwritten.retain(|_, entries| !entries.is_empty());
        let fair_share = self.capacity / self.tails.len().max(1);
        while self.weight > self.capacity {
            let can_give = |tenant: &Tenant, tail: &Tail| {
                let waiting = self.unwritten.get(tenant).map_or(u64::MAX, |it| it[0].index);
                tail.recent.first_key_value().is_some_and(|(oldest, _)| *oldest < waiting)
            };
            let givers = self.tails.iter_mut().filter(|(tenant, tail)| can_give(tenant, tail));
            let Some((tenant, tail)) = givers.max_by_key(|(_, tail)| tail.weight) else { return };
            // Finding it takes a look at every log, so it gives more than one entry.
            while let Some((_, entry)) = tail.recent.pop_first() {
                tail.weight -= entry.weight();
                self.weight -= entry.weight();
                let is_enough = self.weight <= self.capacity || tail.weight <= fair_share;
                if is_enough || !can_give(tenant, tail) {
                    break;
                }
            }
        }
    }

    /// Forgets a log's entries from `index` on.
    pub(crate) fn truncate(&mut self, tenant: Tenant, index: u64) {
        self.forget(tenant, |cached| cached >= index);
    }

    pub(crate) fn forget_written(&mut self, tenant: Tenant) {
        let unwritten = self.unwritten.remove(&tenant).unwrap_or_default();
        self.forget(tenant, |_| true);
        self.append(tenant, unwritten);
    }

    fn forget(&mut self, tenant: Tenant, goes: impl Fn(u64) -> bool) {
        let Some(tail) = self.tails.get_mut(&tenant) else { return };
        let gone = tail.recent.extract_if(.., |index, _| goes(*index));
        let freed: usize = gone.map(|(_, entry)| entry.weight()).sum();
        tail.weight -= freed;
        self.weight -= freed;
    }

    pub(crate) fn entry(&self, tenant: Tenant, index: u64) -> Option<&LogEntry> {
        self.tails.get(&tenant)?.recent.get(&index)
    }

    /// Up to the one that reaches `max_bytes`. `None` if the first is not here.
    pub(crate) fn entries(
        &self,
        tenant: Tenant,
        indexes: Range<u64>,
        max_bytes: usize,
    ) -> Option<Vec<LogEntry>> {
        self.entry(tenant, indexes.start)?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for (_, entry) in self.tails[&tenant].recent.range(indexes) {
            bytes += entry.weight();
            entries.push(entry.clone());
            if bytes >= max_bytes {
                break;
            }
        }
        Some(entries)
    }
}
