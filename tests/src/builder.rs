//! Lays out a cluster: its addresses, folders and flags.

use std::{ffi::OsString, fs, net::SocketAddr, path::PathBuf};

use anyhow::Result;
use futures::future::try_join_all;

use crate::{Cluster, Node, NodeSpec, Port, binary, relay::Link};

type Change = Box<dyn Fn(u32, &mut NodeSpec) + Send + Sync>;

/// The settings of a [`Cluster`] that has not started yet.
#[must_use]
pub struct ClusterBuilder {
    size: u32,
    first_id: u32,
    founders: u32,
    binary: Option<PathBuf>,
    dir: Option<PathBuf>,
    relayed: bool,
    changes: Vec<Change>,
}

impl ClusterBuilder {
    pub(crate) fn new(size: u32) -> Self {
        Self {
            size,
            first_id: 1,
            founders: size,
            binary: None,
            dir: None,
            relayed: false,
            changes: Vec::new(),
        }
    }

    /// Numbers the nodes from 0, as a StatefulSet does.
    pub fn counted_from_0(self) -> Self {
        Self { first_id: 0, ..self }
    }

    /// Has only the first `count` nodes start and found the cluster. [`Cluster::add`] brings the others in.
    pub fn founders(self, count: u32) -> Self {
        Self { founders: count, ..self }
    }

    /// Runs this binary rather than the one that [`binary()`] finds.
    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: Some(path.into()), ..self }
    }

    /// Keeps logs (`node-1.log`) and data (`node-1/`) in `dir`, rather than in a temporary folder.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Runs the peer links through relays, so that [`Cluster::isolate`] and [`Cluster::cut`] work without root.
    pub fn relayed(self) -> Self {
        Self { relayed: true, ..self }
    }

    /// Adds flags to every node.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
        self.each(move |_, spec| spec.args.extend(args.clone()))
    }

    /// Sets an environment variable for every node.
    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        let variable = (name.into(), value.into());
        self.each(move |_, spec| spec.env.push(variable.clone()))
    }

    /// Founds the cluster with this many shards, whatever the caller's `HOLDFAST_SHARDS`.
    pub fn shards(self, shards: u16) -> Self {
        self.env("HOLDFAST_SHARDS", shards.to_string())
    }

    /// Changes anything about each node, given its id.
    pub fn each(mut self, change: impl Fn(u32, &mut NodeSpec) + Send + Sync + 'static) -> Self {
        self.changes.push(Box::new(change));
        self
    }

    /// Starts every [founder](Self::founders), and waits until all are ready.
    pub async fn start(self) -> Result<Cluster> {
        let count = self.founders as usize;
        let cluster = self.build()?;
        let founders = &cluster.nodes()[..count];
        founders.iter().try_for_each(Node::start)?;
        try_join_all(founders.iter().map(Node::ready)).await?;
        Ok(cluster)
    }

    /// Lays the cluster out, and starts no node.
    pub fn build(self) -> Result<Cluster> {
        let binary = self.binary.map_or_else(binary, Ok)?;
        let (dir, temporary) = match self.dir {
            Some(dir) => (dir, None),
            None => {
                let temporary = tempfile::Builder::new().prefix("holdfast-").tempdir()?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        fs::create_dir_all(&dir)?;

        let mut ports = Vec::new();
        let mut reserve = || {
            let port = Port::reserve()?;
            let address = port.address();
            ports.push(port);
            anyhow::Ok(address)
        };
        let ids = self.first_id..self.first_id + self.size;
        let mut plans = Vec::new();
        for id in ids.clone() {
            let mut spec = NodeSpec {
                binary: binary.clone(),
                prefix: Vec::new(),
                listen: reserve()?,
                peer: reserve()?,
                data_dir: dir.join(format!("node-{id}")),
                args: Vec::new(),
                env: Vec::new(),
            };
            self.changes.iter().for_each(|change| change(id, &mut spec));
            let callers = ids.clone().filter(|caller| self.relayed && *caller != id);
            let inbound =
                callers.map(|caller| Ok((caller, Link::new()?))).collect::<Result<Vec<_>>>()?;
            // A node announces its own entry to its peers. With relays that must lead nowhere, or it would
            // be a way around them.
            let own_entry = if inbound.is_empty() { spec.peer } else { reserve()? };
            plans.push(Plan { id, spec, own_entry, inbound });
        }

        let founders = &plans[..self.founders as usize];
        let known_to = |id| if id < self.first_id + self.founders { founders } else { &plans[..] };
        let peer_lists: Vec<String> = ids.map(|id| peer_list(id, known_to(id))).collect();
        let nodes =
            plans.into_iter().zip(peer_lists).map(|(Plan { id, spec, inbound, .. }, peers)| {
                Node::new(id, spec, dir.join(format!("node-{id}.log")), peers, inbound)
            });
        Ok(Cluster::new(nodes.collect(), binary, dir, temporary, ports))
    }
}

struct Plan {
    id: u32,
    spec: NodeSpec,
    own_entry: SocketAddr,
    inbound: Vec<(u32, Link)>,
}

fn peer_list(caller: u32, plans: &[Plan]) -> String {
    let entries = plans.iter().map(|plan| {
        let link = plan.inbound.iter().find(|(from, _)| *from == caller);
        format!("{}={}", plan.id, link.map_or(plan.own_entry, |(_, link)| link.address()))
    });
    entries.collect::<Vec<_>>().join(",")
}
