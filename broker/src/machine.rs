//! Where Raft meets the queue's state machine: applies each committed entry, brings the view up to date, and then
//! wakes whoever waits on what changed.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use holdfast_model::{AccessKey, GroupName, TopicName, limits::millis};
use holdfast_queue::{
    AuditEvent, Change, Stamp, StateMachine,
    view::{News, View, Wakeups},
};
use holdfast_raft::Committed;
use holdfast_storage::{Changes, Result, Store, Txn};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, broadcast},
    time::Instant,
};

use crate::{
    hold::{HoldKey, PullRequestHoldService},
    metrics::Metrics,
    tenants::Tenants,
    writer::Replies,
};

pub(crate) struct Machine {
    store: Arc<Store>,
    state: StateMachine,
    /// What that may use.
    memory: usize,
    audience: Audience,
    /// The index and time of the last entry that is applied and not yet published.
    last_entry: Option<(u64, u64)>,
}

/// All that hears of what is applied.
#[derive(Clone)]
pub(crate) struct Audience {
    /// Under one lock, so that a reader sees the state between two batches of entries.
    pub(crate) view: Arc<RwLock<View>>,
    pub(crate) log_clock: Arc<LogClock>,
    pub(crate) holds: Arc<PullRequestHoldService>,
    pub(crate) group_changes: broadcast::Sender<GroupName>,
    pub(crate) relayed: broadcast::Sender<Bytes>,
    /// Signalled when the next timer's due time changes.
    pub(crate) timers_changed: Arc<Notify>,
    pub(crate) metrics: Metrics,
    pub(crate) tenants: Arc<Tenants>,
    /// What retention has taken unread since that was last logged.
    pub(crate) missed: Arc<Mutex<BTreeMap<(GroupName, TopicName), u64>>>,
}

/// Log time, had it run on since the last entry. It corrects a node whose own clock is behind.
#[derive(Default)]
pub(crate) struct LogClock(Mutex<Option<(u64, Instant)>>);

impl LogClock {
    pub(crate) fn now_ms(&self) -> u64 {
        self.0.lock().map_or(0, |(time_ms, at)| time_ms + millis(at.elapsed()).saturating_sub(1))
    }
}

impl Machine {
    pub(crate) fn new(store: Arc<Store>, audience: Audience, memory: usize) -> Self {
        Self { store, state: StateMachine::new(memory), memory, audience, last_entry: None }
    }
}

impl holdfast_raft::Machine for Machine {
    type Reply = Replies;

    fn apply(&mut self, txn: &mut Txn<'_>, committed: Committed) -> Result<Replies> {
        let Committed { index, time_ms, previous_time_ms, payload } = committed;
        self.last_entry = Some((index, time_ms));
        self.audience.holds.set_applying(true);
        let effects = self.state.apply(txn, Stamp { index, time_ms, previous_time_ms }, payload)?;
        self.audience.metrics.dead_letters.inc_by(effects.dead_letters);
        effects.relayed.into_iter().for_each(|note| _ = self.audience.relayed.send(note));
        Ok(effects.replies)
    }

    fn publish(&mut self, changes: Changes) -> Result<()> {
        let mut view = self.audience.view.write();
        if let Some((index, time_ms)) = self.last_entry.take() {
            (view.log_index, view.log_time_ms) = (index, time_ms);
            *self.audience.log_clock.0.lock() = Some((time_ms, Instant::now()));
        }
        let news = view.update(&changes)?;
        drop(view);
        self.audience.tell(news);
        self.audience.holds.set_applying(false);
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        self.state = StateMachine::new(self.memory);
        let fresh = View::load(&self.store.read())?;
        let wakeups = self.audience.view.write().replace(fresh);
        self.audience.wake(wakeups);
        Ok(())
    }

    fn begin_history(&mut self, txn: &mut Txn<'_>, skipped: Range<u64>) -> Result<()> {
        holdfast_queue::begin_history(txn, skipped)
    }
}

/// The state machine, for work on the store of a node that is not running.
pub fn offline_machine(store: &Arc<Store>) -> impl holdfast_raft::Machine + use<> {
    Machine::new(Arc::clone(store), Audience::new(1), 0)
}

impl Audience {
    pub(crate) fn new(max_held_pulls: usize) -> Self {
        let (view, log_clock, timers_changed, metrics, missed, tenants) = Default::default();
        let holds = Arc::new(PullRequestHoldService::new(max_held_pulls));
        Self {
            view,
            log_clock,
            holds,
            group_changes: broadcast::Sender::new(256),
            relayed: broadcast::Sender::new(256),
            timers_changed,
            metrics,
            missed,
            tenants,
        }
    }

    fn tell(
        &self,
        News { wakeups, stored, missed, spent_us, events, has_lost_its_users, .. }: News,
    ) {
        self.metrics.stored_messages.inc_by(stored.0);
        self.metrics.stored_bytes.inc_by(stored.1);
        self.wake(wakeups);
        for (user, spent_us, owed_us) in spent_us {
            // Log time alone would not do: it stands still while clocks are behind.
            let rate = &self.tenants.of(user).rate;
            rate.spend(Duration::from_micros(spent_us));
            rate.owe_at_most(Duration::from_micros(owed_us));
        }
        for (key, messages) in missed {
            *self.missed.lock().entry(key).or_default() += messages;
        }
        events.into_iter().for_each(log_event);
        if has_lost_its_users {
            tracing::warn!(
                "the last user was deleted, which turns access control off unless there is an --admin-secret-file"
            );
        }
    }

    fn wake(&self, Wakeups { grown, sought, topics, groups, timers, everyone, .. }: Wakeups) {
        for (topic, queue, max_offset) in grown {
            self.holds.notify(HoldKey::Queue(topic, queue), max_offset);
        }
        sought.into_iter().for_each(|(topic, queue)| self.holds.wake(HoldKey::Queue(topic, queue)));
        topics.into_iter().for_each(|topic| self.holds.wake(HoldKey::Topic(topic)));
        groups.into_iter().for_each(|group| _ = self.group_changes.send(group));
        if timers {
            self.timers_changed.notify_one();
        }
        if everyone {
            self.holds.wake_all();
        }
    }
}

fn log_event(AuditEvent { number, actor, change, .. }: AuditEvent) {
    let user = actor.user.as_ref().map_or("", AccessKey::as_str);
    let Change { action, target, old, new } = change;
    tracing::info!(number, user, address = actor.address, action, target, %old, %new, "audit");
}
