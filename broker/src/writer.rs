//! Merges this node's writes into log entries.
//!
//! An idle writer proposes a command at once. While it has entries in flight, further commands gather, and go
//! out together when [`Pace`] says so: batches grow with the load. The sends of one topic keep their order.
//!
//! It refuses nothing. Requests wait for memory before they get here, and each write keeps its room until it is
//! answered, also when its caller has left.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use holdfast_model::{Message, Result, TopicName, limits};
use holdfast_queue::{
    command::{Command, Reply},
    entry::Draft,
};
use holdfast_raft::{ProposeError, Proposer, Replica};
use tokio::{
    sync::{mpsc, oneshot},
    time::{self, Instant},
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{
    Account, Lane, Room,
    budget::SIZES,
    error::{no_leader, of_write},
    pace::{Pace, Trip},
    stragglers,
};

/// Requests are merged up to this size, so that a small pull reads little. A larger request is never split.
const ENTRY_BYTES: usize = 256 << 10;
/// A caller whose command shares an entry with a more patient one stops waiting this long after its own deadline.
const LATE: Duration = Duration::from_millis(50);
/// What a command or a message is taken to occupy, besides a message's own bytes.
const OVERHEAD_BYTES: usize = 256;

pub(crate) type Replies = Vec<Result<Reply>>;

pub(crate) struct Writer {
    queue: mpsc::UnboundedSender<Write>,
    /// For the writes that bring no room of their own.
    account: Account,
    unanswered: TaskTracker,
    closed: CancellationToken,
}

struct Write {
    topic: Option<TopicName>,
    command: Command,
    messages: Vec<Message>,
    /// About what it adds to an entry.
    bytes: usize,
    deadline: Instant,
    caller: Caller,
}

struct Caller {
    reply: oneshot::Sender<Result<Reply>>,
    room: Room,
    _unanswered: TaskTrackerToken,
}

impl Writer {
    /// Large writes wait for the stragglers of `replica`.
    pub(crate) fn start(proposer: Proposer<Replies>, replica: Replica, account: Account) -> Self {
        let ((queue, writes), closed) = (mpsc::unbounded_channel(), CancellationToken::new());
        let log = Log { proposer, replica };
        tokio::spawn(closed.clone().run_until_cancelled_owned(merge_and_propose(writes, log)));
        Self { queue, account, unanswered: TaskTracker::new(), closed }
    }

    /// Stops, once every write that was taken has its answer or `deadline` has passed.
    pub(crate) async fn close(&self, deadline: Instant) {
        self.unanswered.close();
        _ = time::timeout_at(deadline, self.unanswered.wait()).await;
        self.closed.cancel();
    }

    /// Queues a command during the call. It is proposed whether or not the future is awaited.
    pub(crate) fn submit(
        &self,
        command: Command,
        deadline: Instant,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        let bytes =
            postcard::serialize_with_flavor(&command, postcard::ser_flavors::Size::default());
        let bytes = bytes.expect("a command is plain data");
        self.enqueue(None, command, Vec::new(), bytes, None, deadline)
    }

    /// [`submit`](Self::submit), for a command that stores messages.
    pub(crate) fn submit_with_messages(
        &self,
        topic: TopicName,
        command: Command,
        messages: Vec<Message>,
        room: Option<Room>,
        deadline: Instant,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        // The command carries a hash of each key.
        let bytes = messages.iter().map(|it| it.size() + 16 + 10 * it.keys.len()).sum();
        self.enqueue(Some(topic), command, messages, bytes, room, deadline)
    }

    fn enqueue(
        &self,
        topic: Option<TopicName>,
        command: Command,
        messages: Vec<Message>,
        bytes: usize,
        room: Option<Room>,
        deadline: Instant,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        let weight = bytes + OVERHEAD_BYTES * (1 + messages.len());
        let room = room.unwrap_or_else(|| self.account.charge(Lane::Connections, weight));
        let (reply, replied) = oneshot::channel();
        let caller = Caller { reply, room, _unanswered: self.unanswered.token() };
        let write = Write { topic, command, messages, bytes, deadline, caller };
        let queued = self.queue.send(write).map_err(|_| no_leader());
        async move {
            queued?;
            match time::timeout_at(deadline + LATE, replied).await {
                Ok(Ok(reply)) => reply,
                Ok(Err(_)) | Err(_) => Err(of_write(ProposeError::OutcomeUnknown)),
            }
        }
    }
}

struct Log {
    proposer: Proposer<Replies>,
    replica: Replica,
}

/// An entry in the making, and who waits for it.
struct Batch {
    draft: Draft,
    callers: Vec<Caller>,
    bytes: usize,
    deadline: Instant,
}

impl Batch {
    fn has_room_for(&self, write: &Write) -> bool {
        self.bytes + write.bytes <= ENTRY_BYTES
            && self.draft.messages.len() + write.messages.len() <= limits::REQUEST_MESSAGES
    }

    fn propose(self, log: &Log, pace: &mut Pace) -> impl Future<Output = Trip> + use<> {
        let trip = pace.depart(self.callers.len(), Instant::now());
        let (replies, callers) =
            (log.proposer.propose(self.draft.encode(), self.deadline), self.callers);
        let mut if_large = (self.bytes > SIZES[1]).then(|| log.replica.clone());
        async move {
            let mut replies = replies.await.map(Vec::into_iter);
            for caller in callers {
                _ = caller.reply.send(match &mut replies {
                    Ok(replies) => replies.next().expect("apply answers every command"),
                    Err(error) => Err(of_write(*error)),
                });
                // A large entry is one request.
                if let Some(replica) = if_large.take() {
                    tokio::spawn(async move {
                        stragglers::let_them_catch_up(&replica).await;
                        drop(caller.room);
                    });
                }
            }
            trip
        }
    }
}

/// The batches that are gathering: one for each topic, and one for all other commands.
#[derive(Default)]
struct Gathering {
    batches: HashMap<Option<TopicName>, Batch>,
    callers: usize,
    since: Option<Instant>,
}

impl Gathering {
    /// Returns the batches that are full, in order.
    fn add(&mut self, write: Write) -> impl Iterator<Item = Batch> + use<> {
        self.since.get_or_insert_with(Instant::now);
        let (mut batch, full) = match self.batches.remove(&write.topic) {
            Some(batch) if batch.has_room_for(&write) => (batch, None),
            full => {
                let draft = Draft { topic: write.topic.clone(), ..Draft::default() };
                (Batch { draft, callers: Vec::new(), bytes: 0, deadline: write.deadline }, full)
            }
        };
        batch.draft.commands.push(write.command);
        batch.draft.messages.extend(write.messages);
        batch.callers.push(write.caller);
        batch.bytes += write.bytes;
        batch.deadline = batch.deadline.max(write.deadline);
        // Half an entry is worth its own trip.
        let large = match batch.bytes >= ENTRY_BYTES / 2 {
            true => Some(batch),
            false => self.batches.insert(write.topic, batch),
        };
        self.callers += 1;
        self.callers -= full.iter().chain(&large).map(|batch| batch.callers.len()).sum::<usize>();
        self.since.take_if(|_| self.callers == 0);
        full.into_iter().chain(large)
    }

    fn departure(&self, pace: &Pace) -> Option<Instant> {
        self.since.map(|since| pace.departure(self.callers, since))
    }

    fn take(&mut self) -> impl Iterator<Item = Batch> {
        (self.callers, self.since) = (0, None);
        self.batches.drain().map(|(_, batch)| batch)
    }
}

async fn merge_and_propose(mut writes: mpsc::UnboundedReceiver<Write>, log: Log) {
    let (mut gathering, mut pace) = (Gathering::default(), Pace::default());
    let (mut in_flight, mut arrived) = (FuturesUnordered::new(), Vec::new());
    loop {
        let departure = gathering.departure(&pace);
        tokio::select! {
            received = writes.recv_many(&mut arrived, 1024) => if received == 0 { return },
            Some(trip) = in_flight.next() => pace.arrive(trip, gathering.callers, Instant::now()),
            () = time::sleep_until(departure.unwrap_or_else(Instant::now)), if departure.is_some() => {}
        }
        for write in arrived.drain(..) {
            in_flight.extend(gathering.add(write).map(|batch| batch.propose(&log, &mut pace)));
        }
        if gathering.departure(&pace).is_some_and(|due| due <= Instant::now()) {
            in_flight.extend(gathering.take().map(|batch| batch.propose(&log, &mut pace)));
        }
    }
}
