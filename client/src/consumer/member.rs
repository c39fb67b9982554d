//! Keeps a consumer in its group, with one worker for each queue that it is assigned.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Consumer, queue::Worker, session::Session};
use crate::{
    CancellationToken, Result,
    call::{Effect, persist, rpc},
    proto::{HeartbeatRequest, HeartbeatResponse, LeaveRequest, heartbeat_response::Assigned},
};

/// How long the broker holds a heartbeat that has no news.
const HEARTBEAT_HOLD: Duration = Duration::from_secs(1);

/// The newest worker of a queue. It outlives its assignment, so that the next one can wait for it.
struct Running {
    generation: u64,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

struct Member<'a> {
    session: &'a Arc<Session>,
    version: Option<u64>,
    workers: HashMap<u32, Running>,
}

pub(super) async fn run(session: &Arc<Session>) -> Result<()> {
    let Consumer { client, group, topic, member: name, .. } = &session.settings;
    let Some(exists) = session.stop.run_until_cancelled(persist(|| client.topic(topic))).await
    else {
        return Ok(());
    };
    exists?;
    let mut member = Member { session, version: None, workers: HashMap::new() };
    session.stop.run_until_cancelled(session.or_stop(member.follow_assignments())).await;

    // Heartbeats go on while the handlers finish: a member that is removed cannot commit.
    let tasks = std::mem::take(&mut member.workers).into_values().map(|worker| worker.task);
    let keep_alive = async {
        // Most stops are over by then, and a heartbeat that crossed our leaving would join us again.
        sleep(HEARTBEAT_HOLD / 2).await;
        let _ = member.follow_assignments().await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        _ = futures::future::join_all(tasks) => {}
        () = keep_alive => {}
    }
    let request = LeaveRequest { group: group.clone(), member: name.clone() };
    if let Err(error) = rpc!(client, Idempotent, groups.leave(request)) {
        tracing::warn!(%error, "could not leave the group, which will notice by itself");
    }
    Ok(())
}

impl Member<'_> {
    async fn follow_assignments(&mut self) -> Result<Infallible> {
        loop {
            let (sent, reply) = persist(|| self.heartbeat()).await?;
            self.version = Some(reply.version);
            self.assign(&reply.queues);
            // Only now, so that no worker of a lost queue takes this as leave to go on.
            self.session.confirmed.send_replace(sent);
        }
    }

    async fn heartbeat(&self) -> Result<(Instant, HeartbeatResponse)> {
        let Consumer { client, group, topic, member, filter, .. } = &self.session.settings;
        let sent = Instant::now();
        let call = client.held_call(Effect::Idempotent, (None, HEARTBEAT_HOLD), |node, _| {
            let request = HeartbeatRequest {
                group: group.clone(),
                member: member.clone(),
                topic: topic.clone(),
                filter: Some(filter.clone()),
                known_version: self.version,
            };
            async move { node.groups().heartbeat(request).await }
        });
        Ok((sent, call.await?))
    }

    fn assign(&mut self, assigned: &[Assigned]) {
        let generations: HashMap<_, _> =
            assigned.iter().map(|it| (it.queue, it.generation)).collect();
        for (queue, worker) in &self.workers {
            if generations.get(queue) != Some(&worker.generation) {
                worker.stop.cancel();
            }
        }
        for &Assigned { queue, generation } in assigned {
            let current =
                self.workers.get(&queue).is_some_and(|worker| !worker.stop.is_cancelled());
            if !current && !self.session.stop.is_cancelled() {
                self.start(queue, generation);
            }
        }
    }

    fn start(&mut self, queue: u32, generation: u64) {
        let (session, stop) = (self.session.clone(), self.session.stop.child_token());
        let worker = Worker { session, queue, generation, stop: stop.clone() };
        let previous = self.workers.remove(&queue);
        let task = tokio::spawn(async move {
            if let Some(previous) = previous {
                let _ = previous.task.await;
            }
            worker.session.or_stop(worker.run()).await;
        });
        self.workers
            .insert(queue, Running { generation, stop, task: AbortOnDropHandle::new(task) });
    }
}
