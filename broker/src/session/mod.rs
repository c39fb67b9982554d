//! Every operation of the broker, for one caller. Each checks the caller's rights first, so a front end
//! cannot forget to.
//!
//! A node may be behind. It answers from its own view when that is a "yes", and takes a read barrier before it
//! says "no" or reports state that must be current.

mod admin;
mod audit;
mod clients;
mod cluster;
mod copying;
mod dead_letters;
mod find;
mod groups;
mod members;
mod mirrors;
mod pending;
mod preview;
mod pull;
mod purge;
mod quotas;
mod receive;
mod refusals;
mod relay;
mod rights;
mod room;
mod seek;
mod send;
mod settle;
mod skip;
mod source;
mod start;
mod status;
mod topics;
mod trace;
mod traffic;
mod transactions;
mod unfinished;
mod usage;
mod whole;

use std::{sync::Arc, time::Duration};

use holdfast_model::{MemberId, Message, Need, Result};
use holdfast_queue::{
    command::{Command, Reply, Toll},
    view::View,
};
use tokio::time::Instant;

pub use self::{
    admin::User,
    audit::AuditQuery,
    clients::ClientList,
    copying::Whole,
    dead_letters::{DeadLetter, LettersTaken},
    find::{By, Lookup, Page},
    groups::{Commit, GroupInfo, GroupQueue, GroupTopic, Oldest},
    members::Assignment,
    mirrors::{Mirror, Mirrors},
    pending::{PendingKind, PendingMessage, PendingQuery, Wait},
    preview::Loss,
    pull::{PullRequest, PullStatus, Pulled},
    purge::PurgeOutcome,
    receive::{Delivery, ReceiveRequest},
    refusals::Refusal,
    rights::Rights,
    seek::SeekRequest,
    send::SendRequest,
    skip::SkipRequest,
    start::Start,
    status::Backlog,
    trace::{GroupTrace, MessageTrace},
    traffic::Overview,
    transactions::{CheckScope, TransactionCheck, TransactionChecks},
    unfinished::{LeaseCursor, OpenLease},
    usage::{TopicUsage, Usage, UserUsage},
    whole::Waiter,
};
use self::{
    receive::Receivers, refusals::LoggedRefusals, rights::Caller, transactions::Checkers,
    unfinished::Surveys,
};
use crate::{Connection, Credentials, Tab, error::no_leader, logins::Logins, shard::Shard};

/// What one node remembers of its callers, from one request to the next.
#[derive(Default)]
pub(crate) struct Desk {
    pub(crate) logins: Logins,
    pub(crate) receivers: Receivers,
    pub(crate) checkers: Checkers,
    refusals: LoggedRefusals,
    pub(crate) surveys: Surveys,
}

/// A caller's handle on the broker. Cheap to make and to clone.
///
/// Dropping a future ends its hold. A write that was already proposed may still take effect.
#[derive(Clone)]
pub struct Session {
    shard: Arc<Shard>,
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
        shard: Arc<Shard>,
        desk: Arc<Desk>,
        connection: Connection,
        credentials: Credentials,
        tab: Tab,
    ) -> Self {
        let timeout = shard.write_timeout();
        let caller = Arc::new(Caller::new(connection, credentials));
        Self {
            shard,
            desk,
            caller,
            timeout,
            tab,
            encoded_size: Message::size,
            member: None,
            error: None,
        }
    }

    /// Sets how long each write or read barrier may take, waiting out an election included. The default is 5 s.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(crate::limits::WAIT), ..self }
    }

    /// Asks the view, and asks again behind a barrier before passing on a "no".
    async fn confirmed<T>(&self, ask: impl Fn(&View) -> Result<T>) -> Result<T> {
        let first = ask(&self.shard.view());
        if first.is_ok() { first } else { self.current(ask).await }
    }

    /// Asks a view that has everything acknowledged before the call.
    async fn current<T>(&self, ask: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.barrier().await?;
        let answer = ask(&self.shard.view());
        self.slowed(answer).await
    }

    async fn barrier(&self) -> Result<()> {
        if !self.shard.is_serving() {
            return Err(no_leader());
        }
        // Boxed, so that the many held pulls do not each carry room for it.
        Box::pin(self.shard.replica.barrier(self.deadline())).await.map_err(|_| no_leader())?;
        // So that a node which has just become ready does not refuse its first administrator.
        Box::pin(self.shard.found_administrator()).await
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
        self.shard.writer.submit(self.paid(command, Toll::default()), self.deadline())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }
}
