//! `holdfast serve`

use std::{os::unix::process::CommandExt, process::Command, time::Duration};

use anyhow::{Error, Result};
use holdfast_node::{End, Surroundings, config::Args};
use tokio::runtime::Runtime;

use crate::{logs, output, shell::stop_signal};

/// For work on blocking threads that outlives the node.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn run(args: Args) -> Result<()> {
    let settings = args.settings().unwrap_or_else(|usage| usage.exit());
    logs::start(settings.log_format, settings.log_level);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (clients, raft) = (runtime("clients", cores)?, runtime("raft", cores.div_ceil(4))?);
    let outcome = clients.block_on(async {
        if settings.check {
            holdfast_node::check(&settings).await?;
            return output::write(settings.summary().as_bytes());
        }
        let surroundings = Surroundings::real(raft.handle().clone());
        match holdfast_node::serve(&settings, surroundings, stop_signal()?).await? {
            End::Stopped => Ok(()),
            End::NeedsRestart => Err(restart()),
        }
    });
    clients.shutdown_timeout(SHUTDOWN_TIMEOUT);
    raft.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome
}

fn runtime(name: &str, workers: usize) -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .thread_name(name)
        .worker_threads(workers)
        .max_blocking_threads(64)
        .enable_all()
        .build()
}

/// Replaces this process with a fresh start of itself, which closes the store whatever still refers to it.
fn restart() -> Error {
    let mut words = std::env::args_os();
    // After an upgrade has replaced the file, only the name that we were started by still leads anywhere.
    let name = words.next().unwrap_or_default();
    let program =
        std::env::current_exe().ok().filter(|path| path.exists()).map_or(name.clone(), Into::into);
    Error::new(Command::new(program).arg0(name).args(words).exec())
        .context("cannot restart to repair the store")
}
