//! Messages that become visible only if the sender's own transaction commits.

use std::{convert::Infallible, time::Duration};

use holdfast_model::limits::millis;
use tokio::time::sleep;

use crate::{
    Client, Code, Error, Message, Producer, Result,
    call::{Backoff, rpc},
    proto::{
        self, CheckTransactionsRequest, EndTransactionRequest, Transactional,
        outgoing_message::Visibility,
    },
    transport::Node,
};

/// What became of the local transaction behind a half message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver the message.
    Commit,
    /// Drop the message.
    Rollback,
    /// Ask again later.
    Undecided,
}

/// The broker's question about an undecided message.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Check {
    /// Where it was sent. A producer group is asked about its messages in every topic.
    pub topic: String,
    /// The half message.
    pub message: proto::Message,
}

/// Sends transactional messages to one topic. See [`Client::transactions`].
#[derive(Clone, Debug)]
pub struct Transactions {
    client: Client,
    producer: Producer,
    topic: String,
    settings: Transactional,
}

impl Client {
    /// Transactional sends to a topic. Any process of the same `producer_group` may be asked about
    /// a message that its sender left undecided.
    pub fn transactions(&self, topic: &str, producer_group: &str) -> Transactions {
        let settings =
            Transactional { producer_group: producer_group.into(), first_check_ms: None };
        Transactions {
            client: self.clone(),
            producer: self.producer(topic),
            topic: topic.into(),
            settings,
        }
    }

    /// Commits a half message, or else rolls it back. Safe to repeat.
    pub async fn end_transaction(&self, transaction_id: &str, commit: bool) -> Result<()> {
        let request = EndTransactionRequest { transaction_id: transaction_id.into(), commit };
        rpc!(self, Idempotent, messaging.end_transaction(request)).map(drop)
    }
}

impl Transactions {
    /// How long a message may stay undecided before the broker asks about it. The default is 6 s.
    #[must_use]
    pub fn first_check(mut self, after: Duration) -> Self {
        self.settings.first_check_ms = Some(millis(after));
        self
    }

    /// Stores a hidden half message, and returns its transaction's id. It cannot also be delayed.
    pub async fn prepare(&self, message: Message) -> Result<String> {
        if message.0.visibility.is_some() {
            return Err(Error::new(
                Code::InvalidArgument,
                "a transactional message cannot be delayed",
            ));
        }
        let stored = self
            .producer
            .send(message.visible(Visibility::Transactional(self.settings.clone())))
            .await?;
        let id = stored
            .transaction_id()
            .ok_or_else(|| Error::unknown("the node's reply names no transaction"))?;
        Ok(id.to_owned())
    }

    /// Makes a half message visible. Safe to repeat.
    pub async fn commit(&self, transaction_id: &str) -> Result<()> {
        self.client.end_transaction(transaction_id, true).await
    }

    /// Drops a half message. Safe to repeat.
    pub async fn rollback(&self, transaction_id: &str) -> Result<()> {
        self.client.end_transaction(transaction_id, false).await
    }

    /// Answers the broker's questions about undecided messages, one at a time, for as long as it is
    /// awaited. It outlives any outage, and returns only an error that waiting cannot mend.
    pub async fn answer_checks<F>(&self, decide: impl Fn(Check) -> F) -> Result<Infallible>
    where
        F: Future<Output = Verdict>,
    {
        let (nodes, mut backoff) = (&self.client.nodes, Backoff::default());
        loop {
            let (index, node) = nodes.pick(None).await?;
            let error = tokio::select! {
                Err(error) = self.answer_on(&node, &decide) => error,
                () = nodes.forsaken(index) => node.silence(),
            };
            if !error.is_transient() {
                return Err(error);
            }
            nodes.failed(index);
            sleep(backoff.next()).await;
        }
    }

    async fn answer_on<F>(&self, node: &Node, decide: &impl Fn(Check) -> F) -> Result<Infallible>
    where
        F: Future<Output = Verdict>,
    {
        let producer_group = self.settings.producer_group.clone();
        let request = CheckTransactionsRequest { topic: self.topic.clone(), producer_group };
        let opened = node.messaging().check_transactions(request).await;
        let mut checks = opened.map_err(|status| node.error(&status))?.into_inner();
        while let Some(check) = checks.message().await.map_err(|status| node.error(&status))? {
            let question = Check { topic: check.topic, message: check.message.unwrap_or_default() };
            let answered = match decide(question).await {
                Verdict::Commit => self.commit(&check.transaction_id).await,
                Verdict::Rollback => self.rollback(&check.transaction_id).await,
                Verdict::Undecided => Ok(()),
            };
            if let Err(error) = answered {
                // Either it has been decided since, or the broker will ask again.
                tracing::warn!(%error, transaction = check.transaction_id, "a verdict was not taken");
            }
        }
        Err(node.silence())
    }
}
