//! Every operation of the broker, for one caller. Each checks the caller's rights first, so a front end
//! cannot forget to.
//!
//! A node may be behind. It answers from its own view when that is a "yes", and takes a read barrier before it
//! says "no" or reports state that must be current.
//!
//! What concerns a topic is [routed](route) to a replica of its shard, on this node or another, and runs there as
//! [`Local`](local::Local).

mod admin;
mod audit;
mod clients;
mod cluster;
mod consuming;
mod copying;
mod groups;
mod inspecting;
mod local;
mod members;
mod mirrors;
mod quotas;
mod refusals;
mod relay;
mod rights;
mod room;
mod route;
mod sending;
mod settling;
mod source;
mod status;
mod topics;
mod transactions;
mod usage;

use std::{sync::Arc, time::Duration};

use holdfast_model::{MemberId, Message, Need, Result};
use holdfast_queue::{
    command::{Command, Reply, Toll},
    view::View,
};
use tokio::time::Instant;

pub(crate) use self::local::Cargo;
pub use self::{
    admin::User,
    audit::AuditQuery,
    clients::ClientList,
    local::{
        copying::Whole,
        dead_letters::{DeadLetter, LettersTaken},
        find::{By, Lookup, Page},
        groups::{Commit, GroupInfo, GroupQueue, GroupTopic, Oldest},
        members::Assignment,
        pending::{PendingKind, PendingMessage, PendingQuery, Wait},
        preview::Loss,
        pull::{PullRequest, PullStatus, Pulled},
        purge::PurgeOutcome,
        receive::{Delivery, ReceiveRequest},
        seek::SeekRequest,
        send::SendRequest,
        skip::SkipRequest,
        start::Start,
        trace::{GroupTrace, MessageTrace},
        unfinished::{LeaseCursor, OpenLease},
        usage::{TopicUsage, Usage, UserUsage},
        whole::Waiter,
    },
    mirrors::{Mirror, Mirrors},
    refusals::Refusal,
    rights::Rights,
    status::Backlog,
    transactions::{CheckScope, TransactionCheck, TransactionChecks},
    usage::Overview,
};
use self::{
    local::{cuts::Cuts, receive::Receivers, unfinished::Surveys},
    refusals::LoggedRefusals,
    rights::{Caller, Voucher},
    route::Adopted,
    transactions::Checkers,
};
use crate::{
    Connection, Credentials, Tab, commons::Commons, logins::Logins, shard::Shard, shards::Shards,
};

/// What one node remembers of its callers, from one request to the next.
#[derive(Default)]
pub(crate) struct Desk {
    pub(crate) logins: Logins,
    pub(crate) receivers: Receivers,
    pub(crate) checkers: Checkers,
    refusals: LoggedRefusals,
    pub(crate) surveys: Surveys,
    pub(crate) adopted: Adopted,
    pub(crate) cuts: Cuts,
}

/// A caller's handle on the broker. Cheap to make and to clone.
///
/// Dropping a future ends its hold. A write that was already proposed may still take effect.
#[derive(Clone)]
pub struct Session {
    shards: Arc<Shards>,
    desk: Arc<Desk>,
    caller: Arc<Caller>,
    timeout: Duration,
    tab: Tab,
    encoded_size: fn(&Message) -> usize,
    /// What traces are to show of this request, besides its connection.
    member: Option<MemberId>,
    error: Option<Arc<str>>,
}

impl Session {
    pub(crate) fn new(
        shards: Arc<Shards>,
        desk: Arc<Desk>,
        connection: Connection,
        credentials: Credentials,
        tab: Tab,
    ) -> Self {
        Self::of(shards, desk, Caller::new(connection, credentials, Voucher::Nobody), tab)
    }

    /// For the broker's own work, which needs no rights.
    pub(crate) fn own(shards: Arc<Shards>, desk: Arc<Desk>) -> Self {
        let (connection, tab) =
            (Connection::new(0, ([127, 0, 0, 1], 0).into()), shards.root.commons.own_tab());
        Self::of(
            shards,
            desk,
            Caller::new(connection, Credentials::Anonymous, Voucher::Broker),
            tab,
        )
    }

    fn of(shards: Arc<Shards>, desk: Arc<Desk>, caller: Caller, tab: Tab) -> Self {
        let (timeout, caller) = (shards.root.commons.write_timeout(), Arc::new(caller));
        Self {
            shards,
            desk,
            caller,
            timeout,
            tab,
            encoded_size: Message::size,
            member: None,
            error: None,
        }
    }

    fn root(&self) -> &Arc<Shard> {
        &self.shards.root
    }

    fn commons(&self) -> &Commons {
        &self.shards.root.commons
    }

    /// Sets how long each write or read barrier may take, waiting out an election included. The default is 5 s.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(crate::limits::WAIT), ..self }
    }

    /// Asks the root's view, and asks again behind a barrier before passing on a "no".
    async fn confirmed<T>(&self, ask: impl Fn(&View) -> Result<T>) -> Result<T> {
        let first = ask(&self.root().view());
        if first.is_ok() { first } else { self.current(ask).await }
    }

    /// Asks a view that has everything acknowledged before the call.
    async fn current<T>(&self, ask: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.barrier().await?;
        let answer = ask(&self.root().view());
        self.slowed(answer).await
    }

    async fn barrier(&self) -> Result<()> {
        self.root().barrier(self.deadline()).await?;
        Box::pin(self.root().found_shards()).await?;
        // So that a node which has just become ready does not refuse its first administrator.
        Box::pin(self.root().found_administrator()).await
    }

    async fn write(&self, need: Need<'_>, command: Command) -> Result<Reply> {
        self.authorize(need).await?;
        self.submit(command).await
    }

    /// A write that goes into the audit trail. Behind a barrier: a node that lags knows neither of a right that
    /// was just revoked, nor of all the topics of a group.
    async fn administer(&self, need: Need<'_>, command: Command) -> Result<Reply> {
        self.current(|view| self.permit(view, need)).await?;
        self.submit(self.audited(command)).await
    }

    /// Queues a command of the caller, whose rights must have been checked.
    fn submit(&self, command: Command) -> impl Future<Output = Result<Reply>> + use<> {
        self.root().writer.submit(self.paid(command, Toll::default()), self.deadline())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }
}
