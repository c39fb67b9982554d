//! Pulls: read a queue from an offset, and be held while there is nothing to read.

use std::{ops::Range, time::Duration};

use holdfast_model::{
    Filter, GroupName, Need, Offset, QueueId, Result, Stored, TopicId, TopicName, limits,
};
use holdfast_queue::{
    command::{Command, Consumption},
    read::{Scan, Scanned},
    view::View,
};
use serde::{Deserialize, Serialize};
use tokio::time::{self, Instant};

use super::Local;
use crate::hold::HoldKey;
use crate::session::Commit;

/// How long a pull waits when long polling is off. As in RocketMQ, nothing wakes it.
const SHORT_POLL: Duration = Duration::from_secs(1);
/// However short its wait, a filtered pull may search a backlog for this long.
const MIN_SEARCH: Duration = Duration::from_secs(5);

/// See [`Session::pull`](crate::Session::pull).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequest {
    /// The topic.
    pub topic: TopicName,
    /// The queue.
    pub queue: QueueId,
    /// Where to start.
    pub offset: Offset,
    /// Where to stop. From there on it answers at once, with no messages.
    pub before: Option<Offset>,
    /// A reply also ends after about 1 MiB.
    pub max_messages: usize,
    /// How long to be held. Cut to 60 s.
    pub wait: Duration,
    /// Which messages to return.
    pub filter: Filter,
    /// A commit for this queue, which the pull does not wait for.
    pub commit: Option<Commit>,
    /// Once this group is sought, answer `OffsetMoved` until a pull begins at its new offset. The same for a
    /// pull from a place that was beyond the queue's end, however far the queue has grown since.
    pub follow_seeks_of: Option<GroupName>,
    /// The group whose `max_rate` and pause apply, if neither of the two above names one.
    pub group: Option<GroupName>,
}

impl PullRequest {
    /// An unfiltered pull with the default size and wait.
    pub fn new(topic: TopicName, queue: QueueId, offset: Offset) -> Self {
        Self {
            topic,
            queue,
            offset,
            before: None,
            max_messages: limits::DEFAULT_MAX_MESSAGES,
            wait: limits::DEFAULT_WAIT,
            filter: Filter::default(),
            commit: None,
            follow_seeks_of: None,
            group: None,
        }
    }

    pub(crate) fn without_commit(&self) -> Self {
        Self { commit: None, group: self.group().cloned(), ..self.clone() }
    }

    fn group(&self) -> Option<&GroupName> {
        let committing = self.commit.as_ref().map(|commit| &commit.group);
        self.follow_seeks_of.as_ref().or(committing).or(self.group.as_ref())
    }
}

/// How a pull ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PullStatus {
    /// With messages.
    Found,
    /// Nothing arrived.
    NoNewMessage,
    /// Only messages that the filter skipped; the next offset is past them.
    NoMatchedMessage,
    /// The offset is outside the queue, or the group was sought.
    OffsetMoved,
}

/// The answer to a pull.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulled {
    /// How it ended.
    pub status: PullStatus,
    /// Where to pull next.
    pub next_offset: Offset,
    /// From the oldest offset kept to the next one to be written.
    pub stored: Range<Offset>,
    /// In order.
    pub messages: Vec<Stored>,
}

/// The queue as one look at the view found it.
struct Seen {
    topic: TopicId,
    stored: Range<Offset>,
    /// The offset that this pull has to begin at, and then to report.
    sought: Option<Offset>,
    /// Where a group's consumer goes from beyond the end. It was there in a topic that has since been deleted, or
    /// restored from a backup, so the end is no more its place than any other.
    fallback: Option<Offset>,
    max_rate: u64,
    is_paused: bool,
}

#[derive(Debug, PartialEq)]
enum Step {
    Read,
    Hold,
    /// Take a barrier and look again: this node may simply be behind.
    Confirm,
    Empty,
    Moved(Offset),
}

/// `confirmed` tells whether `stored` has all that was acknowledged before the pull began.
fn decide(stored: &Range<Offset>, cursor: Offset, time_left: bool, confirmed: bool) -> Step {
    assert!(stored.start <= stored.end, "inverted queue bounds: {stored:?}");
    match cursor {
        _ if cursor < stored.start => Step::Moved(stored.start),
        _ if cursor < stored.end => Step::Read,
        _ if cursor == stored.end && time_left => Step::Hold,
        _ if !confirmed => Step::Confirm,
        _ if cursor == stored.end => Step::Empty,
        _ => Step::Moved(stored.end),
    }
}

impl Local<'_> {
    pub(crate) async fn pull(&self, request: &PullRequest, wait: Duration) -> Result<Pulled> {
        let max_messages = limits::check_max_messages(request.max_messages)?;
        let long_polling = self.commons().config.long_polling;
        let started = Instant::now();
        let deadline = started + wait.min(if long_polling { limits::WAIT } else { SHORT_POLL });
        if let Some(commit) = &request.commit {
            Box::pin(self.commit_in_passing(&request.topic, request.queue, commit)).await?;
        }
        let (mut cursor, mut confirmed) = (request.offset, false);
        let before = request.before.unwrap_or(Offset(u64::MAX));
        let (mut hold, mut parked) =
            (self.commons().holds.hold(&self.tab, request.filter.size()), None);
        loop {
            let Seen { topic, stored, sought, fallback, max_rate, is_paused } =
                self.confirmed(|view| self.look(view, request)).await?;

            hold.count_against(self.sharer());
            let answer = |status, next_offset, messages| Pulled {
                status,
                next_offset,
                stored: stored.clone(),
                messages,
            };
            let nothing = |cursor| match cursor == request.offset {
                true => answer(PullStatus::NoNewMessage, cursor, Vec::new()),
                false => answer(PullStatus::NoMatchedMessage, cursor, Vec::new()),
            };
            if let Some(target) = sought {
                // Only a pull from there shows that the consumer knows: this reply may be lost.
                if target == request.offset {
                    Box::pin(self.note_seek_seen(request, target)).await?;
                    cursor = target;
                } else if confirmed {
                    return Ok(answer(PullStatus::OffsetMoved, target, Vec::new()));
                } else {
                    self.barrier().await?;
                    confirmed = true;
                }
                continue;
            }
            // To a paused group the queue ends where it stands, unless retention has passed that.
            let end = if is_paused { cursor.clamp(stored.start, stored.end) } else { stored.end };
            match decide(&(stored.start..end), cursor, Instant::now() < deadline, confirmed) {
                Step::Read | Step::Hold if cursor >= before => return Ok(nothing(cursor)),
                Step::Moved(offset) => {
                    let offset = fallback.filter(|_| cursor > stored.end).unwrap_or(offset);
                    return Ok(answer(PullStatus::OffsetMoved, offset, Vec::new()));
                }
                Step::Empty => return Ok(nothing(cursor)),
                Step::Confirm => {
                    self.barrier().await?;
                    confirmed = true;
                }
                Step::Read => {
                    let allowance = match self.allowance(request.group(), max_rate, max_messages) {
                        Ok(allowance) => allowance,
                        Err(wait) => {
                            let waited = self.wait_for_rate(wait, &mut hold, (started, deadline));
                            match Box::pin(waited).await? {
                                true => continue,
                                false => return Ok(nothing(cursor)),
                            }
                        }
                    };
                    let scan = Scan {
                        topic,
                        queue: request.queue,
                        offsets: cursor..end.min(before),
                        max_messages: allowance.messages,
                        filter: request.filter.clone(),
                    };
                    let scanned = Box::pin(self.scan_for_reply(scan)).await?;
                    let scanned = self.up_to_the_first_foreign(&request.topic, scanned)?;
                    allowance.use_up(scanned.messages.len());
                    (cursor, parked) = (scanned.next, None);
                    if !scanned.messages.is_empty() {
                        return Ok(answer(PullStatus::Found, cursor, scanned.messages));
                    }
                    if Instant::now() >= deadline.max(started + MIN_SEARCH) {
                        return Ok(nothing(cursor));
                    }
                }
                Step::Hold => {
                    hold.admit()?;
                    match parked.take() {
                        _ if !long_polling => time::sleep_until(deadline).await,
                        // Register, then look again: a message may have landed since, and its wake-up gone by.
                        None => {
                            parked =
                                Some(hold.park(HoldKey::Queue(topic, request.queue), stored.end)?)
                        }
                        Some(parked) => parked.woken_or(deadline).await,
                    }
                    // A node that has kept serving through a long hold was in touch with its leader.
                    confirmed |= started.elapsed() >= SHORT_POLL && Instant::now() >= deadline;
                }
            }
        }
    }

    /// To skip a message that the caller may not read would lose it for the group's consumer who may.
    fn up_to_the_first_foreign(&self, topic: &TopicName, mut scanned: Scanned) -> Result<Scanned> {
        let mut verdicts =
            scanned.messages.iter().map(|stored| self.permit_reading(topic, stored)).enumerate();
        match verdicts.find_map(|(position, verdict)| Some((position, verdict.err()?))) {
            Some((0, refusal)) => return Err(refusal),
            Some((position, _)) => scanned.next = scanned.messages.split_off(position)[0].offset,
            None => {}
        }
        Ok(scanned)
    }

    fn look(&self, view: &View, request: &PullRequest) -> Result<Seen> {
        self.permit_holding(Need { group: request.group(), ..Need::CONSUME.on(&request.topic) })?;
        let metadata = self.metadata();
        let settings = request.group().and_then(|group| metadata.groups.get(group));
        let (max_rate, is_paused) = settings.map_or((0, false), |it| (it.max_rate, it.paused));
        let group = request.follow_seeks_of.as_ref();
        let row = view.topic_with_queue(&request.topic, request.queue)?;
        row.permission.check_read(&request.topic)?;
        let topic = row.id;
        let queue = view.queue(topic, request.queue);
        let offset = group.and_then(|group| view.offset(group, topic, request.queue));
        let sought = offset.and_then(|row| match row.unseen_seek || row.doubts(request.offset) {
            true => Some(row.offset),
            false => row.trusted_end.map(|_| request.offset),
        });
        let kept = offset.map(|row| row.offset).filter(|it| (queue.min..=queue.max).contains(it));
        let is_past_the_end = request.offset > queue.max;
        let consumes = |group| is_past_the_end && metadata.members_of(group).next().is_some();
        let overshot = || {
            let row = view.offset(request.group()?, topic, request.queue)?;
            row.overshoot.map(|_| row.offset.max(queue.min))
        };
        let fallback = match group.is_some_and(consumes) {
            true => Some(kept.unwrap_or(queue.min)),
            false => is_past_the_end.then(overshot).flatten(),
        };
        Ok(Seen { topic, stored: queue.min..queue.max, sought, fallback, max_rate, is_paused })
    }

    async fn note_seek_seen(&self, request: &PullRequest, offset: Offset) -> Result<()> {
        let Some(group) = &request.follow_seeks_of else { return Ok(()) };
        let command = Command::SawSeek {
            of: Consumption::new(group, &request.topic),
            queue: request.queue,
            offset,
        };
        self.submit(command).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pull_at_each_edge_of_the_queue() {
        for (case, cursor, time_left, confirmed, want) in [
            ("lost to retention", 9, true, false, Step::Moved(Offset(10))),
            ("oldest kept", 10, true, false, Step::Read),
            ("newest, out of time", 19, false, false, Step::Read),
            ("caught up", 20, true, false, Step::Hold),
            ("caught up and out of time, on a node that may lag", 20, false, false, Step::Confirm),
            ("caught up and out of time", 20, false, true, Step::Empty),
            ("past the end, on a node that may lag", 21, true, false, Step::Confirm),
            ("past the end", 21, true, true, Step::Moved(Offset(20))),
        ] {
            assert_eq!(
                decide(&(Offset(10)..Offset(20)), Offset(cursor), time_left, confirmed),
                want,
                "{case}"
            );
        }
    }
}
