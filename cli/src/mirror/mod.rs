//! `holdfast mirror`

mod from;
mod run;
mod show;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use holdfast_client::{
    Client,
    proto::{ListMirrorsRequest, MirrorStatus, Mirrors, PromoteRequest},
};
use holdfast_mirror::{Mirror, Options, Plan, Selection, Source};
use holdfast_node::{json, parse};
use serde_json::json;

use self::from::{Address, From};
use crate::{
    connection::Connection,
    output::{self, count},
};

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Tell what would be copied, how large it is, and what would not carry over
    #[arg(long)]
    dry_run: bool,
    /// Stop once all is copied, rather than follow
    #[arg(long)]
    once: bool,
    /// Copy at most this many messages in a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Go on without the messages that the source has deleted or that Holdfast cannot take, and count them
    #[arg(long)]
    skip_lost: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    from: From,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Default, PartialEq, clap::Args)]
struct Choice {
    /// Only these topics and their groups, and no users. `*` stands for any text [default: all]
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    topics: Vec<String>,
    /// Leave out these topics
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    except: Vec<String>,
    /// Leave out these groups, with their retries and dead letters
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    except_groups: Vec<String>,
}

impl Choice {
    fn selection(self) -> Selection {
        let trimmed =
            |patterns: Vec<String>| patterns.iter().map(|it| it.trim().to_owned()).collect();
        Selection {
            topics: trimmed(self.topics),
            except: trimmed(self.except),
            except_groups: trimmed(self.except_groups),
            only_groups: None,
        }
    }
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show how far each mirror has come, and what still needs its source
    Status,
    /// Compare the source and the copy, message by message
    Verify(Choice),
    /// Open topics to senders, once their source is quiet and copied
    Promote(Promote),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
struct Promote {
    /// The topics
    #[arg(group = "which")]
    topics: Vec<String>,
    /// All that are mirrored
    #[arg(long, group = "which", conflicts_with = "topics")]
    all: bool,
    /// Do not look at the source, which may be lost. Without a topic, all
    #[arg(short, long, group = "which")]
    force: bool,
    /// For how long nothing may be sent to the source
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse::duration)]
    quiet_for: Duration,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, dry_run, once, rate, skip_lost: skips_lost, choice, from, mut connection } =
            self;
        // A mirror of Holdfast turns access control on here, with the source's users. Any other source's secret
        // is none of this cluster's business.
        if matches!(from.from, Some(Address::Holdfast(_)))
            && let Some(user) = from.user()?
        {
            connection.or_as(user);
        }
        let Some(verb) = verb else {
            let address = from.from.clone().context("name the source with --from")?;
            let source = from.open(address, None, &connection).await?;
            let options = Options { selection: choice.selection(), rate, skips_lost };
            return match dry_run {
                true => plan(&source, &options, &connection).await,
                false => copy(source, options, once, &connection).await,
            };
        };
        ensure!(
            !dry_run && !once && rate.is_none() && !skips_lost && choice == Choice::default(),
            "--dry-run, --once, --rate, --skip-lost and the choice of topics do not go before a subcommand"
        );
        let client = connection.connect().await?;
        let mirrors = client.list_mirrors(ListMirrorsRequest {}).await?;
        match verb {
            Verb::Status => connection.show(mirrors, json::Mirrors::from, show::status),
            Verb::Promote(promote) => promote.run(&client, mirrors, &from, &connection).await,
            Verb::Verify(choice) => {
                let source = reopen(one_of(&mirrors.mirrors, &from)?, &from, &connection).await?;
                let options = Options { selection: choice.selection(), ..Options::default() };
                let verdict = Mirror::new(source, client, options).verify().await?;
                connection.show(&verdict, |it| it, |it| show::verdict(it))?;
                ensure!(verdict.differences.is_empty(), "the copy differs from its source");
                Ok(())
            }
        }
    }
}

async fn plan(source: &Source, options: &Options, connection: &Connection) -> Result<()> {
    let target = connection.connect().await.inspect_err(|error| {
        output::note(format_args!("warning: no name was checked for being taken: {error:#}"));
    });
    let plan = Plan::of(source, target.ok().as_ref(), options).await?;
    connection.show(&plan, |it| it, |it| show::plan(it))?;
    ensure!(plan.obstacles.is_empty(), "the mirror would not start: {}", plan.obstacles.join("; "));
    Ok(())
}

async fn copy(source: Source, options: Options, once: bool, connection: &Connection) -> Result<()> {
    let client = connection.connect().await?;
    let own_name = client.cluster().await?.cluster_id.map(|id| format!("holdfast-{id}"));
    ensure!(own_name.as_ref() != Some(&source.name), "--from and --servers name the same cluster");
    let obstacles = Plan::obstacles(&source, &client, &options).await?;
    ensure!(obstacles.is_empty(), "the mirror cannot start: {}", obstacles.join("; "));
    let last = run::run(Mirror::new(source, client, options), once).await?;
    let (copied, remaining) = (last.copied, last.remaining());
    let text = |(): &()| {
        output::line(format_args!("copied {}; {remaining} to go", count(copied, "message")))
    };
    connection.show((), |()| json!({"copied": copied, "remaining": remaining}), text)
}

fn one_of<'a>(mirrors: &'a [MirrorStatus], from: &From) -> Result<&'a MirrorStatus> {
    let named: Vec<_> = mirrors
        .iter()
        .filter(|it| from.name.as_ref().is_none_or(|name| *name == it.source))
        .collect();
    match named[..] {
        [only] => Ok(only),
        [] => bail!("there is no such mirror: see `holdfast mirror status`"),
        _ => bail!(
            "there are several sources: choose with --name, as `holdfast mirror status` shows them"
        ),
    }
}

async fn reopen(status: &MirrorStatus, from: &From, connection: &Connection) -> Result<Source> {
    ensure!(
        !status.source.starts_with("import-"),
        "an import has not ended: give `topic import` the whole file again"
    );
    let address = match &from.from {
        Some(given) => given.clone(),
        None => from::address(&status.address)
            .map_err(|_| anyhow!("the source's address is not known: give --from"))?,
    };
    // A Holdfast cluster's name is its id, and another at that address must not pass for it.
    let name = Some(status.source.as_str()).filter(|it| !it.starts_with("holdfast-"));
    let source = from.open(address, name, connection).await?;
    ensure!(
        source.name == status.source,
        "{} is not the cluster that was mirrored",
        source.address
    );
    Ok(source)
}

impl Promote {
    async fn run(
        self,
        client: &Client,
        Mirrors { mut mirrors, now_ms, .. }: Mirrors,
        from: &From,
        connection: &Connection,
    ) -> Result<()> {
        if let Some(unknown) = self
            .topics
            .iter()
            .find(|topic| mirrors.iter().flat_map(|it| &it.topics).all(|it| it.topic != **topic))
        {
            bail!("topic {unknown} is not mirrored");
        }
        ensure!(!mirrors.is_empty(), "nothing is mirrored");
        mirrors.retain(|it| from.name.as_ref().is_none_or(|name| *name == it.source));
        let mut promoted = Vec::new();
        for status in &mirrors {
            let chosen = status
                .topics
                .iter()
                .filter(|it| self.topics.is_empty() || self.topics.contains(&it.topic));
            let topics: Vec<_> =
                chosen.filter(|it| it.promoted_ms.is_none()).map(|it| it.topic.clone()).collect();
            if topics.is_empty() {
                continue;
            }
            if self.force {
                for topic in &topics {
                    client.promote(PromoteRequest { topic: topic.clone() }).await?;
                }
                show::losses(status, &topics, now_ms)
                    .iter()
                    .for_each(|it| output::note(format_args!("warning: {it}")));
            } else {
                let checked = async {
                    let mut mirror = Mirror::new(
                        reopen(status, from, connection).await?,
                        client.clone(),
                        Options::default(),
                    );
                    mirror.promote(&topics, self.quiet_for).await
                };
                let warnings =
                    checked.await.context("not promoted (--force does it without the source)")?;
                warnings.iter().for_each(|it| output::note(format_args!("warning: {it}")));
            }
            promoted.extend(topics);
        }
        let text = |topics: &&Vec<String>| match topics.is_empty() {
            true => output::line("all was promoted already"),
            false => output::line(format_args!("promoted {}", topics.join(", "))),
        };
        connection.show(&promoted, |topics| json!({"promoted": topics}), text)
    }
}
