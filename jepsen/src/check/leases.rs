//! Whether groups got each message until it was acknowledged, one holder at a time, and then never again.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fate::{Fate, stories};
use super::storage::final_reads;
use super::{Anomaly, Kind};
use crate::history::{Call, History, MILLISECOND, Micros, Mode, Op, Topic, Value};
use crate::schedule::FaultKind;

/// The order key whose first message is never acknowledged. It must hold up no other key.
pub(crate) const STUCK_KEY: u32 = 0;

/// Leases run on the log's time, which may trail the true time by a few heartbeats.
const LEASE_TOLERANCE: Micros = 250 * MILLISECOND;

/// How long after a clock is set right a node may still go by the wrong one.
const CLOCK_SETTLES: Micros = 3_000 * MILLISECOND;

/// What consumers did with one value.
#[derive(Default)]
struct Handling<'a> {
    /// With the attempt that each was told.
    deliveries: Vec<(u32, &'a Op)>,
    /// Only those that may have taken effect, as with `nacks`.
    acks: Vec<&'a Op>,
    nacks: Vec<&'a Op>,
}

fn handlings(history: &History) -> BTreeMap<Value, Handling<'_>> {
    let mut all: BTreeMap<Value, Handling> = BTreeMap::new();
    for op in history.ops.iter().filter(|op| !op.is_failed()) {
        match op.call {
            Call::Ack { value, .. } => all.entry(value).or_default().acks.push(op),
            Call::Nack { value, .. } => all.entry(value).or_default().nacks.push(op),
            _ => {
                for (value, attempt) in op.messages().iter().filter_map(|m| m.value.zip(m.attempt))
                {
                    all.entry(value).or_default().deliveries.push((attempt, op));
                }
            }
        }
    }
    for handling in all.values_mut() {
        handling.deliveries.sort_by_key(|(attempt, op)| (*attempt, op.end));
    }
    all
}

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let handlings = handlings(history);
    let mut anomalies = keys_out_of_order(history, &handlings);
    for (&value, handling) in &handlings {
        anomalies.extend(delivered_after_ack(value, handling));
        anomalies.extend(overlap(history, value, handling));
    }
    // Consumers were given their time only if the run got as far as the final reads.
    if final_reads(history).next().is_some() {
        anomalies.extend(undelivered(history));
    }
    anomalies
}

fn delivered_after_ack(value: Value, handling: &Handling) -> Option<Anomaly> {
    let ack = handling.acks.iter().filter(|ack| ack.is_ok()).min_by_key(|ack| ack.end)?;
    let (attempt, receive) =
        handling.deliveries.iter().find(|(_, receive)| ack.end < receive.start)?;
    let explanation =
        format!("value {value} was acknowledged, and then delivered as attempt {attempt}");
    Some(Anomaly::new(Kind::DeliveredAfterAck, [*ack, *receive], explanation))
}

fn overlap(history: &History, value: Value, handling: &Handling) -> Option<Anomaly> {
    handling.deliveries.windows(2).find_map(|pair| {
        let [(attempt, first), (next_attempt, second)] = *pair else { return None };
        let Call::Receive { lease_ms, .. } = first.call else { return None };
        let expiry = first.start.saturating_add(lease_ms.saturating_mul(MILLISECOND));
        let given_up =
            handling.nacks.iter().any(|nack| first.end < nack.start && nack.start < second.end);
        let clocks_wrong = history.faults.iter().any(|fault| {
            fault.kind == FaultKind::Clock
                && fault.start < second.end
                && first.start < fault.end + CLOCK_SETTLES
        });
        let too_soon = second.end + LEASE_TOLERANCE < expiry && !given_up && !clocks_wrong;
        let explanation = format!(
            "value {value} was leased as attempt {attempt}, and meanwhile as attempt {next_attempt}"
        );
        (attempt == next_attempt || too_soon)
            .then(|| Anomaly::new(Kind::LeasesOverlap, [first, second], explanation))
    })
}

/// The values that a group is owed and has neither acknowledged, handled nor set aside as dead letters.
pub(super) fn undelivered(history: &History) -> Vec<Anomaly> {
    let mut finished = HashSet::new();
    for op in &history.ops {
        match op.call {
            Call::Ack { value, .. } if !op.is_failed() => finished.extend([value]),
            Call::Handle { .. } | Call::Poll { topic: Topic::DeadLetters, .. } => {
                finished.extend(op.messages().iter().filter_map(|message| message.value));
            }
            _ => {}
        }
    }
    let mut anomalies = Vec::new();
    for (value, story) in stories(history) {
        let owed =
            matches!(story.topic, Topic::Leases | Topic::Fifo | Topic::Members | Topic::Rocketmq)
                && story.fate() == Fate::Required
                && story.mode != Mode::Ordered { key: STUCK_KEY };
        if owed && !finished.contains(&value) {
            let explanation = format!(
                "group {} never finished value {value}, and was not given it",
                story.topic.name()
            );
            anomalies.push(Anomaly::new(Kind::Undelivered, story.sends, explanation));
        }
    }
    anomalies
}

/// No message may be delivered before the one ahead of it, with the same key, has been acknowledged.
fn keys_out_of_order(history: &History, handlings: &BTreeMap<Value, Handling>) -> Vec<Anomaly> {
    let Some((_, read)) = final_reads(history).find(|(topic, _)| *topic == Topic::Fifo) else {
        return vec![];
    };
    let stories = stories(history);
    let mut anomalies = Vec::new();
    let mut last_of_key = HashMap::new();
    for value in read.messages().iter().filter_map(|message| message.value) {
        let Some(Mode::Ordered { key }) = stories.get(&value).map(|story| story.mode) else {
            continue;
        };
        let Some(ahead) = last_of_key.insert(key, value) else { continue };
        let Some(&(_, receive)) =
            handlings.get(&value).and_then(|handling| handling.deliveries.first())
        else {
            continue;
        };
        let acks = handlings.get(&ahead).map_or(&[][..], |handling| &handling.acks);
        if acks.iter().all(|ack| receive.end < ack.start) {
            let explanation = format!(
                "key {key}: value {value} was delivered before value {ahead} was acknowledged"
            );
            anomalies.push(Anomaly::new(
                Kind::KeyOutOfOrder,
                [receive].iter().chain(acks).copied(),
                explanation,
            ));
        }
    }
    anomalies
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::*;
    use crate::history::{Message, Outcome, Reply};

    impl Example {
        /// Leases for 1 s the value that is stored at the offset of the same number.
        fn receive(self, topic: Topic, value: Value, attempt: u32) -> Self {
            let message = Message { place: at(value), value: Some(value), attempt: Some(attempt) };
            self.op(
                Call::Receive { topic, lease_ms: 1_000 },
                Outcome::Ok(Reply::Messages(vec![message])),
            )
        }

        fn ack(self, value: Value, outcome: Outcome) -> Self {
            self.op(Call::Ack { value, attempt: 1 }, outcome)
        }
    }

    fn leased() -> Example {
        Example::new(Topic::Leases).send(0, stored(0)).receive(Topic::Leases, 0, 1)
    }

    fn keyed(keys: [u32; 2]) -> Example {
        let example =
            Example::new(Topic::Fifo).send_as(Mode::Ordered { key: keys[0] }, 0, stored(0));
        example.send_as(Mode::Ordered { key: keys[1] }, 1, stored(1)).receive(Topic::Fifo, 0, 1)
    }

    #[test]
    fn an_acknowledged_message_never_comes_back() {
        let again =
            |outcome| leased().ack(0, outcome).receive(Topic::Leases, 0, 2).during(2_000, 2_001);
        again(done()).shows(&[Kind::DeliveredAfterAck]);
        again(unknown()).shows(&[]);
    }

    #[test]
    fn a_message_has_one_holder_at_a_time() {
        leased().receive(Topic::Leases, 0, 2).shows(&[Kind::LeasesOverlap]);
        leased().receive(Topic::Leases, 0, 1).during(2_000, 2_001).shows(&[Kind::LeasesOverlap]);
        leased().receive(Topic::Leases, 0, 2).during(10, 1_010).shows(&[]);
        leased()
            .op(Call::Nack { value: 0, attempt: 1 }, unknown())
            .receive(Topic::Leases, 0, 2)
            .shows(&[]);
    }

    #[test]
    fn an_unacknowledged_message_comes_back_or_is_a_dead_letter() {
        leased().ends_with(&[0]).shows(&[Kind::Undelivered]);
        leased().ack(0, failed()).ends_with(&[0]).shows(&[Kind::Undelivered]);
        leased().ack(0, done()).ends_with(&[0]).shows(&[]);
        let dead = Call::Poll { topic: Topic::DeadLetters, from: at(0), wait_ms: 0 };
        leased()
            .op(dead, Outcome::Ok(Reply::Messages(messages(&[(0, 0)]))))
            .ends_with(&[0])
            .shows(&[]);
    }

    #[test]
    fn some_member_handles_each_message() {
        let sent = || Example::new(Topic::Members).send(0, stored(0));
        let handled = Outcome::Ok(Reply::Messages(messages(&[(0, 0)])));
        sent().op(Call::Handle { topic: Topic::Members }, handled).ends_with(&[0]).shows(&[]);
        sent().ends_with(&[0]).shows(&[Kind::Undelivered]);
    }

    #[test]
    fn a_key_is_delivered_in_order() {
        keyed([1, 1])
            .ack(0, done())
            .receive(Topic::Fifo, 1, 1)
            .ack(1, done())
            .ends_with(&[0, 1])
            .shows(&[]);
        let early = |keys| {
            keyed(keys).receive(Topic::Fifo, 1, 1).ack(0, done()).ack(1, done()).ends_with(&[0, 1])
        };
        early([1, 1]).shows(&[Kind::KeyOutOfOrder]);
        early([1, 2]).shows(&[]);
    }

    #[test]
    fn a_stuck_key_holds_up_only_itself() {
        keyed([STUCK_KEY, STUCK_KEY]).ends_with(&[0, 1]).shows(&[]);
        keyed([STUCK_KEY, 1]).ends_with(&[0, 1]).shows(&[Kind::Undelivered]);
    }
}
