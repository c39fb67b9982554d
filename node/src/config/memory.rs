//! The memory budget.

use std::{fs, path::Path};

use bytesize::ByteSize;

const DEFAULT: usize = 256 << 20;
const LEAST: usize = 32 << 20;
/// A held pull with a connection of its own, and the quarter that no one user may take.
const HOLD_BYTES: usize = 48 << 10;

pub(super) fn parse(text: &str) -> Result<usize, String> {
    let bytes = usize::try_from(crate::parse::size(text)?).unwrap_or(usize::MAX);
    if bytes < LEAST {
        return Err(format!("{text:?} is below the least budget, {}", ByteSize(LEAST as u64)));
    }
    Ok(bytes)
}

pub(super) fn default_budget() -> usize {
    budget_under(own_limit())
}

/// Room for `pulls` on top of the default budget, as far as half of a container's limit allows.
pub(super) fn for_holds(pulls: usize) -> usize {
    let spare = own_limit().map_or(usize::MAX, |limit| (limit / 2).saturating_sub(DEFAULT));
    pulls.saturating_mul(HOLD_BYTES).min(spare).min(usize::MAX / 4)
}

fn own_limit() -> Option<usize> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &membership)
}

/// Half of a limit is left to the store, to code and to the page cache, which count against it too.
fn budget_under(limit: Option<usize>) -> usize {
    limit.map_or(DEFAULT, |limit| (limit / 2).clamp(LEAST, DEFAULT))
}

/// The tightest limit on this process's control group or any above it, in version 1 or 2.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<usize> {
    let groups =
        membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", group) => Some(("", group, "memory.max")),
            ("memory", group) => Some(("memory", group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = groups.flat_map(|(controller, group, file)| {
        let levels = Path::new(group.trim_start_matches('/')).ancestors();
        levels.map(move |level| mount.join(controller).join(level).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_follows_the_tightest_limit() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/memory.max", "268435456\n"),
            ("a/b/memory.max", "max\n"),
            ("roomy/memory.max", "8589934592\n"),
            ("memory/memory.limit_in_bytes", "16777216\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        for (case, membership, want) in [
            ("no control group", "", DEFAULT),
            ("no limit", "0::/\n", DEFAULT),
            ("a parent's limit", "0::/a/b\n", 128 << 20),
            ("a roomy limit", "0::/roomy\n", DEFAULT),
            ("version 1, seen from inside a container", "5:cpu:/x\n4:memory:/docker/x\n", LEAST),
        ] {
            assert_eq!(budget_under(cgroup_limit(mount.path(), membership)), want, "{case}");
        }
    }
}
