//! Calls to one node, over HTTP and gRPC, that are never retried: the history shows what the node said.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_client::proto::admin_client::AdminClient;
use holdfast_client::proto::groups_client::GroupsClient;
use holdfast_client::proto::messaging_client::MessagingClient;
use holdfast_client::proto::{Cluster, GetClusterRequest, PingRequest, PingResponse};
use holdfast_host::Host;
use holdfast_proto::rocketmq::messaging_service_client::MessagingServiceClient;
use holdfast_tests::{Dialer, Http, User};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::payload;
use crate::access::Access;
use crate::history::{Message, NodeId, Outcome, Place, PollStatus, Reply, Topic, Value};

/// Well beyond every wait that a workload asks for, so that an overdue hold is seen for what it is.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const OUTCOME_UNKNOWN: &str = "outcome_unknown";

/// The `Err` is never `Outcome::Ok`.
pub(super) type Answer<T> = Result<T, Outcome>;

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) id: NodeId,
    pub(super) http: Http,
    pub(super) dialer: Dialer,
    pub(super) user: Option<User>,
    channel: Channel,
}

/// Adds the same headers to each call.
#[derive(Clone)]
pub(crate) struct Headers(Vec<(&'static str, String)>);

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(*name, value.parse().expect("they are ASCII"));
        }
        Ok(request)
    }
}

type Line = InterceptedService<Channel, Headers>;

impl Endpoint {
    pub(super) fn new(
        host: &Arc<dyn Host>,
        id: NodeId,
        address: SocketAddr,
        access: Option<&Access>,
    ) -> Result<Self> {
        let user = access.map(|it| it.user.clone());
        let dialer = match access.and_then(|it| it.certificate.as_ref()) {
            Some(certificate) => Dialer::new(address).trusting(certificate)?,
            None => Dialer::new(address),
        };
        let dialer = dialer.through(host.clone());
        let channel = Channel::from_shared(format!("http://{address}"))?.timeout(CALL_TIMEOUT);
        let channel = channel.connect_with_connector_lazy(dialer.clone());
        let http = Http::through(dialer.clone()).timeout(CALL_TIMEOUT);
        let http = user.iter().fold(http, |http, user| http.header("authorization", &user.basic()));
        Ok(Self { id, http, dialer, user, channel })
    }

    fn native(&self) -> Line {
        let headers = self.user.iter().map(|user| ("authorization", user.basic()));
        Line::new(self.channel.clone(), Headers(headers.collect()))
    }

    pub(super) fn messaging(&self) -> MessagingClient<Line> {
        MessagingClient::new(self.native())
    }

    pub(crate) fn groups(&self) -> GroupsClient<Line> {
        GroupsClient::new(self.native())
    }

    pub(super) fn admin(&self) -> AdminClient<Line> {
        AdminClient::new(self.native())
    }

    pub(super) fn rocketmq_5(&self, client_id: &str) -> MessagingServiceClient<Line> {
        const DATE: &str = "20260101T000000Z";
        let mut headers =
            vec![("x-mq-client-id", client_id.into()), ("x-mq-date-time", DATE.into())];
        headers.extend(self.user.iter().map(|user| ("authorization", user.rocketmq_5(DATE))));
        MessagingServiceClient::new(Line::new(self.channel.clone(), Headers(headers)))
    }

    pub(crate) async fn ping(&self, limit: Duration) -> Option<PingResponse> {
        Some(timeout(limit, self.messaging().ping(PingRequest {})).await.ok()?.ok()?.into_inner())
    }

    pub(crate) async fn status(&self) -> Result<Cluster> {
        let status = timeout(STATUS_TIMEOUT, self.admin().get_cluster(GetClusterRequest {})).await;
        Ok(status.context("no status in time")??.into_inner())
    }

    pub(crate) async fn metric(&self, name: &str) -> Result<f64> {
        self.http.metric(name).await
    }

    /// Sends to the log topic, each queue in turn.
    pub(super) async fn http_send(&self, value: Value) -> Answer<Place> {
        #[derive(Deserialize)]
        struct Sent {
            results: [Place; 1],
        }
        let queue = value % u64::from(Topic::Log.queues());
        let request = json!({"messages": [{"id": payload::id(value), "body": payload::body(value), "queue": queue}]});
        let path = format!("/v1/topics/{}/messages", Topic::Log.name());
        let Sent { results: [place] } = from_http(self.http.post(&path, &request).await)?;
        Ok(place)
    }

    pub(super) async fn http_poll(
        &self,
        topic: Topic,
        from: Place,
        max: u32,
        wait_ms: u64,
    ) -> Answer<Reply> {
        #[derive(Deserialize)]
        struct Pulled {
            status: PollStatus,
            next_offset: u64,
            max_offset: u64,
            messages: Vec<Stored>,
        }
        #[derive(Deserialize)]
        struct Stored {
            offset: u64,
            /// Absent when the bytes are not text.
            body: Option<String>,
        }
        let (name, Place { queue, offset }) = (topic.name().replace('%', "%25"), from);
        let path = format!(
            "/v1/topics/{name}/queues/{queue}/messages?offset={offset}&max={max}&wait_ms={wait_ms}"
        );
        let Pulled { status, next_offset, max_offset, messages } =
            from_http(self.http.get(&path).await)?;
        let as_read = |Stored { offset, body }| {
            let value = body.and_then(|body| payload::value_of(body.as_bytes()));
            Message { place: Place { queue, offset }, value, attempt: None }
        };
        Ok(Reply::Polled {
            status,
            next_offset,
            max_offset,
            messages: messages.into_iter().map(as_read).collect(),
        })
    }
}

fn from_http<T: DeserializeOwned>(exchange: Result<holdfast_tests::Reply>) -> Answer<T> {
    let reply = exchange.map_err(|error| {
        let refused = |cause: &io::Error| cause.kind() == io::ErrorKind::ConnectionRefused;
        let never_sent = error.chain().filter_map(|cause| cause.downcast_ref()).any(refused);
        let cause = error.root_cause().to_string();
        if never_sent { Outcome::Failed(cause) } else { Outcome::Unknown(cause) }
    })?;
    match reply.error_code() {
        Some(code) => Err(refusal(&code)),
        None => serde_json::from_slice(&reply.body)
            .map_err(|error| Outcome::Unknown(format!("{error}: {}", reply.text()))),
    }
}

pub(super) fn from_grpc<T>(result: Result<tonic::Response<T>, tonic::Status>) -> Answer<T> {
    result.map(tonic::Response::into_inner).map_err(|status| {
        let code = status.metadata().get("holdfast-error").and_then(|code| code.to_str().ok());
        code.map_or_else(|| Outcome::Unknown(status.message().to_owned()), refusal)
    })
}

pub(super) fn from_client<T>(result: holdfast_client::Result<T>) -> Answer<T> {
    result.map_err(|error| refusal(error.code().as_str()))
}

/// Takes the node at its word: any code but one says that nothing happened.
pub(super) fn refusal(code: &str) -> Outcome {
    if code == OUTCOME_UNKNOWN {
        Outcome::Unknown(code.to_owned())
    } else {
        Outcome::Failed(code.to_owned())
    }
}
