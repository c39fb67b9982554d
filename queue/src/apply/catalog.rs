//! The metadata group's side of the topics that shards store, and of the groups that consume them.

use holdfast_model::{
    Code, Existence, GroupName, ShardId, TopicChange, TopicId, TopicName, limits,
};
use holdfast_storage::{Read, Result};

use super::{
    Applied, Apply, check_room,
    topic::{check_growth, queues_of_new, same_topic},
    usage::Item,
};
use crate::{
    catalog::Edition,
    command::{Consumption, Reply},
    missing::no_such_topic,
    tables::{Catalog, Listing, Members, Plans, Rosters, TopicCounts, TopicRow, Topics},
};

fn check_spread(
    name: &TopicName,
    topic: TopicRow,
    shards: usize,
    asked: Option<u32>,
) -> Applied<()> {
    let fault = match asked {
        Some(asked) if asked as usize != shards.max(1) => {
            format!("topic {name} is on {} shard(s), which cannot change", shards.max(1))
        }
        _ if shards > 1 && topic.priorities => {
            format!("topic {name} is spread over shards, and so cannot have priorities")
        }
        _ => return Ok(()),
    };
    Err(Code::Conflict.because(fault).into())
}

impl Apply<'_, '_> {
    /// Those on which new topics go. None in a shard, or where the metadata group stores them all.
    fn open_shards(&self) -> Result<Vec<ShardId>> {
        let plan = self.txn.get::<Plans>(&())?;
        Ok(plan
            .iter()
            .flat_map(|it| u16::from(it.has_own_topics)..it.shards)
            .map(ShardId)
            .collect())
    }

    pub(super) fn place_topic(
        &mut self,
        name: &TopicName,
        change: TopicChange,
        avoided: &[ShardId],
    ) -> Applied {
        let (open, known) = (self.open_shards()?, self.txn.get::<Catalog>(name)?);
        if open.is_empty() || self.txn.get::<Topics>(name)?.is_some() {
            if change.shards > Some(1) {
                let fault =
                    format!("topic {name} can only be on shard 0: see `holdfast cluster update`");
                return Err(Code::Conflict.because(fault).into());
            }
            return self.put_topic(name, change);
        }
        let mut listing = match (known.clone(), change.existence) {
            (Some(listing), expected) => {
                let (old, new) = (listing.topic, listing.topic.changed(change));
                check_spread(name, new, listing.shards.len(), change.shards)?;
                if expected == Existence::Absent {
                    return same_topic(name, old, change);
                }
                check_growth(name, old, new)?;
                self.charge_for_queues(name, 0, new.queues - old.queues)?;
                Listing { topic: new, ..listing }
            }
            (None, Existence::Present) => return Err(no_such_topic(name).into()),
            (None, _) => self.new_listing(name, change, open.len())?,
        };
        if listing.shards.is_empty() {
            listing.shards = self.site(name, open, change.shards.unwrap_or(1), avoided)?;
            self.count_topic(&listing.shards, 1)?;
            for group in self.audience(name)? {
                self.revise_group(&group, &listing.shards)?;
            }
        }
        if known.as_ref() != Some(&listing) {
            listing.topic.edition.version = self.next_id();
            self.txn.put::<Catalog>(name, &listing);
        }
        Ok(Reply::Done)
    }

    fn new_listing(
        &mut self,
        name: &TopicName,
        change: TopicChange,
        open: usize,
    ) -> Applied<Listing> {
        let shards = change.shards.unwrap_or(1);
        let queues = change.least_queues().unwrap_or(queues_of_new(name).max(shards));
        if shards as usize > open || shards > queues {
            return Err(Code::InvalidArgument
                .because(format_args!("{shards} shards were asked for; the cluster has {open}, and the topic {queues} queues"))
                .into());
        }
        let topic = TopicRow::new(TopicId(0), queues).changed(change);
        check_spread(name, topic, shards as usize, None)?;
        // Dead letters cannot be refused, and so neither can their topic.
        match name.failed_by().filter(|_| self.payer.user == Default::default()) {
            Some(group) => self.charge_for_letters(&group)?,
            None => {
                check_room("topics", self.totals.topics, limits::NAMED_THINGS)?;
                self.charge_for_queues(name, 1, queues)?;
            }
        }
        self.totals.topics += 1;
        let id = self.next_id();
        let topic = TopicRow { id: TopicId(id), edition: Edition { id, version: id }, ..topic };
        Ok(Listing { topic, shards: Vec::new(), is_orphaned: false })
    }

    /// A group's own topic goes where the group consumes, so that most letters and retries cross no shard.
    fn site(
        &self,
        name: &TopicName,
        open: Vec<ShardId>,
        count: u32,
        avoided: &[ShardId],
    ) -> Result<Vec<ShardId>> {
        if let Some(group) = name.owner()
            && let Some(known) =
                self.shards_used_by(&group)?.into_iter().min_by_key(|it| avoided.contains(it))
        {
            return Ok(vec![known]);
        }
        let rank =
            |shard| Ok((avoided.contains(&shard), self.txn.get::<TopicCounts>(&shard)?, shard));
        let mut ranked = open.into_iter().map(rank).collect::<Result<Vec<_>>>()?;
        ranked.sort_unstable();
        let mut chosen: Vec<_> = ranked.into_iter().take(count as usize).map(|it| it.2).collect();
        chosen.sort_unstable();
        Ok(chosen)
    }

    fn shards_used_by(&self, group: &GroupName) -> Result<Vec<ShardId>> {
        let mut shards = Vec::from_iter(self.txn.get::<Rosters>(group)?.unwrap_or_default().shards);
        for (_, member) in self.txn.scan_prefix::<Members>(group, 1)? {
            for topic in member.subscriptions.keys() {
                shards.extend(self.txn.get::<Catalog>(topic)?.into_iter().flat_map(|it| it.shards));
            }
        }
        Ok(shards)
    }

    fn count_topic(&mut self, shards: &[ShardId], change: i64) -> Result<()> {
        for shard in shards {
            match self.txn.get::<TopicCounts>(shard)?.unwrap_or(0).saturating_add_signed(change) {
                0 => self.txn.delete::<TopicCounts>(shard),
                count => self.txn.put::<TopicCounts>(shard, &count),
            }
        }
        Ok(())
    }

    /// Returns whether the topic was listed.
    pub(super) fn unlist(&mut self, name: &TopicName) -> Result<bool> {
        let Some(listing) = self.txn.get::<Catalog>(name)? else { return Ok(false) };
        self.txn.delete::<Catalog>(name);
        self.count_topic(&listing.shards, -1)?;
        self.refund(Item::Topic(name))?;
        self.totals.topics -= 1;
        self.next_id();
        Ok(true)
    }

    /// Whether a topic that this group lacks belongs on another.
    pub(super) fn is_foreign(&self, name: &TopicName) -> Result<bool> {
        Ok(self.totals.is_shard
            || self.txn.get::<Plans>(&())?.is_some_and(|plan| !plan.has_own_topics)
            || self.txn.get::<Catalog>(name)?.is_some())
    }

    /// Whether there are other groups than this one.
    pub(super) fn has_neighbours(&self) -> Result<bool> {
        Ok(self.totals.is_shard || self.txn.get::<Plans>(&())?.is_some())
    }

    /// A topic's settings, wherever it is stored.
    pub(super) fn settings_of(&self, name: &TopicName) -> Result<Option<TopicRow>> {
        match self.txn.get::<Topics>(name)? {
            None => Ok(self.txn.get::<Catalog>(name)?.map(|listing| listing.topic)),
            own => Ok(own),
        }
    }

    pub(super) fn enrol(&mut self, of: &Consumption, is_use: bool) -> Applied {
        if is_use {
            self.note_arrival(&of.group)?;
        }
        self.group(&of.group)?;
        // A contact with a topic that is stored here comes with its subscription.
        if self.txn.get::<Topics>(&of.topic)?.is_none() {
            self.charge_for_contact(of)?;
            self.make_contact(&of.group, &of.topic)?;
        }
        let shards = self.txn.get::<Catalog>(&of.topic)?.map(|listing| listing.shards);
        self.revise_group(&of.group, &shards.unwrap_or_default())?;
        Ok(Reply::Done)
    }

    /// Call it after any change that a group's shards must follow. These are among them from now on.
    pub(super) fn revise_group(&mut self, group: &GroupName, shards: &[ShardId]) -> Result<()> {
        if self.txn.get::<Plans>(&())?.is_some() {
            let (known, version) = (self.txn.get::<Rosters>(group)?, self.next_id());
            let id = known.as_ref().map_or(version, |roster| roster.edition.id);
            let mut roster = known.unwrap_or_default();
            roster.edition = Edition { id, version };
            roster.shards.extend(shards);
            self.txn.put::<Rosters>(group, &roster);
        }
        Ok(())
    }

    /// For a group that is deleted.
    pub(super) fn forget_roster(&mut self, group: &GroupName) -> Result<()> {
        if self.txn.get::<Rosters>(group)?.is_some() {
            self.txn.delete::<Rosters>(group);
            self.next_id();
        }
        for name in [group.retry_topic(), group.dead_letter_topic()] {
            if let Some(listing) = self.txn.get::<Catalog>(&name)? {
                self.txn.put::<Catalog>(&name, &Listing { is_orphaned: true, ..listing });
            }
        }
        Ok(())
    }
}
