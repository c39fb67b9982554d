//! A client's Telemetry stream: it is answered its settings, and asked about undecided transactions.

use std::{collections::HashSet, sync::Arc};

use dashmap::DashMap;
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use holdfast_broker::{CheckScope, TopicName, TransactionCheck, limits};
use holdfast_proto::rocketmq::{
    RecoverOrphanedTransactionCommand, Resource, Settings, TelemetryCommand, settings::PubSub,
    telemetry_command::Command,
};
use tokio::sync::broadcast;
use tonic::{Status, Streaming};

use super::{call::Call, delivered, settings};

/// Notes that may wait for a stream. One that is lost is made up for by the next transaction.
const NOTES: usize = 16;

/// The clients with a stream to this node, by id. A producer's settings list its topics up to 5 minutes late,
/// so its streams are also told of each topic that it begins a transaction in.
#[derive(Clone, Default)]
pub(super) struct Streams(Arc<DashMap<String, broadcast::Sender<Resource>>>);

impl Streams {
    pub(super) fn note_transaction(&self, client_id: &str, topic: &Resource) {
        if let Some(streams) = self.0.get(client_id) {
            _ = streams.send(topic.clone());
        }
    }

    /// What to send the client, for as long as it keeps `inbound` open.
    pub(super) fn open(
        &self,
        call: Call,
        inbound: Streaming<TelemetryCommand>,
    ) -> BoxStream<'static, Result<TelemetryCommand, Status>> {
        let notes = self
            .0
            .entry(call.client_id.clone())
            .or_insert_with(|| broadcast::Sender::new(NOTES))
            .subscribe();
        let (topics, checks) = Default::default();
        let conversation =
            Conversation { streams: self.clone(), call, inbound, notes, topics, checks };
        stream::unfold(conversation, |mut it| async { Some((it.next().await?, it)) }).boxed()
    }
}

struct Conversation {
    streams: Streams,
    call: Call,
    inbound: Streaming<TelemetryCommand>,
    notes: broadcast::Receiver<Resource>,
    /// Those that `checks` covers.
    topics: HashSet<TopicName>,
    checks: SelectAll<BoxStream<'static, Command>>,
}

impl Conversation {
    async fn next(&mut self) -> Option<Result<TelemetryCommand, Status>> {
        loop {
            tokio::select! {
                received = self.inbound.message() => {
                    if let Some(Command::Settings(proposed)) = received.ok()??.command {
                        return Some(self.answer(proposed).await);
                    }
                }
                noted = self.notes.recv() => {
                    if let Ok(topic) = noted {
                        self.take_checks_of(topic).await;
                    }
                }
                Some(check) = self.checks.next() => {
                    let status = Some(self.call.status(&Ok(())));
                    return Some(Ok(TelemetryCommand { status, command: Some(check) }));
                }
            }
        }
    }

    async fn answer(&mut self, proposed: Settings) -> Result<TelemetryCommand, Status> {
        if let Some(PubSub::Publishing(publishing)) = &proposed.pub_sub {
            for topic in publishing.topics.iter().take(limits::MEMBERS) {
                self.take_checks_of(topic.clone()).await;
            }
        }
        match settings::complete(&self.call, proposed).await {
            // A client takes a refusal for final, but opens a broken stream again.
            Err(failure) if failure.is_passing() => Err(Status::unavailable(failure.message)),
            outcome => {
                let status = Some(self.call.status(&outcome));
                Ok(TelemetryCommand { status, command: outcome.ok().map(Command::Settings) })
            }
        }
    }

    /// Does nothing for a topic that the client may not send to. Its sends will say why.
    async fn take_checks_of(&mut self, resource: Resource) {
        let Ok(topic) = self.call.topic(Some(&resource)) else { return };
        if self.topics.len() < limits::MEMBERS
            && !self.topics.contains(&topic)
            && let Ok(checks) =
                self.call.session.transaction_checks(CheckScope::Topic(topic.clone())).await
        {
            let checks = stream::unfold(checks, |mut it| async { Some((it.next().await?, it)) });
            self.checks.push(checks.map(move |check| question(resource.clone(), check)).boxed());
            self.topics.insert(topic);
        }
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        // This stream stops listening first, so that of two that end together the later finds no one left.
        self.notes = broadcast::channel(1).1;
        self.streams.0.remove_if(&self.call.client_id, |_, streams| streams.receiver_count() == 0);
    }
}

fn question(topic: Resource, check: TransactionCheck) -> Command {
    Command::RecoverOrphanedTransactionCommand(RecoverOrphanedTransactionCommand {
        transaction_id: check.id.to_string(),
        message: Some(delivered::half(topic, check.message, check.stored_at_ms)),
    })
}
