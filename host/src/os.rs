//! The operating system, through tokio.

#![expect(clippy::disallowed_methods, reason = "this is what they are kept for")]

use std::{io, net::SocketAddr, panic, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, lookup_host},
    task::JoinError,
};

use crate::{Buffers, Host, Listener, Socket};

/// Deep enough for every client of a dead node to arrive at once. The system may cut it.
const BACKLOG: u32 = 4096;
const PROBES: u32 = 3;

/// The machine that this process runs on.
#[derive(Debug)]
pub struct Os;

impl Host for Os {
    fn listen<'a>(
        &'a self,
        address: &'a str,
        buffers: Buffers,
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            // Most clients try IPv4 first for a name such as `localhost`.
            let address = lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
            let address = address.ok_or_else(|| io::Error::other("the name has no address"))?;
            Ok(Box::new(bind(address, buffers)?) as _)
        })
    }

    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { Ok(prompt(TcpStream::connect(address).await?)) })
    }

    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let ended =
            async |result: Result<(), JoinError>| match result.map_err(JoinError::try_into_panic) {
                Ok(()) => {}
                Err(Ok(panic)) => panic::resume_unwind(panic),
                // The runtime is shutting down, and is about to drop the caller too.
                Err(Err(_)) => std::future::pending().await,
            };
        tokio::task::spawn_blocking(work).then(ended).boxed()
    }
}

fn bind(address: SocketAddr, buffers: Buffers) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    buffers.received.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))?;
    #[cfg(target_os = "linux")]
    buffers.unsent.map_or(Ok(()), |bytes| SockRef::from(&socket).set_tcp_notsent_lowat(bytes))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn prompt(stream: TcpStream) -> Box<dyn Socket> {
    // This fails only on a connection that has ended, as its first read will say.
    _ = stream.set_nodelay(true);
    Box::new(stream)
}

impl Listener for TcpListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, SocketAddr)>> {
        Box::pin(async { self.accept().await.map(|(stream, from)| (prompt(stream), from)) })
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

impl Socket for TcpStream {
    fn keep_alive(&self, idle: Duration) -> io::Result<()> {
        let probes =
            TcpKeepalive::new().with_time(idle).with_interval(idle / PROBES).with_retries(PROBES);
        SockRef::from(self).set_tcp_keepalive(&probes)
    }

    fn reset_on_close(&self) -> io::Result<()> {
        SockRef::from(self).set_linger(Some(Duration::ZERO))
    }

    #[cfg(target_os = "linux")]
    fn stranger(&self) -> io::Result<Option<u32>> {
        crate::owner::stranger(self.local_addr()?, self.peer_addr()?)
    }
}
