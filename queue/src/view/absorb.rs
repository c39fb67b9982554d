//! Brings the view up to date with what apply has written, and tells what that means for those who wait.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_model::{GroupName, Offset, QueueId, TopicId, TopicName, UserId};
use holdfast_storage::{Changes, Read, Reader, Result, Table, rows_in};

use super::{Flow, View};
use crate::{
    AuditEvent,
    tables::{
        Assignments, Audiences, Audit, Catalog, Charges, Clock, Contacts, Detached, GROUP_CHARGE,
        Graves, Groups, Leases, Ledgers, Members, MirroredGroups, Mirrors, Nodes, Offsets,
        Passages, PendingCounts, Plans, Queues, Refusals, Replays, Rosters, Runs, Shards, Sources,
        Subscriptions, Topics, Totals, Usages, UserRow, Users,
    },
};

type Rows<T> = Vec<(<T as Table>::Key, Option<<T as Table>::Value>)>;

/// Rows to take in: those that a batch changed, or all that there are.
trait Source {
    fn rows<T: Table>(&self) -> Result<Rows<T>>;
}

impl Source for Changes {
    fn rows<T: Table>(&self) -> Result<Rows<T>> {
        Changes::rows::<T>(self).collect()
    }
}

/// A part of a backup.
struct Chunk<'a>(&'a [u8]);

impl Source for Chunk<'_> {
    fn rows<T: Table>(&self) -> Result<Rows<T>> {
        Ok(rows_in::<T>(self.0)?.into_iter().map(|(key, value)| (key, Some(value))).collect())
    }
}

impl Source for Reader<'_> {
    fn rows<T: Table>(&self) -> Result<Rows<T>> {
        Ok(self
            .scan::<T>(.., usize::MAX)?
            .into_iter()
            .map(|(key, value)| (key, Some(value)))
            .collect())
    }
}

/// Who should look at the view again.
#[derive(Default)]
pub struct Wakeups {
    /// The pulls of these queues, that wait for an offset below this one.
    pub grown: Vec<(TopicId, QueueId, Offset)>,
    /// All pulls of these queues.
    pub sought: BTreeSet<(TopicId, QueueId)>,
    /// The receives of these topics.
    pub topics: BTreeSet<TopicId>,
    /// The members of these groups.
    pub groups: BTreeSet<GroupName>,
    /// Whoever fires the timers.
    pub timers: bool,
    /// Whoever keeps the node's replicas.
    pub placement: bool,
    /// Whoever has the shards follow the metadata.
    pub catalog: bool,
    /// Whoever carries crossings, or waits for them.
    pub crossings: bool,
    pub everyone: bool,
}

/// What a batch of entries did.
#[derive(Default)]
pub struct News {
    pub wakeups: Wakeups,
    /// The messages that took an offset, and their bytes.
    pub stored: (u64, u64),
    /// What retention took before a group had read it.
    pub missed: Vec<((GroupName, TopicName), u64)>,
    /// The microseconds of their send rates that users spent, and those that they still owe by log time.
    pub spent_us: Vec<(UserId, u64, u64)>,
    /// The users whose rates have changed, so that they owe nothing.
    pub rerated: Vec<UserId>,
    pub events: Vec<AuditEvent>,
    pub has_lost_its_users: bool,
}

impl View {
    pub fn load(state: &Reader<'_>) -> Result<Self> {
        let mut view = Self::default();
        view.absorb(state)?;
        for (id, _) in view.ledgers.iter().filter(|(_, ledger)| ledger.open > 0) {
            view.leases.start_cold(*id);
        }
        Ok(view)
    }

    /// Takes in what a part of a backup says of its topics.
    pub(crate) fn absorb_topics(&mut self, chunk: &[u8]) -> Result<()> {
        take_in::<Topics>(&Chunk(chunk), &mut self.topics, |_, _| {})?;
        take_in::<Catalog>(&Chunk(chunk), &mut self.catalog, |_, _| {})?;
        take_in::<Queues>(&Chunk(chunk), &mut self.queues, |_, _| {})?;
        take_in::<PendingCounts>(&Chunk(chunk), &mut self.pending, |_, _| {})
    }

    /// Replaces all of the view, after a snapshot has replaced the state.
    pub fn replace(&mut self, fresh: Self) -> Wakeups {
        let stale = std::mem::replace(self, fresh);
        self.flows = stale.flows;
        let members = stale.members.keys().chain(self.members.keys());
        let groups = members.map(|(group, _)| group.clone()).collect();
        Wakeups {
            groups,
            timers: true,
            placement: true,
            catalog: true,
            crossings: true,
            everyone: true,
            ..Wakeups::default()
        }
    }

    /// Takes in a batch that has been committed.
    pub fn update(&mut self, changes: &Changes) -> Result<News> {
        let mut news = News::default();
        for ((topic, queue, end), run) in Source::rows::<Runs>(changes)? {
            // Any other has been shortened, deleted, or moved to another entry.
            if let Some(run) = run.filter(|_| end > self.queue(topic, queue).max) {
                news.stored = (news.stored.0 + run.slots.len() as u64, news.stored.1 + run.bytes);
                let at_ms =
                    if run.earlier_ms.is_empty() { run.stored_ms } else { self.log_time_ms };
                for flow in [Flow::Stored, Flow::StoredIn(topic), Flow::StoredBy(run.owner)] {
                    self.flows.count(flow, at_ms, run.slots.len() as u64, run.bytes);
                }
                self.recent_runs.push((topic, queue, end), run);
            } else {
                self.recent_runs.forget((topic, queue, end));
            }
        }
        for (key @ (subscription, _), row) in Source::rows::<Offsets>(changes)? {
            let moved = self.offsets.get(&key).zip(row.filter(|row| !row.unseen_seek));
            // An imported queue may begin at a huge offset, and a group may leap over all before it.
            let messages = moved.map_or(0, |(old, new)| new.offset.since(old.offset)) as u64;
            let messages = messages.min(u32::MAX.into());
            for flow in [Flow::Consumed, Flow::ConsumedBy(subscription)] {
                self.flows.count(flow, self.log_time_ms, messages, 0);
            }
        }
        for (key, contact) in Source::rows::<Contacts>(changes)? {
            let before = self.contacts.get(&key).map_or(0, |before| before.missed);
            news.missed.extend(
                contact.filter(|it| it.missed > before).map(|it| (key, it.missed - before)),
            );
        }
        for (user, usage) in Source::rows::<Usages>(changes)? {
            let (old, new) = (self.usage(user), usage.unwrap_or_default());
            if old.paid_at_us != new.paid_at_us {
                let owed_us = new.paid_at_us.saturating_sub(self.log_time_ms * 1000);
                news.spent_us.push((user, new.spent_us.saturating_sub(old.spent_us), owed_us));
            }
        }
        for (name, user) in Source::rows::<Users>(changes)? {
            let rates = |it: &UserRow| (it.quota.messages_per_second, it.quota.bytes_per_second);
            if self.users.get(&name).map(rates) != user.as_ref().map(rates) {
                news.rerated.push(UserId::of(name.as_str()));
            }
        }
        news.events =
            Source::rows::<Audit>(changes)?.into_iter().filter_map(|(_, event)| event).collect();
        let had_users = !self.users.is_empty();
        news.wakeups = self.absorb(changes)?;
        self.absorb_leases(changes)?;
        news.has_lost_its_users = had_users && self.users.is_empty();
        Ok(news)
    }

    fn absorb(&mut self, source: &impl Source) -> Result<Wakeups> {
        let mut wake = Wakeups::default();
        if let Some(((), Some(totals))) = source.rows::<Totals>()?.pop() {
            wake.timers = totals.next_timer_ms != self.totals.next_timer_ms;
            self.totals = totals;
        }
        if let Some(((), Some(clock))) = source.rows::<Clock>()?.pop() {
            self.clock = clock;
        }
        // A topic that is deleted or shut, or a changed right, may end any pull.
        take_in::<Topics>(source, &mut self.topics, |_, topic| {
            wake.everyone |= topic.is_none_or(|topic| !topic.permission.reads());
            wake.topics.extend(topic.map(|topic| topic.id));
        })?;
        take_in::<Users>(source, &mut self.users, |_, _| wake.everyone = true)?;
        take_in::<Queues>(source, &mut self.queues, |(topic, queue), row| {
            wake.grown.extend(row.map(|row| (*topic, *queue, row.max)));
            wake.topics.insert(*topic);
        })?;
        take_in::<Members>(source, &mut self.members, |(group, _), _| {
            _ = wake.groups.insert(group.clone())
        })?;
        self.absorb_consumption(source, &mut wake)?;
        self.absorb_sharding(source, &mut wake)?;
        for (name, settings) in source.rows::<Groups>()? {
            let was_paused = self.groups.get(&name).is_some_and(|old| old.paused);
            wake.everyone |= was_paused && settings.is_none_or(|new| !new.paused);
        }
        take_in::<Groups>(source, &mut self.groups, |_, _| {})?;
        take_in::<Assignments>(source, &mut self.assignments, |_, _| {})?;
        take_in::<Usages>(source, &mut self.usages, |_, _| {})?;
        for ((kind, group, _), charge) in source.rows::<Charges>()? {
            match charge {
                _ if kind != GROUP_CHARGE => {}
                Some((founder, _)) => _ = self.founders.insert(group, founder),
                None => _ = self.founders.remove(&group),
            }
        }
        take_in::<Replays>(source, &mut self.replays, |_, _| {})?;
        take_in::<Graves>(source, &mut self.graves, |_, _| {})?;
        take_in::<Contacts>(source, &mut self.contacts, |_, _| {})?;
        take_in::<Audiences>(source, &mut self.audiences, |_, _| {})?;
        take_in::<PendingCounts>(source, &mut self.pending, |_, _| {})?;
        take_in::<Refusals>(source, &mut self.refusals, |_, _| {})?;
        take_in::<Detached>(source, &mut self.detached, |_, _| {})?;
        take_in::<Mirrors>(source, &mut self.mirrors, |_, _| {})?;
        take_in::<MirroredGroups>(source, &mut self.mirrored_groups, |_, _| {})?;
        take_in::<Sources>(source, &mut self.sources, |_, _| {})?;
        Ok(wake)
    }

    fn absorb_sharding(&mut self, source: &impl Source, wake: &mut Wakeups) -> Result<()> {
        if let Some(((), plan)) = source.rows::<Plans>()?.pop() {
            (self.plan, wake.placement) = (plan, true);
        }
        take_in::<Shards>(source, &mut self.shards, |_, _| wake.placement = true)?;
        take_in::<Nodes>(source, &mut self.nodes, |_, _| wake.placement = true)?;
        take_in::<Catalog>(source, &mut self.catalog, |_, _| wake.catalog = true)?;
        take_in::<Rosters>(source, &mut self.rosters, |_, _| wake.catalog = true)?;
        take_in::<Passages>(source, &mut self.passages, |_, _| wake.crossings = true)
    }

    /// Apply writes a subscription's row whenever it is sought or assigned anew, and a ledger's whenever one of
    /// its leases changes, so those rows tell whom to wake.
    fn absorb_consumption(&mut self, source: &impl Source, wake: &mut Wakeups) -> Result<()> {
        let mut touched = BTreeMap::new();
        take_in::<Subscriptions>(source, &mut self.subscriptions, |(group, topic), row| {
            touched.extend(row.map(|row| (row.id, *topic)));
            wake.topics.insert(*topic);
            wake.groups.insert(group.clone());
        })?;
        take_in::<Offsets>(source, &mut self.offsets, |(subscription, queue), row| {
            let sought =
                touched.get(subscription).filter(|_| row.is_some_and(|row| row.unseen_seek));
            wake.sought.extend(sought.map(|topic| (*topic, *queue)));
        })?;
        take_in::<Ledgers>(source, &mut self.ledgers, |_, row| {
            wake.topics.extend(row.map(|row| row.topic))
        })
    }

    /// Call it after [`absorb`](Self::absorb).
    fn absorb_leases(&mut self, changes: &Changes) -> Result<()> {
        for (key @ (ledger, _), row) in Source::rows::<Leases>(changes)? {
            if self.ledgers.contains_key(&ledger) {
                self.leases.set(key, row);
            }
        }
        for (ledger, row) in Source::rows::<Ledgers>(changes)? {
            if row.is_none_or(|row| row.open == 0) {
                self.leases.forget(ledger);
            }
        }
        Ok(())
    }
}

/// Copies a table's rows into `map`, showing each to `observe`.
fn take_in<T: Table<Key: Ord>>(
    source: &impl Source,
    map: &mut BTreeMap<T::Key, T::Value>,
    mut observe: impl FnMut(&T::Key, Option<&T::Value>),
) -> Result<()> {
    for (key, value) in source.rows::<T>()? {
        observe(&key, value.as_ref());
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
    Ok(())
}
