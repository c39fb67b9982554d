//! What a RocketMQ cluster is made of, and where its queues and groups stand.

use std::{collections::BTreeMap, ops::Range};

use holdfast_broker::{Code, GroupChange, Member, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::link::Remote;
use crate::remoting::wire::{
    Command,
    code::{reply, request},
    group_config::GroupConfig,
    json::{self, MessageQueue},
};

const MASTER: &str = "0";
const LEVELS_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
const HALVES_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const HALVES_GROUP: &str = "CID_RMQ_SYS_TRANS";

/// A set of replicas with one name.
#[derive(Clone, Debug)]
pub struct Broker {
    /// The cluster that it names.
    pub cluster: String,
    /// `None` while it has only slaves.
    pub master: Option<String>,
}

/// A topic on one broker.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[expect(missing_docs, reason = "as RocketMQ names them")]
pub struct TopicConfig {
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    pub attributes: BTreeMap<String, Value>,
    #[serde(skip)]
    pub is_static: bool,
}

/// A queue on one broker.
#[derive(Clone, Debug, Default)]
pub struct QueueBounds {
    /// From the oldest kept to the next to be written.
    pub offsets: Range<u64>,
    /// When the last was stored.
    pub last_ms: u64,
}

/// By topic and group, and then by queue.
pub type GroupOffsets = BTreeMap<(String, String), BTreeMap<u32, u64>>;

/// What a broker has accepted and not yet put into a queue.
#[derive(Clone, Debug, Default)]
pub struct Undelivered {
    /// By delay level: how many, and when the last was stored.
    pub levels: BTreeMap<u32, (u64, u64)>,
    /// By topic.
    pub timers: BTreeMap<String, u64>,
    /// At most this many transactions are undecided.
    pub halves: u64,
}

fn table<T: DeserializeOwned + Default>(answer: &mut Value, name: &str) -> Result<T> {
    let Some(table) = answer.get_mut(name).filter(|it| !it.is_null()) else {
        return Ok(T::default());
    };
    serde_json::from_value(table.take()).map_err(|error| {
        Code::Unavailable.because(format_args!("RocketMQ's {name} cannot be read: {error}"))
    })
}

impl Remote {
    /// Null if the reply has one of the codes that mean `none`.
    async fn json(&self, address: &str, request: Command, none: &[i32]) -> Result<Value> {
        let answer = self.ask(address, request, none).await?;
        if answer.code != reply::SUCCESS {
            return Ok(Value::Null);
        }
        json::parse(&answer.body).map_err(|error| {
            Code::Unavailable.because(format_args!("a reply of {address} cannot be read: {error}"))
        })
    }

    /// Those that a name server knows, by name.
    pub async fn brokers(&self, name_server: &str) -> Result<BTreeMap<String, Broker>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            cluster: String,
            broker_addrs: BTreeMap<String, String>,
        }
        let mut answer =
            self.json(name_server, Command::question(request::CLUSTER_INFO), &[]).await?;
        let brokers = table::<BTreeMap<String, Entry>>(&mut answer, "brokerAddrTable")?.into_iter();
        Ok(brokers
            .map(|(name, mut it)| {
                (name, Broker { master: it.broker_addrs.remove(MASTER), cluster: it.cluster })
            })
            .collect())
    }

    /// A broker's own settings.
    pub async fn settings(&self, address: &str) -> Result<BTreeMap<String, String>> {
        let body = self.ask(address, Command::question(request::BROKER_CONFIG), &[]).await?.body;
        let text = String::from_utf8_lossy(&body);
        Ok(text
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    /// By name.
    pub async fn topics(&self, address: &str) -> Result<BTreeMap<String, TopicConfig>> {
        let mut answer = self.json(address, Command::question(request::TOPIC_CONFIGS), &[]).await?;
        let mut topics: BTreeMap<String, TopicConfig> = table(&mut answer, "topicConfigTable")?;
        for (name, topic) in &mut topics {
            topic.is_static = answer["topicQueueMappingDetailMap"].get(name).is_some();
        }
        Ok(topics)
    }

    /// By name.
    pub async fn groups(&self, address: &str) -> Result<BTreeMap<String, GroupChange>> {
        let mut answer = self.json(address, Command::question(request::GROUP_CONFIGS), &[]).await?;
        let groups = table::<BTreeMap<String, GroupConfig>>(&mut answer, "subscriptionGroupTable")?;
        Ok(groups.into_values().map(GroupConfig::into_change).collect())
    }

    /// Each topic and group for which classic consumers are told to pop.
    pub async fn popped(&self, address: &str) -> Result<Vec<(String, String)>> {
        let mut answer = self
            .json(address, Command::question(request::CONSUME_MODES), &[reply::NOT_SUPPORTED])
            .await?;
        let topics = table::<BTreeMap<String, BTreeMap<String, Value>>>(
            &mut answer,
            "messageRequestModeMap",
        )?;
        let modes = topics
            .into_iter()
            .flat_map(|(topic, groups)| groups.into_iter().map(move |it| (topic.clone(), it)));
        Ok(modes
            .filter(|(_, (_, it))| it["mode"] == "POP")
            .map(|(topic, (group, _))| (topic, group))
            .collect())
    }

    /// What all groups have committed.
    pub async fn offsets(&self, address: &str) -> Result<GroupOffsets> {
        let mut answer = self.json(address, Command::question(request::ALL_OFFSETS), &[]).await?;
        let all = table::<BTreeMap<String, BTreeMap<String, i64>>>(&mut answer, "offsetTable")?
            .into_iter();
        let of_group = |(names, queues): (String, BTreeMap<String, i64>)| {
            let (topic, group) = names.split_once('@')?;
            let queues = queues
                .into_iter()
                .filter_map(|(queue, offset)| Some((queue.parse().ok()?, offset.try_into().ok()?)));
            Some(((topic.to_owned(), group.to_owned()), queues.collect()))
        };
        Ok(all.filter_map(of_group).collect())
    }

    /// By queue. None if the broker does not have the topic.
    pub async fn bounds(&self, address: &str, topic: &str) -> Result<BTreeMap<u32, QueueBounds>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Stats {
            min_offset: u64,
            max_offset: u64,
            last_update_timestamp: i64,
        }
        let request = Command::question(request::TOPIC_STATS).with("topic", topic);
        let mut answer = self.json(address, request, &[reply::NO_SUCH_TOPIC]).await?;
        let of_queue = |(queue, stats): (String, Stats)| {
            let queue: MessageQueue =
                serde_json::from_str(&queue).map_err(|error| Code::Unavailable.because(error))?;
            let offsets = stats.min_offset.min(stats.max_offset)..stats.max_offset;
            Ok((
                queue.queue_id,
                QueueBounds {
                    offsets,
                    last_ms: stats.last_update_timestamp.try_into().unwrap_or(0),
                },
            ))
        };
        table::<BTreeMap<String, Stats>>(&mut answer, "offsetTable")?
            .into_iter()
            .map(of_queue)
            .collect()
    }

    /// For a queue that [`bounds`](Self::bounds) leaves out. Older brokers list only those that are written to.
    pub async fn bounds_of_queue(
        &self,
        address: &str,
        topic: &str,
        queue: u32,
    ) -> Result<QueueBounds> {
        let offset = async |code| {
            let request = Command::question(code).with("topic", topic).with("queueId", queue);
            let offset = self.ask(address, request, &[]).await?.fields.number::<i64>("offset");
            offset.map(|it| u64::try_from(it).unwrap_or(0))
        };
        let (oldest, end) =
            (offset(request::MIN_OFFSET).await?, offset(request::MAX_OFFSET).await?);
        Ok(QueueBounds { offsets: oldest.min(end)..end, last_ms: 0 })
    }

    /// The ids of a group's consumers that are connected, and whether they broadcast.
    pub async fn consumers(&self, address: &str, group: &str) -> Result<(Vec<String>, bool)> {
        let request = Command::question(request::CONSUMER_CONNECTIONS).with("consumerGroup", group);
        let mut answer = self.json(address, request, &[reply::CONSUMER_OFFLINE]).await?;
        let connections = table::<Vec<Value>>(&mut answer, "connectionSet")?;
        let ids = connections.iter().filter_map(|it| it["clientId"].as_str()).map(Into::into);
        Ok((ids.collect(), answer[Member::BROADCAST.0] == Member::BROADCAST.1))
    }

    /// The groups of the producers that are connected. None for a broker older than 4.9.4, which does not tell.
    pub async fn producers(&self, address: &str) -> Result<Vec<String>> {
        let mut answer = self
            .json(address, Command::question(request::PRODUCERS), &[reply::NOT_SUPPORTED])
            .await?;
        let groups = table::<BTreeMap<String, Vec<Value>>>(&mut answer, "data")?.into_iter();
        Ok(groups
            .filter(|(_, connections)| !connections.is_empty())
            .map(|(group, _)| group)
            .collect())
    }

    /// `offsets` are the broker's own.
    pub async fn undelivered(&self, address: &str, offsets: &GroupOffsets) -> Result<Undelivered> {
        let mut answer = self.json(address, Command::question(request::DELAY_OFFSETS), &[]).await?;
        let delivered: BTreeMap<String, u64> = table(&mut answer, "offsetTable")?;
        let levels =
            self.bounds(address, LEVELS_TOPIC).await?.into_iter().map(|(queue, bounds)| {
                let level = queue.saturating_add(1);
                let next = delivered
                    .get(&level.to_string())
                    .copied()
                    .unwrap_or(0)
                    .max(bounds.offsets.start);
                (level, (bounds.offsets.end.saturating_sub(next), bounds.last_ms))
            });
        // A broker whose timers are turned off answers with an error.
        let none = [reply::NOT_SUPPORTED, reply::SYSTEM_ERROR];
        let mut answer =
            self.json(address, Command::question(request::TIMER_COUNTS), &none).await?;
        let timers = table::<BTreeMap<String, Value>>(&mut answer, "timingCount")?.into_iter();
        let timers = timers.filter_map(|(topic, it)| {
            Some((topic, it["count"].as_u64().filter(|count| *count > 0)?))
        });
        let last_half =
            Command::question(request::MAX_OFFSET).with("topic", HALVES_TOPIC).with("queueId", 0);
        let sent = self
            .ask(address, last_half, &[])
            .await?
            .fields
            .number::<i64>("offset")?
            .try_into()
            .unwrap_or(0_u64);
        let checked = offsets
            .get(&(HALVES_TOPIC.into(), HALVES_GROUP.into()))
            .and_then(|queues| queues.get(&0));
        Ok(Undelivered {
            levels: levels.filter(|(_, (count, _))| *count > 0).collect(),
            timers: timers.collect(),
            halves: sent.saturating_sub(checked.copied().unwrap_or(0)),
        })
    }
}
