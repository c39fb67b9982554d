//! What the requests of one connection share.

use std::{
    collections::HashMap,
    net::{SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use holdfast_broker::{Filter, GroupName, MemberId, Result, TopicName};
use parking_lot::Mutex;
use tokio::{
    net::lookup_host,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Node,
    wire::{Command, record::NO_HOST},
};
use crate::Connection;

/// Messages that may wait for the client to read them, in bytes.
const UNREAD_BYTES: u32 = 8 << 20;
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Client {
    pub(super) node: Arc<Node>,
    pub(super) connection: Connection,
    /// This node's address, as records and offset ids carry it.
    pub(super) store_host: SocketAddrV4,
    /// Requests to the client.
    pub(super) notices: mpsc::Sender<Command>,
    /// The consumer groups that its heartbeats have named.
    pub(super) consumers: Mutex<HashMap<GroupName, Consumer>>,
    /// For each of its producer groups, the task that passes on transaction checks.
    pub(super) checkers: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
    /// Cancelled when the connection ends, or is to end.
    pub(super) ending: CancellationToken,
    unread: Arc<Semaphore>,
}

/// A client's part in one group. Filters are kept by client, so that members who disagree each get their own.
pub(super) struct Consumer {
    pub(super) id: MemberId,
    pub(super) filters: HashMap<TopicName, Result<Filter>>,
    pub(super) starts_at_a_time: bool,
}

impl Client {
    pub(super) async fn new(
        node: &Arc<Node>,
        connection: Connection,
        notices: mpsc::Sender<Command>,
    ) -> Self {
        let topology = node.topologies.current();
        let address = topology.own_address(connection.listener);
        Self {
            node: Arc::clone(node),
            connection,
            store_host: resolve(address).await.unwrap_or(NO_HOST),
            notices,
            consumers: Mutex::default(),
            checkers: Mutex::default(),
            ending: node.closing.child_token(),
            unread: Arc::new(Semaphore::new(UNREAD_BYTES as usize)),
        }
    }

    /// Waits until the client has read enough to be sent about `bytes` more of messages.
    pub(super) async fn room_for(&self, bytes: usize) -> Room {
        let permit = Arc::clone(&self.unread).acquire_many_owned(permits(bytes)).await;
        Room(permit.expect("the semaphore is never closed"))
    }

    pub(super) fn room_now_for(&self, bytes: usize) -> Option<Room> {
        Arc::clone(&self.unread).try_acquire_many_owned(permits(bytes)).ok().map(Room)
    }
}

fn permits(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX).min(UNREAD_BYTES)
}

async fn resolve(address: Option<&str>) -> Option<SocketAddrV4> {
    let mut found = timeout(LOOKUP_TIMEOUT, lookup_host(address?)).await.ok()?.ok()?;
    found.find_map(
        |address| if let SocketAddr::V4(address) = address { Some(address) } else { None },
    )
}

/// Leave to buffer a reply, so that a client that asks and never reads cannot fill the node's memory.
pub(super) struct Room(OwnedSemaphorePermit);

impl Room {
    /// The room is free again once the body has been written and dropped.
    pub(super) fn fill(self, body: Vec<u8>) -> Bytes {
        struct Filled {
            body: Vec<u8>,
            _permit: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Filled {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }
        Bytes::from_owner(Filled { body, _permit: self.0 })
    }
}
