//! Groups, their subscriptions and their offsets.

use holdfast_model::{
    Code, Existence, Fence, FilterText, GroupChange, GroupName, GroupSettings, LedgerId, Offset,
    QueueId, SubscriptionId, TopicId, limits,
};
use holdfast_storage::Read;

use super::{Applied, Apply, check_room, usage::Item};
use crate::{
    command::{Consumption, Reply},
    missing::no_such_group,
    tables::{
        Action, Assignments, Footprint, Grave, Groups, LedgerRow, Ledgers, Locks, Members,
        OffsetRow, Offsets, SubscriptionRow, Subscriptions,
    },
    trace::Trail,
};

/// How many different filters a subscription remembers.
const FILTERS_NOTED: usize = 16;
/// How long a new group's members have to say where they start. Some ask for each queue in turn.
pub const FIRST_CONTACT_MS: u64 = 60_000;

impl Apply<'_, '_> {
    /// The group's settings, creating it on first use. A shard has only those that it has adopted: any other has just
    /// been deleted, and what was stored for it would be erased.
    pub(super) fn group(&mut self, name: &GroupName) -> Applied<GroupSettings> {
        match self.txn.get::<Groups>(name)? {
            Some(settings) => Ok(settings),
            None if self.totals.is_shard => Err(no_such_group(name).into()),
            None => self.create_group(name),
        }
    }

    pub(super) fn create_group(&mut self, name: &GroupName) -> Applied<GroupSettings> {
        check_room("groups", self.totals.groups, limits::NAMED_THINGS)?;
        self.charge(Item::Group(name), Footprint { groups: 1, ..Footprint::default() })?;
        self.totals.groups += 1;
        self.txn.put::<Groups>(name, &GroupSettings::default());
        Ok(GroupSettings::default())
    }

    pub(super) fn has_group(&self, name: &GroupName) -> Applied<bool> {
        Ok(self.txn.get::<Groups>(name)?.is_some())
    }

    pub(super) fn put_group(&mut self, name: &GroupName, change: GroupChange) -> Applied {
        let (exists, expected) = (self.has_group(name)?, change.existence);
        if !exists && expected == Existence::Present {
            return Err(no_such_group(name).into());
        }
        let old = self.group(name)?;
        let settings = change.applied_to(old.clone());
        let leased = settings.leased_topics.len();
        limits::check_size("the number of leased topics", leased, limits::LEASED_TOPICS)?;
        if exists && expected == Existence::Absent && settings != old {
            let fault = format!("group {name} exists with other settings, and was left as it is");
            return Err(Code::Conflict.because(fault).into());
        }
        self.txn.put::<Groups>(name, &settings);
        self.revise_group(name, &[])?;
        Ok(Reply::Group(settings))
    }

    pub(super) fn delete_group(&mut self, name: &GroupName) -> Applied {
        self.txn.get::<Groups>(name)?.ok_or_else(|| no_such_group(name))?;
        for ((_, topic), _) in self.txn.scan_prefix::<Subscriptions>(name, usize::MAX)? {
            self.delete_subscription(name, topic)?;
        }
        for (key, _) in self.txn.scan_prefix::<Members>(name, usize::MAX)? {
            self.txn.delete::<Members>(&key);
            self.refund(Item::Member(name, &key.1))?;
        }
        self.forget_contacts(name)?;
        self.forget_source_of(name)?;
        self.forget_roster(name)?;
        self.txn.delete::<Groups>(name);
        self.refund(Item::Group(name))?;
        self.totals.groups -= 1;
        Ok(Reply::Done)
    }

    /// The group's subscription to the topic, creating both it and the group on first use.
    pub(super) fn subscription(
        &mut self,
        of: &Consumption,
        topic: TopicId,
    ) -> Applied<SubscriptionRow> {
        let window_ms = if self.rules.tracks_groups { self.now_ms + FIRST_CONTACT_MS } else { 0 };
        self.subscription_or(of, topic, window_ms)
    }

    /// The same for a command that itself says where the group stands, so that no start position applies later.
    pub(super) fn placed_subscription(
        &mut self,
        of: &Consumption,
        topic: TopicId,
    ) -> Applied<SubscriptionRow> {
        self.note_consumer(&of.group, &of.topic)?;
        self.subscription_or(of, topic, 0)
    }

    fn subscription_or(
        &mut self,
        of: &Consumption,
        topic: TopicId,
        first_contact_until_ms: u64,
    ) -> Applied<SubscriptionRow> {
        if let Some(subscription) = self.txn.get::<Subscriptions>(&(of.group.clone(), topic))? {
            return Ok(subscription);
        }
        self.group(&of.group)?;
        self.charge_for_contact(of)?;
        self.make_contact(&of.group, &of.topic)?;
        Ok(self.open_subscription(of, topic, first_contact_until_ms)?)
    }

    /// The subscription of a group that exists, creating it if need be.
    pub(super) fn open_subscription(
        &mut self,
        of: &Consumption,
        topic: TopicId,
        first_contact_until_ms: u64,
    ) -> holdfast_storage::Result<SubscriptionRow> {
        let key = (of.group.clone(), topic);
        if let Some(subscription) = self.txn.get::<Subscriptions>(&key)? {
            return Ok(subscription);
        }
        let id = SubscriptionId(self.next_id());
        let ledger = self.open_ledger(id, &of.group, topic);
        let (topic, filters) = (of.topic.clone(), Vec::new());
        let subscription = SubscriptionRow { id, ledger, topic, filters, first_contact_until_ms };
        self.txn.put::<Subscriptions>(&key, &subscription);
        Ok(subscription)
    }

    pub(super) fn delete_subscription(&mut self, group: &GroupName, topic: TopicId) -> Applied<()> {
        let key = (group.clone(), topic);
        let Some(subscription) = self.txn.get::<Subscriptions>(&key)? else { return Ok(()) };
        for (key, _) in self.txn.scan_prefix::<Offsets>(&subscription.id, usize::MAX)? {
            self.txn.delete::<Offsets>(&key);
        }
        for (key, _) in self.txn.scan_prefix::<Locks>(&subscription.id, usize::MAX)? {
            self.txn.delete::<Locks>(&key);
        }
        self.txn.delete::<Assignments>(&subscription.id);
        self.txn.delete::<Subscriptions>(&key);
        self.close_ledger(subscription.ledger)
    }

    fn open_ledger(
        &mut self,
        subscription: SubscriptionId,
        group: &GroupName,
        topic: TopicId,
    ) -> LedgerId {
        let id = LedgerId(self.next_id());
        self.txn.put::<Ledgers>(
            &id,
            &LedgerRow {
                group: group.clone(),
                topic,
                next_lease: 0,
                open: 0,
                blocked: 0,
                jammed: Vec::new(),
                subscription: if self.rules.traces { subscription } else { SubscriptionId(0) },
            },
        );
        id
    }

    /// Forgets all of a subscription's leases, however many they are. The caller stores the subscription.
    pub(super) fn renew_ledger(
        &mut self,
        subscription: &mut SubscriptionRow,
        group: &GroupName,
        topic: TopicId,
    ) -> Applied<()> {
        self.close_ledger(subscription.ledger)?;
        subscription.ledger = self.open_ledger(subscription.id, group, topic);
        Ok(())
    }

    fn close_ledger(&mut self, id: LedgerId) -> Applied<()> {
        if self.txn.get::<Ledgers>(&id)?.is_some_and(|ledger| ledger.open > 0) {
            self.bury(Grave::Leases(id, 0));
            self.bury(Grave::Blocked(id, 0, 0));
        }
        self.txn.delete::<Ledgers>(&id);
        Ok(())
    }

    pub(super) fn subscribe(
        &mut self,
        of: &Consumption,
        filter: Option<FilterText>,
        start: Vec<(QueueId, Offset)>,
    ) -> Applied {
        let topic = self.topic_with_queues(&of.topic, start.iter().map(|(queue, _)| *queue))?;
        let key = (of.group.clone(), topic.id);
        let is_new = self.txn.get::<Subscriptions>(&key)?.is_none();
        let mut subscription = self.subscription(of, topic.id)?;
        if let Some(filter) = filter {
            subscription.filters.retain(|(noted, _)| *noted != filter);
            subscription.filters.insert(0, (filter, self.now_ms));
            subscription.filters.truncate(FILTERS_NOTED);
            let bytes: usize = subscription.filters.iter().map(|(it, _)| it.text.len()).sum();
            self.charge_up_to(Item::Filters(&of.group, &of.topic), bytes as u64 / 64)?;
        }
        self.note_consumer(&of.group, &of.topic)?;
        if !start.is_empty() && (is_new || self.now_ms < subscription.first_contact_until_ms) {
            subscription.first_contact_until_ms = 0;
            for (queue, offset) in start {
                let key = (subscription.id, queue);
                if self.txn.get::<Offsets>(&key)?.is_none() {
                    let offset = self.within_queue(topic.id, queue, offset)?;
                    self.txn.put::<Offsets>(&key, &OffsetRow { offset, ..OffsetRow::default() });
                    let trail = Trail::new(subscription.id, topic.id, queue);
                    self.note_range(trail, Offset(0)..offset, Action::Jumped, 0);
                }
            }
        }
        self.txn.put::<Subscriptions>(&key, &subscription);
        Ok(Reply::Done)
    }

    pub(super) fn commit(
        &mut self,
        of: &Consumption,
        queue: QueueId,
        offset: Offset,
        fence: Fence,
    ) -> Applied {
        let topic = self.topic_with_queues(&of.topic, [queue])?;
        let stale = || {
            Code::StaleGeneration
                .because("the queue has a later owner, or the group was moved or deleted")
        };
        // Generations are ids, so one from before the subscription began belongs to a deleted group or topic.
        let known = self.txn.get::<Subscriptions>(&(of.group.clone(), topic.id))?.map(|row| row.id);
        match fence {
            Fence::Generation(generation) => {
                let first = known.map(|id| id.0.max(self.totals.first_generation));
                first
                    .filter(|first| (*first..=self.totals.last_id).contains(&generation))
                    .ok_or_else(stale)?;
            }
            Fence::AnyOffset if known.is_none() => return Ok(Reply::Done),
            Fence::AnyOffset | Fence::UnseenSeek | Fence::None => {}
        }
        let key = (self.placed_subscription(of, topic.id)?.id, queue);
        let found = self.txn.get::<Offsets>(&key)?;
        let bounds = self.queue(topic.id, queue)?;
        let stored = found.unwrap_or_default();
        let generation = match fence {
            Fence::Generation(generation) if generation < stored.generation => {
                return Err(stale().into());
            }
            // A commit that was given up on can arrive after a later one. Only from beyond the queue's end,
            // where format 1 could leave it, does an owner really move back.
            Fence::Generation(generation)
                if generation == stored.generation
                    && offset < stored.offset
                    && stored.offset <= bounds.max =>
            {
                return Ok(Reply::Done);
            }
            Fence::Generation(generation) => generation,
            Fence::UnseenSeek if stored.unseen_seek => return Ok(Reply::Done),
            // Classic consumers repeat a commit, also once the queue has grown to it.
            Fence::UnseenSeek if stored.doubts(offset) && offset <= bounds.max => {
                return Ok(Reply::Done);
            }
            Fence::AnyOffset if found.is_some() => return Ok(Reply::Done),
            Fence::AnyOffset | Fence::UnseenSeek | Fence::None => stored.generation,
        };
        let row = match offset > bounds.max && self.rules.keeps_offsets_in_queues {
            true => found.unwrap_or(stored.moved_to(bounds.min)).overshot(offset, bounds.max),
            false => stored.moved_to(offset),
        };
        self.txn.put::<Offsets>(&key, &OffsetRow { generation, ..row });
        // A classic consumer's first offset is where it has chosen to start.
        let is_classic = matches!(fence, Fence::AnyOffset | Fence::UnseenSeek);
        let (action, attempts) = match is_classic && known.is_some() && found.is_none() {
            true => (Action::Jumped, 0),
            false => {
                (Action::Committed(self.notes.source.as_mut().and_then(|it| it.filter.take())), 1)
            }
        };
        let passed = stored.offset.max(bounds.min)..row.offset;
        self.note_range(Trail::new(key.0, topic.id, queue), passed, action, attempts);
        Ok(Reply::Done)
    }
}
