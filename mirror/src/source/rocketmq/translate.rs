//! Makes one cluster of what the brokers told.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_client::proto::{GroupCopy, Progress, PutGroupRequest, PutTopicRequest};
use holdfast_model::{Permission, limits};
use holdfast_rocketmq::remote::TopicConfig;

use super::{broker::Reading, names};
use crate::{
    selection::owner,
    survey::{SourceLane, SourceTopic, Survey},
};

const READABLE: u32 = 4;
const WRITABLE: u32 = 2;
const HOUR_MS: u64 = 3_600_000;

/// By broker name, which is the order of RocketMQ's routes.
pub(super) type Readings = BTreeMap<String, Reading>;

pub(super) fn survey(readings: &Readings) -> Survey {
    let mut survey = Survey { groups: groups(readings), ..Survey::default() };
    let known: BTreeSet<_> =
        readings.values().flat_map(|it| it.catalog.topics.keys()).map(String::as_str).collect();
    let mut perms = BTreeMap::<&str, u32>::new();
    for (broker, reading) in readings {
        for (name, config) in &reading.catalog.topics {
            let pops = names::pop_retries_of(
                name,
                |it| survey.groups.contains_key(it),
                |it| known.contains(it),
            );
            let (home, group) = pops
                .map_or((name.as_str(), None), |(group, topic)| (topic, Some(group.to_owned())));
            let topic = survey.topics.entry(home.into()).or_default();
            let lanes = lanes(broker, reading, name, group);
            let has_any = lanes.iter().any(|lane| !lane.offsets.is_empty());
            topic.obstacle =
                topic.obstacle.take().or_else(|| obstacle(broker, name, config, has_any));
            topic.lanes.extend(lanes);
            if pops.is_none() {
                *perms.entry(name).or_default() |= config.perm;
                keep_as_long(topic, reading);
            }
        }
    }
    for (name, topic) in &mut survey.topics {
        let perm = perms.get(name.as_str()).copied().filter(|_| owner(name).is_none());
        let permission =
            perm.map(|it| Permission::new(it & READABLE != 0, it & WRITABLE != 0).to_string());
        topic.settings =
            PutTopicRequest { name: name.clone(), permission, ..topic.settings.clone() };
    }
    survey
}

fn lanes(broker: &str, reading: &Reading, topic: &str, group: Option<String>) -> Vec<SourceLane> {
    // Retries that their group has had are of no use.
    let retrier = group.as_deref().or(topic.strip_prefix("%RETRY%"));
    let finished = retrier.and_then(|group| reading.offsets.get(&(topic.into(), group.into())));
    let lane = |(queue, bounds): (&u32, &holdfast_rocketmq::remote::QueueBounds)| {
        let (oldest, end) = (bounds.offsets.start, bounds.offsets.end);
        let start =
            finished.and_then(|it| it.get(queue)).map_or(oldest, |it| (*it).clamp(oldest, end));
        SourceLane {
            name: if group.is_some() {
                format!("{broker}/{topic}/{queue}")
            } else {
                format!("{broker}/{queue}")
            },
            offsets: start..end,
            oldest,
            group: group.clone(),
            address: reading.address.clone(),
            topic: topic.into(),
            queue: *queue,
        }
    };
    reading.bounds.get(topic).into_iter().flatten().map(lane).collect()
}

fn obstacle(broker: &str, topic: &str, config: &TopicConfig, has_messages: bool) -> Option<String> {
    let has = |name: &str, value: &str| config.attributes.get(name).is_some_and(|it| it == value);
    let kind = match () {
        () if config.is_static => "static",
        () if has("cleanup.policy", "COMPACTION") => "compacted",
        () if has("queue.type", "BatchCQ") => "batch-queue",
        () if has("message.type", "LITE") => "lite",
        () if config.perm & READABLE == 0 && has_messages => {
            return Some(format!(
                "broker {broker} lets nobody read it: run `mqadmin updateTopicPerm -t {topic} -p 6`"
            ));
        }
        () => return None,
    };
    Some(format!("Holdfast has no {kind} topics"))
}

/// Dead letters and retries keep Holdfast's default, under which they stay until they are dealt with.
fn keep_as_long(topic: &mut SourceTopic, reading: &Reading) {
    let hours =
        reading.catalog.settings.get("fileReservedTime").and_then(|it| it.parse::<u64>().ok());
    let retention_ms =
        hours.map(|it| it.saturating_mul(HOUR_MS)).filter(|ms| *ms > limits::DEFAULT_RETENTION_MS);
    if topic.queues().all(|lane| owner(&lane.topic).is_none()) {
        topic.settings.retention_ms = topic.settings.retention_ms.max(retention_ms);
    }
}

fn groups(readings: &Readings) -> BTreeMap<String, GroupCopy> {
    let mut groups = BTreeMap::<String, GroupCopy>::new();
    for (name, change) in readings.values().flat_map(|it| &it.catalog.groups) {
        let settings = PutGroupRequest {
            name: name.clone(),
            fifo: change.fifo,
            max_attempts: change.max_attempts,
            retry_delays_ms: change.retry_delays_ms.clone().unwrap_or_default(),
            paused: change.paused,
            ..PutGroupRequest::default()
        };
        groups.entry(name.clone()).or_default().settings.get_or_insert(settings);
    }
    for (broker, reading) in readings {
        for ((topic, group), offsets) in &reading.offsets {
            // A group that was deleted leaves its offsets behind.
            let Some(group) = groups.get_mut(group) else { continue };
            let at = group.topics.iter().position(|it| it.topic == *topic).unwrap_or_else(|| {
                group.topics.push(Progress { topic: topic.clone(), ..Progress::default() });
                group.topics.len() - 1
            });
            for (queue, bounds) in reading.bounds.get(topic).into_iter().flatten() {
                let offset = offsets.get(queue).copied().unwrap_or(0).max(bounds.offsets.start);
                group.topics[at].offsets.insert(format!("{broker}/{queue}"), offset);
            }
        }
        for (topic, group) in &reading.catalog.popped {
            if let Some(group) =
                groups.get_mut(group).filter(|it| !it.leased_topics.contains(topic))
            {
                group.leased_topics.push(topic.clone());
            }
        }
    }
    groups
}
