//! What each member has been heard to promise, and the test of a node's store against it.
//!
//! A mark is a member's own word, given after the fsync that backs it, and it names the run that gave it. A copy that
//! has only been started has given none. A node tests only marks of its *other* runs, against the store as it found it
//! at its start. So no delay, reordering or later event can make a true mark look broken.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::{ClusterId, LeaderId, LogId, MemberId};

/// How far a member has come. The order of the fields is the order of marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// The run in which it said so.
    pub(crate) boot: u64,
    /// Whom it has voted for, or follows.
    pub(crate) vote: LeaderId,
    /// How much of that leader's log it holds.
    pub(crate) matched: Option<LogId>,
}

/// How far a node had synced its journal, which holds the promises of all its shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Synced {
    /// The run in which it said so.
    pub(crate) boot: u64,
    pub(crate) sequence: u64,
}

/// The latest mark of each member of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) of: BTreeMap<MemberId, Mark>,
    pub(crate) synced: BTreeMap<MemberId, Synced>,
}

impl Marks {
    /// Tells whether that is news.
    pub(crate) fn note(&mut self, cluster: ClusterId, member: MemberId, mark: Mark) -> bool {
        self.enter(cluster);
        advance(&mut self.of, member, mark)
    }

    /// Tells whether that is news.
    pub(crate) fn note_synced(
        &mut self,
        cluster: ClusterId,
        member: MemberId,
        synced: Synced,
    ) -> bool {
        self.enter(cluster);
        advance(&mut self.synced, member, synced)
    }

    /// The survivor of a recovery has the same id in both clusters.
    fn enter(&mut self, cluster: ClusterId) {
        if self.cluster != Some(cluster) {
            *self = Self { cluster: Some(cluster), ..Self::default() };
        }
    }

    /// A record from before there were shards ends without `synced`.
    pub(crate) fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let ((cluster, of), rest) = postcard::take_from_bytes(bytes)?;
        let synced = if rest.is_empty() { BTreeMap::new() } else { postcard::from_bytes(rest)? };
        Ok(Self { cluster, of, synced })
    }
}

fn advance<M: Ord>(marks: &mut BTreeMap<MemberId, M>, member: MemberId, mark: M) -> bool {
    let is_news = Some(&mark) > marks.get(&member);
    if is_news {
        marks.insert(member, mark);
    }
    is_news
}

/// What a node found in its store when it started.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    /// Its runs since it last caught up with a leader, ending with this one. Never empty.
    pub(crate) boots: Vec<u64>,
    pub(crate) vote: Option<LeaderId>,
    pub(crate) last: Option<LogId>,
    /// That of the journal.
    pub(crate) sequence: u64,
}

impl Found {
    /// What the store lacks, if it is older than the node's own `mark`.
    pub(crate) fn lacks(&self, mark: &Mark) -> Option<String> {
        self.lacks_of_run(mark.boot, || self.lacks_in_log(mark))
    }

    /// What the store lacks, if it is older than what the node had `synced`.
    pub(crate) fn lacks_synced(&self, synced: &Synced) -> Option<String> {
        self.lacks_of_run(synced.boot, || {
            (self.sequence < synced.sequence).then(|| {
                format!(
                    "it had synced its store up to write {}, and the store ends at write {}",
                    synced.sequence, self.sequence
                )
            })
        })
    }

    fn lacks_of_run(&self, boot: u64, lacks: impl FnOnce() -> Option<String>) -> Option<String> {
        if boot < self.boots[0] || self.boots.last() == Some(&boot) {
            return None;
        }
        if !self.boots.contains(&boot) {
            return Some("it has run since this copy of its store was made".into());
        }
        lacks()
    }

    fn lacks_in_log(&self, mark: &Mark) -> Option<String> {
        // A later leader may have cut the log, but only after the node had turned to it.
        ((self.vote, self.last) < (Some(mark.vote), mark.matched)).then(|| match mark.matched {
            Some(matched) if self.last < mark.matched => format!(
                "it confirmed the log up to entry {}, and its store ends at entry {}",
                matched.index,
                self.last.map_or(0, |last| last.index)
            ),
            _ => "it has voted since this copy of its store was made".into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leader(term: u64) -> LeaderId {
        LeaderId { term, node_id: 1.into() }
    }

    #[test]
    fn a_store_is_old_if_it_lacks_a_run_a_vote_or_a_confirmed_entry() {
        let id = |(term, index)| LogId::new(leader(term), index);
        let found = Found {
            boots: vec![10, 20, 30],
            vote: Some(leader(5)),
            last: Some(id((4, 70))),
            sequence: 0,
        };
        for (case, boot, vote, matched, is_old) in [
            ("all is there", 20, 5, Some((4, 70)), false),
            ("it has only voted", 20, 5, None, false),
            ("an entry is missing", 20, 5, Some((4, 71)), true),
            ("the leader's own entry is missing", 20, 5, Some((5, 60)), true),
            ("a later leader cut the log", 20, 4, Some((4, 90)), false),
            ("a vote is missing", 20, 6, None, true),
            ("a run is missing", 25, 0, None, true),
            ("another copy started later", 31, 0, None, true),
            ("this run has moved on", 30, 9, Some((9, 900)), false),
            ("it has caught up since", 9, 9, Some((9, 900)), false),
        ] {
            let mark = Mark { boot, vote: leader(vote), matched: matched.map(id) };
            assert_eq!(found.lacks(&mark).is_some(), is_old, "{case}");
        }
    }

    #[test]
    fn a_store_is_old_if_it_ends_before_what_an_earlier_run_had_synced() {
        let found = Found { boots: vec![10, 20], vote: None, last: None, sequence: 70 };
        for (case, boot, sequence, is_old) in [
            ("all is there", 10, 70, false),
            ("a write is missing", 10, 71, true),
            ("a run is missing", 15, 0, true),
            ("this run has moved on", 20, 900, false),
        ] {
            assert_eq!(found.lacks_synced(&Synced { boot, sequence }).is_some(), is_old, "{case}");
        }
    }

    #[test]
    fn marks_that_were_stored_without_sequences_are_read() {
        let mut marks = Marks::default();
        marks.note(1, 1.into(), Mark { boot: 5, vote: leader(2), matched: None });
        let stored = postcard::to_stdvec(&(marks.cluster, &marks.of)).unwrap();
        assert_eq!(Marks::decode(&stored).unwrap(), marks);
        marks.note_synced(1, 1.into(), Synced { boot: 5, sequence: 9 });
        assert_eq!(Marks::decode(&postcard::to_stdvec(&marks).unwrap()).unwrap(), marks);
    }

    #[test]
    fn marks_only_advance_within_one_cluster() {
        let mark = |boot, term| Mark { boot, vote: leader(term), matched: None };
        let mut marks = Marks::default();
        for (case, cluster, given, is_news, want) in [
            ("the first", 1, mark(5, 2), true, mark(5, 2)),
            ("a late one", 1, mark(5, 1), false, mark(5, 2)),
            ("a later run", 1, mark(6, 1), true, mark(6, 1)),
            ("another cluster", 2, mark(4, 1), true, mark(4, 1)),
        ] {
            assert_eq!(marks.note(cluster, 1.into(), given), is_news, "{case}");
            assert_eq!(marks.of[&1.into()], want, "{case}");
        }
    }
}
