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

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::consensus::Core;
use crate::members::has_quorum;
use crate::types::{MemberId, Membership};
use crate::{blocking, members};

const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Disk {
    free: AtomicU64,
    reserve: AtomicU64,
    /// The leader's verdict.
    cluster_full: AtomicBool,
    /// When each follower last answered this node as leader, and whether it was low.
    followers: Mutex<HashMap<MemberId, (Instant, bool)>>,
}

impl Disk {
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
}

/// Whether a member is low, as its leader sees it. `None` if it has not answered lately.
pub(crate) fn is_low(core: &Core, member: MemberId) -> Option<bool> {
    if member == core.me {
        return Some(core.disk.is_low());
    }
    let (heard, low) = *core.disk.followers.lock().get(&member)?;
    (heard.elapsed() <= core.config.call_timeout()).then_some(low)
}

/// Whether a member answers its leader and has room: fit to lead, and worth waiting for.
pub(crate) fn is_sound(core: &Core, member: MemberId) -> bool {
    is_low(core, member) == Some(false)
}

/// Silent voters count against the quorum, but are no reason to blame the disks unless one is low.
fn is_full(membership: &Membership, is_low: impl Fn(MemberId) -> Option<bool>) -> bool {
    membership.voter_ids().any(|voter| is_low(voter) == Some(true))
        && !has_quorum(membership.get_joint_config(), |voter| is_low(voter) == Some(false))
}

pub(crate) async fn measure(core: &Core) {
    let store = core.store.clone();
    let Ok(stats) = blocking(move || rustix::fs::statvfs(store.path())).await else { return };
    let (free, size) = (
        stats.f_bavail.saturating_mul(stats.f_frsize),
        stats.f_blocks.saturating_mul(stats.f_frsize),
    );
    let reserve =
        core.config.disk_reserve.unwrap_or((size / 20).clamp(128 << 20, 1 << 30).min(size / 2));
    let was_low = core.disk.is_low();
    core.disk.free.store(free, Relaxed);
    core.disk.reserve.store(reserve, Relaxed);
    match (was_low, core.disk.is_low()) {
        (false, true) => tracing::warn!(free, reserve, "the disk is nearly full"),
        (true, false) => tracing::info!(free, reserve, "the disk has room again"),
        _ => {}
    }
}

pub(crate) async fn watch(core: Arc<Core>) {
    loop {
        if core.is_leader() {
            let full = is_full(core.view().membership(), |member| is_low(&core, member));
            // A leader cannot pause as a follower does, so it must not be the one to fill up.
            core.disk.set_cluster_full(full || core.disk.check_room().is_err());
            if core.disk.is_low() && !full {
                let _ = members::transfer(&core, None).await;
            }
        }
        sleep(POLL).await;
        measure(&core).await;
    }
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
