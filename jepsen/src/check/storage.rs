//! Whether everyone saw the same gapless queues: one value at each offset, and one offset for each value.

use std::collections::{HashMap, HashSet};

use super::fate::stories;
use super::{Anomaly, Kind};
use crate::history::{Call, History, Op, Place, Reply, Topic, Value};

/// A reply that put a value at a place: an acknowledgement or a read.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    op: &'a Op,
    topic: Topic,
    place: Place,
    value: Value,
}

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let sightings = sightings(history);
    [
        conflicts(&sightings),
        gaps(history),
        vanished(history, &sightings),
        differences(history),
        reordered(history),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The final reads that succeeded.
pub(super) fn final_reads(history: &History) -> impl Iterator<Item = (Topic, &Op)> {
    history.ops.iter().filter_map(|op| match op.call {
        Call::ReadAll { topic } if op.is_ok() => Some((topic, op)),
        _ => None,
    })
}

/// Leaves out those that repeat an earlier one of the same sort.
fn sightings(history: &History) -> Vec<Sighting<'_>> {
    let mut all = Vec::new();
    for op in &history.ops {
        if let (Call::Send { topic, value, .. }, Some(&Reply::Stored(place))) =
            (op.call, op.reply())
        {
            all.push(Sighting { op, topic, place, value });
        } else if let Some(topic) = op.call.topic() {
            all.extend(
                op.messages()
                    .iter()
                    .filter_map(|m| Some(Sighting { op, topic, place: m.place, value: m.value? })),
            );
        }
    }
    let mut seen = HashSet::new();
    all.retain(|s| seen.insert((s.op.call.name(), s.topic, s.place, s.value)));
    all
}

fn conflicts(sightings: &[Sighting]) -> Vec<Anomaly> {
    let mut anomalies = Vec::new();
    let (mut by_place, mut by_value, mut seen) = (HashMap::new(), HashMap::new(), HashSet::new());
    for &Sighting { op, topic, place, value } in
        sightings.iter().filter(|s| seen.insert((s.topic, s.place, s.value)))
    {
        let name = topic.name();
        let (other, first) = *by_place.entry((topic, place)).or_insert((value, op));
        if other != value {
            let explanation = format!("{name} {place} held both value {other} and value {value}");
            anomalies.push(Anomaly::new(Kind::OffsetConflict, [first, op], explanation));
        }
        let (other, first) = *by_value.entry((topic, value)).or_insert((place, op));
        if other != place {
            let explanation = format!("value {value} is in {name} at both {other} and {place}");
            anomalies.push(Anomaly::new(Kind::Duplicated, [first, op], explanation));
        }
    }
    anomalies
}

fn gaps(history: &History) -> Vec<Anomaly> {
    let mut anomalies = Vec::new();
    for (topic, read) in final_reads(history) {
        let mut next: HashMap<u32, u64> = HashMap::new();
        for place in read.messages().iter().map(|message| message.place) {
            let expected = next.insert(place.queue, place.offset.saturating_add(1)).unwrap_or(0);
            if place.offset != expected {
                let explanation =
                    format!("{} has {place} where offset {expected} belongs", topic.name());
                anomalies.push(Anomaly::new(Kind::Gap, [read], explanation));
            }
        }
    }
    anomalies
}

fn vanished(history: &History, sightings: &[Sighting]) -> Vec<Anomaly> {
    let mut anomalies = Vec::new();
    let mut reported = HashSet::new();
    for (topic, read) in final_reads(history) {
        let present: HashSet<_> =
            read.messages().iter().map(|message| (message.place, message.value)).collect();
        for &Sighting { op, place, value, .. } in
            sightings.iter().filter(|sighting| sighting.topic == topic)
        {
            let delivered = !matches!(op.call, Call::Send { .. } | Call::ReadAll { .. });
            if delivered
                && !present.contains(&(place, Some(value)))
                && reported.insert((place, value))
            {
                let explanation = format!(
                    "value {value} was delivered from {} {place}, and is gone",
                    topic.name()
                );
                anomalies.push(Anomaly::new(Kind::Vanished, [op, read], explanation));
            }
        }
    }
    anomalies
}

fn differences(history: &History) -> Vec<Anomaly> {
    let mut anomalies = Vec::new();
    let mut first_reads = HashMap::new();
    for (topic, read) in final_reads(history) {
        let first: &Op = first_reads.entry(topic).or_insert(read);
        let (theirs, ours) = (first.messages(), read.messages());
        let alike = theirs.iter().zip(ours).take_while(|(a, b)| a == b).count();
        if let Some(message) = theirs.get(alike).or(ours.get(alike)) {
            let nodes: Vec<_> = [first.node, read.node].into_iter().flatten().collect();
            let explanation =
                format!("nodes {nodes:?} differ in {} at {}", topic.name(), message.place);
            anomalies.push(Anomaly::new(Kind::ReplicasDiffer, [first, read], explanation));
        }
    }
    anomalies
}

/// A send whose first try had no clear outcome may land at any later time, so it has no place in the order.
fn reordered(history: &History) -> Vec<Anomaly> {
    let mut sends: Vec<(&Op, Topic, Place)> = stories(history)
        .values()
        .filter_map(|story| match story.sends[0].reply() {
            Some(&Reply::Stored(place)) => Some((story.sends[0], story.topic, place)),
            _ => None,
        })
        .collect();
    sends.sort_by_key(|(op, ..)| op.id);

    let mut anomalies = Vec::new();
    let mut latest = HashMap::new();
    for (op, topic, place) in sends {
        if let Some((earlier, before)) =
            latest.insert((&op.process, topic, place.queue), (op, place))
            && place < before
        {
            let explanation = format!("{} sent to {before} first, and then to {place}", op.process);
            anomalies.push(Anomaly::new(Kind::Reordered, [earlier, op], explanation));
        }
    }
    anomalies
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::*;

    /// Values 7 and 8 may or may not have been stored.
    fn two_unknown() -> Example {
        Example::new(Topic::Log).send(7, unknown()).send(8, unknown())
    }

    #[test]
    fn agreeing_replies_pass() {
        let example =
            Example::new(Topic::Log).send(7, stored(0)).send(8, stored(1)).send(7, stored(0));
        example.poll(0, &[(0, 7), (1, 8)]).ends_with(&[7, 8]).on(2).ends_with(&[7, 8]).shows(&[]);
    }

    #[test]
    fn a_value_is_stored_once() {
        two_unknown().ends_with(&[7, 8, 7]).shows(&[Kind::Duplicated]);
        Example::new(Topic::Log).send(7, stored(0)).send(7, stored(1)).shows(&[Kind::Duplicated]);
    }

    #[test]
    fn an_offset_holds_one_value() {
        Example::new(Topic::Log)
            .send(7, stored(0))
            .send(8, stored(0))
            .shows(&[Kind::OffsetConflict]);
        two_unknown().poll(0, &[(0, 7)]).poll(0, &[(0, 8)]).shows(&[Kind::OffsetConflict]);
    }

    #[test]
    fn offsets_have_no_gaps() {
        two_unknown().read_all(messages(&[(0, 7), (2, 8)])).shows(&[Kind::Gap]);
        two_unknown().read_all(messages(&[(1, 8)])).shows(&[Kind::Gap]);
    }

    #[test]
    fn a_delivered_message_stays() {
        two_unknown().poll(0, &[(0, 7)]).ends_with(&[]).shows(&[Kind::Vanished]);
    }

    #[test]
    fn replicas_are_equal() {
        two_unknown().ends_with(&[7]).on(2).ends_with(&[7, 8]).shows(&[Kind::ReplicasDiffer]);
        two_unknown()
            .ends_with(&[7])
            .on(2)
            .ends_with(&[8])
            .shows(&[Kind::ReplicasDiffer, Kind::OffsetConflict]);
    }

    #[test]
    fn a_producer_keeps_its_order() {
        Example::new(Topic::Log).send(7, stored(1)).send(8, stored(0)).shows(&[Kind::Reordered]);
        Example::new(Topic::Log)
            .send(7, unknown())
            .send(7, stored(1))
            .send(8, stored(0))
            .shows(&[]);
    }
}
