//! The flags that every client command takes.

use std::{fmt::Display, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use holdfast_client::{Builder, Client, Code, Tls, proto::parse_cluster_id};
use holdfast_node::parse;
use serde::Serialize;

use crate::output;

/// The nodes of `holdfast dev`. The first is also that of a bare `holdfast serve`.
const DEFAULT_SERVERS: &str = "127.0.0.1:9876,127.0.0.1:9886,127.0.0.1:9896";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection", about = None, long_about = None)]
pub(crate) struct Connection {
    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = "Output")]
    pub(crate) json: bool,
    /// The nodes' client addresses
    #[arg(long, global = true, env = "HOLDFAST_SERVERS", value_name = "HOST:PORT,...")]
    #[arg(default_value = DEFAULT_SERVERS, value_parser = parse::addresses)]
    // Spelt in full, so that clap takes the list as one value.
    servers: ::std::vec::Vec<String>,
    /// Use only nodes of this cluster
    #[arg(long, global = true, env = "HOLDFAST_CLUSTER_ID", value_name = "ID", value_parser = parse_cluster_id)]
    cluster_id: Option<u64>,
    /// Give up on a request after this long
    #[arg(long, global = true, env = "HOLDFAST_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = parse::duration)]
    pub(crate) timeout: Duration,
    /// The user to act as
    #[arg(long, global = true, env = "HOLDFAST_ACCESS_KEY", value_name = "KEY")]
    access_key: Option<String>,
    /// That user's secret. Other users of this machine can see the flag, but not the variable
    #[arg(long, global = true, env = "HOLDFAST_SECRET", hide_env_values = true)]
    secret: Option<String>,
    /// Speak TLS, and trust the system's certificate authorities
    #[arg(long, global = true, env = "HOLDFAST_TLS", value_parser = BoolishValueParser::new())]
    tls: bool,
    /// Speak TLS, and trust only the certificates in this PEM file
    #[arg(long, global = true, env = "HOLDFAST_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Speak TLS, and expect this name in the nodes' certificates
    #[arg(long, global = true, env = "HOLDFAST_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
}

impl Connection {
    /// Connects, and fails at once if no node is there.
    pub(crate) async fn connect(&self) -> Result<Client> {
        self.builder()?.connect().await.map_err(|error| {
            let hint = match error.code() {
                Code::Unavailable if self.servers.join(",") == DEFAULT_SERVERS => {
                    " (start nodes with `holdfast dev`, or name yours with --servers)"
                }
                Code::Forbidden if error.message().contains("TLS") => " (try --tls, or --tls-ca)",
                Code::WrongCluster => " (check --servers, or choose with --cluster-id)",
                _ => "",
            };
            anyhow::Error::new(error).context(format!("cannot connect{hint}"))
        })
    }

    /// Acts as this user, unless the flags name one.
    pub(crate) fn or_as(&mut self, (access_key, secret): (&str, &str)) {
        if self.access_key.is_none() {
            (self.access_key, self.secret) = (Some(access_key.into()), Some(secret.into()));
        }
    }

    /// The client's settings, as the flags give them.
    pub(crate) fn builder(&self) -> Result<Builder> {
        self.builder_for(&self.servers)
    }

    pub(crate) fn builder_for(&self, servers: &[String]) -> Result<Builder> {
        let mut builder = Client::builder(servers).timeout(self.timeout);
        if let Some(id) = self.cluster_id {
            builder = builder.cluster_id(format!("{id:016x}"));
        }
        if let Some(access_key) = &self.access_key {
            let secret =
                self.secret.as_ref().context("--access-key needs HOLDFAST_SECRET or --secret")?;
            builder = builder.credentials(access_key, secret);
        }
        let tls = match &self.tls_ca {
            Some(path) => {
                let read = || anyhow::Ok(Tls::ca_pem(fs::read(path)?)?);
                read().with_context(|| format!("cannot use --tls-ca {}", path.display()))?
            }
            None if self.tls || self.tls_server_name.is_some() => Tls::system_roots()?,
            None => return Ok(builder),
        };
        Ok(builder.tls(self.tls_server_name.iter().fold(tls, Tls::server_name)))
    }
}

impl Connection {
    /// Prints `value` with `--json`, and else what `text` makes of it.
    pub(crate) fn show<T, J: Serialize>(
        &self,
        value: T,
        json: impl FnOnce(T) -> J,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        output::write(
            if self.json { serde_json::to_string(&json(value))? + "\n" } else { text(&value) }
                .as_bytes(),
        )
    }

    /// Reports a change that has no reply.
    pub(crate) fn done(&self, what: impl Display) -> Result<()> {
        self.show((), |()| serde_json::json!({}), |()| output::line(what))
    }
}
