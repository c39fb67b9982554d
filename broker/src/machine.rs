//! Where Raft meets the queue's state machine: applies each committed entry, brings the view up to date, and then
//! wakes whoever waits on what changed.

use std::{ops::Range, sync::Arc, time::Duration};

use holdfast_model::{AccessKey, GroupName, ShardId, limits::millis};
use holdfast_queue::{
    AuditEvent, Change, Stamp, StateMachine,
    view::{News, View, Wakeups},
};
use holdfast_raft::{Committed, SoleHolder};
use holdfast_storage::{Changes, Result, Store, Txn};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, broadcast},
    time::Instant,
};

use crate::{
    Config,
    commons::Commons,
    hold::{CommittedAt, HoldKey},
    view_lock::ViewLock,
    writer::Replies,
};

pub(crate) struct Machine {
    store: Arc<Store>,
    state: StateMachine,
    /// What that may use.
    memory: usize,
    audience: Arc<Audience>,
    /// The index and time of the last entry that is applied and not yet published.
    last_entry: Option<(u64, u64)>,
    committed_at: CommittedAt,
}

/// All that hears of what is applied.
pub(crate) struct Audience {
    pub(crate) commons: Arc<Commons>,
    /// Under one lock, so that a reader sees the state between two batches of entries.
    pub(crate) view: ViewLock,
    pub(crate) log_clock: LogClock,
    pub(crate) group_changes: broadcast::Sender<GroupName>,
    /// Signalled when the next timer's due time changes.
    pub(crate) timers_changed: Notify,
    /// Each of these wakes all who wait, and keeps no signal for later.
    pub(crate) placement_changed: Notify,
    pub(crate) catalog_changed: Notify,
    pub(crate) crossings_changed: Notify,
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
    pub(crate) fn new(store: Arc<Store>, audience: Arc<Audience>, memory: usize) -> Self {
        Self {
            store,
            state: StateMachine::new(memory),
            memory,
            audience,
            last_entry: None,
            committed_at: None,
        }
    }
}

impl holdfast_raft::Machine for Machine {
    type Reply = Replies;

    fn apply(&mut self, txn: &mut Txn<'_>, committed: Committed) -> Result<Replies> {
        let Committed { index, time_ms, previous_time_ms, payload } = committed;
        self.last_entry = Some((index, time_ms));
        self.committed_at.get_or_insert_with(std::time::Instant::now);
        let effects = self.state.apply(txn, Stamp { index, time_ms, previous_time_ms }, payload)?;
        self.audience.commons.metrics.dead_letters.inc_by(effects.dead_letters);
        effects.relayed.into_iter().for_each(|note| _ = self.audience.commons.relayed.send(note));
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
        self.audience.tell(news, self.committed_at.take());
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        self.state = StateMachine::new(self.memory);
        let fresh = View::load(&self.store.read())?;
        let wakeups = self.audience.view.write().replace(fresh);
        self.audience.wake(wakeups, None);
        Ok(())
    }

    fn begin_history(&mut self, txn: &mut Txn<'_>, skipped: Range<u64>) -> Result<()> {
        holdfast_queue::begin_history(txn, skipped)
    }

    fn shards(&self, txn: &Txn<'_>, held: &[ShardId]) -> Result<Vec<ShardId>> {
        holdfast_queue::founded_shards(txn, held)
    }

    fn seat_alone(&mut self, txn: &mut Txn<'_>, holder: &SoleHolder) -> Result<()> {
        let SoleHolder { node, disk, version, replicas } = holder;
        holdfast_queue::seat_alone(txn, (*node, *disk), replicas, *version)
    }
}

/// The state machine, for work on the store of a node that is not running.
pub fn offline_machine(store: &Arc<Store>) -> impl holdfast_raft::Machine + use<> {
    let commons = Arc::new(Commons::new(Config::default()));
    Machine::new(Arc::clone(store), Arc::new(Audience::new(commons)), 0)
}

impl Audience {
    pub(crate) fn new(commons: Arc<Commons>) -> Self {
        let (
            view,
            log_clock,
            timers_changed,
            placement_changed,
            catalog_changed,
            crossings_changed,
        ) = Default::default();
        let group_changes = broadcast::Sender::new(256);
        Self {
            commons,
            view,
            log_clock,
            group_changes,
            timers_changed,
            placement_changed,
            catalog_changed,
            crossings_changed,
        }
    }

    fn tell(
        &self,
        News { wakeups, stored, missed, spent_us, rerated, events, has_lost_its_users }: News,
        committed_at: CommittedAt,
    ) {
        self.commons.metrics.stored_messages.inc_by(stored.0);
        self.commons.metrics.stored_bytes.inc_by(stored.1);
        self.wake(wakeups, committed_at);
        for (user, spent_us, owed_us) in spent_us {
            // Log time alone would not do: it stands still while clocks are behind.
            let [spent, owed] = [spent_us, owed_us].map(Duration::from_micros);
            self.commons.tenants.of(user).rate.spend_of(spent, owed);
        }
        rerated.into_iter().for_each(|user| self.commons.tenants.of(user).rate.forgive());
        for (key, messages) in missed {
            *self.commons.missed.lock().entry(key).or_default() += messages;
        }
        events.into_iter().for_each(log_event);
        if has_lost_its_users {
            tracing::warn!(
                "the last user was deleted, which turns access control off unless there is an --admin-secret-file"
            );
        }
    }

    fn wake(&self, wakeups: Wakeups, committed_at: CommittedAt) {
        let Wakeups {
            grown,
            sought,
            topics,
            groups,
            timers,
            placement,
            catalog,
            crossings,
            everyone,
        } = wakeups;
        for (topic, queue, max_offset) in grown {
            self.commons.holds.notify(HoldKey::Queue(topic, queue), max_offset, committed_at);
        }
        sought.into_iter().for_each(|(topic, queue)| {
            self.commons.holds.wake(HoldKey::Queue(topic, queue), committed_at)
        });
        topics
            .into_iter()
            .for_each(|topic| self.commons.holds.wake(HoldKey::Topic(topic), committed_at));
        groups.into_iter().for_each(|group| _ = self.group_changes.send(group));
        if timers {
            self.timers_changed.notify_one();
        }
        for (has_changed, signal) in [
            (placement, &self.placement_changed),
            (catalog, &self.catalog_changed),
            (crossings, &self.crossings_changed),
        ] {
            if has_changed {
                signal.notify_waiters();
            }
        }
        if everyone {
            self.commons.holds.wake_all();
        }
    }
}

fn log_event(AuditEvent { number, actor, change, .. }: AuditEvent) {
    let user = actor.user.as_ref().map_or("", AccessKey::as_str);
    let Change { action, target, old, new } = change;
    tracing::info!(number, user, address = actor.address, action, target, %old, %new, "audit");
}
