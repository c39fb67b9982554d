//! Builds the small histories of the checks' tests.

use std::collections::BTreeSet;

use super::Kind;
use crate::history::{
    Call, History, MILLISECOND, Message, Mode, NodeId, Op, Outcome, Place, PollStatus, Reply,
    Topic, Value,
};

/// Operations take 1 ms and follow one another, unless `during` says otherwise. All use queue 0.
pub(crate) struct Example {
    pub(crate) history: History,
    topic: Topic,
    node: NodeId,
}

pub(crate) fn at(offset: u64) -> Place {
    Place { queue: 0, offset }
}

pub(crate) fn done() -> Outcome {
    Outcome::Ok(Reply::Done)
}

pub(crate) fn failed() -> Outcome {
    Outcome::Failed("refused".to_owned())
}

pub(crate) fn unknown() -> Outcome {
    Outcome::Unknown("timed out".to_owned())
}

pub(crate) fn stored(offset: u64) -> Outcome {
    Outcome::Ok(Reply::Stored(at(offset)))
}

/// Messages from pairs of offset and value.
pub(crate) fn messages(pairs: &[(u64, Value)]) -> Vec<Message> {
    pairs
        .iter()
        .map(|&(offset, value)| Message { place: at(offset), value: Some(value), attempt: None })
        .collect()
}

impl Example {
    pub(crate) fn new(topic: Topic) -> Self {
        Self { history: History { ended: true, ..History::default() }, topic, node: 1 }
    }

    /// Sends the following operations to this node.
    pub(crate) fn on(self, node: NodeId) -> Self {
        Self { node, ..self }
    }

    pub(crate) fn op(mut self, call: Call, outcome: Outcome) -> Self {
        let (id, start) = (self.history.ops.len(), self.history.duration() + MILLISECOND);
        let (process, node) = ("client".to_owned(), Some(self.node));
        self.history.ops.push(Op {
            id,
            process,
            node,
            call,
            start,
            end: start + MILLISECOND,
            outcome,
        });
        self
    }

    /// Moves the last operation.
    pub(crate) fn during(mut self, start_ms: u64, end_ms: u64) -> Self {
        let op = self.history.ops.last_mut().unwrap();
        (op.start, op.end) = (start_ms * MILLISECOND, end_ms * MILLISECOND);
        self
    }

    pub(crate) fn send(self, value: Value, outcome: Outcome) -> Self {
        self.send_as(Mode::Plain, value, outcome)
    }

    pub(crate) fn send_as(self, mode: Mode, value: Value, outcome: Outcome) -> Self {
        let topic = self.topic;
        self.op(Call::Send { topic, value, mode }, outcome)
    }

    /// A poll that finds these pairs of offset and value.
    pub(crate) fn poll(self, from: u64, pairs: &[(u64, Value)]) -> Self {
        let next = pairs.last().map_or(from, |(offset, _)| offset + 1);
        let status = if pairs.is_empty() { PollStatus::NoNewMessage } else { PollStatus::Found };
        self.polled(
            from,
            0,
            Reply::Polled {
                status,
                next_offset: next,
                max_offset: next,
                messages: messages(pairs),
            },
        )
    }

    pub(crate) fn polled(self, from: u64, wait_ms: u64, reply: Reply) -> Self {
        let topic = self.topic;
        self.op(Call::Poll { topic, from: at(from), wait_ms }, Outcome::Ok(reply))
    }

    /// A final read that finds these values from offset 0 on.
    pub(crate) fn ends_with(self, values: &[Value]) -> Self {
        let pairs: Vec<_> = (0..).zip(values.iter().copied()).collect();
        self.read_all(messages(&pairs))
    }

    pub(crate) fn read_all(self, messages: Vec<Message>) -> Self {
        let topic = self.topic;
        self.op(Call::ReadAll { topic }, Outcome::Ok(Reply::Messages(messages)))
    }

    /// Asserts that all the checks together find exactly these kinds of anomaly.
    #[track_caller]
    pub(crate) fn shows(self, kinds: &[Kind]) {
        let anomalies = super::check(&self.history).anomalies;
        let found: BTreeSet<Kind> = anomalies.iter().map(|anomaly| anomaly.kind).collect();
        assert_eq!(found, kinds.iter().copied().collect(), "{anomalies:#?}");
    }
}
