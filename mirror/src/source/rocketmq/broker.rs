//! What one broker tells.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use holdfast_model::{GroupChange, Result};
use holdfast_rocketmq::remote::{GroupOffsets, QueueBounds, Remote, TopicConfig, Undelivered};
use tokio::time::Instant;

use super::names;
use crate::selection::Selection;

/// For how long what seldom changes is taken as it was.
const CATALOG_LIFE: Duration = Duration::from_secs(3);
/// A broker writes the retry of a popped message a few seconds after its timer has run out.
const REVIVAL_TIME: Duration = Duration::from_secs(10);
const QUESTIONS_AT_ONCE: usize = 8;

/// Without RocketMQ's own topics and groups.
pub(super) struct Catalog {
    read_at: Instant,
    pub(super) settings: BTreeMap<String, String>,
    pub(super) topics: BTreeMap<String, TopicConfig>,
    pub(super) groups: BTreeMap<String, GroupChange>,
    /// Each a topic and a group.
    pub(super) popped: Vec<(String, String)>,
    /// The ids of each group's consumers, and whether they broadcast.
    pub(super) consumers: BTreeMap<String, (Vec<String>, bool)>,
    pub(super) producers: Vec<String>,
    pub(super) undelivered: Undelivered,
    /// When a popped message was last seen to have a timer.
    pop_seen_at: Option<Instant>,
}

impl Catalog {
    pub(super) fn may_retry_pops(&self) -> bool {
        self.pop_seen_at.is_some_and(|at| self.read_at < at + REVIVAL_TIME)
    }

    pub(super) fn is_on(&self, setting: &str) -> bool {
        self.settings.get(setting).is_some_and(|it| it == "true")
    }
}

pub(super) struct Reading {
    pub(super) address: String,
    pub(super) catalog: Arc<Catalog>,
    pub(super) offsets: GroupOffsets,
    pub(super) bounds: BTreeMap<String, BTreeMap<u32, QueueBounds>>,
}

async fn ask_each<'a, T>(
    names: impl Iterator<Item = &'a String>,
    ask: impl AsyncFn(&str) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    let answers = stream::iter(names).map(async |name| Ok((name.clone(), ask(name).await?)));
    answers.buffer_unordered(QUESTIONS_AT_ONCE).try_collect().await
}

pub(super) async fn read(
    remote: &Remote,
    (name, cluster, address): (&str, &str, &str),
    known: Option<Arc<Catalog>>,
    selection: &Selection,
) -> Result<Reading> {
    let offsets = remote.offsets(address).await?;
    let catalog = match known {
        Some(known) if known.read_at.elapsed() < CATALOG_LIFE => known,
        stale => {
            // Before the topics, so that a message which has stopped waiting is seen in its queue.
            let undelivered = remote.undelivered(address, &offsets).await?;
            let has_pops = undelivered.timers.keys().any(|it| names::is_pop_log(it));
            let pop_seen_at = has_pops.then(Instant::now).or(stale.and_then(|it| it.pop_seen_at));
            let (mut topics, mut groups) =
                (remote.topics(address).await?, remote.groups(address).await?);
            topics.retain(|topic, _| !names::is_system_topic(topic, name, cluster));
            groups.retain(|group, _| !names::is_system_group(group));
            Arc::new(Catalog {
                settings: remote.settings(address).await?,
                popped: remote.popped(address).await?,
                consumers: ask_each(groups.keys(), async |group| {
                    remote.consumers(address, group).await
                })
                .await?,
                producers: remote.producers(address).await?,
                undelivered,
                pop_seen_at,
                topics,
                groups,
                read_at: Instant::now(),
            })
        }
    };
    let wanted = catalog
        .topics
        .keys()
        .filter(|topic| selection.may_want(topic) || topic.starts_with("%RETRY%"));
    let of_topic = async |topic: &str| {
        let (config, mut bounds) = (&catalog.topics[topic], remote.bounds(address, topic).await?);
        for queue in config.write_queue_nums..config.read_queue_nums {
            if let Entry::Vacant(unlisted) = bounds.entry(queue) {
                unlisted.insert(remote.bounds_of_queue(address, topic, queue).await?);
            }
        }
        Ok(bounds)
    };
    let bounds = ask_each(wanted, of_topic).await?;
    Ok(Reading { address: address.into(), catalog, offsets, bounds })
}
