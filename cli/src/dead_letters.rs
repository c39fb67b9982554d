//! `holdfast group dlq`

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Context, Result};
use holdfast_broker::limits::REPLAY_MESSAGES;
use holdfast_client::{
    Client,
    proto::{DropDeadLettersResponse, ReplayDeadLettersResponse},
};
use holdfast_node::json;
use tokio::time::sleep;

use crate::{
    connection::Connection,
    output::{self, count, row},
    shell::Confirmation,
};

/// A paced replay makes about this many calls a second.
const PACED_CALLS: u32 = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the dead letters that have not been replayed or dropped, oldest first
    List {
        /// The group
        group: String,
        /// Start at this offset of the dead-letter topic
        #[arg(long, default_value_t = 0)]
        offset: u64,
        /// The most dead letters to list
        #[arg(long, default_value_t = 100, value_name = "N")]
        max: usize,
    },
    /// Deliver dead letters again, to this group alone
    Replay {
        /// The group
        group: String,
        /// Replay this many a second [default: at full speed]
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
        /// Replay the oldest N [default: all that are there now]
        #[arg(long, value_name = "N")]
        count: Option<u64>,
    },
    /// Give up dead letters. Until they are replayed or dropped, the default retention keeps them
    Drop {
        /// The group
        group: String,
        /// Drop the oldest N [default: all that are there now]
        #[arg(long, value_name = "N")]
        count: Option<u64>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Verb {
    pub(crate) async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        match self {
            Self::List { group, offset, max } => {
                list(client, connection, &group, offset, max).await
            }
            Self::Replay { group, rate, count: limit } => connection.show(
                replay(client, &group, rate, limit).await?,
                json::Replayed::from,
                |done| {
                    format!(
                        "replayed {}; {} left\n",
                        count(done.replayed.into(), "dead letter"),
                        done.remaining
                    )
                },
            ),
            Self::Drop { group, count: limit, confirmation } => connection.show(
                drop(client, &group, limit, &confirmation).await?,
                json::Dropped::from,
                |done| {
                    format!(
                        "dropped {}; {} left\n",
                        count(done.dropped, "dead letter"),
                        done.remaining
                    )
                },
            ),
        }
    }
}

async fn drop(
    client: &Client,
    group: &str,
    limit: Option<u64>,
    confirmation: &Confirmation,
) -> Result<DropDeadLettersResponse> {
    let oldest = client.dead_letters(group, 0, 1).await?.pop().and_then(|letter| letter.message);
    let Some(oldest) = oldest else { return Ok(DropDeadLettersResponse::default()) };
    // Fixed before the question, so that a letter which arrives meanwhile stays.
    let present = client.group(group).await?.dead_letters;
    let letters = limit.unwrap_or(present).min(present);
    confirmation.ask(&format!("drop {} of the group {group}", count(letters, "dead letter")))?;
    Ok(client.drop_dead_letters(group, oldest.offset + letters).await?)
}

async fn list(
    client: &Client,
    connection: &Connection,
    group: &str,
    mut offset: u64,
    max: usize,
) -> Result<()> {
    let mut letters = Vec::new();
    while letters.len() < max {
        let page =
            client.dead_letters(group, offset, (max - letters.len()).min(256).try_into()?).await?;
        let Some(last) = page.last().and_then(|letter| letter.message.as_ref()) else { break };
        offset = last.offset + 1;
        letters.extend(page);
    }
    connection.show(letters, json::DeadLetters::from, |letters| {
        let rows = letters.iter().filter_map(|it| {
            Some([row![it.topic], output::message_row(it.message.as_ref()?)].concat())
        });
        output::table(&format!("TOPIC {}", output::MESSAGE_HEADER), rows)
    })
}

async fn replay(
    client: &Client,
    group: &str,
    rate: Option<NonZeroU32>,
    limit: Option<u64>,
) -> Result<ReplayDeadLettersResponse> {
    let mut goal = limit.map_or(u32::MAX, |limit| limit.try_into().unwrap_or(u32::MAX));
    let batch =
        rate.map_or(REPLAY_MESSAGES, |rate| (rate.get() / PACED_CALLS).clamp(1, REPLAY_MESSAGES));
    let mut total = ReplayDeadLettersResponse {
        replayed: 0,
        remaining: client.group(group).await?.dead_letters,
    };
    while total.replayed < goal {
        let pace = sleep(
            rate.map_or(Duration::ZERO, |rate| Duration::from_secs(batch.into()) / rate.get()),
        );
        let done = client.replay_dead_letters(group, batch.min(goal - total.replayed)).await;
        let done = done.with_context(|| {
            format!("stopped after {}", count(total.replayed.into(), "dead letter"))
        })?;
        total = ReplayDeadLettersResponse { replayed: total.replayed + done.replayed, ..done };
        // It never grows: messages that fail again would otherwise keep this going for ever.
        goal =
            goal.min(total.replayed.saturating_add(done.remaining.try_into().unwrap_or(u32::MAX)));
        if done.replayed == 0 || total.replayed >= goal {
            break;
        }
        pace.await;
    }
    Ok(total)
}
