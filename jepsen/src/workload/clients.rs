//! What all the clients of a run share.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use holdfast_client::proto::send_result::Outcome as Stored;
use holdfast_client::proto::{OutgoingMessage, PutGroupRequest, SendRequest, SendResult};
use holdfast_client::{Builder, Client, Prefer, Tls};
use holdfast_host::Host;
use holdfast_tests::PATIENCE;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::endpoint::{Answer, Endpoint, from_grpc};
use crate::access::Access;
use crate::history::{Call, Mode, NodeId, Outcome, Place, Recorder, Reply, Topic, Value};

pub(crate) struct Clients {
    pub(crate) recorder: Recorder,
    pub(crate) nodes: Vec<Endpoint>,
    /// The Rust client, preferring the leader.
    pub(crate) failover: Client,
    /// How long the cluster may take to come right.
    pub(crate) patience: fn() -> Duration,
    /// The shard of the log topic's first queue.
    pub(super) log_shard: OnceLock<u32>,
    host: Arc<dyn Host>,
    addresses: Vec<SocketAddr>,
    access: Option<Access>,
    /// Multiplies every client's pace.
    rate: f64,
    values: AtomicU64,
    draining: AtomicBool,
}

impl Clients {
    pub(crate) fn new(
        host: Arc<dyn Host>,
        recorder: Recorder,
        addresses: Vec<SocketAddr>,
        access: Option<Access>,
        rate: f64,
    ) -> Result<Self> {
        let nodes = (1..)
            .zip(&addresses)
            .map(|(id, &address)| Endpoint::new(&host, id, address, access.as_ref()))
            .collect::<Result<_>>()?;
        let failover = builder(&host, &addresses, access.as_ref())?.timeout(PATIENCE).build()?;
        Ok(Self {
            recorder,
            nodes,
            failover,
            patience: super::patience,
            log_shard: OnceLock::new(),
            host,
            addresses,
            access,
            rate,
            values: AtomicU64::new(0),
            draining: AtomicBool::new(false),
        })
    }

    pub(crate) fn node(&self, id: NodeId) -> &Endpoint {
        &self.nodes[id as usize - 1]
    }

    pub(super) fn any_node(&self) -> &Endpoint {
        self.nodes.choose(&mut rand::rng()).expect("a cluster has nodes")
    }

    /// Another Rust client, which gives up soon enough for a fault to make it do so.
    pub(super) fn impatient_client(&self, prefer: Prefer) -> Result<Client> {
        Ok(builder(&self.host, &self.addresses, self.access.as_ref())?
            .prefer(prefer)
            .timeout(Duration::from_secs(3))
            .build()?)
    }

    pub(super) fn next_value(&self) -> Value {
        self.values.fetch_add(1, Ordering::Relaxed)
    }

    /// A request that changes the metadata, and so is stored by every node.
    pub(crate) fn metadata_change(&self) -> PutGroupRequest {
        let max_rate = Some(self.next_value() + 1);
        PutGroupRequest { name: "witness".into(), max_rate, ..Default::default() }
    }

    /// Waits about this long, at random so that clients do not fall into step.
    pub(super) async fn pace(&self, milliseconds: u64) {
        sleep(Duration::from_millis(rand::random_range(0..=2 * milliseconds)).div_f64(self.rate))
            .await;
    }

    /// From now on, consumers finish what they get.
    pub(super) fn start_draining(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    /// Records `attempt` as one operation, with `describe` to turn its result into a reply.
    pub(super) async fn perform<T>(
        &self,
        (process, node): (&str, Option<NodeId>),
        call: Call,
        attempt: impl Future<Output = Answer<T>>,
        describe: impl FnOnce(&T) -> Reply,
    ) -> Option<T> {
        let id = self.recorder.invoke(process, node, call);
        let (outcome, result) = match attempt.await {
            Ok(result) => (Outcome::Ok(describe(&result)), Some(result)),
            Err(outcome) => (outcome, None),
        };
        self.recorder.complete(id, outcome);
        result
    }

    /// Sends a new value to the log topic over HTTP.
    pub(crate) async fn send_once(&self, process: &str, node: &Endpoint) -> Option<Place> {
        self.http_send(process, node, self.next_value()).await
    }

    pub(super) async fn http_send(
        &self,
        process: &str,
        node: &Endpoint,
        value: Value,
    ) -> Option<Place> {
        let call = Call::Send { topic: Topic::Log, value, mode: Mode::Plain };
        self.perform((process, Some(node.id)), call, node.http_send(value), |&place| {
            Reply::Stored(place)
        })
        .await
    }

    pub(super) async fn grpc_send(
        &self,
        process: &str,
        node: &Endpoint,
        (topic, value, mode): (Topic, Value, Mode),
        message: OutgoingMessage,
    ) -> Option<SendResult> {
        let request =
            SendRequest { topic: topic.name().into(), messages: vec![message], sequence: None };
        let attempt = async {
            let mut results = from_grpc(node.messaging().send(request).await)?.results;
            results.pop().ok_or_else(|| Outcome::Unknown("a reply without a result".to_owned()))
        };
        self.perform(
            (process, Some(node.id)),
            Call::Send { topic, value, mode },
            attempt,
            as_stored,
        )
        .await
    }

    pub(super) async fn http_poll(
        &self,
        process: &str,
        node: &Endpoint,
        (topic, from): (Topic, Place),
        (max, wait_ms): (u32, u64),
    ) -> Option<Reply> {
        let attempt = node.http_poll(topic, from, max, wait_ms);
        self.perform(
            (process, Some(node.id)),
            Call::Poll { topic, from, wait_ms },
            attempt,
            Reply::clone,
        )
        .await
    }
}

fn builder(
    host: &Arc<dyn Host>,
    addresses: &[SocketAddr],
    access: Option<&Access>,
) -> Result<Builder> {
    let builder = Client::builder(addresses).through(host.clone());
    let Some(Access { user, certificate }) = access else { return Ok(builder) };
    let builder = builder.credentials(&user.name, &user.secret);
    let Some(certificate) = certificate else { return Ok(builder) };
    Ok(builder.tls(Tls::ca_pem(certificate)?))
}

pub(super) fn as_stored(result: &SendResult) -> Reply {
    match result.outcome {
        Some(Stored::Offset(offset)) => Reply::Stored(Place { queue: result.queue, offset }),
        _ => Reply::Done,
    }
}
