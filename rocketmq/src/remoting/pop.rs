//! Pop consumers. A pop is a receive, from any of the topic's queues.

use std::time::Duration;

use holdfast_broker::{Code, Delivery, Position, ReceiveRequest, Result, Settlement, Start};

use super::{
    blocks::BROKER_NAME,
    dispatch::Call,
    members::filter_text,
    pull::hold,
    wire::{
        Command,
        code::{reply, request},
        record::Record,
        system::CHECKPOINT,
    },
};

/// The queue id that stands for all.
pub(super) const ANY_QUEUE: i32 = -1;
/// The queue id that stands for what was popped before and is not done.
pub(super) const LEFTOVERS: i32 = -2;

const FROM_FIRST_OFFSET: i32 = 0;
/// From the count after this on, Java acks a message that its listener has failed, and so would lose it.
const MOST_RETRIES_SHOWN: u32 = 15;
/// The words of a checkpoint that are RocketMQ's. Clients hand it back whole, so the receipt rides behind them.
const CHECKPOINT_WORDS: usize = 8;

pub(super) async fn pop(call: &Call) -> Result<Command> {
    let (fields, topic, client) = (&call.request.fields, call.topic()?, &call.client);
    let invisible_ms: u64 = fields.number("invisibleTime")?;
    let receive = ReceiveRequest {
        max_messages: fields.number("maxMsgNums")?,
        wait: hold(fields.optional("pollTime")?),
        lease: Duration::from_millis(invisible_ms),
        filter: filter_text(fields.get("expType"), fields.get("exp")).compile()?,
        start: match fields.optional("initMode")? {
            Some(FROM_FIRST_OFFSET) => Start::At(Position::Earliest),
            _ => Start::Recent,
        },
        retries_only: fields.number::<i32>("queueId")? == LEFTOVERS,
        // A push consumer's threads would work on a key's messages side by side.
        batch_keys: fields.boolean("order") == Some(true),
        request_id: fields.given("attemptId").map(str::to_owned),
        ..ReceiveRequest::new(call.group("consumerGroup")?, topic.clone())
    };
    let received = client.ending.run_until_cancelled(call.session.receive(receive)).await;
    let deliveries = received.transpose()?.unwrap_or_default();
    let (now_ms, mut body) = (client.node.broker.replica().cluster_time_ms(), Vec::new());
    for Delivery { stored, receipt, attempt } in &deliveries {
        let (queue, offset) = (stored.queue.0, stored.offset.0);
        let checkpoint = format!(
            "{offset} {now_ms} {invisible_ms} 0 0 {BROKER_NAME} {queue} {offset} {receipt}"
        );
        Record {
            redeliveries: (attempt - 1).min(MOST_RETRIES_SHOWN),
            extra_properties: &[(CHECKPOINT, &checkpoint)],
            ..Record::new(stored, &topic, client.store_host)
        }
        .write(&mut body);
    }
    let code = if deliveries.is_empty() { reply::NOTHING_TO_POP } else { reply::SUCCESS };
    // Given any `startOffsetInfo`, the client keeps our checkpoints.
    let reply =
        timed(code, now_ms, invisible_ms).with("restNum", 0).with("startOffsetInfo", "0 0 0");
    Ok(reply.with_body(body))
}

/// Acks a message, or changes when it comes again.
pub(super) async fn settle(call: Call) -> Result<Command> {
    let (fields, group) = (&call.request.fields, call.group("consumerGroup")?);
    let invisible_ms = fields.optional("invisibleTime")?.unwrap_or(0);
    let settlement = match (call.request.code, Duration::from_millis(invisible_ms)) {
        (request::ACK, _) => Settlement::Ack,
        (_, time) if fields.boolean("suspend") == Some(true) => Settlement::Release(time),
        (_, time) => Settlement::Extend(time),
    };
    let receipt = fields.text("extraInfo")?.split(' ').nth(CHECKPOINT_WORDS).ok_or_else(|| {
        Code::InvalidReceipt.because("give the property POP_CK as it came with the message")
    })?;
    // Its consumers change the time only to fail a message.
    let is_failure = matches!(settlement, Settlement::Extend(_));
    let session =
        call.session.clone().with_error(if is_failure { "its listener failed it" } else { "" });
    session.settle_given(&group, &[receipt], settlement).await?.remove(0)?;
    let now_ms = call.client.node.broker.replica().cluster_time_ms();
    Ok(timed(reply::SUCCESS, now_ms, invisible_ms))
}

fn timed(code: i32, now_ms: u64, invisible_ms: u64) -> Command {
    Command::reply(code)
        .with("popTime", now_ms)
        .with("invisibleTime", invisible_ms)
        .with("reviveQid", 0)
}
