//! What a mirror would copy, and what stands in its way. It changes nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use holdfast_client::{
    Client,
    proto::{GroupCopy, GroupInfo, Lane, ListLanesRequest, ListMirrorsRequest, Topic},
};
use prost::Message as _;
use serde::Serialize;

use crate::{
    lanes::{check_end, lost_error},
    round::Options,
    selection::owner,
    source::{Source, group_obstacle},
    survey::{SourceTopic, Stretch, Survey},
};

/// What a dry run finds.
#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// By name.
    pub topics: Vec<TopicPlan>,
    /// By name.
    pub groups: Vec<GroupPlan>,
    /// How many are copied.
    pub users: usize,
    /// What the source is needed for at present.
    pub needs: Vec<String>,
    /// What will not carry over.
    pub not_carried: Vec<String>,
    /// What must be dealt with first.
    pub obstacles: Vec<String>,
}

/// A topic to be copied.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "the rest says it")]
pub struct TopicPlan {
    pub topic: String,
    pub queues: usize,
    /// With the delayed and half ones that can be copied.
    pub messages: u64,
    /// For RocketMQ, reckoned from a sample.
    pub bytes: u64,
}

/// A group to be copied.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "the rest says it")]
pub struct GroupPlan {
    pub group: String,
    pub topics: Vec<String>,
    /// The messages that it has yet to finish.
    pub lag: u64,
}

impl Plan {
    /// Without a `target`, no name is known to be taken.
    pub async fn of(source: &Source, target: Option<&Client>, options: &Options) -> Result<Self> {
        let survey = source.survey(&options.selection).await?;
        let mut plan = Self {
            obstacles: obstacles(source, target, options, &survey).await?,
            ..Self::default()
        };
        for (name, topic) in &survey.topics {
            let queued: u64 = topic.lanes.iter().map(|it| it.offsets.end - it.offsets.start).sum();
            let bytes = match topic.bytes {
                Some(bytes) => bytes,
                None if topic.obstacle.is_some() => 0,
                None => queued * mean_bytes(source, topic).await?,
            };
            let messages = queued + topic.waiters.len() as u64;
            plan.topics.push(TopicPlan {
                topic: name.clone(),
                queues: topic.queues().count(),
                messages,
                bytes,
            });
        }
        plan.groups =
            survey.groups.iter().map(|(name, copy)| group_plan(name, copy, &survey)).collect();
        if let Some(client) = source.as_holdfast().filter(|_| options.selection.topics.is_empty()) {
            plan.users = client.users().await?.len();
        }
        let left_out =
            survey.left_out.iter().map(|topic| format!("topic {topic}, which was not chosen"));
        Ok(Self {
            not_carried: survey.notes.iter().cloned().chain(left_out).collect(),
            needs: survey.needs,
            ..plan
        })
    }

    /// Only what must be dealt with before a mirror starts.
    pub async fn obstacles(
        source: &Source,
        target: &Client,
        options: &Options,
    ) -> Result<Vec<String>> {
        obstacles(source, Some(target), options, &source.survey(&options.selection).await?).await
    }
}

async fn mean_bytes(source: &Source, topic: &SourceTopic) -> Result<u64> {
    let Some(lane) = topic.lanes.iter().max_by_key(|it| it.offsets.end - it.offsets.start) else {
        return Ok(0);
    };
    let middle = lane.offsets.start.midpoint(lane.offsets.end)..lane.offsets.end;
    if !middle.is_empty()
        && let Stretch::Messages(sample) = source.read(lane, middle).await?
    {
        return Ok(
            (sample.iter().map(|it| it.encoded_len()).sum::<usize>() / sample.len().max(1)) as u64
        );
    }
    Ok(0)
}

fn group_plan(name: &str, copy: &GroupCopy, survey: &Survey) -> GroupPlan {
    let lags = copy.topics.iter().flat_map(|progress| {
        let queues = survey.topics[&progress.topic].queues();
        let unread = queues.map(|it| {
            it.offsets.end.saturating_sub(*progress.offsets.get(&it.name).unwrap_or(&it.oldest))
        });
        unread.chain([progress.leases.len() as u64])
    });
    GroupPlan {
        group: name.into(),
        topics: copy.topics.iter().map(|it| it.topic.clone()).collect(),
        lag: lags.sum(),
    }
}

async fn obstacles(
    source: &Source,
    target: Option<&Client>,
    options: &Options,
    survey: &Survey,
) -> Result<Vec<String>> {
    let mut of_topics: BTreeMap<_, _> =
        survey.topics.iter().filter_map(|(name, it)| Some((name, it.obstacle.clone()?))).collect();
    let mut of_groups: BTreeMap<_, _> =
        survey.groups.keys().filter_map(|name| Some((name, group_obstacle(name)?))).collect();
    let mut others = survey.faults.clone();
    if let Some(target) = target {
        let mirrors = target.list_mirrors(ListMirrorsRequest {}).await?.mirrors;
        let own = mirrors.iter().find(|it| it.source == source.name).cloned().unwrap_or_default();
        // One that has begun waits for its brokers.
        others.retain(|_| own.topics.is_empty());
        for topic in target.topics().await? {
            let Some((name, from)) = survey.topics.get_key_value(&topic.name) else { continue };
            let of = mirrors
                .iter()
                .find(|it| it.topics.iter().any(|it| it.topic == *name))
                .map(|it| &it.source);
            let obstacle = if own.topics.iter().any(|it| it.topic == *name) {
                let lanes = target
                    .list_lanes(ListLanesRequest {
                        source: source.name.clone(),
                        topic: name.clone(),
                    })
                    .await?;
                break_in_history(from, &lanes.lanes, options)
            } else {
                why_taken(&topic, from, of)
            };
            of_topics.extend(obstacle.map(|it| (name, it)));
        }
        for info in whole_groups(target).await?.into_iter().filter(|it| !it.topics.is_empty()) {
            let name = info.group.unwrap_or_default().name;
            if let Some((name, _)) = survey
                .groups
                .get_key_value(&name)
                .filter(|_| own.groups.iter().all(|it| it.group != name))
            {
                of_groups.insert(name, "its name is taken by a group that consumes here".into());
            }
        }
    }
    others.extend(options.selection.misses(survey));
    let topics = of_topics
        .into_iter()
        .map(|(name, why)| format!("topic {name}: {why} (--except leaves it out)"));
    let groups = of_groups
        .into_iter()
        .map(|(name, why)| format!("group {name}: {why} (--except-groups leaves it out)"));
    Ok(others.into_iter().chain(topics).chain(groups).collect())
}

/// Apply has the last word on this.
fn why_taken(topic: &Topic, from: &SourceTopic, mirror_of: Option<&String>) -> Option<String> {
    let is_used = topic.stored_bytes > 0 || topic.queues.iter().any(|it| it.max_offset > 0);
    match mirror_of {
        Some(other) => Some(format!(
            "its name is taken by a copy of {other}; if that is this source, give it as --name"
        )),
        None if owner(&topic.name).is_some() => None,
        None if is_used => Some("its name is taken by a topic that has had messages".into()),
        None => (topic.queues.len() > from.queues().count())
            .then(|| "its name is taken by a topic with more queues".into()),
    }
}

fn break_in_history(from: &SourceTopic, lanes: &[Lane], options: &Options) -> Option<String> {
    lanes.iter().find_map(|lane| {
        let from = from.lane(&lane.name)?;
        let is_overtaken = lane.next < from.oldest && !options.skips_lost;
        let overtaken = is_overtaken.then(|| lost_error(&lane.name, lane.next..from.oldest, None));
        overtaken.or(check_end(lane, from).err().map(|error| error.to_string()))
    })
}

/// All groups. A list may lack what is on a shard that is out of reach, which asking for the one group waits for.
pub(crate) async fn whole_groups(client: &Client) -> holdfast_client::Result<Vec<GroupInfo>> {
    let mut groups = client.groups().await?;
    for info in groups.iter_mut().filter(|it| it.unavailable) {
        *info = client.group(&info.group.take().unwrap_or_default().name).await?;
    }
    Ok(groups)
}
