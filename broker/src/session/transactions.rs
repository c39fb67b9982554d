//! Ending transactions, and asking producers about the ones that they have not ended.
//!
//! Each node asks the producers that are connected to it. It first claims the check through the log, so that
//! a half message is asked about once in each interval, and only a check that has someone to go to counts.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Session;
use crate::{
    Locator, Message, Need, QueueId, Result, Room, TopicName, TransactionId,
    broker::Shared,
    command::{Command, expect_reply},
    tables::HalfRow,
    view::View,
};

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
pub(crate) struct Checkers(Mutex<HashMap<CheckScope, Vec<Checker>>>);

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
        let topic_of = |view: &View| view.halves.get(&locator).map(|half| half.topic.clone());
        let known = topic_of(&self.broker.view());
        let topic =
            if known.is_some() { known } else { self.current(|view| Ok(topic_of(view))).await? };
        let need = Need { topic: topic.as_ref(), ..Need::PRODUCE };
        self.write(need, Command::EndTransaction { locator, commit }).await.map(drop)
    }

    /// Offers to be asked about undecided transactions, on the topics that the caller may produce to.
    pub async fn transaction_checks(&self, scope: CheckScope) -> Result<TransactionChecks> {
        match &scope {
            CheckScope::Topic(topic) => self.authorize(Need::PRODUCE.on(topic)).await?,
            CheckScope::ProducerGroup(_) => self.authorize(Need::PRODUCE).await?,
        }
        let room = self.tab.lasting(CHECKER_BYTES)?;
        let (questions, checks) = mpsc::channel(BACKLOG);
        self.broker.checkers.0.lock().entry(scope).or_default().push(Checker {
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
    pub(crate) async fn ask_due(&self, broker: &Arc<Shared>) -> Result<()> {
        let mut questions = self.due(broker);
        if questions.is_empty() {
            return Ok(());
        }
        let claim = Command::ClaimChecks { halves: questions.keys().copied().collect() };
        for locator in expect_reply!(broker.write(claim).await?, Claimed) {
            let (half, producer, room) =
                questions.remove(&locator).expect("apply grants only what was claimed");
            if let Some((topic, mut message)) = broker.read_message(locator).await? {
                message.body = room.fill(message.body);
                let HalfRow { pending, producer_group, stored_ms: stored_at_ms, .. } = half;
                let (id, queue) = (TransactionId(locator), pending.queue);
                producer.send(TransactionCheck {
                    id,
                    topic,
                    queue,
                    producer_group,
                    stored_at_ms,
                    message,
                });
            }
        }
        Ok(())
    }

    fn due(&self, broker: &Shared) -> HashMap<Locator, Question> {
        let mut checkers = self.0.lock();
        checkers.retain(|_, producers| {
            producers.retain(|producer| !producer.questions.is_closed());
            !producers.is_empty()
        });
        if checkers.is_empty() {
            return HashMap::new();
        }
        let view = broker.view();
        let now_ms = broker.now_ms(&view);
        let due = view.halves.iter().filter(|(_, half)| half.next_check_ms <= now_ms);
        let questions = due.filter_map(|(locator, half)| {
            let producers = checkers.get(&match half.producer_group.as_str() {
                "" => CheckScope::Topic(half.topic.clone()),
                group => CheckScope::ProducerGroup(group.into()),
            })?;
            // Each check goes to another producer, in case one of them does not know.
            let in_turn = producers.iter().cycle().skip(half.checks as usize).take(producers.len());
            let mut allowed = in_turn
                .filter(|each| each.session.permit(&view, Need::PRODUCE.on(&half.topic)).is_ok());
            let bytes = usize::try_from(half.pending.bytes).ok()?;
            allowed.find_map(|Checker { session, questions, .. }| {
                let place = questions.clone().try_reserve_owned().ok()?;
                Some((*locator, (half.clone(), place, session.tab.try_notice(bytes)?)))
            })
        });
        questions.take(1024).collect()
    }

    pub(crate) fn close(&self) {
        self.0.lock().clear();
    }
}
