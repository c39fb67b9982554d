//! How far mirrors have come.

use holdfast_proto::v1 as proto;
use schemars::JsonSchema;
use serde::Serialize;

use super::{each, known, time};

/// All that is being mirrored, or was.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Mirrors {
    mirrors: Vec<Mirror>,
}

impl From<proto::Mirrors> for Mirrors {
    fn from(value: proto::Mirrors) -> Self {
        Self {
            mirrors: value.mirrors.into_iter().map(|it| Mirror::new(it, value.now_ms)).collect(),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
struct Mirror {
    source: String,
    /// This, `reported_at`, `needs` and `problems` are only for an administrator of everything.
    address: Option<String>,
    reported_at: Option<String>,
    /// What the source is still needed for, as far as the source tells.
    needs: Vec<String>,
    problems: Vec<String>,
    /// How old the oldest change may be that a promotion by force would lose. Null until each topic has been whole, and
    /// once all is promoted.
    lag_seconds: Option<f64>,
    /// A recent report shows that nothing needs the source any more.
    finished: bool,
    topics: Vec<MirroredTopic>,
    groups: Vec<MirroredGroup>,
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}

impl Mirror {
    fn new(status: proto::MirrorStatus, now_ms: u64) -> Self {
        let topics = status.topics.into_iter().map(|it| MirroredTopic {
            topic: it.topic,
            remaining: it.remaining,
            lag_seconds: it.complete_ms.map(|ms| seconds(now_ms.saturating_sub(ms))),
            promoted_at: it.promoted_ms.map(time),
            late: it.late,
            last_late_at: it.last_late_ms.map(time),
            lost: it.lost,
        });
        Self {
            source: status.source,
            address: known(status.address),
            reported_at: status.reported_ms.map(time),
            needs: status.needs,
            problems: status.problems,
            lag_seconds: status.lag_ms.map(seconds),
            finished: status.finished,
            topics: topics.collect(),
            groups: each(status.groups),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
struct MirroredTopic {
    topic: String,
    /// The messages that were yet to be copied, at the last report.
    remaining: u64,
    /// All that the source had acknowledged this long ago is here. Null until the first copy is whole.
    lag_seconds: Option<f64>,
    promoted_at: Option<String>,
    /// The messages that were appended after the promotion.
    late: u64,
    last_late_at: Option<String>,
    /// Those that were given up.
    lost: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
struct MirroredGroup {
    group: String,
    /// When it was first used here. It follows the source until then.
    arrived_at: Option<String>,
}

impl From<proto::MirroredGroup> for MirroredGroup {
    fn from(value: proto::MirroredGroup) -> Self {
        Self { group: value.group, arrived_at: value.arrived_ms.map(time) }
    }
}
