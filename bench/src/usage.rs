//! What processes and files use, as Linux reports it.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;

pub(crate) const MIB: f64 = 1024.0 * 1024.0;

/// The CPU time of these processes so far, threads that have ended included.
pub(crate) fn cpu_seconds(pids: &[u32]) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let ticks = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The name may hold spaces. User and system time are the 12th and 13th fields after it.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        times.map(|time| time.parse::<f64>().ok()).sum::<Option<f64>>()
    };
    pids.iter().filter_map(ticks).sum::<f64>() / TICKS_PER_SECOND
}

/// The resident memory of the largest of these processes.
pub(crate) fn resident_mib(pids: &[u32]) -> f64 {
    largest(pids, "VmRSS:")
}

/// The most resident memory that any of these processes has ever had.
pub(crate) fn peak_mib(pids: &[u32]) -> f64 {
    largest(pids, "VmHWM:")
}

fn largest(pids: &[u32], field: &str) -> f64 {
    let kib = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.split_once(field)?.1.split_whitespace().next()?.parse::<f64>().ok()
    };
    pids.iter().filter_map(kib).fold(0.0, f64::max) / 1024.0
}

pub(crate) fn free_disk_bytes(path: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail * disk.f_frsize)
}

/// The space under `path`. Files may vanish while they are counted.
pub(crate) fn disk_bytes(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let sizes = entries.filter_map(|entry| {
        let about = entry.metadata().ok()?;
        Some(if about.is_dir() { disk_bytes(&entry.path()) } else { about.blocks() * 512 })
    });
    sizes.sum()
}
