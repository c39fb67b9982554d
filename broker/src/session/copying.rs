//! What a mirror, an import or an export asks for, taken to the shards that it concerns.

use std::{collections::BTreeMap, ops::Range};

use holdfast_model::{
    AccessKey, Code, Grant, GroupName, Locator, Need, QueueId, RecallHandle, Result, TopicChange,
    TopicName, abridged, limits,
};
use holdfast_queue::{
    Change,
    command::{Command, Mirroring, expect_reply},
    mirroring::{CopyTo, GroupCopy, LeaseCopy, Report, Start, queues_for},
    tables::UserRow,
};
use serde_json::Value;

use super::{
    Page, PendingKind, Session, Waiter, Whole,
    inspecting::page_across,
    local::copying::{IMPORT_PREFIX, check_offset, check_source, need_for},
    route::{Home, Scope},
};

/// Of the needs and of the problems in a report.
const REMARKS: usize = 100;

fn mirroring(source: &str, command: Mirroring) -> Result<Command> {
    check_source(source).map(|()| Command::Mirror(source.into(), command))
}

impl Session {
    /// Makes a topic a copy of a source's, or brings its settings and lanes up to date. Safe to repeat.
    pub async fn start_mirror(&self, source: &str, start: Start) -> Result<()> {
        let (source, name) = (&source.to_owned(), &start.topic);
        self.current(|view| self.permit(view, need_for(start.is_import, name))).await?;
        check_source(source)?;
        if start.is_import != source.starts_with(IMPORT_PREFIX) {
            let fault = format!("the names of imports, and no others, begin with {IMPORT_PREFIX}");
            return Err(Code::InvalidName.because(fault));
        }
        start.change.check(name)?;
        limits::check_size("the number of lanes", start.lanes.len(), limits::LANES)?;
        for lane in &start.lanes {
            limits::check_size("a lane's name", lane.name.len(), 3 * limits::LABEL_BYTES)?;
            check_offset(lane.start)?;
            if lane.group.is_some() {
                self.authorize(Need::ADMINISTER).await?;
            }
        }
        let is_new = {
            let view = self.root().view();
            view.is_sharded() && view.settings(name).is_err()
        };
        if is_new {
            let queues = Some(queues_for(name, &start.lanes)?);
            self.create_topic(name, TopicChange { queues, shards: None, ..start.change }).await?;
        }
        let change = self
            .in_queue(Scope::of(name), QueueId(0), |at| at.start_mirror(source, &start))
            .await?;
        let listed = self.root().view().catalog.get(name).map(|listing| listing.topic);
        if listed.is_some_and(|topic| topic.changed(change) != topic) {
            self.submit(self.audited(self.placing(name, TopicChange { shards: None, ..change })))
                .await?;
        }
        match name.owner().filter(|_| !start.is_import) {
            Some(group) => self.open_own_topics(&[group]).await,
            None => Ok(()),
        }
    }

    /// Stores messages that were all sent to one topic. Returns where their lane stands.
    pub async fn copy(
        &self,
        source: &str,
        topic: &TopicName,
        to: CopyTo,
        messages: Vec<Whole>,
    ) -> Result<u64> {
        // Spares the messages a copy, which a retry elsewhere needs.
        if !self.root().view().is_sharded() {
            return self.local(self.root()).copy(source, topic, to, messages).await;
        }
        let source = &source.to_owned();
        self.in_queue(Scope::of(topic), QueueId(0), |at| {
            at.copy(source, topic, to.clone(), messages.clone())
        })
        .await
    }

    /// Drops held messages that their source no longer has.
    pub async fn drop_held(&self, source: &str, topic: TopicName, keys: Vec<u64>) -> Result<()> {
        self.authorize(Need::ADMINISTER).await?;
        limits::check_size("the number of keys", keys.len(), limits::REQUEST_MESSAGES)?;
        let command = mirroring(source, Mirroring::DropHeld { topic: topic.clone(), keys })?;
        self.in_queue(Scope::of(&topic), QueueId(0), |at| at.run(&command, &None)).await.map(drop)
    }

    /// Puts a group where it stands at its source. Returns the leases whose messages must be copied first.
    pub async fn follow_group(
        &self,
        source: &str,
        mut copy: GroupCopy,
    ) -> Result<Vec<(TopicName, Vec<LeaseCopy>)>> {
        self.authorize(Need::ADMINISTER).await?;
        copy.change.check()?;
        limits::check_size(
            "the number of leased topics",
            copy.leased_topics.len(),
            limits::LEASED_TOPICS,
        )?;
        let (group, follow) =
            (&copy.group.clone(), |copy| mirroring(source, Mirroring::FollowGroup(copy)));
        if !self.root().view().is_sharded() {
            return Ok(expect_reply!(self.submit(follow(copy)?).await?, Missing));
        }

        let topics = std::mem::take(&mut copy.topics);
        self.submit(follow(GroupCopy { only_enters: true, ..copy.clone() })?).await?;
        let [letters, retries] =
            [group.dead_letter_topic(), group.retry_topic()].map(|it| self.homes(&it)[0]);
        let mut by_home = BTreeMap::<Home, Vec<_>>::from_iter(
            [letters, retries].into_iter().filter(Option::is_some).map(|it| (it, Vec::new())),
        );
        for progress in topics {
            self.enrol(Need::ADMINISTER.on(&progress.topic).within(group), false).await?;
            by_home.entry(self.homes(&progress.topic)[0]).or_default().push(progress);
        }
        // A replayed letter stays among the letters until its lease is there.
        let (mut in_order, mut missing) = (Vec::from_iter(by_home), Vec::new());
        in_order.sort_by_key(|(home, _)| *home == letters);
        for (home, topics) in in_order {
            if home == letters && !missing.is_empty() {
                break;
            }
            let command = follow(GroupCopy { topics, ..copy.clone() })?;
            missing.extend(expect_reply!(
                self.run_on(home, Scope::any().within(group), &command).await?,
                Missing
            ));
        }
        Ok(missing)
    }

    /// Replaces the users that came from a source, unless one of its topics has been promoted.
    pub async fn follow_users(&self, source: &str, users: Vec<(AccessKey, UserRow)>) -> Result<()> {
        self.authorize(Need::ADMINISTER).await?;
        for (_, user) in &users {
            user.secret.check()?;
            user.previous.iter().try_for_each(|(secret, _)| secret.check())?;
            limits::check_size("the number of grants", user.grants.len(), limits::GRANTS)?;
            user.grants.iter().try_for_each(Grant::check)?;
        }
        self.submit(self.audited(mirroring(source, Mirroring::FollowUsers(users))?)).await.map(drop)
    }

    /// Keeps what a mirror says of its progress, for [`mirrors`](Self::mirrors).
    pub async fn report_mirror(&self, source: &str, mut report: Report) -> Result<()> {
        for remarks in [&mut report.needs, &mut report.problems] {
            remarks.truncate(REMARKS);
            remarks.iter_mut().for_each(|it| *it = abridged(it, limits::REMARK_BYTES));
        }
        self.authorize(Need::ADMINISTER).await?;
        limits::check_size("the source's address", report.address.len(), limits::REMARK_BYTES)?;
        let mut by_home = BTreeMap::<Home, Vec<_>>::new();
        report
            .topics
            .drain(..)
            .for_each(|topic| by_home.entry(self.homes(&topic.0)[0]).or_default().push(topic));
        report.topics = by_home.remove(&None).unwrap_or_default();
        let parts = by_home.into_iter().map(|(home, topics)| async move {
            let (address, needs, problems) = Default::default();
            self.run_on(
                home,
                Scope::any(),
                &mirroring(source, Mirroring::Report(Report { address, needs, problems, topics }))?,
            )
            .await
        });
        futures::future::try_join_all(Vec::from_iter(parts)).await?;
        self.submit(mirroring(source, Mirroring::Report(report))?).await.map(drop)
    }

    /// Opens a mirrored topic to senders, whatever has yet to be copied. Safe to repeat.
    pub async fn promote(&self, topic: &TopicName) -> Result<()> {
        let sources = self.in_queue(Scope::of(topic), QueueId(0), |at| at.promote(topic)).await?;
        if sources.is_empty() || topic.owner().is_some() {
            return Ok(());
        }
        for source in sources.iter().filter(|_| self.homes(topic)[0].is_some()) {
            self.submit(mirroring(source, Mirroring::Promoted)?).await?;
        }
        let audience = Vec::from_iter(self.root().view().audience(topic).cloned());
        self.open_own_topics(&audience).await
    }

    /// Promotes the own topics of those groups that have nothing more to follow, which no single shard can tell.
    async fn open_own_topics(&self, groups: &[GroupName]) -> Result<()> {
        if self.root().view().plan.is_none() {
            return Ok(());
        }
        let own = Self::own(self.shards.clone(), self.desk.clone());
        let mirrors = own
            .on_all(&self.all_homes(), Scope::any(), |at| at.mirrored_topics(true))
            .await?
            .concat();
        let closed =
            mirrors.into_iter().filter(|(_, _, it)| it.promoted_ms.is_none() && !it.is_import);
        let closed = std::collections::BTreeSet::from_iter(closed.map(|(_, topic, _)| topic));
        let follows = |group: &&GroupName| {
            let view = self.root().view();
            let mut topics = view
                .contacts_of(group)
                .map(|(topic, _)| topic)
                .filter(|it| it.owner().is_none() && view.settings(it).is_ok())
                .peekable();
            view.mirrored_groups.get(*group).is_none_or(|it| it.arrived_ms.is_none())
                && (topics.peek().is_none() || topics.any(|it| closed.contains(it)))
        };
        let topics = groups
            .iter()
            .filter(|it| !follows(it))
            .flat_map(|it| [it.retry_topic(), it.dead_letter_topic()]);
        for topic in Vec::from_iter(topics.filter(|it| closed.contains(it))) {
            self.run_on(self.homes(&topic)[0], Scope::any(), &Command::Promote { topic }).await?;
        }
        Ok(())
    }

    /// Some of a queue's messages within `offsets`, and the offset to go on from. Any between that are not returned are gone.
    pub async fn read_whole(
        &self,
        name: &TopicName,
        queue: QueueId,
        offsets: Range<u64>,
    ) -> Result<(Vec<Whole>, u64)> {
        self.in_queue(Scope::of(name), queue, |at| at.read_whole(name, queue, offsets.clone()))
            .await
    }

    /// The messages of a topic with the first of these keys, and how many keys that has answered for. One that is gone is left out.
    pub async fn read_by_key(&self, name: &TopicName, keys: &[u64]) -> Result<(Vec<Whole>, usize)> {
        let scope = Scope::of(name);
        self.over_topic(scope, |homes| async move {
            let home = |key: &u64| {
                let named = Locator::from_i64(key.cast_signed()).map(Locator::shard);
                if homes.contains(&named) { named } else { homes[0] }
            };
            let first = keys.first().map_or(homes[0], home);
            let keys = Vec::from_iter(keys.iter().copied().take_while(|key| home(key) == first));
            self.at_home(first, scope, |at| at.read_by_key(name, &keys)).await
        })
        .await
    }

    /// A page of the delayed or half messages of one topic, or of all.
    pub async fn waiters(
        &self,
        only: Option<&TopicName>,
        kind: PendingKind,
        after: Option<RecallHandle>,
    ) -> Result<Page<Waiter, RecallHandle>> {
        self.current(|view| self.permit(view, Need { topic: only, ..Need::ADMINISTER })).await?;
        let homes = only.map_or_else(|| self.all_homes(), |topic| self.homes(topic));
        let read = |home, after, _| {
            self.at_home(home, Scope::any(), move |at| at.waiters(only.cloned(), kind, after))
        };
        page_across(homes, (after, false), (usize::MAX, |_| size_of::<Waiter>()), read).await
    }

    /// Every group. What one shard has of them is as of one instant.
    pub async fn group_copies(&self) -> Result<Vec<GroupCopy>> {
        let own = self.local(self.root()).group_copies().await?;
        let mut groups = BTreeMap::from_iter(own.into_iter().map(|it| (it.group.clone(), it)));
        // The letters come first, so that one which is replayed meanwhile is copied twice rather than not at all.
        let letters = groups.keys().filter_map(|group| self.homes(&group.dead_letter_topic())[0]);
        let letters =
            Vec::from_iter(std::collections::BTreeSet::from_iter(letters).into_iter().map(Some));
        for part in self.on_all(&letters, Scope::any(), |at| at.group_copies()).await?.concat() {
            groups
                .get_mut(&part.group)
                .into_iter()
                .for_each(|it| it.taken_letters.extend(part.taken_letters.iter().cloned()));
        }
        let shards = Vec::from_iter(self.all_homes().into_iter().filter(Option::is_some));
        for part in self.on_all(&shards, Scope::any(), |at| at.group_copies()).await?.concat() {
            let Some(group) = groups.get_mut(&part.group) else { continue };
            for progress in part.topics {
                match group.topics.iter_mut().find(|known| known.topic == progress.topic) {
                    Some(known) => {
                        known.offsets.extend(progress.offsets);
                        known.leases.extend(progress.leases);
                    }
                    None => group.topics.push(progress),
                }
            }
        }
        Ok(groups.into_values().collect())
    }

    /// Every user with its secrets, unless they are still of the version `known`. Giving them out is audited.
    pub async fn user_copies(&self, known: u64) -> Result<(u64, Vec<(AccessKey, UserRow)>)> {
        let users = self
            .current(|view| self.permit(view, Need::ADMINISTER).map(|()| view.users.clone()))
            .await?;
        let encoded =
            postcard::to_stdvec(&users).map_err(|error| Code::Unavailable.because(error))?;
        let version = xxhash_rust::xxh3::xxh3_64(&encoded);
        if version == known || users.is_empty() {
            return Ok((version, Vec::new()));
        }
        self.note(Change::new("user.export", "*", &Value::Null, &Value::Null)).await;
        Ok((version, users.into_iter().collect()))
    }
}
