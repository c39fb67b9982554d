//! Ending transactions, and asking producers about the ones that they have not ended.
//!
//! Each node asks the producers that are connected to it. It first claims the check through the log, so that
//! a half message is asked about once in each interval, and only a check that has someone to go to counts.

use std::{collections::HashMap, sync::Arc};

use holdfast_model::{Locator, Message, Need, QueueId, Result, TopicName, TransactionId};
use holdfast_queue::{
    command::{Command, expect_reply},
    missing::no_such_transaction,
    rules::FORMAT,
    tables::{Checks, HalfRow, Halves, NO_TOPIC, Verdicts},
    view::View,
};
use holdfast_storage::{Read, Store};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{Session, rights::unnamed};
use crate::{Room, shard::Shard};

/// Checks that may wait for one producer.
const BACKLOG: usize = 64;
/// What a producer's place costs while no check waits for it.
const CHECKER_BYTES: usize = 10 << 10;
/// The half messages of one scope that are looked at in one round, and those that are claimed in one command.
const PAGE_ROWS: usize = 256;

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
pub(crate) struct Checkers(Mutex<HashMap<u64, (Bookmark, Vec<Checker>)>>);

/// How far a scope's rows in `Checks` have been read.
#[derive(Clone, Copy, Default)]
struct Bookmark {
    /// No row is due before this. A scan that starts here passes no tombstones of the transactions that have ended.
    floor_ms: u64,
    /// Where the next round goes on, so that halves which nobody here can be asked about hide no others.
    next: Option<(u64, Locator)>,
}

impl Bookmark {
    /// The next page of what is due. No row that is yet to be written is due before `log_time_ms`.
    fn turn(
        &mut self,
        store: &Store,
        scope: u64,
        (log_time_ms, now_ms): (u64, u64),
    ) -> holdfast_storage::Result<Vec<(Locator, HalfRow)>> {
        let (state, (from_ms, from)) =
            (store.read(), self.next.unwrap_or((self.floor_ms, Locator::default())));
        let last = (scope, now_ms.max(from_ms), Locator::LAST);
        let mut page = state.scan::<Checks>((scope, from_ms, from)..=last, PAGE_ROWS + 1)?;
        if self.next.is_none() {
            let first_ms = page.first().map_or(u64::MAX, |((_, due_ms, _), ())| *due_ms);
            self.floor_ms = self.floor_ms.max(first_ms.min(log_time_ms));
        }
        self.next = page.get(PAGE_ROWS).map(|((_, due_ms, locator), ())| (*due_ms, *locator));
        page.truncate(PAGE_ROWS);
        let halves = page
            .into_iter()
            .map(|((_, _, at), ())| Ok(state.get::<Halves>(&at)?.map(|half| (at, half))));
        halves.filter_map(Result::transpose).collect()
    }
}

struct Checker {
    session: Session,
    questions: mpsc::Sender<TransactionCheck>,
    _room: Room,
}

impl Session {
    /// Commits or rolls back a half message. Safe to repeat for an hour; the opposite verdict is a conflict.
    pub async fn end_transaction(
        &self,
        TransactionId(locator): TransactionId,
        commit: bool,
    ) -> Result<()> {
        self.authorize(Need::PRODUCE).await?;
        if self.seat().is_some() {
            let topic = self.topic_of_transaction(locator).await?;
            let need = Need { topic: topic.as_ref(), ..Need::PRODUCE };
            self.authorize(need).await.map_err(unnamed("transaction"))?;
        }
        self.submit(Command::EndTransaction { locator, commit }).await.map(drop)
    }

    /// `None` for one that has ended, and whose message is gone.
    async fn topic_of_transaction(&self, locator: Locator) -> Result<Option<TopicName>> {
        let half = || self.shard.on_disk(move |store| store.read().get::<Halves>(&locator));
        if let Some(half) = half().await? {
            return Ok(Some(half.topic));
        }
        self.barrier().await?;
        if let Some(half) = half().await? {
            return Ok(Some(half.topic));
        }
        let verdict =
            self.shard.on_disk(move |store| store.read().get::<Verdicts>(&(NO_TOPIC, locator)));
        verdict.await?.ok_or_else(no_such_transaction)?;
        self.shard.home_topic(locator).await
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
    /// Asks this node's producers about the half messages that are due.
    pub(crate) async fn ask_due(&self, shard: &Arc<Shard>) -> Result<()> {
        let mut questions = self.due(shard).await?.into_iter().peekable();
        while questions.peek().is_some() {
            Self::ask(shard, questions.by_ref().take(PAGE_ROWS).collect()).await?;
        }
        Ok(())
    }

    async fn ask(shard: &Shard, mut questions: HashMap<Locator, Question>) -> Result<()> {
        let claim = Command::ClaimChecks { halves: questions.keys().copied().collect() };
        for locator in expect_reply!(shard.write(claim).await?, Claimed) {
            let (half, producer, room) =
                questions.remove(&locator).expect("apply grants only what was claimed");
            if let Some((topic, mut message)) = shard.read_message(locator).await? {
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

    async fn due(&self, shard: &Shard) -> Result<Vec<(Locator, Question)>> {
        let bookmarks = self.bookmarks();
        let (has_halves, times) = {
            let view = shard.view();
            // The upgrade indexes the halves of format 1, and a bookmark must not have passed them by then.
            let has_halves = view.totals.halves > 0 && view.totals.format >= FORMAT;
            (has_halves, (view.log_time_ms, shard.now_ms(&view)))
        };
        let mut questions = Vec::new();
        for (scope, mut bookmark) in bookmarks.into_iter().filter(|_| has_halves) {
            let turn = move |store: &Store| Ok((bookmark.turn(store, scope, times)?, bookmark));
            let (halves, bookmark) = shard.on_disk(turn).await?;
            if let Some((kept, producers)) = self.0.lock().get_mut(&scope) {
                *kept = bookmark;
                let view = shard.view();
                questions.extend(
                    halves
                        .into_iter()
                        .filter_map(|(at, half)| Some((at, question(&view, half, producers)?))),
                );
            }
        }
        Ok(questions)
    }

    /// Of the scopes that still have a producer.
    fn bookmarks(&self) -> Vec<(u64, Bookmark)> {
        let mut checkers = self.0.lock();
        checkers.retain(|_, (_, producers)| {
            producers.retain(|producer| !producer.questions.is_closed());
            !producers.is_empty()
        });
        checkers.iter().map(|(scope, (bookmark, _))| (*scope, *bookmark)).collect()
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
