//! Sends to one topic: batched, pipelined, in order, and stored once however often they are retried.
//!
//! Senders append to the newest [`batch`] under a lock. One task, the [`driver`], moves batches into
//! the [`window`] of numbered requests and onto a `SendStream`. Nothing waits for a batch to fill: it
//! grows only while earlier ones are in flight.

mod batch;
mod driver;
mod window;

use std::{collections::VecDeque, sync::Arc};

use holdfast_model::limits;
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::batch::Pending;
use self::batch::{Batch, Claim};
use crate::{
    Client, Code, Error, Message, Result, SendResult,
    call::rpc,
    proto::{self, MAX_VALUES, OutgoingMessage, RecallRequest},
};

/// Senders wait once this much is unanswered.
const BUFFER_BYTES: u32 = 32 << 20;
/// Counted for each message on top of its encoding, so that empty ones are bounded too.
const MESSAGE_OVERHEAD_BYTES: usize = 64;

/// Sends messages to one topic. Clones are cheap, and share one order and one pipeline.
///
/// Messages are stored in the order in which they were queued. One that fails does not hold up
/// those behind it. Dropping the last clone lets the queued messages finish in the background.
#[derive(Clone, Debug)]
pub struct Producer {
    outbox: Arc<Outbox>,
    _last_clone: Arc<DropGuard>,
}

/// What senders and the driver share.
#[derive(Debug)]
struct Outbox {
    client: Client,
    topic: String,
    batches: Mutex<VecDeque<Batch>>,
    /// Signalled for each new batch, not for each message.
    new_batch: Notify,
    buffer: Arc<Semaphore>,
    closed: CancellationToken,
}

impl Client {
    /// A producer for a topic. Keep it and share it: each has its own stream.
    pub fn producer(&self, topic: &str) -> Producer {
        let outbox = Arc::new(Outbox {
            client: self.clone(),
            topic: topic.into(),
            batches: Mutex::default(),
            new_batch: Notify::new(),
            buffer: Arc::new(Semaphore::new(BUFFER_BYTES as usize)),
            closed: CancellationToken::new(),
        });
        tokio::spawn(driver::run(outbox.clone()));
        Producer { _last_clone: Arc::new(outbox.closed.clone().drop_guard()), outbox }
    }

    /// Cancels a delayed message that is not yet due, and returns its id. Safe to repeat.
    pub async fn recall(&self, topic: &str, recall_handle: &str) -> Result<String> {
        let request = RecallRequest { topic: topic.into(), recall_handle: recall_handle.into() };
        Ok(rpc!(self, Idempotent, messaging.recall(request))?.id)
    }
}

impl Producer {
    /// Sends a message, and returns once it is fsynced on a quorum.
    pub async fn send(&self, message: Message) -> Result<SendResult> {
        self.enqueue(message).await.await
    }

    /// Queues a message, waiting only while 32 MiB are unanswered. Await the result for its outcome.
    /// This is the way to keep many messages in flight from one task.
    pub async fn enqueue(&self, message: Message) -> Pending {
        Pending(self.append([message.0]).await)
    }

    /// Stores all of these messages or none: at most 16,384, and 16 MiB.
    pub async fn send_all(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<SendResult>> {
        let messages: Vec<_> = messages.into_iter().map(|message| message.0).collect();
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        self.append(messages).await.all().await
    }

    /// Waits until every message queued so far has its outcome.
    pub async fn flush(&self) {
        let _ = self.outbox.buffer.acquire_many(BUFFER_BYTES).await;
    }

    async fn append(
        &self,
        messages: impl AsRef<[OutgoingMessage]> + IntoIterator<Item = OutgoingMessage>,
    ) -> Claim {
        let cost = match cost(messages.as_ref()) {
            Ok(cost) => cost,
            Err(error) => return Claim::failed(error),
        };
        let room =
            self.outbox.buffer.clone().acquire_many_owned(cost).await.expect("it is never closed");
        let mut batches = self.outbox.batches.lock();
        if !batches.back().is_some_and(|batch| batch.has_room_for(&room)) {
            batches.push_back(Batch::new(tokio::time::Instant::now() + self.outbox.client.timeout));
            self.outbox.new_batch.notify_one();
        }
        batches.back_mut().expect("one was just added").add(messages, room)
    }
}

/// How much of the buffer these messages take, if they fit in one request.
fn cost(messages: &[OutgoingMessage]) -> Result<u32> {
    let (count, bytes) =
        (messages.len(), messages.iter().map(OutgoingMessage::encoded_len).sum::<usize>());
    if count > limits::REQUEST_MESSAGES || bytes > limits::REQUEST_BYTES {
        let limit =
            format!("the limits are {} and {}", limits::REQUEST_MESSAGES, limits::REQUEST_BYTES);
        return Err(Error::new(
            Code::TooLarge,
            format!("the request has {count} messages and {bytes} bytes; {limit}"),
        ));
    }
    // A node would end the whole stream over this, and leave the sends behind it in doubt.
    let values: usize = messages.iter().flat_map(|it| &it.message).map(count_values).sum();
    if values > MAX_VALUES {
        let fault = format!("the request has {values} fields, keys and properties");
        return Err(Error::new(Code::TooLarge, format!("{fault}; the limit is {MAX_VALUES}")));
    }
    Ok(u32::try_from(bytes + count * MESSAGE_OVERHEAD_BYTES).expect("both are bounded above"))
}

fn count_values(message: &proto::Message) -> usize {
    let proto::Message { id, body, tag, keys, properties, order_key, .. } = message;
    let lengths = [id.len(), body.len(), tag.len(), order_key.len()];
    lengths.into_iter().filter(|length| *length > 0).count() + keys.len() + properties.len()
}
