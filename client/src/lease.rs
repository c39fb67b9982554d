//! Leased delivery: receive messages from any queue, then ack, nack, extend or release each.

use std::time::Duration;

use futures::future::BoxFuture;
use holdfast_model::{
    Receipt, abridged,
    limits::{DEFAULT_WAIT, STEP_TEXT_BYTES, millis},
};

use crate::{
    Client, Filter, Position, Result, StoredMessage,
    call::Effect,
    proto::{
        Delivery, ReceiveRequest, SettleRequest,
        settle_request::{Ack, Action, Extend, Nack, Release},
    },
};

/// A message that is hidden from the rest of its group until it is settled or its time is up.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Lease {
    /// The message.
    pub message: StoredMessage,
    /// What settles it. Valid on every node, until the message is delivered again.
    pub receipt: String,
    /// Which delivery of the message this is, from 1.
    pub attempt: u32,
}

/// A lease can be given wherever its receipt is asked for.
impl AsRef<str> for Lease {
    fn as_ref(&self) -> &str {
        &self.receipt
    }
}

impl From<Delivery> for Lease {
    fn from(Delivery { message, receipt, attempt }: Delivery) -> Self {
        Self { message: message.unwrap_or_default(), receipt, attempt }
    }
}

/// One receive, made by awaiting it. See [`Client::receive`].
#[derive(Clone, Debug)]
#[must_use = "a receive does nothing until it is awaited"]
pub struct Receive {
    client: Client,
    request: ReceiveRequest,
    wait: Duration,
}

impl Client {
    /// Leases messages of a topic to a group, and waits while there are none.
    pub fn receive(&self, group: &str, topic: &str) -> Receive {
        let request =
            ReceiveRequest { group: group.into(), topic: topic.into(), ..Default::default() };
        Receive { client: self.clone(), request, wait: DEFAULT_WAIT }
    }

    /// Finishes leased messages for good. Returns one result for each receipt, in order.
    pub async fn ack(
        &self,
        group: &str,
        receipts: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Result<()>>> {
        self.settle(group, owned(receipts), Action::Ack(Ack {})).await
    }

    /// Gives leased messages back, to be delivered again after `delay`, or else after the group's
    /// delay for their attempt. After the last attempt, a message becomes a dead letter.
    pub async fn nack(
        &self,
        group: &str,
        receipts: impl IntoIterator<Item: AsRef<str>>,
        delay: Option<Duration>,
    ) -> Result<Vec<Result<()>>> {
        self.nack_because(group, owned(receipts), delay, "").await
    }

    /// [`nack`](Self::nack), with an error for traces and dead letters to show.
    pub async fn nack_because(
        &self,
        group: &str,
        receipts: impl IntoIterator<Item: AsRef<str>>,
        delay: Option<Duration>,
        error: &str,
    ) -> Result<Vec<Result<()>>> {
        let nack = Nack { delay_ms: delay.map(millis), error: abridged(error, STEP_TEXT_BYTES) };
        self.settle(group, owned(receipts), Action::Nack(nack)).await
    }

    /// Keeps leased messages for `lease` from now.
    pub async fn extend(
        &self,
        group: &str,
        receipts: impl IntoIterator<Item: AsRef<str>>,
        lease: Duration,
    ) -> Result<Vec<Result<()>>> {
        self.settle(group, owned(receipts), Action::Extend(Extend { lease_ms: millis(lease) }))
            .await
    }

    /// Gives back leased messages that were not tried, to be delivered again after `delay`. Unlike
    /// a nack, this costs no attempt.
    pub async fn release(
        &self,
        group: &str,
        receipts: impl IntoIterator<Item: AsRef<str>>,
        delay: Duration,
    ) -> Result<Vec<Result<()>>> {
        self.settle(group, owned(receipts), Action::Release(Release { delay_ms: millis(delay) }))
            .await
    }

    async fn settle(
        &self,
        group: &str,
        receipts: Vec<String>,
        action: Action,
    ) -> Result<Vec<Result<()>>> {
        if receipts.is_empty() {
            return Ok(Vec::new());
        }
        let shard = receipts[0]
            .parse()
            .ok()
            .map(|it: Receipt| it.shard().0.into())
            .filter(|it| self.nodes.knows(*it));
        let request = SettleRequest { group: group.into(), receipts, action: Some(action) };
        let call = self.held_call(Effect::Idempotent, (shard, Duration::ZERO), |node, _| {
            let request = request.clone();
            async move { node.groups().settle(request).await }
        });
        let results = call.await?.results;
        Ok(results
            .into_iter()
            .map(|result| result.error.map_or(Ok(()), |error| Err(error.into())))
            .collect())
    }
}

fn owned(receipts: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    receipts.into_iter().map(|receipt| receipt.as_ref().to_owned()).collect()
}

impl Receive {
    /// The most messages to lease. The default is 32.
    pub fn max(mut self, messages: u32) -> Self {
        self.request.max_messages = messages;
        self
    }

    /// How long to wait for a message: 15 s by default, and 60 s at most. Zero answers at once.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// How long the messages stay hidden from the rest of the group. The default is 30 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.request.lease_ms = Some(millis(lease));
        self
    }

    /// Skips, for the whole group, the messages that do not match.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.request.filter = Some(filter);
        self
    }

    /// Where a group that is new to the topic starts. The default is the earliest message.
    pub fn start(mut self, position: Position) -> Self {
        self.request.start = Some(position);
        self
    }

    /// In a FIFO group, leases several messages of an order key together. Work on them in the order given, and stop
    /// at the first that fails: the rest come again behind it.
    pub fn batch_keys(mut self) -> Self {
        self.request.batch_keys = true;
        self
    }

    /// What traces call this consumer.
    pub fn member(mut self, name: impl Into<String>) -> Self {
        self.request.member = name.into();
        self
    }

    pub(crate) fn retries_only(mut self) -> Self {
        self.request.retries_only = true;
        self
    }
}

impl IntoFuture for Receive {
    type Output = Result<Vec<Lease>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        // All tries share one id, so that a later one gets the leases that a lost reply carried.
        self.request.request_id = format!("{:032x}", rand::random::<u128>());
        Box::pin(async move {
            let (nodes, topic) = (&self.client.nodes, &self.request.topic);
            let call = self.client.held_call(
                Effect::Idempotent,
                (nodes.shard_of(topic, None), self.wait),
                |node, wait| {
                    let request =
                        ReceiveRequest { wait_ms: Some(millis(wait)), ..self.request.clone() };
                    async move { node.groups().receive(request).await }
                },
            );
            let reply = call.await?;
            nodes.note_shard(topic, None, reply.shard);
            Ok(reply.deliveries.into_iter().map(Lease::from).collect())
        })
    }
}
