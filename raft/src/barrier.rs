//! Read barriers, by read index and never by lease.
//!
//! One round asks the leader on behalf of all who were waiting when it began. Whoever comes later waits for
//! the next, since the answer to a question already asked may predate a write that they have seen.

use std::sync::Arc;
use std::time::Duration;

use openraft::ReadPolicy;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::Unavailable;
use crate::consensus::Core;
use crate::peer::{Callee, Request, call};
use crate::types::MemberId;

const RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Readers {
    waiting: Mutex<Vec<oneshot::Sender<u64>>>,
    arrived: Notify,
}

/// Returns once this node has applied everything that was committed before the call.
pub(crate) async fn pass(core: &Core, deadline: Instant) -> Result<(), Unavailable> {
    let (reader, index) = oneshot::channel();
    core.readers.waiting.lock().push(reader);
    core.readers.arrived.notify_one();
    let caught_up = async {
        let index = index.await.ok()?;
        core.applied
            .subscribe()
            .wait_for(|applied| applied.index >= Some(index))
            .await
            .ok()
            .map(drop)
    };
    let passed = timeout_at(deadline, core.stop.run_until_cancelled(caught_up)).await;
    passed.ok().flatten().flatten().ok_or(Unavailable)
}

/// Runs for the life of the replica.
pub(crate) async fn run_rounds(core: Arc<Core>) {
    let mut views = core.view.subscribe();
    let mut round: Vec<oneshot::Sender<u64>> = Vec::new();
    loop {
        round.append(&mut core.readers.waiting.lock());
        round.retain(|reader| !reader.is_closed());
        if round.is_empty() {
            core.readers.arrived.notified().await;
            continue;
        }
        let leader = views.borrow_and_update().leader;
        tokio::select! {
            _ = views.changed() => {}
            index = read_index(&core, leader) => match index {
                Some(index) => round.drain(..).for_each(|reader| _ = reader.send(index)),
                None => sleep(RETRY).await,
            },
        }
    }
}

async fn read_index(core: &Core, leader: Option<MemberId>) -> Option<u64> {
    match leader? {
        leader if leader == core.me => read_index_as_leader(core).await,
        leader => {
            call(core, Callee::Member(leader), &Request::ReadIndex, core.config.call_timeout())
                .await
                .ok()?
        }
    }
}

/// Waits for the index to be applied here too. A new leader's first entry could otherwise be lost with it,
/// and leave the reader waiting for an index that an idle cluster never reaches.
pub(crate) async fn read_index_as_leader(core: &Core) -> Option<u64> {
    let confirmed =
        timeout(core.config.call_timeout(), core.raft().ensure_linearizable(ReadPolicy::ReadIndex));
    Some(confirmed.await.ok()?.ok()?.index())
}
