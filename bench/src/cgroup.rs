//! Real limits on a node's memory or CPU, as a container has.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

const MOUNT: &str = "/sys/fs/cgroup";
/// Short, so that a node which has used up its share is not taken for frozen.
const CPU_PERIOD_US: u32 = 20_000;

/// A control group, which is removed when this is dropped. Its processes must have ended by then.
pub(crate) struct Cgroup {
    path: PathBuf,
    is_version_1: bool,
}

impl Cgroup {
    pub(crate) fn with_memory(name: &str, limit_bytes: usize) -> Result<Self> {
        let group = Self::new("memory", name)?;
        let ([limit, swap], no_swap) = match group.is_version_1 {
            true => (["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"], limit_bytes),
            false => (["memory.max", "memory.swap.max"], 0),
        };
        group.set(limit, limit_bytes)?;
        if group.path.join(swap).exists() {
            group.set(swap, no_swap)?;
        }
        Ok(group)
    }

    pub(crate) fn with_cpu(name: &str, percent_of_a_core: u32) -> Result<Self> {
        let (group, quota_us) = (Self::new("cpu", name)?, CPU_PERIOD_US / 100 * percent_of_a_core);
        if group.is_version_1 {
            group.set("cpu.cfs_period_us", CPU_PERIOD_US)?;
            group.set("cpu.cfs_quota_us", quota_us)?;
        } else {
            group.set("cpu.max", format!("{quota_us} {CPU_PERIOD_US}"))?;
        }
        Ok(group)
    }

    fn new(controller: &str, name: &str) -> Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let own = |wanted: &str| {
            membership.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers
                    .split(',')
                    .any(|it| it == wanted)
                    .then(|| Path::new(path.trim_start_matches('/')))
            })
        };
        let parent = match own(controller) {
            Some(own) => Path::new(MOUNT).join(controller).join(own),
            // In version 2, a group that has processes cannot have limited groups within it.
            None => {
                let own = own("").context("this process is in no control group")?;
                Path::new(MOUNT).join(own.parent().unwrap_or(own))
            }
        };
        let path = parent.join(format!("holdfast-bench-{}-{name}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self { path, is_version_1: own(controller).is_some() })
    }

    fn set(&self, file: &str, value: impl ToString) -> Result<()> {
        fs::write(self.path.join(file), value.to_string())
            .with_context(|| format!("cannot set {file}"))
    }

    /// Moves a running process into this group.
    pub(crate) fn take(&self, pid: u32) -> Result<()> {
        self.set("cgroup.procs", pid)
    }

    /// Words that run the command after them in this group.
    pub(crate) fn prefix(&self) -> Vec<OsString> {
        let script = r#"echo $$ >"$0/cgroup.procs" && exec "$@""#;
        vec!["sh".into(), "-c".into(), script.into(), self.path.clone().into()]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.path) {
            eprintln!("cannot remove {}: {error}", self.path.display());
        }
    }
}
