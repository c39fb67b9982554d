//! Sending, and recalling what is not yet due.

use std::time::{Duration, Instant};

use futures::future::Either;
use holdfast_model::{
    Code, Error, Message, Need, Outcome, Outgoing, RecallHandle, Repeats, Result, Sent, Sequence,
    TopicName, TransactionId, Visibility, limits, text_hash,
};
use holdfast_queue::{
    command::{Command, Failure, Parcel, Release, Route, Send, expect_reply},
    tables::{HalfRow, Placed, Placement},
    view::View,
};
use tokio::time;

use super::{
    Session,
    quotas::{Pass, REFUSAL_DELAY, Standing},
};

const DEFAULT_FIRST_CHECK: Duration = Duration::from_secs(6);

/// Messages for one topic, stored all or not at all.
#[derive(Clone, Debug)]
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
struct Terms {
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
}

impl Session {
    /// Stores messages, and returns once they are fsynced on a quorum.
    ///
    /// The request takes its place in the log's order during this call, before the future is polled, so a
    /// connection can pipeline its sends.
    pub fn send(
        &self,
        request: SendRequest,
    ) -> impl Future<Output = Result<Vec<Sent>>> + std::marker::Send + use<> {
        let terms = self.terms(&self.shard.view(), &request);
        if let Ok(terms) = terms {
            return Either::Left(self.submit_send(request, terms));
        }
        let session = self.clone();
        Either::Right(Box::pin(async move {
            let terms = session.confirmed(|view| session.terms(view, &request)).await?;
            session.submit_send(request, terms).await
        }))
    }

    fn terms(&self, view: &View, request: &SendRequest) -> Result<Terms> {
        match self.permit(view, Need::PRODUCE.on(&request.topic)) {
            Err(error)
                if error.code == Code::Forbidden && self.hands_back_its_own(view, request) => {}
            permitted => permitted?,
        }
        self.check_origins(view, request)?;
        let topic = view.topics.get(&request.topic);
        let may_create = topic.is_none() && request.topic.owner().is_none();
        let makes_ids = topic.is_some_and(|topic| topic.has_foreign_ids);
        Ok(Terms { standing: self.standing(view), may_create, makes_ids })
    }

    /// A copy counts as data of the topic that it names, so its sender could not take back one that names a foreign topic.
    pub(super) fn check_origins(
        &self,
        view: &View,
        SendRequest { topic, messages, .. }: &SendRequest,
    ) -> Result<()> {
        if topic.owner().is_none() {
            return Ok(());
        }
        let mut origins = messages.iter().filter_map(|copy| copy.message.retry_topic());
        match origins.find(|origin| !self.may_read_copy(view, topic, origin)) {
            Some(_) => {
                Err(Code::Forbidden
                    .because("RETRY_TOPIC names a topic that the user may not consume"))
            }
            None => Ok(()),
        }
    }

    /// Whether these are copies for a group's own topic, of messages that the caller consumes in that group.
    fn hands_back_its_own(
        &self,
        view: &View,
        SendRequest { topic, messages, .. }: &SendRequest,
    ) -> bool {
        let Some(group) = topic.owner() else { return false };
        let is_own = |origin: TopicName| {
            origin.owner().is_none()
                && view.contact(&group, &origin).is_some()
                && self.has_right(view, Need::CONSUME.on(&origin).within(&group)).is_ok()
        };
        messages.iter().all(|copy| copy.message.retry_topic().is_some_and(is_own))
    }

    fn submit_send(
        &self,
        mut request: SendRequest,
        terms: Terms,
    ) -> impl Future<Output = Result<Vec<Sent>>> + use<> {
        if terms.makes_ids {
            make_ids(&mut request);
        }
        let (arrived, latency) = (Instant::now(), self.shard.metrics.sends.clone());
        let submitted = self.describe(&request).and_then(|send| {
            let messages: Vec<Message> =
                request.messages.into_iter().map(|outgoing| outgoing.message).collect();
            let bytes: u64 = send.parcels.iter().map(|parcel| parcel.bytes).sum();
            let pass = self.admit_send(terms.standing, messages.len(), bytes)?;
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
            let (writer, room) = (&self.shard.writer, self.tab.hand_over());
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
    pub(super) fn describe(&self, request: &SendRequest) -> Result<Send> {
        let SendRequest { topic, messages, sequence, default_queues, repeats } = request;
        if self.shard.replica.disk_full() {
            return Err(Code::DiskFull
                .because("the cluster's disks are nearly full: free space or shorten retention"));
        }
        self.shard.ageing.check_room_in(topic)?;
        if messages.is_empty() {
            return Err(Code::InvalidArgument.because("a send needs at least one message"));
        }
        limits::check_size("the number of messages", messages.len(), limits::REQUEST_MESSAGES)?;
        let bytes = messages.iter().map(|outgoing| outgoing.message.size()).sum();
        limits::check_size("the request's size in bytes", bytes, limits::REQUEST_BYTES)?;
        let values =
            |Outgoing { message, .. }: &Outgoing| message.keys.len() + message.properties.len();
        let what = "the number of keys and properties in the request";
        limits::check_size(what, messages.iter().map(values).sum(), limits::REQUEST_VALUES)?;
        let numbered = |position: usize, error: Error| match messages.len() {
            1 => error,
            _ => error.code.because(format_args!("message {position}: {error}")),
        };
        let parcels = messages
            .iter()
            .enumerate()
            .map(|(n, outgoing)| parcel(outgoing).map_err(|e| numbered(n, e)));
        let create_with = match topic.owner() {
            Some(_) => Some(1),
            None => self
                .shard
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

    /// Cancels a delayed message that is not yet due, and returns its id. Safe to repeat for an hour.
    pub async fn recall(&self, topic: &TopicName, handle: RecallHandle) -> Result<String> {
        self.current(|view| self.permit(view, Need::PRODUCE.on(topic))).await?;
        let recalled =
            self.shard.read_message(handle.locator).await?.filter(|(sent_to, _)| sent_to == topic);
        let id = recalled.map(|(_, message)| message.id).unwrap_or_default();
        let recall = Command::Recall { topic: topic.clone(), handle, id };
        Ok(expect_reply!(self.submit(recall).await?, Recalled))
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

fn failure(copy: &Message) -> Option<Failure> {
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
    let release = match visibility {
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
    };
    Ok(Parcel {
        route,
        release,
        bytes: message.size() as u64,
        fingerprint: (!message.id.is_empty())
            .then(|| (text_hash(&message.id), content_hash(message))),
        key_hashes: message.keys.iter().map(|key| text_hash(key)).collect(),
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
