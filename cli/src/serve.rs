//! `holdfast serve`

use std::time::Duration;

use anyhow::Result;
use holdfast_node::config::Args;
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
        holdfast_node::serve(&settings, raft.handle(), stop_signal()?).await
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
