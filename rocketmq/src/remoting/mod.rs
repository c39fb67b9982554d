//! RocketMQ's classic protocol, "remoting". Each node is a name server and a broker at once.
//!
//! ```text
//! socket ─► connection, intake ─► dispatch ─► send, pull, offsets, members, ... ─► broker Session
//! ```
//!
//! This only translates. All that must outlive a connection is the broker's, so any node takes any request.
//! The hard part is that clients learn of a change only when they next ask for a route, every 30 s; `topology`
//! and `herding` say what is done about that.
//!
//! Left out: lite and static topics, light message queues and class filters. They are answered "not supported".

mod admin;
mod assignment;
mod blocks;
mod client;
mod connection;
mod delay;
mod directory;
mod dispatch;
mod failure;
#[cfg(test)]
mod fuzz;
mod herding;
mod intake;
mod line;
mod lookup;
mod members;
mod offsets;
mod pop;
mod pull;
pub mod remote;
mod replies;
mod retry;
mod roster;
mod route;
mod send;
mod topology;
mod transactions;
mod wire;

use std::{sync::Arc, time::Duration};

use holdfast_broker::{Account, Broker, Connection};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use self::{directory::Directory, roster::Roster, topology::Topologies};

/// Nodes ask about each other once a second. Sent away any sooner, a consumer would be sent straight back.
const NEWS_DELAY: Duration = Duration::from_millis(1500);

/// Serves classic RocketMQ clients.
pub struct Remoting {
    node: Arc<Node>,
    connections: TaskTracker,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// What a node's connections share.
struct Node {
    broker: Broker,
    /// In milliseconds since the Unix epoch.
    started_ms: u64,
    roster: Roster,
    directory: Directory,
    topologies: Topologies,
    /// Cancelled once pulls are to go to other nodes.
    steering: CancellationToken,
    /// Cancelled once connections are to end.
    closing: CancellationToken,
}

impl Remoting {
    /// The sockets of [`serve`](Self::serve) are to end in a reset, also when the process is killed.
    pub const ENDS_IN_RESET: bool = true;

    /// Whether a connection's first byte can be this protocol's: the high one of a length below 32 MiB.
    pub fn may_open_with(byte: u8) -> bool {
        byte <= 1
    }

    /// Must be called within a Tokio runtime.
    pub fn new(broker: Broker) -> Self {
        let node = Arc::new(Node {
            topologies: Topologies::new(broker.clone()),
            started_ms: broker.replica().cluster_time_ms(),
            broker,
            directory: Directory::default(),
            roster: Roster::default(),
            steering: CancellationToken::new(),
            closing: CancellationToken::new(),
        });
        let tasks = [
            tokio::spawn(herding::announce_changes(Arc::clone(&node))),
            tokio::spawn(replies::deliver_relayed(Arc::clone(&node))),
        ];
        Self { node, connections: TaskTracker::new(), _tasks: tasks.map(AbortOnDropHandle::new) }
    }

    /// Speaks with one client until it leaves or sends a malformed frame, or until this node stops serving.
    ///
    /// The socket should have `SO_LINGER` at zero. Java before 5.1.3 notices a reset at once, but after an
    /// orderly close it waits for each open request to time out.
    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        connection: Connection,
        account: Account,
    ) {
        // The drain does not wait for those who come back after it has closed their connections.
        let _tracked = (!self.node.closing.is_cancelled()).then(|| self.connections.token());
        connection::serve(&self.node, stream, connection, account).await;
    }

    /// Sends clients to other nodes while still serving them, and after `limit` closes their connections.
    /// Returns sooner if there is no client, or no other node.
    pub async fn drain(&self, limit: Duration) {
        self.node.broker.start_draining();
        self.connections.close();
        if self.node.topologies.current().another_node().is_some() {
            let steer = async {
                sleep(NEWS_DELAY).await;
                self.node.steering.cancel();
                sleep(limit.saturating_sub(NEWS_DELAY)).await;
            };
            tokio::select! {
                _ = timeout(limit, steer) => {}
                () = self.connections.wait() => {}
            }
        }
        self.node.closing.cancel();
        self.connections.wait().await;
    }
}
