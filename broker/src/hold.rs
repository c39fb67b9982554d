//! Holds the pulls that have caught up, until apply says that their queue has grown. Invariants:
//! - A pull parks *before* its last look at the queue, and apply updates the view *before* it notifies. So the
//!   pull either sees the message or is woken.
//! - Waking carries no data: the pull reads again, and parks again if nothing matched. A needless wake-up is
//!   harmless, and no filter runs on the apply thread.
//! - A hold goes when its future is dropped, so a closed connection leaves nothing behind.
//!
//! Holds are local to the node. When it fails, clients pull again elsewhere.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use dashmap::DashMap;
use holdfast_model::{Code, Offset, QueueId, Result, TopicId};
use holdfast_storage::Latency;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    sync::{Notify, futures::Notified, oneshot},
    time::{self, Instant},
};

use crate::{
    Tab,
    tenants::{Counted, Tenant},
};

/// What a pull waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum HoldKey {
    Queue(TopicId, QueueId),
    /// Anything that may give a receive work: a message in any queue, a nack, a seek.
    Topic(TopicId),
}

/// The offset that a pull waits for, and a number that tells it from others.
pub(crate) type Ticket = (Offset, u64);

/// When a replica began to apply the commit that causes a wake-up, if one does.
pub(crate) type CommittedAt = Option<std::time::Instant>;

pub(crate) struct PullRequestHoldService {
    parked: DashMap<HoldKey, BTreeMap<Ticket, oneshot::Sender<CommittedAt>>>,
    everyone: Notify,
    next_ticket: AtomicU64,
    capacity: usize,
    held: Gauge,
    woken: Counter,
    expired: Counter,
    refused: Counter,
    swept: Counter,
    cancelled: Counter,

    commit_to_wake: Latency,
}

impl PullRequestHoldService {
    pub(crate) fn new(capacity: usize) -> Self {
        let (parked, next_ticket, held, woken, expired, refused, swept) = Default::default();
        let (cancelled, commit_to_wake) = Default::default();
        Self {
            parked,
            everyone: Notify::new(),
            next_ticket,
            capacity,
            held,
            woken,
            expired,
            refused,
            swept,
            cancelled,
            commit_to_wake,
        }
    }

    pub(crate) fn held(&self) -> usize {
        usize::try_from(self.held.get()).unwrap_or(0)
    }

    /// A pull's claim to a place, which it takes only when it has to wait. It then keeps `bytes` on `tab`.
    pub(crate) fn hold<'a>(&'a self, tab: &'a Tab, bytes: usize) -> Hold<'a> {
        Hold { service: self, tab, bytes, tenant: None, share: None, admitted: false }
    }

    /// Wakes the pulls that wait for an offset below `max_offset`.
    pub(crate) fn notify(&self, key: HoldKey, max_offset: Offset, committed_at: CommittedAt) {
        let mut ready = BTreeMap::new();
        self.parked.remove_if_mut(&key, |_, waiting| {
            let later = waiting.split_off(&(max_offset, 0));
            ready = mem::replace(waiting, later);
            waiting.is_empty()
        });
        self.woken.inc_by(ready.len() as u64);

        ready.into_values().for_each(|wake| _ = wake.send(committed_at));
    }

    /// Wakes every pull that waits on `key`.
    pub(crate) fn wake(&self, key: HoldKey, committed_at: CommittedAt) {
        self.notify(key, Offset(u64::MAX), committed_at);
    }

    /// Has every pull look again, after a change that may end any of them.
    pub(crate) fn wake_all(&self) {
        self.parked.clear();
        self.everyone.notify_waiters();
    }

    /// Ends at the first [`wake_all`](Self::wake_all) after this call, for a pull that waits without parking.
    pub(crate) fn next_wake_all(&self) -> Notified<'_> {
        self.everyone.notified()
    }

    /// For each queue, the first pull that is parked although the queue has its message.
    pub(crate) fn overdue(
        &self,
        max_offset: impl Fn(TopicId, QueueId) -> Offset,
    ) -> Vec<(HoldKey, Ticket)> {
        let first = self
            .parked
            .iter()
            .filter_map(|waiting| Some((*waiting.key(), *waiting.keys().next()?)));
        let first: Vec<_> = first.collect();
        let is_overdue = |(key, (offset, _)): &(HoldKey, Ticket)| match key {
            HoldKey::Queue(topic, queue) => *offset < max_offset(*topic, *queue),
            HoldKey::Topic(_) => false,
        };
        first.into_iter().filter(is_overdue).collect()
    }

    /// The safety net: wakes the queues of those [`overdue`](Self::overdue) pulls that are still parked. Call it
    /// a moment later, so that a wake-up which was merely on its way is not counted as lost.
    pub(crate) fn sweep(&self, overdue: Vec<(HoldKey, Ticket)>) {
        for (key, ticket) in overdue {
            if self.parked.get(&key).is_some_and(|waiting| waiting.contains_key(&ticket)) {
                tracing::warn!(?key, "the sweep had to wake a pull");
                self.swept.inc();
                self.wake(key, None);
            }
        }
    }

    pub(crate) fn register_metrics(&self, registry: &mut Registry) {
        registry.register("held_pulls", "Pulls and receives that are waiting", self.held.clone());
        for (name, help, counter) in [
            ("hold_wakeups", "Times that apply woke a held pull", &self.woken),
            ("hold_expiries", "Times that a held pull reached its deadline", &self.expired),
            ("hold_cancellations", "Held pulls whose caller went away", &self.cancelled),
            ("hold_refusals", "Pulls refused because too many were held", &self.refused),
            ("sweep_woken_pulls", "Lost wake-ups that the sweep made up for", &self.swept),
        ] {
            registry.register(name, help, counter.clone());
        }
        let help = "From this node's starting to apply a commit to a held pull's running again";
        self.commit_to_wake.register(registry, "commit_to_wake", help);
    }
}

/// A place among the node's held pulls.
pub(crate) struct Hold<'a> {
    service: &'a PullRequestHoldService,
    tab: &'a Tab,
    bytes: usize,
    tenant: Option<&'a Arc<Tenant>>,
    share: Option<Counted>,
    admitted: bool,
}

impl<'a> Hold<'a> {
    /// Counts the place against a user's share of the node's.
    pub(crate) fn count_against(&mut self, tenant: Option<&'a Arc<Tenant>>) {
        self.tenant = tenant;
    }

    /// Takes the place, unless it has been taken before.
    pub(crate) fn admit(&mut self) -> Result<()> {
        let PullRequestHoldService { held, capacity, refused, .. } = self.service;
        if self.admitted {
            return Ok(());
        }
        let share = self.tenant.map(|tenant| tenant.hold(*capacity));
        let taken = match usize::try_from(held.inc()).is_ok_and(|others| others >= *capacity) {
            true => Err(format!("this node already holds its limit of {capacity} pulls")),
            false if matches!(share, Some(None)) => Err(format!(
                "the user already has its share of the {capacity} pulls that this node holds"
            )),
            false => self.tab.hold(self.bytes).map_err(|full| full.to_string()),
        };
        if let Err(fault) = taken {
            held.dec();
            refused.inc();
            return Err(Code::TooManyHolds.because(fault));
        }
        (self.admitted, self.share) = (true, share.flatten());
        Ok(())
    }

    /// Registers for a wake-up once the queue has `offset`. Look at the queue again before waiting.
    pub(crate) fn park(&mut self, key: HoldKey, offset: Offset) -> Result<Parked<'a>> {
        self.admit()?;
        let (service, (wake, woken)) = (self.service, oneshot::channel());
        let ticket = (offset, service.next_ticket.fetch_add(1, Ordering::Relaxed));
        service.parked.entry(key).or_default().insert(ticket, wake);
        Ok(Parked { service, key, ticket, woken, asleep: false })
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.service.held.dec_by(self.admitted.into());
    }
}

pub(crate) struct Parked<'a> {
    service: &'a PullRequestHoldService,
    key: HoldKey,
    ticket: Ticket,
    woken: oneshot::Receiver<CommittedAt>,
    asleep: bool,
}

impl Parked<'_> {
    pub(crate) async fn woken_or(mut self, deadline: Instant) {
        self.asleep = true;
        match time::timeout_at(deadline, &mut self.woken).await {
            Ok(Ok(Some(committed_at))) => self.service.commit_to_wake.observe_since(committed_at),
            Ok(_) => {}
            Err(_) => _ = self.service.expired.inc(),
        }
        self.asleep = false;
    }
}

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        self.service.cancelled.inc_by(self.asleep.into());
        self.service.parked.remove_if_mut(&self.key, |_, waiting| {
            waiting.remove(&self.ticket);
            waiting.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: HoldKey = HoldKey::Queue(TopicId(1), QueueId(0));
    const SECOND: HoldKey = HoldKey::Queue(TopicId(1), QueueId(1));

    fn tab() -> crate::OpenTab {
        crate::Budget::new(1 << 20, 0).account().open_tab(0)
    }

    fn is_woken(parked: &mut Parked<'_>) -> bool {
        parked.woken.try_recv() != Err(oneshot::error::TryRecvError::Empty)
    }

    #[test]
    fn a_message_wakes_only_the_pulls_that_can_read_it() {
        let (service, tab) = (PullRequestHoldService::new(1), tab());
        let mut hold = service.hold(&tab, 0);
        let mut pulls = [(FIRST, 5), (FIRST, 5), (FIRST, 6), (SECOND, 5)]
            .map(|(key, at)| hold.park(key, Offset(at)).unwrap());
        service.notify(FIRST, Offset(6), None);
        assert_eq!(pulls.each_mut().map(is_woken), [true, true, false, false]);
    }

    #[test]
    fn a_dropped_pull_gives_back_its_place_and_leaves_nothing() {
        let (service, tab) = (PullRequestHoldService::new(1), tab());
        let mut hold = service.hold(&tab, 0);
        let parked = hold.park(FIRST, Offset(0)).unwrap();
        let refusal = service.hold(&tab, 0).admit().unwrap_err();
        assert_eq!(refusal.code, Code::TooManyHolds);
        drop((parked, hold));
        assert_eq!((service.held(), service.parked.len()), (0, 0));
    }

    #[test]
    fn the_sweep_counts_a_lost_wake_up_but_not_a_late_one() {
        let (service, tab) = (PullRequestHoldService::new(1), tab());
        let mut hold = service.hold(&tab, 0);
        let mut pulls = [FIRST, SECOND].map(|key| hold.park(key, Offset(0)).unwrap());
        assert_eq!(service.overdue(|_, _| Offset(0)), []);
        let overdue = service.overdue(|_, _| Offset(1));
        service.notify(SECOND, Offset(1), None);
        service.sweep(overdue);
        assert_eq!((pulls.each_mut().map(is_woken), service.swept.get()), ([true, true], 1));
    }
}
