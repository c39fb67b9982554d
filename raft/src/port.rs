//! The peer port: takes connections, and the streams on those that are trunks, to whom they are meant for.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use holdfast_host::{Listener, Socket};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::exchange::Exchange;
use crate::peer::{Hello, Link, Opening, Purpose, Trunk, socket, within};
use crate::server::Server;
use crate::shards::Shards;

/// Twice what the largest cluster needs.
const MAX_CONNECTIONS: usize = 2560;
/// A misdirected peer calls many times a second, and one line now and then says enough.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Port {
    pub(crate) root: Arc<Server>,
    pub(crate) shards: Arc<Shards>,
    pub(crate) exchange: Arc<Exchange>,
}

impl Port {
    pub(crate) async fn serve(self: Arc<Self>, listener: Box<dyn Listener>) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let next_complaint = Arc::new(parking_lot::Mutex::new(Instant::now()));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Most likely out of file descriptors, which passes.
                    tracing::debug!(%error, "cannot accept a peer connection");
                    sleep(Duration::from_millis(20)).await;
                    continue;
                }
            };
            let (port, next_complaint) = (self.clone(), next_complaint.clone());
            self.root.life.spawn(async move {
                let Err(error) = port.converse(stream).await else { return };
                let mut next_complaint = next_complaint.lock();
                if error.kind() == io::ErrorKind::InvalidData && *next_complaint <= Instant::now() {
                    *next_complaint = Instant::now() + COMPLAINT_INTERVAL;
                    tracing::warn!(%from, %error, "refused a connection to the peer port");
                } else {
                    tracing::debug!(%from, %error, "a peer connection ended");
                }
                drop(slot);
            });
        }
    }

    async fn converse(&self, stream: Box<dyn Socket>) -> io::Result<()> {
        let config = &self.root.consensus.config;
        let ((hello, greeting), mut link) = within(config.stall_timeout(), async {
            let mut link = Link::new(socket::accept(config, stream).await?);
            Ok((link.reader.frame::<Hello>().await?, link))
        })
        .await?;
        if hello.purpose != Purpose::Trunk {
            let server = self.server_for(&hello);
            return server
                .life
                .run(server.converse(&hello, greeting, link))
                .await
                .unwrap_or(Ok(()));
        }
        self.root.welcome(&hello, greeting, &mut link).await?;
        let accept = |opening, payloads, link| self.take(hello.from.node, opening, payloads, link);
        let Err(ended) = Trunk::new().carry(link, config.stall_timeout(), accept).await;
        Err(ended)
    }

    /// The root's refuses what is meant for a shard that this node does not hold.
    fn server_for(&self, hello: &Hello) -> Arc<Server> {
        let held = hello.group.shard().and_then(|shard| self.shards.get(shard));
        held.map_or_else(|| self.root.clone(), |held| held.server)
    }

    fn take(&self, from: u32, opening: Opening, mut payloads: Vec<Bytes>, link: Link) {
        match opening {
            Opening::Call => self.exchange.receive(from, payloads.pop().unwrap_or_default(), link),
            Opening::Pulses => {
                let pulses = self.shards.pulses.clone();
                self.root.life.spawn(async move { _ = pulses.send(from, link).await });
            }
            Opening::Shard(hello) => {
                let server = self.server_for(&hello);
                server.life.clone().spawn(async move {
                    if let Err(error) = server.converse(&hello, payloads, link).await {
                        tracing::debug!(from, group = %hello.group, %error, "a stream ended");
                    }
                });
            }
        }
    }
}
