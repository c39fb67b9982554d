//! Takes the group's failed and replayed messages back from the broker, under leases.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::sleep};

use super::{Consumer, session::Session};
use crate::{Lease, Result, call::persist};

const LEASE: Duration = Duration::from_secs(30);
const EXTEND_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn run(session: &Arc<Session>) -> Result<()> {
    let mut calls = JoinSet::new();
    session.stop.run_until_cancelled(session.or_stop(receive(session, &mut calls))).await;
    calls.join_all().await;
    Ok(())
}

async fn receive(session: &Arc<Session>, calls: &mut JoinSet<()>) -> Result<Infallible> {
    let Consumer { client, group, topic, concurrency, start, filter, member, .. } =
        &session.settings;
    loop {
        // Lease no more than can be handled at once, and leave the rest to other members.
        while calls.try_join_next().is_some() {}
        if calls.len() >= *concurrency {
            calls.join_next().await;
        }
        let room = u32::try_from(concurrency - calls.len()).unwrap_or(u32::MAX).min(32);
        let receive = client.receive(group, topic).retries_only().max(room).lease(LEASE);
        let receive = receive.start(*start).filter(filter.clone()).member(member);
        for lease in persist(|| receive.clone().into_future()).await? {
            calls.spawn(deliver(session.clone(), lease));
        }
    }
}

async fn deliver(session: Arc<Session>, Lease { message, receipt, attempt }: Lease) {
    let Consumer { client, group, .. } = &session.settings;
    let handle = async {
        let turn = session.turn(&session.stop).await?;
        Some(session.handle(message, attempt, &turn).await)
    };
    let keep_lease = async {
        loop {
            sleep(EXTEND_EVERY).await;
            let _ = client.extend(group, [&receipt], LEASE).await;
        }
    };
    let outcome = tokio::select! {
        outcome = handle => outcome,
        never = keep_lease => never,
    };
    let settled = match outcome {
        Some(Ok(())) => client.ack(group, [&receipt]).await,
        Some(Err(error)) => client.nack_because(group, [&receipt], None, &error).await,
        None => client.release(group, [&receipt], Duration::ZERO).await,
    };
    if let Err(error) = settled.and_then(|results| results.into_iter().collect::<Result<()>>()) {
        tracing::warn!(%error, "could not settle a retry, which will be delivered again");
    }
}
