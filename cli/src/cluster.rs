//! `holdfast cluster`

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_client::{Builder, proto::Cluster};
use holdfast_node::{config, json, parse};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    connection::Connection,
    output::{self, row},
    placement,
    shell::Confirmation,
};

const HEALTH_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the nodes, the shards, and the replicas that are moving
    Status,
    /// Exit with 0 if the cluster is healthy, and else give the reasons
    Health {
        /// Wait up to this long for it to become healthy
        #[arg(long, default_value = "0", value_name = "DURATION", value_parser = parse::duration)]
        wait: Duration,
    },
    /// Raise the number of shards, or change that of their copies
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Update {
        /// How many shards. The number can grow, never shrink
        #[arg(long, group = "change", value_name = "N", allow_negative_numbers = true)]
        shards: Option<u32>,
        /// The copies of each shard. `auto` is 3 below five nodes, and 5 from then on
        #[arg(long, group = "change", value_name = "N", allow_negative_numbers = true, value_parser = replicas)]
        replicas: Option<u32>,
    },
    /// Add a running node, which then fills by itself. For a node that is draining, call that off
    Add {
        /// The node's id
        id: u32,
        /// The node's peer address
        #[arg(value_name = "HOST:PORT", value_parser = parse::address)]
        peer_address: String,
    },
    /// Move a node's replicas to other nodes, and take it out of the cluster
    Remove {
        /// The node's id
        id: u32,
        /// Do not wait for the replicas to move. The cluster removes the node when they have
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Hand over all that a node leads. It is given no more for five minutes, or until it has restarted
    TransferLeader {
        /// The node that gets all that it has a replica of [default: the leaderships are spread]
        id: Option<u32>,
        /// The node that gives them up [default: the leader of the metadata group]
        #[arg(long, value_name = "ID")]
        from: Option<u32>,
    },
}

fn replicas(text: &str) -> Result<u32, String> {
    match text.trim().eq_ignore_ascii_case("auto") {
        true => Ok(0),
        false => config::replicas(text).map(u32::from).map_err(|fault| fault + ", or auto"),
    }
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        match verb {
            Verb::Status => connection.show(
                connection.connect().await?.cluster().await?,
                json::Cluster::from,
                describe,
            ),
            Verb::Health { wait } => health(&connection, wait).await,
            Verb::Update { shards, replicas } => connection.show(
                connection.connect().await?.update_cluster(shards, replicas).await?,
                json::Cluster::from,
                |cluster| {
                    output::line(format_args!("the cluster has {}", placement::plan(cluster)))
                },
            ),
            Verb::Add { id, peer_address } => {
                let client = connection.connect().await?;
                client.add_node(id, &peer_address).await?;
                // The node is in, whether or not there is advice to give.
                let advice = client.cluster().await.ok().and_then(|it| placement::advice(&it));
                advice.into_iter().for_each(output::note);
                connection.done(format_args!("added node {id}, which now fills by itself"))
            }
            Verb::Remove { id, no_wait, confirmation } => {
                confirmation.ask(&format!("remove node {id} from the cluster"))?;
                remove(&connection, id, no_wait).await
            }
            Verb::TransferLeader { id, from } => {
                connection.connect().await?.transfer_leaderships(from, id).await?;
                connection.done("handed the leadership over")
            }
        }
    }
}

async fn remove(connection: &Connection, id: u32, no_wait: bool) -> Result<()> {
    let client = connection.connect().await?;
    let mut draining = client.drain_node(id).await?;
    if draining && !no_wait {
        let mut shown = String::new();
        let show = |cluster: &Cluster| {
            let progress = placement::drain(cluster, id) + &labelled("problem", &cluster.problems);
            if progress != shown {
                output::note(&progress);
                shown = progress;
            }
        };
        client.await_removal(id, show).await?;
        draining = false;
    }
    let said = match draining {
        true => format!("node {id} is draining, and is removed once its replicas have moved"),
        false => format!("removed node {id}"),
    };
    connection.show((), |()| json!({ "draining": draining }), |()| output::line(said))
}

async fn health(connection: &Connection, wait: Duration) -> Result<()> {
    let Health { problems, warnings, refused } = await_health(connection.builder()?, wait).await;
    let healthy = problems.is_empty();
    let shown = connection.show(
        (),
        |()| json!({ "healthy": healthy, "problems": problems, "warnings": warnings }),
        |()| {
            let verdict = if healthy {
                output::line("healthy")
            } else {
                problems.iter().map(output::line).collect()
            };
            verdict + &labelled("warning", &warnings)
        },
    );
    // The exit status is the answer, whether or not anyone reads the output.
    ensure!(!refused, "the cluster would not tell its health");
    ensure!(healthy, "the cluster is not healthy");
    shown
}

fn labelled(label: &str, sentences: &[String]) -> String {
    sentences.iter().map(|it| output::line(format_args!("{label}: {it}"))).collect()
}

pub(crate) struct Health {
    pub(crate) problems: Vec<String>,
    warnings: Vec<String>,
    refused: bool,
}

/// Waits until the cluster has no problems, or for `wait`.
pub(crate) async fn await_health(client: Builder, wait: Duration) -> Health {
    let start = Instant::now();
    loop {
        let status = async { client.clone().connect().await?.cluster().await }.await;
        // Waiting does not mend a refusal, such as that of the credentials.
        let refused = status.as_ref().is_err_and(|error| !error.is_transient());
        let health = match status {
            Ok(Cluster { problems, warnings, .. }) => Health { problems, warnings, refused },
            Err(error) => {
                Health { problems: vec![error.to_string()], warnings: Vec::new(), refused }
            }
        };
        if health.problems.is_empty() || refused || start.elapsed() >= wait {
            return health;
        }
        sleep(HEALTH_POLL).await;
    }
}

fn describe(cluster: &Cluster) -> String {
    let leader = cluster.leader.map_or("no leader".into(), |id| format!("node {id} leads"));
    let nodes = cluster.nodes.iter().map(|node| {
        let live = |value: u64| output::optional(node.reachable.then_some(value));
        let state = match (node.reachable, node.draining) {
            (true, false) => "up",
            (true, true) => "draining",
            (false, false) => "unreachable",
            (false, true) => "unreachable,draining",
        };
        let leads = cluster.shards.iter().filter(|shard| shard.leader == Some(node.id));
        row![
            node.id,
            node.role,
            state,
            node.address,
            node.peer_address,
            node.zone,
            placement::held_by(cluster, node.id).count(),
            leads.count(),
            live(node.lag),
            live(node.held_pulls),
            node.version
        ]
    });
    let nodes = output::table(
        "NODE ROLE STATE ADDRESS PEER_ADDRESS ZONE REPLICAS LEADS LAG HELD_PULLS VERSION",
        nodes,
    );
    let problems = labelled("problem", &cluster.problems) + &labelled("warning", &cluster.warnings);
    format!(
        "{leader} in term {}, as node {} sees it\ncluster id {}\n{}\n\n{nodes}\n{}{problems}",
        cluster.term,
        cluster.node,
        output::printable(&output::optional(cluster.cluster_id.as_ref())),
        placement::plan(cluster),
        placement::table(cluster)
    )
}
