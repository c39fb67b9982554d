//! What `mqadmin` asks. It repeats most commands for each broker name, so each is safe to repeat.

use std::fmt::Display;

use holdfast_broker::{
    Code, GroupChange, GroupName, Need, Offset, QueueId, Result, TopicChange, TopicName,
};
use serde::Deserialize;
use serde_json::json;

use super::{
    dispatch::{Call, found},
    offsets::store_time,
    route::{BROKER_NAME, READ_WRITE},
    wire::{
        Command,
        json::{MessageQueue, map},
    },
};

/// A body with a value for each queue. All use the one broker name, so that tools merge the repeats.
pub(super) fn offset_table<'a>(
    rows: impl IntoIterator<Item = (&'a TopicName, QueueId, impl Display)>,
) -> String {
    let rows = rows.into_iter().map(|(topic, QueueId(queue_id), value)| {
        (
            json!(MessageQueue {
                broker_name: BROKER_NAME.into(),
                queue_id,
                topic: topic.to_string()
            }),
            value,
        )
    });
    map([(json!("offsetTable"), map(rows))])
}

/// When the message before `offset` was stored. 0 if it is gone, or if the caller may not read it.
async fn time_before(call: &Call, topic: &TopicName, queue: QueueId, offset: Offset) -> u64 {
    let Some(last) = offset.0.checked_sub(1) else { return 0 };
    store_time(call, topic, queue, Offset(last)).await.ok().flatten().unwrap_or(0)
}

pub(super) async fn topic_list(call: Call) -> Result<Command> {
    let topics = call.session.topics().await?;
    found(json!({"topicList": topics.iter().map(|topic| &topic.name).collect::<Vec<_>>()}))
}

pub(super) async fn topic_config(call: Call) -> Result<Command> {
    let topic = call.topic()?;
    let queues = call.session.queue_count(&topic).await?;
    found(
        json!({"perm": READ_WRITE, "readQueueNums": queues, "topicName": topic, "writeQueueNums": queues}),
    )
}

pub(super) async fn topic_stats(call: Call) -> Result<Command> {
    let topic = call.session.topic(&call.topic()?).await?;
    let mut rows = Vec::new();
    for (queue, stored) in (0..).map(QueueId).zip(&topic.queues) {
        let updated = time_before(&call, &topic.name, queue, stored.end).await;
        let row = json!({"lastUpdateTimestamp": updated, "maxOffset": stored.end, "minOffset": stored.start});
        rows.push((&topic.name, queue, row));
    }
    found(offset_table(rows))
}

pub(super) async fn put_topic(call: Call) -> Result<Command> {
    let fields = &call.request.fields;
    let queues = fields.number("writeQueueNums")?;
    if fields.number::<u32>("readQueueNums")? != queues
        || fields.number::<u32>("perm")? & READ_WRITE != READ_WRITE
    {
        let fault = "every queue in Holdfast is read and written: give equal queue counts, and permission 6";
        return Err(Code::InvalidArgument.because(fault));
    }
    let topic = call.topic()?;
    // Operators update a dead-letter topic to make it readable, and `mqadmin` then asks for its default of 8.
    let queues = Some(queues).filter(|_| !topic.holds_dead_letters());
    call.session.put_topic(&topic, TopicChange { queues, ..TopicChange::default() }).await?;
    Ok(Command::success())
}

pub(super) async fn delete_topic(call: Call) -> Result<Command> {
    done_unless_missing(call.session.delete_topic(&call.topic()?).await)
}

pub(super) async fn delete_group(call: Call) -> Result<Command> {
    done_unless_missing(call.session.delete_group(&call.group("groupName")?).await)
}

fn done_unless_missing(deleted: Result<()>) -> Result<Command> {
    match deleted {
        Err(error) if !matches!(error.code, Code::TopicNotFound | Code::GroupNotFound) => {
            Err(error)
        }
        _ => Ok(Command::success()),
    }
}

pub(super) async fn put_group(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Settings {
        group_name: String,
        consume_enable: Option<bool>,
        consume_message_orderly: Option<bool>,
        retry_max_times: Option<u32>,
    }
    let settings: Settings = call.request.json_body()?;
    if settings.consume_enable == Some(false) {
        return Err(Code::InvalidArgument
            .because("Holdfast cannot disable a group: revoke its users' rights instead"));
    }
    let change = GroupChange {
        fifo: settings.consume_message_orderly,
        max_attempts: settings.retry_max_times.map(|retries| retries.saturating_add(1)),
        ..GroupChange::default()
    };
    call.session.put_group(&GroupName::new(&settings.group_name)?, change).await?;
    Ok(Command::success())
}

pub(super) async fn groups_of_topic(call: Call) -> Result<Command> {
    let (topic, mut groups) = (call.topic()?, call.session.groups().await?);
    groups.retain(|group| group.topics.iter().any(|consumed| consumed.topic == topic));
    found(json!({"groupList": groups.iter().map(|group| &group.name).collect::<Vec<_>>()}))
}

pub(super) async fn consume_stats(call: Call) -> Result<Command> {
    let group = call.session.group(&call.group("consumerGroup")?).await?;
    let only = call.request.fields.get("topic").filter(|topic| !topic.is_empty());
    let mut rows = Vec::new();
    for consumed in
        group.topics.iter().filter(|each| only.is_none_or(|only| only == each.topic.as_str()))
    {
        for queue in &consumed.queues {
            let offset = Offset(queue.max_offset.0 - queue.lag);
            let last = time_before(&call, &consumed.topic, queue.queue, offset).await;
            let row = json!({
                "brokerOffset": queue.max_offset, "consumerOffset": offset, "lastTimestamp": last, "pullOffset": offset,
            });
            rows.push((&consumed.topic, queue.queue, row));
        }
    }
    found(offset_table(rows))
}

/// `clusterList` needs a number for each of RocketMQ's own gauges. Holdfast has none of them, and shows zeros.
pub(super) async fn runtime_info(call: Call) -> Result<Command> {
    call.session.authorize(Need::ANY).await?;
    let mut table = json!({
        "brokerActive": "true",
        "brokerVersionDesc": concat!("Holdfast-", env!("CARGO_PKG_VERSION")),
    });
    for rate in ["putTps", "getTransferredTps", "getTransferedTps"] {
        table[rate] = "0 0 0".into();
    }
    let gauges = "commitLogDiskRatio pageCacheLockTimeMills sendThreadPoolQueueSize pullThreadPoolQueueSize \
        sendThreadPoolQueueHeadWaitTimeMills pullThreadPoolQueueHeadWaitTimeMills ackThreadPoolQueueSize \
        ackThreadPoolQueueHeadWaitTimeMills timerReadBehind timerOffsetBehind timerCongestNum timerEnqueueTps \
        timerDequeueTps";
    for gauge in gauges.split(' ') {
        table[gauge] = "0".into();
    }
    found(json!({"table": table}))
}
