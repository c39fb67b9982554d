//! The push consumer: calls a handler for each message of a topic, at least once.
//!
//! [`member`] keeps the consumer in its group, and runs one [`queue`] worker for each queue that it
//! is given. A worker pulls, calls the handler, and commits the [`progress`] that is safe. Messages
//! that fail are handed to the broker, and come back through [`retries`].

mod lock;
mod member;
mod progress;
mod queue;
mod retries;
mod session;

use std::{fmt::Display, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, TryStreamExt};
use tokio::{task::JoinSet, time::sleep};

use self::session::{Handler, Session};
use crate::{
    CancellationToken, Client, Code, Filter, Position, Result, StoredMessage, call::persist,
    until::Until,
};

const END_POLL: Duration = Duration::from_millis(100);

/// How a [`Consumer`] shares out and handles messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Members share the queues, and handle many messages at once. A message that fails comes back
    /// after the group's retry delay, to any member, while later ones go ahead. In a FIFO group,
    /// this acts as `Ordered`.
    #[default]
    Concurrent,
    /// Members share the queues, and handle each queue's messages one after another, under a lock.
    /// A message that fails holds up its queue until it succeeds or becomes a dead letter.
    Ordered,
    /// Every member gets every message, from its start position on. No offsets are stored.
    Broadcast,
}

/// What a handler is given.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delivery {
    /// The message.
    pub message: StoredMessage,
    /// Which try this is, from 1. A delivery that is repeated because its queue moved is not counted.
    pub attempt: u32,
}

/// A member of a consumer group, not yet running. See [`Client::consumer`].
#[derive(Clone, Debug)]
#[must_use = "a consumer does nothing until it is run"]
pub struct Consumer {
    client: Client,
    group: String,
    topic: String,
    member: String,
    mode: Mode,
    concurrency: usize,
    start: Position,
    until: Option<Until>,
    filter: Filter,
    stop: CancellationToken,
}

impl Client {
    /// A member of `group` that reads `topic`.
    pub fn consumer(&self, group: &str, topic: &str) -> Consumer {
        Consumer {
            client: self.clone(),
            group: group.into(),
            topic: topic.into(),
            member: format!("{}-{:016x}", std::process::id(), rand::random::<u64>()),
            mode: Mode::default(),
            concurrency: 16,
            start: Position::EARLIEST,
            until: None,
            filter: Filter::ALL,
            stop: CancellationToken::new(),
        }
    }
}

impl Consumer {
    /// How messages are shared out and handled. All members of a group should agree.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// How many calls of the handler may run at once: 16 by default, and from 1 to 65,536.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls.clamp(1, 1 << 16), ..self }
    }

    /// Where a group that is new to the topic starts. The default is the earliest message.
    pub fn start(self, start: Position) -> Self {
        Self { start, ..self }
    }

    /// Takes nothing beyond what is the topic's end when it starts, or beyond a time, and stops once the group has
    /// come that far. Retries that are still waiting then are left for the group's next consumer.
    pub fn until(self, end: Position) -> Self {
        Self { until: Some(Until::new(end)), ..self }
    }

    /// Skips the messages that do not match.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Names the member. The name must be unique in the group, as the random default is.
    pub fn member(self, name: impl Into<String>) -> Self {
        Self { member: name.into(), ..self }
    }

    /// Stops the consumer once the token is cancelled: no further call of the handler starts, those
    /// that are running finish, their offsets are committed, and the member leaves its group.
    pub fn stop_on(self, token: &CancellationToken) -> Self {
        Self { stop: token.clone(), ..self }
    }

    /// Calls `handler` for each message until [stopped](Self::stop_on). An error or a panic in the
    /// handler fails that message alone.
    ///
    /// The consumer waits out any outage, and returns an error only if waiting cannot mend it.
    /// Dropping the future is like a crash: the group notices after about 6 s, and nothing is lost.
    pub async fn run<H, F, E>(mut self, handler: H) -> Result<()>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let handler = erase(handler);
        let Some(mode) = self.stop.run_until_cancelled(self.mode_in_group()).await else {
            return Ok(());
        };
        self.mode = mode?;
        let session = Session::new(self, handler);
        let fresh = async {
            match session.settings.mode {
                Mode::Concurrent | Mode::Ordered => {
                    let ended = session.or_stop(stop_at_the_end(&session));
                    tokio::join!(member::run(&session), session.stop.run_until_cancelled(ended)).0
                }
                Mode::Broadcast => broadcast(&session).await,
            }
        };
        tokio::join!(session.or_stop(fresh), session.or_stop(retries::run(&session)));
        session.outcome()
    }

    /// A FIFO group promises order, which concurrent calls would break.
    async fn mode_in_group(&self) -> Result<Mode> {
        if self.mode != Mode::Concurrent {
            return Ok(self.mode);
        }
        match persist(|| self.client.group_settings(&self.group)).await {
            Ok(group) if group.fifo => Ok(Mode::Ordered),
            Err(error) if error.code() != Code::GroupNotFound => Err(error),
            _ => Ok(Mode::Concurrent),
        }
    }
}

fn erase<H, F, E>(handler: H) -> Handler
where
    H: Fn(Delivery) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Display,
{
    let handler = Arc::new(handler);
    Box::new(move |delivery| {
        let handler = handler.clone();
        let call = async move { handler(delivery).await.map_err(|error| error.to_string()) };
        let caught = AssertUnwindSafe(call).catch_unwind();
        caught.map(|result| result.unwrap_or_else(|_| Err("the handler panicked".into()))).boxed()
    })
}

async fn stop_at_the_end(session: &Session) -> Result<()> {
    let Consumer { client, group, topic, until: Some(until), .. } = &session.settings else {
        return Ok(());
    };
    for (queue, end) in (0..).zip(until.ends(client, topic).await?) {
        // An empty queue needs no commit.
        let start = persist(|| client.find_offset(topic, queue, Position::EARLIEST)).await?;
        while persist(|| client.committed_offset(group, topic, queue))
            .await?
            .unwrap_or(0)
            .max(start)
            < *end
        {
            sleep(END_POLL).await;
        }
    }
    session.stop.cancel();
    Ok(())
}

async fn broadcast(session: &Arc<Session>) -> Result<()> {
    let Consumer { client, topic, start, until, filter, .. } = &session.settings;
    let mut calls = JoinSet::new();
    let dispatch = async {
        let follow = || client.start_following(topic, (*start, until.clone()), filter.clone());
        let mut messages = persist(follow).await?;
        while let Some(message) = messages.try_next().await? {
            let Some(turn) = session.turn(&session.stop).await else { break };
            let session = session.clone();
            calls.spawn(async move {
                session.or_stop(session.insist(message, turn, &session.stop)).await
            });
            while calls.try_join_next().is_some() {}
        }
        Ok(())
    };
    session.stop.run_until_cancelled(session.or_stop(dispatch)).await;
    calls.join_all().await;
    session.stop.cancel();
    Ok(())
}
