//! Brings the view up to date after apply, and then wakes whoever waits on what changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use holdfast_storage::{Changes, Read, Reader, Result, Table};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, broadcast};

use super::View;
use crate::{
    AccessKey, AuditEvent, Change, GroupName, Offset, TopicName,
    hold::{HoldKey, PullRequestHoldService},
    metrics::Metrics,
    tables::{
        Assignments, Audiences, Audit, Clock, Contacts, Detached, Graves, Groups, Leases, Ledgers,
        Members, Offsets, PendingCounts, Queues, Refusals, Replays, Runs, Subscriptions, Topics,
        Totals, Usages, Users,
    },
    tenants::Tenants,
};

#[derive(Clone)]
pub(crate) struct Publisher {
    pub(crate) view: Arc<RwLock<View>>,
    pub(crate) holds: Arc<PullRequestHoldService>,
    pub(crate) group_changes: broadcast::Sender<GroupName>,
    pub(crate) timers_changed: Arc<Notify>,
    pub(crate) metrics: Metrics,
    pub(crate) tenants: Arc<Tenants>,
    /// What retention has taken unread since that was last logged.
    pub(crate) missed: Arc<Mutex<BTreeMap<(GroupName, TopicName), u64>>>,
}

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

impl Source for Reader<'_> {
    fn rows<T: Table>(&self) -> Result<Rows<T>> {
        Ok(self
            .scan::<T>(.., usize::MAX)?
            .into_iter()
            .map(|(key, value)| (key, Some(value)))
            .collect())
    }
}

/// Whom to wake once the lock is released.
#[derive(Default)]
struct Wakeups {
    grown: Vec<(HoldKey, Offset)>,
    keys: HashSet<HoldKey>,
    groups: BTreeSet<GroupName>,
    timers: bool,
    everyone: bool,
}

impl Publisher {
    pub(crate) fn new(holds: Arc<PullRequestHoldService>, metrics: Metrics) -> Self {
        let (view, timers_changed, missed, tenants) = Default::default();
        Self {
            view,
            holds,
            group_changes: broadcast::Sender::new(256),
            timers_changed,
            metrics,
            missed,
            tenants,
        }
    }

    pub(crate) fn publish(&self, changes: &Changes, log_time_ms: Option<u64>) -> Result<()> {
        let runs = Source::rows::<Runs>(changes)?;
        let mut view = self.view.write();
        if let Some(log_time_ms) = log_time_ms {
            (view.log_time_ms, view.published_at) = (log_time_ms, Some(Instant::now()));
        }
        for ((topic, queue, end), run) in runs {
            // The others were shortened or deleted by retention.
            if let Some(run) = run.filter(|_| end > view.queue(topic, queue).max) {
                self.metrics.stored_messages.inc_by(run.slots.len() as u64);
                self.metrics.stored_bytes.inc_by(run.bytes);
                view.recent_runs.push((topic, queue, end), run);
            }
        }
        for (key, contact) in Source::rows::<Contacts>(changes)? {
            let before = view.contacts.get(&key).map_or(0, |before| before.missed);
            if let Some(contact) = contact.filter(|contact| contact.missed > before) {
                *self.missed.lock().entry(key).or_default() += contact.missed - before;
            }
        }
        for (user, usage) in Source::rows::<Usages>(changes)? {
            let spent_us =
                usage.unwrap_or_default().spent_us.saturating_sub(view.usage(user).spent_us);
            if spent_us > 0 {
                self.tenants.of(user).rate.spend(Duration::from_micros(spent_us));
            }
        }
        let (had_users, wakeups) = (view.users.len(), view.absorb(changes)?);
        view.absorb_leases(changes)?;
        let has_lost_its_users = had_users > 0 && view.users.is_empty();
        drop(view);
        Source::rows::<Audit>(changes)?
            .into_iter()
            .filter_map(|(_, event)| event)
            .for_each(log_event);
        if has_lost_its_users {
            tracing::warn!(
                "the last user was deleted, so this cluster no longer asks for credentials"
            );
        }
        self.wake(wakeups);
        Ok(())
    }

    pub(crate) fn reload(&self, state: &Reader<'_>) -> Result<()> {
        let mut fresh = View::default();
        let wakeups = fresh.absorb(state)?;
        for (id, _) in fresh.ledgers.iter().filter(|(_, ledger)| ledger.open > 0) {
            fresh.leases.start_cold(*id);
        }
        let stale = mem::replace(&mut *self.view.write(), fresh);
        let groups = wakeups
            .groups
            .into_iter()
            .chain(stale.members.into_keys().map(|(group, _)| group))
            .collect();
        self.wake(Wakeups { groups, timers: true, everyone: true, ..Wakeups::default() });
        Ok(())
    }

    fn wake(&self, wakeups: Wakeups) {
        wakeups
            .grown
            .into_iter()
            .for_each(|(queue, max_offset)| self.holds.notify(queue, max_offset));
        wakeups.keys.into_iter().for_each(|key| self.holds.wake(key));
        wakeups.groups.into_iter().for_each(|group| _ = self.group_changes.send(group));
        if wakeups.timers {
            self.timers_changed.notify_one();
        }
        if wakeups.everyone {
            self.holds.wake_all();
        }
    }
}

impl View {
    pub(crate) fn load(state: &Reader<'_>) -> Result<Self> {
        let mut view = Self::default();
        view.absorb(state).map(|_| view)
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
        // A deleted topic or a changed right may end any pull.
        mirror::<Topics>(source, &mut self.topics, |_, topic| wake.everyone |= topic.is_none())?;
        mirror::<Users>(source, &mut self.users, |_, _| wake.everyone = true)?;
        mirror::<Queues>(source, &mut self.queues, |(topic, queue), row| {
            wake.grown.extend(row.map(|row| (HoldKey::Queue(*topic, *queue), row.max)));
            wake.keys.insert(HoldKey::Topic(*topic));
        })?;
        mirror::<Members>(source, &mut self.members, |(group, _), _| {
            _ = wake.groups.insert(group.clone())
        })?;
        self.absorb_consumption(source, &mut wake)?;
        mirror::<Groups>(source, &mut self.groups, |_, _| {})?;
        mirror::<Assignments>(source, &mut self.assignments, |_, _| {})?;
        mirror::<Usages>(source, &mut self.usages, |_, _| {})?;
        mirror::<Replays>(source, &mut self.replays, |_, _| {})?;
        mirror::<Graves>(source, &mut self.graves, |_, _| {})?;
        mirror::<Contacts>(source, &mut self.contacts, |_, _| {})?;
        mirror::<Audiences>(source, &mut self.audiences, |_, _| {})?;
        mirror::<PendingCounts>(source, &mut self.pending, |_, _| {})?;
        mirror::<Refusals>(source, &mut self.refusals, |_, _| {})?;
        mirror::<Detached>(source, &mut self.detached, |_, _| {})?;
        Ok(wake)
    }

    /// Apply writes a subscription's row whenever it is sought or assigned anew, and a ledger's whenever one of
    /// its leases changes, so those rows tell whom to wake.
    fn absorb_consumption(&mut self, source: &impl Source, wake: &mut Wakeups) -> Result<()> {
        let mut touched = BTreeMap::new();
        mirror::<Subscriptions>(source, &mut self.subscriptions, |(group, topic), row| {
            touched.extend(row.map(|row| (row.id, *topic)));
            wake.keys.insert(HoldKey::Topic(*topic));
            wake.groups.insert(group.clone());
        })?;
        mirror::<Offsets>(source, &mut self.offsets, |(subscription, queue), row| {
            let sought =
                touched.get(subscription).filter(|_| row.is_some_and(|row| row.unseen_seek));
            wake.keys.extend(sought.map(|topic| HoldKey::Queue(*topic, *queue)));
        })?;
        mirror::<Ledgers>(source, &mut self.ledgers, |_, row| {
            wake.keys.extend(row.map(|row| HoldKey::Topic(row.topic)))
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

fn log_event(AuditEvent { number, actor, change, .. }: AuditEvent) {
    let user = actor.user.as_ref().map_or("", AccessKey::as_str);
    let Change { action, target, old, new } = change;
    tracing::info!(number, user, address = actor.address, action, target, %old, %new, "audit");
}

/// Copies a table's rows into `map`, showing each to `observe`.
fn mirror<T: Table<Key: Ord>>(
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
