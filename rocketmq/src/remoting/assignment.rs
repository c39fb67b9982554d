//! Queues for a consumer that leaves the choice to the broker. Its share is what it would have worked out itself, so
//! a group can have both kinds.

use holdfast_broker::{Code, GroupName, Need, Result, TopicName};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    blocks::BROKER_NAME,
    dispatch::{Call, found},
    members::{classic_members, is_pop_retry_topic},
    pop::{ANY_QUEUE, LEFTOVERS},
    wire::Command,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Query {
    topic: String,
    consumer_group: String,
    client_id: String,
    strategy_name: Option<String>,
}

pub(super) async fn query(call: Call) -> Result<Command> {
    let query: Query = call.request.json_body()?;
    let group = GroupName::new(&query.consumer_group)?;
    let assigned = assigned(&call, &group, &query).await;
    let assigned = assigned.inspect_err(|error| call.report(Some(&group), None, error))?;
    let assignments = assigned.into_iter().map(|(queue, mode)| {
        let queue = json!({"brokerName": BROKER_NAME, "queueId": queue, "topic": query.topic});
        json!({"messageQueue": queue, "mode": mode})
    });
    found(json!({"messageQueueAssignments": assignments.collect::<Value>()}))
}

/// Each queue id, and how to consume it.
async fn assigned(
    call: &Call,
    group: &GroupName,
    query: &Query,
) -> Result<Vec<(i64, &'static str)>> {
    if is_pop_retry_topic(group, &query.topic) {
        return Ok(Vec::new());
    }
    let topic = TopicName::new(&query.topic)?;
    call.session.authorize(Need::CONSUME.on(&topic).within(group)).await?;
    let (layout, members) =
        (call.session.layout(&topic).await?, classic_members(call, group).await?);
    let place = members.iter().position(|member| member.id.as_str() == query.client_id);
    // The client keeps what it has, and asks again.
    let place =
        place.ok_or_else(|| Code::Unavailable.because("the consumer is not in its group yet"))?;
    if !layout.permission.reads() {
        return Ok(Vec::new());
    }
    let info = call.session.group_in_reach(group).await?;
    if info.settings.leased_topics.contains(&topic) {
        return Ok(vec![(ANY_QUEUE.into(), "POP")]);
    }
    let in_circle = query.strategy_name.as_deref() == Some("AVG_BY_CIRCLE");
    let own = (0..layout.read_queues).filter(|queue| {
        owner(*queue as usize, layout.read_queues as usize, members.len(), in_circle) == place
    });
    // A pull would never bring back what was popped before the mode changed.
    let has_leftovers = info.topics.iter().any(|it| it.topic == topic && it.unacked > 0);
    let leftovers = has_leftovers.then_some((LEFTOVERS.into(), "POP"));
    Ok(own.map(|queue| (queue.into(), "PULL")).chain(leftovers).collect())
}

/// Queues are dealt out one by one, or in runs of which the first are one longer.
fn owner(queue: usize, queues: usize, members: usize, in_circle: bool) -> usize {
    let (short, long_runs) = (queues / members, queues % members);
    match queue.checked_sub(long_runs * (short + 1)) {
        _ if in_circle => queue % members,
        None => queue / (short + 1),
        Some(beyond) => long_runs + beyond / short,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_those_of_javas_own_strategies() {
        for (queues, members, in_circle, want) in [
            (8, 3, false, "00011122"),
            (4, 2, false, "0011"),
            (2, 5, false, "01"),
            (8, 3, true, "01201201"),
        ] {
            let owners = (0..queues).map(|it| owner(it, queues, members, in_circle).to_string());
            assert_eq!(owners.collect::<String>(), want);
        }
    }
}
