//! Sending, and recalling what is not yet due.

use std::time::{Duration, Instant};

use holdfast_model::{
    Code, Error, Message, Need, Outcome, Outgoing, RecallHandle, Repeats, Result, Sent, Sequence,
    TopicName, TransactionId, Visibility, limits, text_hash,
};
use holdfast_queue::{
    command::{Command, Failure, Parcel, Release, Route, Send, expect_reply},
    missing::check_queue,
    tables::{HalfRow, Placed, Placement},
    view::View,
};
use holdfast_raft::Disks;
use serde::{Deserialize, Serialize};
use tokio::time;

use super::Local;
use crate::session::quotas::{Pass, REFUSAL_DELAY, Standing};
use crate::{Room, error::no_leader};

const DEFAULT_FIRST_CHECK: Duration = Duration::from_secs(6);

/// Messages for one topic, stored all or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendRequest {
    /// Created if it is missing, unless the node is set not to.
    pub topic: TopicName,
    /// At least one.
    pub messages: Vec<Outgoing>,
    /// Makes a repeat of the whole request safe.
    pub sequence: Option<Sequence>,
    /// The queues of the topic, should this send create it.
    pub default_queues: u32,
    /// Which of the messages count as stored already.
    pub repeats: Repeats,
}

/// What the view has to say about a send that is permitted.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    standing: Standing,
    may_create: bool,
    /// A derived id could be that of a message which was copied into the topic.
    makes_ids: bool,
}

impl SendRequest {
    /// A plain send.
    pub fn new(topic: TopicName, messages: Vec<Outgoing>) -> Self {
        Self {
            topic,
            messages,
            sequence: None,
            default_queues: limits::DEFAULT_QUEUES,
            repeats: Repeats::ById,
        }
    }

    /// What can be checked without a shard, before a topic is created for it or it is split.
    pub(crate) fn check(&self, queues: u32, now_ms: u64) -> Result<()> {
        self.check_sizes()?;
        let check = |Outgoing { message, queue, visibility }: &Outgoing| {
            message.check()?;
            queue.map_or(Ok(()), |queue| check_queue(&self.topic, queues, queue))?;
            let Release::AtMs(due_ms) = release(visibility)? else { return Ok(()) };
            limits::check_duration(
                "the delay",
                Duration::from_millis(due_ms.saturating_sub(now_ms)),
                limits::DELAY,
            )
            .map(drop)
        };
        self.messages
            .iter()
            .enumerate()
            .try_for_each(|(n, it)| check(it).map_err(|error| self.numbered(n, error)))
    }

    fn check_sizes(&self) -> Result<()> {
        let messages = &self.messages;
        limits::check_size("the number of messages", messages.len(), limits::REQUEST_MESSAGES)?;
        let bytes = messages.iter().map(|outgoing| outgoing.message.size()).sum();
        limits::check_size("the request's size in bytes", bytes, limits::REQUEST_BYTES)?;
        let values =
            |Outgoing { message, .. }: &Outgoing| message.keys.len() + message.properties.len();
        let what = "the number of keys and properties in the request";
        limits::check_size(what, messages.iter().map(values).sum(), limits::REQUEST_VALUES)?;
        Ok(())
    }

    fn numbered(&self, position: usize, error: Error) -> Error {
        match self.messages.len() {
            1 => error,
            _ => error.code.because(format_args!("message {position}: {error}")),
        }
    }
}

impl Local<'_> {
    pub(crate) async fn store(&self, request: &SendRequest) -> Result<Vec<Sent>> {
        let terms = self.confirmed(|view| self.terms_in(view, request)).await?;
        self.submit_send(request.clone(), terms, None).await
    }

    /// Without a barrier, so an error is not the last word.
    pub(crate) fn terms(&self, request: &SendRequest) -> Result<Terms> {
        self.terms_in(&self.shard.view(), request)
    }

    fn terms_in(&self, view: &View, request: &SendRequest) -> Result<Terms> {
        if !self.shard.is_serving() {
            return Err(no_leader());
        }
        let metadata = self.metadata();
        self.permit_sending(&metadata, request)?;
        let topic = view.topics.get(&request.topic);
        let may_create =
            topic.is_none() && request.topic.owner().is_none() && self.shard.id.is_none();
        let makes_ids = topic.is_some_and(|topic| topic.has_foreign_ids);
        Ok(Terms { standing: self.standing(&metadata, view), may_create, makes_ids })
    }

    /// The request takes its place in the log's order during this call.
    pub(crate) fn submit_send(
        &self,
        mut request: SendRequest,
        terms: Terms,
        room: Option<Room>,
    ) -> impl Future<Output = Result<Vec<Sent>>> + use<> {
        if terms.makes_ids {
            make_ids(&mut request);
        }
        let (arrived, latency) = (Instant::now(), self.commons().metrics.sends.clone());
        let submitted = self.describe(&request).and_then(|send| {
            let messages: Vec<Message> =
                request.messages.into_iter().map(|outgoing| outgoing.message).collect();
            let bytes: u64 = send.parcels.iter().map(|parcel| parcel.bytes).sum();
            let pass = self.admit_send((&self.shard, terms.standing), messages.len(), bytes)?;
            let ids: Vec<String> = messages.iter().map(|message| message.id.clone()).collect();
            let activity = &self.caller.connection.activity;
            activity.notes().count_sent(&request.topic, messages.len(), bytes);
            let mut send = Command::Send(send);
            if request.topic.owner().is_some() {
                send = Command::Copies(messages.iter().map(failure).collect(), Box::new(send));
            }
            // The name would cost more than a small message does, and only a copy's is shown.
            let name = request.topic.owner().and_then(|_| self.member_name());
            let send = self.paid(self.traced_as(name, None, send), pass.toll);
            let send = if terms.may_create { self.audited(send) } else { send };
            let writer = &self.shard.writer;
            Ok((
                ids,
                pass,
                writer.submit_with_messages(request.topic, send, messages, room, self.deadline()),
            ))
        });
        async move {
            if submitted.as_ref().is_err_and(|error| error.code == Code::RateLimited) {
                Box::pin(time::sleep(REFUSAL_DELAY)).await;
            }
            let (ids, Pass { in_flight, ack_at, .. }, reply) = submitted?;
            let placements = expect_reply!(reply.await?, Placed);
            drop(in_flight);
            latency.observe_since(arrived);
            if let Some(ack_at) = ack_at {
                Box::pin(time::sleep_until(ack_at)).await;
            }
            Ok(ids.into_iter().zip(placements).map(|(id, placement)| sent(id, placement)).collect())
        }
    }

    /// Checks a request whole, and describes it for apply.
    pub(crate) fn describe(&self, request: &SendRequest) -> Result<Send> {
        let SendRequest { topic, messages, sequence, default_queues, repeats } = request;
        check_disks(self.shard.replica.disks())?;
        self.shard.ageing.check_room_in(topic)?;
        request.check_sizes()?;
        let parcels = messages
            .iter()
            .enumerate()
            .map(|(n, outgoing)| parcel(outgoing).map_err(|e| request.numbered(n, e)));
        let create_with = match topic.owner() {
            _ if self.shard.id.is_some() => None,
            Some(_) => Some(1),
            None => self
                .commons()
                .config
                .auto_create_topics
                .then_some((*default_queues).clamp(1, limits::QUEUES)),
        };
        Ok(Send {
            create_with,
            sequence: *sequence,
            repeats: *repeats,
            parcels: parcels.collect::<Result<_>>()?,
        })
    }

    pub(crate) async fn recall(&self, topic: &TopicName, handle: RecallHandle) -> Result<String> {
        self.current(|_| self.permit(Need::PRODUCE.on(topic))).await?;
        let recalled =
            self.shard.read_message(handle.locator).await?.filter(|(sent_to, _)| sent_to == topic);
        let id = recalled.map(|(_, message)| message.id).unwrap_or_default();
        let recall = Command::Recall { topic: topic.clone(), handle, id };
        Ok(expect_reply!(self.submit(recall).await?, Recalled))
    }
}

fn check_disks(disks: Disks) -> Result<()> {
    match disks {
        Disks::Roomy => Ok(()),
        Disks::InDoubt => Err(Code::Unavailable
            .because("a node's disk is nearly full, and others are taking over; try again")),
        Disks::Full => Err(Code::DiskFull
            .because("the cluster's disks are nearly full: free space or shorten retention")),
    }
}

/// A repeat of a numbered request gets the same ones.
fn make_ids(SendRequest { messages, sequence, .. }: &mut SendRequest) {
    let Sequence { producer, epoch, number } = sequence.unwrap_or_else(|| Sequence {
        producer: rand::random(),
        epoch: rand::random(),
        number: 0,
    });
    for (position, Outgoing { message, .. }) in messages.iter_mut().enumerate() {
        if message.id.is_empty() {
            message.id = format!("{producer:016X}{epoch:08X}{number:04X}{position:04X}");
        }
    }
}

pub(crate) fn failure(copy: &Message) -> Option<Failure> {
    let (topic, locator) = copy.retry_topic().zip(copy.first_failed())?;
    Some(Failure { topic, locator, attempts: copy.redeliveries })
}

fn parcel(outgoing: &Outgoing) -> Result<Parcel> {
    let Outgoing { message, queue, visibility } = outgoing;
    message.check()?;
    let route = match queue {
        Some(queue) => Route::Queue(*queue),
        None if message.order_key.is_empty() => {
            message.priority().map_or(Route::NextInTurn, Route::Priority)
        }
        None => Route::KeyHash(text_hash(&message.order_key)),
    };
    let release = release(visibility)?;
    Ok(Parcel {
        route,
        release,
        bytes: message.size() as u64,
        fingerprint: (!message.id.is_empty())
            .then(|| (text_hash(&message.id), content_hash(message))),
        key_hashes: message.keys.iter().map(|key| text_hash(key)).collect(),
    })
}

fn release(visibility: &Visibility) -> Result<Release> {
    Ok(match visibility {
        Visibility::Now | Visibility::After(Duration::ZERO) => Release::Now,
        Visibility::After(delay) => {
            Release::AfterMs(limits::check_duration("the delay", *delay, limits::DELAY)?)
        }
        Visibility::At(time_ms) => Release::AtMs(*time_ms),
        Visibility::OnCommit { producer_group, first_check } => {
            limits::check_size(
                "the producer group's length",
                producer_group.len(),
                limits::LABEL_BYTES,
            )?;
            let (wait, lifetime) =
                (first_check.unwrap_or(DEFAULT_FIRST_CHECK), HalfRow::LIFETIME_MS);
            let first_check_ms =
                limits::check_duration("the first check", wait, Duration::from_millis(lifetime))?;
            Release::OnCommit { producer_group: producer_group.as_str().into(), first_check_ms }
        }
    })
}

fn content_hash(message: &Message) -> u64 {
    let described = (
        &message.tag,
        &message.keys,
        &message.properties,
        &message.order_key,
        message.redeliveries,
    );
    let seed = xxhash_rust::xxh3::xxh3_64(
        &postcard::to_stdvec(&described).expect("a message is plain data"),
    );
    xxhash_rust::xxh3::xxh3_64_with_seed(&message.body, seed)
}

fn sent(id: String, (Placement { locator, queue, state }, duplicate): (Placement, bool)) -> Sent {
    let outcome = match state {
        Placed::Queued(offset) => Outcome::Queued(offset),
        Placed::DueAt(due_ms) => Outcome::Delayed(RecallHandle { due_ms, locator }),
        Placed::Half => Outcome::Half(TransactionId(locator)),
    };
    let id = if id.is_empty() { locator.message_id() } else { id };
    Sent { id, queue, locator, outcome, duplicate }
}
