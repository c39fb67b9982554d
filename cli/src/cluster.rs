//! `holdfast cluster`

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_client::{Builder, proto::Cluster};
use holdfast_node::{json, parse};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    connection::Connection,
    output::{self, row},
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
    /// Show the nodes and the leader
    Status,
    /// Exit with 0 if the cluster is healthy, and else give the reasons
    Health {
        /// Wait up to this long for it to become healthy
        #[arg(long, default_value = "0", value_name = "DURATION", value_parser = parse::duration)]
        wait: Duration,
    },
    /// Add a running node. It gets a vote once it has caught up
    Add {
        /// The node's id
        id: u32,
        /// The node's peer address
        #[arg(value_name = "HOST:PORT", value_parser = parse::address)]
        peer_address: String,
    },
    /// Take a node out of the cluster
    Remove {
        /// The node's id
        id: u32,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Hand the leadership to another node
    TransferLeader {
        /// The node's id [default: the follower that is furthest ahead]
        id: Option<u32>,
    },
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
            Verb::Add { id, peer_address } => {
                connection.connect().await?.add_node(id, &peer_address).await?;
                connection
                    .done(format_args!("added node {id}, which gets a vote once it has caught up"))
            }
            Verb::Remove { id, confirmation } => {
                confirmation.ask(&format!("remove node {id} from the cluster"))?;
                connection.connect().await?.remove_node(id).await?;
                connection.done(format_args!("removed node {id}"))
            }
            Verb::TransferLeader { id } => {
                connection.connect().await?.transfer_leader(id).await?;
                connection.done("handed the leadership over")
            }
        }
    }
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
        let state = if node.reachable { "up" } else { "unreachable" };
        row![
            node.id,
            node.role,
            state,
            node.address,
            node.peer_address,
            live(node.lag),
            live(node.held_pulls),
            node.version
        ]
    });
    let nodes = output::table("NODE ROLE STATE ADDRESS PEER_ADDRESS LAG HELD_PULLS VERSION", nodes);
    let problems = labelled("problem", &cluster.problems) + &labelled("warning", &cluster.warnings);
    format!(
        "{leader} in term {}, as node {} sees it\ncluster id {}\n\n{nodes}{problems}",
        cluster.term,
        cluster.node,
        output::printable(&output::optional(cluster.cluster_id.as_ref()))
    )
}
