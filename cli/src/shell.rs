//! How a command meets its process and its terminal: the runtime, signals, questions and the exit code.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use holdfast_client::{CancellationToken, Code};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::output;

/// Runs a client command, with the client's warnings on standard error.
pub(crate) fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new("holdfast_client=warn"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    log.with_ansi(io::stderr().is_terminal()).with_target(false).init();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // A name look-up that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// Reports how a command ended. A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn exit_code(result: Result<()>) -> ExitCode {
    match result {
        Err(error) if !error.is::<output::Closed>() => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A token that Ctrl-C or SIGTERM cancels. The same signal again ends the process at once. One of each
/// does not: that is what a node gets from Ctrl-C on `holdfast dev`, first from the terminal and then from `dev`.
pub(crate) fn stop_signal() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        let (mut interrupts, mut terminations) = (0, 0);
        while interrupts < 2 && terminations < 2 {
            tokio::select! {
                _ = interrupt.recv() => interrupts += 1,
                _ = terminate.recv() => terminations += 1,
            }
            stop.cancel();
        }
        std::process::exit(1);
    });
    Ok(token)
}

/// Adds to the refusal of a `create` what to do about it.
pub(crate) fn pointing_to_update(error: holdfast_client::Error, noun: &str) -> anyhow::Error {
    match error.code() {
        Code::Conflict => {
            anyhow::anyhow!("{error}; `holdfast {noun} update` changes it")
        }
        _ => error.into(),
    }
}

/// What a command would destroy, or `None` if a shard that could tell is out of reach. That must not keep it from running.
pub(crate) fn if_countable<T>(count: holdfast_client::Result<T>) -> Result<Option<T>> {
    match count {
        Err(error) if error.code() == Code::Unavailable => Ok(None),
        count => Ok(Some(count?)),
    }
}

/// The flag of the commands that destroy something.
#[derive(clap::Args)]
pub(crate) struct Confirmation {
    /// Do not ask first
    #[arg(short, long)]
    pub(crate) force: bool,
}

impl Confirmation {
    /// Whether somebody would be asked.
    pub(crate) fn can_ask(&self) -> bool {
        !self.force && io::stdin().is_terminal()
    }

    /// Asks leave to do `deed`. Without a terminal it fails, rather than hang a script.
    pub(crate) fn ask(&self, deed: &str) -> Result<()> {
        if self.force {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal(),
            "this would {deed}, and there is no terminal to ask: add --force"
        );
        write!(io::stderr(), "Really {}? [y/N] ", output::printable(deed))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(
            matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
            "nothing was changed"
        );
        Ok(())
    }
}
