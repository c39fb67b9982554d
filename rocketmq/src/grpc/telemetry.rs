//! A client's Telemetry stream: it is answered its settings, and asked about undecided transactions.

use std::collections::HashSet;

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

use super::{call::Call, delivered, settings, streams::Streams, time};

/// What to send the client, for as long as it keeps `inbound` open.
pub(super) fn open(
    streams: &Streams,
    call: Call,
    inbound: Streaming<TelemetryCommand>,
) -> BoxStream<'static, Result<TelemetryCommand, Status>> {
    let (notes, (topics, checks)) = (streams.enter(&call.client_id), Default::default());
    let conversation =
        Conversation { streams: streams.clone(), call, inbound, notes, topics, checks };
    stream::unfold(conversation, |mut it| async { Some((it.next().await?, it)) }).boxed()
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
        let timeout = proposed.request_timeout.and_then(time::duration);
        self.streams.note_request_timeout(&self.call.client_id, timeout);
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
        self.streams.leave(&self.call.client_id);
    }
}

fn question(topic: Resource, check: TransactionCheck) -> Command {
    Command::RecoverOrphanedTransactionCommand(RecoverOrphanedTransactionCommand {
        transaction_id: check.id.to_string(),
        message: Some(delivered::half(topic, check.message, check.stored_at_ms)),
    })
}
