//! `holdfast client`

use std::collections::BTreeSet;

use anyhow::Result;
use holdfast_client::proto::{ListClientsResponse, list_clients_response::Client};
use holdfast_node::json;

use crate::{
    connection::Connection,
    output::{self, row},
    shell::Confirmation,
};

const MOST_CLIENTS: u32 = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the connections of all nodes, the busiest first, with their rates over the last 5 to 10 s
    List {
        /// The most to list
        #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        max: u32,
    },
    /// Close a connection. Its client may connect again: to keep it out, revoke its right or set a quota
    Disconnect {
        /// The id that the list shows
        id: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        let client = connection.connect().await?;
        match verb {
            Verb::List { max } => {
                connection.show(client.clients(max).await?, json::Clients::from, list)
            }
            Verb::Disconnect { id, confirmation } => {
                let listed = client.clients(MOST_CLIENTS).await?.clients;
                let known = listed.iter().find(|it| it.id == id.trim());
                let whose = known.map(|it| format!(" ({} from {})", it.protocol, it.address));
                // One that is not listed may be too quiet for that, or gone, which the node will say.
                confirmation
                    .ask(&format!("close the connection {id}{}", whose.unwrap_or_default()))?;
                client.disconnect_client(&id).await?;
                connection.done(format_args!("closed the connection {id}"))
            }
        }
    }
}

fn list(ListClientsResponse { clients, total, silent_nodes }: &ListClientsResponse) -> String {
    let header = "ID PROTOCOL VERSION USER ADDRESS NAME REQUESTS/S SENT/S RECEIVED/S TOPICS";
    let mut text = output::table(header, clients.iter().map(cells));
    if *total > clients.len() as u64 {
        text += &format!("these are the busiest {} of {total}\n", clients.len());
    }
    text.extend(
        silent_nodes.iter().map(|node| {
            format!("warning: node {node} does not answer, so its clients are missing\n")
        }),
    );
    text
}

fn cells(it: &Client) -> Vec<String> {
    let flow = |messages: f64, bytes| match messages > 0.0 {
        true => format!("{messages} ({})", output::size(bytes)),
        false => "0".into(),
    };
    let topics: BTreeSet<_> = it.sends_to.iter().chain(&it.reads).map(String::as_str).collect();
    row![
        it.id,
        it.protocol,
        it.version,
        it.user,
        it.address,
        it.name,
        it.requests_per_second,
        flow(it.messages_sent_per_second, it.bytes_sent_per_second),
        flow(it.messages_received_per_second, it.bytes_received_per_second),
        Vec::from_iter(topics).join(",")
    ]
}
