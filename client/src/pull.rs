//! Reading a queue by offset, and finding messages and offsets.

use std::time::Duration;

use futures::future::BoxFuture;
use holdfast_model::limits::{DEFAULT_MAX_MESSAGES, DEFAULT_WAIT, RIDING_COMMIT, millis};
use tokio::time::Instant;

use crate::{
    Client, Filter, Position, PullResponse, Result, StoredMessage,
    call::{Effect, rpc},
    proto::{
        FindMessagesRequest, FindMessagesResponse, FindOffsetRequest, PullRequest, RidingCommit,
        find_messages_request::By,
    },
};

/// One pull, made by awaiting it. See [`Client::pull`].
#[derive(Clone, Debug)]
#[must_use = "a pull does nothing until it is awaited"]
pub struct Pull {
    client: Client,
    request: PullRequest,
    wait: Duration,
}

impl Client {
    /// Reads a queue from an offset, and waits while there is nothing to read. If its node fails,
    /// the pull is made again on another, with what is left of its wait.
    pub fn pull(&self, topic: &str, queue: u32, offset: u64) -> Pull {
        let request = PullRequest { topic: topic.into(), queue, offset, ..Default::default() };
        Pull { client: self.clone(), request, wait: DEFAULT_WAIT }
    }

    /// The offset that a position stands for in one queue.
    pub async fn find_offset(&self, topic: &str, queue: u32, position: Position) -> Result<u64> {
        let request = FindOffsetRequest { topic: topic.into(), queue, position: Some(position) };
        Ok(rpc!(self, Read, messaging.find_offset(request))?.offset)
    }

    /// Up to `max` stored messages that have this id.
    pub async fn find_by_id(&self, topic: &str, id: &str, max: u32) -> Result<Vec<StoredMessage>> {
        self.find(topic, By::Id(id.into()), max).await
    }

    /// Up to `max` stored messages that have this key.
    pub async fn find_by_key(
        &self,
        topic: &str,
        key: &str,
        max: u32,
    ) -> Result<Vec<StoredMessage>> {
        self.find(topic, By::Key(key.into()), max).await
    }

    async fn find(&self, topic: &str, by: By, max_messages: u32) -> Result<Vec<StoredMessage>> {
        let (topic, by) = (topic.into(), Some(by));
        let request = FindMessagesRequest { topic, by, max_messages, ..Default::default() };
        Ok(self.find_messages(request).await?.messages)
    }

    /// Any page of the messages that have an id or a key, in either order.
    pub async fn find_messages(
        &self,
        request: FindMessagesRequest,
    ) -> Result<FindMessagesResponse> {
        rpc!(self, Read, messaging.find_messages(request))
    }
}

impl Pull {
    pub(crate) fn place(&self) -> (&Client, &str, u32, u64) {
        (&self.client, &self.request.topic, self.request.queue, self.request.offset)
    }

    pub(crate) fn starting_at(mut self, offset: u64) -> Self {
        self.request.offset = offset;
        self
    }

    pub(crate) fn max_messages(&self) -> u64 {
        match self.request.max_messages {
            0 => DEFAULT_MAX_MESSAGES as u64,
            given => given.into(),
        }
    }

    /// The most messages to return. The default is 32.
    pub fn max(mut self, messages: u32) -> Self {
        self.request.max_messages = messages;
        self
    }

    /// How long to wait for a message: 15 s by default, and 60 s at most. Zero answers at once.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Skips the messages that do not match.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.request.filter = Some(filter);
        self
    }

    /// Stops before this offset. From there on it answers at once.
    pub fn before(mut self, offset: u64) -> Self {
        self.request.before_offset = Some(offset);
        self
    }

    /// Counts the messages against a group's `max_rate`, and waits while the group is paused.
    pub fn group(mut self, group: &str) -> Self {
        self.request.group = Some(group.into());
        self
    }

    /// Also commits a group's offset in this queue. The pull neither waits for that nor reports on it, and leaves
    /// it out if it is retried after a second or more.
    pub fn commit(mut self, group: &str, offset: u64) -> Self {
        self.request.commit = Some(RidingCommit { group: group.into(), offset, generation: None });
        self
    }
}

impl IntoFuture for Pull {
    type Output = Result<PullResponse>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (nodes, topic, queue) =
                (&self.client.nodes, &self.request.topic, Some(self.request.queue));
            let began = Instant::now();
            let call = self.client.held_call(
                Effect::Read,
                (nodes.shard_of(topic, queue), self.wait),
                |node, wait| {
                    let mut request =
                        PullRequest { wait_ms: Some(millis(wait)), ..self.request.clone() };
                    let stale = request.commit.take_if(|_| began.elapsed() >= RIDING_COMMIT);
                    request.group = stale.map(|commit| commit.group).or(request.group);
                    async move { node.messaging().pull(request).await }
                },
            );
            call.await.inspect(|reply| nodes.note_shard(topic, queue, reply.shard))
        })
    }
}

/// Where a reader goes on after a pull from `offset`. One that was beyond the queue's end had its place in a topic
/// that has since been made anew or restored, and may have read none of this one.
pub(crate) fn resume_after(offset: u64, reply: &PullResponse) -> u64 {
    if reply.next_offset < offset { reply.min_offset } else { reply.next_offset }
}
