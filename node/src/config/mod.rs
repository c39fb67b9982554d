//! A node's settings. [`Settings`] is the one definition of each flag, `HOLDFAST_*` variable and config file
//! key. A flag wins over a variable, and a variable over the file.

mod file;
mod memory;
mod secret;
mod values;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{
    ArgAction, ArgMatches, Command, FromArgMatches, ValueEnum, builder::BoolishValueParser,
    error::ErrorKind, parser::ValueSource,
};
use holdfast_broker::{Admission, DEFAULT_SHARDS};
use holdfast_raft::PeerTls;
use tracing::level_filters::LevelFilter;

use self::values::{Addresses, Hosts};
pub use self::values::{Peers, check_peers, node_id, peers, replicas};
pub(crate) use self::values::{host_of, is_wildcard};
use crate::parse;

/// Where a node keeps its data unless told otherwise.
pub const DEFAULT_DATA_DIR: &str = "holdfast-data";

/// The arguments of `holdfast serve`, before the config file is read.
#[derive(Clone, Debug)]
pub struct Args(ArgMatches);

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        Settings::augment_args(command).mut_args(|flag| {
            let variable = format!("HOLDFAST_{}", flag.get_id().as_str().to_uppercase());
            flag.env(variable)
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl Args {
    /// Fills what flags and variables left open from the config file, and checks the whole.
    pub fn settings(&self) -> Result<Settings, clap::Error> {
        let wrong = |cause| clap::Error::raw(ErrorKind::ValueValidation, format!("{cause}\n"));
        let mut values = match self.0.get_one::<PathBuf>("config") {
            Some(path) => file::read(path).map_err(wrong)?,
            None => file::Values::new(),
        };
        for flag in flags().get_arguments() {
            let (id, name) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            if self.0.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue) {
                let given = self.0.get_raw(id).into_iter().flatten().map(OsString::from);
                values.insert(name.to_owned(), given.collect());
            }
        }
        let settings = parse_values(&values)?;
        settings.check().map_err(wrong)?;
        Ok(settings)
    }
}

/// The flags alone, without their variables.
fn flags() -> Command {
    <Settings as clap::Args>::augment_args(Command::new("holdfast serve").no_binary_name(true))
}

fn parse_values(values: &file::Values) -> Result<Settings, clap::Error> {
    let words = values.iter().flat_map(|(name, values)| {
        values.iter().map(move |value| {
            OsString::from_iter([format!("--{name}=").as_ref(), value.as_os_str()])
        })
    });
    Settings::from_arg_matches(&flags().try_get_matches_from(words)?)
}

/// Makes a flag that stands alone for `true`, and also takes `=false`.
fn switch(flag: clap::Arg) -> clap::Arg {
    let flag = flag.action(ArgAction::Set).num_args(0..=1).default_missing_value("true");
    flag.value_name("BOOL").value_parser(BoolishValueParser::new()).hide_possible_values(true)
}

/// Lets a derived flag call [`switch`] as it calls clap's own methods.
trait With: Sized {
    fn with(self, change: fn(Self) -> Self) -> Self {
        change(self)
    }
}

impl With for clap::Arg {}

/// One node's settings.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Settings {
    /// A TOML file whose keys are the names of these flags
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and the files that they name, and exit
    #[arg(long, with = switch, default_value = "false", hide_default_value = true)]
    pub check: bool,
    /// Where the node keeps its data
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// Where to listen for clients of every protocol; may be repeated
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9876", value_parser = parse::addresses)]
    listen: Vec<Addresses>,
    /// Where clients reach each --listen address, in the same order, if that differs
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::addresses)]
    advertise: Vec<Addresses>,

    /// This node's number in the cluster
    #[arg(long, help_heading = "Cluster", value_name = "N", default_value = "1", value_parser = values::node_id)]
    pub id: u32,
    /// The peer ports of all nodes, this one included; without it the node runs alone
    #[arg(long, help_heading = "Cluster", value_name = "ID=HOST:PORT,...", value_parser = values::peers)]
    peers: Vec<Peers>,
    /// The only cluster that this node may belong to, as `holdfast cluster status` shows it; it then founds none
    #[arg(long, help_heading = "Cluster", value_name = "ID", value_parser = holdfast_proto::v1::parse_cluster_id)]
    cluster_id: Option<u64>,
    /// If the cluster of the peers runs without this node, enter it as if by `holdfast cluster add`
    #[arg(long, help_heading = "Cluster", with = switch, default_value = "false", hide_default_value = true)]
    join: bool,
    /// Where to listen for peers, if not on this node's entry in --peers
    #[arg(long, help_heading = "Cluster", value_name = "HOST:PORT", value_parser = parse::address)]
    pub(crate) peer_listen: Option<String>,
    /// The shards of a new cluster; `holdfast cluster update` raises the number later. 0 keeps all topics on every node
    #[arg(long, help_heading = "Cluster", value_name = "N", default_value_t = DEFAULT_SHARDS, value_parser = values::shards)]
    pub(crate) shards: u16,
    /// The copies of each shard of a new cluster [default: 3 below five nodes, and 5 from then on]
    #[arg(long, help_heading = "Cluster", value_name = "N", value_parser = values::replicas)]
    pub(crate) replicas: Option<u8>,
    /// The rack or availability zone of this node; a shard's copies are kept in different ones
    #[arg(long, help_heading = "Cluster", value_name = "NAME", value_parser = values::zone)]
    pub(crate) zone: Option<String>,
    /// How long a node may be down before its replicas are made anew on other nodes
    #[arg(long, help_heading = "Cluster", value_name = "DURATION", default_value = "10m", value_parser = values::replace_after)]
    pub(crate) replace_after: Duration,
    /// The Raft heartbeat; election timeouts scale with it
    #[arg(long, help_heading = "Cluster", value_name = "DURATION", default_value = "50ms", value_parser = parse::duration)]
    pub(crate) heartbeat: Duration,
    /// How long a stopping node serves on while classic RocketMQ clients move to other nodes; 35s covers them all
    #[arg(long, help_heading = "Cluster", value_name = "DURATION", default_value = "3s", value_parser = parse::duration)]
    pub(crate) drain: Duration,
    /// The most bytes a second sent to a node that catches up by snapshot
    #[arg(long, help_heading = "Cluster", value_name = "SIZE", default_value = "128MiB", value_parser = parse::size)]
    pub(crate) snapshot_rate: u64,

    /// Wake a held pull as soon as a message arrives; false looks again after 1 s
    #[arg(long, help_heading = "Broker", with = switch, default_value = "true")]
    pub(crate) long_polling: bool,
    /// Let a send create its topic
    #[arg(long, help_heading = "Broker", with = switch, default_value = "true")]
    pub(crate) auto_create_topics: bool,
    /// The most pulls held at once [default: what --memory allows]
    #[arg(long, help_heading = "Broker", value_name = "N")]
    pub(crate) max_held_pulls: Option<usize>,
    /// The most that clients can make the node hold; it sizes the caches too [default: 256MiB, or half of a container's limit if less]
    #[arg(long, help_heading = "Broker", value_name = "SIZE", value_parser = memory::parse)]
    memory: Option<usize>,
    /// Free disk space below which sends are refused [default: 5% of the disk, from 128MiB to 1GiB]
    #[arg(long, help_heading = "Broker", value_name = "SIZE", value_parser = parse::size)]
    pub(crate) disk_reserve: Option<u64>,

    /// While there is no user, create the administrator `admin` with the secret in this file
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    admin_secret_file: Option<PathBuf>,
    /// While there is no user, serve everyone, and not only loopback callers; --admin-secret-file overrides it
    #[arg(long, help_heading = "Security", with = switch, default_value = "false", hide_default_value = true)]
    allow_anonymous: bool,
    /// The PEM certificate chain shown to clients; read again when it changes [default: self-signed]
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(crate) tls_key: Option<PathBuf>,
    /// Refuse clients that do not use TLS
    #[arg(long, help_heading = "Security", with = switch, default_value = "false", hide_default_value = true)]
    pub(crate) require_tls: bool,
    /// Further DNS names by which HTTP clients may call this node; `*` allows all
    #[arg(long, help_heading = "Security", value_name = "NAME,...", value_parser = values::hosts)]
    allowed_hosts: Vec<Hosts>,
    /// A secret of 32 characters or more, the same on all nodes, by which peers know each other over TLS; to change it, give two: the first is used, and both are trusted
    #[arg(long, help_heading = "Security", value_name = "FILE,...", value_delimiter = ',')]
    pub(crate) cluster_key_file: Vec<PathBuf>,
    /// Instead of a cluster key: the PEM certificates of the authority that signs all peers
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(crate) peer_tls_ca: Option<PathBuf>,
    /// This node's PEM certificate chain for peers, valid for its host in --peers; read again when it changes
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(crate) peer_tls_cert: Option<PathBuf>,
    /// The PEM private key of --peer-tls-cert
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(crate) peer_tls_key: Option<PathBuf>,
    /// With neither, open the peer port to other machines and users: whoever reaches it can read and change everything
    #[arg(long, help_heading = "Security", with = switch, default_value = "false", hide_default_value = true)]
    pub(crate) insecure_peers: bool,

    /// How log lines are written to standard error
    #[arg(
        long,
        help_heading = "Logs",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, help_heading = "Logs", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, ValueEnum)]
#[expect(missing_docs, reason = "clap would show them")]
pub enum LogFormat {
    Text,
    Json,
}

impl Settings {
    pub(crate) fn listen(&self) -> Vec<String> {
        self.listen.concat()
    }

    /// Empty, or one for each of [`listen`](Self::listen).
    pub(crate) fn advertise(&self) -> Vec<String> {
        self.advertise.concat()
    }

    /// What a config file alone says, or else the defaults. It is not checked as a whole.
    pub fn of_file(path: Option<&std::path::Path>) -> Result<Self, String> {
        parse_values(&path.map_or(Ok(file::Values::new()), file::read)?)
            .map_err(|error| error.to_string())
    }

    /// Each node's peer address.
    pub fn peers(&self) -> std::collections::BTreeMap<u32, String> {
        self.peers.concat().into_iter().collect()
    }

    pub(crate) fn admission(&self) -> anyhow::Result<Admission> {
        let Some(file) = &self.admin_secret_file else {
            return Ok(if self.allow_anonymous {
                Admission::Anonymous
            } else {
                Admission::Loopback
            });
        };
        let read = || secret::parse(&std::fs::read_to_string(file)?);
        read()
            .map(Admission::Administrator)
            .with_context(|| format!("cannot use admin secret file {file:?}"))
    }

    pub(crate) fn memory(&self) -> usize {
        self.memory.unwrap_or_else(memory::default_budget)
    }

    /// A number of pulls that is asked for outright gets its room, unless `--memory` is given too.
    pub(crate) fn more_memory_for_holds(&self) -> usize {
        self.max_held_pulls.filter(|_| self.memory.is_none()).map_or(0, memory::for_holds)
    }

    /// How much a client may send ahead of what the node has taken, on a connection or an HTTP/2 stream.
    pub(crate) fn window(&self) -> usize {
        (self.memory() / 2048).clamp(64 << 10, 4 << 20)
    }

    /// Every host name that the operator has tied to this node.
    pub(crate) fn own_hosts(&self) -> Vec<String> {
        let addresses =
            [self.listen(), self.advertise(), self.peers().into_values().collect()].concat();
        let hosts = addresses.iter().map(|address| host_of(address).to_lowercase());
        hosts.chain(self.allowed_hosts.concat()).collect()
    }

    pub(crate) fn replica(
        &self,
        client_addresses: Vec<String>,
        tls: Option<PeerTls>,
    ) -> holdfast_raft::Config {
        holdfast_raft::Config {
            node: self.id,
            peers: self.peers(),
            cluster: self.cluster_id,
            join: self.join,
            peer_listen: self.peer_listen.clone(),
            client_addresses,
            tls,
            trusts_strangers: self.insecure_peers,
            heartbeat: self.heartbeat,
            // Beyond all that the budget lets in, so only writes that have timed out can fill it.
            proposal_bytes: self.memory() / 4 + holdfast_broker::limits::REQUEST_BYTES,
            snapshot_rate: self.snapshot_rate,
            disk_reserve: self.disk_reserve,
            ..Default::default()
        }
    }

    /// The settings that are most often the cause of a surprise.
    pub fn summary(&self) -> String {
        let Self { id, data_dir, heartbeat, long_polling, auto_create_topics, require_tls, .. } =
            self;
        let (listen, advertise, peers) = (self.listen(), self.advertise(), self.peers());
        let memory = bytesize::ByteSize(self.memory() as u64);
        let Self { allow_anonymous, admin_secret_file, .. } = self;
        let admin_secret_file =
            admin_secret_file.as_ref().map_or("none".into(), |file| format!("{file:?}"));
        let (shards, zone) = (self.shards, self.zone.as_deref().unwrap_or("none"));
        let replicas = self.replicas.map_or("auto".into(), |copies| copies.to_string());
        format!(
            "The settings are valid.\n\
             id: {id}\ndata-dir: {data_dir:?}\nlisten: {listen:?}\nadvertise: {advertise:?}\npeers: {peers:?}\n\
             shards: {shards}\nreplicas: {replicas}\nzone: {zone}\n\
             heartbeat: {heartbeat:?}\nmemory: {memory}\nlong-polling: {long_polling}\n\
             auto-create-topics: {auto_create_topics}\nrequire-tls: {require_tls}\n\
             allow-anonymous: {allow_anonymous}\nadmin-secret-file: {admin_secret_file}\n"
        )
    }

    /// Checks what no single flag can.
    fn check(&self) -> Result<(), String> {
        let (listened, advertised) = (self.listen().len(), self.advertise().len());
        if advertised != 0 && advertised != listened {
            return Err(format!(
                "--listen has {listened} addresses and --advertise has {advertised}: give one for each, in the same order"
            ));
        }
        if let Some(address) = self.advertise().into_iter().find(|it| is_wildcard(host_of(it))) {
            return Err(format!(
                "no client can dial --advertise {address}: give a name or address of this node"
            ));
        }
        values::check_peers(&self.peers.concat(), self.id)?;
        self.replica(Vec::new(), None).check().map_err(|error| error.to_string())?;
        if self.peer_listen.is_some() && self.peers.is_empty() {
            return Err("--peer-listen needs --peers".into());
        }
        if self.join && self.peers.is_empty() {
            return Err("--join needs --peers".into());
        }
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return Err("--tls-cert and --tls-key go together".into());
        }
        if self.require_tls && self.tls_cert.is_none() {
            return Err(
                "--require-tls needs --tls-cert: no client can verify a self-signed certificate"
                    .into(),
            );
        }
        let peer_files = [&self.peer_tls_ca, &self.peer_tls_cert, &self.peer_tls_key]
            .into_iter()
            .flatten()
            .count();
        if !matches!(peer_files, 0 | 3) {
            return Err("--peer-tls-ca, --peer-tls-cert and --peer-tls-key go together".into());
        }
        if peer_files > 0 && !self.cluster_key_file.is_empty() {
            return Err("give --cluster-key-file or --peer-tls-cert, not both".into());
        }
        Ok(())
    }
}
