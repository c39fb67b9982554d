//! Ends transactions, and asks producers about the ones that they have left open.

use std::net::SocketAddrV4;

use holdfast_broker::{CheckScope, Offset, Result, TransactionCheck, TransactionId, limits};
use tokio_util::task::AbortOnDropHandle;

use super::{
    dispatch::Call,
    wire::{
        Command,
        code::request,
        record::{self, Record},
        system::{History, TRANSACTIONAL},
    },
};
use crate::attributes::PRODUCER_GROUP;

const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;
/// Of one connection.
const PRODUCER_GROUPS: usize = 1024;
const KEPT_BODY_BYTES: usize = 64 << 10;

pub(super) async fn end(call: &Call) -> Result<Command> {
    let verdict = call.request.fields.number("commitOrRollback")?;
    if matches!(verdict, COMMIT | ROLLBACK) {
        let id = TransactionId(call.locator("commitLogOffset")?);
        call.session.end_transaction(id, verdict == COMMIT).await?;
    }
    Ok(Command::success())
}

/// From now on, the caller's connection may be asked about this group's transactions.
pub(super) fn pass_on_checks(call: &Call, producer_group: &str) {
    let client = &call.client;
    let mut checkers = client.checkers.lock();
    checkers.retain(|_, checker| !checker.is_finished());
    // The session keeps the body that it has signed, so a large one leaves this to the next heartbeat.
    let has_room = checkers.len() < PRODUCER_GROUPS
        && producer_group.len() <= limits::LABEL_BYTES
        && (call.request.code == request::HEARTBEAT || call.request.body.len() <= KEPT_BODY_BYTES);
    if checkers.contains_key(producer_group) || !has_room {
        return;
    }
    let (session, line, store_host) =
        (call.session.clone(), client.line.clone(), client.store_host);
    let scope = CheckScope::ProducerGroup(producer_group.to_owned());
    let checker = tokio::spawn(async move {
        // Consumers name a producer group too, and may lack the right to produce.
        let Ok(mut checks) = session.transaction_checks(scope).await else { return };
        while let Some(check) = checks.next().await {
            let question = question(&check, store_host);
            drop(check);
            line.tell(question).await;
        }
    });
    checkers.insert(producer_group.to_owned(), AbortOnDropHandle::new(checker));
}

fn question(check: &TransactionCheck, store_host: SocketAddrV4) -> Command {
    let TransactionCheck {
        id: TransactionId(locator),
        ref topic,
        queue,
        stored_at_ms,
        number: checks,
        ref message,
        ..
    } = *check;
    let extra_properties =
        &[(PRODUCER_GROUP, check.producer_group.as_str()), (TRANSACTIONAL, "true")];
    let mut body = Vec::new();
    let history = History { sent_to: topic, queue, stored_at_ms, checks, is_pending: true };
    let (offset, redeliveries) = (Offset(0), message.redeliveries);
    Record { message, topic, offset, locator, history, redeliveries, store_host, extra_properties }
        .write(&mut body);
    Command::notice(request::CHECK_TRANSACTION)
        .with("commitLogOffset", locator.to_i64())
        .with("tranStateTableOffset", 0)
        .with("msgId", &message.id)
        .with("transactionId", &message.id)
        .with("offsetMsgId", record::offset_id(store_host, locator))
        .with("topic", topic)
        .with_body(body)
}
