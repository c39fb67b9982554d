//! Groups and their settings.

use holdfast_broker::{Code, GroupChange, GroupName, GroupSettings, Result, TopicName, limits};
use serde::Deserialize;
use serde_json::{Value, json};

use super::done_unless_missing;
use crate::remoting::{
    dispatch::{Call, found},
    wire::{Command, code::request},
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
    let group = call.session.group(&call.group("group")?).await?;
    found(describe(&group.name, &group.settings))
}

pub(super) async fn configs(call: Call) -> Result<Command> {
    let groups = call.session.groups().await?;
    let table = groups.iter().map(|it| (it.name.as_str(), describe(&it.name, &it.settings)));
    found(json!({"subscriptionGroupTable": table.collect::<Value>()}))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    group_name: String,
    consume_enable: Option<bool>,
    consume_message_orderly: Option<bool>,
    retry_max_times: Option<u32>,
    group_retry_policy: Option<RetryPolicy>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RetryPolicy {
    r#type: Option<String>,
    customized_retry_policy: Option<Customized>,
    exponential_retry_policy: Option<Exponential>,
}

#[derive(Deserialize)]
struct Customized {
    next: Vec<u64>,
}

#[derive(Deserialize)]
struct Exponential {
    initial: u64,
    max: u64,
    multiplier: u64,
}

impl RetryPolicy {
    /// `None` for the empty policy that tools send when none was given.
    fn delays_ms(self) -> Option<Vec<u64>> {
        if self.r#type.as_deref() != Some("EXPONENTIAL") {
            return self.customized_retry_policy.map(|list| list.next);
        }
        let Exponential { initial, max, multiplier } = self.exponential_retry_policy?;
        let grown =
            |ms: &u64| Some(ms.saturating_mul(multiplier).min(max)).filter(|next| next != ms);
        Some(
            std::iter::successors(Some(initial.min(max)), grown)
                .take(limits::RETRY_DELAYS)
                .collect(),
        )
    }
}

pub(super) async fn put(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Configs {
        group_config_list: Vec<Config>,
    }
    let configs = match call.request.code {
        request::PUT_GROUP => vec![call.request.json_body()?],
        _ => call.request.json_body::<Configs>()?.group_config_list,
    };
    for config in configs {
        let change = GroupChange {
            paused: config.consume_enable.map(|is_enabled| !is_enabled),
            fifo: config.consume_message_orderly,
            max_attempts: config.retry_max_times.map(|retries| retries.saturating_add(1)),
            retry_delays_ms: config.group_retry_policy.and_then(RetryPolicy::delays_ms),
            ..GroupChange::default()
        };
        call.session.put_group(&GroupName::new(&config.group_name)?, change).await?;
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
    let (topic, mut groups) = (call.topic()?, call.session.groups().await?);
    groups.retain(|group| group.topics.iter().any(|consumed| consumed.topic == topic));
    found(json!({"groupList": groups.iter().map(|group| &group.name).collect::<Vec<_>>()}))
}

pub(super) async fn topics(call: Call) -> Result<Command> {
    let group = call.session.group(&call.group("group")?).await?;
    found(json!({"topicList": group.topics.iter().map(|it| &it.topic).collect::<Vec<_>>()}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_policy_becomes_a_list_of_delays() {
        let curve = |multiplier| json!({"initial": 100, "max": 500, "multiplier": multiplier});
        for (policy, want) in [
            (json!({"type": "CUSTOMIZED"}), None),
            (json!({"customizedRetryPolicy": {"next": [5, 7]}}), Some(vec![5, 7])),
            (
                json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": curve(2)}),
                Some(vec![100, 200, 400, 500]),
            ),
            (json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": curve(1)}), Some(vec![100])),
        ] {
            assert_eq!(RetryPolicy::deserialize(&policy).unwrap().delays_ms(), want, "{policy}");
        }
    }
}
