//! Where the log of a new history begins.
//!
//! Clients hold handles that name log entries. After a restore, a recovery or a salvage, some of those entries are
//! gone, and a handle must not come to name another. So the new log leaps over the indexes that the lost history
//! may have used, and lands elsewhere each time that one backup is restored. Indexes here count from a group's first.

use holdfast_model::ShardId;

/// More entries than a cluster writes, so that a later restore lands beyond all of an earlier one's.
const ENTRIES_PER_MS: u64 = 32;

/// The shortest leap from `last`: some four billion entries. It is a share of what is left, which so never runs out.
pub(super) fn least(last: u64) -> u64 {
    ((1_u64 << ShardId::INDEX_BITS).saturating_sub(last) / 256).max(1 << 24)
}

/// The first index of a history that follows the entry at `last`. The part that goes by the clock wraps after
/// 37 hours, and restores that are further apart meet only by a chance of their length in four billion.
pub(super) fn landing(last: u64, now_ms: u64) -> u64 {
    last + least(last) + now_ms.wrapping_mul(ENTRIES_PER_MS) % least(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1_800_000_000_000;

    #[test]
    fn restores_of_one_backup_stay_clear_of_the_lost_history_and_of_each_other() {
        for first_ms in (NOW_MS..).step_by(7_000_000).take(40) {
            let first = landing(1000, first_ms);
            assert!(first > 4_000_000_000);
            for apart_ms in [1, 1000, 3_600_000, 24 * 3_600_000] {
                let (used, second) =
                    (first..first + 10 * apart_ms, landing(1000, first_ms + apart_ms));
                assert!(!used.contains(&second), "{apart_ms} ms after {first_ms}");
            }
        }
    }

    #[test]
    fn a_thousand_histories_in_a_row_leave_room() {
        let last = (0..1000).fold(0, |last, day| landing(last, NOW_MS + day * 86_400_000));
        assert!(last < (1 << ShardId::INDEX_BITS) - 1_000_000_000, "{last}");
    }
}
