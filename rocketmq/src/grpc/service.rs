//! Hands each call to the module that serves it, and wraps the outcome in a reply.

use std::vec;

use futures::stream::{self, BoxStream};
use holdfast_broker::{Broker, limits};
use holdfast_proto::rocketmq::{
    messaging_service_server::MessagingService, receive_message_response::Content, *,
};
use tonic::{Request, Response, Streaming};

use super::{
    call::Call, consume, produce, route::Routes, status::Result, streams::Streams, telemetry, time,
};

type Reply<T> = Result<Response<T>, tonic::Status>;
/// A streamed reply that is complete from the start: clients use none of it before it ends.
type Frames<T> = stream::Iter<vec::IntoIter<Result<T, tonic::Status>>>;

const NO_PULLS: &str = "pull consumers are not supported; use a simple or a push consumer";

/// One node's side of the protocol. See [`service`](super::service()).
pub struct Messaging {
    routes: Routes,
    streams: Streams,
}

impl Messaging {
    pub(super) fn new(broker: Broker) -> Self {
        Self { routes: Routes::new(broker), streams: Streams::default() }
    }

    fn accept<T>(&self, request: Request<T>) -> (Call, T) {
        (Call::new(&request), request.into_inner())
    }
}

#[tonic::async_trait]
impl MessagingService for Messaging {
    type TelemetryStream = BoxStream<'static, Result<TelemetryCommand, tonic::Status>>;
    type ReceiveMessageStream = Frames<ReceiveMessageResponse>;
    type PullMessageStream = Frames<PullMessageResponse>;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Reply<QueryRouteResponse> {
        let (call, request) = self.accept(request);
        let (status, message_queues) = call.conclude(self.routes.route(&call, request).await);
        Ok(QueryRouteResponse { status, message_queues }.into())
    }

    async fn query_assignment(
        &self,
        request: Request<QueryAssignmentRequest>,
    ) -> Reply<QueryAssignmentResponse> {
        let (call, request) = self.accept(request);
        let (status, assignments) = call.conclude(self.routes.assignments(&call, request).await);
        Ok(QueryAssignmentResponse { status, assignments }.into())
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<TelemetryCommand>>,
    ) -> Reply<Self::TelemetryStream> {
        let (call, inbound) = self.accept(request);
        Ok(telemetry::open(&self.streams, call, inbound).into())
    }

    /// Always OK, since a client shuns a node until it is. A failure to join is reported instead.
    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let (call, request) = self.accept(request);
        let kind = request.client_type();
        if matches!(kind, ClientType::PushConsumer | ClientType::SimpleConsumer) {
            let group = request.group.as_ref();
            let joined =
                async { call.join(&call.group(group)?, kind == ClientType::PushConsumer).await };
            call.report(group, None, &joined.await);
        }
        Ok(HeartbeatResponse { status: Some(call.status(&Ok(()))) }.into())
    }

    /// Always OK: a member that could not leave is soon removed anyway.
    async fn notify_client_termination(
        &self,
        request: Request<NotifyClientTerminationRequest>,
    ) -> Reply<NotifyClientTerminationResponse> {
        let (call, request) = self.accept(request);
        if let (Ok(group), Ok(member)) = (call.group(request.group.as_ref()), call.member_id()) {
            _ = call.session.leave(&group, &member).await;
        }
        Ok(NotifyClientTerminationResponse { status: Some(call.status(&Ok(()))) }.into())
    }

    async fn send_message(
        &self,
        request: Request<SendMessageRequest>,
    ) -> Reply<SendMessageResponse> {
        let (call, request) = self.accept(request);
        let (status, entries) =
            call.conclude(produce::send(&call, &self.streams, request.messages).await);
        Ok(SendMessageResponse { status, entries }.into())
    }

    async fn end_transaction(
        &self,
        request: Request<EndTransactionRequest>,
    ) -> Reply<EndTransactionResponse> {
        let (call, request) = self.accept(request);
        let (status, ()) = call.conclude(produce::end_transaction(&call, request).await);
        Ok(EndTransactionResponse { status }.into())
    }

    async fn recall_message(
        &self,
        request: Request<RecallMessageRequest>,
    ) -> Reply<RecallMessageResponse> {
        let (call, request) = self.accept(request);
        let (status, message_id) = call.conclude(produce::recall(&call, request).await);
        Ok(RecallMessageResponse { status, message_id }.into())
    }

    async fn receive_message(
        &self,
        request: Request<ReceiveMessageRequest>,
    ) -> Reply<Self::ReceiveMessageStream> {
        let (call, request) = self.accept(request);
        let topic = request.message_queue.as_ref().and_then(|queue| queue.topic.clone());
        let (group, received) =
            (request.group.clone(), consume::receive(&call, &self.streams, request).await);
        call.report(group.as_ref(), topic.as_ref(), &received);
        let (status, messages) = call.conclude(received);
        let contents = status
            .map(Content::Status)
            .into_iter()
            .chain(messages.into_iter().map(Content::Message));
        let contents =
            contents.chain([Content::DeliveryTimestamp(time::timestamp(time::now_ms()))]);
        Ok(frames(contents.map(|content| ReceiveMessageResponse { content: Some(content) })))
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Reply<AckMessageResponse> {
        let (call, request) = self.accept(request);
        let acked = consume::ack(&call, &request).await;
        // Clients read only the status at the top, so it is that of the first failure.
        let overall =
            acked.clone().and_then(|outcomes| outcomes.into_iter().collect::<Result<()>>());
        let answered = request.entries.into_iter().take(limits::REPLY_MESSAGES);
        let entries = answered.enumerate().map(|(position, entry)| AckMessageResultEntry {
            status: Some(
                call.status(acked.as_ref().map_or(&overall, |outcomes| &outcomes[position])),
            ),
            message_id: entry.message_id,
            receipt_handle: entry.receipt_handle,
        });
        Ok(AckMessageResponse { entries: entries.collect(), status: Some(call.status(&overall)) }
            .into())
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Reply<ChangeInvisibleDurationResponse> {
        let (call, request) = self.accept(request);
        let (status, ()) = call.conclude(consume::change_invisible_time(&call, &request).await);
        Ok(ChangeInvisibleDurationResponse { status, receipt_handle: request.receipt_handle }
            .into())
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Reply<ForwardMessageToDeadLetterQueueResponse> {
        let (call, request) = self.accept(request);
        let (status, ()) = call.conclude(consume::dead_letter(&call, request).await);
        Ok(ForwardMessageToDeadLetterQueueResponse { status }.into())
    }

    async fn pull_message(&self, _: Request<PullMessageRequest>) -> Reply<Self::PullMessageStream> {
        let content = refusal(NO_PULLS).map(pull_message_response::Content::Status);
        Ok(frames([PullMessageResponse { content }]))
    }

    async fn update_offset(&self, _: Request<UpdateOffsetRequest>) -> Reply<UpdateOffsetResponse> {
        Ok(UpdateOffsetResponse { status: refusal(NO_PULLS) }.into())
    }

    async fn get_offset(&self, _: Request<GetOffsetRequest>) -> Reply<GetOffsetResponse> {
        Ok(GetOffsetResponse { status: refusal(NO_PULLS) }.into())
    }

    async fn query_offset(&self, _: Request<QueryOffsetRequest>) -> Reply<QueryOffsetResponse> {
        Ok(QueryOffsetResponse { status: refusal(NO_PULLS) }.into())
    }

    async fn sync_lite_subscription(
        &self,
        _: Request<SyncLiteSubscriptionRequest>,
    ) -> Reply<SyncLiteSubscriptionResponse> {
        Ok(SyncLiteSubscriptionResponse { status: refusal("lite topics are not supported") }.into())
    }
}

fn frames<T>(frames: impl IntoIterator<Item = T>) -> Response<Frames<T>> {
    stream::iter(frames.into_iter().map(Ok).collect::<Vec<_>>()).into()
}

fn refusal(reason: &str) -> Option<Status> {
    Some(Status { code: Code::NotImplemented.into(), message: reason.into() })
}
