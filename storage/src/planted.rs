//! Deliberate bugs, with which the fault harness shows that its checks can fail.

#[cfg(all(feature = "planted-bugs", not(debug_assertions)))]
compile_error!("the feature `planted-bugs` loses data on purpose, so no release build may have it");

use std::sync::LazyLock;

/// Whether the variable `PLANTED_BUG` names this bug. Always false without the feature `planted-bugs`.
#[inline]
pub fn planted(bug: &str) -> bool {
    static CHOSEN: LazyLock<String> =
        LazyLock::new(|| std::env::var("PLANTED_BUG").unwrap_or_default());
    cfg!(feature = "planted-bugs") && *CHOSEN == bug
}
