//! What processes and files use, as Linux reports it.

use std::{fs, os::unix::fs::MetadataExt, path::Path, time::Duration};

use anyhow::Result;
use rustix::fs::Advice;
use tokio::time::sleep;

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

/// The share of a core that one of these processes uses while nothing is asked of it.
pub(crate) async fn idle_cpu_percent(pids: &[u32]) -> f64 {
    const SECONDS: f64 = 3.0;
    let before = cpu_seconds(pids);
    sleep(Duration::from_secs_f64(SECONDS)).await;
    (cpu_seconds(pids) - before) * 100.0 / SECONDS / pids.len() as f64
}

/// The resident memory of the largest of these processes.
pub(crate) fn resident_mib(pids: &[u32]) -> f64 {
    largest(pids, "VmRSS:")
}

/// The most resident memory that any of these processes has ever had.
pub(crate) fn peak_mib(pids: &[u32]) -> f64 {
    largest(pids, "VmHWM:")
}

fn largest(pids: &[u32], name: &str) -> f64 {
    pids.iter().filter_map(|pid| field(*pid, "status", name)).fold(0.0, f64::max) / 1024.0
}

fn field(pid: u32, file: &str, name: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.split_once(name)?.1.split_whitespace().next()?.parse().ok()
}

/// What these processes have sent to the disk so far.
pub(crate) fn written_bytes(pids: &[u32]) -> f64 {
    pids.iter().filter_map(|pid| field(*pid, "io", "\nwrite_bytes:")).sum()
}

/// Has the next read of any file under `path` go to the disk.
pub(crate) fn drop_from_cache(path: &Path) -> Result<()> {
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_dir() {
            drop_from_cache(&path)?;
        } else if let Ok(file) = fs::File::open(path) {
            file.sync_data()?;
            rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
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
