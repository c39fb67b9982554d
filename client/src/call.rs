//! The retry loop behind every call other than a send.

use std::{sync::Arc, time::Duration};

use holdfast_model::limits;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::{Response, Status};

use crate::{Code, Error, Result, nodes::Nodes, transport::Node};

/// A handle to a cluster. Clones are cheap, and share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) timeout: Duration,
}

/// What a call does to the cluster, which decides whether it is tried again after no verdict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    /// Doing it twice is the same as doing it once.
    Idempotent,
    /// A second try could do it twice, or undo what others did in between.
    Once,
}

impl Client {
    pub(crate) async fn call<R: Clone, T, F>(
        &self,
        effect: Effect,
        request: R,
        rpc: impl Fn(Arc<Node>, R) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.held_call(effect, (None, Duration::ZERO), |node, _| rpc(node, request.clone())).await
    }

    /// Makes a call, best at a replica of `shard`, that a node may hold for `wait`. Each try is told how much of that is left.
    pub(crate) async fn held_call<T, F>(
        &self,
        effect: Effect,
        (shard, wait): (Option<u32>, Duration),
        rpc: impl Fn(Arc<Node>, Duration) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let wait_end = Instant::now() + wait.min(limits::WAIT);
        let deadline = wait_end + self.timeout;
        let mut patience =
            if effect == Effect::Once { self.timeout } else { self.nodes.patience() };
        let mut backoff = Backoff::default();
        let (mut in_doubt, mut refusal) = (false, None);
        loop {
            let (index, node) = match self.nodes.pick(shard).await {
                Ok(picked) => picked,
                Err(error) => return Err(if in_doubt { error.in_doubt() } else { error }),
            };
            let now = Instant::now();
            let error = tokio::select! {
                biased;
                reply = rpc(node.clone(), wait_end.saturating_duration_since(now)) => match reply {
                    Ok(reply) => return Ok(reply.into_inner()),
                    Err(status) => refusal.insert(node.error(&status)).clone(),
                },
                () = self.nodes.forsaken(index), if effect != Effect::Once => node.silence(),
                () = self.nodes.lastingly_forsaken(index), if effect == Effect::Once => node.silence(),
                () = sleep_until(deadline.min(wait_end.max(now) + patience)) => {
                    patience *= 2;
                    node.silence().after(refusal.as_ref())
                }
            };
            let error = if effect == Effect::Read { error.harmless() } else { error };
            in_doubt |= error.is_outcome_unknown();
            let nodes_fault = error.is_transient()
                && !matches!(error.code(), Code::TooManyHolds | Code::RateLimited);
            if nodes_fault {
                self.nodes.failed(index);
            }
            let pause = backoff.next();
            if !nodes_fault
                || (in_doubt && effect == Effect::Once)
                || Instant::now() + pause >= deadline
            {
                return Err(if in_doubt { error.in_doubt() } else { error });
            }
            tracing::debug!(%error, "trying again");
            sleep(pause).await;
        }
    }
}

/// Pauses between tries: none before the second, then short ones, since a failover is over quickly.
#[derive(Debug, Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    const STEP: Duration = Duration::from_millis(5);
    const MAX: Duration = Duration::from_millis(200);

    pub(crate) fn next(&mut self) -> Duration {
        let pause = self.0.mul_f64(rand::random_range(0.5..=1.0));
        self.0 = (self.0 + Self::STEP).min(Self::MAX);
        pause
    }
}

/// Repeats a call for as long as the cluster is at fault, or the topic closed: for consumers, which outlive both.
pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    call: impl Fn() -> F,
) -> Result<T> {
    let mut pause = Duration::from_millis(50);
    loop {
        match call().await {
            Err(error) if error.is_transient() || error.code() == Code::TopicClosed => {
                tracing::warn!(%error, "still trying");
            }
            result => return result,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(2));
    }
}

/// Makes one unary call through [`Client::call`]: `rpc!(client, Read, admin.get_topic(request))`.
macro_rules! rpc {
    ($client:expr, $effect:ident, $service:ident.$method:ident($request:expr)) => {
        $client
            .call($crate::call::Effect::$effect, $request, |node, request| async move {
                node.$service().$method(request).await
            })
            .await
    };
}
pub(crate) use rpc;
