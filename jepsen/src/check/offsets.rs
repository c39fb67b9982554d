//! Whether each group's offset behaves as one linearizable register, whichever node is asked.
//!
//! The search itself is `todc-utils`' implementation of Wing, Gong and Lowe's algorithm.

use std::collections::BTreeMap;

use todc_utils::linearizability::WGLChecker;
use todc_utils::linearizability::history::{self as wgl, Action};
use todc_utils::specifications::register::{RegisterOperation, RegisterSpecification};

use super::{Anomaly, Kind};
use crate::history::{Call, History, Micros, Op, Reply};

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let mut groups: BTreeMap<u64, Vec<&Op>> = BTreeMap::new();
    for op in history.ops.iter().filter(|op| !op.is_failed()) {
        if let Call::CommitOffset { group, .. } | Call::GetOffset { group } = op.call {
            groups.entry(group).or_default().push(op);
        }
    }
    groups.into_iter().filter_map(|(group, ops)| violation(group, &ops)).collect()
}

/// Names the first read that no order of the operations explains.
fn violation(group: u64, ops: &[&Op]) -> Option<Anomaly> {
    let (mut reads, commits): (Vec<&Op>, Vec<&Op>) =
        ops.iter().partition(|op| matches!(op.call, Call::GetOffset { .. }));
    reads.sort_by_key(|read| read.end);
    if linearizable(&commits, &reads) {
        return None;
    }
    let counts: Vec<usize> = (1..=reads.len()).collect();
    let culprit = reads[counts.partition_point(|&count| linearizable(&commits, &reads[..count]))];
    let before = commits.iter().copied().filter(|commit| commit.start < culprit.end).rev().take(3);
    let explanation =
        format!("no order of group {group}'s commits explains reading {:?}", offset_read(culprit)?);
    Some(Anomaly::new(Kind::NotLinearizable, [culprit].into_iter().chain(before), explanation))
}

fn offset_read(read: &Op) -> Option<Option<u64>> {
    match read.reply()? {
        Reply::Offset(offset) => Some(*offset),
        _ => None,
    }
}

fn linearizable(commits: &[&Op], reads: &[&Op]) -> bool {
    let mut intervals = Vec::new();
    for read in reads {
        intervals.extend(
            offset_read(read)
                .map(|offset| (read.start, read.end, RegisterOperation::Read(Some(offset)))),
        );
    }
    for commit in commits {
        let Call::CommitOffset { offset, .. } = commit.call else { continue };
        // An unknown commit that nobody read may be taken to come last, and so be left out. One that was
        // read happened before the first such read ended. Without this the search would be exponential.
        let first_read = || {
            reads.iter().filter(|read| offset_read(read) == Some(Some(offset))).map(|r| r.end).min()
        };
        let end = if commit.is_ok() { Some(commit.end) } else { first_read() };
        intervals.extend(end.map(|end| {
            (commit.start, end.max(commit.start), RegisterOperation::Write(Some(offset)))
        }));
    }

    let mut actions: Vec<(Micros, usize, Action<_>)> = Vec::new();
    for (process, (start, end, operation)) in intervals.into_iter().enumerate() {
        actions.extend([
            (start, process, Action::Call(operation)),
            (end, process, Action::Response(operation)),
        ]);
    }
    actions.sort_by_key(|(time, _, action)| (*time, matches!(action, Action::Response(_))));
    let actions: Vec<_> =
        actions.into_iter().map(|(_, process, action)| (process, action)).collect();
    actions.is_empty()
        || WGLChecker::<RegisterSpecification<Option<u64>>>::is_linearizable(
            wgl::History::from_actions(actions),
        )
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::*;
    use crate::history::{Outcome, Topic};

    impl Example {
        fn commit(self, offset: u64, outcome: Outcome) -> Self {
            self.op(Call::CommitOffset { group: 0, offset }, outcome)
        }

        fn get(self, offset: Option<u64>) -> Self {
            self.op(Call::GetOffset { group: 0 }, Outcome::Ok(Reply::Offset(offset)))
        }
    }

    fn at_one() -> Example {
        Example::new(Topic::Offsets).get(None).commit(1, done())
    }

    #[test]
    fn a_read_sees_the_last_acknowledged_commit() {
        at_one().get(Some(1)).commit(2, done()).get(Some(2)).shows(&[]);
        at_one().get(None).shows(&[Kind::NotLinearizable]);
        at_one().commit(2, done()).get(Some(1)).shows(&[Kind::NotLinearizable]);
        at_one().commit(2, failed()).get(Some(2)).shows(&[Kind::NotLinearizable]);
    }

    #[test]
    fn a_concurrent_commit_takes_effect_once() {
        let racing = || at_one().commit(2, done()).during(10, 50);
        racing().get(Some(1)).during(20, 21).get(Some(2)).during(30, 31).shows(&[]);
        racing()
            .get(Some(2))
            .during(20, 21)
            .get(Some(1))
            .during(30, 31)
            .shows(&[Kind::NotLinearizable]);
    }

    #[test]
    fn an_unknown_commit_may_land_late_but_not_twice() {
        let late = || at_one().commit(2, unknown()).commit(3, done()).get(Some(3)).get(Some(2));
        late().shows(&[]);
        late().commit(4, done()).get(Some(2)).shows(&[Kind::NotLinearizable]);
        at_one().get(Some(2)).commit(2, unknown()).shows(&[Kind::NotLinearizable]);
    }
}
