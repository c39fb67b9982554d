//! How a replica reaches its peers: links, and single questions over pooled ones. Every question is safe to repeat.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::ShardId;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::connect::{await_welcome, connect, connect_at, greeting, hello, within};
use super::frame::Link;
use super::hello::{Callee, Purpose};
use super::messages::{Description, Request};
use super::trunk::Opening;
use super::trunks::Trunks;
use crate::consensus::Consensus;
use crate::detector::Detector;
use crate::life::Life;
use crate::types::MemberId;

const IDLE_PER_PEER: usize = 3;

/// What a shard's replica goes by.
pub(crate) struct Route {
    pub(crate) shard: ShardId,
    pub(crate) trunks: Arc<Trunks>,
    pub(crate) detector: Arc<Detector>,
    pub(crate) life: Life,
}

pub(crate) struct Calls {
    consensus: Arc<Consensus>,
    route: Option<Route>,
    idle: Mutex<HashMap<Callee, Vec<Link>>>,
}

impl Calls {
    pub(crate) fn new(consensus: Arc<Consensus>, route: Option<Route>) -> Self {
        Self { consensus, route, idle: Mutex::default() }
    }

    pub(crate) async fn connect(&self, to: Callee, purpose: Purpose) -> io::Result<Link> {
        // A snapshot is large and rare, and needs the back pressure of a connection.
        let Some(route) = self.route.as_ref().filter(|_| purpose != Purpose::Snapshot) else {
            return Box::pin(connect(&self.consensus, to, purpose)).await;
        };
        if !route.detector.is_alive(to.node()) {
            return Err(io::ErrorKind::HostUnreachable.into());
        }
        let hello = hello(&self.consensus, to, purpose);
        let opening = Opening::Shard(hello.clone());
        let (link, _) = route.trunks.open(to.node(), &opening, greeting(&self.consensus)?)?;
        await_welcome(&self.consensus, &hello, link).await
    }

    /// On a shard: waits a good while for the pulses to show `member`, so that its leader neither keeps dialling a node
    /// that is down, nor is late when it returns.
    pub(crate) async fn await_member(&self, member: MemberId) -> io::Result<()> {
        let Some(Route { shard, detector, life, .. }) = &self.route else { return Ok(()) };
        within(self.consensus.config.lost_contact(), async {
            // openraft does not cancel this wait, and its task keeps the store open.
            let shown = life.stop.run_until_cancelled(detector.await_replica(*shard, member));
            shown.await.ok_or_else(|| io::Error::other("this replica has stopped"))
        })
        .await
    }

    /// Whether this is a shard that has all its voters, none of which is `member`.
    pub(crate) fn can_spare(&self, member: MemberId) -> bool {
        let Some(Route { shard, detector, .. }) = &self.route else { return false };
        let (view, peers) = (self.consensus.view(), detector.peers());
        let mut voters = view.membership().voter_ids();
        voters.all(|voter| voter != member && peers.find(*shard, voter).is_some())
    }

    fn take(&self, to: Callee) -> Option<Link> {
        self.idle.lock().get_mut(&to)?.pop()
    }

    fn put(&self, to: Callee, link: Link) {
        let mut pool = self.idle.lock();
        let idle = pool.entry(to).or_default();
        if idle.len() < IDLE_PER_PEER {
            idle.push(link);
        }
    }

    pub(crate) fn retain(&self, keep: impl Fn(Callee) -> bool) {
        self.idle.lock().retain(|callee, _| keep(*callee));
    }

    pub(crate) async fn call<A: DeserializeOwned>(
        &self,
        to: Callee,
        request: &Request,
        limit: Duration,
    ) -> io::Result<A> {
        if matches!(to, Callee::Member(_)) {
            self.consensus.memory.check()?;
        }
        let attempt = within(limit, async {
            // An idle connection may have outlived its peer, which says nothing about the peer's successor.
            if let Some(mut link) = self.take(to)
                && let Ok(answer) = link.ask(request).await
            {
                return Ok((link, answer));
            }
            let mut link = self.connect(to, Purpose::Calls).await?;
            let answer = link.ask(request).await?;
            Ok((link, answer))
        });
        let (link, answer) = attempt.await.inspect_err(|_| self.retain(|callee| callee != to))?;
        self.put(to, link);
        Ok(answer)
    }
}

/// Asks whoever serves `node` at exactly this address to describe itself.
pub(crate) async fn introduce(
    consensus: &Consensus,
    node: u32,
    address: &str,
) -> io::Result<Description> {
    let mut link = connect_at(consensus, address, Callee::Node(node), Purpose::Calls).await?;
    within(consensus.config.call_timeout(), link.ask(&Request::Describe)).await
}
