//! What a source has at one time.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use holdfast_client::proto::{self, GroupCopy, PutTopicRequest, Waiter, WholeMessage};
use holdfast_model::Message;

/// The groups were read first, then the waiters, and the queues' ends last. That is the way in which a message moves,
/// so one that has left an earlier list is in a later one.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) groups: BTreeMap<String, GroupCopy>,
    pub(crate) topics: BTreeMap<String, SourceTopic>,
    /// The brokers that answered.
    pub(crate) reached: BTreeSet<String>,
    /// Why others did not.
    pub(crate) faults: Vec<String>,
    /// What the source is still needed for.
    pub(crate) needs: Vec<String>,
    /// What will not carry over.
    pub(crate) notes: Vec<String>,
    /// The topics that were not chosen.
    pub(crate) left_out: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct SourceTopic {
    pub(crate) settings: PutTopicRequest,
    pub(crate) incarnation: u64,
    /// In the order of the source's routes.
    pub(crate) lanes: Vec<SourceLane>,
    pub(crate) waiters: Vec<Waiter>,
    /// `None` if the source does not tell.
    pub(crate) bytes: Option<u64>,
    /// Why it cannot be copied, if so.
    pub(crate) obstacle: Option<String>,
}

#[derive(Clone, Default)]
pub(crate) struct SourceLane {
    /// Anything before a slash is its broker's name.
    pub(crate) name: String,
    /// What there is to copy.
    pub(crate) offsets: Range<u64>,
    /// The oldest offset that can be read.
    pub(crate) oldest: u64,
    /// The group whose retries it has.
    pub(crate) group: Option<String>,
    /// Where it is read.
    pub(crate) address: String,
    pub(crate) topic: String,
    pub(crate) queue: u32,
}

/// What a lane has from some offset on.
pub(crate) enum Stretch {
    /// Without a gap. Empty if there is nothing yet.
    Messages(Vec<WholeMessage>),
    /// `unfit` tells why Holdfast cannot take the one message. Without it, the source has deleted them.
    Lost { until: u64, unfit: Option<String> },
}

/// With nothing yet of its place.
pub(crate) fn whole_of(message: Message) -> WholeMessage {
    let priority = message.priority();
    let Message { id, body, tag, keys, properties, order_key, attributes, redeliveries } = message;
    let message = Some(proto::Message { id, body, tag, keys, properties, order_key, priority });
    WholeMessage {
        message,
        attributes: (&attributes).into(),
        redeliveries,
        ..WholeMessage::default()
    }
}

impl Survey {
    /// Whether a lane that it does not list is really gone.
    pub(crate) fn reaches(&self, lane: &str) -> bool {
        lane.split_once('/').is_none_or(|(broker, _)| self.reached.contains(broker))
    }
}

impl SourceTopic {
    pub(crate) fn queues(&self) -> impl Iterator<Item = &SourceLane> + Clone {
        self.lanes.iter().filter(|lane| lane.group.is_none())
    }

    pub(crate) fn lane(&self, name: &str) -> Option<&SourceLane> {
        self.lanes.iter().find(|lane| lane.name == name)
    }
}

impl Stretch {
    /// Of what a read from `from` returned, which goes on at `next`.
    pub(crate) fn of(from: u64, mut messages: Vec<WholeMessage>, next: u64) -> Self {
        let until = messages.first().map_or(next, |first| first.offset);
        if until > from {
            return Self::Lost { until, unfit: None };
        }
        messages.truncate(
            messages.iter().zip(from..).take_while(|(it, offset)| it.offset == *offset).count(),
        );
        Self::Messages(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_ends_at_any_gap() {
        let at = |offset: &u64| WholeMessage { offset: *offset, ..WholeMessage::default() };
        for (offsets, next, want) in [
            (&[5, 6, 8][..], 9, Ok(2)),
            (&[7], 8, Err(7)),
            (&[], 9, Err(9)),
            (&[], 5, Ok(0)),
            (&[], 2, Ok(0)),
        ] {
            let got = match Stretch::of(5, offsets.iter().map(at).collect(), next) {
                Stretch::Messages(messages) => Ok(messages.len()),
                Stretch::Lost { until, .. } => Err(until),
            };
            assert_eq!(got, want, "{offsets:?}");
        }
    }
}
