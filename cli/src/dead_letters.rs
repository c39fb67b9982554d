//! `holdfast group dlq`

use std::{collections::BTreeSet, num::NonZeroU32, time::Duration};

use anyhow::{Context, Result, ensure};
use holdfast_broker::limits::REPLAY_MESSAGES;
use holdfast_client::{
    Client,
    proto::{
        DropDeadLettersRequest, DropDeadLettersResponse, ReplayDeadLettersRequest,
        ReplayDeadLettersResponse,
    },
};
use holdfast_node::json;
use tokio::time::sleep;

use crate::{
    connection::Connection,
    output::{self, count, optional, row},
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
        #[command(flatten)]
        choice: Choice,
    },
    /// Give up dead letters. Until they are replayed or dropped, the default retention keeps them
    Drop {
        /// The group
        group: String,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// Only the oldest N [default: all that are there now]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Only those at these offsets, as the list shows them
    #[arg(long, value_name = "OFFSET,...", value_delimiter = ',', conflicts_with = "count")]
    offsets: Vec<u64>,
    /// Count them, and leave them there
    #[arg(long)]
    dry_run: bool,
}

impl Verb {
    pub(crate) async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        let report = |(done, verb), dry_run, letters, left| match dry_run {
            true => format!("dry run: this would {verb} {}\n", count(letters, "dead letter")),
            false => format!("{done} {}; {left} left\n", count(letters, "dead letter")),
        };
        match self {
            Self::List { group, offset, max } => {
                list(client, connection, &group, offset, max).await
            }
            Self::Replay { group, rate, choice } => connection.show(
                replay(client, &group, rate, &choice).await?,
                json::Replayed::from,
                |it| {
                    report(("replayed", "replay"), choice.dry_run, it.replayed.into(), it.remaining)
                },
            ),
            Self::Drop { group, choice, confirmation } => connection.show(
                drop(client, &group, &choice, &confirmation).await?,
                json::Dropped::from,
                |it| report(("dropped", "drop"), choice.dry_run, it.dropped, it.remaining),
            ),
        }
    }
}

/// Fails unless a dead letter waits at each of the offsets. Returns how many those are.
async fn check_chosen(client: &Client, group: &str, offsets: &[u64]) -> Result<u64> {
    let chosen = BTreeSet::from_iter(offsets);
    for &&offset in &chosen {
        let found = client.dead_letters(group, offset, 1).await?.pop().and_then(|it| it.message);
        ensure!(
            found.is_some_and(|letter| letter.offset == offset),
            "the group {group} has no dead letter at offset {offset}"
        );
    }
    Ok(chosen.len() as u64)
}

async fn drop(
    client: &Client,
    group: &str,
    choice: &Choice,
    confirmation: &Confirmation,
) -> Result<DropDeadLettersResponse> {
    check_chosen(client, group, &choice.offsets).await?;
    let (offsets, dry_run) = (choice.offsets.clone(), true);
    let mut request =
        DropDeadLettersRequest { group: group.into(), before_offset: 0, offsets, dry_run };
    let mut preview = client.drop_dead_letters(request.clone()).await?;
    // Fixed before the question, so that a letter which arrives meanwhile stays.
    let wanted = choice.count.unwrap_or(u64::MAX).min(preview.remaining);
    while choice.offsets.is_empty()
        && preview.dropped < wanted
        && let Some(next) = client.dead_letters(group, request.before_offset, 1).await?.pop()
    {
        // Letters that were chosen before have left gaps.
        request.before_offset = next.message.unwrap_or_default().offset + wanted - preview.dropped;
        preview = client.drop_dead_letters(request.clone()).await?;
    }
    if choice.dry_run || preview.dropped == 0 {
        return Ok(preview);
    }
    let letters = count(preview.dropped, "dead letter");
    confirmation.ask(&format!("drop {letters} of the group {group}"))?;
    Ok(client.drop_dead_letters(DropDeadLettersRequest { dry_run: false, ..request }).await?)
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
            let letter = it.message.as_ref()?;
            let origin = it.origin_queue.zip(it.origin_offset);
            let origin = optional(origin.map(|(queue, offset)| format!("{queue}:{offset}")));
            let given_up = json::time(letter.stored_at_ms);
            let fate = row![letter.offset, given_up, it.topic, origin, it.attempts, it.last_error];
            Some([fate, output::content_row(letter.content())].concat())
        });
        output::table("OFFSET GIVEN_UP TOPIC QUEUE:OFFSET ATTEMPTS LAST_ERROR TAG KEYS BODY", rows)
    })
}

async fn replay(
    client: &Client,
    group: &str,
    rate: Option<NonZeroU32>,
    choice: &Choice,
) -> Result<ReplayDeadLettersResponse> {
    let chosen = check_chosen(client, group, &choice.offsets).await?;
    let limit = choice.count.or((chosen > 0).then_some(chosen));
    let mut goal = limit.map_or(u32::MAX, |limit| limit.try_into().unwrap_or(u32::MAX));
    let batch =
        rate.map_or(REPLAY_MESSAGES, |rate| (rate.get() / PACED_CALLS).clamp(1, REPLAY_MESSAGES));
    let mut total = ReplayDeadLettersResponse {
        replayed: 0,
        remaining: client.group(group).await?.dead_letters,
    };
    if choice.dry_run {
        let replayed = goal.min(total.remaining.try_into().unwrap_or(u32::MAX));
        return Ok(ReplayDeadLettersResponse {
            replayed,
            remaining: total.remaining - u64::from(replayed),
        });
    }
    while total.replayed < goal {
        let pace = sleep(
            rate.map_or(Duration::ZERO, |rate| Duration::from_secs(batch.into()) / rate.get()),
        );
        let (max_messages, offsets) = (batch.min(goal - total.replayed), choice.offsets.clone());
        let request = ReplayDeadLettersRequest { group: group.into(), max_messages, offsets };
        let done = client.replay_dead_letters_with(request).await;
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
