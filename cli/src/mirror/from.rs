//! The flags that say which cluster a mirror reads, and as whom.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use holdfast_broker::Secret;
use holdfast_client::{Client, Tls};
use holdfast_mirror::Source;
use holdfast_node::parse;

use crate::connection::Connection;

#[derive(Clone)]
pub(super) enum Address {
    RocketMq(Vec<String>),
    Holdfast(Vec<String>),
}

pub(super) fn address(text: &str) -> Result<Address, String> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    if rest.contains('@') {
        return Err("give the user with --source-access-key and HOLDFAST_SOURCE_SECRET".into());
    }
    let addresses = || parse::addresses(&rest.trim_end_matches('/').replace(';', ","));
    match scheme.to_ascii_lowercase().as_str() {
        "rocketmq" => addresses().map(Address::RocketMq),
        "holdfast" => addresses().map(Address::Holdfast),
        _ => Err("write rocketmq://NAMESERVER:PORT or holdfast://HOST:PORT,...".into()),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Source", about = None, long_about = None)]
pub(super) struct From {
    /// rocketmq://NAMESERVER:PORT,... or holdfast://HOST:PORT,... [default for a subcommand: the mirror's own]
    #[arg(long, global = true, value_name = "URL", value_parser = address)]
    pub(super) from: Option<Address>,
    /// What the copy knows the source by [default: RocketMQ's name servers, or Holdfast's cluster id]
    #[arg(long, global = true)]
    pub(super) name: Option<String>,
    /// An administrator of the source
    #[arg(long, global = true, env = "HOLDFAST_SOURCE_ACCESS_KEY", value_name = "KEY")]
    source_access_key: Option<String>,
    /// That user's secret
    #[arg(
        long,
        global = true,
        env = "HOLDFAST_SOURCE_SECRET",
        hide_env_values = true,
        value_name = "SECRET"
    )]
    source_secret: Option<String>,
    /// Speak TLS to a Holdfast source, and trust the system's certificate authorities
    #[arg(long, global = true, env = "HOLDFAST_SOURCE_TLS", value_parser = BoolishValueParser::new())]
    source_tls: bool,
    /// The same, and trust only the certificates in this PEM file
    #[arg(long, global = true, env = "HOLDFAST_SOURCE_TLS_CA", value_name = "FILE")]
    source_tls_ca: Option<PathBuf>,
}

impl From {
    pub(super) fn user(&self) -> Result<Option<(&str, &str)>> {
        let secret = || {
            self.source_secret
                .as_deref()
                .context("--source-access-key needs HOLDFAST_SOURCE_SECRET or --source-secret")
        };
        self.source_access_key.as_deref().map(|key| Ok((key, secret()?))).transpose()
    }

    pub(super) async fn open(
        &self,
        address: Address,
        name: Option<&str>,
        connection: &Connection,
    ) -> Result<Source> {
        let mut source = match address {
            Address::RocketMq(name_servers) => {
                anyhow::ensure!(
                    !self.source_tls && self.source_tls_ca.is_none(),
                    "a mirror does not speak TLS to RocketMQ"
                );
                Source::rocketmq(
                    name_servers,
                    self.user()?.map(|(key, secret)| (key.into(), Secret::new(secret))),
                )
            }
            Address::Holdfast(nodes) => {
                let open = async {
                    Source::holdfast(self.connect(&nodes, connection).await?, &nodes).await
                };
                open.await.with_context(|| format!("cannot read holdfast://{}", nodes.join(",")))?
            }
        };
        if let Some(name) = self.name.as_deref().or(name) {
            source.name = name.into();
        }
        Ok(source)
    }

    async fn connect(&self, nodes: &[String], connection: &Connection) -> Result<Client> {
        let mut builder = Client::builder(nodes).timeout(connection.timeout);
        if let Some((key, secret)) = self.user()? {
            builder = builder.credentials(key, secret);
        }
        if let Some(path) = &self.source_tls_ca {
            builder = builder
                .tls(Tls::ca_pem(fs::read(path).with_context(|| path.display().to_string())?)?);
        } else if self.source_tls {
            builder = builder.tls(Tls::system_roots()?);
        }
        Ok(builder.connect().await?)
    }
}
