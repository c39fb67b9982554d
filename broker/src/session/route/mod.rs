//! Takes a caller's request to a replica of the shard that it is about: this node's own if it has one.
//!
//! A topic that the catalog does not list is the root's, which stores it or says that there is none.

mod backup;
mod calls;
mod dispatch;
mod remote;
mod serve;
mod spread;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::{join_all, try_join_all};
use holdfast_model::{Code, GroupName, Need, QueueId, Result, ShardId, TopicName, limits};
use holdfast_queue::{
    command::{Command, Consumption, Reply},
    missing::check_queue,
    view::View,
};
use tokio::time::{Instant, sleep};

pub(crate) use self::dispatch::Adopted;
use self::{calls::Place, remote::Remote};
use super::{Session, local::Local};
use crate::{shard::Shard, shards::out_of_reach};

/// Between two rounds over a shard's replicas.
const RETRY: Duration = Duration::from_millis(10);

/// A shard, or the root.
pub(super) type Home = Option<ShardId>;

/// Of a queue, among its topic's.
pub(super) fn home_of(homes: &[Home], queue: QueueId) -> Home {
    homes[queue.0 as usize % homes.len()]
}

/// What a request is about. Its shard adopts the latest of these first.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    topic: Option<&'a TopicName>,
    group: Option<&'a GroupName>,
    /// What the caller needs to begin the group's use of the topic, if the request may do so.
    enrols: Option<Need<'a>>,
    held_until: Option<Instant>,
    /// The highest queue that it names. A request that is refused for that begins nothing.
    queue: QueueId,
}

impl<'a> Scope<'a> {
    pub(super) fn any() -> Self {
        Self { topic: None, group: None, enrols: None, held_until: None, queue: QueueId(0) }
    }

    pub(super) fn of(topic: &'a TopicName) -> Self {
        Self { topic: Some(topic), ..Self::any() }
    }

    pub(super) fn using(need: Need<'a>) -> Self {
        Self { topic: need.topic, group: need.group, enrols: Some(need), ..Self::any() }
    }

    pub(super) fn within(self, group: &'a GroupName) -> Self {
        Self { group: Some(group), ..self }
    }

    pub(super) fn up_to(self, queue: QueueId) -> Self {
        Self { queue, ..self }
    }

    pub(super) fn waiting(self, wait: Duration) -> Self {
        Self { held_until: Some(Instant::now() + wait.min(limits::WAIT)), ..self }
    }

    /// What is left of its wait.
    pub(super) fn left(self) -> Duration {
        self.held_until
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }
}

fn homes_in(metadata: &View, topic: &TopicName) -> Vec<Home> {
    match metadata.catalog.get(topic) {
        Some(listing) => listing.shards().iter().copied().map(Some).collect(),
        None => vec![None],
    }
}

impl Session {
    /// In the order in which they take the topic's queues.
    pub(super) fn homes(&self, topic: &TopicName) -> Vec<Home> {
        homes_in(&self.root().view(), topic)
    }

    /// Of a shard that a client's handle names.
    pub(super) async fn home(&self, shard: ShardId) -> Result<Home> {
        Ok(self.homes_named([shard]).await?[&shard])
    }

    /// The same for many, behind one barrier at most.
    pub(super) async fn homes_named(
        &self,
        shards: impl IntoIterator<Item = ShardId>,
    ) -> Result<BTreeMap<ShardId, Home>> {
        let shards = BTreeSet::from_iter(shards);
        let is_known = |view: &View, shard: ShardId| {
            view.home(shard).is_some() || shard.0 == 0 && view.stores_topics()
        };
        if !shards.iter().all(|shard| is_known(&self.root().view(), *shard)) {
            self.barrier().await?;
        }
        let view = self.root().view();
        Ok(shards.into_iter().map(|shard| (shard, view.home(shard))).collect())
    }

    /// All that have topics, in order.
    pub(super) fn all_homes(&self) -> Vec<Home> {
        let metadata = self.root().view();
        let listed = metadata.catalog.values().flat_map(|it| it.shards().iter().copied().map(Some));
        Vec::from_iter(
            listed.chain(metadata.stores_topics().then_some(None)).collect::<BTreeSet<_>>(),
        )
    }

    /// All that may know something of a group, in order.
    pub(super) fn homes_of_group(&self, group: &GroupName) -> Vec<Home> {
        let (metadata, own) =
            (self.root().view(), [group.retry_topic(), group.dead_letter_topic()]);
        let wanted = metadata.members_of(group).flat_map(|member| member.subscriptions.keys());
        let listed =
            wanted.chain(&own).filter_map(|it| metadata.catalog.get(it)).flat_map(|it| it.shards());
        let used = metadata.rosters.get(group).into_iter().flat_map(|roster| &roster.shards);
        let homes =
            listed.chain(used).copied().map(Some).chain(metadata.stores_topics().then_some(None));
        Vec::from_iter(homes.collect::<BTreeSet<_>>())
    }

    pub(super) fn local(&self, shard: &Arc<Shard>) -> Local<'_> {
        Local { session: self, shard: Arc::clone(shard) }
    }

    /// Makes a call at one replica after another, for as long as they say that they cannot serve it.
    pub(super) async fn at_home<'s, T, F>(
        &'s self,
        home: Home,
        scope: Scope<'s>,
        call: impl Fn(Place<'s>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = scope.held_until.unwrap_or_else(Instant::now) + self.timeout;
        for attempt in 0.. {
            let outcome = match self.place(home, scope, attempt).await {
                Ok(place) => call(place).await,
                Err(error) => Err(error),
            };
            let Some(id) =
                home.filter(|_| outcome.as_ref().is_err_and(|it| it.code == Code::Unavailable))
            else {
                return outcome;
            };
            if self.shards.is_lost(id) || Instant::now() >= deadline || !self.root().is_serving() {
                break;
            }
            drop(outcome);
            if attempt > 0 {
                Box::pin(sleep(RETRY)).await;
            }
        }
        Err(home
            .filter(|_| self.root().is_serving())
            .map_or_else(crate::error::no_leader, out_of_reach))
    }

    async fn place<'s>(
        &'s self,
        home: Home,
        scope: Scope<'s>,
        attempt: usize,
    ) -> Result<Place<'s>> {
        let Some(id) = home else { return Ok(Place::Here(self.local(self.root()))) };
        let here = self.shards.get(id).filter(|shard| shard.takes_callers());
        let node = match here {
            Some(_) if attempt == 0 => self.shards.node(),
            _ => self.holder(id, attempt).ok_or_else(|| out_of_reach(id))?,
        };
        // Strangers get no further than this node.
        let admit = self.authorize(Need::ANY);
        if node != self.shards.node() {
            return Box::pin(admit)
                .await
                .map(|()| Place::There(Remote { session: self, node, shard: id, scope }));
        }
        let local = self.local(&here.ok_or_else(|| out_of_reach(id))?);
        local.follow(scope).await?;
        Ok(Place::Here(local))
    }

    fn holder(&self, id: ShardId, attempt: usize) -> Option<u32> {
        let mut holders = self.shards.holders(&self.root().view(), id);
        let serves_here = self.shards.get(id).is_some_and(|shard| shard.takes_callers());
        holders.retain(|node| *node != self.shards.node() || serves_here);
        holders
            .get(attempt.checked_rem(holders.len())?)
            .copied()
            .filter(|_| !self.shards.is_lost(id))
    }

    /// Runs a request over the homes of the scope's topic, and again if those turn out to be others.
    pub(super) async fn over_topic<T, F>(
        &self,
        scope: Scope<'_>,
        run: impl Fn(Vec<Home>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (topic, mut repeats) = (scope.topic.expect("the scope has a topic"), 0..2);
        loop {
            let homes = self.homes(topic);
            let was_listed = homes[0].is_some();
            if let Some(need) =
                scope.enrols.filter(|need| was_listed && self.must_enrol(*need, true))
            {
                let has_queue = |view: &View| {
                    self.permit(view, need)?;
                    check_queue(topic, view.settings(topic)?.queues, scope.queue)
                };
                Box::pin(async {
                    self.confirmed(has_queue).await?;
                    self.enrol(need, true).await
                })
                .await?;
            }
            let error = match run(homes).await {
                Err(error) if matches!(error.code, Code::TopicNotFound | Code::GroupNotFound) => {
                    error
                }
                outcome => return outcome,
            };
            if was_listed {
                self.barrier().await?;
            }
            if repeats.next().is_none() || !was_listed && self.homes(topic)[0].is_none() {
                return Err(error);
            }
        }
    }

    pub(super) async fn in_queue<'s, T, F>(
        &'s self,
        scope: Scope<'s>,
        queue: QueueId,
        call: impl Fn(Place<'s>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.over_topic(scope.up_to(queue), |homes| {
            self.at_home(home_of(&homes, queue), scope, &call)
        })
        .await
    }

    /// At each shard of the scope's topic.
    pub(super) async fn in_topic<'s, T, F>(
        &'s self,
        scope: Scope<'s>,
        call: impl Fn(Place<'s>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let call = &call;
        self.over_topic(scope, |homes| async move { self.on_all(&homes, scope, call).await }).await
    }

    pub(super) async fn on_all<'s, T, F>(
        &'s self,
        homes: &[Home],
        scope: Scope<'s>,
        call: impl Fn(Place<'s>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        try_join_all(Vec::from_iter(homes.iter().map(|home| self.at_home(*home, scope, &call))))
            .await
    }

    /// `None` for a shard that is out of reach, which must not keep the others from being listed.
    pub(super) async fn if_in_reach<'s, T, F>(
        &'s self,
        home: Home,
        scope: Scope<'s>,
        call: impl Fn(Place<'s>) -> F,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>>,
    {
        match self.at_home(home, scope, call).await {
            Err(error) if error.code == Code::Unavailable && home.is_some() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub(super) async fn on_reachable<'s, T, F>(
        &'s self,
        homes: &[Home],
        scope: Scope<'s>,
        call: impl Fn(Place<'s>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let calls = Vec::from_iter(homes.iter().map(|home| self.if_in_reach(*home, scope, &call)));
        Ok(try_join_all(calls).await?.into_iter().flatten().collect())
    }

    /// One try, which needs no leader. `None` if it fails.
    pub(super) async fn if_known<'s, T, F>(
        &'s self,
        home: Home,
        call: impl Fn(Place<'s>) -> F,
    ) -> Option<T>
    where
        F: Future<Output = Result<T>>,
    {
        let here = home.map_or_else(|| Some(Arc::clone(self.root())), |id| self.shards.get(id));
        let elsewhere = || {
            self.authenticate(&self.root().view()).ok()?;
            let node = self.holder(home?, 0).filter(|node| *node != self.shards.node())?;
            Some(Place::There(Remote { session: self, node, shard: home?, scope: Scope::any() }))
        };
        let there = here.as_ref().is_none_or(|it| !it.is_serving()).then(elsewhere).flatten();
        call(there.or_else(|| Some(Place::Here(self.local(&here?))))?).await.ok()
    }

    pub(super) async fn as_known<'s, T, F>(
        &'s self,
        homes: &[Home],
        call: impl Fn(Place<'s>) -> F,
    ) -> Vec<T>
    where
        F: Future<Output = Result<T>>,
    {
        join_all(Vec::from_iter(homes.iter().map(|home| self.if_known(*home, &call))))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    pub(super) async fn run_on(
        &self,
        home: Home,
        scope: Scope<'_>,
        command: &Command,
    ) -> Result<Reply> {
        self.at_home(home, scope, |at| at.run(command, &None)).await
    }

    fn must_enrol(&self, need: Need<'_>, is_use: bool) -> bool {
        need.topic
            .zip(need.group)
            .is_some_and(|(topic, group)| self.root().view().must_enrol(group, topic, is_use))
    }

    /// Has the root note that a group consumes a listed topic, unless it knows. Tells whether that was news.
    pub(super) async fn enrol(&self, need: Need<'_>, is_use: bool) -> Result<bool> {
        let (topic, group) = need.topic.zip(need.group).expect("a group enrols in a topic");
        let is_news = self.must_enrol(need, is_use);
        if is_news {
            let enrol = Command::Enrol { of: Consumption::new(group, topic), is_use };
            self.write(need, enrol).await?;
        }
        Ok(is_news)
    }

    /// Has shards follow a change at once. One that is out of reach does so by itself when it is back.
    pub(super) async fn spread_group(&self, group: &GroupName, homes: &[Home]) {
        self.spread(homes, Scope::any().within(group)).await;
    }

    pub(super) async fn spread(&self, homes: &[Home], scope: Scope<'_>) {
        let shards = homes.iter().filter(|home| home.is_some());
        join_all(Vec::from_iter(shards.map(|home| self.at_home(*home, scope, |at| at.adopt()))))
            .await;
    }
}

impl Local<'_> {
    /// Brings the shard's copies of what the scope names up to this node's metadata.
    async fn follow(&self, Scope { topic, group, .. }: Scope<'_>) -> Result<()> {
        let updates = |metadata: &View, shard: (ShardId, &View)| {
            let mut updates =
                topic.map_or_else(Vec::new, |topic| metadata.updates_of_topic(topic, shard));
            updates.extend(group.and_then(|group| metadata.update_of_group(group, shard.1)));
            updates
        };
        self.shard.adopt(self.root(), self.deadline(), updates).await
    }
}
