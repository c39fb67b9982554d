//! A producer's calls: send, recall, and the end of a transaction.

use holdfast_broker::{self as broker, Outcome, SendRequest, Sent};
use holdfast_proto::rocketmq::{
    Code, Encoding, EndTransactionRequest, Message, RecallMessageRequest, SendResultEntry,
    TransactionResolution,
};

use super::{
    call::Call,
    outgoing::outgoing,
    status::{Failure, Result, require},
    streams::Streams,
    time,
};
use crate::compression::{self, Codec, ExpandError};

/// Stores all of the messages or none: most clients read only the status at the top of the reply.
pub(super) async fn send(
    call: &Call,
    streams: &Streams,
    mut messages: Vec<Message>,
) -> Result<Vec<SendResultEntry>> {
    require(!messages.is_empty(), Code::MessageCorrupted, "the request has no messages")?;
    let resource = messages[0].topic.clone();
    let topic = call.topic(resource.as_ref())?;
    let is_one_topic = messages.iter().all(|message| message.topic == resource);
    require(is_one_topic, Code::MessageCorrupted, "the messages of a request must have one topic")?;
    if messages.iter().any(is_packed) {
        call.session.authorize(broker::Need::PRODUCE.on(&topic)).await?;
        expand(call, &mut messages).await?;
    }
    let now_ms = time::now_ms();
    let messages =
        messages.into_iter().map(|message| outgoing(message, now_ms)).collect::<Result<_>>()?;
    let sent = call.session.send(SendRequest::new(topic, messages)).await?;
    if let Some(resource) =
        resource.filter(|_| sent.iter().any(|it| matches!(it.outcome, Outcome::Half(_))))
    {
        streams.note_transaction(&call.client_id, &resource);
    }
    Ok(sent.into_iter().map(|sent| entry(call, sent)).collect())
}

fn is_packed(message: &Message) -> bool {
    message
        .system_properties
        .as_ref()
        .is_some_and(|system| system.body_encoding() == Encoding::Gzip)
}

async fn expand(call: &Call, messages: &mut [Message]) -> Result<()> {
    let packed = messages.iter().filter(|it| is_packed(it)).map(|it| it.body.clone()).collect();
    let plain = compression::expand_all(call.session.tab(), Codec::Gzip, packed).await?;
    let plain = plain.map_err(|error| match error {
        ExpandError::TooLarge(_) => Failure::new(Code::MessageBodyTooLarge, error),
        ExpandError::TooMany => Failure::new(Code::PayloadTooLarge, error),
        ExpandError::Corrupt(..) => Failure::new(Code::MessageCorrupted, error),
    })?;
    for (message, body) in messages.iter_mut().filter(|it| is_packed(it)).zip(plain) {
        message.body = body;
    }
    Ok(())
}

fn entry(call: &Call, sent: Sent) -> SendResultEntry {
    let mut entry = SendResultEntry {
        status: Some(call.status(&Ok(()))),
        message_id: sent.id,
        ..SendResultEntry::default()
    };
    match sent.outcome {
        Outcome::Queued(offset) => entry.offset = offset.0.cast_signed(),
        Outcome::Delayed(handle) => entry.recall_handle = handle.to_string(),
        Outcome::Half(id) => entry.transaction_id = id.to_string(),
    }
    entry
}

/// Returns the id of the message.
pub(super) async fn recall(call: &Call, request: RecallMessageRequest) -> Result<String> {
    let topic = call.topic(request.topic.as_ref())?;
    Ok(call.session.recall(&topic, request.recall_handle.parse()?).await?)
}

pub(super) async fn end_transaction(call: &Call, request: EndTransactionRequest) -> Result<()> {
    let invalid = |error| Failure::new(Code::InvalidTransactionId, error);
    let id = request.transaction_id.parse().map_err(invalid)?;
    let commit = match request.resolution() {
        TransactionResolution::Commit => true,
        TransactionResolution::Rollback => false,
        // The producer does not know yet, and will be asked again.
        TransactionResolution::Unspecified => return Ok(()),
    };
    call.session.end_transaction(id, commit).await.map_err(|error| match error.code {
        broker::Code::NotFound => invalid(error),
        _ => error.into(),
    })
}
