//! Group members and their queue locks. Members share out queues by themselves, from the list of their ids.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use holdfast_broker::{
    Code, FilterText, GroupName, Member, MemberId, Need, Protocol, QueueId, Result, TopicName,
    limits,
};
use serde::Deserialize;
use serde_json::json;

use super::{
    client::Consumer,
    dispatch::{Call, found},
    roster, transactions,
    wire::{
        Command, Scalar,
        code::{reply, request},
        json::MessageQueue,
    },
};

/// Four heartbeats.
const MEMBER_LIFETIME: Duration = Duration::from_secs(120);
/// Clients renew a lock every 20 s, and trust it for 30 s.
const LOCK_LIFETIME: Duration = Duration::from_secs(60);
const JOINS_AT_ONCE: usize = 16;

/// A consumer's setting, as a member's attribute: its name, and its values in the order that C++ numbers them.
pub(super) type Setting = (&'static str, &'static [&'static str]);

pub(super) const CONSUME_TYPE: Setting =
    ("consumeType", &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY"]);
pub(super) const MESSAGE_MODEL: Setting =
    (Member::BROADCAST.0, &[Member::BROADCAST.1, "CLUSTERING"]);
pub(super) const START: Setting = (
    "consumeFromWhere",
    &[
        "CONSUME_FROM_LAST_OFFSET",
        "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
        "CONSUME_FROM_MIN_OFFSET",
        "CONSUME_FROM_MAX_OFFSET",
        "CONSUME_FROM_FIRST_OFFSET",
        FROM_TIMESTAMP,
    ],
);
const FROM_TIMESTAMP: &str = "CONSUME_FROM_TIMESTAMP";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<ProducerData>>,
    consumer_data_set: Option<Vec<ConsumerData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProducerData {
    group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConsumerData {
    group_name: String,
    consume_type: Option<Scalar>,
    message_model: Option<Scalar>,
    consume_from_where: Option<Scalar>,
    subscription_data_set: Option<Vec<Subscription>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subscription {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
}

impl Subscription {
    fn filter(&self) -> FilterText {
        filter_text(self.expression_type.as_deref(), self.sub_string.as_deref())
    }
}

pub(super) fn filter_text(kind: Option<&str>, expression: Option<&str>) -> FilterText {
    FilterText { sql: kind == Some("SQL92"), text: expression.unwrap_or("*").to_owned() }
}

/// A consumer may ask before its heartbeat has come on this connection. Then the group's members speak for it.
pub(super) async fn starts_at_a_time(call: &Call, group: &GroupName) -> Result<bool> {
    if let Some(own) = call.client.consumers.lock().get(group) {
        return Ok(own.starts_at_a_time);
    }
    let members = classic_members(call, group).await?;
    Ok(!members.is_empty() && members.iter().all(|it| has_setting(it, START, FROM_TIMESTAMP)))
}

fn has_setting(member: &Member, (name, _): Setting, value: &str) -> bool {
    member.attributes.get(name).is_some_and(|own| own == value)
}

/// Members are recorded before the reply, so that the list that the client asks for next has it.
pub(super) async fn heartbeat(call: Call) -> Result<Command> {
    let heartbeat: Heartbeat = call.request.json_body()?;
    call.session.authorize(Need::ANY).await.inspect_err(|error| call.report(None, None, error))?;
    if let Ok(id) = MemberId::new(&heartbeat.client_id) {
        call.client.node.directory.enter(&call, id);
    }
    for producer in heartbeat.producer_data_set.iter().flatten().take(limits::MEMBERS) {
        transactions::pass_on_checks(&call, &producer.group_name);
    }
    // One group that is refused does not keep the client out of its others.
    let consumers = stream::iter(heartbeat.consumer_data_set.unwrap_or_default());
    let joins = consumers.map(|consumer| async {
        let group = GroupName::new(&consumer.group_name)
            .inspect_err(|error| call.report(None, None, error))?;
        let joined = join(&call, &heartbeat.client_id, &group, consumer).await;
        joined.inspect_err(|error| call.report(Some(&group), None, error))
    });
    let joins = joins.buffer_unordered(JOINS_AT_ONCE);
    joins.fold(Ok(()), async |first: Result<()>, next| first.and(next)).await?;
    Ok(Command::success())
}

async fn join(call: &Call, id: &str, group: &GroupName, mut consumer: ConsumerData) -> Result<()> {
    let (id, client) = (&MemberId::new(id)?, &call.client);
    call.session.authorize(Need::CONSUME.within(group)).await?;
    let subscriptions =
        allowed(call, group, consumer.subscription_data_set.take().unwrap_or_default()).await?;
    let member = Member { subscriptions, ..describe(call, id, consumer) };
    call.session.join(group, member.clone(), MEMBER_LIFETIME).await?;
    let filters = member.subscriptions.iter().map(|(topic, text)| (topic.clone(), text.compile()));
    let starts_at_a_time = has_setting(&member, START, FROM_TIMESTAMP);
    let consumer = Consumer { id: id.clone(), filters: filters.collect(), starts_at_a_time };
    {
        let mut consumers = client.consumers.lock();
        if consumers.len() >= limits::SUBSCRIPTIONS && !consumers.contains_key(group) {
            return Err(Code::LimitReached
                .because(format_args!("a client may be in {} groups", limits::SUBSCRIPTIONS)));
        }
        if let Some(earlier) =
            consumers.insert(group.clone(), consumer).filter(|earlier| earlier.id != *id)
        {
            client.node.roster.remove(group, &earlier.id, client);
        }
        client.node.roster.add(group, id, client, call.request.language);
    }
    // The connection may have ended while the member was being written.
    if client.ending.is_cancelled() {
        roster::part(client);
    }
    if member.subscriptions.contains_key(&group.retry_topic()) {
        call.session.ensure_topic(&group.retry_topic()).await?;
    }
    // A client learns of a new topic up to 30 s late. A broadcast consumer keeps its own place.
    if !member.broadcasts() {
        call.session
            .await_topics(group, &member.subscriptions.into_keys().collect::<Vec<_>>())
            .await?;
    }
    Ok(())
}

/// RocketMQ keeps a pop consumer's retries there, and Java subscribes to it by itself. Here they are leases.
pub(super) fn is_pop_retry_topic(group: &GroupName, topic: &str) -> bool {
    topic
        .strip_prefix(group.retry_topic().as_str())
        .is_some_and(|rest| rest.starts_with(['_', '+']))
}

/// A subscription that is refused is reported and left out, so that it does not silence the others.
async fn allowed(
    call: &Call,
    group: &GroupName,
    wanted: Vec<Subscription>,
) -> Result<BTreeMap<TopicName, FilterText>> {
    let mut allowed = BTreeMap::new();
    if wanted.len() > limits::SUBSCRIPTIONS {
        let fault = format!("a consumer may subscribe to {} topics", limits::SUBSCRIPTIONS);
        call.report(Some(group), None, &Code::LimitReached.because(fault));
    }
    let real = wanted.iter().filter(|it| !is_pop_retry_topic(group, &it.topic));
    for subscription in real.take(limits::SUBSCRIPTIONS) {
        let Ok(topic) = TopicName::new(&subscription.topic)
            .inspect_err(|error| call.report(Some(group), None, error))
        else {
            continue;
        };
        match call.session.authorize(Need::CONSUME.on(&topic).within(group)).await {
            Ok(()) => _ = allowed.insert(topic, subscription.filter()),
            Err(error) if error.code.is_passing() => return Err(error),
            Err(error) => call.report(Some(group), Some(&topic), &error),
        }
    }
    Ok(allowed)
}

fn describe(call: &Call, id: &MemberId, consumer: ConsumerData) -> Member {
    let settings = [
        (CONSUME_TYPE, consumer.consume_type),
        (MESSAGE_MODEL, consumer.message_model),
        (START, consumer.consume_from_where),
    ];
    let settings = settings.into_iter().filter_map(|((name, values), given)| {
        let Scalar(given) = given?;
        let named = values.iter().find(|value| **value == given);
        Some((name, named.or_else(|| values.get(given.parse::<usize>().ok()?))?.to_string()))
    });
    let language = call.request.language.name();
    let software =
        [("language", language.to_owned()), ("version", call.request.version.to_string())];
    Member {
        id: id.clone(),
        protocol: Protocol::Classic,
        address: call.client.connection.peer.to_string(),
        subscriptions: BTreeMap::new(),
        attributes: settings
            .chain(software)
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
    }
}

pub(super) async fn unregister(call: Call) -> Result<Command> {
    let (fields, client) = (&call.request.fields, &call.client);
    if let Some(group) = fields.get("producerGroup") {
        client.checkers.lock().remove(group);
    }
    if fields.get("consumerGroup").is_some_and(|group| !group.is_empty()) {
        let group = call.group("consumerGroup")?;
        call.session.leave(&group, &MemberId::new(fields.text("clientID")?)?).await?;
        if let Some(consumer) = client.consumers.lock().remove(&group) {
            client.node.roster.remove(&group, &consumer.id, client);
        }
    }
    Ok(Command::success())
}

/// A member of another protocol would be left a share of the queues that it knows nothing of.
pub(super) async fn classic_members(call: &Call, group: &GroupName) -> Result<Vec<Member>> {
    let mut members = call.session.members(group).await?;
    members.retain(|member| member.protocol == Protocol::Classic);
    Ok(members)
}

pub(super) async fn list(call: &Call) -> Result<Command> {
    let members = classic_members(call, &call.group("consumerGroup")?).await?;
    // Java keeps its queues after an error, but drops them all on seeing a list without itself.
    if members.is_empty() {
        return Ok(Command::reply(reply::SYSTEM_ERROR).with_remark("the group has no consumer"));
    }
    found(json!({"consumerIdList": members.iter().map(|member| &member.id).collect::<Vec<_>>()}))
}

pub(super) async fn check_filter(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Check {
        subscription_data: Subscription,
    }
    call.session.authorize(Need::ANY).await?;
    call.request.json_body::<Check>()?.subscription_data.filter().compile()?;
    Ok(Command::success())
}

pub(super) async fn lock_or_unlock(call: Call) -> Result<Command> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Locks {
        consumer_group: String,
        client_id: String,
        mq_set: Option<Vec<MessageQueue>>,
    }
    let locks: Locks = call.request.json_body()?;
    let (group, member) =
        (GroupName::new(&locks.consumer_group)?, MemberId::new(&locks.client_id)?);
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for queue in locks.mq_set.into_iter().flatten() {
        if let Ok(topic) = TopicName::new(&queue.topic) {
            by_topic.entry(topic).or_default().push(queue);
        }
    }
    let mut granted = Vec::new();
    for (topic, queues) in by_topic {
        let ids = queues.iter().map(|queue| QueueId(queue.queue_id)).collect();
        let outcome = match call.request.code {
            request::LOCK_QUEUES => {
                call.session.lock_queues(&group, &member, &topic, ids, LOCK_LIFETIME).await
            }
            _ => {
                call.session.unlock_queues(&group, &member, &topic, ids).await.map(|()| Vec::new())
            }
        };
        let locked = match outcome {
            // One topic that is gone or forbidden must not cost the client its locks in the others.
            Err(error) if !error.code.is_passing() && error.code != Code::Unauthenticated => {
                call.report(Some(&group), Some(&topic), &error);
                continue;
            }
            locked => locked?,
        };
        granted
            .extend(queues.into_iter().filter(|queue| locked.contains(&QueueId(queue.queue_id))));
    }
    found(json!({"lockOKMQSet": granted}))
}
