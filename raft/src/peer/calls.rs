//! Single questions to a peer, over pooled connections. Every one of them is safe to repeat.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::connect::{connect, connect_at, within};
use super::frame::Link;
use super::hello::{Callee, Purpose};
use super::messages::{Description, Request};
use crate::consensus::Consensus;

const IDLE_PER_PEER: usize = 3;

pub(crate) struct Calls {
    consensus: Arc<Consensus>,
    idle: Mutex<HashMap<Callee, Vec<Link>>>,
}

impl Calls {
    pub(crate) fn new(consensus: Arc<Consensus>) -> Self {
        Self { consensus, idle: Mutex::default() }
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
            let mut link = connect(&self.consensus, to, Purpose::Calls).await?;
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
