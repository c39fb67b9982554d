//! Decides, alike on every replica, which copy of a proposal runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::{MemberId, Proposal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Run,
    /// It has run already, or its origin has moved on without it.
    Past,
    /// One before it was lost on the way, and the origin must send both again.
    Early,
}

/// The boot and number of the last proposal that ran, for each origin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sequences(BTreeMap<MemberId, (u64, u64)>);

impl Sequences {
    pub(crate) fn admit(&mut self, proposal: &Proposal) -> Turn {
        let next = match self.0.get(&proposal.origin) {
            Some(&(boot, _)) if boot > proposal.boot => return Turn::Past,
            Some(&(boot, last)) if boot == proposal.boot => {
                proposal.floor.max(last.saturating_add(1))
            }
            _ => proposal.floor,
        };
        if proposal.seq != next {
            return if proposal.seq < next { Turn::Past } else { Turn::Early };
        }
        self.0.insert(proposal.origin, (proposal.boot, proposal.seq));
        Turn::Run
    }

    pub(crate) fn last(&self, origin: MemberId, boot: u64) -> Option<u64> {
        self.0.get(&origin).filter(|last| last.0 == boot).map(|last| last.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_runs_once_and_in_order() {
        let mut sequences = Sequences::default();
        for (case, origin, boot, seq, floor, want) in [
            ("the first is missing", 1, 1, 2, 1, Turn::Early),
            ("the first", 1, 1, 1, 1, Turn::Run),
            ("a copy", 1, 1, 1, 1, Turn::Past),
            ("the next", 1, 1, 2, 1, Turn::Run),
            ("a gap", 1, 1, 4, 3, Turn::Early),
            ("the gap was given up", 1, 1, 4, 4, Turn::Run),
            ("the one given up arrives", 1, 1, 3, 3, Turn::Past),
            ("another origin", 2, 1, 1, 1, Turn::Run),
            ("a new boot with a gap", 1, 2, 2, 1, Turn::Early),
            ("a new boot", 1, 2, 1, 1, Turn::Run),
            ("the old boot arrives late", 1, 1, 5, 5, Turn::Past),
        ] {
            let proposal = Proposal {
                origin: origin.into(),
                boot,
                seq,
                floor,
                pass: 0,
                payload: Default::default(),
            };
            assert_eq!(sequences.admit(&proposal), want, "{case}");
        }
    }
}
