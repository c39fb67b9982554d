//! A real limit on a node's memory, as a container has.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

const MOUNT: &str = "/sys/fs/cgroup";

/// A control group, which is removed when this is dropped. Its processes must have ended by then.
pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    pub(super) fn new(name: &str, limit_bytes: usize) -> Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let own = |controller| {
            let path = membership.lines().find_map(|line| line.split_once(controller))?.1;
            Some(Path::new(path.trim_start_matches('/')))
        };
        let (parent, [limit, swap], no_swap) = match own(":memory:") {
            Some(own) => {
                let files = ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"];
                (Path::new(MOUNT).join("memory").join(own), files, limit_bytes)
            }
            // In version 2, a group that has processes cannot have limited groups within it.
            None => {
                let own = own("0::").context("this process is in no control group")?;
                let parent = Path::new(MOUNT).join(own.parent().unwrap_or(own));
                (parent, ["memory.max", "memory.swap.max"], 0)
            }
        };
        let path = parent.join(format!("holdfast-bench-{}-{name}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        let group = Self(path);
        fs::write(group.0.join(limit), limit_bytes.to_string())?;
        if group.0.join(swap).exists() {
            fs::write(group.0.join(swap), no_swap.to_string())?;
        }
        Ok(group)
    }

    /// Words that run the command after them in this group.
    pub(super) fn prefix(&self) -> Vec<OsString> {
        let script = r#"echo $$ >"$0/cgroup.procs" && exec "$@""#;
        vec!["sh".into(), "-c".into(), script.into(), self.0.clone().into()]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}
