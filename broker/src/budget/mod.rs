//! The memory that clients can make a node hold. It counts bytes, and knows nothing of what they are.
//!
//! The budget is split into [`Lane`]s. Each connection has an [`Account`], each request a [`Tab`], and what they
//! have taken is a [`Room`], which is free again when it is dropped. Invariants:
//! - **No deadlock.** Room is taken in the order of the lanes, so nobody waits for a lane while holding a later
//!   one, or more of the same. An empty pool takes a request of any size.
//! - **Small never waits behind large.** Each size has a pool and a line of its own. The smaller may borrow.
//! - **Nobody takes all.** A connection and a user each get a share of a pool, and queue for that share before
//!   they queue with everyone else.
//! - **Waiting is bounded,** in time, and in memory by a lane of its own.

mod arrival;
mod pool;
mod tab;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fmt,
    ops::Range,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::pool::{Pool, Raised};
pub use self::{
    arrival::{Arrival, STEP_BYTES, STEP_TIME, TooSlow},
    tab::{OpenTab, Tab},
};

/// How long a request waits for room before it is refused.
const PATIENCE: Duration = Duration::from_secs(15);
/// The most bytes of a small and of a medium request or reply.
pub(crate) const SIZES: [usize; 2] = [16 << 10, 512 << 10];
const POOLS: usize = 15;

/// What memory is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Connections, and the state of their open requests.
    Connections,
    /// The part of `Connections` that held pulls may tie up.
    Holds,
    /// Requests that wait for room in a later lane.
    Waiting,
    /// Request bodies, while they arrive.
    Uploads,
    /// Requests, from when they are decoded until they are stored.
    Writes,
    /// Replies, until their client has read them.
    Replies,
    /// Log entries that are being read from disk, and decompressors.
    Scratch,
}

impl Lane {
    /// In the order in which they are taken.
    pub const ALL: [Self; 7] = [
        Self::Connections,
        Self::Holds,
        Self::Waiting,
        Self::Uploads,
        Self::Writes,
        Self::Replies,
        Self::Scratch,
    ];

    /// The name in metrics and refusals.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Holds => "holds",
            Self::Waiting => "waiting",
            Self::Uploads => "uploads",
            Self::Writes => "writes",
            Self::Replies => "replies",
            Self::Scratch => "scratch",
        }
    }

    /// Its part of the budget, in 32nds, and its pools.
    fn layout(self) -> (usize, Range<usize>) {
        match self {
            Self::Connections => (14, 0..1),
            Self::Holds => (10, 1..2),
            Self::Waiting => (4, 2..5),
            Self::Uploads => (5, 5..8),
            Self::Writes => (3, 8..11),
            Self::Replies => (5, 11..14),
            Self::Scratch => (2, 14..POOLS),
        }
    }

    /// The pool for something of `size`, and then those that it may borrow from.
    fn pools(self, size: usize) -> Range<usize> {
        let (_, all) = self.layout();
        let smaller = SIZES.iter().filter(|most| size > **most).count();
        (all.start + smaller).min(all.end - 1)..all.end
    }
}

/// There was no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full {
    /// For what.
    pub lane: Lane,
    limit: usize,
}

impl fmt::Display for Full {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lane, kib) = (self.lane.as_str(), self.limit >> 10);
        write!(
            f,
            "this node's memory for {lane} ({kib} KiB of --memory), or the caller's share of it, is used up"
        )
    }
}

impl std::error::Error for Full {}

/// How one lane has fared.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Its size in bytes.
    pub limit: usize,
    /// The bytes that are taken.
    pub used: usize,
    /// How often something has had to wait.
    pub waits: u64,
    /// How often something was refused.
    pub refusals: u64,
}

type Pools = [Pool; POOLS];

/// One node's budget. Cheap to clone.
#[derive(Clone)]
pub struct Budget(Arc<Node>);

#[derive(Default)]
struct Node {
    limits: [usize; POOLS],
    pools: Pools,
    /// Those who wait for other connections, rather than for their own.
    queued: [AtomicUsize; POOLS],
    users: Mutex<HashMap<String, Weak<User>>>,
    waits: [AtomicU64; Lane::ALL.len()],
    refusals: [AtomicU64; Lane::ALL.len()],
}

struct User {
    name: String,
    pools: Pools,
}

impl Budget {
    /// Splits `bytes` among the lanes, and adds `more_for_holds`.
    pub fn new(bytes: usize, more_for_holds: usize) -> Self {
        let mut limits = [0; POOLS];
        for lane in Lane::ALL {
            let (parts, pools) = lane.layout();
            let whole = bytes / 32 * parts;
            match &mut limits[pools] {
                [small, medium, large] => {
                    (*small, *medium, *large) = (whole / 8, whole / 8, whole / 4 * 3);
                }
                single => single.fill(whole),
            }
        }
        limits[Lane::Holds.pools(0).start] += more_for_holds;
        limits[Lane::Connections.pools(0).start] += more_for_holds / 3 * 4;
        Self(Arc::new(Node { limits, ..Node::default() }))
    }

    /// An account for a new connection, which has nothing yet.
    pub fn account(&self) -> Account {
        let (pools, own_bytes, pins, last_user, tabs, busy) = Default::default();
        let budget = self.clone();
        Account(Arc::new(Connection { budget, pools, own_bytes, pins, last_user, tabs, busy }))
    }

    /// The figures of one lane.
    pub fn usage(&self, lane: Lane) -> Usage {
        let (_, pools) = lane.layout();
        Usage {
            limit: self.0.limits[pools.clone()].iter().sum(),
            used: self.0.pools[pools].iter().map(Pool::used).sum(),
            waits: self.0.waits[lane as usize].load(Relaxed),
            refusals: self.0.refusals[lane as usize].load(Relaxed),
        }
    }

    /// The bytes of idle connections that should be closed. The last eighth of the lane is for requests, so that
    /// those who are connected are served; closing begins just below it.
    pub fn crowding(&self) -> usize {
        let Usage { limit, used, .. } = self.usage(Lane::Connections);
        if used > limit / 32 * 27 { used - limit / 32 * 25 } else { 0 }
    }

    fn refuse(&self, lane: Lane) -> Full {
        self.0.refusals[lane as usize].fetch_add(1, Relaxed);
        Full { lane, limit: self.usage(lane).limit }
    }

    fn user(&self, name: &str) -> Arc<User> {
        let mut users = self.0.users.lock();
        users.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            if users.len() == users.capacity() {
                users.retain(|_, user| user.strong_count() > 0);
            }
            let user = Arc::new(User { name: name.to_owned(), pools: Pools::default() });
            users.insert(name.to_owned(), Arc::downgrade(&user));
            user
        })
    }
}

/// What one connection has of the budget. Cheap to clone.
#[derive(Clone)]
pub struct Account(Arc<Connection>);

struct Connection {
    budget: Budget,
    pools: Pools,
    /// What the connection itself costs.
    own_bytes: AtomicUsize,
    /// A request that is held, or waits, keeps its connection open. So the first of each kind pays for that too.
    pins: Mutex<[Weak<Room>; 2]>,
    last_user: Mutex<Option<Arc<User>>>,
    tabs: AtomicU64,
    /// The tabs that are open and not at rest.
    busy: AtomicUsize,
}

impl Account {
    /// Room for the connection itself. If there is none, close idle ones: see [`Budget::crowding`].
    pub fn connect(&self, bytes: usize) -> Option<Room> {
        let room = self.payer(None).try_take_from(Lane::Connections.pools(0).start, bytes, 7)?;
        self.0.own_bytes.fetch_add(bytes, Relaxed);
        Some(room)
    }

    /// Counts a buffer that the connection has already grown.
    pub fn grown(&self, bytes: usize) -> Room {
        self.0.own_bytes.fetch_add(bytes, Relaxed);
        self.charge(Lane::Connections, bytes)
    }

    /// Counts bytes that are already in memory, whether or not they fit.
    pub fn charge(&self, lane: Lane, bytes: usize) -> Room {
        self.payer(None).charge(lane, bytes)
    }

    /// A tab for a new request, whose own state takes about `bytes`. It has no room yet.
    pub fn open_tab(&self, bytes: usize) -> OpenTab {
        self.0.tabs.fetch_add(1, Relaxed);
        OpenTab::new(self.clone(), bytes)
    }

    /// What closing the connection would free in [`Lane::Connections`].
    pub fn connection_bytes(&self) -> usize {
        self.0.pools[Lane::Connections.pools(0).start].used()
    }

    /// How many requests it has had, unless one is under way.
    pub fn idle_after(&self) -> Option<u64> {
        let is_replying = self.0.pools[Lane::Replies.layout().1].iter().any(|pool| pool.used() > 0);
        (self.0.busy.load(Relaxed) == 0 && !is_replying).then(|| self.0.tabs.load(Relaxed))
    }

    /// Whether it has room that others are waiting for.
    pub fn is_in_the_way(&self) -> bool {
        let Connection { budget, pools, .. } = &*self.0;
        let is_wanted = |pool: usize| {
            budget.0.queued[pool].load(Relaxed) > 0
                || budget.0.pools[pool].used() > budget.0.limits[pool]
        };
        let mut of_requests = Lane::Uploads.layout().1.start..Lane::Replies.layout().1.end;
        budget.crowding() > 0 || of_requests.any(|pool| pools[pool].used() > 0 && is_wanted(pool))
    }

    fn payer(&self, user: Option<Arc<User>>) -> Payer {
        Payer { account: self.clone(), user }
    }
}

/// Whose shares a room counts against.
#[derive(Clone)]
struct Payer {
    account: Account,
    user: Option<Arc<User>>,
}

impl Payer {
    fn budget(&self) -> &Budget {
        &self.account.0.budget
    }

    /// The connection's share of a pool, the user's, and the whole, each with its limit.
    fn shares(&self, pool: usize) -> impl Iterator<Item = (&Pool, usize)> {
        let node = &self.budget().0;
        let limit = node.limits[pool];
        // One connection may carry all the pulls of an application.
        let own = if pool < Lane::Waiting.pools(0).start { limit / 4 * 3 } else { limit / 2 };
        let user = self.user.as_ref().map(|user| (&user.pools[pool], limit / 4 * 3));
        let connection = (&self.account.0.pools[pool], own);
        [Some(connection), user, Some((&node.pools[pool], limit))].into_iter().flatten()
    }

    /// Something huge counts as a little over half of its pool: it leaves room for others, but not for its like.
    fn room(&self, pool: usize, bytes: usize) -> Room {
        let bytes = bytes.min(self.budget().0.limits[pool] / 8 * 5);
        Room { payer: self.clone(), pool, bytes, shares: 0 }
    }

    fn charge(&self, lane: Lane, bytes: usize) -> Room {
        self.charge_to(lane.pools(bytes).start, bytes)
    }

    fn charge_to(&self, pool: usize, bytes: usize) -> Room {
        let mut room = self.room(pool, bytes);
        for (share, _) in self.shares(pool) {
            share.add(room.bytes);
            room.shares += 1;
        }
        room
    }

    /// `size` chooses the pool.
    fn try_take(&self, lane: Lane, size: usize, bytes: usize) -> Option<Room> {
        lane.pools(size).find_map(|pool| self.try_take_from(pool, bytes, 8))
    }

    /// The room, if it fits now within `eighths` of each limit.
    fn try_take_from(&self, pool: usize, bytes: usize, eighths: usize) -> Option<Room> {
        let mut room = self.room(pool, bytes);
        for (share, limit) in self.shares(pool) {
            share.try_take(room.bytes, limit / 8 * eighths).then_some(())?;
            room.shares += 1;
        }
        Some(room)
    }

    async fn take(&self, lane: Lane, bytes: usize) -> Result<Room, Full> {
        let (pool, node) = (lane.pools(bytes).start, &self.budget().0);
        if let Some(room) = self.try_take_from(pool, bytes, 8) {
            return Ok(room);
        }
        node.waits[lane as usize].fetch_add(1, Relaxed);
        let in_line = async {
            let (mut room, mut queued) = (self.room(pool, bytes), None);
            for (share, limit) in self.shares(pool) {
                share.take(room.bytes, limit).await;
                room.shares += 1;
                queued.get_or_insert_with(|| Raised::new(&node.queued[pool]));
            }
            room
        };
        // Boxed, so that the many requests that never wait do not carry room for it.
        Box::pin(timeout(PATIENCE, in_line)).await.map_err(|_| self.budget().refuse(lane))
    }
}

/// Bytes that are taken until this is dropped.
#[must_use]
pub struct Room {
    payer: Payer,
    pool: usize,
    bytes: usize,
    /// How many of the payer's shares count it so far.
    shares: usize,
}

impl Room {
    /// `bytes`, which keep this room taken until the last part of them is dropped.
    pub fn fill(self, bytes: Bytes) -> Bytes {
        struct Filled {
            bytes: Bytes,
            _room: Room,
        }
        impl AsRef<[u8]> for Filled {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Filled { bytes, _room: self })
    }

    fn shrink_to(&mut self, bytes: usize) {
        let spare = self.bytes.saturating_sub(bytes);
        self.payer.shares(self.pool).take(self.shares).for_each(|(share, _)| share.give(spare));
        self.bytes -= spare;
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
