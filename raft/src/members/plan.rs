//! The rules for changing the membership.

use crate::types::{MemberId, Membership};
use crate::view::{Voters, by_node, has_quorum};

/// The voters to move to next, if any: a change that was left half done is finished, and then a learner that
/// has caught up becomes a voter, in the place of its node's former disk if there was one. There will be no
/// more than `most`, unless there are already.
pub(super) fn next_voters(
    membership: &Membership,
    most: usize,
    caught_up: impl Fn(MemberId) -> bool,
    answers: impl Fn(MemberId) -> bool,
) -> Option<Voters> {
    let (voters, earlier) = membership.get_joint_config().split_last()?;
    if !earlier.is_empty() {
        return Some(voters.clone());
    }
    let promoted = |learner: MemberId| -> Voters {
        voters.iter().copied().filter(|voter| voter.node != learner.node).chain([learner]).collect()
    };
    let ready =
        membership.non_write_voter_ids().filter(|learner| caught_up(*learner) && answers(*learner));
    ready
        .map(promoted)
        .filter(|next| next.len() <= most.max(voters.len()))
        .find(|next| has_quorum(std::slice::from_ref(next), &answers))
}

/// The disks that still vote although their node has come back with another.
pub(super) fn former_disks(membership: &Membership) -> Voters {
    let current = by_node(membership);
    membership
        .voter_ids()
        .filter(|id| current.get(&id.node).is_some_and(|(it, _)| it != id))
        .collect()
}

/// The voters that remain without `node`, if they can carry on.
pub(super) fn voters_without(
    membership: &Membership,
    node: u32,
    answers: impl Fn(MemberId) -> bool,
) -> Result<Voters, String> {
    let latest = membership.get_joint_config().last().into_iter().flatten();
    let remaining: Voters = latest.copied().filter(|voter| voter.node != node).collect();
    if remaining.is_empty() {
        return Err(format!("node {node} is the only voter"));
    }
    if !has_quorum(std::slice::from_ref(&remaining), &answers) {
        let (up, all) =
            (remaining.iter().filter(|voter| answers(**voter)).count(), remaining.len());
        return Err(format!(
            "removing node {node} would lose the quorum: {up} of the other {all} voters answer"
        ));
    }
    Ok(remaining)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The units are the node and the tens its disk, so that 13 is node 3 after a wipe.
    fn ids(numbers: &[u32]) -> Voters {
        numbers
            .iter()
            .map(|number| MemberId { node: number % 10, disk: (number / 10).into() })
            .collect()
    }

    fn membership(configs: &[&[u32]], learners: &[u32]) -> Membership {
        Membership::new_with_defaults(
            configs.iter().map(|voters| ids(voters)).collect(),
            ids(learners),
        )
    }

    #[test]
    fn the_next_step_follows_from_the_membership() {
        let three: &[&[u32]] = &[&[1, 2, 3]];
        for (case, configs, learners, behind, silent, want) in [
            ("nothing to do", three, vec![], vec![], vec![], None),
            ("a learner is behind", three, vec![4], vec![4], vec![], None),
            ("a learner caught up and died", three, vec![4], vec![], vec![4], None),
            ("a learner caught up", three, vec![4], vec![], vec![], Some(vec![1, 2, 3, 4])),
            ("one at a time", three, vec![4, 5], vec![4], vec![], Some(vec![1, 2, 3, 5])),
            ("a new disk replaces the old", three, vec![13], vec![], vec![3], Some(vec![1, 2, 13])),
            ("enough voters", &[&[1, 2, 3, 4]], vec![5], vec![], vec![], None),
            (
                "a new disk among too many",
                &[&[1, 2, 3, 4, 5]],
                vec![15],
                vec![],
                vec![5],
                Some(vec![1, 2, 3, 4, 15]),
            ),
            ("no quorum afterwards", three, vec![4], vec![], vec![2, 3], None),
            (
                "half done",
                &[&[1, 2, 3], &[1, 2, 13]],
                vec![4],
                vec![],
                vec![],
                Some(vec![1, 2, 13]),
            ),
        ] {
            let (behind, silent) = (ids(&behind), ids(&silent));
            let next = next_voters(
                &membership(configs, &learners),
                4,
                |id| !behind.contains(&id),
                |id| !silent.contains(&id),
            );
            assert_eq!(next, want.map(|voters| ids(&voters)), "{case}");
        }
    }

    #[test]
    fn a_removal_must_leave_a_quorum() {
        for (case, voters, node, silent, allowed) in [
            ("all answer", vec![1, 2, 3], 3, vec![], true),
            ("the dead one", vec![1, 2, 3], 3, vec![3], true),
            ("a live one beside a dead one", vec![1, 2, 3], 2, vec![3], false),
            ("one dead among five", vec![1, 2, 3, 4, 5], 2, vec![3], true),
            ("two dead among five", vec![1, 2, 3, 4, 5], 2, vec![3, 4], false),
            ("the last", vec![1], 1, vec![], false),
        ] {
            let remaining = voters_without(&membership(&[&voters], &[]), node, |id| {
                !ids(&silent).contains(&id)
            });
            assert_eq!(remaining.is_ok(), allowed, "{case}");
        }
    }
}
