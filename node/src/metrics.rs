//! The metrics of the client ports, and the text that a scrape gets.

use std::{cmp::Reverse, fmt, sync::atomic::AtomicU64};

use holdfast_broker::{
    Backlog, Broker, Cluster, Mirrors, Role, ShardInfo, TopicUsage, Usage, UserUsage,
};
use holdfast_proto::v1::ERROR_CODE_KEY;
use http::Response;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::native::role_name;

pub(crate) const PREFIX: &str = "holdfast";
/// Beyond this many, the groups with the least backlog get no series.
const GROUPS_SHOWN: usize = 1000;
/// Of each figure for topics or users, the largest this many get a series, and the rest share one.
const LARGEST_SHOWN: usize = 100;
/// No name has brackets.
const THE_REST: &str = "(others)";

pub(crate) type Causes = Family<[(&'static str, &'static str); 1], Counter>;

pub(crate) struct Metrics {
    pub(crate) connections: Gauge,
    pub(crate) dropped: Causes,
    /// By code, of which there are few.
    failures: Family<[(&'static str, String); 1], Counter>,
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let (connections, dropped, failures) = Default::default();
        let metrics = Self { connections, dropped, failures };
        // A gauge, since readers of the older text format know no `info` type.
        let build = Family::<_, Gauge>::default();
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        registry.register("build_info", "This node's release", build);
        registry.register("connections", "Open client connections", metrics.connections.clone());
        for cause in ["idle", "no_room", "stalled"] {
            metrics.dropped.get_or_create(&[("cause", cause)]).inc_by(0);
        }
        let help = "Client connections that were closed to save memory";
        registry.register("dropped_connections", help, metrics.dropped.clone());
        registry.register(
            "failed_requests",
            "HTTP and unary gRPC requests that failed",
            metrics.failures.clone(),
        );
        metrics
    }

    pub(crate) fn count_failure<B>(&self, response: &Response<B>) {
        if let Some(code) =
            response.headers().get(ERROR_CODE_KEY).and_then(|code| code.to_str().ok())
        {
            self.failures.get_or_create(&[("code", code.to_owned())]).inc();
        }
    }
}

/// The lasting metrics, then those whose series come and go with nodes and groups.
pub(crate) fn encode(
    lasting: &Registry,
    broker: &Broker,
    mut backlogs: Vec<Backlog>,
    usage: &Usage,
    mirrors: &Mirrors,
) -> Result<String, fmt::Error> {
    let mut present = Registry::with_prefix(PREFIX);
    let mut gauges = |name, help, label: &'static str, values: Vec<(String, u64)>| {
        let family = Family::<[(&str, String); 1], Gauge>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key)]).set(value.try_into().unwrap_or(i64::MAX));
        }
        present.register(name, help, family);
    };

    let cluster = broker.cluster();
    let own_role = cluster
        .nodes
        .iter()
        .find(|node| node.id == cluster.node)
        .map_or(Role::Learner, |own| own.role);
    let roles = [Role::Leader, Role::Follower, Role::Learner]
        .map(|role| (role_name(role).into(), (role == own_role).into()));
    gauges("raft_role", "1 for this node's part in Raft", "role", roles.into());
    let reachable = cluster.nodes.iter().map(|node| (node.id.to_string(), node.reachable.into()));
    gauges(
        "raft_replica_reachable",
        "Whether a member answers this node",
        "node",
        reachable.collect(),
    );
    let lags = cluster
        .nodes
        .iter()
        .filter(|node| node.reachable)
        .map(|node| (node.id.to_string(), node.lag));
    gauges(
        "raft_replica_lag_entries",
        "Log entries that a member has yet to apply",
        "node",
        lags.collect(),
    );

    let lags = mirrors
        .sources
        .iter()
        .filter_map(|(source, it)| Some((source.clone(), it.lag_ms(mirrors.now_ms)? / 1000)));
    gauges(
        "mirror_lag_seconds",
        "How old a change of the source may be that is not yet here",
        "source",
        lags.collect(),
    );
    let problems = mirrors.sources.iter().map(|(source, it)| (source.clone(), it.problems as u64));
    gauges("mirror_problems", "Things that a mirror cannot copy", "source", problems.collect());

    // Names of groups and sources need no escaping: they have no quote, backslash or line break.
    backlogs.sort_by_key(|it| {
        let is_ailing = it.missed > 0 || it.topics_held_back > 0;
        Reverse((is_ailing, it.lag_ms / 60_000, it.lag.saturating_add(it.dead_letters)))
    });
    backlogs.truncate(GROUPS_SHOWN);
    let by_group = |value: fn(&Backlog) -> u64| -> Vec<_> {
        backlogs.iter().map(|it| (it.group.to_string(), value(it))).collect()
    };
    gauges(
        "group_lag",
        "Messages that a group has yet to be given",
        "group",
        by_group(|it| it.lag),
    );
    gauges(
        "group_lag_seconds",
        "The age of the oldest message that a group has not finished",
        "group",
        by_group(|it| it.lag_ms / 1000),
    );
    gauges(
        "group_unacked",
        "Messages that a group has taken and not finished",
        "group",
        by_group(|it| it.unacked),
    );
    gauges("group_paused", "1 while a group is paused", "group", by_group(|it| it.paused.into()));
    gauges(
        "group_dead_letters",
        "A group's dead letters that have not been replayed or dropped",
        "group",
        by_group(|it| it.dead_letters),
    );
    gauges(
        "group_topics_held_back",
        "Topics that keep messages past their age for a group",
        "group",
        by_group(|it| it.topics_held_back),
    );
    let missed = Family::<[(&str, String); 1], Counter>::default();
    for (group, messages) in by_group(|it| it.missed) {
        missed.get_or_create(&[("group", group)]).inc_by(messages);
    }
    present.register(
        "group_missed_messages",
        "Messages that retention deleted before a group had read them",
        missed,
    );

    register_shards(&mut present, &cluster);
    register_usage(&mut present, usage);

    let mut scrape = String::new();
    text::encode_registry(&mut scrape, lasting)?;
    text::encode(&mut scrape, &present)?;
    Ok(scrape)
}

/// Only a shard's leader has a series for it, or a large cluster would have one for each shard and node.
fn register_shards(registry: &mut Registry, Cluster { node, nodes, shards, copies, .. }: &Cluster) {
    let count = |test: &dyn Fn(&ShardInfo) -> bool| shards.iter().filter(|it| test(it)).count();
    let answers = |id: &&u32| nodes.iter().any(|it| it.id == **id && it.reachable);
    let leads = |shard: &ShardInfo| shard.leader == Some(*node);
    for (name, help, value) in [
        ("shards", "The cluster's shards", shards.len()),
        ("shard_copies", "The copies that each shard is to have", *copies),
        (
            "shards_leaderless",
            "Shards that have no leader with a majority",
            count(&|it| it.leader.is_none()),
        ),
        (
            "shards_degraded",
            "Shards with fewer copies on nodes that answer than they are to have",
            count(&|it| it.replicas.iter().filter(answers).count() < *copies),
        ),
        (
            "shards_moving",
            "Shards of which a replica is coming or going",
            count(&|it| !it.joining.is_empty() || !it.leaving.is_empty()),
        ),
        (
            "node_replicas",
            "Shards of which this node has a copy",
            count(&|it| it.replicas.contains(node)),
        ),
        ("node_leaderships", "Shards that this node leads", count(&leads)),
        (
            "node_draining",
            "1 while this node's replicas move away for its removal",
            nodes.iter().filter(|it| it.id == *node && it.is_draining).count(),
        ),
    ] {
        let gauge = Gauge::<i64>::default();
        gauge.set(value.try_into().unwrap_or(i64::MAX));
        registry.register(name, help, gauge);
    }
    let sizes = Family::<[(&str, String); 1], Gauge>::default();
    for shard in shards.iter().filter(|it| leads(it)) {
        let bytes = shard.stored_bytes.try_into().unwrap_or(i64::MAX);
        sizes.get_or_create(&[("shard", shard.id.to_string())]).set(bytes);
    }
    registry.register(
        "shard_stored_bytes",
        "The size of one copy of a shard that this node leads",
        sizes,
    );
}

fn register_usage(registry: &mut Registry, Usage { topics, users }: &Usage) {
    let mut gauges = |label: &'static str, name, help, mut values: Vec<(&str, f64)>| {
        values.sort_by(|a, b| b.1.total_cmp(&a.1));
        let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        for (rank, (key, value)) in values.into_iter().enumerate() {
            let key = if rank < LARGEST_SHOWN { key } else { THE_REST };
            family.get_or_create(&[(label, key.into())]).inc_by(value);
        }
        registry.register(format!("{label}_{name}"), help, family);
    };
    let (messages, bytes) =
        ("Messages stored in a second, lately", "Bytes stored in a second, lately");
    let by_topic = |value: fn(&TopicUsage) -> f64| {
        topics.iter().map(|it| (it.topic.as_str(), value(it))).collect()
    };
    gauges("topic", "stored_bytes", "What a topic keeps", by_topic(|it| it.stored_bytes as f64));
    let help = "The part that is delayed and half messages";
    gauges("topic", "pending_bytes", help, by_topic(|it| it.pending_bytes as f64));
    let help = "The part that is past its age, and kept for a group";
    gauges("topic", "held_back_bytes", help, by_topic(|it| it.held_back_bytes as f64));
    gauges("topic", "messages_per_second", messages, by_topic(|it| it.lately.rates().0));
    gauges("topic", "bytes_per_second", bytes, by_topic(|it| it.lately.rates().1));
    let by_user = |value: fn(&UserUsage) -> f64| {
        users.iter().map(|it| (it.user.as_str(), value(it))).collect()
    };
    gauges(
        "user",
        "stored_bytes",
        "What a user's messages take",
        by_user(|it| it.stored_bytes as f64),
    );
    gauges("user", "messages_per_second", messages, by_user(|it| it.lately.rates().0));
    gauges("user", "bytes_per_second", bytes, by_user(|it| it.lately.rates().1));
}
