//! Whether each value is there, given what its sender was told.
//!
//! The replies to a value's sends, recalls and transaction verdicts decide whether it must, may or must not
//! be read. An unknown outcome only ever widens that to "may".

use std::collections::{BTreeMap, HashSet};

use super::{Anomaly, Kind};
use crate::history::{Call, History, MILLISECOND, Mode, Op, Topic, Value, seconds};

/// Due times travel as wall-clock milliseconds, while the history has a monotonic clock.
const CLOCK_TOLERANCE: u64 = 5 * MILLISECOND;

/// All that was asked for one value.
pub(super) struct Story<'a> {
    pub(super) topic: Topic,
    pub(super) mode: Mode,
    pub(super) sends: Vec<&'a Op>,
    recalls: Vec<&'a Op>,
    commits: Vec<&'a Op>,
    rollbacks: Vec<&'a Op>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Required,
    Allowed,
    Forbidden(Kind, &'static str),
}

pub(super) fn stories(history: &History) -> BTreeMap<Value, Story<'_>> {
    let mut stories = BTreeMap::new();
    for op in &history.ops {
        if let Call::Send { topic, value, mode } = op.call {
            let new = || Story {
                topic,
                mode,
                sends: vec![],
                recalls: vec![],
                commits: vec![],
                rollbacks: vec![],
            };
            stories.entry(value).or_insert_with(new).sends.push(op);
        } else if let Call::Recall { value } | Call::EndTransaction { value, .. } = op.call
            && let Some(story) = stories.get_mut(&value)
        {
            match op.call {
                Call::EndTransaction { commit: true, .. } => story.commits.push(op),
                Call::EndTransaction { commit: false, .. } => story.rollbacks.push(op),
                _ => story.recalls.push(op),
            }
        }
    }
    stories
}

fn happened(ops: &[&Op]) -> bool {
    ops.iter().any(|op| op.is_ok())
}

fn may_have_happened(ops: &[&Op]) -> bool {
    ops.iter().any(|op| !op.is_failed())
}

impl<'a> Story<'a> {
    pub(super) fn fate(&self) -> Fate {
        let half = self.mode == Mode::Half;
        if !may_have_happened(&self.sends) {
            Fate::Forbidden(Kind::RejectedButRead, "every send of it was rejected")
        } else if happened(&self.recalls) {
            Fate::Forbidden(Kind::RecalledButRead, "it was recalled")
        } else if half && happened(&self.commits) {
            Fate::Required
        } else if half && (happened(&self.rollbacks) || !may_have_happened(&self.commits)) {
            Fate::Forbidden(Kind::UncommittedRead, "it was never committed")
        } else if !half && happened(&self.sends) && !may_have_happened(&self.recalls) {
            Fate::Required
        } else {
            Fate::Allowed
        }
    }

    fn ops(&self) -> impl Iterator<Item = &'a Op> {
        [&self.sends, &self.recalls, &self.commits, &self.rollbacks].into_iter().flatten().copied()
    }

    /// What is wrong with `read` having returned this value.
    fn objection_to(&self, read: &Op) -> Option<(Kind, String)> {
        match (self.fate(), self.mode) {
            (Fate::Forbidden(kind, reason), _) => Some((kind, format!("although {reason}"))),
            (_, Mode::Delayed { due }) if read.end + CLOCK_TOLERANCE < due => {
                Some((Kind::Early, format!("{:.3} s before it was due", seconds(due - read.end))))
            }
            (_, Mode::Half) if self.commits.iter().all(|commit| read.end < commit.start) => {
                Some((Kind::UncommittedRead, "before it was committed".to_owned()))
            }
            _ => None,
        }
    }
}

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let stories = stories(history);
    let mut anomalies = wrongly_read(history, &stories);
    anomalies.extend(lost(history, &stories));
    for (value, story) in &stories {
        if happened(&story.commits) && happened(&story.rollbacks) {
            let explanation = format!("value {value} was both committed and rolled back");
            anomalies.push(Anomaly::new(Kind::TwoVerdicts, story.ops(), explanation));
        }
    }
    anomalies
}

fn wrongly_read(history: &History, stories: &BTreeMap<Value, Story>) -> Vec<Anomaly> {
    let mut anomalies = Vec::new();
    let mut reported = HashSet::new();
    for read in &history.ops {
        let Some(topic) = read.call.topic() else { continue };
        for message in read.messages() {
            let story = message
                .value
                .and_then(|value| stories.get(&value))
                .filter(|s| s.topic == topic.source());
            let objection = match (message.value, story) {
                (None, _) => Some((Kind::Corrupt, "with a damaged body".to_owned())),
                (Some(_), None) => {
                    Some((Kind::Unexpected, "although nobody sent it there".to_owned()))
                }
                (Some(_), Some(story)) => story.objection_to(read),
            };
            if let Some((kind, why)) = objection
                && reported.insert((kind, topic, message.place))
            {
                let what =
                    message.value.map_or("a message".to_owned(), |value| format!("value {value}"));
                let explanation =
                    format!("{what} was read from {} {} {why}", topic.name(), message.place);
                let ops = story.into_iter().flat_map(Story::ops).chain([read]);
                anomalies.push(Anomaly::new(kind, ops, explanation));
            }
        }
    }
    anomalies
}

fn lost(history: &History, stories: &BTreeMap<Value, Story>) -> Vec<Anomaly> {
    let mut missing: BTreeMap<Value, Vec<&Op>> = BTreeMap::new();
    for (topic, read) in super::storage::final_reads(history) {
        let present: HashSet<Value> =
            read.messages().iter().filter_map(|message| message.value).collect();
        for (value, story) in stories {
            if story.topic == topic && story.fate() == Fate::Required && !present.contains(value) {
                missing.entry(*value).or_default().push(read);
            }
        }
    }
    let report = |(value, reads): (Value, Vec<&Op>)| {
        let story = &stories[&value];
        let nodes: Vec<_> = reads.iter().filter_map(|read| read.node).collect();
        let explanation = format!(
            "value {value} was acknowledged, and is not in {} on nodes {nodes:?}",
            story.topic.name()
        );
        Anomaly::new(Kind::Lost, story.ops().chain(reads), explanation)
    };
    missing.into_iter().map(report).collect()
}

/// Whether every delayed message that must fall due has been seen by a consumer.
pub(super) fn all_due_were_read(history: &History) -> bool {
    let read: HashSet<Value> =
        history.ops.iter().flat_map(Op::messages).filter_map(|message| message.value).collect();
    stories(history).iter().all(|(value, story)| {
        !matches!(story.mode, Mode::Delayed { .. })
            || story.fate() != Fate::Required
            || read.contains(value)
    })
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::*;
    use crate::history::{Message, SECOND};

    fn log() -> Example {
        Example::new(Topic::Log)
    }

    fn delayed() -> Example {
        Example::new(Topic::Delays).send_as(Mode::Delayed { due: SECOND }, 7, done())
    }

    fn half() -> Example {
        Example::new(Topic::Transactions).send_as(Mode::Half, 7, done())
    }

    const COMMIT: Call = Call::EndTransaction { value: 7, commit: true };
    const ROLLBACK: Call = Call::EndTransaction { value: 7, commit: false };
    const RECALL: Call = Call::Recall { value: 7 };

    #[test]
    fn an_acknowledged_value_must_be_there() {
        log().send(7, stored(0)).ends_with(&[7]).shows(&[]);
        log().send(7, stored(0)).ends_with(&[]).shows(&[Kind::Lost]);
        log().send(7, unknown()).send(7, stored(0)).ends_with(&[]).shows(&[Kind::Lost]);
    }

    #[test]
    fn an_unknown_send_may_go_either_way() {
        log().send(7, unknown()).ends_with(&[]).shows(&[]);
        log().send(7, unknown()).send(7, failed()).ends_with(&[7]).shows(&[]);
    }

    #[test]
    fn a_rejected_value_must_not_be_read() {
        log().send(7, failed()).ends_with(&[7]).shows(&[Kind::RejectedButRead]);
    }

    #[test]
    fn only_what_was_sent_may_be_read() {
        log().ends_with(&[7]).shows(&[Kind::Unexpected]);
        log()
            .read_all(vec![Message { place: at(0), value: None, attempt: None }])
            .shows(&[Kind::Corrupt]);
    }

    #[test]
    fn a_delayed_message_comes_and_never_early() {
        delayed().poll(0, &[(0, 7)]).during(10, 1_000).ends_with(&[7]).shows(&[]);
        delayed().poll(0, &[(0, 7)]).during(10, 990).shows(&[Kind::Early]);
        delayed().ends_with(&[]).shows(&[Kind::Lost]);
    }

    #[test]
    fn a_recalled_message_never_comes() {
        delayed().op(RECALL, done()).ends_with(&[]).shows(&[]);
        delayed().op(RECALL, unknown()).ends_with(&[]).shows(&[]);
        delayed().op(RECALL, failed()).ends_with(&[]).shows(&[Kind::Lost]);
        delayed()
            .op(RECALL, done())
            .ends_with(&[7])
            .during(2_000, 2_001)
            .shows(&[Kind::RecalledButRead]);
    }

    #[test]
    fn the_drain_waits_for_delayed_messages() {
        assert!(!all_due_were_read(&delayed().history));
        assert!(all_due_were_read(&delayed().poll(0, &[(0, 7)]).history));
    }

    #[test]
    fn a_half_message_is_read_if_and_only_if_committed() {
        half().op(COMMIT, done()).ends_with(&[7]).shows(&[]);
        half().op(COMMIT, unknown()).ends_with(&[7]).shows(&[]);
        half().op(COMMIT, done()).ends_with(&[]).shows(&[Kind::Lost]);
        half().ends_with(&[7]).shows(&[Kind::UncommittedRead]);
        half()
            .op(COMMIT, unknown())
            .op(ROLLBACK, done())
            .ends_with(&[7])
            .shows(&[Kind::UncommittedRead]);
        half()
            .poll(0, &[(0, 7)])
            .op(COMMIT, done())
            .ends_with(&[7])
            .shows(&[Kind::UncommittedRead]);
    }

    #[test]
    fn a_transaction_has_one_verdict() {
        half().op(COMMIT, done()).op(ROLLBACK, failed()).ends_with(&[7]).shows(&[]);
        half().op(COMMIT, done()).op(ROLLBACK, done()).ends_with(&[7]).shows(&[Kind::TwoVerdicts]);
    }
}
