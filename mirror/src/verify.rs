//! Compares a copy with its source, message by message. It changes nothing.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use anyhow::Result;
use holdfast_client::proto::{GroupInfo, Lane, ListLanesRequest, WholeMessage};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{
    plan::whole_groups,
    round::Mirror,
    source::holdfast,
    survey::{SourceLane, Stretch, Survey},
};

/// A copy is never stored later than its own cluster's clock says, which may be behind the source's.
const CLOCK_ERROR_MS: u64 = 10_000;
/// Of the differences.
const SHOWN: usize = 20;
/// In this time a running mirror has brought a new topic or group, or a group's first offset.
const TIME_FOR_NEWS: Duration = Duration::from_secs(15);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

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

/// Both sides at about one time, without their messages.
struct Look {
    survey: Survey,
    /// Of each mirrored topic.
    lanes: BTreeMap<String, Vec<Lane>>,
    differences: Vec<String>,
    may_be_running: bool,
}

impl Mirror {
    /// Both sides may go on working meanwhile.
    pub async fn verify(&self) -> Result<Verdict> {
        let Look { survey, lanes, differences, .. } = self.look_past_news().await?;
        let mut verdict = Verdict { groups: survey.groups.len(), ..Verdict::default() };
        let misses = self.options.selection.misses(&survey);
        for difference in survey.faults.iter().cloned().chain(misses).chain(differences) {
            verdict.differs(difference);
        }
        for (name, lanes) in lanes {
            let mut comparison = Comparison { topic: name, ..Comparison::default() };
            for from in survey.topics[&comparison.topic].queues() {
                match lanes.iter().find(|it| it.name == from.name) {
                    Some(lane) => self.compare(lane, from, (&mut comparison, &mut verdict)).await?,
                    None => comparison.remaining += from.offsets.end - from.offsets.start,
                }
            }
            verdict.topics.push(comparison);
        }
        Ok(verdict)
    }

    /// Keeps only the differences that a running mirror does not mend.
    async fn look_past_news(&self) -> Result<Look> {
        let (deadline, mut look) = (Instant::now() + TIME_FOR_NEWS, self.look().await?);
        while !look.differences.is_empty() && look.may_be_running && Instant::now() < deadline {
            sleep(BETWEEN_LOOKS).await;
            let before = std::mem::replace(&mut look, self.look().await?).differences;
            look.differences.retain(|it| before.contains(it));
        }
        Ok(look)
    }

    async fn look(&self) -> Result<Look> {
        let target = &self.writer.client;
        // The copy's first, so that they cannot have got ahead of what the source is seen to have.
        let (groups, standing) = (whole_groups(target).await?, self.standing().await?);
        let status = self.own(&standing);
        let survey = self.source.survey(&self.options.selection).await?;
        let (mut lanes, mut differences) = (BTreeMap::new(), Vec::new());
        for topic in survey.topics.keys() {
            if status.topics.iter().any(|it| it.topic == *topic) {
                let request =
                    ListLanesRequest { source: status.source.clone(), topic: topic.clone() };
                lanes.insert(topic.clone(), target.list_lanes(request).await?.lanes);
            } else {
                differences.push(format!("topic {topic} is not mirrored"));
            }
        }
        let following = status.topics.iter().filter(|it| it.promoted_ms.is_none());
        let following: Vec<_> = following.filter_map(|it| lanes.get_key_value(&it.topic)).collect();
        for name in survey.groups.keys() {
            let info =
                groups.iter().find(|it| it.group.as_ref().is_some_and(|it| it.name == *name));
            match status.groups.iter().find(|it| it.group == *name).zip(info) {
                None => differences.push(format!("group {name} is not mirrored")),
                Some((known, _)) if known.arrived_ms.is_some() => {}
                Some((_, info)) => differences.extend(
                    following
                        .iter()
                        .filter_map(|(topic, lanes)| skips(&survey, name, info, topic, lanes)),
                ),
            }
        }
        let is_recent =
            |ms| Duration::from_millis(standing.now_ms.saturating_sub(ms)) < TIME_FOR_NEWS;
        // Not every user is shown the reports.
        let may_be_running = !status.topics.is_empty() && status.reported_ms.is_none_or(is_recent);
        Ok(Look { survey, lanes, differences, may_be_running })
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
