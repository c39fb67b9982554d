//! Slows or fails a running node's fsyncs, with strace's fault injection. The binary is the one that ships.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_tests::{Process, eventually};
use rustix::process::Signal;

use super::command;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tampering {
    /// The wait comes first, so nothing is on disk until it is over.
    Delay(Duration),
    /// The call does nothing, and returns EIO.
    Fail,
}

pub(crate) struct Tracer {
    strace: Process,
    log: PathBuf,
}

impl Tracer {
    pub(crate) async fn attach(pid: u32, tampering: Tampering, scratch: &Path) -> Result<Self> {
        let injection = match tampering {
            Tampering::Delay(delay) => format!("delay_enter={}ms", delay.as_millis()),
            Tampering::Fail => "error=EIO".to_owned(),
        };
        let words = format!(
            "strace -f -p {pid} -e signal=none -e trace=fsync,fdatasync -e inject=fsync,fdatasync:{injection}"
        );
        let log = scratch.join(format!("strace-{pid}.log"));
        fs::write(&log, "")?;
        let tracer = Self { strace: Process::spawn_logged(command(words.split(' ')), &log)?, log };
        eventually("strace attaches", || async {
            ensure!(
                tracer.output()?.contains("attached") || tracer.strace.exit_status().is_some(),
                "it has not"
            );
            Ok(())
        })
        .await?;
        Ok(tracer)
    }

    /// How many calls it has tampered with.
    pub(crate) fn calls(&self) -> Result<usize> {
        Ok(self.output()?.matches("sync(").count())
    }

    /// Lets the node go, and returns [`calls`](Self::calls).
    pub(crate) async fn detach(self) -> Result<usize> {
        self.strace.signal(Signal::TERM);
        self.strace.exited().await?;
        self.calls()
    }

    fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }
}
