//! `holdfast group`

use anyhow::Result;
use holdfast_client::{
    Client, Position,
    proto::{Group, GroupInfo, GroupTopic, PutGroupRequest, SeekRequest, Unfinished},
};
use holdfast_node::{json, parse};

use crate::{
    connection::Connection,
    dead_letters, lease,
    output::{self, optional, row},
    shell::{Confirmation, if_countable, pointing_to_update},
    standing, unfinished,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a group. Safe to repeat, changes no group that exists, and is needed only for settings other than the defaults
    Create(Settings),
    /// List the groups
    List,
    /// Show a group's settings, members and lag, and its oldest unfinished message in each topic
    Info {
        /// The group
        group: String,
    },
    /// Change the settings that are given
    Update(Settings),
    /// Have the group's consumers wait, as if there were no messages. They keep what they have
    Pause {
        /// The group
        group: String,
    },
    /// Let a paused group go on
    Resume {
        /// The group
        group: String,
    },
    /// Move a group in a topic. It forgets its leases and waiting retries in the queues that move, if those still have the messages
    Seek(Seek),
    /// Delete a group, with its offsets and leases
    Delete {
        /// The group
        group: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    #[command(flatten)]
    Lease(lease::Verb),
    #[command(flatten)]
    Unfinished(unfinished::Verb),
    /// List, replay and drop dead letters
    #[command(subcommand)]
    Dlq(dead_letters::Verb),
}

#[derive(clap::Args)]
struct Settings {
    /// The group
    group: String,
    /// Lease the messages of one order key one at a time, in order
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    fifo: Option<bool>,
    /// How often a message is tried before it becomes a dead letter [at creation: 17]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_attempts: Option<u32>,
    /// The wait after the first failure, the second, and so on. The last one repeats
    #[arg(long, value_name = "DURATION,...", value_delimiter = ',', value_parser = parse::millis)]
    retry_delays: Vec<u64>,
    /// The most messages that the group gets in a second; 0 for no limit [at creation: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_rate: Option<u64>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
struct Seek {
    /// The group
    group: String,
    /// The topic
    topic: String,
    /// Move to earliest, latest or a time
    #[arg(long, group = "target", value_name = "POSITION", value_parser = parse::position)]
    to: Option<Position>,
    /// Move to this offset
    #[arg(long, group = "target", allow_negative_numbers = true)]
    offset: Option<u64>,
    /// Move in this queue alone
    #[arg(long)]
    queue: Option<u32>,
    /// Show the moves without making them
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        let client = connection.connect().await?;
        match verb {
            Verb::Create(settings) => {
                let created = client
                    .put_group(PutGroupRequest { create_only: true, ..settings.into() })
                    .await;
                show(&connection, created.map_err(|error| pointing_to_update(error, "group"))?)
            }
            Verb::Update(settings) => {
                let request = PutGroupRequest { must_exist: true, ..settings.into() };
                show(&connection, client.put_group(request).await?)
            }
            Verb::Pause { group } => show(&connection, client.set_paused(&group, true).await?),
            Verb::Resume { group } => show(&connection, client.set_paused(&group, false).await?),
            Verb::Unfinished(verb) => verb.run(&client, &connection).await,
            Verb::List => {
                connection.show(client.groups().await?, json::Groups::from, |groups| list(groups))
            }
            Verb::Info { group } => {
                connection.show(client.group(&group).await?, json::GroupInfo::from, describe)
            }
            Verb::Seek(seek) => seek.run(&client, &connection).await,
            Verb::Delete { group, confirmation } => {
                let unacked = if_countable(client.group(&group).await)?
                    .map_or("unacked messages".into(), |it| {
                        output::count(unacked(&it), "unacked message")
                    });
                confirmation
                    .ask(&format!("delete the group {group}, its offsets and its {unacked}"))?;
                client.delete_group(&group).await?;
                connection.done(format_args!("deleted the group {group}"))
            }
            Verb::Lease(verb) => verb.run(&client, &connection).await,
            Verb::Dlq(verb) => verb.run(&client, &connection).await,
        }
    }
}

impl From<Settings> for PutGroupRequest {
    fn from(
        Settings { group: name, fifo, max_attempts, retry_delays, max_rate }: Settings,
    ) -> Self {
        Self {
            name,
            fifo,
            max_attempts,
            retry_delays_ms: retry_delays,
            max_rate,
            ..Self::default()
        }
    }
}

fn show(connection: &Connection, group: Group) -> Result<()> {
    connection.show(group, json::Group::from, |group| output::columns(settings(group)))
}

impl Seek {
    async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        let Self { group, topic, to, offset, queue, dry_run, confirmation } = self;
        let position = to.or(offset.map(Position::offset));
        let request = SeekRequest { group, topic, queue, position, dry_run, strict: true };
        if !dry_run && confirmation.can_ask() {
            let plan =
                client.seek_counting(SeekRequest { dry_run: true, ..request.clone() }).await?;
            let passed =
                plan.moves.iter().map(|it| it.after.saturating_sub(it.before.unwrap_or(it.after)));
            let given_up = passed.sum::<u64>() + plan.forgotten;
            if given_up > 0 {
                let messages = output::count(given_up, "unfinished message");
                confirmation.ask(&format!(
                    "have the group {} pass over or forget {messages}",
                    request.group
                ))?;
            }
        }
        connection.show(client.seek_counting(request).await?, json::Sought::from, |sought| {
            let rows = sought.moves.iter().map(|it| row![it.queue, optional(it.before), it.after]);
            let mut text = output::table("QUEUE BEFORE AFTER", rows);
            if sought.forgotten > 0 {
                let verb = if dry_run { "would forget" } else { "forgot" };
                let messages = output::count(sought.forgotten, "unacked message");
                text +=
                    &format!("the group {verb} {messages}: leases, waiting retries and replays\n");
            }
            if sought.kept > 0 {
                let messages = output::count(sought.kept, "unacked message");
                text += &format!("the group keeps {messages} that the queues no longer have\n");
            }
            text + if dry_run { "dry run: nothing was moved\n" } else { "" }
        })
    }
}

fn settings(group: &Group) -> [Vec<String>; 6] {
    let delays: Vec<_> = group.retry_delays_ms.iter().copied().map(output::duration).collect();
    [
        row!["group", group.name],
        row!["paused", group.paused],
        row!["fifo", group.fifo],
        row!["max attempts", group.max_attempts],
        row!["retry delays", delays.join(",")],
        row![
            "max rate",
            if group.max_rate == 0 { "no limit".into() } else { format!("{}/s", group.max_rate) }
        ],
    ]
}

fn unacked(info: &GroupInfo) -> u64 {
    info.topics.iter().map(|topic| topic.unacked).sum()
}

fn list(groups: &[GroupInfo]) -> String {
    let rows = groups.iter().map(|info| {
        let name = optional(info.group.as_ref().map(|group| &group.name));
        let topics: Vec<_> = info.topics.iter().map(|topic| topic.topic.as_str()).collect();
        let progress = match info.unavailable {
            true => row!["unavailable", "", "", "", "", ""],
            false => row![
                info.lag(),
                unacked(info),
                info.dead_letters,
                info.missed,
                topics.join(","),
                info.lag_ms() / 1000
            ],
        };
        let paused = info.group.as_ref().is_some_and(|group| group.paused);
        [row![name, info.members.len()], progress, row![paused]].concat()
    });
    output::table("GROUP MEMBERS LAG UNACKED DEAD_LETTERS MISSED TOPICS LAG_SECONDS PAUSED", rows)
}

fn describe(info: &GroupInfo) -> String {
    let totals = [
        row!["lag", info.lag()],
        row!["lag seconds", info.lag_ms() / 1000],
        row!["unacked", unacked(info)],
        row!["dead letters", info.dead_letters],
        row!["missed", info.missed],
    ];
    let mut parts = vec![output::columns(info.group.iter().flat_map(settings).chain(totals))];
    if !info.members.is_empty() {
        let members =
            info.members.iter().map(|it| row![it.id, it.protocol, it.address, it.topics.join(",")]);
        parts.push(output::table("MEMBER PROTOCOL ADDRESS TOPICS", members));
    }
    let is_fifo = info.group.as_ref().is_some_and(|it| it.fifo);
    parts.extend(info.topics.iter().map(|topic| describe_topic(topic, is_fifo)));
    if !info.refusals.is_empty() {
        let refusals = info.refusals.iter().map(|it| row![json::time(it.at_ms), it.reason]);
        parts.push(output::table("REFUSED REASON", refusals));
    }
    parts.join("\n")
}

fn describe_topic(
    GroupTopic { topic, queues, filters, missed, holds_back, lag_ms, oldest, .. }: &GroupTopic,
    is_fifo: bool,
) -> String {
    let rows = queues.iter().map(|it| {
        row![
            topic,
            it.queue,
            optional(it.offset),
            it.max_offset,
            it.lag,
            optional(it.owner.as_ref())
        ]
    });
    let mut text = output::table("TOPIC QUEUE OFFSET MAX_OFFSET LAG OWNER", rows);
    text.extend(filters.iter().map(|filter| output::line(format_args!("filter: {filter}"))));
    if filters.len() > 1 {
        text += "warning: the filters differ, so a message that only some of them match may be skipped\n";
    }
    if let Some(Unfinished { id, queue, offset, stored_at_ms, standing, behind }) = oldest {
        let place = [
            row!["oldest unfinished", format!("{id} (queue {queue}, offset {offset})")],
            row!["stored", format!("{} ({} ago)", json::time(*stored_at_ms), output::age(*lag_ms))],
        ];
        let lines = place.into_iter().chain(standing.iter().flat_map(standing::lines));
        // Which of the rest have its order key shows only once a receive has come to them.
        let unseen = queues.iter().find(|it| it.queue == *queue);
        let unseen =
            unseen.map_or(0, |it| it.max_offset.saturating_sub(it.offset.unwrap_or_default()));
        let is_leased = standing.as_ref().is_some_and(|it| it.attempts > 0);
        let behind = match is_fifo && is_leased && unseen > 0 {
            true => format!("{behind}, and up to {unseen} that no receive has come to"),
            false => behind.to_string(),
        };
        text += &output::columns(lines.chain([row!["waiting behind it", behind]]));
    }
    if *missed > 0 {
        text +=
            &format!("warning: retention deleted {} unread\n", output::count(*missed, "message"));
    }
    if *holds_back {
        text += "warning: the topic keeps messages past their 72 hours for this group\n";
    }
    text
}
