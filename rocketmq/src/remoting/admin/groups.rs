//! Groups and their settings.

use holdfast_broker::{Code, GroupChange, GroupInfo, GroupName, GroupSettings, Result, TopicName};
use serde::Deserialize;
use serde_json::{Value, json};

use super::done_unless_missing;
use crate::remoting::{
    dispatch::{Call, found},
    wire::{Command, code::request, group_config::GroupConfig},
};

fn describe(name: &GroupName, settings: &GroupSettings) -> Value {
    json!({
        "consumeEnable": !settings.paused,
        "consumeMessageOrderly": settings.fifo,
        "groupName": name,
        "groupRetryPolicy": {
            "customizedRetryPolicy": {"next": settings.retry_delays_ms}, "type": "CUSTOMIZED",
        },
        "retryMaxTimes": (settings.max_attempts - 1).min(i32::MAX.cast_unsigned()),
    })
}

pub(super) async fn config(call: Call) -> Result<Command> {
    let group = call.session.group_in_reach(&call.group("group")?).await?;
    found(describe(&group.name, &group.settings))
}

pub(super) async fn configs(call: Call) -> Result<Command> {
    let groups = call.session.groups().await?;
    let table = groups.iter().map(|it| (it.name.as_str(), describe(&it.name, &it.settings)));
    found(json!({"subscriptionGroupTable": table.collect::<Value>()}))
}

pub(super) async fn put(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Configs {
        group_config_list: Vec<GroupConfig>,
    }
    let configs = match call.request.code {
        request::PUT_GROUP => vec![call.request.json_body()?],
        _ => call.request.json_body::<Configs>()?.group_config_list,
    };
    for config in configs {
        let (name, change) = config.into_change();
        call.session.put_group(&GroupName::new(&name)?, change).await?;
    }
    Ok(Command::success())
}

pub(super) async fn set_mode(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Mode {
        topic: String,
        consumer_group: String,
        mode: String,
    }
    let Mode { topic, consumer_group, mode } = call.request.json_body()?;
    let (group, topic) = (GroupName::new(&consumer_group)?, TopicName::new(&topic)?);
    if topic == group.retry_topic() {
        return Err(Code::InvalidArgument.because("a retry topic is always pulled"));
    }
    let change =
        GroupChange { leased_topic: Some((topic, mode == "POP")), ..GroupChange::default() };
    call.session.put_group(&group, change).await.map(|_| Command::success())
}

pub(super) async fn delete(call: Call) -> Result<Command> {
    done_unless_missing(call.session.delete_group(&call.group("groupName")?).await)
}

pub(super) async fn of_topic(call: Call) -> Result<Command> {
    let (topic, groups) = (call.topic()?, call.session.groups().await?);
    let mut groups = groups.into_iter().map(GroupInfo::whole).collect::<Result<Vec<_>>>()?;
    groups.retain(|group| group.topics.iter().any(|consumed| consumed.topic == topic));
    found(json!({"groupList": groups.iter().map(|group| &group.name).collect::<Vec<_>>()}))
}

pub(super) async fn topics(call: Call) -> Result<Command> {
    let group = call.session.group(&call.group("group")?).await?;
    found(json!({"topicList": group.topics.iter().map(|it| &it.topic).collect::<Vec<_>>()}))
}
