//! Tells whether a leader's history includes what another node has applied.
//!
//! Raft promises that it does. It no longer can once a node that had forgotten, and that no peer could tell on, has
//! helped to elect a leader. Both sides may then hold acknowledged writes, so neither may overwrite the other.

use holdfast_storage::Table;
use serde::{Deserialize, Serialize};

use crate::types::{LeaderId, LogId};

/// Who wrote the log from each index on. Unlike the log, it is never purged.
pub(crate) struct Eras;

impl Table for Eras {
    const ID: u8 = 4;
    type Key = u64;
    type Value = Era;
}

/// The entries of one leader.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Era {
    pub(crate) leader: LeaderId,
    /// The time of its first proposal. A node that has forgotten can win the same term twice, and this tells the
    /// two apart.
    pub(crate) first_ms: Option<u64>,
}

/// The last entry that a node knows to be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Tip {
    pub(crate) id: LogId,
    /// That of the entry's era.
    pub(crate) first_ms: Option<u64>,
}

/// What a leader has at the index of a [`Tip`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Logged {
    Entry(LogId),
    Purged,
    Nothing,
}

/// `era` is that of the tip's index, if the leader has applied so far and has a record of it.
pub(crate) fn includes(tip: Tip, logged: Logged, era: Option<Era>) -> bool {
    let same_era = era.is_none_or(|era| {
        era.leader == tip.id.leader_id && era.first_ms.zip(tip.first_ms).is_none_or(|(a, b)| a == b)
    });
    match logged {
        Logged::Entry(id) => id == tip.id && same_era,
        Logged::Purged => same_era,
        Logged::Nothing => false,
    }
}

#[cfg(test)]
mod tests {
    use super::{Logged::*, *};

    #[test]
    fn a_history_parts_where_it_has_another_entry_or_none() {
        let leader = |term| LeaderId { term, node_id: 1.into() };
        let id = |term| LogId::new(leader(term), 70);
        let era = |term, first_ms| Some(Era { leader: leader(term), first_ms });
        let tip = Tip { id: id(4), first_ms: Some(1000) };
        for (case, logged, era, want) in [
            ("the same entry", Entry(id(4)), era(4, Some(1000)), true),
            ("not yet applied", Entry(id(4)), None, true),
            ("another leader's entry", Entry(id(5)), None, false),
            ("a shorter log", Nothing, None, false),
            ("the same term, won twice", Entry(id(4)), era(4, Some(2000)), false),
            ("purged, in the same era", Purged, era(4, Some(1000)), true),
            ("purged, in a later era", Purged, era(5, None), false),
            ("purged before eras were recorded", Purged, None, true),
        ] {
            assert_eq!(includes(tip, logged, era), want, "{case}");
        }
    }
}
