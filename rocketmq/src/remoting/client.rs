//! What the requests of one connection share.

use std::{
    collections::{HashMap, HashSet},
    net::{SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use holdfast_broker::{
    Account, Connection, Credentials, Filter, GroupName, MemberId, Result, Session, Tab, TopicName,
};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::{net::lookup_host, sync::mpsc, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Node,
    directory::Identity,
    line::Line,
    wire::{Command, record::NO_HOST},
};

const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Client {
    pub(super) node: Arc<Node>,
    pub(super) connection: Connection,
    /// This node's address, as records and offset ids carry it.
    pub(super) store_host: SocketAddrV4,
    pub(super) line: Arc<Line>,
    pub(super) identity: Mutex<Option<Identity>>,
    /// The groups that it has said it consumes in, when asked.
    pub(super) proven_groups: Mutex<HashSet<GroupName>>,
    /// The consumer groups that its heartbeats have named.
    pub(super) consumers: Mutex<HashMap<GroupName, Consumer>>,
    /// For each of its producer groups, the task that passes on transaction checks.
    pub(super) checkers: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
    /// Its requests whose sends are answered only after their replies.
    pub(super) awaited_replies: Mutex<HashMap<String, oneshot::Sender<()>>>,
    /// Cancelled when the connection ends, or is to end.
    pub(super) ending: CancellationToken,
    pub(super) account: Account,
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
        account: Account,
        notices: mpsc::Sender<Command>,
    ) -> Self {
        let topology = node.topologies.current();
        let address = topology.own_address(connection.listener);
        Self {
            node: Arc::clone(node),
            connection,
            store_host: resolve(address).await.unwrap_or(NO_HOST),
            line: Arc::new(Line::new(notices, account.clone())),
            identity: Mutex::default(),
            proven_groups: Mutex::default(),
            consumers: Mutex::default(),
            checkers: Mutex::default(),
            awaited_replies: Mutex::default(),
            ending: node.closing.child_token(),
            account,
        }
    }

    /// The store host of what is looked up. Tools tell whether a message was consumed only if it is the master's.
    pub(super) async fn master_host(&self) -> SocketAddrV4 {
        let topology = self.node.topologies.current();
        let master = topology.listed().first().and_then(|it| it.address(self.connection.listener));
        resolve(master).await.unwrap_or(self.store_host)
    }

    pub(super) fn session(&self, tab: &Tab, credentials: Credentials) -> Session {
        self.node.broker.session_on(tab, &self.connection, credentials)
    }
}

#[expect(clippy::disallowed_methods, reason = "simulated nodes have no names")]
async fn resolve(address: Option<&str>) -> Option<SocketAddrV4> {
    let mut found = timeout(LOOKUP_TIMEOUT, lookup_host(address?)).await.ok()?.ok()?;
    found.find_map(
        |address| if let SocketAddr::V4(address) = address { Some(address) } else { None },
    )
}
