//! How far topics and groups have come, and how fast.

use holdfast_broker::{Amount, GroupName, GroupTopic, Offset, QueueId, Result, TopicName, Traffic};
use serde_json::json;

use crate::remoting::{
    dispatch::{Call, found},
    offsets::{by_queue, store_time},
    route,
    wire::{Command, code::reply, json::map},
};

/// Messages in a second.
pub(super) fn rate(amount: Amount) -> f64 {
    amount.messages as f64 * 1000.0 / amount.span_ms.max(1) as f64
}

/// When the message before `offset` was stored. 0 if it is gone, or if the caller may not read it.
async fn time_before(call: &Call, topic: &TopicName, queue: QueueId, offset: Offset) -> u64 {
    let Some(last) = offset.0.checked_sub(1) else { return 0 };
    store_time(call, topic, queue, Offset(last)).await.ok().flatten().unwrap_or(0)
}

pub(super) async fn of_topic(call: Call) -> Result<Command> {
    let topic = call.session.topic(&call.topic()?).await?;
    let mut rows = Vec::new();
    for (queue, stored) in (0..).map(QueueId).zip(&topic.queues) {
        let updated = time_before(&call, &topic.name, queue, stored.end).await;
        let row = json!({"lastUpdateTimestamp": updated, "maxOffset": stored.end, "minOffset": stored.start});
        rows.push((&topic.name, queue, row));
    }
    let [minute, ..] = call.session.stored_traffic(&topic.name).await?;
    found(format!(r#"{{"offsetTable":{},"topicPutTps":{}}}"#, by_queue(rows), rate(minute)))
}

/// `parts` is how many such answers the tool adds up.
async fn consume_stats(
    call: &Call,
    group: &GroupName,
    topics: &[GroupTopic],
    parts: usize,
) -> Result<String> {
    let (mut rows, mut per_second) = (Vec::new(), 0.0);
    for consumed in topics {
        for queue in &consumed.queues {
            let offset = Offset(queue.max_offset.0 - queue.lag);
            let last = time_before(call, &consumed.topic, queue.queue, offset).await;
            let row = json!({
                "brokerOffset": queue.max_offset, "consumerOffset": offset, "lastTimestamp": last, "pullOffset": offset,
            });
            rows.push((&consumed.topic, queue.queue, row));
        }
        per_second += rate(call.session.consumed_traffic(group, &consumed.topic).await?[0]);
    }
    let per_second = per_second / parts.max(1) as f64;
    Ok(format!(r#"{{"consumeTps":{per_second},"offsetTable":{}}}"#, by_queue(rows)))
}

pub(super) async fn of_group(call: Call) -> Result<Command> {
    let mut group = call.session.group(&call.group("consumerGroup")?).await?;
    let fields = &call.request.fields;
    if let Some(only) = fields.given("topic").or(fields.given("topicList")) {
        group.topics.retain(|consumed| only.split(';').any(|it| it == consumed.topic.as_str()));
    }
    found(consume_stats(&call, &group.name, &group.topics, route::names(&call)).await?)
}

pub(super) async fn of_all_groups(call: Call) -> Result<Command> {
    let (mut listed, mut lag) = (Vec::new(), 0);
    for group in call.session.groups().await? {
        let (group, mut topics) = (group.whole()?, Vec::new());
        for consumed in group.topics.chunks(1) {
            topics.push(consume_stats(&call, &group.name, consumed, 1).await?);
        }
        lag += group.topics.iter().flat_map(|it| &it.queues).map(|it| it.lag).sum::<u64>();
        listed.push(map([(json!(group.name), format!("[{}]", topics.join(",")))]));
    }
    let (address, listed) = (call.client.store_host, listed.join(","));
    found(format!(
        r#"{{"brokerAddr":"{address}","consumeStatsList":[{listed}],"totalDiff":{lag}}}"#
    ))
}

/// One of RocketMQ's named counters, over the last minute, hour and day.
pub(super) async fn rates(call: Call) -> Result<Command> {
    let (fields, session) = (&call.request.fields, &call.session);
    let (name, key) = (fields.text("statsName")?, fields.text("statsKey")?);
    let traffic: Traffic = match (name, key.split_once('@')) {
        ("TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE", _) => {
            session.stored_traffic(&TopicName::new(key)?).await?
        }
        ("GROUP_GET_NUMS" | "GROUP_GET_SIZE", Some((topic, group))) => {
            session.consumed_traffic(&GroupName::new(group)?, &TopicName::new(topic)?).await?
        }
        ("BROKER_PUT_NUMS", _) => session.overview().await?.stored,
        ("BROKER_GET_NUMS", _) => session.overview().await?.consumed,
        _ => {
            // Tools take this code for a counter that has nothing yet.
            let remark = "Holdfast does not count this; `/metrics` has what it does";
            return Ok(Command::reply(reply::SYSTEM_ERROR).with_remark(remark));
        }
    };
    let topology = call.client.node.topologies.current();
    let (parts, place) = (route::names(&call).max(1) as u64, topology.own_place() as u64);
    let [minute, hour, day] = traffic.map(|amount| {
        let all = if name.ends_with("SIZE") { amount.bytes } else { amount.messages };
        let per_second = rate(Amount { messages: all, ..amount }) / parts as f64;
        json!({"sum": all / parts + u64::from(place < all % parts), "tps": per_second})
    });
    found(json!({"statsDay": day, "statsHour": hour, "statsMinute": minute}))
}
