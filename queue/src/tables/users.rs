//! Users, and what each has used of all that they share.

use holdfast_model::{Grant, Quota, Secret, limits};
use serde::{Deserialize, Serialize};

use super::TotalsRow;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserRow {
    pub secret: Secret,
    pub grants: Vec<Grant>,
    /// The secret before the last rotation, and until when it counts.
    pub previous: Option<(Secret, u64)>,
    pub quota: Quota,
    /// The hash of the source whose user it follows; 0 for none.
    pub source: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    pub stored_bytes: u64,
    /// The cost of all of the user's sends, which tells every node how much of the rate the others have let in.
    pub spent_us: u64,
    /// The log time by which that is paid off, so that a node which catches up does not take it for recent.
    pub paid_at_us: u64,
    pub footprint: Footprint,
    /// In the audit trail.
    pub events: u64,
}

/// What a user has created, of the things that every node keeps in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    pub topics: u64,
    pub groups: u64,
    pub rows: u64,
}

impl Footprint {
    pub fn combined(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            topics: by(self.topics, other.topics),
            groups: by(self.groups, other.groups),
            rows: by(self.rows, other.rows),
        }
    }

    /// Why a user who has this much may not add `more`. Nobody gets more than is left, so something always is.
    pub fn excess(self, more: Self, totals: &TotalsRow) -> Option<String> {
        // A group comes to have a topic of dead letters, which cannot be refused then.
        let named = [
            (
                "topics and groups",
                self.topics + self.groups,
                more.topics + more.groups,
                totals.topics,
            ),
            ("groups", self.groups, more.groups, totals.groups),
        ];
        for (what, own, _, all) in named.into_iter().filter(|(_, _, more, _)| *more > 0) {
            let left = limits::NAMED_THINGS.saturating_sub(all);
            if own >= left {
                return Some(format!(
                    "has created {own} {what}, which is its share while {left} are left"
                ));
            }
        }
        (more.rows > 0 && self.rows + more.rows > limits::USER_ROWS).then(|| {
            format!(
                "has {} queues, offsets and members; the limit is {}",
                self.rows,
                limits::USER_ROWS
            )
        })
    }
}
