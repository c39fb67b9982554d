//! The room of one request, on its way through the lanes.
//!
//! ```text
//! admit ─► upload ─► unpack ─┬► hand_over, to the writer ─────┬► answered ─► cover, for each part sent
//!                            └► hold ─► scratch, reply ───────┘
//! ```
//!
//! A request skips the steps that it has no need of. Each step that can wait is safe to cancel.

use std::{
    mem,
    ops::Deref,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{Account, Full, Lane, Payer, Room};

/// The size of a log entry is known only once it is read, so each read is counted as this.
const SCRATCH_BYTES: usize = 4 << 20;
/// Never refused, so that a node under load still shows its status and metrics.
const SHORT_LISTING_BYTES: usize = 64 << 10;

/// A request's handle on its room. Cheap to clone.
#[derive(Clone)]
pub struct Tab(Arc<Mutex<State>>);

struct State {
    payer: Payer,
    /// The bytes of the request's own state, of its body, and of what it was decoded to.
    own: usize,
    body: usize,
    decoded: usize,
    is_busy: bool,
    rooms: Rooms,
}

#[derive(Default)]
struct Rooms {
    /// For `own`. Without it, `write` covers that too.
    base: Option<Room>,
    hold: Option<Room>,
    pin: Option<Arc<Room>>,
    upload: Option<Room>,
    write: Option<Room>,
    reply: Option<Room>,
}

impl State {
    fn bytes(&self) -> usize {
        self.own + self.body + self.decoded
    }

    fn try_take(&self, lane: Lane, bytes: usize) -> Result<Room, Full> {
        self.payer.try_take(lane, bytes, bytes).ok_or_else(|| self.payer.budget().refuse(lane))
    }

    /// Room in `Holds` or `Waiting` for the request and its connection.
    fn try_pin(&self, lane: Lane, size: usize, bytes: usize) -> Option<(Room, Arc<Room>)> {
        let (payer, account) = (&self.payer, &self.payer.account);
        let pin = &mut account.0.pins.lock()[usize::from(lane == Lane::Waiting)];
        let connection = match pin.upgrade() {
            Some(taken) => taken,
            None => Arc::new(payer.try_take(lane, size, account.0.own_bytes.load(Relaxed))?),
        };
        *pin = Arc::downgrade(&connection);
        Some((payer.try_take(lane, size, bytes)?, connection))
    }

    /// Moves the request out of the way of writes, before it waits for a reply of `size`.
    fn step_aside(&mut self, size: usize) -> bool {
        if self.rooms.pin.is_none() {
            let Some((room, pin)) = self.try_pin(Lane::Waiting, size, self.bytes()) else {
                return false;
            };
            let reply = self.rooms.reply.take();
            self.rooms = Rooms { base: Some(room), pin: Some(pin), reply, ..Rooms::default() };
        }
        true
    }

    fn rest(&mut self) {
        if mem::take(&mut self.is_busy) {
            self.payer.account.0.busy.fetch_sub(1, Relaxed);
        }
    }
}

impl Tab {
    /// Counts what is taken from now on against this user's share too.
    pub(crate) fn belongs_to(&self, name: &str) {
        let payer = &mut self.0.lock().payer;
        let mut last = payer.account.0.last_user.lock();
        last.take_if(|last| last.name != name);
        let user = Arc::clone(last.get_or_insert_with(|| payer.budget().user(name)));
        drop(last);
        payer.user = Some(user);
    }

    /// Takes room for the request's own state, grown by `bytes`. It is in memory already, so this cannot wait.
    pub fn admit(&self, bytes: usize) -> Result<(), Full> {
        let mut state = self.0.lock();
        state.rooms.base = None;
        state.rooms.base = Some(state.try_take(Lane::Connections, state.own + bytes)?);
        state.own += bytes;
        Ok(())
    }

    /// Waits for room for a body of `bytes`. Meanwhile `buffered` of them may be in memory.
    pub async fn upload(&self, bytes: usize, buffered: usize) -> Result<(), Full> {
        let (payer, _waiting) = {
            let mut state = self.0.lock();
            (state.body, state.rooms.upload) = (bytes, None);
            state.rooms.upload = state.payer.try_take(Lane::Uploads, bytes, bytes);
            if state.rooms.upload.is_some() {
                return Ok(());
            }
            let waiting = state.try_pin(Lane::Waiting, bytes, state.own + buffered);
            (
                state.payer.clone(),
                waiting.ok_or_else(|| state.payer.budget().refuse(Lane::Waiting))?,
            )
        };
        let room = payer.take(Lane::Uploads, bytes).await?;
        self.0.lock().rooms.upload = Some(room);
        Ok(())
    }

    /// The body has turned out to have `bytes`.
    pub fn uploaded(&self, bytes: usize) {
        let mut state = self.0.lock();
        state.body = bytes;
        state.rooms.upload.iter_mut().for_each(|room| room.shrink_to(bytes));
    }

    /// Waits for room to work on the request, which is about to grow by `bytes` as it is decoded or expanded.
    pub async fn unpack(&self, bytes: usize) -> Result<(), Full> {
        let (payer, wanted) = {
            let mut state = self.0.lock();
            (state.decoded, state.rooms.write) = (state.decoded + bytes, None);
            let wanted = state.bytes() - if state.rooms.base.is_some() { state.own } else { 0 };
            state.rooms.write = state.payer.try_take(Lane::Writes, wanted, wanted);
            if state.rooms.write.is_some() {
                return Ok(());
            }
            (state.payer.clone(), wanted)
        };
        let room = payer.take(Lane::Writes, wanted).await?;
        self.0.lock().rooms.write = Some(room);
        Ok(())
    }

    /// It has grown by `bytes` less than [`unpack`](Self::unpack) was told.
    pub fn refund(&self, bytes: usize) {
        let mut state = self.0.lock();
        state.decoded -= bytes;
        let left = state.bytes();
        state.rooms.write.iter_mut().for_each(|room| room.shrink_to(left));
    }

    /// The room of a write, for whoever keeps its bytes even if the caller leaves.
    pub(crate) fn hand_over(&self) -> Option<Room> {
        let rooms = &mut self.0.lock().rooms;
        rooms.upload = None;
        rooms.write.take()
    }

    /// Takes a place among the requests that wait for messages, with `bytes` more that it keeps meanwhile.
    pub fn hold(&self, bytes: usize) -> Result<(), Full> {
        let mut state = self.0.lock();
        if state.rooms.hold.is_none() {
            let bytes = state.bytes() + bytes;
            let pinned = state.try_pin(Lane::Holds, 0, bytes);
            let (hold, pin) = pinned.ok_or_else(|| state.payer.budget().refuse(Lane::Holds))?;
            let base = Some(state.payer.charge(Lane::Connections, bytes));
            state.rooms = Rooms { base, hold: Some(hold), pin: Some(pin), ..Rooms::default() };
        }
        Ok(())
    }

    /// Waits for a turn at work that takes much memory for a moment.
    pub async fn scratch(&self) -> Result<Room, Full> {
        let payer = self.0.lock().payer.clone();
        payer.take(Lane::Scratch, SCRATCH_BYTES).await
    }

    /// [`scratch`](Self::scratch), for a request that reads and does not write.
    pub(crate) async fn scratch_to_read(&self) -> Result<Room, Full> {
        {
            let mut state = self.0.lock();
            if let Some(room) = state.payer.try_take(Lane::Scratch, 0, SCRATCH_BYTES) {
                return Ok(room);
            }
            // If it cannot, it keeps the room that it has, which holds up further requests of its kind.
            state.step_aside(0);
        }
        self.scratch().await
    }

    /// Has room for a reply of `bytes` in all, if that is free now. Otherwise it keeps what it had.
    pub(crate) fn try_reply(&self, bytes: usize) -> bool {
        let mut state = self.0.lock();
        let had = state.rooms.reply.as_ref().map_or(0, |room| room.bytes);
        let needed = state.payer.room(Lane::Replies.pools(bytes).start, bytes).bytes;
        if had >= needed {
            return true;
        }
        let pool = state.rooms.reply.take().map(|room| room.pool);
        let taken = state.payer.try_take(Lane::Replies, bytes, bytes);
        let has_room = taken.is_some();
        state.rooms.reply = taken.or_else(|| Some(state.payer.charge_to(pool?, had)));
        has_room
    }

    /// Waits for room for a reply of `bytes`. The caller must keep none of the reply meanwhile.
    pub(crate) async fn reply(&self, bytes: usize) -> Result<(), Full> {
        let payer = {
            let mut state = self.0.lock();
            state.rooms.reply = None;
            if !state.step_aside(bytes) {
                return Err(state.payer.budget().refuse(Lane::Waiting));
            }
            state.payer.clone()
        };
        let room = payer.take(Lane::Replies, bytes).await?;
        self.0.lock().rooms.reply = Some(room);
        Ok(())
    }

    /// Room for a finished reply of `bytes` to a request that changed nothing, and so may still be refused.
    pub fn listing(&self, bytes: usize) -> Result<(), Full> {
        let may_pass = bytes <= SHORT_LISTING_BYTES || self.0.lock().rooms.reply.is_some();
        if may_pass || self.try_reply(bytes) { Ok(()) } else { Err(self.refuse_reply()) }
    }

    pub(crate) fn refuse_reply(&self) -> Full {
        self.0.lock().payer.budget().refuse(Lane::Replies)
    }

    /// Gives back all that the reply does not need.
    pub fn answered(&self) {
        let rooms = &mut self.0.lock().rooms;
        (rooms.hold, rooms.pin, rooms.upload, rooms.write) = (None, None, None, None);
    }

    /// The room for `bytes` of the reply, which are in memory: out of what was taken for it, as far as that goes.
    pub fn cover(&self, bytes: usize) -> Room {
        let mut state = self.0.lock();
        let State { payer, rooms, .. } = &mut *state;
        let Some(taken) = rooms.reply.as_mut().filter(|taken| taken.bytes > 0) else {
            return payer.charge(Lane::Replies, bytes);
        };
        let part = payer.charge_to(taken.pool, bytes);
        taken.shrink_to(taken.bytes.saturating_sub(bytes));
        part
    }

    /// Room for `bytes` that outlast the request, and for the request itself, which they may keep alive.
    pub(crate) fn lasting(&self, bytes: usize) -> Result<Room, Full> {
        let state = self.0.lock();
        state.try_take(Lane::Connections, state.bytes() + bytes)
    }

    /// Room for `bytes` that the client will be sent unasked, if that is free now.
    pub(crate) fn try_notice(&self, bytes: usize) -> Option<Room> {
        self.0.lock().payer.try_take(Lane::Replies, bytes, bytes)
    }

    /// The request is a stream without an end, so it does not keep its connection from being idle.
    pub fn rest(&self) {
        self.0.lock().rest();
    }

    /// Whether its connection has room that others are waiting for.
    pub(super) fn is_in_the_way(&self) -> bool {
        self.0.lock().payer.account.is_in_the_way()
    }

    /// A tab of the same connection and user, for one request on a stream.
    pub fn open_another(&self, bytes: usize) -> OpenTab {
        let payer = self.0.lock().payer.clone();
        let tab = payer.account.open_tab(bytes);
        tab.0.0.lock().payer = payer;
        tab
    }
}

/// The front end's handle on a [`Tab`]. When it is dropped the room goes, whoever else still has the tab.
pub struct OpenTab(Tab);

impl OpenTab {
    pub(super) fn new(account: Account, own: usize) -> Self {
        account.0.busy.fetch_add(1, Relaxed);
        let (payer, rooms) = (account.payer(None), Rooms::default());
        let state = State { payer, own, body: 0, decoded: 0, is_busy: true, rooms };
        Self(Tab(Arc::new(Mutex::new(state))))
    }
}

impl Deref for OpenTab {
    type Target = Tab;

    fn deref(&self) -> &Tab {
        &self.0
    }
}

impl Drop for OpenTab {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.rest();
        state.rooms = Rooms::default();
    }
}
