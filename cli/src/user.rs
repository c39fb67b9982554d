//! `holdfast user`

use std::{io, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use holdfast_broker::{AccessKey, Secret};
use holdfast_client::proto::{self, CreateUserResponse, Grant, Quota, SetQuotaRequest, User};
use holdfast_node::{
    config::DEFAULT_DATA_DIR,
    json::{self, Right},
    parse, recovery,
};
use serde_json::json;

use crate::{
    connection::Connection,
    output::{self, row},
    shell::Confirmation,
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
    /// Create a user and print the secret. The first, who needs --admin, turns access control on
    Create {
        /// The user's access key
        user: String,
        /// Let the user administer everything
        #[arg(long)]
        admin: bool,
        /// Read the secret from standard input, rather than have the broker make one
        #[arg(long)]
        secret_stdin: bool,
    },
    /// List the users, their rights and their quotas
    List,
    /// Give a user a right
    Grant(Change),
    /// Take back a right, spelt as it was granted
    Revoke(Change),
    /// Give a user a new secret, and print it
    Rotate {
        /// The user's access key
        user: String,
        /// For how long the present secret still counts; 0s for one that has leaked
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse::duration)]
        overlap: Duration,
        /// Read the secret from standard input, rather than have the broker make one
        #[arg(long)]
        secret_stdin: bool,
    },
    /// Change what a user may use, over the whole cluster; 0 stands for no limit
    Quota(QuotaChange),
    /// Make a user an administrator with a new secret, by way of a node's files
    Recover {
        /// The user's access key; created if need be
        user: String,
        /// The directory of a node on this machine
        #[arg(long, env = "HOLDFAST_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
        data_dir: PathBuf,
    },
    /// Delete a user
    Delete {
        /// The user's access key
        user: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
struct Change {
    /// The user's access key
    user: String,
    /// What the user may do
    right: Right,
    /// The topics that it covers, where * stands for any text; needed to grant consume or administer [default: *]
    #[arg(long, value_name = "PATTERN")]
    topics: Option<String>,
    /// The groups that it covers, likewise [default: *]
    #[arg(long, value_name = "PATTERN")]
    groups: Option<String>,
}

impl Change {
    fn grant(&self) -> Grant {
        grant(
            self.right,
            self.topics.as_deref().unwrap_or("*"),
            self.groups.as_deref().unwrap_or("*"),
        )
    }

    fn leaves_a_pattern_open(&self) -> bool {
        matches!(self.right, Right::Consume | Right::Administer)
            && (self.topics.is_none() || self.groups.is_none())
    }
}

#[derive(clap::Args)]
struct QuotaChange {
    /// The user's access key
    user: String,
    /// Messages sent in a second
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    messages_per_second: Option<u64>,
    /// Bytes sent in a second
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    bytes_per_second: Option<u64>,
    /// The size of the user's messages that are kept
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    stored_bytes: Option<u64>,
    /// Open connections
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    connections: Option<u64>,
}

fn grant(right: Right, topics: &str, groups: &str) -> Grant {
    Grant { right: proto::Right::from(right).into(), topics: topics.into(), groups: groups.into() }
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        let client = connection.connect();
        let user = match verb {
            Verb::Create { user, admin, secret_stdin } => {
                let secret = secret_stdin.then(read_secret).transpose()?;
                let grants =
                    admin.then(|| grant(Right::Administer, "*", "*")).into_iter().collect();
                let created = client.await?.create_user(&user, secret.as_deref(), grants).await?;
                return show_secret(&connection, created, secret_stdin);
            }
            Verb::Rotate { user, overlap, secret_stdin } => {
                let secret = secret_stdin.then(read_secret).transpose()?;
                let rotated =
                    client.await?.rotate_secret(&user, secret.as_deref(), overlap).await?;
                return show_secret(&connection, rotated, secret_stdin);
            }
            Verb::Recover { user, data_dir } => return recover(&connection, &user, data_dir).await,
            Verb::List => {
                return connection
                    .show(client.await?.users().await?, json::Users::from, |users| list(users));
            }
            Verb::Grant(it) if it.leaves_a_pattern_open() => {
                let fault = "a grant to consume or administer needs both --topics and --groups; '*' stands for all\n";
                clap::Error::raw(ErrorKind::MissingRequiredArgument, fault).exit()
            }
            Verb::Grant(it) => client.await?.grant(&it.user, it.grant()).await?,
            Verb::Revoke(it) => client.await?.revoke(&it.user, it.grant()).await?,
            Verb::Quota(QuotaChange {
                user: access_key,
                messages_per_second,
                bytes_per_second,
                stored_bytes,
                connections,
            }) => {
                let request = SetQuotaRequest {
                    access_key,
                    messages_per_second,
                    bytes_per_second,
                    stored_bytes,
                    connections,
                };
                let user = client.await?.set_quota(request).await?;
                return connection.show(user, json::User::from, |user| quotas([user]));
            }
            Verb::Delete { user, confirmation } => {
                let client = client.await?;
                let is_last =
                    matches!(&client.users().await?[..], [only] if only.access_key == user);
                let effect = if is_last {
                    ", the last one, which turns access control off, or brings back the `admin` of --admin-secret-file"
                } else {
                    ""
                };
                confirmation.ask(&format!("delete the user {user}{effect}"))?;
                client.delete_user(&user).await?;
                return connection.done(format_args!("deleted the user {user}{effect}"));
            }
        };
        connection.show(user, json::User::from, |user| list(std::slice::from_ref(user)))
    }
}

fn show_secret(connection: &Connection, reply: CreateUserResponse, is_known: bool) -> Result<()> {
    connection.show(reply, json::NewUser::from, |CreateUserResponse { user, secret }| {
        let User { access_key, old_secret_until_ms, .. } = user.clone().unwrap_or_default();
        let secret = (!is_known).then(|| row!["secret", secret]);
        let overlap =
            old_secret_until_ms.map(|until_ms| row!["old one ends", json::time(until_ms)]);
        output::columns([row!["access key", access_key]].into_iter().chain(secret).chain(overlap))
    })
}

async fn recover(connection: &Connection, user: &str, data_dir: PathBuf) -> Result<()> {
    let secret = Secret::generate();
    let request = recovery::Request::leave(&data_dir, &AccessKey::new(user)?, &secret)?;
    let is_done = tokio::time::timeout(connection.timeout, request.taken()).await.is_ok();
    if !is_done {
        output::note(
            "no node has taken the request yet: the secret counts once this one runs and has a quorum",
        );
    }
    let as_json = |secret| json!({"access_key": user, "secret": secret, "done": is_done});
    connection.show(secret.expose(), as_json, |secret| {
        output::columns([row!["access key", user], row!["secret", secret]])
    })
}

fn read_secret() -> Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line).context("cannot read the secret, which must be UTF-8 text")?;
    let secret = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!secret.is_empty(), "standard input holds no secret");
    Ok(secret.to_owned())
}

fn list(users: &[User]) -> String {
    let mut rows = Vec::new();
    for User { access_key, grants, .. } in users {
        if grants.is_empty() {
            rows.push(row![access_key, "", "", ""]);
        }
        rows.extend(grants.iter().map(|grant| {
            let right = grant.right().as_str_name().trim_start_matches("RIGHT_").to_lowercase();
            row![access_key, right, grant.topics, grant.groups]
        }));
    }
    let rights = output::table("USER RIGHT TOPICS GROUPS", rows);
    let mut limited =
        users.iter().filter(|user| user.quota.unwrap_or_default() != Quota::default()).peekable();
    if limited.peek().is_none() { rights } else { format!("{rights}\n{}", quotas(limited)) }
}

fn quotas<'a>(users: impl IntoIterator<Item = &'a User>) -> String {
    let size = |bytes| bytesize::ByteSize(bytes).to_string();
    let rows = users.into_iter().map(|user| {
        let Quota { messages_per_second, bytes_per_second, stored_bytes, connections } =
            user.quota.unwrap_or_default();
        let set = |limit: u64| Some(limit).filter(|limit| *limit > 0);
        row![
            user.access_key,
            output::optional(set(messages_per_second)),
            output::optional(set(bytes_per_second).map(size)),
            output::optional(set(connections)),
            output::optional(set(stored_bytes).map(size)),
            size(user.stored_bytes)
        ]
    });
    output::table("USER MESSAGES/S BYTES/S CONNECTIONS MAY_STORE STORED", rows)
}
