//! A consumer's calls. Both kinds of consumer receive under a lease; a push consumer does so in a loop, and
//! leaves the renewal of its leases to the node.

use std::time::Duration;

use holdfast_broker::{
    self as broker, Filter, GroupName, ReceiveRequest, Settlement, Start, limits,
};
use holdfast_proto::rocketmq::{
    AckMessageRequest, ChangeInvisibleDurationRequest, Code, FilterExpression, FilterType,
    ForwardMessageToDeadLetterQueueRequest, Message, ReceiveMessageRequest, Resource,
};

use super::{
    call::Call,
    delivered,
    status::{Failure, Result, require},
    streams::Streams,
    time,
};

/// Left of a receive's deadline, so that a lease taken at the last moment still reaches the client.
const LEASING_TIME: Duration = Duration::from_secs(1);
/// Short, because it is how long a message is held up when its reply dies with a node. Renewal makes up for that.
const PUSH_LEASE: Duration = Duration::from_secs(10);
/// A push consumer asks again at once, so without this a zero wait would make it spin.
const SHORTEST_PUSH_WAIT: Duration = Duration::from_secs(1);

/// Never empty: the protocol reports that as `MESSAGE_NOT_FOUND`.
pub(super) async fn receive(
    call: &Call,
    streams: &Streams,
    request: ReceiveMessageRequest,
) -> Result<Vec<Message>> {
    let topic = request.message_queue.as_ref().and_then(|queue| queue.topic.clone());
    let mut receive = subscription(
        call,
        request.group.as_ref(),
        topic.as_ref(),
        request.filter_expression.as_ref(),
    )?;
    receive.max_messages = request.batch_size.try_into().unwrap_or(0);
    receive.wait = wait(&request, call.timeout, streams.request_timeout(&call.client_id))?;
    receive.batch_keys = !request.auto_renew;
    receive.lease = match request.invisible_duration {
        None | Some(prost_types::Duration { seconds: 0, nanos: 0 }) if request.auto_renew => {
            PUSH_LEASE
        }
        given => invisible_time(given, Duration::from_millis(1))?,
    };
    receive.request_id = request.attempt_id.filter(|id| !id.is_empty());
    if request.auto_renew {
        receive.renew_for = Some(call.join(&receive.group, true).await?);
    }
    let read_from = receive.topic.clone();
    let deliveries = call.session.receive(receive).await?;
    require(!deliveries.is_empty(), Code::MessageNotFound, "no new message")?;
    let mut messages = Vec::with_capacity(deliveries.len());
    for delivery in deliveries {
        messages.push(delivered::leased(call, topic.clone(), &read_from, delivery).await);
    }
    Ok(messages)
}

/// What a group wants of a topic.
pub(super) fn subscription(
    call: &Call,
    group: Option<&Resource>,
    topic: Option<&Resource>,
    filter: Option<&FilterExpression>,
) -> Result<ReceiveRequest> {
    let filter = match filter {
        None => Filter::default(),
        Some(filter) => match FilterType::try_from(filter.r#type) {
            Ok(FilterType::Sql) => Filter::sql(&filter.expression)?,
            Ok(FilterType::Tag | FilterType::Unspecified) => Filter::tags(&filter.expression)?,
            Err(_) => {
                return Err(Failure::new(
                    Code::IllegalFilterExpression,
                    "a filter's type must be TAG or SQL",
                ));
            }
        },
    };
    Ok(ReceiveRequest {
        filter,
        start: Start::Recent,
        ..ReceiveRequest::new(call.group(group)?, call.topic(topic)?)
    })
}

/// Some clients give a deadline no longer than the wait that they ask for. Others give only a deadline, which is
/// their wait and the `request_timeout` of their settings.
pub(super) fn wait(
    request: &ReceiveMessageRequest,
    timeout: Option<Duration>,
    request_timeout: Option<Duration>,
) -> Result<Duration> {
    let available = timeout.map(|timeout| timeout - LEASING_TIME.min(timeout / 2));
    let negative = || Failure::new(Code::IllegalPollingTime, "the polling time is negative");
    let asked = request
        .long_polling_timeout
        .map(|asked| time::duration(asked).ok_or_else(negative))
        .transpose()?;
    let shortest = if request.auto_renew { SHORTEST_PUSH_WAIT } else { Duration::ZERO };
    let implied = timeout.map(|timeout| {
        let extra = request_timeout.filter(|extra| *extra < timeout);
        timeout - extra.unwrap_or(timeout / 4)
    });
    let asked = asked.or(implied).map(|asked| asked.max(shortest));
    Ok(asked.into_iter().chain(available).min().unwrap_or(limits::DEFAULT_WAIT))
}

fn invisible_time(given: Option<prost_types::Duration>, shortest: Duration) -> Result<Duration> {
    given
        .and_then(time::duration)
        .filter(|given| (shortest..=limits::LEASE).contains(given))
        .ok_or_else(|| {
            let (shortest, hours) = (shortest.as_millis(), limits::LEASE.as_secs() / 3600);
            Failure::new(
                Code::IllegalInvisibleTime,
                format_args!("the invisible time must be from {shortest} ms to {hours} h"),
            )
        })
}

/// One outcome for each entry.
pub(super) async fn ack(call: &Call, request: &AckMessageRequest) -> Result<Vec<Result<()>>> {
    require(!request.entries.is_empty(), Code::BadRequest, "the request has no entries")?;
    let (given, limit) = (request.entries.len(), limits::REPLY_MESSAGES);
    require(
        given <= limit,
        Code::PayloadTooLarge,
        format_args!("the number of entries is {given}; the limit is {limit}"),
    )?;
    let handles: Vec<_> =
        request.entries.iter().map(|entry| entry.receipt_handle.as_str()).collect();
    settle(call, &call.group(request.group.as_ref())?, &handles, Settlement::Ack).await
}

/// Serves as a nack too: the message comes back when the time is up, or is dead-lettered if its attempts are
/// spent. The handle stays valid.
pub(super) async fn change_invisible_time(
    call: &Call,
    request: &ChangeInvisibleDurationRequest,
) -> Result<()> {
    let time = invisible_time(request.invisible_duration, Duration::ZERO)?;
    let settlement =
        if request.suspend() { Settlement::Release(time) } else { Settlement::Extend(time) };
    settle(call, &call.group(request.group.as_ref())?, &[&request.receipt_handle], settlement)
        .await?
        .remove(0)
}

/// A handle that is no longer valid counts as success. Clients repeat this call until it succeeds, and consume
/// nothing of the message group meanwhile.
pub(super) async fn dead_letter(
    call: &Call,
    request: ForwardMessageToDeadLetterQueueRequest,
) -> Result<()> {
    request.receipt_handle.parse::<broker::Receipt>()?;
    let group = call.group(request.group.as_ref())?;
    settle(call, &group, &[&request.receipt_handle], Settlement::DeadLetter).await.map(drop)
}

/// Whatever is wrong with one handle is `INVALID_RECEIPT_HANDLE`, the only failure at which clients give up.
async fn settle(
    call: &Call,
    group: &GroupName,
    handles: &[&str],
    settlement: Settlement,
) -> Result<Vec<Result<()>>> {
    let outcomes = call.session.settle_given(group, handles, settlement).await?.into_iter();
    let failure = |error: broker::Error| match error.code {
        // The handle's shard is at fault, and may be back for the next try.
        broker::Code::Unavailable | broker::Code::OutcomeUnknown => error.into(),
        _ => Failure::new(Code::InvalidReceiptHandle, error),
    };
    Ok(outcomes.map(|outcome| outcome.map_err(failure)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_before_the_deadline() {
        let ms = Duration::from_millis;
        for (case, asked, timeout, auto_renew, want) in [
            ("room to spare", Some(20_000), Some(23_000), false, 20_000),
            ("a deadline equal to the wait", Some(40_000), Some(40_000), false, 39_000),
            ("a short deadline", Some(1000), Some(1000), false, 500),
            ("only a deadline", None, Some(8000), false, 6000),
            ("neither", None, None, false, 15_000),
            ("no wait", Some(0), Some(3000), false, 0),
            ("no wait, in a loop", Some(0), Some(3000), true, 1000),
        ] {
            let long_polling_timeout = asked.map(ms).map(time::wire_duration);
            let request =
                ReceiveMessageRequest { long_polling_timeout, auto_renew, ..Default::default() };
            assert_eq!(wait(&request, timeout.map(ms), None), Ok(ms(want)), "{case}");
        }
        let unstated = wait(&ReceiveMessageRequest::default(), Some(ms(20_000)), Some(ms(10_000)));
        assert_eq!(unstated, Ok(ms(10_000)));
    }
}
