//! The `holdfast` binary: a node, and the command line that talks to one.

mod allocator;
mod bench;
mod cli;
mod json;
mod parse;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::block_on;

/// A RocketMQ-compatible message broker on a Raft log
#[derive(Parser)]
#[command(name = "holdfast", version, after_help = "Exit status: 0 done, 1 failed, 2 wrong usage.")]
enum Command {
    /// Run one node
    Serve(serve::Args),
    /// Run three local nodes until Ctrl-C
    Dev(cli::dev::Args),
    /// Create, list, change and delete topics
    Topic(cli::topic::Args),
    /// Send a message, or each line of standard input
    Produce(cli::produce::Args),
    /// Read one queue from an offset, once
    Pull(cli::pull::Args),
    /// Print a topic's messages as they come
    Consume(cli::consume::Args),
    /// Find messages, recall delayed ones, and end transactions
    Message(cli::message::Args),
    /// Manage consumer groups, their leases and their dead letters
    Group(cli::group::Args),
    /// Show the cluster, and change its nodes and leader
    Cluster(cli::cluster::Args),
    /// Manage users, their rights and their quotas
    User(cli::user::Args),
    /// List who changed what, newest first
    Audit(cli::audit::Args),
    /// Copy a live cluster's data into one file
    Backup(cli::backup::Backup),
    /// Make the first node of a new cluster from a backup
    Restore(cli::backup::Restore),
    /// Verify and summarise a stopped node's directory, or a backup
    Inspect(cli::offline::Inspect),
    /// Carry on from one survivor when a majority is lost for good
    Recover(cli::offline::Recover),
    /// Set a stopped node's store aside, so that its peers refill it
    Rejoin(cli::offline::Rejoin),
    /// Rebuild a damaged store from what is whole in it, and say what is not
    Salvage(cli::salvage::Args),
    /// Measure a cluster's throughput, latency and failover
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions(cli::manual::Completions),
    /// Print the manual page, or write one for each command
    Man(cli::manual::Man),
}

fn main() -> ExitCode {
    allocator::tune_malloc();
    let result = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Dev(args) => block_on(args.run()),
        Command::Topic(args) => block_on(args.run()),
        Command::Produce(args) => block_on(args.run()),
        Command::Pull(args) => block_on(args.run()),
        Command::Consume(args) => block_on(args.run()),
        Command::Message(args) => block_on(args.run()),
        Command::Group(args) => block_on(args.run()),
        Command::Cluster(args) => block_on(args.run()),
        Command::User(args) => block_on(args.run()),
        Command::Audit(args) => block_on(args.run()),
        Command::Backup(args) => block_on(args.run()),
        Command::Restore(args) => args.run(),
        Command::Inspect(args) => args.run(),
        Command::Recover(args) => args.run(),
        Command::Rejoin(args) => args.run(),
        Command::Salvage(args) => args.run(),
        Command::Bench(args) => block_on(args.run()),
        Command::Completions(args) => args.run(Command::command()),
        Command::Man(args) => args.run(Command::command()),
    };
    cli::exit_code(result)
}
