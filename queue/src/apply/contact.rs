//! What a group remembers of a topic's *name*. Invariant: while a topic exists, every group in its audience has
//! a subscription to it. So a group that knew a name reads all that is ever stored under it.

use holdfast_model::{GroupName, TopicName};
use holdfast_storage::{Read, Result};

use super::{Applied, Apply, usage::Item};
use crate::{
    command::{Consumption, Reply},
    tables::{
        Audiences, ContactRow, Contacts, Footprint, OffsetRow, Offsets, RefusalRow, Refusals,
        TopicRow, Topics,
    },
};

/// A consumer is noted this often, so that most commits write no row for it.
const SEEN_INTERVAL_MS: u64 = 60_000;
/// A contact, its subscription and its ledger, in rows of the size of an offset's.
const CONTACT_ROWS: u64 = 10;

impl Apply<'_, '_> {
    pub(super) fn audience(&self, topic: &TopicName) -> Result<Vec<GroupName>> {
        let rows = self.txn.scan_prefix::<Audiences>(topic, usize::MAX)?;
        Ok(rows.into_iter().map(|((_, group), ())| group).collect())
    }

    pub(super) fn make_contact(&mut self, group: &GroupName, topic: &TopicName) -> Result<()> {
        if self.rules.tracks_groups {
            let key = (group.clone(), topic.clone());
            let known = self.txn.get::<Contacts>(&key)?.unwrap_or_default();
            self.txn.put::<Contacts>(&key, &ContactRow { seen_ms: self.now_ms, ..known });
            self.txn.put::<Audiences>(&(topic.clone(), group.clone()), &());
        }
        Ok(())
    }

    pub(super) fn charge_for_contact(&mut self, of: &Consumption) -> Applied<()> {
        if self.txn.get::<Audiences>(&(of.topic.clone(), of.group.clone()))?.is_some() {
            return Ok(());
        }
        let queues = self.settings_of(&of.topic)?.map_or(0, |topic| topic.queues);
        let rows = CONTACT_ROWS + u64::from(queues);
        self.charge(Item::Contact(&of.group, &of.topic), Footprint { rows, ..Footprint::default() })
    }

    /// Notes that the group has a consumer of the topic, if the two are in contact.
    pub(super) fn note_consumer(&mut self, group: &GroupName, topic: &TopicName) -> Result<()> {
        let key = (group.clone(), topic.clone());
        let is_stale = |known: &ContactRow| known.seen_ms + SEEN_INTERVAL_MS <= self.now_ms;
        if let Some(known) = self.txn.get::<Contacts>(&key)?.filter(is_stale) {
            self.txn.put::<Contacts>(&key, &ContactRow { seen_ms: self.now_ms, ..known });
        }
        Ok(())
    }

    pub(super) fn forget_contacts(&mut self, group: &GroupName) -> Result<()> {
        for (key, _) in self.txn.scan_prefix::<Contacts>(group, usize::MAX)? {
            self.txn.delete::<Contacts>(&key);
            self.refund(Item::Contact(group, &key.1))?;
            self.refund(Item::Filters(group, &key.1))?;
            self.txn.delete::<Audiences>(&(key.1, key.0));
        }
        self.txn.delete::<Refusals>(group);
        Ok(())
    }

    pub(super) fn await_topic(&mut self, of: &Consumption) -> Applied {
        self.group(&of.group)?;
        self.charge_for_contact(of)?;
        self.make_contact(&of.group, &of.topic)?;
        // It was created while the command was on its way.
        if let Some(topic) = self.txn.get::<Topics>(&of.topic)? {
            self.open_subscription(of, topic.id, 0)?;
        }
        Ok(Reply::Done)
    }

    /// Puts every group of a topic at the beginning of its queues from `first_new` on. That counts as a seek,
    /// since a running consumer may still be at an offset of a deleted queue with the same name.
    pub(super) fn start_audience(
        &mut self,
        name: &TopicName,
        topic: TopicRow,
        first_new: u32,
    ) -> Result<()> {
        let start = OffsetRow { unseen_seek: true, ..OffsetRow::default() };
        for group in self.audience(name)? {
            let subscription =
                self.open_subscription(&Consumption::new(&group, name), topic.id, 0)?;
            for queue in topic.queue_ids().skip(first_new as usize) {
                self.txn.put::<Offsets>(&(subscription.id, queue), &start);
            }
        }
        Ok(())
    }

    pub(super) fn note_refusal(&mut self, group: &GroupName, refusal: RefusalRow) -> Applied {
        self.group(group)?;
        let mut refusals = self.txn.get::<Refusals>(group)?.unwrap_or_default();
        refusals.retain(|earlier| earlier.reason != refusal.reason);
        refusals.insert(0, RefusalRow { at_ms: self.now_ms, ..refusal });
        refusals.truncate(RefusalRow::KEPT);
        self.txn.put::<Refusals>(group, &refusals);
        Ok(Reply::Done)
    }
}
