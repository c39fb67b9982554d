//! The gRPC services: each call of `holdfast.v1` goes to the [native operation](crate::native) of its name.

mod calls;
mod send_stream;

use axum::Router;
use futures::{StreamExt, stream::BoxStream};
use holdfast_broker::{Broker, Error};
use holdfast_proto::v1::{
    self as proto, DESCRIPTORS, ERROR_CODE_KEY, MAX_ENCODED_BYTES,
    admin_server::{self, Admin, AdminServer},
    groups_server::{self, Groups, GroupsServer},
    messaging_server::{self, Messaging, MessagingServer},
    mirror_server::{self, Mirror, MirrorServer},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, metadata::MetadataValue, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::calls::SendRequests;
pub(crate) use self::calls::{Method, trailers};
use crate::{errors::statuses, native::Native};

pub(crate) fn router(broker: &Broker, stopping: &CancellationToken) -> anyhow::Result<Router> {
    let services = Services { broker: broker.clone(), stopping: stopping.clone() };
    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(report_health(reporter, broker.replica().serving()));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    // `Method` has the limit on each call's size, and has applied it before tonic sees the call.
    let messaging = MessagingServer::new(services.clone());
    let routes = Routes::new(messaging.max_decoding_message_size(MAX_ENCODED_BYTES))
        .add_service(GroupsServer::new(services.clone()))
        .add_service(
            MirrorServer::new(services.clone()).max_decoding_message_size(MAX_ENCODED_BYTES),
        )
        .add_service(AdminServer::new(services))
        .add_service(holdfast_rocketmq::grpc::service(broker.clone()))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(routes.prepare().into_axum_router())
}

async fn report_health(reporter: HealthReporter, mut serving: watch::Receiver<bool>) {
    loop {
        let status = if *serving.borrow_and_update() {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        };
        for service in [
            "",
            messaging_server::SERVICE_NAME,
            groups_server::SERVICE_NAME,
            admin_server::SERVICE_NAME,
            mirror_server::SERVICE_NAME,
        ] {
            reporter.set_service_status(service, status).await;
        }
        if serving.changed().await.is_err() {
            return;
        }
    }
}

pub(crate) fn status(Error { code, message }: Error) -> Status {
    let mut status = Status::new(statuses(code).1, message);
    status.metadata_mut().insert(ERROR_CODE_KEY, MetadataValue::from_static(code.as_str()));
    status
}

#[derive(Clone)]
struct Services {
    broker: Broker,
    stopping: CancellationToken,
}

impl Services {
    fn open<T>(&self, request: Request<T>) -> (Native, T) {
        (Native::for_request(&self.broker, request.extensions()), request.into_inner())
    }
}

/// Implements a service: first its unary calls, then any others written out.
macro_rules! service {
    ($service:ident { $($call:ident($request:ident) -> $reply:ident;)* } $($others:tt)*) => {
        #[tonic::async_trait]
        impl $service for Services {
            $(async fn $call(&self, request: Request<proto::$request>) -> tonic::Result<Response<proto::$reply>> {
                let (native, request) = self.open(request);
                native.$call(request).await.map(Response::new).map_err(status)
            })*
            $($others)*
        }
    };
}

service! {
    Messaging {
        send(SendRequest) -> SendResponse;
        pull(PullRequest) -> PullResponse;
        recall(RecallRequest) -> RecallResponse;
        end_transaction(EndTransactionRequest) -> EndTransactionResponse;
        find_messages(FindMessagesRequest) -> FindMessagesResponse;
        find_offset(FindOffsetRequest) -> FindOffsetResponse;
        ping(PingRequest) -> PingResponse;
    }

    type SendStreamStream = BoxStream<'static, tonic::Result<proto::SendStreamResponse>>;

    async fn send_stream(
        &self,
        request: Request<Streaming<proto::SendRequest>>,
    ) -> tonic::Result<Response<Self::SendStreamStream>> {
        let requests = request.extensions().get().and_then(|SendRequests(once)| once.lock().take());
        let requests = requests.expect("the listener keeps this call's requests from tonic");
        Ok(Response::new(send_stream::serve(self.open(request).0, requests, self.stopping.clone())))
    }

    type CheckTransactionsStream = BoxStream<'static, tonic::Result<proto::TransactionCheck>>;

    async fn check_transactions(
        &self,
        request: Request<proto::CheckTransactionsRequest>,
    ) -> tonic::Result<Response<Self::CheckTransactionsStream>> {
        let (native, request) = self.open(request);
        let checks = native.check_transactions(request).await.map_err(status)?;
        Ok(Response::new(checks.map(Ok).boxed()))
    }
}

service! {
    Groups {
        put_group(PutGroupRequest) -> Group;
        get_group(GetGroupRequest) -> GroupInfo;
        list_groups(ListGroupsRequest) -> ListGroupsResponse;
        delete_group(DeleteGroupRequest) -> DeleteGroupResponse;
        commit_offset(CommitOffsetRequest) -> CommitOffsetResponse;
        get_offset(GetOffsetRequest) -> GetOffsetResponse;
        seek(SeekRequest) -> SeekResponse;
        heartbeat(HeartbeatRequest) -> HeartbeatResponse;
        leave(LeaveRequest) -> LeaveResponse;
        lock_queues(LockQueuesRequest) -> LockQueuesResponse;
        unlock_queues(UnlockQueuesRequest) -> UnlockQueuesResponse;
        receive(ReceiveRequest) -> ReceiveResponse;
        settle(SettleRequest) -> SettleResponse;
        retry(RetryRequest) -> RetryResponse;
        list_dead_letters(ListDeadLettersRequest) -> ListDeadLettersResponse;
        replay_dead_letters(ReplayDeadLettersRequest) -> ReplayDeadLettersResponse;
        drop_dead_letters(DropDeadLettersRequest) -> DropDeadLettersResponse;
        get_trace(GetTraceRequest) -> GetTraceResponse;
        list_leases(ListLeasesRequest) -> ListLeasesResponse;
        skip_message(SkipMessageRequest) -> Standing;
    }
}

service! {
    Admin {
        put_topic(PutTopicRequest) -> Topic;
        preview_topic_change(PutTopicRequest) -> TopicLoss;
        preview_topic_deletion(DeleteTopicRequest) -> TopicLoss;
        get_topic(GetTopicRequest) -> Topic;
        list_topics(ListTopicsRequest) -> ListTopicsResponse;
        delete_topic(DeleteTopicRequest) -> DeleteTopicResponse;
        purge_topic(PurgeTopicRequest) -> PurgeTopicResponse;
        list_pending(ListPendingRequest) -> ListPendingResponse;
        get_usage(GetUsageRequest) -> Usage;
        list_clients(ListClientsRequest) -> ListClientsResponse;
        disconnect_client(DisconnectClientRequest) -> DisconnectClientResponse;
        get_rights(GetRightsRequest) -> Rights;
        get_cluster(GetClusterRequest) -> Cluster;
        update_cluster(UpdateClusterRequest) -> Cluster;
        add_node(AddNodeRequest) -> AddNodeResponse;
        remove_node(RemoveNodeRequest) -> RemoveNodeResponse;
        transfer_leader(TransferLeaderRequest) -> TransferLeaderResponse;
        create_user(CreateUserRequest) -> CreateUserResponse;
        list_users(ListUsersRequest) -> ListUsersResponse;
        grant_right(GrantRightRequest) -> User;
        revoke_right(RevokeRightRequest) -> User;
        rotate_secret(RotateSecretRequest) -> CreateUserResponse;
        set_quota(SetQuotaRequest) -> User;
        delete_user(DeleteUserRequest) -> DeleteUserResponse;
        list_audit_events(ListAuditEventsRequest) -> ListAuditEventsResponse;
    }

    type BackupStream = BoxStream<'static, tonic::Result<proto::BackupPart>>;

    async fn backup(
        &self,
        request: Request<proto::BackupRequest>,
    ) -> tonic::Result<Response<Self::BackupStream>> {
        let (native, _) = self.open(request);
        let parts = native.backup(self.stopping.clone()).await.map_err(status)?;
        Ok(Response::new(parts.map(|part| part.map_err(status)).boxed()))
    }
}

service! {
    Mirror {
        read_whole(ReadWholeRequest) -> ReadWholeResponse;
        read_by_key(ReadByKeyRequest) -> ReadByKeyResponse;
        list_waiters(ListWaitersRequest) -> ListWaitersResponse;
        list_group_copies(ListGroupCopiesRequest) -> ListGroupCopiesResponse;
        read_users(ReadUsersRequest) -> UserCopies;
        start_mirror(StartMirrorRequest) -> Lanes;
        list_lanes(ListLanesRequest) -> Lanes;
        copy(CopyRequest) -> CopyResponse;
        list_held(ListHeldRequest) -> ListHeldResponse;
        drop_held(DropHeldRequest) -> DropHeldResponse;
        follow_group(FollowGroupRequest) -> FollowGroupResponse;
        follow_users(FollowUsersRequest) -> FollowUsersResponse;
        report_mirror(ReportMirrorRequest) -> Mirrors;
        list_mirrors(ListMirrorsRequest) -> Mirrors;
        promote(PromoteRequest) -> PromoteResponse;
    }
}
