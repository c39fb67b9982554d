//! What became of a message, in each group of its topic.

use std::net::SocketAddr;

use bytes::Bytes;
use holdfast_model::{
    AccessKey, FilterText, GroupName, Locator, Need, Offset, QueueId, Result, Stored, TopicId,
    TopicName, UserId, limits,
};
use holdfast_queue::{
    trace::{Facts, Standing, Step, facts},
    view::View,
};
use serde::{Deserialize, Serialize};

use super::Local;
use crate::session::{GroupTopic, Lookup, Page, PendingMessage, Wait, local::pending::undated};

/// A page has fewer messages if they would have more pairs of a message and a group than this.
const PAIRS: usize = 2048;
/// The last this many are shown.
const STEPS: usize = 100;

/// A message, and what has become of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MessageTrace {
    /// Without its body.
    pub stored: Stored,
    /// Why it has no offset yet, if so.
    pub wait: Option<Wait>,
    /// Who sent it, if that user still exists.
    pub user: Option<AccessKey>,
    /// From where. Not known for what release 0.1 stored.
    pub address: Option<SocketAddr>,
    /// Those that the caller may consume in, by name.
    pub groups: Vec<GroupTrace>,
}

/// What one group has done with a message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupTrace {
    /// The group.
    pub group: GroupName,
    /// The outcome so far.
    pub standing: Standing,
    /// Oldest first.
    pub steps: Vec<Step>,
}

impl Local<'_> {
    pub(crate) async fn trace(
        &self,
        name: &TopicName,
        lookup: &Lookup,
        only: Option<GroupName>,
    ) -> Result<Page<MessageTrace>> {
        let (topic, candidates) = self.candidates(name, lookup).await?;
        let groups = self.traced_groups(&self.shard.view(), name, only.as_ref())?;
        let most = limits::check_max_messages(lookup.max_messages)?.min(limits::PAGE_MESSAGES);
        let most = most.min((PAIRS / groups.len().max(1)).max(1));
        let mut page = Page { items: Vec::<MessageTrace>::new(), next: candidates.next };
        for locator in candidates.items {
            let Some(found) = self.untraced((name, topic), locator).await? else { continue };
            if lookup.by.matches(&found.stored.message) {
                if page.items.len() == most {
                    page.next = page.items.last().map(|last| last.stored.locator);
                    break;
                }
                page.items.push(found);
            }
        }
        let queued = page.items.iter().filter(|it| it.wait.is_none());
        let queued: Vec<_> = queued.map(|it| (it.stored.queue, it.stored.offset)).collect();
        for (group, filters) in groups {
            let mut known = self.facts(&group, topic, queued.clone()).await?.into_iter();
            let now_ms = self.shard.now_ms(&self.shard.view());
            for trace in &mut page.items {
                let facts = trace.wait.is_none().then(|| known.next()).flatten();
                let facts = facts.unwrap_or_default();
                // The group may have another filter by the time that a pending message comes.
                let filters = if trace.wait.is_none() { &filters[..] } else { &[] };
                let standing = facts.standing(&trace.stored.message, filters, now_ms);
                let steps = facts.shown_steps(STEPS);
                trace.groups.push(GroupTrace { group: group.clone(), standing, steps });
            }
        }
        Ok(page)
    }

    pub(crate) async fn facts(
        &self,
        group: &GroupName,
        topic: TopicId,
        messages: Vec<(QueueId, Offset)>,
    ) -> Result<Vec<Facts>> {
        let name = group.clone();
        let all = self.shard.on_disk(move |store| facts(store, &name, topic, &messages)).await?;
        match all.iter().any(|it| it.foreign_copy().is_some()) {
            true => self.session.follow_copies(group, &all).await,
            false => Ok(all),
        }
    }

    /// Adds what this shard knows, which has the group's retry topic.
    pub(crate) async fn follow_copies(
        &self,
        group: &GroupName,
        all: Vec<Facts>,
    ) -> Result<Vec<Facts>> {
        self.barrier().await?;
        let group = group.clone();
        self.shard
            .on_disk(move |store| all.into_iter().map(|it| it.completed(store, &group)).collect())
            .await
    }

    /// With the filters that each uses now.
    fn traced_groups(
        &self,
        view: &View,
        name: &TopicName,
        only: Option<&GroupName>,
    ) -> Result<Vec<(GroupName, Vec<FilterText>)>> {
        let may_see = |group| self.has_right(Need::CONSUME.on(name).within(group));
        only.map(|group| may_see(group).and_then(|()| self.metadata().group(group).map(drop)))
            .transpose()?;
        let (topic, now_ms, metadata) =
            (view.topic(name)?, self.shard.now_ms(view), self.metadata());
        let shown = view.audience(name).filter(|group| only.is_none_or(|only| only == *group));
        let shown = shown.filter(|group| view.knows_progress(&metadata, group, name, topic.id));
        let with_filters = |group: &GroupName| {
            (
                group.clone(),
                GroupTopic::filters(view, group, (name, topic), metadata.members_of(group), now_ms),
            )
        };
        Ok(shown.filter(|group| may_see(group).is_ok()).map(with_filters).collect())
    }

    async fn untraced(
        &self,
        (name, topic): (&TopicName, TopicId),
        locator: Locator,
    ) -> Result<Option<MessageTrace>> {
        let may_produce = || self.has_right(Need::PRODUCE.on(name)).is_ok();
        let mut found = self.shard.locate(topic, locator, &self.tab).await?.map(|it| (it, None));
        if found.is_none() {
            found = match self.pending_at(undated(locator)).await? {
                Some(PendingMessage { stored, wait }) => {
                    let is_shown = matches!(wait, Wait::Time(_)) || may_produce();
                    (is_shown && stored.sent_to == *name).then_some((stored, Some(wait)))
                }
                // It may have taken its offset just now.
                None => self.shard.locate(topic, locator, &self.tab).await?.map(|it| (it, None)),
            };
        }
        let Some((mut stored, wait)) =
            found.filter(|(it, _)| self.permit_reading(name, it).is_ok())
        else {
            return Ok(None);
        };
        stored.message.body = Bytes::new();
        let (address, sender) = self.shard.sender(stored.locator).await?;
        let user =
            self.metadata().users.keys().find(|it| UserId::of(it.as_str()) == sender).cloned();
        Ok(Some(MessageTrace { stored, wait, user, address, groups: Vec::new() }))
    }
}
