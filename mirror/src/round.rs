//! A mirror's work, one round after another.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use holdfast_client::{
    Client,
    proto::{
        FollowUsersRequest, GroupCopy, ListMirrorsRequest, MirrorStatus, MirroredTopic, Mirrors,
        ReadUsersRequest, ReportMirrorRequest,
    },
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use crate::{
    groups,
    lanes::Copier,
    selection::{Selection, owner},
    source::Source,
    survey::Survey,
    topics::{Job, Tracked},
    writes::Writer,
};

/// From the start of one round to the next, while the mirror keeps up.
const INTERVAL: Duration = Duration::from_millis(200);
/// For the messages of one round.
const COPYING_TIME: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// The lanes that have messages in hand, and likewise the topics and groups that are worked on.
const AT_ONCE: usize = 16;

/// How to mirror.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What.
    pub selection: Selection,
    /// The most messages in a second.
    pub rate: Option<u32>,
    /// Goes on without the messages that the source has deleted, or that Holdfast cannot take, and counts them.
    pub skips_lost: bool,
}

/// What came of a round.
#[derive(Clone, Debug, Default)]
pub struct Round {
    /// Those that were looked at. One that is whole has a `complete_ms`.
    pub topics: Vec<MirroredTopic>,
    /// What the source is still needed for.
    pub needs: Vec<String>,
    /// What could not be copied, and why.
    pub problems: Vec<String>,
    /// The messages that this mirror has passed, over all rounds.
    pub copied: u64,
    /// For how long the source was asked.
    surveying: Duration,
}

impl Round {
    /// The messages that are yet to be copied.
    pub fn remaining(&self) -> u64 {
        self.topics.iter().map(|it| it.remaining).sum()
    }

    /// Whether the copy has all that the source had when the round began.
    pub fn is_complete(&self) -> bool {
        self.problems.is_empty() && self.topics.iter().all(|it| it.complete_ms.is_some())
    }
}

/// Copies a source into a cluster.
pub struct Mirror {
    pub(crate) source: Source,
    pub(crate) writer: Writer,
    pub(crate) options: Options,
    pub(crate) topics: BTreeMap<String, Tracked>,
    /// What the groups were last put to, where that was whole.
    groups: BTreeMap<String, GroupCopy>,
    users_version: u64,
}

impl Mirror {
    /// Does nothing yet.
    pub fn new(source: Source, target: Client, options: Options) -> Self {
        let writer = Writer::new(target, source.name.clone(), options.rate);
        Self {
            source,
            writer,
            options,
            topics: BTreeMap::new(),
            groups: BTreeMap::new(),
            users_version: 0,
        }
    }

    pub(crate) fn own(&self, mirrors: &Mirrors) -> MirrorStatus {
        mirrors.mirrors.iter().find(|it| it.source == self.source.name).cloned().unwrap_or_default()
    }

    pub(crate) async fn standing(&self) -> Result<Mirrors> {
        Ok(self.writer.client.list_mirrors(ListMirrorsRequest {}).await?)
    }

    /// Copies for as long as `goes_on` says so. It is shown each round, once the cluster has its report.
    pub async fn run(&mut self, mut goes_on: impl FnMut(&Round) -> bool) {
        let mut standing = None;
        loop {
            let started = Instant::now();
            let attempt = async {
                let before = match standing.take() {
                    Some(before) => before,
                    None => self.standing().await.inspect_err(|_| self.topics.clear())?,
                };
                anyhow::Ok(self.round(&before).await?.0)
            };
            let failed = |error| Round { problems: vec![format!("{error:#}")], ..Round::default() };
            let mut round = attempt.await.unwrap_or_else(failed);
            match self.report(&round).await {
                Ok(reported) => standing = Some(reported),
                Err(error) => {
                    round.problems.push(format!("cannot report to the cluster: {error:#}"))
                }
            }
            round.copied = self.writer.copied();
            if !goes_on(&round) {
                return;
            }
            // A source with many topics or timers is asked for half of the time at most.
            let rest = INTERVAL.saturating_sub(started.elapsed()).max(round.surveying);
            let is_busy = started.elapsed() >= COPYING_TIME && round.remaining() > 0;
            if !is_busy {
                sleep(if round.problems.is_empty() { rest } else { rest.max(PAUSE_AFTER_FAILURE) })
                    .await;
            }
        }
    }

    async fn report(&self, round: &Round) -> Result<Mirrors> {
        let Round { topics, needs, problems, .. } = round.clone();
        let (source, address) = (self.source.name.clone(), self.source.address.clone());
        Ok(self
            .writer
            .client
            .report_mirror(ReportMirrorRequest { source, address, needs, problems, topics })
            .await?)
    }

    /// `before` must be from before the call, so that all which is older than it is in the survey.
    pub(crate) async fn round(&mut self, before: &Mirrors) -> Result<(Round, Survey)> {
        let (started, status) = (Instant::now(), self.own(before));
        // A source that was out of reach may come back with another history.
        let survey = self
            .source
            .survey(&self.options.selection)
            .await
            .inspect_err(|_| self.topics.clear())?;
        let (needs, problems) = (survey.needs.clone(), survey.faults.clone());
        let mut round = Round { needs, problems, surveying: started.elapsed(), ..Round::default() };
        if !survey.left_out.is_empty() {
            round.needs.push(format!("{} of its topics are not mirrored", survey.left_out.len()));
        }
        let mut whole = self.advance_topics(&survey, &status, &mut round).await;
        self.advance_groups(&survey, &status, &mut whole, &mut round).await;
        if let Err(error) = self.advance_users().await {
            round.problems.push(format!("users: {error:#}"));
        }
        let vanished =
            status.topics.iter().map(|it| &it.topic).filter(|it| !survey.topics.contains_key(*it));
        for topic in
            vanished.filter(|it| owner(it).is_none() || self.options.selection.topics.is_empty())
        {
            // RocketMQ's may be on a broker that is down.
            if self.source.as_holdfast().is_some() && self.options.selection.may_want(topic) {
                whole.insert(topic.clone());
                round
                    .topics
                    .push(MirroredTopic { topic: topic.clone(), ..MirroredTopic::default() });
            }
        }
        for topic in &mut round.topics {
            // A node that has applied nothing since its start knows no log time.
            let is_dated = before.as_of_ms > 0 && whole.contains(&topic.topic);
            topic.complete_ms = is_dated.then_some(before.as_of_ms);
        }
        Ok((round, survey))
    }

    /// Returns those that now have all that the survey saw.
    async fn advance_topics(
        &mut self,
        survey: &Survey,
        status: &MirrorStatus,
        round: &mut Round,
    ) -> BTreeSet<String> {
        let known: BTreeMap<_, _> =
            status.topics.iter().map(|it| (it.topic.as_str(), it)).collect();
        let arrived = status
            .groups
            .iter()
            .filter(|it| it.arrived_ms.is_some())
            .map(|it| it.group.as_str())
            .collect();
        let copier = Copier {
            source: &self.source,
            writer: &self.writer,
            skips_lost: self.options.skips_lost,
            deadline: Instant::now() + COPYING_TIME,
            turns: Semaphore::new(AT_ONCE),
        };
        let mut before = std::mem::take(&mut self.topics);
        let jobs = survey.topics.iter().map(|(name, from)| {
            let job = Job {
                survey,
                name,
                from,
                known: known.get(name.as_str()).copied(),
                arrived: &arrived,
            };
            (before.remove(name).filter(|_| job.known.is_some()).unwrap_or_default(), job)
        });
        let advance = async |(mut tracked, job): (Tracked, Job<'_>)| {
            (job.name.to_owned(), tracked.advance(&copier, &job).await, tracked)
        };
        let (mut outcomes, mut whole) =
            (stream::iter(jobs).map(advance).buffer_unordered(AT_ONCE), BTreeSet::new());
        while let Some((topic, outcome, tracked)) = outcomes.next().await {
            let remaining = tracked.remaining(&survey.topics[&topic]);
            match outcome {
                Ok(is_whole) => {
                    whole.extend(is_whole.then(|| topic.clone()));
                    self.topics.insert(topic.clone(), tracked);
                }
                Err(error) => round.problems.push(format!("topic {topic}: {error:#}")),
            }
            if survey.topics[&topic].obstacle.is_none() {
                round.topics.push(MirroredTopic { topic, remaining, ..MirroredTopic::default() });
            }
        }
        // A topic that has been made anew has no offsets.
        if survey
            .topics
            .keys()
            .any(|it| !known.contains_key(it.as_str()) && self.topics.contains_key(it))
        {
            self.groups.clear();
        }
        whole
    }

    /// Takes from `whole` the topics of any group that does not stand as at the source.
    async fn advance_groups(
        &mut self,
        survey: &Survey,
        status: &MirrorStatus,
        whole: &mut BTreeSet<String>,
        round: &mut Round,
    ) {
        let known: BTreeSet<_> = status.groups.iter().map(|it| &it.group).collect();
        let lagging = survey.topics.keys().filter(|it| !whole.contains(*it));
        // Its failed messages are on their way to these, so the group may not yet go past them.
        let held_up: BTreeSet<_> =
            lagging.filter_map(|it| owner(it)).map(|it| it.to_string()).collect();
        let mut before = std::mem::take(&mut self.groups);
        let follow = async |(name, mut copy, last): (&String, GroupCopy, Option<GroupCopy>)| {
            if let Some(settings) = copy
                .settings
                .as_mut()
                .filter(|_| known.contains(name) && self.source.as_holdfast().is_none())
            {
                // As with a topic's permission.
                settings.paused = None;
            }
            let outcome = match last.filter(|last| known.contains(name) && *last == copy) {
                Some(_) => Ok(true),
                None => {
                    groups::follow(&self.source, &self.writer, &copy, held_up.contains(name)).await
                }
            };
            (name.clone(), copy, outcome)
        };
        let jobs =
            survey.groups.iter().map(|(name, copy)| (name, copy.clone(), before.remove(name)));
        let outcomes: Vec<_> =
            stream::iter(jobs).map(follow).buffer_unordered(AT_ONCE).collect().await;
        let mut spoilt = BTreeSet::new();
        for (name, copy, outcome) in outcomes {
            if let Err(error) = &outcome {
                round.problems.push(format!("group {name}: {error:#}"));
            }
            if !outcome.unwrap_or(false) {
                spoilt.extend(copy.topics.into_iter().map(|it| it.topic));
            } else if copy.topics.iter().all(|it| whole.contains(&it.topic)) {
                self.groups.insert(name, copy);
            }
        }
        whole.retain(|topic| !spoilt.contains(topic));
    }

    /// Rights name topics by patterns, so users go only with all of them.
    async fn advance_users(&mut self) -> Result<()> {
        let Some(source) =
            self.source.as_holdfast().filter(|_| self.options.selection.topics.is_empty())
        else {
            return Ok(());
        };
        let read =
            source.read_users(ReadUsersRequest { known_version: self.users_version }).await?;
        if read.version != self.users_version && (self.users_version != 0 || !read.users.is_empty())
        {
            let request =
                FollowUsersRequest { source: self.source.name.clone(), users: read.users };
            self.writer.client.follow_users(request).await?;
        }
        self.users_version = read.version;
        Ok(())
    }
}
