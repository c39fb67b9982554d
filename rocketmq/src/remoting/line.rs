//! The way to a client: for what it is told, and what it is asked.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicI32, Ordering},
    time::Duration,
};

use holdfast_broker::{Account, Lane};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::wire::Command;

pub(super) struct Line {
    outgoing: mpsc::Sender<Command>,
    account: Account,
    last_question: AtomicI32,
    unanswered: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
}

impl Line {
    pub(super) fn new(outgoing: mpsc::Sender<Command>, account: Account) -> Self {
        let (last_question, unanswered) = Default::default();
        Self { outgoing, account, last_question, unanswered }
    }

    /// For what is small, and may be dropped if the client is far behind.
    pub(super) fn nudge(&self, notice: Command) {
        _ = self.outgoing.try_send(notice);
    }

    /// Waits for the client to read what is before it. False if it has left.
    pub(super) async fn tell(&self, mut command: Command) -> bool {
        command.body = self.account.charge(Lane::Replies, command.size()).fill(command.body);
        self.outgoing.send(command).await.is_ok()
    }

    pub(super) async fn ask(&self, question: Command, patience: Duration) -> Option<Command> {
        let opaque = self.last_question.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let (answer, answered) = oneshot::channel();
        self.unanswered.lock().insert(opaque, answer);
        let exchange = async {
            self.tell(Command { opaque, ..question }).await.then_some(())?;
            answered.await.ok()
        };
        let answer = timeout(patience, exchange).await;
        self.unanswered.lock().remove(&opaque);
        answer.ok()?
    }

    pub(super) fn awaits(&self, command: &Command) -> bool {
        command.is_reply() && self.unanswered.lock().contains_key(&command.opaque)
    }

    pub(super) fn hear(&self, reply: Command) {
        if let Some(asker) = self.unanswered.lock().remove(&reply.opaque) {
            _ = asker.send(reply);
        }
    }
}
