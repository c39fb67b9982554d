//! The client commands. Each prints tables for people, or with `--json` the shapes of the HTTP API.

pub(crate) mod audit;
pub(crate) mod backup;
pub(crate) mod cluster;
mod connection;
pub(crate) mod consume;
mod dead_letters;
pub(crate) mod dev;
pub(crate) mod group;
mod input;
mod lease;
pub(crate) mod manual;
pub(crate) mod message;
pub(crate) mod offline;
pub(crate) mod output;
pub(crate) mod produce;
pub(crate) mod pull;
pub(crate) mod salvage;
pub(crate) mod topic;
pub(crate) mod user;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use holdfast_client::CancellationToken;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub(crate) use self::connection::Connection;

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
fn pointing_to_update(error: holdfast_client::Error, noun: &str) -> anyhow::Error {
    match error.code() {
        holdfast_client::Code::Conflict => {
            anyhow::anyhow!("{error}; `holdfast {noun} update` changes it")
        }
        _ => error.into(),
    }
}

/// The flag of the commands that destroy something.
#[derive(clap::Args)]
struct Confirmation {
    /// Do not ask first
    #[arg(short, long)]
    force: bool,
}

impl Confirmation {
    /// Asks leave to do `deed`. Without a terminal it fails, rather than hang a script.
    fn ask(&self, deed: &str) -> Result<()> {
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
