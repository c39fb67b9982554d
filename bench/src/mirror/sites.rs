//! Gives the source and the copy half of the cores each, as two sites would have machines of their own. On shared
//! cores no copy could come near either rate, since each is measured with the other side idle.

use std::fs;

use anyhow::Result;
use rustix::{
    process::Pid,
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

pub(super) struct Cores {
    pub(super) all: CpuSet,
    pub(super) source: CpuSet,
    /// Also for the mirror and every client.
    pub(super) copy: CpuSet,
}

impl Cores {
    pub(super) fn split() -> Result<Self> {
        let all = sched_getaffinity(None)?;
        let numbers: Vec<_> = (0..CpuSet::MAX_CPU).filter(|it| all.is_set(*it)).collect();
        // A lone core belongs to both.
        let half = numbers.len().div_ceil(2);
        let [source, copy] = [&numbers[..half], &numbers[numbers.len() - half..]].map(|numbers| {
            let mut set = CpuSet::new();
            numbers.iter().for_each(|number| set.set(*number));
            set
        });
        Ok(Self { all, source, copy })
    }
}

/// It holds for the threads and children that they start later, too.
pub(super) fn confine(pids: &[u32], cores: &CpuSet) -> Result<()> {
    for pid in pids {
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let thread = Pid::from_raw(thread?.file_name().to_string_lossy().parse()?);
            // It may have ended.
            _ = sched_setaffinity(thread, cores);
        }
    }
    Ok(())
}
