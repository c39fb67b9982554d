//! Gives a node a wall clock of its own, with libfaketime. Its monotonic clock stays true.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use holdfast_tests::faketime_library;

use super::{command, run};

#[derive(Clone)]
pub(crate) struct Clock {
    library: PathBuf,
    /// Holds the offset. The library reads it again every second.
    file: PathBuf,
}

impl Clock {
    pub(super) fn create(home: &Path) -> Result<Self> {
        let clock = Self { library: faketime_library()?, file: home.join("clock") };
        clock.set(0)?;
        Ok(clock)
    }

    /// The words that run a command on this clock.
    pub(super) fn prefix(&self) -> impl Iterator<Item = OsString> {
        let words = [
            "env".to_owned(),
            format!("LD_PRELOAD={}", self.library.display()),
            format!("FAKETIME_TIMESTAMP_FILE={}", self.file.display()),
            "FAKETIME_CACHE_DURATION=1".to_owned(),
            "FAKETIME_DONT_FAKE_MONOTONIC=1".to_owned(),
            "NO_FAKE_STAT=1".to_owned(),
        ];
        words.into_iter().map(OsString::from)
    }

    pub(crate) fn set(&self, offset_seconds: i64) -> Result<()> {
        let next = self.file.with_extension("next");
        fs::write(&next, format!("{offset_seconds:+}\n"))?;
        Ok(fs::rename(next, &self.file)?)
    }

    /// By how many seconds a process on this clock is off.
    pub(crate) fn measure(&self) -> Result<i64> {
        let theirs: i64 = run(command(self.prefix()).args(["date", "+%s"]))?.trim().parse()?;
        Ok(theirs - i64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_secs())?)
    }
}
