//! Keeps disks from filling up.
//!
//! A node with less than its reserve free is *low*. While a quorum is not low the cluster carries on under
//! one of those nodes, and otherwise it refuses sends, which leaves the reserve to acks, deletes and retention.
//! A follower that is down to a third of its reserve takes no more entries, and resumes when there is room.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use holdfast_storage::Space;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::Config;
use crate::store::StoreHandle;
use crate::types::{MemberId, Membership};
use crate::view::has_quorum;

pub(crate) struct Disk {
    me: MemberId,
    /// How long a follower's answer counts.
    patience: Duration,
    fixed_reserve: Option<u64>,
    free: Arc<AtomicU64>,
    reserve: Arc<AtomicU64>,
    /// The leader's verdict.
    cluster_full: AtomicBool,
    /// When each follower last answered this node as leader, and whether it was low.
    followers: Mutex<HashMap<MemberId, (Instant, bool)>>,
}

impl Disk {
    pub(crate) fn new(me: MemberId, config: &Config) -> Self {
        let (free, reserve, cluster_full, followers) = Default::default();
        let (patience, fixed_reserve) = (config.call_timeout(), config.disk_reserve);
        Self { me, patience, fixed_reserve, free, reserve, cluster_full, followers }
    }

    /// The same disk, as a shard's replica and its followers see it.
    pub(crate) fn for_shard(&self, me: MemberId, config: &Config) -> Self {
        Self { free: self.free.clone(), reserve: self.reserve.clone(), ..Self::new(me, config) }
    }

    pub(crate) fn free(&self) -> u64 {
        self.free.load(Relaxed)
    }

    pub(crate) fn is_low(&self) -> bool {
        self.free() < self.reserve.load(Relaxed)
    }

    /// Whether it is within one more reserve of being low.
    pub(crate) fn is_short(&self) -> bool {
        self.free() < self.reserve.load(Relaxed).saturating_mul(2)
    }

    /// Fails if a follower should take no more entries.
    pub(crate) fn check_room(&self) -> io::Result<()> {
        if self.free() < self.reserve.load(Relaxed) / 3 {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn cluster_full(&self) -> bool {
        self.cluster_full.load(Relaxed)
    }

    pub(crate) fn set_cluster_full(&self, full: bool) {
        self.cluster_full.store(full, Relaxed);
    }

    pub(crate) fn heard_from_follower(&self, follower: MemberId, low: bool) {
        self.followers.lock().insert(follower, (Instant::now(), low));
    }

    /// Whether a member is low, as its leader sees it. `None` if it has not answered lately.
    pub(crate) fn is_low_at(&self, member: MemberId) -> Option<bool> {
        if member == self.me {
            return Some(self.is_low());
        }
        let (heard, low) = *self.followers.lock().get(&member)?;
        (heard.elapsed() <= self.patience).then_some(low)
    }

    /// Whether a member answers its leader and has room: fit to lead, and worth waiting for.
    pub(crate) fn is_sound(&self, member: MemberId) -> bool {
        self.is_low_at(member) == Some(false)
    }

    /// Whether the members are too short of space for sends, as their leader sees it.
    pub(crate) fn is_full(&self, membership: &Membership) -> bool {
        is_full(membership, |member| self.is_low_at(member))
    }

    /// Gives the leader's verdict, and tells whether the members are [full](Self::is_full).
    pub(crate) fn judge(&self, membership: &Membership) -> bool {
        let full = self.is_full(membership);
        // A leader cannot pause as a follower does, so it must not be the one to fill up.
        self.set_cluster_full(full || self.check_room().is_err());
        full
    }

    pub(crate) async fn measure(&self, store: &StoreHandle) {
        let Ok(Space { free, size }) = store.run(|store| store.space()).await else { return };
        let reserve =
            self.fixed_reserve.unwrap_or((size / 20).clamp(128 << 20, 1 << 30).min(size / 2));
        let was_low = self.is_low();
        self.free.store(free, Relaxed);
        self.reserve.store(reserve, Relaxed);
        match (was_low, self.is_low()) {
            (false, true) => tracing::warn!(free, reserve, "the disk is nearly full"),
            (true, false) => tracing::info!(free, reserve, "the disk has room again"),
            _ => {}
        }
    }
}

/// Silent voters count against the quorum, but are no reason to blame the disks unless one is low.
fn is_full(membership: &Membership, is_low: impl Fn(MemberId) -> Option<bool>) -> bool {
    membership.voter_ids().any(|voter| is_low(voter) == Some(true))
        && !has_quorum(membership.get_joint_config(), |voter| is_low(voter) == Some(false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sends_stop_when_no_quorum_has_room() {
        let (roomy, low, silent) = (Some(false), Some(true), None);
        for (disks, want) in [
            (vec![roomy], false),
            (vec![low], true),
            (vec![roomy, roomy, low], false),
            (vec![roomy, low, low], true),
            (vec![roomy, low, silent], true),
            (vec![roomy, silent, silent], false),
        ] {
            let voters = (0..disks.len() as u64).map(MemberId::from).collect();
            let membership = Membership::new_with_defaults(vec![voters], []);
            assert_eq!(is_full(&membership, |id| disks[id.node as usize]), want, "{disks:?}");
        }
    }
}
