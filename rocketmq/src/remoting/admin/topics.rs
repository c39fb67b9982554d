//! Topics and their settings.

use std::collections::BTreeMap;

use holdfast_broker::{Code, Layout, Permission, Result, TopicChange, TopicName};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{done_unless_missing, refusal};
use crate::remoting::{
    blocks::BROKER_NAME,
    dispatch::{Call, found},
    route::perm,
    wire::Command,
};

const TYPE: &str = "message.type";

pub(super) async fn list(call: Call, is_wanted: fn(&str) -> bool) -> Result<Command> {
    let topics = call.session.topics().await?;
    let names = topics.iter().map(|topic| topic.name.as_str()).filter(|name| is_wanted(name));
    found(json!({"topicList": names.collect::<Value>()}))
}

fn describe(name: &TopicName, layout: Layout) -> Value {
    json!({
        "attributes": if layout.priorities { json!({TYPE: "PRIORITY"}) } else { json!({}) },
        "perm": perm(layout.permission),
        "readQueueNums": layout.read_queues,
        "topicName": name,
        "writeQueueNums": layout.write_queues,
    })
}

pub(super) async fn config(call: Call) -> Result<Command> {
    let topic = call.topic()?;
    found(describe(&topic, call.session.layout(&topic).await?))
}

pub(super) async fn configs(call: Call) -> Result<Command> {
    let topics = call.session.topics().await?;
    let table = topics.iter().map(|it| (it.name.as_str(), describe(&it.name, it.layout)));
    found(json!({"topicConfigTable": table.collect::<Value>()}))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    topic_name: String,
    read_queue_nums: Option<u32>,
    write_queue_nums: Option<u32>,
    perm: Option<u32>,
    /// Each name begins with `+` or `-`.
    attributes: Option<BTreeMap<String, String>>,
}

impl Config {
    fn change(&self, topic: &TopicName) -> Result<TopicChange> {
        let kind =
            self.attributes.iter().flatten().find(|(name, _)| name.trim_start_matches('+') == TYPE);
        let kind = kind.map(|(_, kind)| kind.to_ascii_uppercase());
        if kind.as_deref() == Some("LITE") {
            return Err(Code::InvalidArgument.because("lite topics are not supported by Holdfast"));
        }
        // RocketMQ allows a count of 0, which comes to the same as no permission.
        let allows = |bit, count| self.perm.is_none_or(|perm| perm & bit != 0) && count != Some(0);
        let (reads, writes) = (allows(4, self.read_queue_nums), allows(2, self.write_queue_nums));
        // Operators update a dead-letter topic to make it readable, and `mqadmin` then asks for its default of 8.
        let count = |given: Option<u32>| given.filter(|it| *it > 0 && !topic.holds_dead_letters());
        Ok(TopicChange {
            read_queues: count(self.read_queue_nums),
            write_queues: count(self.write_queue_nums),
            permission: Some(Permission::new(reads, writes)),
            priorities: kind.map(|kind| kind == "PRIORITY"),
            ..TopicChange::default()
        })
    }

    async fn put(self, call: &Call) -> Result<()> {
        let topic = TopicName::new(&self.topic_name)?;
        call.session.put_topic(&topic, self.change(&topic)?).await.map(drop)
    }
}

pub(super) async fn put(call: Call) -> Result<Command> {
    let fields = &call.request.fields;
    let attributes = fields.get("attributes").unwrap_or_default().split(',');
    let attributes = attributes.filter_map(|pair| pair.split_once('='));
    let config = Config {
        topic_name: fields.text("topic")?.to_owned(),
        read_queue_nums: Some(fields.number("readQueueNums")?),
        write_queue_nums: Some(fields.number("writeQueueNums")?),
        perm: Some(fields.number("perm")?),
        attributes: Some(attributes.map(|(name, value)| (name.into(), value.into())).collect()),
    };
    config.put(&call).await.map(|()| Command::success())
}

pub(super) async fn put_all(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Configs {
        topic_config_list: Vec<Config>,
    }
    for config in call.request.json_body::<Configs>()?.topic_config_list {
        config.put(&call).await?;
    }
    Ok(Command::success())
}

pub(super) async fn delete(call: Call) -> Result<Command> {
    done_unless_missing(call.session.delete_topic(&call.topic()?).await)
}

/// Has producers keep their list of a topic's queues when a broker is lost. Here every topic's routes do.
pub(super) async fn order_setting(call: Call) -> Result<Command> {
    let fields = &call.request.fields;
    if fields.text("namespace")? != "ORDER_TOPIC_CONFIG" {
        return Ok(refusal::of(call.request.code));
    }
    let layout = call.session.layout(&TopicName::new(fields.text("key")?)?).await?;
    Ok(Command::success().with("value", format_args!("{BROKER_NAME}:{}", layout.write_queues)))
}
