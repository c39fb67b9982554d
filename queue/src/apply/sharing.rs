//! Which member gets which queue.

use std::collections::BTreeMap;

/// Shares queues evenly among `members`, and moves no more of them than that takes.
pub(super) fn share_queues<M: Ord + Clone>(owners: &[Option<M>], members: &[M]) -> Vec<Option<M>> {
    let Some(share) = owners.len().checked_div(members.len()) else {
        return vec![None; owners.len()];
    };
    let mut spare = owners.len() % members.len();
    let mut counts: BTreeMap<&M, usize> = members.iter().map(|member| (member, 0)).collect();
    let mut take = |member: &M, spare_too: bool| {
        let Some(count) = counts.get_mut(member) else { return false };
        let takes_spare = *count == share && spare_too && spare > 0;
        let takes = *count < share || takes_spare;
        spare -= usize::from(takes_spare);
        *count += usize::from(takes);
        takes
    };
    let mut shared: Vec<_> =
        owners.iter().map(|owner| owner.clone().filter(|owner| take(owner, true))).collect();
    for spare_too in [false, true] {
        let mut takers = members.iter().peekable();
        for owner in shared.iter_mut().filter(|owner| owner.is_none()) {
            while takers.next_if(|member| !take(member, spare_too)).is_some() {}
            *owner = takers.peek().map(|member| (*member).clone());
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_queues_that_must_move_do() {
        for (case, before, members, want) in [
            ("first member", "....", "a", "aaaa"),
            ("second member", "aaaa", "ab", "aabb"),
            ("third member", "aabb", "abc", "aabc"),
            ("no change", "cbaa", "abc", "cbaa"),
            ("one leaves", "aabc", "ac", "aacc"),
            ("more members than queues", "bc", "abc", "bc"),
            ("an idle member steps in", "bc", "ab", "ba"),
            ("queues were added", "ab...", "ab", "ababa"),
            ("all leave", "ab", "", ".."),
        ] {
            let owners: Vec<_> =
                before.chars().map(|owner| (owner != '.').then_some(owner)).collect();
            let shared = share_queues(&owners, &members.chars().collect::<Vec<_>>());
            assert_eq!(
                shared.iter().map(|owner| owner.unwrap_or('.')).collect::<String>(),
                want,
                "{case}"
            );
        }
    }
}
