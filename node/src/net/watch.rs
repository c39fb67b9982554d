//! Drops the connections that keep memory and do nothing with it: readers that stall, and idle ones while there is
//! no room for new ones. One task looks at them all, so that no request needs a timer for this.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use holdfast_broker::{Account, Budget, Lane, Room, STEP_BYTES, STEP_TIME};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{self, Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;

use crate::metrics::Causes;

/// Time is counted in looks, so that a pause of this node is not held against its clients.
const LOOK: Duration = Duration::from_millis(250);
/// How long a client may read nothing at all, even if nobody needs the room.
const STALL: Duration = Duration::from_secs(30);
/// How many more requests a client may have answered while it reads nothing.
const UNSENT_HEADS: usize = 4096;
/// A connection that has just come, or been answered, is about to speak.
const LEAST_IDLE: Duration = Duration::from_millis(250);
/// How long a new connection waits for idle ones to be closed.
const DOOR_PATIENCE: Duration = Duration::from_secs(2);
const DOOR_RETRY: Duration = Duration::from_millis(10);

/// Watches all of a node's client connections.
pub(crate) struct Watcher {
    budget: Budget,
    dropped: Causes,
    watched: Mutex<Numbered<Watched>>,
    /// Connections take turns at waiting for room. It holds since when there has been none.
    door: tokio::sync::Mutex<Option<Instant>>,
    crowded: Notify,
}

struct Watched {
    watch: Arc<Watch>,
    idle: (Option<u64>, Instant),
}

struct Numbered<T> {
    next: u64,
    items: BTreeMap<u64, T>,
}

impl<T> Numbered<T> {
    fn new() -> Mutex<Self> {
        Mutex::new(Self { next: 0, items: BTreeMap::new() })
    }

    fn add(&mut self, item: T) -> u64 {
        self.next += 1;
        self.items.insert(self.next, item);
        self.next
    }
}

impl Watcher {
    pub(crate) fn new(budget: Budget, dropped: Causes) -> Arc<Self> {
        let (watched, door, crowded) = (Numbered::new(), None.into(), Notify::new());
        Arc::new(Self { budget, dropped, watched, door, crowded })
    }

    pub(super) fn account(&self) -> Account {
        self.budget.account()
    }

    /// Room for a connection, or for more of one, once idle ones have made way.
    pub(super) async fn room_for(&self, account: &Account, bytes: usize) -> Option<Room> {
        let mut full_since = self.door.lock().await;
        loop {
            if let Some(room) = account.connect(bytes) {
                *full_since = None;
                return Some(room);
            }
            self.crowded.notify_one();
            if full_since.get_or_insert_with(Instant::now).elapsed() >= DOOR_PATIENCE {
                self.dropped.get_or_create(&[("cause", "no_room")]).inc();
                return None;
            }
            time::sleep(DOOR_RETRY).await;
        }
    }

    /// Runs a connection until it ends, or is dropped.
    pub(super) async fn watch<F: Future>(
        &self,
        account: Account,
        serve: impl FnOnce(Arc<Watch>) -> F,
    ) -> Option<F::Output> {
        let dropped = CancellationToken::new();
        let (unread, unsent_heads) = (Numbered::new(), AtomicUsize::new(0));
        let watch = Arc::new(Watch { account, dropped: dropped.clone(), unread, unsent_heads });
        let watched = Watched { watch: watch.clone(), idle: (Some(0), Instant::now()) };
        let number = self.watched.lock().add(watched);
        let outcome = dropped.run_until_cancelled(Box::pin(serve(watch))).await;
        self.watched.lock().items.remove(&number);
        outcome
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut looks = time::interval(LOOK);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = looks.tick() => self.drop_stalled(),
                () = self.crowded.notified() => {}
            }
            self.drop_idle();
        }
    }

    fn drop_stalled(&self) {
        for Watched { watch, .. } in self.watched.lock().items.values() {
            let (mut slow, mut silent) = (Duration::ZERO, Duration::ZERO);
            for unread in watch.unread.lock().items.values_mut() {
                (slow, silent) = (slow.max(unread.slow), silent.max(unread.silent));
                (unread.slow, unread.silent) = (unread.slow + LOOK, unread.silent + LOOK);
            }
            let is_flooding = watch.unsent_heads.load(Relaxed) > UNSENT_HEADS;
            if is_flooding || silent >= STALL || slow >= STEP_TIME && watch.account.is_in_the_way()
            {
                self.drop_one(watch, "stalled");
            }
        }
    }

    /// Those that were used at most once go first, then the longest idle. The last few stay, since closing them
    /// would gain little.
    fn drop_idle(&self) {
        let (now, mut excess) = (Instant::now(), self.budget.crowding());
        let (mut watched, mut idle) = (self.watched.lock(), Vec::new());
        for Watched { watch, idle: (after, since) } in watched.items.values_mut() {
            let latest = watch.account.idle_after();
            if latest.is_none() || latest != *after {
                (*after, *since) = (latest, now);
            } else if watch.dropped.is_cancelled() {
                excess = excess.saturating_sub(watch.account.connection_bytes());
            } else if excess > 0 && now - *since >= LEAST_IDLE {
                idle.push(((latest > Some(1), *since), &**watch));
            }
        }
        idle.sort_by_key(|(rank, _)| *rank);
        let bytes: usize = idle.iter().map(|(_, watch)| watch.account.connection_bytes()).sum();
        excess = excess.min(bytes.saturating_sub(self.budget.usage(Lane::Connections).limit / 16));
        for (_, watch) in idle {
            if excess == 0 {
                return;
            }
            excess = excess.saturating_sub(watch.account.connection_bytes());
            self.drop_one(watch, "idle");
        }
    }

    fn drop_one(&self, watch: &Watch, cause: &'static str) {
        if !watch.dropped.is_cancelled() {
            self.dropped.get_or_create(&[("cause", cause)]).inc();
            watch.dropped.cancel();
        }
    }
}

/// What is known of one connection.
pub(super) struct Watch {
    pub(super) account: Account,
    pub(super) dropped: CancellationToken,
    unread: Mutex<Numbered<Progress>>,
    /// 0 unless the socket is full. Then one more than the replies that have been begun since.
    unsent_heads: AtomicUsize,
}

impl Watch {
    pub(super) fn set_socket_full(&self, is_full: bool) {
        _ = self.unsent_heads.fetch_update(Relaxed, Relaxed, |heads| {
            (is_full != (heads > 0)).then_some(is_full.into())
        });
    }

    /// HTTP/2 goes on taking requests while its socket is full, and queues the head of each reply.
    pub(super) fn count_head(&self) {
        _ = self
            .unsent_heads
            .fetch_update(Relaxed, Relaxed, |heads| (heads > 0).then_some(heads + 1));
    }
}

#[derive(Default)]
struct Progress {
    /// How long the present step has taken, and its bytes so far.
    slow: Duration,
    bytes: usize,
    /// How long nothing has been read.
    silent: Duration,
}

/// Something that waits for the client to read it, until this is dropped.
pub(super) struct Unread {
    watch: Arc<Watch>,
    number: u64,
}

impl Unread {
    pub(super) fn new(watch: &Arc<Watch>) -> Self {
        Self { number: watch.unread.lock().add(Progress::default()), watch: watch.clone() }
    }

    pub(super) fn count(&self, bytes: usize) {
        if let Some(progress) = self.watch.unread.lock().items.get_mut(&self.number) {
            (progress.bytes, progress.silent) = (progress.bytes + bytes, Duration::ZERO);
            if progress.bytes >= STEP_BYTES {
                *progress = Progress::default();
            }
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.watch.unread.lock().items.remove(&self.number);
    }
}
