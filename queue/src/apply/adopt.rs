//! A shard's copies of topics and groups. Any node may propose what its metadata says, however old that is: a copy only
//! moves on to later editions, and what was removed never comes back.

use holdfast_model::{GroupName, TopicName};
use holdfast_storage::Read;

use super::{Applied, Apply};
use crate::{
    catalog::Roster,
    command::{GroupUpdate, Reply, Update},
    tables::{Groups, MirroredGroups, Rosters, TopicRow, Topics},
};

impl Apply<'_, '_> {
    pub(super) fn adopt(&mut self, as_of: u64, updates: Vec<Update>) -> Applied {
        self.totals.is_shard = true;
        let may_create = as_of >= self.totals.removed_as_of;
        for update in updates {
            match update {
                Update::Topic(name, topic, audience) => {
                    self.adopt_topic(&name, topic, &audience, may_create)?
                }
                Update::Group(update) => self.adopt_group(update, may_create)?,
                Update::NoTopic(name) => {
                    self.note_removal(as_of);
                    self.remove_topic(&name, as_of)?;
                }
                Update::NoGroup(name) => {
                    self.note_removal(as_of);
                    self.remove_group(&name, as_of)?;
                }
            }
        }
        Ok(Reply::Done)
    }

    /// A copy that is replaced needs no such note: the later edition keeps the earlier one out.
    fn note_removal(&mut self, as_of: u64) {
        self.totals.removed_as_of = self.totals.removed_as_of.max(as_of);
    }

    /// Unless it was created after `as_of`.
    fn remove_topic(&mut self, name: &TopicName, as_of: u64) -> Applied<()> {
        if self.txn.get::<Topics>(name)?.is_some_and(|topic| topic.edition.id <= as_of) {
            self.delete_topic(name)?;
        }
        Ok(())
    }

    /// Likewise.
    fn remove_group(&mut self, name: &GroupName, as_of: u64) -> Applied<()> {
        let id = self.txn.get::<Rosters>(name)?.unwrap_or_default().edition.id;
        if id <= as_of && self.has_group(name)? {
            self.delete_group(name)?;
        }
        Ok(())
    }

    fn adopt_topic(
        &mut self,
        name: &TopicName,
        listed: TopicRow,
        audience: &[GroupName],
        may_create: bool,
    ) -> Applied<()> {
        match self.txn.get::<Topics>(name)? {
            Some(old) if old.edition >= listed.edition => {}
            Some(old) if old.edition.id == listed.edition.id => {
                let TopicRow {
                    id,
                    purged_by,
                    is_mirrored,
                    copied_ms,
                    has_foreign_ids,
                    former_periods,
                    ..
                } = old;
                let queues = listed.queues.max(old.queues);
                let new = TopicRow {
                    id,
                    queues,
                    purged_by,
                    is_mirrored,
                    copied_ms,
                    has_foreign_ids,
                    former_periods,
                    ..listed
                };
                self.change_topic(name, old, new)?;
            }
            _ if may_create => {
                self.remove_topic(name, listed.edition.id)?;
                for group in audience {
                    if self.has_group(group)? {
                        self.make_contact(group, name)?;
                    }
                }
                self.create_topic(name, listed)?;
                // Their members may have outlived a former topic of this name.
                for group in audience {
                    if !self.assignees(group, name)?.is_empty() {
                        self.rebalance(group, name)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn adopt_group(&mut self, update: GroupUpdate, may_create: bool) -> Applied<()> {
        let GroupUpdate { group, from, to, settings, joined, left, has_arrived } = update;
        let present = self.txn.get::<Rosters>(&group)?.unwrap_or_default().edition;
        if present != from || to <= present || to.id != present.id && !may_create {
            return Ok(());
        }
        if to.id != present.id {
            self.remove_group(&group, to.id)?;
            self.create_group(&group)?;
        }
        self.txn.put::<Groups>(&group, &settings);
        self.txn.put::<Rosters>(&group, &Roster { edition: to, ..Roster::default() });
        if has_arrived && self.txn.get::<MirroredGroups>(&group)?.is_some() {
            self.stop_following(&group)?;
        }
        self.leave(left.into_iter().map(|member| (group.clone(), member)).collect())?;
        joined.iter().try_for_each(|member| self.join(&group, member).map(drop))
    }
}
