//! A mirrored topic's life: it starts, follows its source, and is promoted. Invariant: a topic `is_mirrored` exactly
//! while one of its rows in `Mirrors` is not promoted.

use holdfast_model::{
    Code, Existence, GroupName, Offset, QueueId, TopicChange, TopicId, TopicName, limits, text_hash,
};
use holdfast_storage::{Read, Result};

use super::{Applied, Apply, usage::Item};
use crate::{
    command::{Mirroring, Reply},
    mirroring::{LaneRow, MirrorRow, Report, SourceRow, Start, queues_for},
    tables::{
        Footprint, Grave, Lanes, MirroredGroups, Mirrors, PendingCounts, QueueRow, Queues, Sources,
        Subscriptions, TopicRow, Topics,
    },
};

/// A row in `Mirrors`, in rows of the size of an offset's.
const MIRROR_ROWS: u64 = 8;

pub(super) fn check_unmirrored(name: &TopicName, topic: TopicRow) -> Applied<()> {
    if topic.is_mirrored {
        let fault = format!(
            "topic {name} is closed until its import has ended, or `holdfast mirror promote` opens it"
        );
        return Err(Code::TopicClosed.because(fault).into());
    }
    Ok(())
}

fn taken<T>(name: &TopicName, why: &str) -> Applied<T> {
    Err(Code::Conflict.because(format_args!("the name of topic {name} is taken: {why}")).into())
}

impl Apply<'_, '_> {
    pub(super) fn mirror(&mut self, source: &str, command: Mirroring) -> Applied {
        match command {
            Mirroring::Start(start) => self.start_mirror(source, start),
            Mirroring::Copy(copies) => self.copy(source, copies),
            Mirroring::DropHeld { topic, keys } => self.drop_held(source, &topic, keys),
            Mirroring::FollowGroup(group) => self.follow_group(source, group),
            Mirroring::FollowUsers(users) => self.follow_users(source, users),
            Mirroring::Report(report) => self.take_report(source, report),
            Mirroring::Promoted => Ok(self.note_promotion(source.into()).map(|()| Reply::Done)?),
        }
    }

    pub(super) fn mirror_of(
        &self,
        source: &str,
        name: &TopicName,
    ) -> Result<Option<(TopicRow, MirrorRow)>> {
        let Some(topic) = self.txn.get::<Topics>(name)? else { return Ok(None) };
        Ok(self.txn.get::<Mirrors>(&(topic.id, source.into()))?.map(|mirror| (topic, mirror)))
    }

    pub(super) fn lanes(&self, source: &str, topic: TopicId) -> Result<Vec<LaneRow>> {
        let rows = self.txn.scan_prefix::<Lanes>(&(topic, text_hash(source)), usize::MAX)?;
        Ok(rows.into_iter().map(|(_, lane)| lane).collect())
    }

    fn start_mirror(&mut self, source: &str, start: Start) -> Applied {
        let (name, existing) = (&start.topic, self.txn.get::<Topics>(&start.topic)?);
        let known = self.mirror_of(source, name)?.map(|(_, mirror)| mirror);
        let mirror = match known.clone() {
            Some(known) if known.incarnation == start.incarnation => known,
            Some(_) => return taken(name, "it is a copy of an earlier topic of that name"),
            None => self.new_mirror(&start, existing)?,
        };
        let mut lanes = existing.map_or(Ok(Vec::new()), |topic| self.lanes(source, topic.id))?;
        let first_new = lanes.len();
        for lane in &start.lanes {
            if lanes.iter().all(|known| known.name != lane.name) {
                lanes.push(lane.clone());
            }
        }
        limits::check_size("the number of lanes", lanes.len(), limits::LANES)?;
        let follows = mirror.promoted_ms.is_none();
        let queues = Some(queues_for(name, &lanes)?).max(existing.map(|topic| topic.queues));
        if existing.is_none() || follows && !start.is_import {
            self.put_topic(
                name,
                TopicChange { queues, existence: Existence::Either, ..start.change },
            )?;
        } else if start.is_import {
            self.put_topic(name, TopicChange { queues, ..TopicChange::default() })?;
        }
        let rows = (lanes.len() - first_new) as u64 + MIRROR_ROWS * u64::from(known.is_none());
        self.charge(Item::Topic(name), Footprint { rows, ..Footprint::default() })?;
        let mut topic = self.topic(name)?;
        if known.is_none() {
            (topic.is_mirrored, topic.copied_ms) = (follows, self.now_ms);
            self.txn.put::<Topics>(name, &topic);
            self.txn.put::<Mirrors>(&(topic.id, source.into()), &mirror);
        }
        let mut place = 0;
        for (number, lane) in (0..).zip(lanes) {
            let queue = QueueId(if lane.group.is_some() { 0 } else { place % topic.queues });
            let is_first = lane.group.is_none() && place < topic.queues;
            place += u32::from(lane.group.is_none());
            if number as usize >= first_new {
                let lane =
                    self.open_lane(topic.id, LaneRow { queue, ..lane }, follows && is_first)?;
                self.txn.put::<Lanes>(&(topic.id, text_hash(source), number), &lane);
            }
        }
        Ok(Reply::Done)
    }

    fn new_mirror(&self, start: &Start, existing: Option<TopicRow>) -> Applied<MirrorRow> {
        let Start { topic: name, incarnation, is_import, .. } = start;
        let mut follows = name.owner().map_or(Ok(true), |group| self.may_follow(&group))?;
        if let Some(topic) = existing {
            let is_used = !self.txn.scan_prefix::<Queues>(&topic.id, 1)?.is_empty()
                || self.txn.get::<PendingCounts>(&topic.id)?.is_some();
            let may_add = *is_import || name.owner().is_some();
            let queues = start.lanes.iter().filter(|lane| lane.group.is_none()).count();
            if topic.part.others > 0 {
                return taken(name, "it is spread over several shards");
            } else if topic.is_mirrored {
                return taken(name, "it is being mirrored or imported from another source");
            } else if is_used && !may_add {
                return taken(name, "it has had messages");
            } else if topic.queues as usize > queues && !may_add {
                return taken(name, "it has more queues than the source's");
            }
            follows &= !is_used;
        }
        Ok(MirrorRow {
            incarnation: *incarnation,
            is_import: *is_import,
            started_ms: self.now_ms,
            promoted_ms: (!follows).then_some(self.now_ms),
            ..MirrorRow::default()
        })
    }

    /// A lane that has a new queue to itself begins it at the source's offset.
    fn open_lane(&mut self, topic: TopicId, lane: LaneRow, is_alone: bool) -> Result<LaneRow> {
        let LaneRow { name, queue, group, start, .. } = lane;
        let is_same = is_alone && self.txn.get::<Queues>(&(topic, queue))?.is_none();
        if is_same {
            self.begin_queue(topic, queue, start);
        }
        let same_until = is_same.then_some(start);
        Ok(LaneRow { name, queue, group, start, next: start, same_until, ..LaneRow::default() })
    }

    pub(super) fn begin_queue(&mut self, topic: TopicId, queue: QueueId, offset: u64) {
        let row = QueueRow { min: Offset(offset), max: Offset(offset), ..QueueRow::default() };
        self.txn.put::<Queues>(&(topic, queue), &row);
    }

    fn take_report(&mut self, source: &str, report: Report) -> Applied {
        let Report { address, needs, problems, topics } = report;
        let (reported_ms, is_promoted) = (self.now_ms, self.is_promoted(source)?);
        let row = SourceRow { address, reported_ms, needs, problems, is_promoted };
        self.txn.put::<Sources>(&source.into(), &row);
        for (name, remaining, complete_ms) in topics {
            if let Some((topic, mirror)) = self.mirror_of(source, &name)? {
                let complete_ms = complete_ms.map(|ms| ms.min(self.now_ms)).max(mirror.complete_ms);
                let mirror = MirrorRow { remaining, complete_ms, ..mirror };
                self.txn.put::<Mirrors>(&(topic.id, source.into()), &mirror);
            }
        }
        Ok(Reply::Done)
    }

    /// A group's own topics go with the last of those that it consumes.
    pub(super) fn promote(&mut self, name: &TopicName) -> Applied {
        if self.txn.scan_prefix::<Mirrors>(&self.topic(name)?.id, 1)?.is_empty() {
            return Err(Code::Conflict
                .because(format_args!("topic {name} is not mirrored"))
                .into());
        }
        self.open(name)?;
        for group in self.audience(name)? {
            if !self.may_follow(&group)? {
                self.open_own_topics(&group)?;
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn open(&mut self, name: &TopicName) -> Applied<()> {
        let Some(topic) = self.txn.get::<Topics>(name)?.filter(|topic| topic.is_mirrored) else {
            return Ok(());
        };
        self.txn.put::<Topics>(name, &TopicRow { is_mirrored: false, ..topic });
        let mirrors = self.txn.scan_prefix::<Mirrors>(&topic.id, usize::MAX)?;
        for (key, mirror) in mirrors.into_iter().filter(|(_, it)| it.promoted_ms.is_none()) {
            if !mirror.is_import && name.owner().is_none() {
                self.note_promotion(key.1.clone())?;
            }
            self.txn.put::<Mirrors>(&key, &MirrorRow { promoted_ms: Some(self.now_ms), ..mirror });
            if mirror.held > 0 {
                let grave = self.bury(Grave::Held(topic.id, 0, 0));
                self.clear_grave(grave)?;
            }
        }
        Ok(())
    }

    /// Whether the group has not been used here, and has a mirrored topic or none at all.
    pub(super) fn may_follow(&self, group: &GroupName) -> Applied<bool> {
        if self.txn.get::<MirroredGroups>(group)?.is_some_and(|it| it.arrived_ms.is_some()) {
            return Ok(false);
        }
        // A shard sees only some of its topics. Whoever promotes the last one opens its own.
        if self.has_neighbours()? {
            return Ok(true);
        }
        let mut has_none = true;
        for (_, subscription) in self.txn.scan_prefix::<Subscriptions>(group, usize::MAX)? {
            if subscription.topic.owner().is_none() {
                has_none = false;
                if self.topic(&subscription.topic)?.is_mirrored {
                    return Ok(true);
                }
            }
        }
        Ok(has_none)
    }

    fn note_promotion(&mut self, source: String) -> Result<()> {
        let row = self.txn.get::<Sources>(&source)?.unwrap_or_default();
        self.txn.put::<Sources>(&source, &SourceRow { is_promoted: true, ..row });
        Ok(())
    }

    pub(super) fn is_promoted(&self, source: &str) -> Result<bool> {
        Ok(self.txn.get::<Sources>(&source.into())?.is_some_and(|it| it.is_promoted))
    }

    /// For a topic that is deleted.
    pub(super) fn forget_sources(&mut self, topic: TopicId) -> Result<()> {
        let mirrors = self.txn.scan_prefix::<Mirrors>(&topic, usize::MAX)?;
        if mirrors.is_empty() {
            return Ok(());
        }
        mirrors.iter().for_each(|(key, _)| self.txn.delete::<Mirrors>(key));
        for (key, _) in self.txn.scan_prefix::<Lanes>(&topic, usize::MAX)? {
            self.txn.delete::<Lanes>(&key);
        }
        self.bury(Grave::Held(topic, 0, 0));
        Ok(())
    }
}
