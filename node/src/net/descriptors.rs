//! Shares out file descriptors, so that clients cannot take those that the store and the peers need.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What Linux grants at most by default, even under a hard limit of "unlimited".
const MOST: u64 = 1 << 20;
const RESERVE: u64 = 2048;

/// Raises the process's limit as far as it may, and returns how many client connections fit under it.
pub(super) fn for_clients() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(MOST), maximum.unwrap_or(MOST).min(MOST));
    let raised = wanted > current
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    let limit = if raised { wanted } else { current.min(MOST) };
    usize::try_from(limit - RESERVE.min(limit / 2)).expect("at most a million")
}
