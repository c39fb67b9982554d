//! Judges a history. Every check is a pure function, and its tests hold a small history that trips it.

mod coverage;
#[cfg(test)]
pub(crate) mod example;
mod fate;
mod leases;
mod liveness;
mod offsets;
mod polls;
mod retention;
mod storage;

use std::fmt;

use serde::Serialize;

pub(crate) use self::coverage::enough_succeeded;
pub(crate) use self::leases::STUCK_KEY;
pub(crate) use self::retention::RETENTION_MS;
use crate::history::{History, Micros, Op, OpId};

/// A promise that was broken. `docs/guarantees.md` says which each stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Lost,
    Duplicated,
    Unexpected,
    Corrupt,
    RejectedButRead,
    OffsetConflict,
    Gap,
    Reordered,
    Vanished,
    ReplicasDiffer,
    PollSkipped,
    PollWentBack,
    StaleRead,
    MissedWakeUp,
    OverdueHold,
    NoRecovery,
    Crashed,
    StoreGivenUp,
    CopyAccepted,
    NotLinearizable,
    DeliveredAfterAck,
    LeasesOverlap,
    Undelivered,
    KeyOutOfOrder,
    Early,
    RecalledButRead,
    UncommittedRead,
    TwoVerdicts,
    ExpiredEarly,
    MissedMiscounted,
    StartSkipped,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Anomaly {
    pub(crate) kind: Kind,
    pub(crate) explanation: String,
    /// Where to start looking: when the first of `ops` completed.
    pub(crate) time: Micros,
    /// The operations that show it.
    pub(crate) ops: Vec<OpId>,
}

impl Anomaly {
    fn new<'a>(kind: Kind, ops: impl IntoIterator<Item = &'a Op>, explanation: String) -> Self {
        let ops: Vec<&Op> = ops.into_iter().collect();
        let time = ops.first().map_or(0, |op| op.end);
        Self { kind, explanation, time, ops: ops.iter().map(|op| op.id).collect() }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Valid,
    /// No anomaly was found, but the run did too little for that to mean anything.
    Inconclusive,
    Anomaly,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug)]
pub(crate) struct Findings {
    pub(crate) anomalies: Vec<Anomaly>,
    /// Why the run proves less than it should.
    pub(crate) shortfalls: Vec<String>,
}

impl Findings {
    pub(crate) fn verdict(&self) -> Verdict {
        match (self.anomalies.is_empty(), self.shortfalls.is_empty()) {
            (false, _) => Verdict::Anomaly,
            (true, false) => Verdict::Inconclusive,
            (true, true) => Verdict::Valid,
        }
    }
}

pub(crate) fn check(history: &History) -> Findings {
    let checks = [
        fate::check,
        storage::check,
        polls::check,
        liveness::check,
        offsets::check,
        leases::check,
        retention::check,
    ];
    let mut anomalies: Vec<Anomaly> = checks.iter().flat_map(|check| check(history)).collect();
    anomalies.sort_by_key(|anomaly| (anomaly.kind, anomaly.time));
    Findings { anomalies, shortfalls: coverage::shortfalls(history) }
}

/// Whether consumers have had everything that they are owed, so that the final reads may begin.
pub(crate) fn drained(history: &History) -> bool {
    fate::all_due_were_read(history) && leases::undelivered(history).is_empty()
}
