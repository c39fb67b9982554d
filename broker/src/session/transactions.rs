//! Ending transactions, and asking producers about the ones that they have not ended.
//!
//! Each node asks the producers that are connected to it. It first claims the check through the log, so that
//! a half message is asked about once in each interval, and only a check that has someone to go to counts.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use holdfast_model::{Locator, Message, Need, QueueId, Result, TopicName, TransactionId};
use holdfast_queue::{
    command::{Command, expect_reply},
    tables::HalfRow,
    view::View,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    Cargo, Session,
    local::transactions::{Bookmark, PAGE_ROWS},
    route::{Home, Scope},
};
use crate::Room;

/// Checks that may wait for one producer.
const BACKLOG: usize = 64;
/// What a producer's place costs while no check waits for it.
const CHECKER_BYTES: usize = 10 << 10;

/// Which half messages a producer can be asked about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CheckScope {
    /// Those of this topic that name no producer group.
    Topic(TopicName),
    /// Those that name this producer group.
    ProducerGroup(String),
}

impl CheckScope {
    fn hash(&self) -> u64 {
        match self {
            Self::Topic(topic) => HalfRow::scope("", topic.as_str()),
            Self::ProducerGroup(group) => HalfRow::scope(group, ""),
        }
    }
}

/// A question to a producer, answered with [`Session::end_transaction`] or not at all.
#[derive(Clone, Debug)]
pub struct TransactionCheck {
    /// The transaction.
    pub id: TransactionId,
    /// The topic that the message was sent to.
    pub topic: TopicName,
    /// The queue that it will go to.
    pub queue: QueueId,
    /// As given with the send.
    pub producer_group: String,
    /// When it was stored, in milliseconds since the Unix epoch.
    pub stored_at_ms: u64,
    /// Which question about it this is, from 1.
    pub number: u32,
    /// The half message.
    pub message: Message,
}

/// A producer's questions. Dropping it ends them.
pub struct TransactionChecks(mpsc::Receiver<TransactionCheck>);

impl TransactionChecks {
    /// The next question, or `None` once the node stops.
    pub async fn next(&mut self) -> Option<TransactionCheck> {
        self.0.recv().await
    }
}

/// The producers connected to this node.
#[derive(Default)]
pub(crate) struct Checkers(Mutex<BTreeMap<u64, (Bookmarks, Vec<Checker>)>>);

type Bookmarks = BTreeMap<Home, Bookmark>;

struct Checker {
    session: Session,
    questions: mpsc::Sender<TransactionCheck>,
    _room: Room,
}

impl Session {
    /// Commits or rolls back a half message. Safe to repeat for an hour; the opposite verdict is a conflict.
    pub async fn end_transaction(&self, id: TransactionId, commit: bool) -> Result<()> {
        self.at_home(self.home(id.0.shard()).await?, Scope::any(), |at| {
            at.end_transaction(id, commit)
        })
        .await
    }

    /// Asks this node's producers about the half messages that are due.
    pub(crate) async fn check_transactions(&self) {
        let scopes = self.desk.checkers.scopes();
        if scopes.is_empty() {
            return;
        }
        let here = self
            .shards
            .with_root()
            .into_iter()
            .filter(|it| it.view().totals.halves > 0)
            .map(|it| it.id);
        let homes: BTreeSet<Home> =
            here.chain(self.shards.digests.with_halves().into_iter().map(Some)).collect();
        for error in join_all(homes.into_iter().map(|home| self.check_in(home, &scopes)))
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            tracing::debug!(%error, "transaction checks are put off");
        }
    }

    async fn check_in(&self, home: Home, scopes: &[u64]) -> Result<()> {
        let mut questions = Vec::new();
        for &scope in scopes {
            let bookmark =
                self.desk.checkers.0.lock().get(&scope).and_then(|it| it.0.get(&home).copied());
            let (halves, bookmark) = self
                .at_home(home, Scope::any(), |at| {
                    at.due_halves(scope, bookmark.unwrap_or_default())
                })
                .await?;
            if let Some((bookmarks, producers)) = self.desk.checkers.0.lock().get_mut(&scope) {
                bookmarks.insert(home, bookmark);
                let view = self.root().view();
                questions.extend(
                    halves
                        .into_iter()
                        .filter_map(|(at, half)| Some((at, question(&view, half, producers)?))),
                );
            }
        }
        let mut questions = questions.into_iter().peekable();
        while questions.peek().is_some() {
            self.ask_about(home, questions.by_ref().take(PAGE_ROWS).collect()).await?;
        }
        Ok(())
    }

    async fn ask_about(
        &self,
        home: Home,
        mut questions: BTreeMap<Locator, Question>,
    ) -> Result<()> {
        let claim = Command::ClaimChecks { halves: questions.keys().copied().collect() };
        for locator in expect_reply!(self.run_on(home, Scope::any(), &claim).await?, Claimed) {
            let (half, producer, room) =
                questions.remove(&locator).expect("apply grants only what was claimed");
            if let Some(Cargo { topic, mut messages }) =
                self.at_home(home, Scope::any(), |at| at.half(locator)).await?
                && let Some(mut message) = messages.pop()
            {
                message.body = room.fill(message.body);
                let HalfRow { pending, producer_group, stored_ms: stored_at_ms, checks, .. } = half;
                let (id, queue) = (TransactionId(locator), pending.queue);
                producer.send(TransactionCheck {
                    id,
                    topic,
                    queue,
                    producer_group,
                    stored_at_ms,
                    number: checks + 1,
                    message,
                });
            }
        }
        Ok(())
    }

    /// Offers to be asked about undecided transactions, on the topics that the caller may produce to.
    pub async fn transaction_checks(&self, scope: CheckScope) -> Result<TransactionChecks> {
        match &scope {
            CheckScope::Topic(topic) => self.authorize(Need::PRODUCE.on(topic)).await?,
            CheckScope::ProducerGroup(_) => self.authorize(Need::PRODUCE).await?,
        }
        let room = self.tab.lasting(CHECKER_BYTES)?;
        let (questions, checks) = mpsc::channel(BACKLOG);
        self.desk.checkers.0.lock().entry(scope.hash()).or_default().1.push(Checker {
            session: self.clone(),
            questions,
            _room: room,
        });
        Ok(TransactionChecks(checks))
    }
}

/// A half message that is due, with room reserved at a producer.
type Question = (HalfRow, mpsc::OwnedPermit<TransactionCheck>, Room);

impl Checkers {
    /// Those that still have a producer.
    fn scopes(&self) -> Vec<u64> {
        let mut checkers = self.0.lock();
        checkers.retain(|_, (_, producers)| {
            producers.retain(|producer| !producer.questions.is_closed());
            !producers.is_empty()
        });
        checkers.keys().copied().collect()
    }

    pub(crate) fn close(&self) {
        self.0.lock().clear();
    }
}

fn question(view: &View, half: HalfRow, producers: &[Checker]) -> Option<Question> {
    // Each check goes to another producer, in case one of them does not know.
    let in_turn = producers.iter().cycle().skip(half.checks as usize).take(producers.len());
    let mut allowed =
        in_turn.filter(|each| each.session.permit(view, Need::PRODUCE.on(&half.topic)).is_ok());
    let bytes = usize::try_from(half.pending.bytes).ok()?;
    let (place, room) = allowed.find_map(|Checker { session, questions, .. }| {
        Some((questions.clone().try_reserve_owned().ok()?, session.tab.try_notice(bytes)?))
    })?;
    Some((half, place, room))
}
