//! Gets Java consumers off a lost node without waiting for their next route.
//!
//! No request makes a client fetch a route. But to rebalance, Java asks a broker of the topic's route, picked at
//! random, and fetches the route again if that broker has no address (`MQClientInstance.findConsumerIdList`). So the
//! route of a group's retry topic is mostly *decoys* without one, and the loss of a node is followed by notices to
//! rebalance. The new route names a live master for the one broker name that all topics share.
//!
//! A rebalance that picks two decoys in a row leaves the retry topic as it was. So each notice is repeated, but to
//! Java alone: C++ puts off its next route until it has worked through its notices, each of which can wait for a frozen node.

use std::{collections::HashMap, sync::Arc, time::Duration};

use holdfast_broker::GroupName;
use tokio::{
    sync::broadcast::error::RecvError,
    time::{Instant, MissedTickBehavior, interval},
};

use super::{
    Node,
    dispatch::Call,
    wire::{
        Command, Language,
        code::{reply, request},
    },
};

/// Java 5 rebalances once a second at most. With this many, three tries fetch a route 99 times in 100.
pub(super) const DECOYS_PER_BROKER: usize = 4;

const TICK: Duration = Duration::from_millis(250);
const REPEAT_EVERY: Duration = Duration::from_millis(900);
const REPEAT_FOR: Duration = Duration::from_secs(15);
/// Well within the 3 s that a client waits for its route.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);
const PROVEN_GROUPS: usize = 64;

/// Tools ask for the same route, and would take a decoy for a broker. A route is often asked for on a connection
/// that no heartbeat travels on, so the client itself is asked whether it consumes in the group.
pub(super) async fn wants_decoys(call: &Call, group: &GroupName) -> bool {
    let client = &call.client;
    if call.request.language != Language::Java {
        return false;
    }
    if client.consumers.lock().contains_key(group) || client.proven_groups.lock().contains(group) {
        return true;
    }
    let probe = Command::question(request::RUNNING_INFO)
        .with("consumerGroup", group)
        .with("clientId", "")
        .with("jstackEnable", false);
    let answer = client.line.ask(probe, PROBE_PATIENCE).await;
    let is_consumer = answer.is_some_and(|answer| answer.code == reply::SUCCESS);
    let mut proven = client.proven_groups.lock();
    if is_consumer && proven.len() < PROVEN_GROUPS {
        proven.insert(group.clone());
    }
    is_consumer
}

/// The notices that are being repeated, each with when it is next due and when it ends. `None` is for all groups.
#[derive(Default)]
struct Repeats(HashMap<Option<GroupName>, (Instant, Instant)>);

impl Repeats {
    fn begin(&mut self, group: Option<GroupName>, now: Instant) {
        self.0.insert(group, (now, now + REPEAT_FOR));
    }

    fn take_due(&mut self, now: Instant) -> Vec<Option<GroupName>> {
        self.0.retain(|_, (_, end)| now < *end);
        let due = self.0.iter_mut().filter(|(_, (next, _))| *next <= now);
        due.map(|(group, (next, _))| {
            *next = now + REPEAT_EVERY;
            group.clone()
        })
        .collect()
    }
}

/// Tells members to rebalance after their group has changed, or a node was lost. Runs for the life of the front end.
pub(super) async fn announce_changes(node: Arc<Node>) {
    let (mut changes, mut tick) = (node.broker.group_changes(), interval(TICK));
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut repeats, mut live) = (Repeats::default(), Vec::new());
    loop {
        tokio::select! {
            change = changes.recv() => {
                let group = match change {
                    Ok(group) => Some(group),
                    Err(RecvError::Lagged(_)) => None,
                    Err(RecvError::Closed) => return,
                };
                node.roster.rebalance(group.as_ref(), |language| language != Language::Java);
                repeats.begin(group, Instant::now());
            }
            _ = tick.tick() => if !node.roster.is_empty() {
                let listed = node.topologies.current().listed().iter().map(|it| it.id).collect();
                if std::mem::replace(&mut live, listed).iter().any(|id| !live.contains(id)) {
                    repeats.begin(None, Instant::now());
                }
            },
        }
        for group in repeats.take_due(Instant::now()) {
            node.roster.rebalance(group.as_ref(), |language| language == Language::Java);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_repeated_about_once_a_second_and_then_ends() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        repeats.begin(None, start);
        let ticks = (0..100).filter(|tick| !repeats.take_due(start + TICK * *tick).is_empty());
        assert_eq!(ticks.collect::<Vec<_>>(), (0..60).step_by(4).collect::<Vec<_>>());
        assert!(repeats.0.is_empty());
    }
}
