//! The commands and rows by which topics and groups are copied from a *source*: another cluster, or a file. The order
//! of variants and fields is the on-disk format.
//!
//! Each queue of the source is a *lane*. A lane's position moves in the same step as its messages are stored, and only
//! from where it stands, so no message is missed or stored twice, whoever copies and whatever fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use holdfast_model::{
    GroupChange, GroupName, Locator, Offset, QueueId, Result, TopicChange, TopicName, UserId,
    limits,
};
use serde::{Deserialize, Serialize};

/// A lane forgets any gaps beyond these, and its offsets are then no longer translated.
const GAPS_KEPT: usize = 64;

/// What a topic has from one source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorRow {
    /// Tells apart the source's topics of one name.
    pub incarnation: u64,
    pub is_import: bool,
    pub started_ms: u64,
    /// `None` while nobody else may send to the topic.
    pub promoted_ms: Option<u64>,
    /// All that the source had acknowledged by this log time is here.
    pub complete_ms: Option<u64>,
    /// The messages that were yet to be copied, at the last report.
    pub remaining: u64,
    /// Those that were appended after the promotion, and when the last was.
    pub late: u64,
    pub last_late_ms: Option<u64>,
    /// Those that an operator gave up.
    pub lost: u64,
    /// Its rows in [`Held`](crate::tables::Held).
    pub held: u64,
}

/// A queue of the source, and how far it has been copied. All offsets are the source's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneRow {
    pub name: String,
    pub queue: QueueId,
    /// Its messages are this group's retries, and become leases.
    pub group: Option<GroupName>,
    pub start: u64,
    pub next: u64,
    /// Up to here its queue has nothing else, so that its offsets are those of the source, less the gaps.
    pub same_until: Option<u64>,
    /// What was given up.
    pub gaps: Vec<Range<u64>>,
    /// Stands for the last message, by which the source is known again. 0: none.
    pub mark: u64,
}

impl LaneRow {
    /// The place in the queue that is as far as `offset`, or else the nearest before it.
    pub fn place_of(&self, offset: u64) -> Option<Offset> {
        let offset = offset.clamp(self.start, self.same_until?);
        let gaps = self.gaps.iter().map(|gap| gap.end.min(offset).saturating_sub(gap.start));
        Some(Offset(offset - gaps.sum::<u64>()))
    }

    /// Where the message at `offset` was put.
    pub fn message_at(&self, offset: u64) -> Option<Offset> {
        let is_copied = (self.start..self.same_until?).contains(&offset)
            && !self.gaps.iter().any(|gap| gap.contains(&offset));
        self.place_of(offset).filter(|_| is_copied)
    }

    /// Passes over `lost` messages, and then over `copied` ones that went to `offsets` of the queue.
    pub(crate) fn advance(&mut self, lost: u64, copied: u64, offsets: Range<Offset>) {
        let mut is_same = self.same_until == Some(self.next)
            && self.place_of(self.next) == Some(offsets.start)
            && offsets.end.0 - offsets.start.0 == copied;
        let (gap, has_room) = (self.next..self.next + lost, self.gaps.len() < GAPS_KEPT);
        match self.gaps.last_mut() {
            _ if lost == 0 => {}
            Some(last) if last.end == gap.start => last.end = gap.end,
            _ if has_room => self.gaps.push(gap),
            _ => is_same = false,
        }
        self.next += lost + copied;
        self.same_until = if is_same { Some(self.next) } else { self.same_until };
    }
}

/// What a message without an offset waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaits {
    Time(u64),
    /// The verdict of this producer group.
    Verdict(String),
}

/// A delayed or half message of the source, which gives it its offset until the topic is promoted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldRow {
    pub topic: TopicName,
    pub locator: Locator,
    pub queue: QueueId,
    pub bytes: u64,
    pub owner: UserId,
    pub awaits: Awaits,
    /// It has become a timer or a half here. The row stays, so that it is known if the source delivers it too.
    pub is_released: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirroredGroupRow {
    pub source: String,
    /// When it was first used here. It follows the source until then.
    pub arrived_ms: Option<u64>,
}

/// What a mirror last said of its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRow {
    /// As `--from` takes it.
    pub address: String,
    pub reported_ms: u64,
    /// What the source is still needed for.
    pub needs: Vec<String>,
    /// What cannot be copied, and why.
    pub problems: Vec<String>,
    /// One of its topics has been promoted.
    pub is_promoted: bool,
}

/// Makes a topic a copy, or brings its settings and lanes up to date.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub topic: TopicName,
    pub incarnation: u64,
    /// It may add to a topic that has messages.
    pub is_import: bool,
    pub change: TopicChange,
    /// Those that are new take the next queues, in this order. Only `name`, `group` and `start` count.
    pub lanes: Vec<LaneRow>,
}

/// How many queues a topic needs for its lanes.
pub fn queues_for(topic: &TopicName, lanes: &[LaneRow]) -> Result<u32> {
    let wanted = lanes.iter().filter(|lane| lane.group.is_none()).count();
    let wanted = if topic.holds_dead_letters() { 1 } else { wanted.max(1) };
    limits::check_size("the number of queues", wanted, limits::QUEUES as usize)?;
    Ok(u32::try_from(wanted).expect("within the limit"))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CopyTo {
    /// Nothing is stored unless the lane stands at `from`. The messages begin `lost` after that.
    Lane { lane: u32, from: u64, lost: u64, mark: u64 },
    /// Among the delayed and half messages, unless it is there.
    Held,
    /// Each becomes the group's lease that stands at its place in the list.
    Leases(GroupName, Vec<LeaseCopy>),
}

/// A group, and how far it has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupCopy {
    pub group: GroupName,
    pub change: GroupChange,
    pub leased_topics: BTreeSet<TopicName>,
    pub topics: Vec<Progress>,
    /// The dead letters that have been replayed or dropped.
    pub taken_letters: Vec<Range<u64>>,
    /// Moves nothing: a topic that is new to the group is read from its beginning.
    pub only_enters: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub topic: TopicName,
    /// By lane.
    pub offsets: BTreeMap<String, u64>,
    /// Those of one order key in order.
    pub leases: Vec<LeaseCopy>,
}

/// A message that a group has taken and not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseCopy {
    pub queue: QueueId,
    pub offset: u64,
    /// Another message may be at that offset.
    pub is_stray: bool,
    /// What the source finds the message by.
    pub key: u64,
    pub order_key: Option<u64>,
    pub attempts: u32,
    pub visible_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub address: String,
    pub needs: Vec<String>,
    pub problems: Vec<String>,
    /// Each with its `remaining` and its `complete_ms`.
    pub topics: Vec<(TopicName, u64, Option<u64>)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_are_translated_around_gaps_for_as_long_as_the_queue_has_nothing_else() {
        let mut lane = LaneRow { start: 10, next: 10, same_until: Some(10), ..LaneRow::default() };
        lane.advance(0, 2, Offset(10)..Offset(12));
        lane.advance(3, 2, Offset(12)..Offset(14));
        lane.advance(0, 2, Offset(15)..Offset(17));
        let offsets = [0, 11, 13, 15, 16, 17, 19];
        assert_eq!(offsets.map(|it| lane.place_of(it).unwrap().0), [10, 11, 12, 12, 13, 14, 14]);
        let messages = offsets.map(|it| lane.message_at(it).map(|it| it.0));
        assert_eq!(messages, [None, Some(11), None, Some(12), Some(13), None, None]);
    }
}
