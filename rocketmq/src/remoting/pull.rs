//! Pulls. The broker holds them; this chooses the filter, and tells the client where to pull next.

use std::time::Duration;

use holdfast_broker::{
    Code, Commit, Fence, Filter, GroupName, Offset, PullRequest, PullStatus, Pulled, Result,
    TopicName,
};

use super::{
    dispatch::Call,
    members::filter_text,
    topology::MASTER,
    wire::{Command, Language, code::reply, record::Record},
};

const COMMIT_FLAG: i32 = 0x1;
const HOLD_FLAG: i32 = 0x2;
const INLINE_FILTER_FLAG: i32 = 0x4;
const CLASS_FILTER_FLAG: i32 = 0x8;

/// A client pulls again at once, so a node that is sending it away still holds it for a moment.
const WAIT_WHILE_STEERING: Duration = Duration::from_millis(100);
/// Clients give a pull 30 s whatever hold they ask for, and Java then closes the connection.
const LONGEST_HOLD: Duration = Duration::from_secs(25);
/// What a record has besides its message, as a rule.
const RECORD_OVERHEAD: usize = 400;

pub(super) async fn pull(call: &Call) -> Result<Command> {
    let (fields, client) = (&call.request.fields, &call.client);
    let (group, topic) = (call.group("consumerGroup")?, call.topic()?);
    let flags: i32 = fields.number("sysFlag")?;
    if flags & CLASS_FILTER_FLAG != 0 {
        let reason = "class filters are not supported by Holdfast";
        call.session.report_refusal(Some(&group), Some(&topic), reason);
        return Ok(Command::reply(reply::NOT_SUPPORTED).with_remark(reason));
    }
    let filter = match filter(call, &group, &topic).await {
        Err(error) if error.code == Code::NotFound => {
            return Ok(Command::reply(reply::NO_SUBSCRIPTION).with_remark(error.message));
        }
        filter => filter?,
    };
    let flagged = |flag, field| -> Result<Option<u64>> {
        let number = fields.optional::<i64>(field)?.filter(|_| flags & flag != 0);
        Ok(number.and_then(|number| number.try_into().ok()))
    };
    let from = Offset(fields.number("queueOffset")?);
    // A consumer that chose its own start commits it seconds later, and would choose anew after a crash.
    let (offset, fence) = flagged(COMMIT_FLAG, "commitOffset")?
        .map_or((from, Fence::AnyOffset), |offset| (Offset(offset), Fence::UnseenSeek));
    let request = PullRequest {
        max_messages: fields.number("maxMsgNums")?,
        wait: hold(flagged(HOLD_FLAG, "suspendTimeoutMillis")?),
        filter,
        commit: Some(Commit { group: group.clone(), offset, fence }),
        follow_seeks_of: Some(group.clone()),
        ..PullRequest::new(topic, call.queue().await?, from)
    };

    let serving = client.node.broker.replica().serving();
    let was_serving = *serving.borrow();
    match client.ending.run_until_cancelled(hold_and_read(call, &group, &request)).await {
        Some(Ok(pulled)) => reply(call, &request, pulled),
        Some(Err(error)) if error.code != Code::Unavailable => Err(error),
        // Were every pull sent away, a client would spin among nodes that have all lost their quorum.
        _ => (was_serving && (client.node.closing.is_cancelled() || !*serving.borrow()))
            .then(|| send_away(call, &request))
            .flatten()
            .ok_or_else(|| Code::Unavailable.because("this node cannot serve the pull; try again")),
    }
}

pub(super) fn hold(asked_ms: Option<u64>) -> Duration {
    Duration::from_millis(asked_ms.unwrap_or(0)).min(LONGEST_HOLD)
}

async fn filter(call: &Call, group: &GroupName, topic: &TopicName) -> Result<Filter> {
    let fields = &call.request.fields;
    let is_inline = fields.number::<i32>("sysFlag")? & INLINE_FILTER_FLAG != 0;
    let inline = filter_text(fields.get("expressionType"), fields.get("subscription"));
    // Go calls every inline filter a tag filter, so only a heartbeat tells that one is SQL.
    let is_go = call.request.language == Language::Go;
    let (has_joined, own) = match call.client.consumers.lock().get(group) {
        Some(own) => (true, own.filters.get(topic).cloned()),
        None => (false, None),
    };
    let is_in_doubt = is_go && !has_joined && !inline.sql && reads_as_sql(&inline.text);
    match own {
        Some(Ok(own)) if own.is_sql() && is_go => Ok(own),
        _ if is_inline && !is_in_doubt => inline.compile(),
        Some(own) => own,
        // After a reconnect, pulls come before the first heartbeat, and do not say whose they are. Another
        // member's filter could skip what this one wants, even if all agree: its own record may have lapsed.
        None => {
            let registered = call.session.registered_filters(group, topic).await?;
            let may_be_sql = inline.sql || is_go && registered.iter().any(|filter| filter.sql);
            match registered.iter().find(|filter| is_inline && filter.text == inline.text) {
                Some(same) => same.compile(),
                // Clients check the tags of what they are given, but cannot evaluate SQL.
                None if !is_inline && !may_be_sql => Ok(Filter::default()),
                None => Err(Code::NotFound
                    .because("the filter is unknown until the client's next heartbeat")),
            }
        }
    }
}

/// A single word is valid SQL too, but is surely meant as a tag.
fn reads_as_sql(text: &str) -> bool {
    text.trim().contains([' ', '=', '<', '>']) && Filter::sql(text).is_ok()
}

async fn hold_and_read(call: &Call, group: &GroupName, request: &PullRequest) -> Result<Pulled> {
    let (session, client) = (&call.session, &call.client);
    let again = |filter, wait| PullRequest { filter, wait, commit: None, ..request.clone() };
    let held = client.node.steering.run_until_cancelled(session.pull(request.clone())).await;
    let pulled = match held {
        Some(pulled) => pulled?,
        None => {
            Box::pin(
                session.pull(again(request.filter.clone(), request.wait.min(WAIT_WHILE_STEERING))),
            )
            .await?
        }
    };
    // A hold may have skipped what a subscription made meanwhile wants.
    let has_read = matches!(pulled.status, PullStatus::Found | PullStatus::NoMatchedMessage);
    let latest = if has_read { filter(call, group, &request.topic).await.ok() } else { None };
    let filter = latest.unwrap_or_else(|| request.filter.clone());
    if filter == request.filter {
        return Ok(pulled);
    }
    drop(pulled);
    Box::pin(session.pull(again(filter, Duration::ZERO))).await
}

fn reply(
    call: &Call,
    PullRequest { topic, queue, .. }: &PullRequest,
    mut pulled: Pulled,
) -> Result<Command> {
    let (client, fields) = (&call.client, &call.request.fields);
    let max_bytes =
        fields.optional::<i32>("maxMsgBytes")?.and_then(|bytes| usize::try_from(bytes).ok());
    let sizes = pulled.messages.iter().map(|stored| stored.message.size() + RECORD_OVERHEAD);
    let mut body = Vec::with_capacity(sizes.sum::<usize>().min(max_bytes.unwrap_or(usize::MAX)));
    for stored in &pulled.messages {
        if max_bytes.is_some_and(|max| !body.is_empty() && body.len() + stored.message.size() > max)
        {
            pulled.next_offset = stored.offset;
            break;
        }
        Record::new(stored, topic, client.store_host).write(&mut body);
    }
    let topology = client.node.topologies.current();
    let holders = client.node.broker.holders(topic, Some(*queue));
    // Only a pull from the master carries a commit, so this node is that.
    let is_master = fields.number::<i32>("sysFlag")? & COMMIT_FLAG != 0;
    let next_node = match topology.nearest(&holders, queue.0) {
        _ if client.node.steering.is_cancelled() => topology.another_node().unwrap_or(MASTER),
        Some(node) if !is_master || !holders.contains(&topology.own_id()) => node,
        _ if is_master => MASTER,
        _ => topology.next_pull(),
    };
    Ok(header(&pulled, next_node).with_body(body))
}

/// After an error, the client would try this node until its next route. So a pull that was willing to wait
/// ends as if its time were up, and names another node.
fn send_away(call: &Call, request: &PullRequest) -> Option<Command> {
    let other =
        call.client.node.topologies.current().another_node().filter(|_| !request.wait.is_zero())?;
    let (status, next_offset) = (PullStatus::NoNewMessage, request.offset);
    let pulled =
        Pulled { status, next_offset, stored: Offset(0)..next_offset, messages: Vec::new() };
    Some(header(&pulled, other))
}

fn header(pulled: &Pulled, next_node: u32) -> Command {
    let code = match pulled.status {
        PullStatus::Found => reply::SUCCESS,
        PullStatus::NoNewMessage => reply::NO_NEW_MESSAGE,
        PullStatus::NoMatchedMessage => reply::NO_MATCHED_MESSAGE,
        PullStatus::OffsetMoved => reply::OFFSET_MOVED,
    };
    Command::reply(code)
        .with("nextBeginOffset", pulled.next_offset.0)
        .with("minOffset", pulled.stored.start.0)
        .with("maxOffset", pulled.stored.end.0)
        .with("suggestWhichBrokerId", next_node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_ends_before_the_client_gives_up() {
        for (asked_ms, want) in
            [(None, 0), (Some(20_000), 20), (Some(30_000), 25), (Some(u64::MAX), 25)]
        {
            assert_eq!(hold(asked_ms), Duration::from_secs(want));
        }
    }
}
