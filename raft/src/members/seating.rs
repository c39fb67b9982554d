//! The rules by which a shard's leader moves its membership to the seating that the root has decided.
//!
//! Each change writes the seating's version into the leader's own record, so the membership always holds the latest
//! that any leader has acted on. A leader with an older seating does nothing.

use crate::types::{MemberId, Membership};
use crate::view::{Voters, has_quorum};

/// Where the root wants a shard. Each replica is given as its node and its id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seating {
    /// Higher for each later seating of the shard.
    pub version: u64,
    /// Those who are to vote. All others are to go.
    pub voters: Vec<(u32, u64)>,
    /// The first voters, until the shard has had a leader. The first of them stands first.
    pub founders: Vec<(u32, u64)>,
}

pub(crate) fn member_ids(seats: &[(u32, u64)]) -> impl Iterator<Item = MemberId> {
    seats.iter().map(|&(node, disk)| MemberId { node, disk })
}

/// A member as its leader sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub(super) answers: bool,
    pub(super) caught_up: bool,
    /// Whether someone waits for it to apply more.
    pub(super) in_use: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Finishes a change of voters that was left half done.
    Finish(Voters),
    /// Adds and removes learners. With neither, it only records the version.
    Learners {
        add: Voters,
        remove: Voters,
    },
    /// Those who no longer vote stay as learners, until they have applied their own proposals.
    Voters(Voters),
    HandOver,
    Wait,
}

fn version(membership: &Membership) -> u64 {
    membership.nodes().map(|(_, member)| member.seating()).max().unwrap_or(0)
}

/// Whether the membership is that of `seating`, and says so.
pub(super) fn is_seated(membership: &Membership, seating: &Seating) -> bool {
    let [voters] = &membership.get_joint_config()[..] else { return false };
    version(membership) == seating.version
        && membership.nodes().count() == seating.voters.len()
        && member_ids(&seating.voters).all(|id| voters.contains(&id))
}

pub(super) fn next_step(
    membership: &Membership,
    seating: &Seating,
    leader: MemberId,
    standing: impl Fn(MemberId) -> Standing,
) -> Step {
    let Some((voters, earlier)) = membership.get_joint_config().split_last() else {
        return Step::Wait;
    };
    if !earlier.is_empty() {
        return Step::Finish(voters.clone());
    }
    let wanted: Voters = member_ids(&seating.voters).collect();
    if seating.version < version(membership) || wanted.is_empty() {
        return Step::Wait;
    }
    let add: Voters =
        wanted.iter().copied().filter(|id| membership.get_node(id).is_none()).collect();
    let may_go = |id: &MemberId| !wanted.contains(id) && *id != leader && !standing(*id).in_use;
    let remove: Voters = membership.non_write_voter_ids().filter(may_go).collect();
    if !add.is_empty() || !remove.is_empty() || seating.version > version(membership) {
        return Step::Learners { add, remove };
    }
    if !wanted
        .iter()
        .all(|id| voters.contains(id) || standing(*id).answers && standing(*id).caught_up)
        || !has_quorum(std::slice::from_ref(&wanted), |id| standing(id).answers)
    {
        return Step::Wait;
    }
    let next: Voters = wanted.iter().copied().chain([leader]).collect();
    if !wanted.contains(&leader) && wanted.is_subset(voters) {
        Step::HandOver
    } else if next == *voters {
        Step::Wait
    } else {
        Step::Voters(next)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::types::Member;

    fn ids(digits: &str) -> Voters {
        digits.chars().map(|digit| u64::from(digit.to_digit(10).unwrap()).into()).collect()
    }

    #[test]
    fn the_next_step_follows_from_the_membership_and_the_seating() {
        let learners = |add, remove| Step::Learners { add: ids(add), remove: ids(remove) };
        // Node 1 leads, and has recorded version 5. One letter for each node: fine, behind, silent or in use.
        for (case, configs, others, version, wanted, nodes, want) in [
            ("seated", "123", "", 5, "123", "fff", Step::Wait),
            ("only the version is new", "123", "", 6, "123", "fff", learners("", "")),
            ("a joiner", "123", "", 6, "124", "ffff", learners("4", "")),
            ("an older seating", "123", "", 4, "124", "ffff", Step::Wait),
            ("it is behind", "123", "4", 5, "124", "fffb", Step::Wait),
            ("it has caught up", "123", "4", 5, "124", "ffff", Step::Voters(ids("124"))),
            ("in the place of the dead", "123", "4", 5, "124", "ffsf", Step::Voters(ids("124"))),
            ("no quorum afterwards", "123", "", 5, "12", "fsf", Step::Wait),
            ("half done", "123 124", "", 4, "123", "ffff", Step::Finish(ids("124"))),
            ("the leaver is in use", "124", "3", 5, "124", "ffuf", Step::Wait),
            ("the leaver is done", "124", "3", 5, "124", "ffff", learners("", "3")),
            ("a move is called off", "123", "4", 6, "123", "fffb", learners("", "4")),
            ("the leader is to go", "123", "4", 5, "234", "ffff", Step::Voters(ids("1234"))),
            ("its successors vote", "1234", "", 5, "234", "ffff", Step::HandOver),
            ("the only copy moves", "1", "2", 5, "2", "ff", Step::Voters(ids("12"))),
            ("nobody is wanted", "1", "", 6, "", "f", Step::Wait),
        ] {
            let all = ids(&format!("{configs}{others}").replace(' ', ""));
            let record = |id: MemberId| (id, Member::seated(if id.node == 1 { 5 } else { 0 }));
            let records: BTreeMap<_, _> = all.into_iter().map(record).collect();
            let membership =
                Membership::new(configs.split(' ').map(ids).collect(), records).unwrap();
            let voters = ids(wanted).iter().map(|id| (id.node, id.disk)).collect();
            let seating = Seating { version, voters, founders: Vec::new() };
            let standing = |id: MemberId| {
                let is = |letter| nodes.as_bytes()[id.node as usize - 1] == letter;
                Standing { answers: !is(b's'), caught_up: !is(b'b'), in_use: is(b'u') }
            };
            assert_eq!(next_step(&membership, &seating, 1.into(), standing), want, "{case}");
            assert_eq!(is_seated(&membership, &seating), case == "seated", "{case}");
        }
    }
}
