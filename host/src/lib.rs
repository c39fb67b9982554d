//! The network and the threads that a node is given: the operating system's, or the simulator's.
//!
//! A node opens no socket and starts no thread but through its [`Host`]. Its files come with its store's `Disk`.
//!
//! Left out: clocks and randomness. A node takes those from `std`, tokio and `rand`, and the simulator replaces them
//! underneath.

mod connector;
mod os;
#[cfg(target_os = "linux")]
mod owner;

use std::{fmt::Debug, io, net::SocketAddr, time::Duration};

use futures::future::BoxFuture;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::oneshot,
};

pub use self::{connector::Connector, os::Os};

/// Where a node runs.
pub trait Host: Debug + Send + Sync {
    /// Listens on `HOST:PORT`.
    fn listen<'a>(
        &'a self,
        address: &'a str,
        buffers: Buffers,
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;

    /// Connects to `HOST:PORT`. A name is resolved anew each time.
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;

    /// Runs `work` where it may block, and passes its panic on. Dropping the future does not stop it.
    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;
}

impl dyn Host {
    /// [`run`](Host::run), for work with a result.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (done, mut result) = oneshot::channel();
        self.run(Box::new(|| _ = done.send(work()))).await;
        result.try_recv().expect("the work has run")
    }
}

/// Limits on what the kernel holds for each connection of a listener. The default leaves both to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffers {
    /// Bytes that have arrived and are unread.
    pub received: Option<u32>,
    /// Bytes that are written and not yet sent.
    pub unsent: Option<u32>,
}

/// A port that is open.
pub trait Listener: Send + Sync {
    /// The next connection, and where it comes from. Safe to cancel.
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, SocketAddr)>>;

    /// The address that it is bound to.
    fn address(&self) -> io::Result<SocketAddr>;
}

/// A TCP connection that sends small writes at once.
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    /// Has the connection probed after it was `idle` this long, so that it ends if its other end has vanished.
    fn keep_alive(&self, idle: Duration) -> io::Result<()>;

    /// Makes closing it a reset, which discards what the other end has yet to get.
    fn reset_on_close(&self) -> io::Result<()>;

    /// The user at its other end, if the system tells that this is another of the machine's, and not root.
    fn stranger(&self) -> io::Result<Option<u32>> {
        Ok(None)
    }
}
