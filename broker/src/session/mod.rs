//! Every operation of the broker, for one caller. Each checks the caller's rights first, so a front end
//! cannot forget to.
//!
//! A node may be behind. It answers from its own view when that is a "yes", and takes a read barrier before it
//! says "no" or reports state that must be current.

mod admin;
mod dead_letters;
mod find;
mod groups;
mod members;
mod pull;
mod receive;
mod refusals;
mod room;
mod seek;
mod send;
mod settle;
mod start;
mod status;
mod topics;
mod transactions;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::time::Instant;

pub use self::{
    admin::User,
    dead_letters::LettersTaken,
    groups::{Commit, GroupInfo, GroupQueue, GroupTopic},
    members::Assignment,
    pull::{PullRequest, PullStatus, Pulled},
    receive::{Delivery, ReceiveRequest},
    refusals::Refusal,
    seek::{Move, SeekRequest, Sought},
    send::{Repeats, SendRequest},
    start::Start,
    status::Backlog,
    topics::{Loss, Pendings, Topic, stored_topics},
    transactions::{CheckScope, TransactionCheck, TransactionChecks},
};
pub(crate) use self::{receive::Receivers, refusals::LoggedRefusals, transactions::Checkers};
use crate::{
    AccessKey, Code, Credentials, Message, Need, Result, Secret, Tab,
    broker::Shared,
    command::{Command, Reply},
    error::no_leader,
    view::View,
};

/// A caller's handle on the broker. Cheap to make and to clone.
///
/// Dropping a future ends its hold. A write that was already proposed may still take effect.
#[derive(Clone)]
pub struct Session {
    broker: Arc<Shared>,
    caller: Arc<Caller>,
    timeout: Duration,
    tab: Tab,
    encoded_size: fn(&Message) -> usize,
}

struct Caller {
    credentials: Credentials,
    /// The secret that the credentials were seen to prove, so that a large request is hashed once.
    proven: OnceLock<Secret>,
}

impl Session {
    pub(crate) fn new(broker: Arc<Shared>, credentials: Credentials, tab: Tab) -> Self {
        let timeout = broker.write_timeout();
        let caller = Arc::new(Caller { credentials, proven: OnceLock::new() });
        Self { broker, caller, timeout, tab, encoded_size: Message::size }
    }

    /// Sets how long each write or read barrier may take, waiting out an election included. The default is 5 s.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(crate::limits::WAIT), ..self }
    }

    /// Checks a need that no operation covers, such as a route look-up's.
    pub async fn authorize(&self, need: Need<'_>) -> Result<()> {
        self.confirmed(|view| self.permit(view, need)).await
    }

    /// Whether the broker is serving and the caller may do this, going by this node's view alone.
    fn permit(&self, view: &View, need: Need<'_>) -> Result<()> {
        if !self.broker.is_serving() {
            return Err(no_leader());
        }
        self.has_right(view, need)
    }

    fn has_right(&self, view: &View, need: Need<'_>) -> Result<()> {
        if view.users.is_empty() {
            return Ok(());
        }
        let Caller { credentials, proven } = &*self.caller;
        let Some(access_key) = credentials.access_key() else {
            return Err(Code::Unauthenticated
                .because("access control is on: give an access key and secret"));
        };
        let user =
            AccessKey::new(access_key).ok().and_then(|access_key| view.users.get(&access_key));
        let user = user
            .filter(|user| proven.get() == Some(&user.secret) || credentials.prove(&user.secret))
            .ok_or_else(|| Code::Unauthenticated.because("the access key or secret is wrong"))?;
        proven.get_or_init(|| user.secret.clone());
        if !need.is_met_by(&user.grants) {
            return Err(Code::Forbidden.because(format_args!("user {access_key} may not {need}")));
        }
        Ok(())
    }

    /// Asks the view, and asks again behind a barrier before passing on a "no".
    async fn confirmed<T>(&self, ask: impl Fn(&View) -> Result<T>) -> Result<T> {
        let first = ask(&self.broker.view());
        if first.is_ok() { first } else { self.current(ask).await }
    }

    /// Asks a view that has everything acknowledged before the call.
    async fn current<T>(&self, ask: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.barrier().await?;
        ask(&self.broker.view())
    }

    async fn barrier(&self) -> Result<()> {
        if !self.broker.is_serving() {
            return Err(no_leader());
        }
        // Boxed, so that the many held pulls do not each carry room for it.
        Ok(Box::pin(self.broker.replica.barrier(self.deadline())).await?)
    }

    async fn write(&self, need: Need<'_>, command: Command) -> Result<Reply> {
        self.authorize(need).await?;
        self.broker.writer.submit(command, self.deadline()).await
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }
}
