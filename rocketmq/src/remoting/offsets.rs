//! Offsets: a group's, and those of places in a queue.

use std::{fmt::Display, slice, time::Duration};

use holdfast_broker::{
    Code, Commit, Fence, GroupName, Member, Offset, Position, PullRequest, Pulled, QueueId, Result,
    SeekRequest, Start, TopicName,
};

use super::{
    blocks::BROKER_NAME,
    dispatch::{Call, found},
    members::starts_at_a_time,
    wire::{
        Command, Language,
        code::{reply, request},
        json::{MessageQueue, map},
    },
};

/// A map with a value for each queue. All use the one broker name, so that tools merge the repeats.
pub(super) fn by_queue<'a>(
    rows: impl IntoIterator<Item = (&'a TopicName, QueueId, impl Display)>,
) -> String {
    map(rows.into_iter().map(|(topic, QueueId(queue_id), value)| {
        let (broker_name, topic) = (BROKER_NAME.into(), topic.to_string());
        (serde_json::json!(MessageQueue { broker_name, queue_id, topic }), value)
    }))
}

fn at(offset: Offset) -> Result<Command> {
    Ok(Command::success().with("offset", offset.0))
}

/// "Not found" makes the client start where its own setting says: by default, at the end. So that is the answer
/// only at the group's first contact with the topic.
pub(super) async fn query(call: &Call) -> Result<Command> {
    let (group, topic, queue) = (call.group("consumerGroup")?, call.topic()?, call.queue().await?);
    // Such a caller only looks, and is no consumer.
    let is_plain = call.request.fields.boolean("setZeroIfNotFound") == Some(false);
    let found = match is_plain {
        true => call.session.offset(&group, &topic, queue).await,
        false => first_offset(call, &group, &topic, queue).await,
    };
    match found {
        Ok(Some(offset)) => at(offset),
        Ok(None) => {
            Ok(Command::reply(reply::NOT_FOUND)
                .with_remark("the group has no offset in this queue"))
        }
        // All that such a queue will ever hold is new to the group.
        Err(error) if matches!(error.code, Code::TopicNotFound | Code::QueueNotFound) => {
            at(Offset(0))
        }
        Err(error) => Err(error),
    }
}

async fn first_offset(
    call: &Call,
    group: &GroupName,
    topic: &TopicName,
    queue: QueueId,
) -> Result<Option<Offset>> {
    let session = &call.session;
    session.await_topics(group, slice::from_ref(topic)).await?;
    let start = (*topic == group.retry_topic()).then_some(Start::At(Position::Earliest));
    let known = session.resume_offset(group, topic, queue, start).await?;
    if known.is_some() || topic.owner().is_none() && starts_at_a_time(call, group).await? {
        return Ok(known);
    }
    Ok(Some(session.find_start(topic, queue, Start::Recent).await?)
        .filter(|start| *start == Offset(0)))
}

async fn read_one(
    call: &Call,
    topic: &TopicName,
    queue: QueueId,
    offset: Offset,
) -> Result<Pulled> {
    let whole = PullRequest::new(topic.clone(), queue, offset);
    call.session.pull(PullRequest { max_messages: 1, wait: Duration::ZERO, ..whole }).await
}

/// When the message at `offset` was stored, if it is kept.
pub(super) async fn store_time(
    call: &Call,
    topic: &TopicName,
    queue: QueueId,
    offset: Offset,
) -> Result<Option<u64>> {
    Ok(read_one(call, topic, queue, offset)
        .await?
        .messages
        .first()
        .map(|stored| stored.stored_at_ms))
}

pub(super) async fn update(call: &Call) -> Result<Command> {
    let (topic, queue, request) = (call.topic()?, call.queue().await?, &call.request);
    let offset = Offset(request.fields.number("commitOffset")?);
    let commit = Commit { group: call.group("consumerGroup")?, offset, fence: Fence::UnseenSeek };
    // Clients repeat every offset every 5 s, changed or not. Go marks nothing as one-way, yet awaits no reply.
    if request.is_one_way() || request.language == Language::Go {
        call.session.commit_in_passing(&topic, queue, &commit).await?;
    } else {
        call.session.commit_offset(&topic, queue, &commit).await?;
    }
    Ok(Command::success())
}

pub(super) async fn find(call: Call) -> Result<Command> {
    let (topic, queue, fields) = (call.topic()?, call.queue().await?, &call.request.fields);
    let find = |position| call.session.find_offset(&topic, queue, position);
    let time_ms = || fields.number::<i64>("timestamp").map(|ms| ms.max(0).cast_unsigned());
    at(match call.request.code {
        request::MIN_OFFSET => find(Position::Earliest).await?,
        request::MAX_OFFSET => find(Position::Latest).await?,
        _ if fields.get("boundaryType").is_some_and(|side| side.eq_ignore_ascii_case("upper")) => {
            let first_later = find(Position::Time(time_ms()? + 1)).await?;
            find(Position::Offset(Offset(first_later.0.saturating_sub(1)))).await?
        }
        _ => find(Position::Time(time_ms()?)).await?,
    })
}

pub(super) async fn earliest_store_time(call: Call) -> Result<Command> {
    let (topic, queue) = (call.topic()?, call.queue().await?);
    let earliest = call.session.find_offset(&topic, queue, Position::Earliest).await?;
    let time_ms = store_time(&call, &topic, queue, earliest).await?;
    Ok(Command::success().with("timestamp", time_ms.map_or(-1, u64::cast_signed)))
}

/// Running consumers learn of the reset from their next pull.
pub(super) async fn reset(call: Call) -> Result<Command> {
    let (group, topic, fields, session) =
        (call.group("group")?, call.topic()?, &call.request.fields, &call.session);
    if session.members(&group).await?.iter().any(Member::broadcasts) {
        return Err(Code::Conflict.because(
            "broadcast consumers keep their own offsets, which cannot be reset from here",
        ));
    }
    // For each of these, -1 stands for "none".
    let given = |field| {
        Result::<_>::Ok(
            fields.optional::<i64>(field)?.and_then(|number| u64::try_from(number).ok()),
        )
    };
    let queue = match given("queueId")? {
        Some(_) => Some(call.queue().await?),
        None => None,
    };
    let position = match (queue.and(given("offset")?), given("timestamp")?) {
        (Some(offset), _) => Position::Offset(Offset(offset)),
        (None, Some(time_ms)) => Position::Time(time_ms),
        (None, None) => Position::Latest,
    };
    let seek = |queue| SeekRequest {
        group: group.clone(),
        topic: topic.clone(),
        queue,
        position,
        strict: false,
    };
    let mut moves = Vec::new();
    if fields.boolean("isForce") == Some(false) && queue.is_none() {
        // Unforced, a reset only moves back.
        for planned in session.plan_seek(&seek(None)).await?.moves {
            if planned.before.is_none_or(|before| planned.after < before) {
                moves.extend(session.seek(&seek(Some(planned.queue))).await?.moves);
            }
        }
    } else {
        moves = session.seek(&seek(queue)).await?.moves;
    }
    let moved = by_queue(moves.iter().map(|moved| (&topic, moved.queue, moved.after.0)));
    found(format!(r#"{{"offsetTable":{moved}}}"#))
}
