//! Retention. The default takes only what every group has finished; whatever is taken unread is counted.

use std::{collections::BTreeMap, ops::Range};

use holdfast_model::{GroupName, LedgerId, Offset, QueueId, TopicId, TopicName};
use holdfast_storage::Read;

use super::{Applied, Apply, ROWS_AT_ONCE};
use crate::{
    command::{Reply, Trim},
    letters::Waiting,
    retention::{Cut, Cutter, Limits, Overtaken},
    run_clock::RunClock,
    tables::{
        Blocked, Chains, Clock, Contacts, Offsets, Queues, Runs, Subscriptions, TopicRow, Topics,
    },
};

/// How far a group has come in a topic.
struct Progress {
    group: GroupName,
    offsets: BTreeMap<QueueId, Offset>,
    holds_back: bool,
    /// If they are what it reads.
    letters: Option<Waiting>,
}

impl Progress {
    fn offset(&self, queue: QueueId) -> Offset {
        self.offsets.get(&queue).copied().unwrap_or_default()
    }

    fn unread(&self, (queue, offsets): &(QueueId, Range<Offset>)) -> u64 {
        let unread = match &self.letters {
            Some(letters) => letters.count() - letters.clone().without([offsets.clone()]).count(),
            None => offsets.end.since(offsets.start.max(self.offset(*queue))),
        };
        unread as u64
    }
}

impl Apply<'_, '_> {
    /// A report that another has overtaken would count some time twice.
    pub(super) fn report_running_time(&mut self, span_ms: Range<u64>, ran_ms: u64) -> Applied {
        let clock = self.clock()?;
        if clock.as_of_ms == span_ms.start {
            self.txn.put::<Clock>(&(), &clock.advanced(ran_ms, span_ms.end.min(self.now_ms)));
        }
        Ok(Reply::Done)
    }

    pub(super) fn trim(&mut self, topics: &[Trim]) -> Applied {
        let (clock, mut budget) = (self.clock()?, ROWS_AT_ONCE);
        for trim in topics {
            if let Some(topic) = self.txn.get::<Topics>(&trim.topic)?.filter(|_| budget > 0) {
                self.trim_topic(trim, topic, &clock, &mut budget)?;
            }
        }
        Ok(if budget == 0 { Reply::Unfinished } else { Reply::Done })
    }

    fn trim_topic(
        &mut self,
        trim: &Trim,
        topic: TopicRow,
        clock: &RunClock,
        budget: &mut usize,
    ) -> Applied<()> {
        let readers = self.progress_of_readers(trim, topic)?;
        let queues = self.txn.scan_prefix::<Queues>(&topic.id, usize::MAX)?.into_iter();
        let queues = queues.map(|((_, queue), row)| (queue, row)).collect();
        let held_from = |queue| {
            let holders = readers.iter().filter(|reader| reader.holds_back);
            holders.map(|reader| reader.offset(queue)).min().unwrap_or(Offset(u64::MAX))
        };
        let cutter = Cutter::new(topic.id, queues, Limits::of(topic, clock), held_from, 2);
        let taken = self.carry_out(topic.id, cutter, budget)?;
        readers.iter().try_for_each(|reader| {
            let missed = taken.iter().map(|cut| reader.unread(cut)).sum();
            self.count_missed(&reader.group, &trim.topic, missed)
        })
    }

    /// Makes up to `budget` cuts, and returns what they took.
    pub(super) fn carry_out(
        &mut self,
        topic: TopicId,
        mut cutter: Cutter<impl Fn(QueueId) -> Offset>,
        budget: &mut usize,
    ) -> Applied<Vec<(QueueId, Range<Offset>)>> {
        let mut taken = Vec::new();
        while *budget > 0
            && let Some(Cut { queue, offsets, row, end, entry, freed, rest }) =
                cutter.next(self.txn)?
        {
            *budget -= 1;
            self.free_bytes(freed.0, freed.1)?;
            self.txn.put::<Queues>(&(topic, queue), &row);
            match rest {
                Some(rest) => self.txn.put::<Runs>(&(topic, queue, end), &rest),
                None => {
                    self.txn.delete::<Runs>(&(topic, queue, end));
                    self.txn.unpin(entry)?;
                }
            }
            taken.push((queue, offsets));
        }
        Ok(taken)
    }

    pub(super) fn shed_blocked(&mut self, id: LedgerId, keys: Vec<u64>) -> Applied {
        let Some(mut ledger) = self.ledger(id)? else { return Ok(Reply::Done) };
        let (group, topic) = (ledger.row.group.clone(), ledger.row.topic);
        let Some(name) = self.txn.get::<Subscriptions>(&(group.clone(), topic))?.map(|it| it.topic)
        else {
            return Ok(Reply::Done);
        };
        let queues = self.txn.scan_prefix::<Queues>(&topic, usize::MAX)?.into_iter();
        let queues: Vec<_> = queues.map(|((_, queue), row)| (queue, row)).collect();
        let (overtaken, mut shed) = (Overtaken::of(self.topic(&name)?, &self.clock()?, &queues), 0);
        for key in keys {
            let Some(mut chain) = self.txn.get::<Chains>(&(id, key))? else { continue };
            while shed < ROWS_AT_ONCE as u64
                && let Some(first) = self.txn.get::<Blocked>(&(id, key, chain.start))?
                && overtaken.covers(&first)
            {
                self.txn.delete::<Blocked>(&(id, key, chain.start));
                self.txn.unpin(first.message.locator.entry())?;
                (chain.start, shed) = (chain.start + 1, shed + 1);
            }
            self.txn.put::<Chains>(&(id, key), &chain);
        }
        ledger.row.blocked -= shed;
        ledger.row.jammed.clear();
        self.save_ledger(&ledger);
        self.count_missed(&group, &name, shed)?;
        Ok(if shed > 0 { Reply::Unfinished } else { Reply::Done })
    }

    /// Every group of the topic. A group that is yet to replay its dead letters counts as reading those.
    fn progress_of_readers(&self, trim: &Trim, topic: TopicRow) -> Applied<Vec<Progress>> {
        let (mut readers, is_default) = (Vec::new(), topic.has_default_retention());
        for group in self.audience(&trim.topic)? {
            let Some(subscription) = self.txn.get::<Subscriptions>(&(group.clone(), topic.id))?
            else {
                continue;
            };
            let offsets = self.txn.scan_prefix::<Offsets>(&subscription.id, usize::MAX)?;
            readers.push(Progress {
                offsets: offsets.into_iter().map(|((_, queue), row)| (queue, row.offset)).collect(),
                holds_back: is_default && !trim.absent.contains(&group),
                group,
                letters: None,
            });
        }
        if let Some(group) = trim.topic.failed_by().filter(|_| self.rules.tracks_letters) {
            let letters = self.waiting_letters(topic.id)?;
            let offsets = [(QueueId(0), letters.span().start)].into();
            readers.push(Progress {
                group,
                offsets,
                holds_back: is_default,
                letters: Some(letters),
            });
        }
        Ok(readers)
    }

    fn count_missed(&mut self, group: &GroupName, topic: &TopicName, missed: u64) -> Applied<()> {
        if missed > 0 && self.has_group(group)? {
            let key = (group.clone(), topic.clone());
            let mut contact = self.txn.get::<Contacts>(&key)?.unwrap_or_default();
            contact.missed += missed;
            self.txn.put::<Contacts>(&key, &contact);
        }
        Ok(())
    }
}
