//! One HTTP or gRPC request: who may ask, on whose tab, and which front end answers.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
    routing::future::RouteFuture,
};
use holdfast_broker::{Code, Connection, Introduction, Result, Session, Tab};
use holdfast_proto::v1::ERROR_CODE_KEY;
use http::{
    HeaderMap, HeaderValue, Request, Version,
    header::{CONNECTION, CONTENT_TYPE, EXPECT, USER_AGENT, X_CONTENT_TYPE_OPTIONS},
};
use hyper::body::{Body as _, Incoming};
use tower::Service;

use super::{Frontends, reply::Reply, watch::Watch};
use crate::{grpc::Method, http as rest, intake::Intake, native};

/// What an open request costs besides its head: its stream, its task and its session.
const REQUEST_BYTES: usize = 6 << 10;

/// What the requests of one connection share.
pub(super) struct Link {
    pub(super) frontends: Arc<Frontends>,
    pub(super) connection: Connection,
    /// False for a connection that lacks the TLS that this node requires.
    pub(super) secure: bool,
    pub(super) watch: Arc<Watch>,
}

impl Link {
    pub(super) fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Reply>, Infallible>> {
        let (version, headers) = (request.version(), request.headers());
        let is_grpc = version == Version::HTTP_2
            && headers
                .get(CONTENT_TYPE)
                .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let method = is_grpc.then(|| Method::of(request.uri().path()));
        let head = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        let head = head.sum::<usize>() + request.uri().query().map_or(0, str::len);
        let tab = self.watch.account.open_tab(REQUEST_BYTES + head);
        let is_get = request.method() == http::Method::GET;
        // Boxed, so that a held pull carries no room for a request that is long gone.
        let opening = Box::pin(self.clone().open(request, method, Tab::clone(&tab)));
        async move {
            let opened = opening.await;
            let mut response = match opened {
                Ok(routed) => routed.await?,
                Err(refusal) => *refusal,
            };
            if method.is_none() {
                let bytes = usize::try_from(response.size_hint().lower()).unwrap_or(usize::MAX);
                if is_get && let Err(full) = tab.listing(bytes) {
                    response =
                        rest::Failure::from(holdfast_broker::Error::from(full)).into_response();
                }
                finish_headers(&mut response, version);
            }
            self.frontends.metrics.count_failure(&response);
            self.watch.count_head();
            Ok(response.map(|body| Reply::new(body, tab, self.watch.clone(), method)))
        }
    }

    /// Reads the request, and returns its front end's work on it.
    async fn open(
        self: Arc<Self>,
        request: Request<Incoming>,
        method: Option<Method>,
        tab: Tab,
    ) -> Result<RouteFuture<Infallible>, Box<Response>> {
        let Frontends { broker, grpc, http, window, .. } = &*self.frontends;
        let (head, body) = request.into_parts();
        let mut request = Request::from_parts(head, ());
        // Pings and probes would crowd the list of clients.
        if !matches!(request.uri().path(), "/healthz" | "/readyz" | "/holdfast.v1.Messaging/Ping") {
            self.connection.count_request(|| introduction(request.headers(), method));
        }
        let session = match method {
            Some(Method { is_rocketmq: true, .. }) => broker.session_on(
                &tab,
                &self.connection,
                holdfast_rocketmq::grpc::credentials(request.headers()),
            ),
            Some(_) => {
                broker.session_on(&tab, &self.connection, native::credentials(request.headers()))
            }
            None => broker
                .session_on(&tab, &self.connection, native::credentials(request.headers()))
                .with_encoded_size(rest::encoded_size),
        };
        if let Err(error) = self.check(&request, method.is_some()) {
            return Err(Box::new(match method {
                Some(_) => crate::grpc::status(error).into_http(),
                None => rest::Failure::from(error).into_response(),
            }));
        }
        session.identify();
        let intake =
            Intake::new(body, if request.version() == Version::HTTP_2 { *window } else { 0 });
        let read = match method {
            Some(method) => method.read(&mut request, intake, &session).await,
            None => read_body(&request, intake, &session).await,
        };
        let body = read.map_err(|error| match method {
            Some(method) => method.refusal(request.headers(), error),
            None => rest::Failure::from(error).into_response(),
        })?;
        request.extensions_mut().insert(self.connection.clone());
        request.extensions_mut().insert(session);
        Ok(match method {
            Some(_) => grpc.clone().call(request.map(|()| body)),
            None => http.clone().call(rest::with_literal_system_topics(request.map(|()| body))),
        })
    }

    fn check(&self, request: &Request<()>, is_grpc: bool) -> Result<()> {
        // Probes tell nothing, and come from load balancers that know neither our names nor our certificate.
        if matches!(request.uri().path(), "/healthz" | "/readyz") {
            return Ok(());
        }
        if !self.secure {
            return Err(Code::Forbidden.because("this node requires TLS"));
        }
        let guard = &self.frontends.guard;
        guard.check_origin(request)?;
        // A browser speaks HTTP/2 only over TLS, where a rebound name fails the certificate check.
        if !is_grpc {
            guard.check_host(request)?;
        }
        native::check_cluster(&self.frontends.broker, request.headers())
    }
}

fn introduction(headers: &HeaderMap, method: Option<Method>) -> Introduction {
    let protocol = match method {
        Some(Method { is_rocketmq: true, .. }) => {
            return holdfast_rocketmq::grpc::introduction(headers);
        }
        Some(_) => "native",
        None => "http",
    };
    let agent = headers.get(USER_AGENT).map(HeaderValue::as_bytes).unwrap_or_default();
    Introduction {
        protocol: protocol.into(),
        version: String::from_utf8_lossy(agent).into(),
        name: None,
    }
}

async fn read_body(request: &Request<()>, mut intake: Intake, session: &Session) -> Result<Body> {
    session.tab().admit(0)?;
    let read = intake.whole(session).await;
    if read.is_err() && !request.headers().contains_key(EXPECT) {
        intake.pass_over_body(session.tab().open_another(REQUEST_BYTES));
    }
    read.map(Body::from)
}

fn finish_headers(response: &mut Response, version: Version) {
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // Most of what such a poll costs is its connection.
    let code = headers.get(ERROR_CODE_KEY);
    if version < Version::HTTP_2 && code.is_some_and(|code| code == Code::TooManyHolds.as_str()) {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
}
