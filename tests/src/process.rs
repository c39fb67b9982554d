//! Child processes that never outlive their owner.

use std::{
    fs::File,
    io,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// A child that is killed when this is dropped and, on Linux, also when this process is killed.
#[derive(Debug)]
pub struct Process {
    child: Mutex<Child>,
}

impl Process {
    /// Starts `command`, with the input and output that it was given.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let program = command.get_program().to_owned();
        die_with_parent(&mut command);
        let child = spawn_from_lasting_thread(command)
            .with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { child: Mutex::new(child) })
    }

    /// Starts `command` with no input, and appends all that it prints to `log`.
    pub fn spawn_logged(mut command: Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log);
        let file = file.with_context(|| format!("cannot open {}", log.display()))?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Self::spawn(command)
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child().id()
    }

    /// How it ended, or `None` while it runs or is paused.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child().try_wait().expect("it is our child")
    }

    /// Sends a signal, unless the process has ended: its id may then be another's.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child();
        if matches!(child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) {
        let mut child = self.child();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Waits for the process to end by itself.
    pub async fn exited(&self) -> Result<ExitStatus> {
        eventually("a process ends", || async { self.exit_status().context("it still runs") }).await
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the parent-death signal can only be set between fork and exec")]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
    };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}

/// The parent-death signal fires when the spawning *thread* ends, so that thread must last.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in queue {
                let _ = reply.send(command.spawn());
            }
        });
        jobs
    });
    let (reply, spawned) = mpsc::channel();
    JOBS.send((command, reply)).expect("the spawning thread never ends");
    spawned.recv().expect("the spawning thread answers every job")
}
