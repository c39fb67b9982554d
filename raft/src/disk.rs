//! Keeps disks from filling up.
//!
//! A node with less than its reserve free is *low*. While a quorum is not low the cluster carries on under
//! one of those nodes, and otherwise it refuses sends, which leaves the reserve to acks, deletes and retention.
//! A follower that is down to a third of its reserve takes no more entries, and resumes when there is room.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use holdfast_storage::Space;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::config::Config;
use crate::store::StoreHandle;
use crate::types::{MemberId, Membership};
use crate::view::has_quorum;

/// A leader's verdict on the disks of its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Disks {
    /// Sends are taken.
    #[default]
    Roomy,
    /// The leader is handing over to a node with room, or has yet to hear from one. Sends should be tried again.
    InDoubt,
    /// Sends are refused.
    Full,
}

pub(crate) struct Disk {
    me: MemberId,
    /// How long a follower's answer counts.
    patience: Duration,
    fixed_reserve: Option<u64>,
    free: Arc<AtomicU64>,
    reserve: Arc<AtomicU64>,
    verdict: Mutex<Disks>,
    /// Since when this node, as leader, has seen no room for sends.
    short_since: Mutex<Option<Instant>>,
    /// When each follower last answered this node as leader, and whether it was low.
    followers: Mutex<HashMap<MemberId, (Instant, bool)>>,
}

impl Disk {
    pub(crate) fn new(me: MemberId, config: &Config) -> Self {
        let (free, reserve, verdict, short_since, followers) = Default::default();
        let (patience, fixed_reserve) = (config.call_timeout(), config.disk_reserve);
        Self { me, patience, fixed_reserve, free, reserve, verdict, short_since, followers }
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

    pub(crate) fn verdict(&self) -> Disks {
        *self.verdict.lock()
    }

    /// Takes the verdict of another node, which leads.
    pub(crate) fn take_verdict(&self, verdict: Disks) {
        *self.verdict.lock() = verdict;
        *self.short_since.lock() = None;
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

    /// Whether this leader is low, and a quorum is known to have room.
    pub(crate) fn should_hand_over(&self, membership: &Membership) -> bool {
        self.is_low() && has_quorum(membership.get_joint_config(), |voter| self.is_sound(voter))
    }

    /// Gives the leader's verdict.
    pub(crate) fn judge(&self, membership: &Membership) {
        let seen = weigh(membership, self.check_room().is_ok(), |member| self.is_low_at(member));
        let mut since = self.short_since.lock();
        *since = (seen != Disks::Roomy).then(|| since.unwrap_or_else(Instant::now));
        let has_lasted = since.is_some_and(|since| since.elapsed() > self.patience);
        *self.verdict.lock() = if has_lasted { Disks::Full } else { seen };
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

/// Silent voters are no reason to blame the disks unless one is low. A leader cannot pause as a follower does, so it
/// must not be the one to fill up.
fn weigh(
    membership: &Membership,
    leader_has_room: bool,
    is_low: impl Fn(MemberId) -> Option<bool>,
) -> Disks {
    let voters = membership.get_joint_config();
    if !membership.voter_ids().any(|voter| is_low(voter) == Some(true)) {
        Disks::Roomy
    } else if !has_quorum(voters, |voter| is_low(voter) != Some(true)) {
        Disks::Full
    } else if leader_has_room && has_quorum(voters, |voter| is_low(voter) == Some(false)) {
        Disks::Roomy
    } else {
        Disks::InDoubt
    }
}

#[cfg(test)]
mod tests {
    use super::{Disks::*, *};

    fn voters(count: usize) -> Membership {
        Membership::new_with_defaults(vec![(0..count as u64).map(MemberId::from).collect()], [])
    }

    #[test]
    fn sends_are_refused_only_when_no_quorum_can_have_room() {
        let (roomy, low, silent) = (Some(false), Some(true), None);
        for (disks, leader_has_room, want) in [
            (vec![roomy], true, Roomy),
            (vec![low], true, Full),
            (vec![roomy, roomy, low], true, Roomy),
            (vec![low, roomy, roomy], true, Roomy),
            (vec![low, roomy, roomy], false, InDoubt),
            (vec![roomy, low, low], true, Full),
            (vec![roomy, low, silent], true, InDoubt),
            (vec![roomy, silent, silent], true, Roomy),
        ] {
            let seen = weigh(&voters(disks.len()), leader_has_room, |id| disks[id.node as usize]);
            assert_eq!(seen, want, "{disks:?} {leader_has_room}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_doubt_that_lasts_becomes_a_refusal_and_a_new_leadership_doubts_afresh() {
        let disk = Disk::new(0.into(), &Config::default());
        let judge = || {
            disk.heard_from_follower(1.into(), true);
            disk.judge(&voters(3));
            disk.verdict()
        };
        assert_eq!(judge(), InDoubt);
        tokio::time::advance(disk.patience * 2).await;
        assert_eq!(judge(), Full);
        disk.take_verdict(Roomy);
        assert_eq!(judge(), InDoubt);
    }
}
