//! Values that several operations share, from the wire's types to the broker's and back.

use std::time::Duration;

use holdfast_broker::{
    By, Client, Code, Commit, Error, Existence, Fence, Filter, GroupName, Locator, Lookup, Message,
    Offset, Position, Result, Standing, State, Stored, TopicName, limits, quoted,
};
use holdfast_proto::v1::{self as proto, filter::Expression, find_messages_request, position::At};

pub(super) fn filter(filter: Option<proto::Filter>) -> Result<Filter> {
    match filter.and_then(|filter| filter.expression) {
        None => Ok(Filter::default()),
        Some(Expression::Tag(text)) => Filter::tags(&text),
        Some(Expression::Sql(text)) => Filter::sql(&text),
    }
}

pub(super) fn position(position: Option<proto::Position>) -> Position {
    match position.and_then(|position| position.at) {
        None | Some(At::Earliest(_)) => Position::Earliest,
        Some(At::Latest(_)) => Position::Latest,
        Some(At::TimeMs(time_ms)) => Position::Time(time_ms),
        Some(At::Offset(offset)) => Position::Offset(Offset(offset)),
    }
}

pub(super) fn max_messages(given: u32) -> usize {
    if given == 0 { limits::DEFAULT_MAX_MESSAGES } else { given as usize }
}

pub(super) fn wait(wait_ms: Option<u64>) -> Duration {
    wait_ms.map_or(limits::DEFAULT_WAIT, Duration::from_millis)
}

pub(super) fn commit(group: &str, offset: u64, generation: Option<u64>) -> Result<Commit> {
    let fence = generation.map_or(Fence::None, Fence::Generation);
    Ok(Commit { group: GroupName::new(group)?, offset: Offset(offset), fence })
}

/// A message as the API shows it.
pub fn message(message: Message) -> proto::Message {
    let priority = message.priority();
    let Message { id, body, tag, keys, properties, order_key, .. } = message;
    proto::Message { id, body, tag, keys, properties, order_key, priority }
}

pub(super) fn stored(stored: Stored) -> proto::StoredMessage {
    proto::StoredMessage {
        message: Some(message(stored.message)),
        queue: stored.queue.0,
        offset: stored.offset.0,
        stored_at_ms: stored.stored_at_ms,
    }
}

pub(super) fn lookup(request: proto::FindMessagesRequest) -> Result<(TopicName, Lookup)> {
    let by = match request.by {
        Some(find_messages_request::By::Id(id)) => By::Id(id),
        Some(find_messages_request::By::Key(key)) => By::Key(key),
        None => return Err(Code::InvalidArgument.because("give an id or a key to look for")),
    };
    let after = request.after.map(|text| {
        Locator::from_message_id(&text).ok_or_else(|| {
            Code::InvalidArgument.because(format_args!("{} is not a page's `next`", quoted(&text)))
        })
    });
    let (newest_first, max_messages) = (request.newest_first, max_messages(request.max_messages));
    let lookup = Lookup { by, newest_first, after: after.transpose()?, max_messages };
    Ok((TopicName::new(&request.topic)?, lookup))
}

pub(super) fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A client's member and address.
pub(super) fn client(client: Option<Client>) -> (String, String) {
    client.map(|it| (text(it.member), it.address.to_string())).unwrap_or_default()
}

pub(super) fn standing(standing: Standing) -> proto::Standing {
    let Standing { state, attempts, client: by, since_ms, next_ms, last_error } = standing;
    let (skipped, (member, address)) = (state == State::Skipped, client(by));
    let state = match state {
        State::Waiting => "waiting",
        State::Filtered | State::Skipped => "filtered",
        State::InFlight => "in_flight",
        State::Retrying => "retrying",
        State::Done => "done",
        State::Dead => "dead",
    };
    let state = state.to_owned();
    proto::Standing { state, skipped, attempts, member, address, since_ms, next_ms, last_error }
}

pub(super) fn error(Error { code, message }: Error) -> proto::Error {
    proto::Error { code: code.as_str().to_owned(), message }
}

pub(super) fn existence(must_exist: bool, create_only: bool) -> Result<Existence> {
    match (must_exist, create_only) {
        (false, false) => Ok(Existence::Either),
        (true, false) => Ok(Existence::Present),
        (false, true) => Ok(Existence::Absent),
        (true, true) => {
            Err(Code::InvalidArgument.because("a change of what exists cannot be create_only"))
        }
    }
}
