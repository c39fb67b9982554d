//! Who leads and who belongs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::types::{Member, MemberId, Membership, StoredMembership, Vote};

pub(crate) type Voters = BTreeSet<MemberId>;

/// Who leads and who belongs, as far as this node knows.
#[derive(Clone, PartialEq)]
pub(crate) struct View {
    pub(crate) vote: Vote,
    /// The last leader heard of, who may since have fallen silent.
    pub(crate) leader: Option<MemberId>,
    pub(crate) stored: Arc<StoredMembership>,
}

impl View {
    pub(crate) fn membership(&self) -> &Membership {
        self.stored.membership()
    }

    /// Whether this is a member, and its node has not come back with a new disk.
    pub(crate) fn is_current(&self, id: &MemberId) -> bool {
        by_node(self.membership()).get(&id.node).is_some_and(|(current, _)| current == id)
    }

    /// Whether this node has any of a cluster's log.
    pub(crate) fn is_formed(&self) -> bool {
        self.stored.log_id().is_some()
    }
}

/// Whether those who `count` are a majority of each set of voters.
pub(crate) fn has_quorum(configs: &[Voters], count: impl Fn(MemberId) -> bool) -> bool {
    configs
        .iter()
        .all(|voters| voters.iter().filter(|voter| count(**voter)).count() > voters.len() / 2)
}

/// One member for each node. While a node's new disk is catching up, that is the one.
pub(crate) fn by_node(membership: &Membership) -> BTreeMap<u32, (MemberId, &Member)> {
    let oldest_first = membership
        .get_joint_config()
        .iter()
        .flatten()
        .copied()
        .chain(membership.non_write_voter_ids());
    oldest_first.filter_map(|id| Some((id.node, (id, membership.get_node(&id)?)))).collect()
}
