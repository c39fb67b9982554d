//! The sockets and the "threads" of one simulated process.

use std::{
    collections::BTreeMap,
    fmt, io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use holdfast_host::{Buffers, Host, Listener, Socket};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
};
use turmoil_net::shim::tokio::net::{TcpListener, TcpStream};

use super::network::note_use;
use crate::system::{self, MILLISECOND, Micros};

/// Where each address is really listened on. The kernels lack `SO_REUSEADDR`, so a node that starts again could not
/// have its old port.
static PORTS: Mutex<BTreeMap<SocketAddr, SocketAddr>> = Mutex::new(BTreeMap::new());

/// Work that may block, or the mere news that it is done.
pub(super) struct Job {
    pub(super) work: Option<Box<dyn FnOnce() + Send>>,
    pub(super) done: oneshot::Sender<()>,
}

/// Empty once its process has ended.
type Descriptor = Mutex<Option<TcpStream>>;

#[derive(Clone, Default)]
pub(super) struct SimHost(Arc<Mutex<Held>>);

#[derive(Default)]
struct Held {
    /// By when they are due, and then in order.
    jobs: BTreeMap<(Micros, u64), Job>,
    jobs_made: u64,
    /// Dropping a process's tasks need not drop these, since their owners may hold each other.
    sockets: Vec<Weak<Descriptor>>,
}

impl SimHost {
    pub(super) fn put_off(&self, job: Job, by: Micros) {
        let mut held = self.0.lock();
        held.jobs_made += 1;
        let key = (system::now() + by, held.jobs_made);
        held.jobs.insert(key, job);
    }

    pub(super) fn next_job(&self) -> Option<Micros> {
        self.0.lock().jobs.keys().next().map(|(due, _)| *due)
    }

    pub(super) fn due_job(&self) -> Option<Job> {
        Some(self.0.lock().jobs.first_entry().filter(|it| it.key().0 <= system::now())?.remove())
    }

    /// The two ends of each open connection, its own first.
    pub(super) fn connections(&self) -> Vec<(SocketAddr, SocketAddr)> {
        let ends = |it: &TcpStream| it.local_addr().ok().zip(it.peer_addr().ok());
        self.0.lock().sockets.iter().filter_map(|it| ends(it.upgrade()?.lock().as_ref()?)).collect()
    }

    pub(super) fn close_all(&self) {
        note_use();
        let Held { sockets, .. } = std::mem::take(&mut *self.0.lock());
        sockets.iter().filter_map(Weak::upgrade).for_each(|socket| *socket.lock() = None);
    }

    fn adopt(&self, stream: TcpStream) -> Box<dyn Socket> {
        let (socket, sockets) = (Arc::new(Mutex::new(Some(stream))), &mut self.0.lock().sockets);
        sockets.retain(|it| it.strong_count() > 0);
        sockets.push(Arc::downgrade(&socket));
        Box::new(Stream(socket))
    }
}

impl fmt::Debug for SimHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimHost")
    }
}

fn parse(address: &str) -> io::Result<SocketAddr> {
    address.parse().map_err(io::Error::other)
}

impl Host for SimHost {
    fn listen<'a>(
        &'a self,
        address: &'a str,
        _: Buffers,
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async {
            let address = parse(address)?;
            let listener = TcpListener::bind(SocketAddr::new(address.ip(), 0)).await?;
            PORTS.lock().insert(address, listener.local_addr()?);
            Ok(Box::new(Port { listener, address, host: self.clone() }) as _)
        })
    }

    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async {
            let address = parse(address)?;
            let address = PORTS.lock().get(&address).copied().unwrap_or(address);
            note_use();
            Ok(self.adopt(TcpStream::connect(address).await?))
        })
    }

    /// A job runs whole, between two tasks. It may wait first, as for a thread, and so be overtaken.
    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let (done, is_done) = oneshot::channel();
        let wait = match rand::random_range(0..100) {
            0 => rand::random_range(0..20 * MILLISECOND),
            1..20 => rand::random_range(0..MILLISECOND),
            _ => 0,
        };
        self.put_off(Job { work: Some(work), done }, wait);
        is_done.map(drop).boxed()
    }
}

struct Port {
    listener: TcpListener,
    address: SocketAddr,
    host: SimHost,
}

impl Listener for Port {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, SocketAddr)>> {
        Box::pin(async {
            self.listener.accept().await.map(|(it, from)| (self.host.adopt(it), from))
        })
    }

    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

struct Stream(Arc<Descriptor>);

impl Stream {
    fn poll<T>(
        &self,
        poll: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.0.lock().as_mut().map_or(Poll::Pending, |stream| poll(Pin::new(stream)))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        note_use();
    }
}

impl Socket for Stream {
    fn keep_alive(&self, _: Duration) -> io::Result<()> {
        Ok(())
    }

    fn reset_on_close(&self) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_read(cx, into))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        note_use();
        self.poll(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        note_use();
        self.poll(|stream| stream.poll_shutdown(cx))
    }
}
