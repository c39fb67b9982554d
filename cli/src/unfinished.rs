//! `holdfast group leases` and `holdfast group skip`

use anyhow::{Result, bail};
use holdfast_client::{
    Client,
    proto::{ListLeasesRequest, ListLeasesResponse, SkipMessageRequest},
};
use holdfast_node::json;

use crate::{
    connection::Connection,
    output::{self, row},
    pending::Paging,
    shell::Confirmation,
    standing,
};

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the messages that are leased or wait for a retry
    Leases {
        /// The group
        group: String,
        /// Only those of this topic
        topic: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Give up one message that the group has taken, or the next one of a queue
    Skip(Skip),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(crate) struct Skip {
    /// The group
    group: String,
    /// The topic
    topic: String,
    /// The message's id
    #[arg(long, group = "which")]
    id: Option<String>,
    /// The message's offset
    #[arg(long, group = "which", requires = "queue")]
    offset: Option<u64>,
    /// Its queue
    #[arg(long, conflicts_with = "id")]
    queue: Option<u32>,
    /// Keep it among the group's dead letters, from where it can be replayed
    #[arg(long)]
    dead_letter: bool,
    /// Show where it stands, and leave it there
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Verb {
    pub(crate) async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        let (group, topic, paging) = match self {
            Self::Skip(skip) => return skip.run(client, connection).await,
            Self::Leases { group, topic, paging } => (group, topic, paging),
        };
        let page = async |after, max_messages| {
            let (group, topic) = (group.clone(), topic.clone());
            let page =
                client.leases(ListLeasesRequest { group, topic, after, max_messages }).await?;
            Ok((page.leases, page.next))
        };
        let (leases, next) = paging.gather(page).await?;
        connection.show(ListLeasesResponse { leases, next }, json::Leases::from, |page| {
            let rows = page.leases.iter().filter_map(|it| {
                let stored = it.message.as_ref()?;
                let place =
                    row![it.topic, stored.queue, stored.offset, stored.content().id, it.behind];
                Some([place, standing::cells(it.standing.as_ref())].concat())
            });
            output::table(&format!("TOPIC QUEUE OFFSET ID BEHIND {}", standing::HEADER), rows)
        })
    }
}

impl Skip {
    async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        let Self { group, topic, id, offset, queue, dead_letter, dry_run, confirmation } = self;
        let (queue, offset) = match id {
            None => (queue.unwrap_or_default(), offset.unwrap_or_default()),
            Some(id) => match &client.find_by_id(&topic, &id, 2).await?[..] {
                [only] => (only.queue, only.offset),
                [] => bail!("no such message is stored in {topic}"),
                _ => bail!("several messages have that id: choose with --queue and --offset"),
            },
        };
        let which = format!("offset {offset} of queue {queue} in {topic}");
        let [deed, done] = match dead_letter {
            true => ["make", "made"]
                .map(|verb| format!("{verb} {which} a dead letter of the group {group}")),
            false => {
                ["skip", "skipped"].map(|verb| format!("{verb} {which} for the group {group}"))
            }
        };
        let request =
            SkipMessageRequest { group, topic, queue, offset, dead_letter, dry_run: true };
        let mut stood = client.skip_message(request.clone()).await?;
        if !dry_run {
            let attempts = output::count(stood.attempts.into(), "attempt");
            confirmation.ask(&format!("{deed} ({}, {attempts})", standing::state(&stood)))?;
            stood = client.skip_message(SkipMessageRequest { dry_run, ..request }).await?;
        }
        connection.show(stood, json::Standing::from, |stood| match dry_run {
            true => {
                output::columns(standing::lines(stood))
                    + &output::line(format_args!("dry run: this would {deed}"))
            }
            false => output::line(done),
        })
    }
}
