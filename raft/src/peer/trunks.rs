//! The trunks that this node dials: one for each peer and lane, when it is first needed.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::DropGuard;

use super::connect::connect;
use super::frame::{Link, into_parts};
use super::hello::{Callee, Purpose};
use super::stream::{Signal, Streams};
use super::trunk::{Opening, Trunk};
use crate::consensus::Consensus;
use crate::life::Life;

/// Each has a trunk of its own, so that nothing urgent waits behind something large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    /// Pulses, votes and read indexes.
    Control,
    /// Appends and proposals.
    Log,
    Calls,
}

impl Lane {
    fn of(opening: &Opening) -> Self {
        match opening {
            Opening::Call => Self::Calls,
            Opening::Shard(hello)
                if matches!(hello.purpose, Purpose::Appends | Purpose::Forwarding) =>
            {
                Self::Log
            }
            Opening::Pulses | Opening::Shard(_) => Self::Control,
        }
    }
}

pub(crate) struct Trunks {
    root: Arc<Consensus>,
    life: Life,
    /// Streams are opened from any runtime.
    runtime: Handle,
    dialled: Mutex<BTreeMap<(u32, Lane), Dialled>>,
    next_stream: AtomicU64,
}

struct Dialled {
    streams: Arc<Streams>,
    connected: Connected,
    _hang_up: DropGuard,
}

/// Whether a trunk has got as far as sending anything.
#[derive(Clone, Default)]
pub(crate) struct Connected(Arc<AtomicBool>);

impl Connected {
    pub(crate) fn get(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

impl Trunks {
    pub(crate) fn new(root: Arc<Consensus>, life: Life, runtime: Handle) -> Self {
        Self { root, life, runtime, dialled: Mutex::default(), next_stream: AtomicU64::new(0) }
    }

    /// Queues the first frame of a new stream. If no connection can be made, the stream ends.
    pub(crate) fn open(
        &self,
        node: u32,
        opening: &Opening,
        payloads: Vec<Bytes>,
    ) -> io::Result<(Link, Connected)> {
        let (parts, route) = (into_parts(opening, payloads)?, (node, Lane::of(opening)));
        let mut dialled = self.dialled.lock();
        if dialled.get(&route).is_none_or(|trunk| trunk.streams.has_ended()) {
            dialled.insert(route, self.dial(node));
        }
        let Dialled { streams, connected, .. } = &dialled[&route];
        let id = self.next_stream.fetch_add(1, Ordering::Relaxed);
        let link = Link::on_trunk(streams, id);
        streams.send(Signal::Open(id), parts)?;
        Ok((link, connected.clone()))
    }

    pub(crate) fn hang_up(&self, node: u32) {
        self.dialled.lock().retain(|(to, _), _| *to != node);
    }

    fn dial(&self, node: u32) -> Dialled {
        let (trunk, root, stop) = (Trunk::new(), self.root.clone(), self.life.stop.child_token());
        let (streams, connected) = (trunk.streams.clone(), Connected::default());
        let dialled =
            Dialled { streams, connected: connected.clone(), _hang_up: stop.clone().drop_guard() };
        let carry = async move {
            let link = connect(&root, Callee::Node(node), Purpose::Trunk).await?;
            connected.0.store(true, Ordering::SeqCst);
            trunk.carry(link, root.config.stall_timeout(), |_, _, _| {}).await
        };
        let logged = async move {
            let Err(error) = carry.await;
            tracing::debug!(node, %error, "a trunk ended");
        };
        self.life.tasks.spawn_on(stop.run_until_cancelled_owned(logged), &self.runtime);
        dialled
    }
}
