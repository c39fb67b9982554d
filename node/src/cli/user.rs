//! `holdfast user`

use std::io;

use anyhow::{Result, ensure};
use holdfast_client::proto::{self, CreateUserResponse, Grant, User};
use serde_json::json;

use super::{
    Confirmation, Connection,
    output::{self, row},
};
use crate::json::{self, Right};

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
    /// List the users and their rights
    List,
    /// Give a user a right
    Grant(Change),
    /// Take back a right, spelt as it was granted
    Revoke(Change),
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
    /// The topics that it covers, where * stands for any text
    #[arg(long, default_value = "*", value_name = "PATTERN")]
    topics: String,
    /// The groups that it covers, where * stands for any text
    #[arg(long, default_value = "*", value_name = "PATTERN")]
    groups: String,
}

fn grant(right: Right, topics: &str, groups: &str) -> Grant {
    Grant { right: proto::Right::from(right).into(), topics: topics.into(), groups: groups.into() }
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        let client = connection.connect().await?;
        let user = match verb {
            Verb::Create { user, admin, secret_stdin } => {
                let secret = secret_stdin.then(read_secret).transpose()?;
                let grants =
                    admin.then(|| grant(Right::Administer, "*", "*")).into_iter().collect();
                let created = client.create_user(&user, secret.as_deref(), grants).await?;
                return connection.show(
                    created,
                    json::NewUser::from,
                    |CreateUserResponse { secret, .. }| {
                        let shown = (!secret_stdin).then(|| row!["secret", secret]);
                        output::columns([row!["access key", user]].into_iter().chain(shown))
                    },
                );
            }
            Verb::List => {
                let as_json = |users| json!({ "users": json::each::<_, json::User>(users) });
                return connection.show(client.users().await?, as_json, |users| list(users));
            }
            Verb::Grant(it) => {
                client.grant(&it.user, grant(it.right, &it.topics, &it.groups)).await?
            }
            Verb::Revoke(it) => {
                client.revoke(&it.user, grant(it.right, &it.topics, &it.groups)).await?
            }
            Verb::Delete { user, confirmation } => {
                confirmation.ask(&format!("delete the user {user}"))?;
                client.delete_user(&user).await?;
                return connection.done(format_args!("deleted the user {user}"));
            }
        };
        connection.show(user, json::User::from, |user| list(std::slice::from_ref(user)))
    }
}

fn read_secret() -> Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let secret = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!secret.is_empty(), "standard input holds no secret");
    Ok(secret.to_owned())
}

fn list(users: &[User]) -> String {
    let mut rows = Vec::new();
    for User { access_key, grants } in users {
        if grants.is_empty() {
            rows.push(row![access_key, "", "", ""]);
        }
        rows.extend(grants.iter().map(|grant| {
            let right = grant.right().as_str_name().trim_start_matches("RIGHT_").to_lowercase();
            row![access_key, right, grant.topics, grant.groups]
        }));
    }
    output::table("USER RIGHT TOPICS GROUPS", rows)
}
