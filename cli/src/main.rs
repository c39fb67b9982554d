//! The `holdfast` binary: a node, and the command line that talks to one. Each command prints tables for people, or
//! with `--json` the shapes of the HTTP API.

mod allocator;
mod audit;
mod backup;
mod bench;
mod clients;
mod cluster;
mod connection;
mod consume;
mod dead_letters;
mod dev;
mod export;
mod group;
mod input;
mod lease;
mod logs;
mod manual;
mod message;
mod mirror;
mod offline;
mod output;
mod pending;
mod pipe;
mod placement;
mod produce;
mod pull;
mod purge;
mod salvage;
mod serve;
mod shell;
mod standing;
mod survivors;
mod topic;
mod trace;
mod unfinished;
mod usage;
mod user;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::shell::block_on;

/// A RocketMQ-compatible message broker on a Raft log
#[derive(Parser)]
#[command(name = "holdfast", version, after_help = "Exit status: 0 done, 1 failed, 2 wrong usage.")]
enum Command {
    /// Run one node
    Serve(holdfast_node::config::Args),
    /// Run three local nodes until Ctrl-C
    Dev(dev::Args),
    /// Create, list, change, export, import, purge and delete topics
    Topic(topic::Args),
    /// Send a message, or each line of standard input
    Produce(produce::Args),
    /// Read one queue from an offset, once
    Pull(pull::Args),
    /// Print a topic's messages as they come
    Consume(consume::Args),
    /// Find and trace messages, list pending ones, recall them, and end transactions
    Message(message::Args),
    /// Manage consumer groups, their leases and their dead letters
    Group(group::Args),
    /// Show the cluster, and change its nodes and leader
    Cluster(cluster::Args),
    /// List who is connected, and close a connection
    Client(clients::Args),
    /// Show what fills the disks, by topic and by user
    Usage(usage::Args),
    /// Manage users, their rights and their quotas
    User(user::Args),
    /// List who changed what, newest first
    Audit(audit::Args),
    /// Copy a running RocketMQ or another Holdfast cluster into this one, and follow it
    Mirror(mirror::Args),
    /// Copy a live cluster's data into one file
    Backup(backup::Backup),
    /// Make the first node of a new cluster from a backup
    Restore(backup::Restore),
    /// Verify and summarise a stopped node's directory, or a backup
    Inspect(offline::Inspect),
    /// Carry on from one survivor when a majority is lost for good
    Recover(offline::Recover),
    /// Set a stopped node's store aside, so that its peers refill it
    Rejoin(offline::Rejoin),
    /// Rebuild a damaged store from what is whole in it, and say what is not
    Salvage(salvage::Args),
    /// Measure a cluster's throughput, latency and failover
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print the manual page, or write one for each command
    Man(manual::Man),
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
        Command::Client(args) => block_on(args.run()),
        Command::Usage(args) => block_on(args.run()),
        Command::User(args) => block_on(args.run()),
        Command::Audit(args) => block_on(args.run()),
        Command::Mirror(args) => block_on(args.run()),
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
    shell::exit_code(result)
}
