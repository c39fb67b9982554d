//! Slows large writes while a node that serves clients is behind.
//!
//! A quorum can commit large entries faster than the third node applies them, and that node answers even its
//! smallest send only once it has caught up. So a large write keeps its room a little longer, which holds back
//! the next one. No reply and no small write waits for this, and a node that is down or refilling does not count.

use std::time::Duration;

use holdfast_raft::Replica;
use tokio::time::{sleep, timeout};

use crate::presence::Report;

/// Even beside a node that never catches up, each large write's room is used again after this long.
const LONGEST: Duration = Duration::from_secs(1);
const LOOK: Duration = Duration::from_millis(100);
const BEHIND_MS: u64 = 300;
/// After a quiet time the last entry is old on every node, so age alone says nothing.
const BEHIND_ENTRIES: u64 = 3;

fn is_straggler(lag: u64, report: &Report) -> bool {
    report.takes_clients && lag >= BEHIND_ENTRIES && report.applied_age_ms >= BEHIND_MS
}

/// Returns once no other node is behind this one, as far as their pulses tell, or for the root their reports.
pub(crate) async fn let_them_catch_up(replica: &Replica) {
    let is_root_behind = || {
        let status = replica.status();
        let mut others = status.nodes.iter().filter(|node| node.id != status.node);
        others.any(|node| is_straggler(node.lag, &Report::decode(&node.report)))
    };
    let caught_up = async {
        while replica.has_straggler().unwrap_or_else(is_root_behind) {
            sleep(LOOK).await;
        }
    };
    _ = timeout(LONGEST, caught_up).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_that_serves_and_is_well_behind_slows_others() {
        for (case, lag, applied_age_ms, takes_clients, want) in [
            ("behind", 3, 300, true, true),
            ("many small entries, applied promptly", 500, 299, true, false),
            ("the first entries after a quiet time", 2, 60_000, true, false),
            ("refilling", 9000, 60_000, false, false),
        ] {
            let report = Report { applied_age_ms, takes_clients, ..Report::default() };
            assert_eq!(is_straggler(lag, &report), want, "{case}");
        }
    }
}
