//! The operations of the `Messaging` service.

use std::time::Duration;

use futures::{Stream, stream};
use holdfast_broker::{
    CheckScope, GroupName, Locator, Message, Need, Offset, Outcome, Outgoing, Page, PullRequest,
    PullStatus, QueueId, Result, SendRequest, Sent, Sequence, TopicName, Visibility,
    limits::millis,
};
use holdfast_proto::v1::{self as proto, outgoing_message, send_result, send_stream_response};

use super::{Native, convert};

impl Native {
    /// The request takes its place in the log's order during this call, before the future is polled.
    pub(crate) fn send(
        &self,
        request: proto::SendRequest,
    ) -> impl Future<Output = Result<proto::SendResponse>> + use<> {
        let sending = TopicName::new(&request.topic).map(|topic| {
            let messages = request.messages.into_iter().map(outgoing).collect();
            let sequence = request.sequence.map(|proto::Sequence { producer, epoch, number }| {
                Sequence { producer, epoch, number }
            });
            let shard = self.shard_of(&topic, sequence.map_or(0, |it| it.producer));
            (
                self.session.send(SendRequest { sequence, ..SendRequest::new(topic, messages) }),
                shard,
            )
        });
        async move {
            let (sending, shard) = sending?;
            Ok(proto::SendResponse {
                results: sending.await?.into_iter().map(send_result).collect(),
                shard,
            })
        }
    }

    pub(super) fn shard_of(&self, topic: &TopicName, queue: u64) -> Option<u32> {
        self.broker.shard_of(topic, queue).map(|shard| shard.0.into())
    }

    /// [`send`](Self::send), for a stream that goes on after a failure.
    pub(crate) fn send_in_stream(
        &self,
        request: Result<proto::SendRequest>,
    ) -> impl Future<Output = proto::SendStreamResponse> + use<> {
        let sending = request.map(|request| self.send(request));
        async move {
            let outcome = match async { sending?.await }.await {
                Ok(stored) => send_stream_response::Outcome::Stored(stored),
                Err(error) => send_stream_response::Outcome::Error(convert::error(error)),
            };
            proto::SendStreamResponse { outcome: Some(outcome) }
        }
    }

    pub(crate) async fn pull(&self, request: proto::PullRequest) -> Result<proto::PullResponse> {
        let commit = request
            .commit
            .map(|riding| convert::commit(&riding.group, riding.offset, riding.generation));
        let request = PullRequest {
            max_messages: convert::max_messages(request.max_messages),
            wait: convert::wait(request.wait_ms),
            filter: convert::filter(request.filter)?,
            commit: commit.transpose()?,
            before: request.before_offset.map(Offset),
            group: request.group.as_deref().map(GroupName::new).transpose()?,
            ..PullRequest::new(
                TopicName::new(&request.topic)?,
                QueueId(request.queue),
                Offset(request.offset),
            )
        };
        let shard = self.shard_of(&request.topic, request.queue.0.into());
        let pulled = self.session.pull(request).await?;
        let status = match pulled.status {
            PullStatus::Found => proto::PullStatus::Found,
            PullStatus::NoNewMessage => proto::PullStatus::NoNewMessage,
            PullStatus::NoMatchedMessage => proto::PullStatus::NoMatchedMessage,
            PullStatus::OffsetMoved => proto::PullStatus::OffsetMoved,
        };
        Ok(proto::PullResponse {
            shard,
            status: status.into(),
            next_offset: pulled.next_offset.0,
            min_offset: pulled.stored.start.0,
            max_offset: pulled.stored.end.0,
            messages: pulled.messages.into_iter().map(convert::stored).collect(),
        })
    }

    pub(crate) async fn recall(
        &self,
        request: proto::RecallRequest,
    ) -> Result<proto::RecallResponse> {
        let id = self
            .session
            .recall(&TopicName::new(&request.topic)?, request.recall_handle.parse()?)
            .await?;
        Ok(proto::RecallResponse { id })
    }

    pub(crate) async fn end_transaction(
        &self,
        request: proto::EndTransactionRequest,
    ) -> Result<proto::EndTransactionResponse> {
        self.session.end_transaction(request.transaction_id.parse()?, request.commit).await?;
        Ok(proto::EndTransactionResponse {})
    }

    pub(crate) async fn check_transactions(
        &self,
        request: proto::CheckTransactionsRequest,
    ) -> Result<impl Stream<Item = proto::TransactionCheck> + Send + Unpin + use<>> {
        let topic = TopicName::new(&request.topic)?;
        self.session.authorize(Need::PRODUCE.on(&topic)).await?;
        let group = request.producer_group;
        let scope = if group.is_empty() {
            CheckScope::Topic(topic)
        } else {
            CheckScope::ProducerGroup(group)
        };
        let checks = self.session.transaction_checks(scope).await?;
        Ok(Box::pin(stream::unfold(checks, |mut checks| async move {
            let check = checks.next().await?;
            let message = Some(convert::message(check.message));
            Some((
                proto::TransactionCheck {
                    transaction_id: check.id.to_string(),
                    message,
                    topic: check.topic.to_string(),
                },
                checks,
            ))
        })))
    }

    pub(crate) async fn find_messages(
        &self,
        request: proto::FindMessagesRequest,
    ) -> Result<proto::FindMessagesResponse> {
        let (topic, lookup) = convert::lookup(request)?;
        let Page { items, next } = self.session.find(&topic, &lookup).await?;
        let previous = lookup.after.map(|after| items.first().map_or(after, |it| it.locator));
        Ok(proto::FindMessagesResponse {
            messages: items.into_iter().map(convert::stored).collect(),
            next: next.map(Locator::message_id),
            previous: previous.map(Locator::message_id),
        })
    }

    pub(crate) async fn find_offset(
        &self,
        request: proto::FindOffsetRequest,
    ) -> Result<proto::FindOffsetResponse> {
        let (topic, position) =
            (TopicName::new(&request.topic)?, convert::position(request.position));
        let offset = self.session.find_offset(&topic, QueueId(request.queue), position).await?;
        Ok(proto::FindOffsetResponse { offset: offset.0 })
    }

    pub(crate) async fn ping(&self, _: proto::PingRequest) -> Result<proto::PingResponse> {
        let (replica, shards) = (self.broker.replica(), self.broker.replicas());
        Ok(proto::PingResponse {
            held_shards: shards.iter().map(|(id, _)| id.0.into()).collect(),
            led_shards: shards
                .iter()
                .filter(|(_, leads)| *leads)
                .map(|(id, _)| id.0.into())
                .collect(),
            node: self.broker.config().raft.node,
            leader: replica.leader(),
            contact_age_ms: replica
                .contact_age()
                .filter(|_| *replica.serving().borrow())
                .map(millis),
            heartbeat_ms: millis(replica.heartbeat()),
            cluster_id: self.cluster_id(),
        })
    }
}

fn outgoing(outgoing: proto::OutgoingMessage) -> Outgoing {
    let proto::Message { id, body, tag, keys, properties, order_key, priority } =
        outgoing.message.unwrap_or_default();
    let visibility = match outgoing.visibility {
        None => Visibility::Now,
        Some(outgoing_message::Visibility::DelayMs(delay_ms)) => {
            Visibility::After(Duration::from_millis(delay_ms))
        }
        Some(outgoing_message::Visibility::DeliverAtMs(time_ms)) => Visibility::At(time_ms),
        Some(outgoing_message::Visibility::Transactional(half)) => Visibility::OnCommit {
            producer_group: half.producer_group,
            first_check: half.first_check_ms.map(Duration::from_millis),
        },
    };
    let message = Message { id, body, tag, keys, properties, order_key, ..Message::default() };
    Outgoing {
        message: message.with_priority(priority),
        queue: outgoing.queue.map(QueueId),
        visibility,
    }
}

fn send_result(sent: Sent) -> proto::SendResult {
    let outcome = match sent.outcome {
        Outcome::Queued(offset) => send_result::Outcome::Offset(offset.0),
        Outcome::Delayed(handle) => send_result::Outcome::RecallHandle(handle.to_string()),
        Outcome::Half(id) => send_result::Outcome::TransactionId(id.to_string()),
    };
    proto::SendResult {
        id: sent.id,
        queue: sent.queue.0,
        outcome: Some(outcome),
        duplicate: sent.duplicate,
    }
}
