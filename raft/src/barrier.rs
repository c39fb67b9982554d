//! Read barriers, by read index and never by lease.
//!
//! One round asks the leader on behalf of all who were waiting when it began. Whoever comes later waits for
//! the next, since the answer to a question already asked may predate a write that they have seen.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use crate::consensus::Consensus;
use crate::error::Unavailable;
use crate::life::Life;
use crate::peer::{Callee, Calls, Request};
use crate::types::MemberId;

const RETRY: Duration = Duration::from_millis(10);

pub(crate) struct Barrier {
    consensus: Arc<Consensus>,
    calls: Arc<Calls>,
    life: Life,
    waiting: Mutex<Vec<oneshot::Sender<u64>>>,
    arrived: Notify,
}

impl Barrier {
    pub(crate) fn new(consensus: Arc<Consensus>, calls: Arc<Calls>, life: Life) -> Self {
        Self { consensus, calls, life, waiting: Mutex::default(), arrived: Notify::new() }
    }

    /// Returns once this node has applied everything that was committed before the call.
    pub(crate) async fn pass(&self, deadline: Instant) -> Result<(), Unavailable> {
        let (reader, index) = oneshot::channel();
        self.waiting.lock().push(reader);
        self.arrived.notify_one();
        let caught_up = async {
            let index = index.await.ok()?;
            self.consensus
                .applied
                .clone()
                .wait_for(|applied| applied.index >= Some(index))
                .await
                .ok()
                .map(drop)
        };
        let passed = timeout_at(deadline, self.life.stop.run_until_cancelled(caught_up)).await;
        passed.ok().flatten().flatten().ok_or(Unavailable)
    }

    /// Runs for the life of the replica.
    pub(crate) async fn run_rounds(self: Arc<Self>) {
        let mut views = self.consensus.view.subscribe();
        let mut round: Vec<oneshot::Sender<u64>> = Vec::new();
        loop {
            round.append(&mut self.waiting.lock());
            round.retain(|reader| !reader.is_closed());
            if round.is_empty() {
                self.arrived.notified().await;
                continue;
            }
            let leader = views.borrow_and_update().leader;
            let answered = async {
                let index = self.read_index(leader).await;
                if index.is_none() {
                    // Many shards may be without a leader at once, and for long.
                    let is_hopeless = self.consensus.is_quiet() && !self.consensus.in_contact();
                    sleep(if is_hopeless { self.consensus.config.heartbeat } else { RETRY }).await;
                }
                index
            };
            tokio::select! {
                _ = views.changed() => {}
                index = answered => if let Some(index) = index {
                    round.drain(..).for_each(|reader| _ = reader.send(index));
                },
            }
        }
    }

    async fn read_index(&self, leader: Option<MemberId>) -> Option<u64> {
        match leader? {
            leader if leader == self.consensus.me => self.consensus.read_index_as_leader().await,
            leader => self
                .calls
                .call(
                    Callee::Member(leader),
                    &Request::ReadIndex,
                    self.consensus.config.call_timeout(),
                )
                .await
                .ok()?,
        }
    }
}
