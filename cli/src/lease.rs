//! `holdfast group receive`, and the verbs that settle what it leased.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_client::{
    Client, Lease,
    proto::{self, Delivery},
};
use holdfast_node::{json, parse};

use crate::{
    connection::Connection,
    output::{self, row},
    pull::{BatchFlags, FilterFlags},
};

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// Lease messages once, and print them with their receipts
    Receive {
        /// The group
        group: String,
        /// The topic
        topic: String,
        #[command(flatten)]
        time: LeaseTime,
        #[command(flatten)]
        batch: BatchFlags,
        #[command(flatten)]
        filter: FilterFlags,
        /// In a FIFO group, lease several messages of an order key together, in order
        #[arg(long)]
        batch_keys: bool,
        /// What traces call this consumer
        #[arg(long, value_name = "NAME")]
        member: Option<String>,
    },
    /// Finish leased messages for good
    Ack(Receipts),
    /// Give leased messages back, for another attempt
    Nack {
        #[command(flatten)]
        receipts: Receipts,
        /// Deliver them again after this long [default: the group's retry delay]
        #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
        delay: Option<Duration>,
        /// Why, for traces and dead letters to show
        #[arg(long, value_name = "TEXT")]
        error: Option<String>,
    },
    /// Give back leased messages that were not tried, without counting an attempt
    Release {
        #[command(flatten)]
        receipts: Receipts,
        /// Deliver them again after this long
        #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parse::duration)]
        delay: Duration,
    },
    /// Keep leased messages for longer
    Extend {
        #[command(flatten)]
        receipts: Receipts,
        #[command(flatten)]
        time: LeaseTime,
    },
}

#[derive(clap::Args)]
pub(crate) struct LeaseTime {
    /// Hide the messages from the rest of the group for this long from now
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse::duration)]
    lease: Duration,
}

#[derive(clap::Args)]
pub(crate) struct Receipts {
    /// The group
    group: String,
    /// The receipts that `receive` printed
    #[arg(required = true, value_name = "RECEIPT")]
    list: Vec<String>,
}

impl Verb {
    pub(crate) async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        let results = match self {
            Self::Receive { group, topic, time, batch, filter, batch_keys, member } => {
                let receive = client
                    .receive(&group, &topic)
                    .lease(time.lease)
                    .member(member.unwrap_or_default())
                    .wait(batch.wait)
                    .max(batch.max);
                let receive = if batch_keys { receive.batch_keys() } else { receive };
                return show_leases(connection, receive.filter(filter.into()).await?);
            }
            Self::Ack(receipts) => client.ack(&receipts.group, receipts.list).await?,
            Self::Nack { receipts, delay, error } => {
                client
                    .nack_because(&receipts.group, receipts.list, delay, &error.unwrap_or_default())
                    .await?
            }
            Self::Release { receipts, delay } => {
                client.release(&receipts.group, receipts.list, delay).await?
            }
            Self::Extend { receipts, time } => {
                client.extend(&receipts.group, receipts.list, time.lease).await?
            }
        };
        show_results(connection, &results)
    }
}

fn show_leases(connection: &Connection, leases: Vec<Lease>) -> Result<()> {
    let as_json = |Lease { message, receipt, attempt, .. }| {
        Delivery { message: Some(message), receipt, attempt }.into()
    };
    connection.show(
        leases,
        |leases| json::Deliveries { messages: leases.into_iter().map(as_json).collect() },
        |leases| {
            let rows = leases.iter().map(|it| {
                [row![it.receipt, it.attempt], output::message_row(&it.message)].concat()
            });
            output::table(&format!("RECEIPT ATTEMPT {}", output::MESSAGE_HEADER), rows)
        },
    )
}

fn show_results(connection: &Connection, results: &[holdfast_client::Result<()>]) -> Result<()> {
    let as_json = |result: &holdfast_client::Result<()>| {
        let error = result.as_ref().err();
        error.map(|error| proto::Error {
            code: error.code().to_string(),
            message: error.message().into(),
        })
    };
    let shown = connection.show(
        results,
        |results| json::Settlements::from(results.iter().map(as_json).collect::<Vec<_>>()),
        |results| {
            results
                .iter()
                .map(|it| it.as_ref().map_or_else(output::line, |()| output::line("ok")))
                .collect()
        },
    );
    let refused = results.iter().filter(|result| result.is_err()).count();
    ensure!(
        refused == 0,
        "{refused} of {} refused",
        output::count(results.len() as u64, "receipt")
    );
    shown
}
