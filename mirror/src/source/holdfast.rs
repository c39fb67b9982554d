//! Another Holdfast cluster, as a source.

use std::{collections::BTreeSet, ops::Range};

use anyhow::Result;
use holdfast_client::{
    Client,
    proto::{
        ListGroupCopiesRequest, ListWaitersRequest, PutTopicRequest, ReadByKeyRequest,
        ReadWholeRequest, Topic, Waiter, WholeMessage,
    },
};

use crate::survey::{SourceLane, SourceTopic, Stretch, Survey};

const KEYS_AT_ONCE: usize = 2048;

pub(super) async fn survey(client: &Client) -> Result<Survey> {
    let groups = client.list_group_copies(ListGroupCopiesRequest {}).await?.groups.into_iter();
    let groups = groups.filter_map(|group| Some((group.settings.as_ref()?.name.clone(), group)));
    let mut survey = Survey { groups: groups.collect(), ..Survey::default() };
    let waiters = waiters(client, None).await?;
    if !waiters.is_empty() {
        survey
            .needs
            .push(format!("{} delayed or undecided messages wait at the source", waiters.len()));
    }
    survey.topics =
        client.topics().await?.into_iter().map(|it| (it.name.clone(), source_topic(it))).collect();
    for waiter in waiters {
        if let Some(topic) = survey.topics.get_mut(&waiter.topic) {
            topic.waiters.push(Waiter { topic: String::new(), ..waiter });
        }
    }
    survey.notes = ["receipts, recall handles and transaction ids", "traces and the audit trail"]
        .map(|what| format!("{what} are each cluster's own"))
        .into();
    Ok(survey)
}

pub(crate) fn source_topic(topic: Topic) -> SourceTopic {
    let lanes = topic.queues.iter().map(|it| SourceLane {
        name: it.queue.to_string(),
        offsets: it.min_offset..it.max_offset,
        oldest: it.min_offset,
        topic: topic.name.clone(),
        queue: it.queue,
        ..SourceLane::default()
    });
    SourceTopic {
        lanes: lanes.collect(),
        incarnation: topic.id,
        bytes: Some(topic.stored_bytes),
        obstacle: topic
            .mirrored
            .then(|| "it is being mirrored itself, and so has not all of its messages".into()),
        waiters: Vec::new(),
        settings: PutTopicRequest {
            name: topic.name,
            retention_ms: Some(topic.retention_ms).filter(|_| !topic.retention_default),
            retention_default: topic.retention_default,
            retention_bytes: Some(topic.retention_bytes),
            dedup_window_ms: Some(topic.dedup_window_ms),
            dedup_classic: Some(topic.dedup_classic),
            read_queues: Some(topic.read_queues),
            write_queues: Some(topic.write_queues),
            permission: Some(topic.permission),
            priorities: Some(topic.priorities),
            ..PutTopicRequest::default()
        },
    }
}

pub(crate) async fn waiters(client: &Client, topic: Option<&str>) -> Result<Vec<Waiter>> {
    let mut all = Vec::new();
    for half in [false, true] {
        let mut after = None;
        loop {
            let page = client
                .list_waiters(ListWaitersRequest { topic: topic.map(Into::into), half, after })
                .await?;
            all.extend(page.waiters);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
    }
    Ok(all)
}

pub(crate) async fn read(
    client: &Client,
    (topic, queue): (&str, u32),
    offsets: Range<u64>,
) -> Result<Stretch> {
    let request = ReadWholeRequest {
        topic: topic.into(),
        queue,
        offset: offsets.start,
        before_offset: offsets.end,
    };
    let read = client.read_whole(request).await?;
    Ok(Stretch::of(offsets.start, read.messages, read.next_offset.min(offsets.end)))
}

/// Takes the first of `wanted`, and returns those that are still there, each with its message.
pub(crate) async fn fetch_some<'a, T>(
    client: &Client,
    topic: &str,
    wanted: &mut &'a [T],
    key: impl Fn(&T) -> u64,
) -> Result<Vec<(&'a T, WholeMessage)>> {
    let keys = wanted.iter().take(KEYS_AT_ONCE).map(&key).collect();
    let read = client.read_by_key(ReadByKeyRequest { topic: topic.into(), keys }).await?;
    let answered = wanted.split_off(..usize::try_from(read.answered)?).unwrap_or_default();
    let mut messages = read.messages.into_iter().peekable();
    Ok(answered
        .iter()
        .filter_map(|it| Some((it, messages.next_if(|message| message.key == key(it))?)))
        .collect())
}

/// The first of `waiters` that are still there, as messages.
pub(crate) async fn fetch_waiters(
    client: &Client,
    topic: &str,
    waiters: &mut &[Waiter],
) -> Result<Vec<WholeMessage>> {
    let fetched = fetch_some(client, topic, waiters, |it| it.key).await?.into_iter();
    Ok(fetched
        .map(|(it, message)| WholeMessage { queue: it.queue, awaits: it.awaits.clone(), ..message })
        .collect())
}

pub(super) async fn has_other_keys(
    client: &Client,
    lane: &SourceLane,
    mut offsets: Range<u64>,
    keys: &BTreeSet<u64>,
) -> Result<bool> {
    while !offsets.is_empty() {
        match read(client, (&lane.topic, lane.queue), offsets.clone()).await? {
            Stretch::Messages(some)
                if !some.is_empty() && some.iter().all(|it| keys.contains(&it.key)) =>
            {
                offsets.start += some.len() as u64;
            }
            _ => return Ok(true),
        }
    }
    Ok(false)
}
