//! Senders of messages that are hidden at first: delayed ones, and the halves of transactions.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use holdfast_client::proto::outgoing_message::Visibility;
use holdfast_client::proto::send_result::Outcome as Stored;
use holdfast_client::proto::{
    CheckTransactionsRequest, EndTransactionRequest, OutgoingMessage, RecallRequest, Transactional,
};

use super::endpoint::{Endpoint, from_grpc};
use super::{Clients, Crowd, log, payload};
use crate::history::{Call, MILLISECOND, Mode, Reply, Topic, Value};

const LONGEST_DELAY_MS: u64 = 2_500;
const FIRST_CHECK_MS: u64 = 1_000;

pub(super) fn start_delays(clients: &Arc<Clients>, crowd: &mut Crowd) {
    for node in &clients.nodes {
        crowd.writers.spawn(delayer(clients.clone(), node.clone()));
    }
    crowd.readers.spawn(log::client_consumer(
        clients.clone(),
        clients.failover.clone(),
        Topic::Delays,
        0,
    ));
}

/// Recalls some messages: at once, or so late that it is a race with their delivery.
async fn delayer(clients: Arc<Clients>, node: Endpoint) {
    let process = format!("delayer-{}", node.id);
    loop {
        let (value, recall) = (clients.next_value(), rand::random_bool(0.3));
        let delay_ms = rand::random_range(1..LONGEST_DELAY_MS);
        let due = clients.recorder.now() + delay_ms * MILLISECOND;
        // A point in time, since a delay would be counted on a clock that a fault may have moved.
        let visibility = Visibility::DeliverAtMs(wall_clock_ms() + delay_ms);
        let sent = clients.grpc_send(
            &process,
            &node,
            (Topic::Delays, value, Mode::Delayed { due }),
            hide(value, visibility),
        );
        if let Some(Stored::RecallHandle(recall_handle)) =
            sent.await.and_then(|result| result.outcome)
            && recall
        {
            let left = Duration::from_micros(due.saturating_sub(clients.recorder.now()));
            tokio::time::sleep(left.mul_f64([0.0, 0.9, 0.99][rand::random_range(0..3)])).await;
            let (node, request) = (
                clients.any_node(),
                RecallRequest { topic: Topic::Delays.name().into(), recall_handle },
            );
            let attempt = async { from_grpc(node.messaging().recall(request).await) };
            clients
                .perform((&process, Some(node.id)), Call::Recall { value }, attempt, |_| {
                    Reply::Done
                })
                .await;
        }
        clients.pace(600).await;
    }
}

pub(super) fn start_transactions(clients: &Arc<Clients>, crowd: &mut Crowd) {
    for node in &clients.nodes {
        crowd.writers.spawn(transactor(clients.clone(), node.clone()));
        crowd.readers.spawn(checker(clients.clone(), node.clone()));
    }
    crowd.readers.spawn(log::client_consumer(
        clients.clone(),
        clients.failover.clone(),
        Topic::Transactions,
        0,
    ));
}

/// Gives a half message one verdict, the same twice, both at once, or none.
async fn transactor(clients: Arc<Clients>, node: Endpoint) {
    let process = format!("transactor-{}", node.id);
    loop {
        let value = clients.next_value();
        let half =
            Transactional { producer_group: String::new(), first_check_ms: Some(FIRST_CHECK_MS) };
        let message = hide(value, Visibility::Transactional(half));
        let sent = clients
            .grpc_send(&process, &node, (Topic::Transactions, value, Mode::Half), message)
            .await;
        if let Some(Stored::TransactionId(id)) = sent.and_then(|result| result.outcome) {
            let verdicts: &[bool] = match rand::random_range(0..8) {
                0..3 => &[true],
                3 => &[false],
                4 => &[true, true],
                5 => &[true, false],
                6 => &[false, true],
                _ => &[],
            };
            futures::future::join_all(
                verdicts.iter().map(|&commit| end(&clients, &process, value, &id, commit)),
            )
            .await;
        }
        clients.pace(600).await;
    }
}

/// Answers the check-backs that come through one node.
async fn checker(clients: Arc<Clients>, node: Endpoint) {
    let process = format!("checker-{}", node.id);
    let request = CheckTransactionsRequest {
        topic: Topic::Transactions.name().into(),
        producer_group: String::new(),
    };
    loop {
        if let Ok(mut checks) =
            from_grpc(node.messaging().check_transactions(request.clone()).await)
        {
            while let Ok(Some(check)) = checks.message().await {
                if let Some(value) =
                    check.message.and_then(|message| payload::value_of(&message.body))
                {
                    end(&clients, &process, value, &check.transaction_id, value.is_multiple_of(2))
                        .await;
                }
            }
        }
        clients.pace(250).await;
    }
}

async fn end(clients: &Clients, process: &str, value: Value, id: &str, commit: bool) {
    let (node, request) =
        (clients.any_node(), EndTransactionRequest { transaction_id: id.to_owned(), commit });
    let attempt = async { from_grpc(node.messaging().end_transaction(request).await) };
    clients
        .perform((process, Some(node.id)), Call::EndTransaction { value, commit }, attempt, |_| {
            Reply::Done
        })
        .await;
}

fn hide(value: Value, visibility: Visibility) -> OutgoingMessage {
    OutgoingMessage {
        message: Some(payload::message(value)),
        queue: None,
        visibility: Some(visibility),
    }
}

fn wall_clock_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}
