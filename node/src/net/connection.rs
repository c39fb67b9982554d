//! One client connection, from its first byte to the front end that speaks its protocol.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use holdfast_broker::{Broker, Connection, Room};
use holdfast_rocketmq::Remoting;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Guard, Watcher,
    mended::Mended,
    request::Link,
    sniff::{Protocol, first_request, sniff},
    socket::{Growing, Socket},
    watch::Watch,
};
use crate::metrics::Metrics;

/// What a connection costs, with the kernel's part, and what HTTP/2 and TLS add to that.
pub(super) const BYTES: usize = 24 << 10;
const HTTP2_BYTES: usize = 20 << 10;
const TLS_BYTES: usize = 16 << 10;

/// For the first bytes, and likewise for a TLS handshake.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// For the head of an HTTP/1 request, counted from the reply before it: so also how long a connection may idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection whose other end has vanished is closed, with its holds, after about twice this.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// How long the streams of a closing HTTP/2 connection have to end by themselves.
const STREAM_GRACE: Duration = Duration::from_secs(1);
/// For the first request of an HTTP/2 connection to a node that is not serving.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_millis(250);
const HEADER_BYTES: u32 = 64 << 10;
/// A connection's window, in those of its streams. It is more than can wait for room, so the rest never starve.
const CONNECTION_WINDOWS: u32 = 128;
/// Each held pull is a stream, and one connection may carry all of an application's.
const STREAMS: u32 = 1 << 17;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// What answers on the client ports.
pub(crate) struct Frontends {
    pub(crate) http: Router,
    pub(crate) grpc: Router,
    pub(crate) broker: Broker,
    pub(crate) watcher: Arc<Watcher>,
    /// Of an HTTP/2 stream.
    pub(crate) window: usize,
    pub(crate) remoting: Arc<Remoting>,
    pub(crate) guard: Guard,
    pub(crate) require_tls: bool,
    pub(crate) serving: watch::Receiver<bool>,
    /// Cancelled when the node stops: connections finish what is in flight, and take no more.
    pub(crate) stopping: CancellationToken,
    pub(crate) metrics: Metrics,
}

impl Frontends {
    pub(super) async fn converse(
        self: &Arc<Self>,
        stream: Box<dyn holdfast_host::Socket>,
        mut connection: Connection,
        tls: TlsAcceptor,
        watch: Arc<Watch>,
    ) -> anyhow::Result<()> {
        stream.keep_alive(KEEPALIVE)?;

        let (protocol, stream) = self.greeting(sniff(Socket::new(stream, watch.clone()))).await?;
        let frontends = self.clone();
        if protocol != Protocol::Tls {
            choose_close(protocol, stream.get_ref())?;
            let link = Link { frontends, connection, secure: !self.require_tls, watch };
            return self.speak(protocol, Box::new(stream), link).await;
        }
        let _room = self.grow(&watch, TLS_BYTES).await?;
        let (protocol, stream) = self
            .greeting(Box::pin(async {
                let (protocol, stream) = sniff(tls.accept(stream).await?).await?;
                choose_close(protocol, stream.get_ref().get_ref().0.get_ref())?;
                Ok((protocol, Box::new(stream)))
            }))
            .await?;
        connection.tls = true;
        self.speak(protocol, stream, Link { frontends, connection, secure: true, watch }).await
    }

    async fn grow(&self, watch: &Watch, bytes: usize) -> anyhow::Result<Room> {
        self.watcher.room_for(&watch.account, bytes).await.context("there is no memory for it")
    }

    async fn greeting<T>(
        &self,
        step: impl Future<Output = std::io::Result<T>>,
    ) -> anyhow::Result<T> {
        let stopped = async {
            self.stopping.cancelled().await;
            // A client that has just connected is about to speak, and should get an answer.
            tokio::time::sleep(STREAM_GRACE / 10).await;
        };
        tokio::select! {
            outcome = timeout(GREETING_TIMEOUT, step) => Ok(outcome??),
            () = stopped => anyhow::bail!("the node is stopping"),
        }
    }

    async fn speak(
        &self,
        protocol: Protocol,
        stream: Box<dyn Stream>,
        link: Link,
    ) -> anyhow::Result<()> {
        let (connection, secure, watch) =
            (link.connection.clone(), link.secure, link.watch.clone());
        let link = Arc::new(link);
        let service = service_fn(move |request| link.clone().answer(request));
        // Boxed, so that each connection pays for the state of its own protocol alone.
        match protocol {
            Protocol::Tls => anyhow::bail!("TLS inside TLS"),
            Protocol::Remoting if !secure => anyhow::bail!("a RocketMQ client did not use TLS"),
            Protocol::Remoting => {
                Box::pin(self.remoting.serve(stream, connection, watch.account.clone())).await;
                Ok(())
            }
            Protocol::Http1 => {
                let stream = Growing::new(stream, watch.account.clone());
                let mut http =
                    Box::pin(http1_settings().serve_connection(TokioIo::new(stream), service));
                tokio::select! {
                    biased;
                    outcome = &mut http => return Ok(outcome?),
                    () = self.closing() => http.as_mut().graceful_shutdown(),
                }
                Ok(http.await?)
            }
            Protocol::Http2 => {
                let _room = self.grow(&watch, HTTP2_BYTES).await?;
                let stream = Mended::new(self.turn_away_if_idle(stream).await?);
                let mut http = Box::pin(
                    http2_settings(self.window).serve_connection(TokioIo::new(stream), service),
                );
                tokio::select! {
                    biased;
                    outcome = &mut http => return Ok(outcome?),
                    () = self.closing() => http.as_mut().graceful_shutdown(),
                }
                // A node that stops waits for its writes, and then ends what is left by exiting.
                if self.stopping.is_cancelled() {
                    Ok(http.await?)
                } else {
                    Ok(timeout(STREAM_GRACE, http).await??)
                }
            }
        }
    }

    /// A node that is not serving gives its settings only to a client that asks something unprompted, as Holdfast's
    /// own does. The others find the connection closed, and try their next address.
    async fn turn_away_if_idle(&self, stream: Box<dyn Stream>) -> anyhow::Result<Box<dyn Stream>> {
        if *self.serving.borrow() {
            return Ok(stream);
        }
        let asked = timeout(FIRST_REQUEST_TIMEOUT, first_request(stream)).await;
        Ok(Box::new(asked.context("the node is not serving")??))
    }

    /// Resolves when clients should move to another node. One that connects later may stay, to ask for the
    /// node's status or to wait for its recovery.
    async fn closing(&self) {
        let mut serving = self.serving.clone();
        let lost = pin!(async {
            _ = serving.wait_for(|serving| *serving).await;
            _ = serving.wait_for(|serving| !serving).await;
        });
        self.stopping.run_until_cancelled(lost).await;
    }
}

fn choose_close(protocol: Protocol, socket: &Socket) -> std::io::Result<()> {
    match protocol {
        Protocol::Remoting if Remoting::ENDS_IN_RESET => socket.tcp.reset_on_close(),
        _ => Ok(()),
    }
}

fn http1_settings() -> http1::Builder {
    let mut settings = http1::Builder::new();
    settings
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(HEADER_BYTES as usize);
    settings
}

fn http2_settings(window: usize) -> http2::Builder<TokioExecutor> {
    let window = u32::try_from(window).expect("a window is a few MiB at most");
    let mut settings = http2::Builder::new(TokioExecutor::new());
    settings
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .initial_stream_window_size(window)
        .initial_connection_window_size(window * CONNECTION_WINDOWS)
        .max_header_list_size(HEADER_BYTES)
        .max_concurrent_streams(STREAMS)
        // A client that gives up many pulls at once is no attack.
        .max_pending_accept_reset_streams(4096);
    settings
}
