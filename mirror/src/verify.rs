//! Compares a copy with its source, message by message. It changes nothing.

use std::{collections::VecDeque, ops::Range};

use anyhow::Result;
use holdfast_client::proto::{GroupInfo, Lane, ListLanesRequest, WholeMessage};
use serde::Serialize;

use crate::{
    round::Mirror,
    source::holdfast,
    survey::{SourceLane, Stretch, Survey},
};

/// A copy is never stored later than its own cluster's clock says, which may be behind the source's.
const CLOCK_ERROR_MS: u64 = 10_000;
/// Of the differences.
const SHOWN: usize = 20;

/// How a topic compares.
#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    /// Its name.
    pub topic: String,
    /// The messages that are the same on both sides.
    pub equal: u64,
    /// Those that the copy should have, and has not, or not the same.
    pub different: u64,
    /// Those that are yet to be copied.
    pub remaining: u64,
    /// Those that the copy has deleted by its own retention, or that were given up.
    pub gone: u64,
}

/// What a comparison found.
#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    /// By name.
    pub topics: Vec<Comparison>,
    /// How many were compared.
    pub groups: usize,
    /// The first of them. Empty if the copy is right.
    pub differences: Vec<String>,
}

impl Verdict {
    fn differs(&mut self, what: String) {
        self.differences.extend((self.differences.len() < SHOWN).then_some(what));
    }
}

/// The offset in the copy, while that follows from the source's.
fn place_of(lane: &Lane, offset: u64) -> Option<u64> {
    let gaps: u64 = lane.gaps.iter().map(|gap| gap.end.min(offset).saturating_sub(gap.start)).sum();
    lane.same_until.filter(|until| offset <= *until).map(|_| offset - gaps)
}

fn is_same(source: &WholeMessage, copy: &WholeMessage) -> bool {
    (&source.message, &source.attributes, source.redeliveries)
        == (&copy.message, &copy.attributes, copy.redeliveries)
}

impl Mirror {
    /// Both sides may go on working meanwhile.
    pub async fn verify(&self) -> Result<Verdict> {
        let (target, mut verdict) = (&self.writer.client, Verdict::default());
        // The copy's first, so that they cannot have got ahead of what the source is seen to have.
        let (groups, status) = (target.groups().await?, self.own(&self.standing().await?));
        let survey = self.source.survey(&self.options.selection).await?;
        survey.faults.iter().for_each(|fault| verdict.differs(fault.clone()));
        self.options.selection.misses(&survey).into_iter().for_each(|it| verdict.differs(it));
        let mut all_lanes = Vec::new();
        for (name, from) in &survey.topics {
            let Some(known) = status.topics.iter().find(|it| it.topic == *name) else {
                verdict.differs(format!("topic {name} is not mirrored"));
                continue;
            };
            let lanes = target
                .list_lanes(ListLanesRequest { source: status.source.clone(), topic: name.clone() })
                .await?
                .lanes;
            let mut comparison = Comparison { topic: name.clone(), ..Comparison::default() };
            for from in from.queues() {
                match lanes.iter().find(|it| it.name == from.name) {
                    Some(lane) => self.compare(lane, from, (&mut comparison, &mut verdict)).await?,
                    None => comparison.remaining += from.offsets.end - from.offsets.start,
                }
            }
            verdict.topics.push(comparison);
            all_lanes.extend(known.promoted_ms.is_none().then_some((name, lanes)));
        }
        for name in survey.groups.keys() {
            let info =
                groups.iter().find(|it| it.group.as_ref().is_some_and(|it| it.name == *name));
            match status.groups.iter().find(|it| it.group == *name).zip(info) {
                None => verdict.differs(format!("group {name} is not mirrored")),
                Some((known, _)) if known.arrived_ms.is_some() => {}
                Some((_, info)) => all_lanes
                    .iter()
                    .filter_map(|(topic, lanes)| skips(&survey, name, info, topic, lanes))
                    .for_each(|it| verdict.differs(it)),
            }
            verdict.groups += 1;
        }
        Ok(verdict)
    }

    async fn compare(
        &self,
        lane: &Lane,
        from: &SourceLane,
        (counts, verdict): (&mut Comparison, &mut Verdict),
    ) -> Result<()> {
        counts.remaining += from.offsets.end.saturating_sub(lane.next);
        let (mut offsets, mut copies) =
            (lane.start.max(from.oldest)..lane.next.min(from.offsets.end), Copies::default());
        while !offsets.is_empty() {
            let messages = match self.source.read(from, offsets.clone()).await? {
                Stretch::Messages(messages) if messages.is_empty() => break,
                Stretch::Messages(messages) => messages,
                Stretch::Lost { until, .. } => {
                    offsets.start = until;
                    continue;
                }
            };
            offsets.start += messages.len() as u64;
            for message in messages {
                let is_given_up =
                    lane.gaps.iter().any(|gap| (gap.start..gap.end).contains(&message.offset));
                let place = place_of(lane, message.offset)
                    .filter(|_| lane.same_until > Some(message.offset));
                let is_equal = match place {
                    _ if is_given_up => None,
                    Some(place) => {
                        copies.at(self, (&counts.topic, lane.queue), place).await?.map(|copy| {
                            is_same(&message, &copy)
                                && message.stored_at_ms.abs_diff(copy.stored_at_ms)
                                    <= CLOCK_ERROR_MS
                        })
                    }
                    None => Some(self.has_elsewhere(&counts.topic, &message).await?),
                };
                match is_equal {
                    None => counts.gone += 1,
                    Some(true) => counts.equal += 1,
                    Some(false) => {
                        counts.different += 1;
                        let (topic, queue, offset) = (&counts.topic, &lane.name, message.offset);
                        verdict.differs(format!("topic {topic}: offset {offset} of queue {queue} is missing or different"));
                    }
                }
            }
        }
        Ok(())
    }

    /// For a message that was appended among others.
    async fn has_elsewhere(&self, topic: &str, whole: &WholeMessage) -> Result<bool> {
        let Some(message) = &whole.message else { return Ok(false) };
        let found = self.writer.client.find_by_id(topic, &message.id, 1024).await?;
        Ok(found.iter().any(|it| it.message.as_ref() == Some(message)))
    }
}

/// Reads ahead in a queue of the copy.
#[derive(Default)]
struct Copies {
    ahead: VecDeque<WholeMessage>,
    gone: Range<u64>,
}

impl Copies {
    /// `None` if the copy has deleted it. Offsets must grow from call to call.
    async fn at(
        &mut self,
        mirror: &Mirror,
        queue: (&str, u32),
        offset: u64,
    ) -> Result<Option<WholeMessage>> {
        while self.ahead.pop_front_if(|it| it.offset < offset).is_some() {}
        if self.ahead.is_empty() && !self.gone.contains(&offset) {
            match holdfast::read(&mirror.writer.client, queue, offset..u64::MAX).await? {
                // It is missing, and so equals nothing.
                Stretch::Messages(none) if none.is_empty() => {
                    return Ok(Some(WholeMessage::default()));
                }
                Stretch::Messages(messages) => self.ahead = messages.into(),
                Stretch::Lost { until, .. } => self.gone = offset..until,
            }
        }
        Ok(self.ahead.pop_front())
    }
}

/// How a group that follows its source would miss messages of a topic here, if it would.
fn skips(
    survey: &Survey,
    group: &str,
    info: &GroupInfo,
    topic: &str,
    lanes: &[Lane],
) -> Option<String> {
    let source = survey.groups[group].topics.iter().find(|it| it.topic == topic)?;
    let Some(copy) = info.topics.iter().find(|it| it.topic == topic) else {
        return Some(format!("group {group} has no place in topic {topic}"));
    };
    let ahead = lanes.iter().find(|lane| {
        let there =
            source.offsets.get(&lane.name).and_then(|it| place_of(lane, lane.start.max(*it)));
        there
            .zip(copy.queues.get(lane.queue as usize).and_then(|it| it.offset))
            .is_some_and(|(there, here)| here > there)
    })?;
    Some(format!(
        "group {group} is further in queue {} of topic {topic} than at the source",
        ahead.name
    ))
}
