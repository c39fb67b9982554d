//! Who is connected, and what a consumer says of itself.

use std::{collections::BTreeMap, time::Duration};

use holdfast_broker::{Code, Locator, MemberId, Need, Result};
use serde_json::{Value, json};

use crate::remoting::{
    blocks::BROKER_NAME,
    dispatch::{Call, found},
    lookup::record_at,
    members::{CONSUME_TYPE, MESSAGE_MODEL, START},
    wire::{
        Command,
        code::{reply, request},
    },
};

/// What RocketMQ gives a consumer to answer.
const PATIENCE: Duration = Duration::from_secs(10);

fn offline(remark: &str) -> Result<Command> {
    Ok(Command::reply(reply::CONSUMER_OFFLINE).with_remark(remark))
}

/// Of every protocol.
pub(super) async fn consumers(call: Call) -> Result<Command> {
    let members = call.session.members(&call.group("consumerGroup")?).await?;
    let Some(first) = members.first() else { return offline("the group has no consumer") };
    let connections = members.iter().map(|member| {
        let language = member.attributes.get("language").map_or("OTHER", String::as_str);
        let version = member.attributes.get("version").and_then(|it| it.parse::<u16>().ok());
        json!({"clientAddr": member.address, "clientId": member.id, "language": language, "version": version.unwrap_or(0)})
    });
    let subscriptions =
        members.iter().flat_map(|member| &member.subscriptions).map(|(topic, filter)| {
            let kind = if filter.sql { "SQL92" } else { "TAG" };
            (topic, json!({"expressionType": kind, "subString": filter.text, "topic": topic}))
        });
    let mut body = json!({
        "connectionSet": connections.collect::<Vec<_>>(),
        "subscriptionTable": subscriptions.collect::<BTreeMap<_, _>>(),
    });
    for ((name, values), usual) in [(CONSUME_TYPE, 1), (MESSAGE_MODEL, 1), (START, 0)] {
        body[name] = json!(first.attributes.get(name).map_or(values[usual], String::as_str));
    }
    found(body)
}

/// By group. Producers send their heartbeats to every node. Only an administrator sees those of other users.
async fn connected_producers(call: &Call) -> Result<BTreeMap<String, Vec<Value>>> {
    call.session.authorize(Need::ANY).await?;
    let sees_all = call.session.authorize(Need::ADMINISTER).await.is_ok();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for client in call.client.node.directory.all() {
        let identity = client.identity.lock().clone();
        let Some(it) =
            identity.filter(|it| sees_all || it.user.as_ref() == call.session.user_name())
        else {
            continue;
        };
        let address = client.connection.peer.to_string();
        for group in client.checkers.lock().keys() {
            groups.entry(group.clone()).or_default().push(json!({
                "clientAddr": address, "clientId": it.id, "language": it.language.name(),
                "lastUpdateTimestamp": it.seen_ms, "remoteIP": address, "version": it.version.clamp(0, 0xFFFF),
            }));
        }
    }
    Ok(groups)
}

pub(super) async fn producers(call: Call) -> Result<Command> {
    found(json!({"data": connected_producers(&call).await?}))
}

pub(super) async fn producers_of_group(call: Call) -> Result<Command> {
    let producers =
        connected_producers(&call).await?.remove(call.request.fields.text("producerGroup")?);
    found(json!({"connectionSet": producers.unwrap_or_default()}))
}

/// Passes on a question for a consumer's state, or a message for it to consume on the spot.
pub(super) async fn ask_consumer(call: Call) -> Result<Command> {
    let (fields, group) = (&call.request.fields, call.group("consumerGroup")?);
    call.session.authorize(Need::ADMINISTER.within(&group)).await?;
    let member = MemberId::new(fields.text("clientId")?)?;
    let Some(line) = call.client.node.roster.line_to(&group, &member) else {
        return offline(
            "the group has no classic consumer with this id; use `holdfast group info`",
        );
    };
    let question = Command::question(call.request.code)
        .with("consumerGroup", &group)
        .with("clientId", &member);
    let question = match call.request.code {
        request::RUNNING_INFO => {
            question.with("jstackEnable", fields.boolean("jstackEnable") == Some(true))
        }
        _ => {
            let id = fields.text("msgId")?;
            let record = record_at(&call, locator_in(id)?).await?;
            question.with("msgId", id).with("brokerName", BROKER_NAME).with_body(record)
        }
    };
    Ok(match line.ask(question, PATIENCE).await {
        Some(answer) => {
            Command::reply(answer.code).with_remark(answer.remark).with_body(answer.body)
        }
        None => Command::reply(reply::SYSTEM_ERROR).with_remark("the consumer did not answer"),
    })
}

fn locator_in(offset_id: &str) -> Result<Locator> {
    let number = offset_id.get(16..).and_then(|hex| i64::from_str_radix(hex, 16).ok());
    let locator = number.and_then(Locator::from_i64);
    locator.ok_or_else(|| Code::InvalidArgument.because("msgId is not an offset message id"))
}
