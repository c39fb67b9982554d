//! A caller's operations on one of this node's replicas. Rights, and what else the root keeps, are looked up there.

pub(super) mod copying;
pub(super) mod cuts;
pub(super) mod dead_letters;
pub(super) mod find;
pub(super) mod groups;
pub(super) mod members;
mod mirrors;
pub(super) mod pending;
pub(super) mod preview;
pub(super) mod pull;
pub(super) mod purge;
pub(super) mod receive;
mod room;
pub(super) mod seek;
pub(super) mod send;
mod settle;
pub(super) mod skip;
pub(super) mod start;
mod topics;
pub(super) mod trace;
pub(super) mod traffic;
pub(super) mod transactions;
pub(super) mod unfinished;
pub(super) mod usage;
pub(super) mod whole;

use std::{ops::Deref, sync::Arc, time::Duration};

use holdfast_model::{GroupName, Message, Need, Result, TopicName};
use holdfast_queue::{
    command::{Command, Reply, Toll},
    view::{Reach, View},
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Session;
use crate::view_lock::ViewGuard;
use crate::{error::no_leader, shard::Shard};

/// How long a write waits for what it has sent to another shard. That arrives later all the same.
const DELIVERY_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Local<'a> {
    pub(super) session: &'a Session,
    pub(super) shard: Arc<Shard>,
}

impl Deref for Local<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session
    }
}

/// The messages of a command, with the topic that they were first sent to.
pub(crate) struct Cargo {
    pub(crate) topic: TopicName,
    pub(crate) messages: Vec<Message>,
}

impl Serialize for Cargo {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let messages = Vec::from_iter(self.messages.iter().map(|it| (it, &it.body)));
        (&self.topic, messages).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Cargo {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (topic, messages): (_, Vec<(Message, _)>) = Deserialize::deserialize(from)?;
        Ok(Self {
            topic,
            messages: messages.into_iter().map(|(it, body)| Message { body, ..it }).collect(),
        })
    }
}

impl Local<'_> {
    /// The root's view. It may be taken while the shard's is held, and not the other way round.
    fn metadata(&self) -> ViewGuard<'_> {
        self.root().view_again()
    }

    fn permit(&self, need: Need<'_>) -> Result<()> {
        if !self.shard.is_serving() {
            return Err(no_leader());
        }
        self.session.permit(&self.metadata(), need)
    }

    /// [`permit`](Self::permit), for a caller who may be held. A replica that is leaving would fall silent under it.
    fn permit_holding(&self, need: Need<'_>) -> Result<()> {
        if self.shard.takes_callers() {
            self.session.permit(&self.metadata(), need)
        } else {
            Err(no_leader())
        }
    }

    fn has_right(&self, need: Need<'_>) -> Result<()> {
        self.session.has_right(&self.metadata(), need)
    }

    fn reach(&self, right: Need<'_>, group: &GroupName) -> Reach {
        self.session.reach(&self.metadata(), right, group)
    }

    fn may_read_copy(&self, topic: &TopicName, origin: &TopicName) -> bool {
        self.session.may_read_copy(&self.metadata(), topic, origin)
    }

    /// Asks the shard's view, and asks again behind a barrier before passing on a "no".
    async fn confirmed<T>(&self, ask: impl Fn(&View) -> Result<T>) -> Result<T> {
        let first = ask(&self.shard.view());
        if first.is_ok() { first } else { self.current(ask).await }
    }

    /// Asks once both the shard and the root have everything acknowledged before the call.
    async fn current<T>(&self, ask: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        Box::pin(futures::future::try_join(self.session.barrier(), self.catch_up())).await?;
        let answer = ask(&self.shard.view());
        self.slowed(answer).await
    }

    /// For the shard alone.
    async fn barrier(&self) -> Result<()> {
        self.shard.barrier(self.deadline()).await
    }

    /// A barrier for a caller who has taken the root's.
    async fn catch_up(&self) -> Result<()> {
        if self.shard.id.is_some() { self.barrier().await } else { Ok(()) }
    }

    async fn write(&self, need: Need<'_>, command: Command) -> Result<Reply> {
        self.authorize(need).await?;
        self.submit(command).await
    }

    /// Queues a command of the caller, whose rights must have been checked.
    fn submit(&self, command: Command) -> impl Future<Output = Result<Reply>> + use<> {
        self.shard.writer.submit(self.paid(command, Toll::default()), self.deadline())
    }

    /// [`submit`](Self::submit), for a command that may make dead letters, replay them, or go into the audit trail.
    async fn submit_and_deliver(&self, command: Command) -> Result<Reply> {
        let last_id = self.shard.view().totals.last_id;
        let reply = self.submit(command).await?;
        self.await_crossings(last_id).await;
        Ok(reply)
    }

    /// Waits a moment for the crossings that have left since the shard's last id was `since`.
    async fn await_crossings(&self, since: u64) -> bool {
        let until = self.shard.view().totals.last_id;
        let are_delivered = || {
            let view = self.shard.view();
            view.passages.values().all(|it| it.last <= since || it.delivered >= it.last.min(until))
        };
        let delivered = async {
            loop {
                let changed = self.shard.audience.crossings_changed.notified();
                if are_delivered() {
                    return;
                }
                changed.await;
            }
        };
        are_delivered() || Box::pin(timeout(DELIVERY_WAIT, delivered)).await.is_ok()
    }

    /// For a command whose rights the session has checked, or that is the broker's own.
    pub(crate) async fn run(&self, command: &Command, cargo: &Option<Cargo>) -> Result<Reply> {
        if !self.shard.is_serving() {
            return Err(no_leader());
        }
        let (command, writer) = (self.paid(command.clone(), Toll::default()), &self.shard.writer);
        match cargo {
            Some(Cargo { topic, messages }) => {
                writer
                    .submit_with_messages(
                        topic.clone(),
                        command,
                        messages.clone(),
                        None,
                        self.deadline(),
                    )
                    .await
            }
            None => writer.submit(command, self.deadline()).await,
        }
    }

    /// Every call begins by adopting what it is about. This one does no more.
    pub(crate) async fn adopt(&self) -> Result<()> {
        self.permit(Need::ANY)
    }
}
