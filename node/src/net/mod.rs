//! The client ports. Each one speaks every protocol, with TLS or without.

mod connection;
mod descriptors;
mod guard;
mod mended;
mod reply;
mod request;
mod sniff;
mod socket;
mod watch;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use holdfast_broker::Connection;
use holdfast_host::{Buffers, Host, Listener};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

pub(crate) use self::{connection::Frontends, guard::Guard, watch::Watcher};

const FIXED_BUFFER_BYTES: u32 = 1 << 20;
const UNSENT_BYTES: u32 = 128 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// Ports that are bound, and not yet answered.
pub(crate) struct Ports {
    listeners: Vec<Box<dyn Listener>>,
    max_connections: usize,
}

impl Ports {
    pub(crate) async fn bind(host: &dyn Host, addresses: &[String], window: usize) -> Result<Self> {
        // The kernel's buffers count against a container's limit, and would grow to megabytes for each connection.
        // One that was asked for is cut to a few hundred KiB, so a node with memory to spare lets them grow.
        let received = u32::try_from(window).ok().filter(|bytes| *bytes <= FIXED_BUFFER_BYTES);
        let buffers = Buffers { received, unsent: Some(UNSENT_BYTES) };
        let mut listeners = Vec::new();
        for address in addresses {
            listeners.push(
                host.listen(address, buffers)
                    .await
                    .with_context(|| format!("cannot listen on {address}"))?,
            );
        }
        Ok(Self { listeners, max_connections: descriptors::for_clients() })
    }

    pub(crate) fn addresses(&self) -> Result<Vec<SocketAddr>> {
        self.listeners.iter().map(|listener| Ok(listener.address()?)).collect()
    }

    /// Serves until the front ends are told to stop. The tracker is done once the last connection has ended.
    pub(crate) fn open(self, frontends: Frontends, tls: TlsAcceptor) -> TaskTracker {
        let door = Door {
            frontends: Arc::new(frontends),
            tls,
            slots: Arc::new(Semaphore::new(self.max_connections)),
            tasks: TaskTracker::new(),
        };
        tokio::spawn(door.frontends.watcher.clone().run());
        for (index, listener) in self.listeners.into_iter().enumerate() {
            let stopping = door.frontends.stopping.clone();
            door.tasks
                .spawn(stopping.run_until_cancelled_owned(door.clone().accept(index, listener)));
        }
        door.tasks.close();
        door.tasks
    }
}

#[derive(Clone)]
struct Door {
    frontends: Arc<Frontends>,
    tls: TlsAcceptor,
    slots: Arc<Semaphore>,
    tasks: TaskTracker,
}

impl Door {
    async fn accept(self, index: usize, listener: Box<dyn Listener>) {
        let mut next_complaint = tokio::time::Instant::now();
        let mut complain = |cause: &dyn std::fmt::Display| {
            if next_complaint <= tokio::time::Instant::now() {
                next_complaint = tokio::time::Instant::now() + COMPLAINT_INTERVAL;
                tracing::warn!(%cause, "cannot accept client connections");
            }
        };
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    complain(&error);
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            // Closed rather than left waiting, so that the client moves on to another node.
            let Ok(slot) = self.slots.clone().try_acquire_owned() else {
                complain(&"the limit on open files leaves room for no more; raise `ulimit -n`");
                continue;
            };
            let (watcher, account) = (&self.frontends.watcher, self.frontends.watcher.account());
            let Some(room) = watcher.room_for(&account, connection::BYTES).await else {
                complain(&"the memory for connections is used up; raise --memory");
                continue;
            };
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            let connection = Connection::new(index, peer);
            let (frontends, tls) = (self.frontends.clone(), self.tls.clone());
            self.tasks.spawn(async move {
                frontends.metrics.connections.inc();
                let listed = frontends.broker.list(&connection);
                let converse = async |watch| {
                    tokio::select! {
                        biased;
                        () = listed.dismissed() => anyhow::bail!("an operator has closed it"),
                        outcome = frontends.converse(stream, connection, tls, watch) => outcome,
                    }
                };
                match frontends.watcher.watch(account, converse).await {
                    Some(Ok(())) => {}
                    Some(Err(error)) => {
                        tracing::debug!(%peer, %error, "a client connection failed")
                    }
                    None => tracing::debug!(%peer, "dropped a stalled or idle client connection"),
                }
                frontends.metrics.connections.dec();
                drop((slot, room));
            });
        }
    }
}
