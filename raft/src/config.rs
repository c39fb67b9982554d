//! A replica's settings, and the timeouts that follow from its heartbeat.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_host::{Host, Os};
use openraft::SnapshotPolicy;
use tokio::runtime::Handle;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, ServerConfig};

use crate::error::StartError;

/// The newest cluster format that this release can apply.
pub const NEWEST_FORMAT: u32 = 2;
/// The cluster format that every node which speaks the peer protocol knows, so that no log entry has to turn it on.
pub(crate) const BASE_FORMAT: u32 = 2;

/// The largest payload that can be proposed.
pub(crate) const MAX_PAYLOAD: usize = 32 << 20;

/// When all vote. More would only slow commits down, and each costs the leader connections and buffers.
pub(crate) const MAX_NODES: usize = 9;
/// The most nodes of a cluster in which only a few vote.
pub const MAX_NODES_WITH_SHARDS: usize = 128;

/// Mutual TLS between peers.
#[derive(Clone, Debug)]
pub struct PeerTls {
    /// For connections that this node opens.
    pub client: Arc<ClientConfig>,
    /// For those that it accepts. It must demand the caller's certificate.
    pub server: Arc<ServerConfig>,
    /// The name in every peer's certificate. `None`: each must name the host at which it is dialled.
    pub shared_name: Option<ServerName<'static>>,
}

/// How a replica finds its peers and how much it may use.
#[derive(Clone, Debug)]
pub struct Config {
    /// This node's number.
    pub node: u32,
    /// Peer addresses by node, this node's included. Empty for a node that runs alone, with no peer port.
    pub peers: BTreeMap<u32, String>,
    /// The id of the only cluster that this node may belong to. With one, it never founds a cluster.
    pub cluster: Option<u64>,
    /// Whether to ask for a place in a running cluster of which it is no member.
    pub join: bool,
    /// Where to listen for peers, if not on this node's entry in `peers`.
    pub peer_listen: Option<String>,
    /// Where clients reach this node, one address for each listener.
    pub client_addresses: Vec<String>,
    /// How peers prove themselves to each other.
    pub tls: Option<PeerTls>,
    /// Without `tls`, whether another user of this machine may be a peer.
    pub trusts_strangers: bool,
    /// The Raft heartbeat. The timeouts of elections, contact and calls scale with it.
    pub heartbeat: Duration,
    /// How many bytes this node may have proposed and not yet applied. One proposal always fits.
    pub proposal_bytes: usize,
    /// The most bytes a second that this node sends in a snapshot.
    pub snapshot_rate: u64,
    /// Free space below which a disk counts as full. By default a twentieth of the disk, from 128 MiB to 1 GiB.
    pub disk_reserve: Option<u64>,
    /// The newest cluster format that this node offers to use.
    pub newest_format: u32,
    /// Where the replica's tasks run, if not on the caller's runtime. On one of their own, heartbeats never
    /// queue behind a flood of clients' tasks.
    pub runtime: Option<Handle>,
    /// Its network, and its threads for work that blocks.
    pub host: Arc<dyn Host>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node: 1,
            peers: BTreeMap::new(),
            cluster: None,
            join: false,
            peer_listen: None,
            client_addresses: Vec::new(),
            tls: None,
            trusts_strangers: false,
            heartbeat: Duration::from_millis(50),
            proposal_bytes: 32 << 20,
            snapshot_rate: 128 << 20,
            disk_reserve: None,
            newest_format: NEWEST_FORMAT,
            runtime: None,
            host: Arc::new(Os),
        }
    }
}

impl Config {
    /// Checks the settings against each other, as a start does.
    pub fn check(&self) -> Result<(), StartError> {
        let Self { node, heartbeat, .. } = self;
        if !self.peers.is_empty() && !self.peers.contains_key(node) {
            return Err(StartError::Config(format!("the peers must include this node, {node}")));
        }
        if !(Duration::from_millis(5)..=Duration::from_secs(60)).contains(heartbeat) {
            return Err(StartError::Config(format!(
                "the heartbeat must be from 5ms to 60s, not {heartbeat:?}"
            )));
        }
        if self.snapshot_rate == 0 {
            return Err(StartError::Config("the snapshot rate must be above zero".into()));
        }
        Ok(())
    }

    /// A leader that has sent nothing for this long is taken for gone.
    pub(crate) fn silence(&self) -> Duration {
        self.heartbeat * 5
    }

    /// Contact older than this is no reason to believe in a leader.
    pub(crate) fn recent_contact(&self) -> Duration {
        self.heartbeat * 8
    }

    /// A node stops serving after this long without contact.
    pub(crate) fn lost_contact(&self) -> Duration {
        self.heartbeat * 60
    }

    /// How long a dial, or a call that needs no disk, may take.
    pub(crate) fn call_timeout(&self) -> Duration {
        (self.heartbeat * 20).max(Duration::from_secs(1))
    }

    /// A connection that owes an answer and makes no progress for this long is given up.
    pub(crate) fn stall_timeout(&self) -> Duration {
        self.call_timeout() * 2
    }

    pub(crate) fn for_openraft(&self) -> Result<openraft::Config, StartError> {
        let beat = millis(self.heartbeat);
        let config = openraft::Config {
            cluster_name: "holdfast".into(),
            heartbeat_interval: beat,
            election_timeout_min: beat * 5,
            election_timeout_max: beat * 7,
            enable_pre_vote: Some(true),
            // A restarted leader would stand at once, without a pre-vote, and depose its successor.
            enable_leader_restore: Some(false),
            // A leader that can send but not hear must fall silent now and then, or nobody replaces it.
            quorum_loss_probe_interval: Some(beat * 20),
            // Only retention purges the log: see `maintenance`.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            max_payload_entries: 1024,
            backoff: Some("10ms 20ms ...100ms".into()),
            ..Default::default()
        };
        config.validate().map_err(|error| StartError::Config(error.to_string()))
    }

    /// For a shard: no timer runs, and no lease lapses. See [`crate::quiet`].
    pub(crate) fn for_quiet_openraft(&self) -> Result<openraft::Config, StartError> {
        const TWENTY_YEARS_MS: u64 = 20 * 365 * 86_400_000;
        Ok(openraft::Config {
            enable_tick: false,
            enable_heartbeat: false,
            enable_elect: false,
            election_timeout_min: TWENTY_YEARS_MS,
            election_timeout_max: TWENTY_YEARS_MS + 1,
            quorum_loss_probe_interval: None,
            ..self.for_openraft()?
        })
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
