//! Whether the cluster kept working.
//!
//! A held pull is not timed by the clock, since a busy machine may stall any process for seconds. It is
//! timed by witnesses: other polls, begun later, that the same node answered while this one stayed held.
//! Whatever stalls the node or the harness stalls the witnesses too.

use std::collections::HashMap;

use super::{Anomaly, Kind};
use crate::history::{
    Call, History, MILLISECOND, Micros, Mishap, NodeId, Op, Outcome, Reply, SECOND, seconds,
};

/// A pull is left behind once this many polls, one after another, have overtaken it, over `LEFT_BEHIND_FOR`.
const WITNESSES: usize = 10;
const LEFT_BEHIND_FOR: Micros = 5 * SECOND;

/// At its deadline a pull may still have to ask the leader, and wait out an election for that.
const DEADLINE_GRACE: Micros = 5 * SECOND;

/// Those of one node.
#[derive(Default)]
struct Polls<'a> {
    answered: Vec<&'a Op>,
    /// They asked for no wait, and yet took long: their shard was out of reach.
    stalled: Vec<&'a Op>,
}

impl Polls<'_> {
    fn may_have_waited_for_its_shard(&self, held: &Op) -> bool {
        let topic = |op: &Op| match op.call {
            Call::Poll { topic, .. } => Some(topic),
            _ => None,
        };
        let is_beside =
            |it: &&Op| topic(it) == topic(held) && it.start < held.end && held.start < it.end;
        !held.is_ok() || self.stalled.iter().any(is_beside)
    }
}

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let mut by_node: HashMap<NodeId, Polls> = HashMap::new();
    for op in &history.ops {
        let (Call::Poll { wait_ms, .. }, Some(node)) = (op.call, op.node) else { continue };
        let polls = by_node.entry(node).or_default();
        polls.answered.extend(op.is_ok().then_some(op));
        polls
            .stalled
            .extend((wait_ms == 0 && op.end - op.start > LEFT_BEHIND_FOR / 2).then_some(op));
    }
    let mut anomalies = Vec::new();
    for op in &history.ops {
        if let Some(polls) = op.node.and_then(|node| by_node.get(&node)) {
            anomalies.extend(missed_wake_up(op, polls).or_else(|| overdue(op, polls)));
        }
        anomalies.extend(not_recovered(op));
    }
    anomalies.extend(incidents(history));
    anomalies
}

/// How far `poll` showed its node's copy of the queue that `held` is waiting on to reach.
fn end_shown(poll: &Op, held: &Op) -> Option<u64> {
    match (poll.call, poll.reply()?, held.call) {
        (
            Call::Poll { topic, from, .. },
            Reply::Polled { max_offset, .. },
            Call::Poll { topic: t, from: f, .. },
        ) if (topic, from.queue) == (t, f.queue) => Some(*max_offset),
        _ => None,
    }
}

fn missed_wake_up(held: &Op, all: &Polls) -> Option<Anomaly> {
    let polls = &all.answered;
    let Call::Poll { topic, from, .. } = held.call else { return None };
    if held.end - held.start < LEFT_BEHIND_FOR {
        return None;
    }
    // A pull that is ahead of its node waits for the leader's word, which is not a hold.
    polls
        .iter()
        .find(|poll| poll.end < held.start && end_shown(poll, held) >= Some(from.offset))?;
    let proof = polls
        .iter()
        .filter(|poll| end_shown(poll, held) > Some(from.offset))
        .min_by_key(|poll| poll.end)?;
    // A reply that shows an old end of the queue was made long ago: it was slow on its way, and not held.
    let outdated = |poll: &&Op| {
        poll.end + LEFT_BEHIND_FOR / 2 < held.end && end_shown(poll, held) > end_shown(held, held)
    };
    if !held.messages().is_empty() && polls.iter().any(outdated) {
        return None;
    }
    let late = left_behind(held, proof.end.max(held.start), all)?;
    let explanation =
        format!("a pull of {} {from} stayed held {late:.1} s after its node had it", topic.name());
    Some(Anomaly::new(Kind::MissedWakeUp, [proof, held], explanation))
}

fn overdue(held: &Op, all: &Polls) -> Option<Anomaly> {
    let polls = &all.answered;
    let Call::Poll { wait_ms, .. } = held.call else { return None };
    // The deadline runs from when the node took the pull, which a pause may put off: count from its next answer.
    let taken = polls.get(polls.partition_point(|poll| poll.start <= held.start))?.end;
    let deadline = taken.saturating_add(wait_ms.saturating_mul(MILLISECOND));
    let late =
        left_behind(held, deadline.saturating_add(DEADLINE_GRACE), all)? + seconds(DEADLINE_GRACE);
    Some(Anomaly::new(
        Kind::OverdueHold,
        [held],
        format!("a pull was held {late:.1} s past its deadline"),
    ))
}

/// For how many seconds after `since` the witnesses overtook `held`, if they did so for long enough.
fn left_behind(held: &Op, since: Micros, all: &Polls) -> Option<f64> {
    let polls = &all.answered;
    let later = &polls[polls.partition_point(|poll| poll.start < since)..];
    let during = later.iter().take_while(|poll| poll.start < held.end);
    // Other queues tell nothing about its shard.
    let needs_own_queue = all.may_have_waited_for_its_shard(held);
    let is_witness = |poll: &Op| !needs_own_queue || end_shown(poll, held).is_some();
    let mut overtakers: Vec<_> =
        during.filter(|poll| poll.end < held.end && is_witness(poll)).collect();
    overtakers.sort_by_key(|poll| poll.end);
    let mut chain: Vec<Micros> = Vec::new();
    for poll in overtakers {
        if chain.last().is_none_or(|&end| end <= poll.start) {
            chain.push(poll.end);
        }
    }
    let (first, last) = (*chain.first()?, *chain.last()?);
    (chain.len() >= WITNESSES && last - first >= LEFT_BEHIND_FOR).then(|| seconds(last - since))
}

fn not_recovered(op: &Op) -> Option<Anomaly> {
    let (Call::Recover | Call::ReadAll { .. }, Outcome::Failed(why), Some(node)) =
        (op.call, &op.outcome, op.node)
    else {
        return None;
    };
    let explanation = format!(
        "node {node} was not serving {:.0} s after healing: {why}",
        seconds(op.end - op.start)
    );
    Some(Anomaly::new(Kind::NoRecovery, [op], explanation))
}

fn incidents(history: &History) -> impl Iterator<Item = Anomaly> {
    history.incidents.iter().map(|incident| {
        let node = incident.node;
        let (kind, explanation) = match &incident.what {
            Mishap::Exited { log } => {
                (Kind::Crashed, format!("node {node} exited by itself: {log}"))
            }
            Mishap::IgnoredSigterm => {
                (Kind::Crashed, format!("node {node} hung instead of stopping"))
            }
            Mishap::FalseAlarm { log } => {
                (Kind::StoreGivenUp, format!("node {node} raised an alarm over a store: {log}"))
            }
            Mishap::Unnoticed { what } => (Kind::CopyAccepted, format!("node {node}: {what}")),
            Mishap::Swept { pulls } => {
                (Kind::MissedWakeUp, format!("node {node}'s sweep had to wake {pulls} pulls"))
            }
        };
        Anomaly { kind, explanation, time: incident.time, ops: vec![] }
    })
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::*;
    use crate::history::{Incident, Place, PollStatus, Topic};

    /// Node 1 is empty, and holds a pull at offset 0 with a wait of 4 s from 10 ms until `end_ms`.
    fn held_until(end_ms: u64) -> Example {
        let nothing = Reply::Polled {
            status: PollStatus::NoNewMessage,
            next_offset: 0,
            max_offset: 0,
            messages: vec![],
        };
        Example::new(Topic::Log)
            .send(7, unknown())
            .poll(0, &[])
            .polled(0, 4_000, nothing)
            .during(10, end_ms)
    }

    /// Adds a poll every 100 ms of the range, each finding these messages.
    fn witnessed(
        example: Example,
        range_ms: std::ops::Range<u64>,
        found: &[(u64, u64)],
    ) -> Example {
        range_ms
            .step_by(100)
            .fold(example, |example, time| example.poll(0, found).during(time, time + 1))
    }

    #[test]
    fn a_pull_is_woken_once_its_node_has_the_message() {
        witnessed(held_until(6_000), 100..6_000, &[(0, 7)]).shows(&[Kind::MissedWakeUp]);
        witnessed(held_until(6_000), 100..6_000, &[]).shows(&[]);
        witnessed(held_until(6_000).on(2), 100..6_000, &[(0, 7)]).shows(&[]);
    }

    #[test]
    fn a_pull_that_waits_for_its_shard_is_not_overtaken_by_other_queues() {
        let witnessed_in = |queue, is_served: bool, probe_ms: u64| {
            let waiting = |queue, wait_ms| Call::Poll {
                topic: Topic::Log,
                from: Place { queue, offset: 0 },
                wait_ms,
            };
            let poll = |queue| waiting(queue, 0);
            let reply = Reply::Polled {
                status: PollStatus::NoNewMessage,
                next_offset: 0,
                max_offset: 1,
                messages: vec![],
            };
            let held = Example::new(Topic::Log)
                .send(7, unknown())
                .poll(0, &[(0, 7)])
                .op(
                    waiting(0, 8_000),
                    if is_served { Outcome::Ok(reply.clone()) } else { failed() },
                )
                .during(10, 6_000)
                .op(poll(0), failed())
                .during(20, 20 + probe_ms);
            let witness = |example: Example, time| {
                example.op(poll(queue), Outcome::Ok(reply.clone())).during(time, time + 1)
            };
            let found = check(&(100..6_000).step_by(100).fold(held, witness).history);
            Vec::from_iter(found.into_iter().map(|it| it.kind))
        };
        assert_eq!(witnessed_in(0, false, 1), [Kind::MissedWakeUp]);
        assert_eq!(witnessed_in(1, false, 1), []);
        assert_eq!(witnessed_in(0, true, 5_000), [Kind::MissedWakeUp]);
        assert_eq!(witnessed_in(1, true, 5_000), []);
        assert_eq!(witnessed_in(1, true, 1), [Kind::MissedWakeUp]);
    }

    #[test]
    fn a_slow_reply_is_no_missed_wake_up() {
        let both = [(0, 7), (1, 8)];
        let answered_with = |found: &[(u64, u64)]| {
            let sent = Example::new(Topic::Log).send(7, unknown()).send(8, unknown()).poll(0, &[]);
            witnessed(sent.poll(0, found).during(10, 6_000), 100..6_000, &both)
        };
        answered_with(&both).shows(&[Kind::MissedWakeUp]);
        answered_with(&both[..1]).shows(&[]);
    }

    #[test]
    fn a_hold_ends_near_its_deadline() {
        witnessed(held_until(15_000), 100..15_000, &[]).shows(&[Kind::OverdueHold]);
        witnessed(held_until(8_000), 100..14_000, &[]).shows(&[]);
    }

    #[test]
    fn a_stalled_machine_trips_nothing() {
        let before = witnessed(held_until(60_000), 100..500, &[(0, 7)]);
        witnessed(before, 59_500..60_000, &[(0, 7)]).shows(&[]);
        witnessed(held_until(24_000), 20_000..24_000, &[]).shows(&[]);
    }

    #[test]
    fn service_comes_back_after_healing() {
        Example::new(Topic::Log).op(Call::Recover, done()).shows(&[]);
        Example::new(Topic::Log).op(Call::Recover, failed()).shows(&[Kind::NoRecovery]);
        Example::new(Topic::Log)
            .op(Call::ReadAll { topic: Topic::Log }, failed())
            .shows(&[Kind::NoRecovery]);
    }

    #[test]
    fn a_crash_a_wrong_verdict_on_a_store_or_a_needed_sweep_is_an_anomaly() {
        let exited = Mishap::Exited { log: "panicked".to_owned() };
        for (what, kind) in [
            (exited, Kind::Crashed),
            (Mishap::FalseAlarm { log: "damaged".into() }, Kind::StoreGivenUp),
            (Mishap::Unnoticed { what: "an old copy".into() }, Kind::CopyAccepted),
            (Mishap::Swept { pulls: 1.0 }, Kind::MissedWakeUp),
        ] {
            let mut example = Example::new(Topic::Log);
            example.history.incidents.push(Incident { time: 0, node: 1, what });
            example.shows(&[kind]);
        }
    }
}
