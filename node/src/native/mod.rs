//! The native operations: each takes a request of `holdfast.v1`, calls the broker, and returns the reply.
//! gRPC and HTTP both come through here, so they cannot differ in meaning.

mod admin;
mod convert;
mod copies;
mod groups;
mod inspection;
mod leases;
mod messaging;
mod mirror;
mod users;

use std::net::SocketAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use holdfast_broker::{Broker, Code, Connection, Credentials, Result, Secret, Session, Tab};
use holdfast_proto::v1::{CLUSTER_ID_KEY, parse_cluster_id};
use http::{Extensions, HeaderMap, HeaderValue, header::AUTHORIZATION};

pub(crate) use self::admin::role_name;
pub use self::convert::message as api_message;

/// The operations, for one caller.
#[derive(Clone)]
pub(crate) struct Native {
    broker: Broker,
    session: Session,
    /// Which of the node's listeners the caller came through.
    listener: usize,
    peer: SocketAddr,
}

impl Native {
    /// Checks nothing yet: each operation checks the credentials against what it needs.
    pub(crate) fn for_request(broker: &Broker, extensions: &Extensions) -> Self {
        let marked = extensions.get().zip(extensions.get::<Session>());
        let (&Connection { listener, peer, .. }, session) =
            marked.expect("the listener marks each request");
        Self { broker: broker.clone(), session: session.clone(), listener, peer }
    }

    /// The same caller, for another request of a stream.
    pub(crate) fn on(&self, tab: &Tab) -> Self {
        Self { session: self.session.clone().on(tab), ..self.clone() }
    }

    pub(crate) fn session(&self) -> &Session {
        &self.session
    }

    fn cluster_id(&self) -> Option<String> {
        self.broker.replica().cluster_id().map(|id| format!("{id:016x}"))
    }
}

/// Refuses a request that names another cluster than this node's.
pub(crate) fn check_cluster(broker: &Broker, headers: &HeaderMap) -> Result<()> {
    let Some(meant) = headers.get(CLUSTER_ID_KEY) else { return Ok(()) };
    let meant = parse_cluster_id(&String::from_utf8_lossy(meant.as_bytes()))
        .map_err(|cause| Code::InvalidArgument.because(cause))?;
    match broker.replica().cluster_id() {
        Some(own) if own == meant => Ok(()),
        Some(own) => Err(Code::WrongCluster
            .because(format_args!("this node belongs to cluster {own:016x}, not to {meant:016x}"))),
        // It might found one while the request waits.
        None => Err(Code::Unavailable.because("this node has joined no cluster yet")),
    }
}

pub(crate) fn credentials(headers: &HeaderMap) -> Credentials {
    headers.get(AUTHORIZATION).and_then(basic_credentials).unwrap_or_default()
}

fn basic_credentials(header: &HeaderValue) -> Option<Credentials> {
    let (scheme, coded) = header.to_str().ok()?.split_once(' ')?;
    let text = String::from_utf8(STANDARD.decode(coded.trim()).ok()?).ok()?;
    let (access_key, secret) =
        text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(Credentials::Secret { access_key: access_key.to_owned(), secret: Secret::new(secret) })
}
