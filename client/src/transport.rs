//! The gRPC connections to one node.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use holdfast_host::Connector;
use tokio::sync::watch;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use crate::{
    Code, Error, Result,
    proto::{
        CLUSTER_ID_KEY, MAX_ENCODED_BYTES, admin_client::AdminClient, groups_client::GroupsClient,
        messaging_client::MessagingClient, mirror_client::MirrorClient,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A silent connection is replaced after twice this, rather than left to TCP's back-off.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
const FRAME_BYTES: u32 = 1 << 20;

type Transport = InterceptedService<Channel, Headers>;

/// The `authorization` entry, if there is a user.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials(Option<AsciiMetadataValue>);

impl Credentials {
    pub(crate) fn basic(access_key: &str, secret: &str) -> Self {
        let text = format!("Basic {}", STANDARD.encode(format!("{access_key}:{secret}")));
        let mut value = AsciiMetadataValue::try_from(text).expect("base64 is ASCII");
        // This keeps it out of `Debug` output as well.
        value.set_sensitive(true);
        Self(Some(value))
    }
}

/// What each call carries.
#[derive(Clone, Debug)]
pub(crate) struct Headers {
    pub(crate) credentials: Credentials,
    /// A node may have come back in another cluster since it was last pinged.
    pub(crate) cluster: watch::Receiver<Option<u64>>,
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.credentials.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        if let Some(id) = *self.cluster.borrow() {
            let value = format!("{id:016x}").try_into().expect("hex is ASCII");
            request.metadata_mut().insert(CLUSTER_ID_KEY, value);
        }
        Ok(request)
    }
}

fn channel(endpoint: &Endpoint, connector: Option<&Connector>) -> Channel {
    connector.map_or_else(
        || endpoint.connect_lazy(),
        |it| endpoint.connect_with_connector_lazy(it.clone()),
    )
}

/// One node. Its connections open on first use, and again after a failure.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) address: String,
    endpoint: Endpoint,
    connector: Option<Connector>,
    transport: Transport,
}

impl Node {
    pub(crate) fn new(
        address: &str,
        tls: Option<&ClientTlsConfig>,
        connector: Option<&Connector>,
        headers: &Headers,
    ) -> Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some() && !address.contains(['/', '@']))
            .ok_or_else(|| {
                Error::new(Code::InvalidArgument, format!("{address:?} is not host:port"))
            })?
            .user_agent(concat!("holdfast-client/", env!("CARGO_PKG_VERSION")))
            .expect("it is ASCII")
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        if let Some(tls) = tls {
            // tonic's connect timeout does not cover the handshake.
            endpoint =
                endpoint.tls_config(tls.clone().timeout(CONNECT_TIMEOUT)).map_err(|error| {
                    let cause = std::error::Error::source(&error).unwrap_or(&error);
                    Error::new(
                        Code::InvalidArgument,
                        format!("cannot set up TLS for {address}: {cause}"),
                    )
                })?;
        }
        let transport = InterceptedService::new(channel(&endpoint, connector), headers.clone());
        Ok(Self { address: address.to_owned(), endpoint, connector: connector.cloned(), transport })
    }

    /// A connection of its own, so that pings never queue behind message bodies.
    pub(crate) fn pinger(&self) -> MessagingClient<Channel> {
        MessagingClient::new(channel(&self.endpoint, self.connector.as_ref()))
    }

    pub(crate) fn messaging(&self) -> MessagingClient<Transport> {
        MessagingClient::new(self.transport.clone()).max_decoding_message_size(MAX_ENCODED_BYTES)
    }

    pub(crate) fn groups(&self) -> GroupsClient<Transport> {
        // A receive is cut by the mean size of each send's messages, which the largest may far exceed.
        GroupsClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn admin(&self) -> AdminClient<Transport> {
        // A listing of every topic has no bound below the sum of the limits on topics and queues.
        AdminClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn mirror(&self) -> MirrorClient<Transport> {
        MirrorClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn error(&self, status: &Status) -> Error {
        match Error::from_status(status, &self.address) {
            // Another node may do. The pings find out whether any does.
            error if error.code() == Code::WrongCluster => {
                Error::new(Code::Unavailable, format!("{}: {}", self.address, error.message()))
            }
            error => error,
        }
    }

    /// The failure of a call that was given up before its reply.
    pub(crate) fn silence(&self) -> Error {
        Error::unknown(format!("{}: no reply in time", self.address))
    }
}
