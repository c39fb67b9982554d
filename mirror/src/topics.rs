//! Keeps one topic up with its source.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use holdfast_client::proto::{
    DropHeldRequest, Lane, MirroredTopic, PutTopicRequest, StartMirrorRequest,
};
use holdfast_model::{TopicName, limits};
use tokio::time::Instant;

use crate::{
    lanes::{Copier, Pair, check_end},
    selection::owner,
    source::holdfast::fetch_waiters,
    survey::{SourceTopic, Survey},
};

/// What is known of a topic of the copy. After any failure it is asked for anew.
#[derive(Default)]
pub(crate) struct Tracked {
    /// As last given, with the incarnation.
    settings: Option<(PutTopicRequest, u64)>,
    pub(crate) lanes: Vec<Lane>,
    /// The keys of its delayed and half messages.
    held: Option<BTreeSet<u64>>,
}

/// A topic in one round.
pub(crate) struct Job<'a> {
    pub(crate) survey: &'a Survey,
    pub(crate) name: &'a str,
    pub(crate) from: &'a SourceTopic,
    /// `None` if the copy does not have it yet.
    pub(crate) known: Option<&'a MirroredTopic>,
    /// The groups that have been used in the copy.
    pub(crate) arrived: &'a BTreeSet<&'a str>,
}

impl Job<'_> {
    fn is_promoted(&self) -> bool {
        self.known.is_some_and(|it| it.promoted_ms.is_some())
    }
}

impl Tracked {
    /// The messages that the survey saw and the copy lacks.
    pub(crate) fn remaining(&self, from: &SourceTopic) -> u64 {
        let next =
            |name: &str| self.lanes.iter().find(|lane| lane.name == name).map(|lane| lane.next);
        let lanes = from
            .lanes
            .iter()
            .map(|it| (it, next(&it.name).or(it.group.is_none().then_some(it.offsets.start))));
        lanes.filter_map(|(it, next)| Some(it.offsets.end.saturating_sub(next?))).sum()
    }

    /// Returns whether the copy now has all that the survey saw.
    pub(crate) async fn advance(&mut self, copier: &Copier<'_>, job: &Job<'_>) -> Result<bool> {
        if let Some(obstacle) = &job.from.obstacle {
            bail!("{obstacle}");
        }
        self.start(copier, job).await?;
        // Keys that another mirror added after the survey would look as if the source had dropped them.
        let may_drop = self.held.is_some();
        let holds_all = self.hold_new(copier, job).await?;
        let pairs = (0..).zip(&mut self.lanes).filter_map(|(number, lane)| {
            Some(Pair { number, from: job.from.lane(&lane.name)?, lane })
        });
        let pairs: Vec<_> = pairs.collect();
        if pairs.len() > 1 && TopicName::new(job.name)?.holds_dead_letters() {
            copier.merge(job.name, pairs).await?;
        } else {
            // One lane's trouble does not stop the others.
            let copies =
                pairs.into_iter().map(|pair| copier.copy(job.name, pair, job.known.is_none()));
            join_all(copies).await.into_iter().collect::<Result<()>>()?;
        }
        if let Some(lane) = self.lanes.iter().find(|lane| !job.survey.reaches(&lane.name)) {
            bail!("the broker of its queue {} does not answer", lane.name);
        }
        if let Some(lane) =
            self.lanes.iter().find(|it| it.group.is_none() && job.from.lane(&it.name).is_none())
            && !job.is_promoted()
            && owner(job.name).is_none()
        {
            bail!("the source no longer has its queue {}, which may not be whole here", lane.name);
        }
        // A message that has stopped waiting may be in the part of its queue that is yet to come.
        let has_all = self.remaining(job.from) == 0;
        if has_all && may_drop {
            self.drop_gone(copier, job).await?;
        }
        Ok(has_all && holds_all && (may_drop || self.held.is_none()))
    }

    async fn start(&mut self, copier: &Copier<'_>, job: &Job<'_>) -> Result<()> {
        let mut settings = job.from.settings.clone();
        if job.known.is_some() && copier.source.as_holdfast().is_none() {
            // An operator makes RocketMQ's topic read-only to stop its producers, which must not stop the new ones.
            settings = PutTopicRequest { name: settings.name, ..PutTopicRequest::default() };
        }
        // Until then its consumers at the source take its retries.
        let wanted = job.from.lanes.iter().filter(|it| {
            it.group.as_deref().is_none_or(|it| job.is_promoted() || job.arrived.contains(it))
        });
        let lanes: Vec<_> = wanted
            .map(|it| Lane {
                name: it.name.clone(),
                group: it.group.clone(),
                start: it.offsets.start,
                ..Lane::default()
            })
            .collect();
        let names: BTreeSet<_> = self.lanes.iter().map(|lane| &lane.name).collect();
        let (source, incarnation) = (copier.writer.source.clone(), job.from.incarnation);
        if self.settings == Some((settings.clone(), incarnation))
            && lanes.iter().all(|lane| names.contains(&lane.name))
        {
            let mut pairs = self.lanes.iter().filter_map(|it| Some((it, job.from.lane(&it.name)?)));
            return pairs.try_for_each(|(lane, from)| check_end(lane, from));
        }
        ensure!(
            job.known.is_some() || job.survey.faults.is_empty(),
            "it waits for all brokers to answer, so that its queues get their order"
        );
        let request = StartMirrorRequest {
            source,
            settings: Some(settings.clone()),
            incarnation,
            import: false,
            lanes,
        };
        self.lanes = copier.writer.client.start_mirror(request).await?.lanes;
        for lane in &self.lanes {
            if let Some(from) = job.from.lane(&lane.name) {
                copier.check_history(lane, from).await?;
            }
        }
        self.settings = Some((settings, incarnation));
        Ok(())
    }

    /// Returns whether it got to all. After a promotion they come when the source delivers them.
    async fn hold_new(&mut self, copier: &Copier<'_>, job: &Job<'_>) -> Result<bool> {
        let Some(source) = copier.source.as_holdfast().filter(|_| !job.is_promoted()) else {
            self.held = None;
            return Ok(true);
        };
        let held = match &mut self.held {
            Some(held) => held,
            unknown => {
                unknown.insert(copier.writer.held_keys(job.name).await?.into_iter().collect())
            }
        };
        let new: Vec<_> =
            job.from.waiters.iter().filter(|it| !held.contains(&it.key)).cloned().collect();
        let mut left = &new[..];
        while !left.is_empty() {
            let _turn = copier.turns.acquire().await?;
            let messages = fetch_waiters(source, job.name, &mut left).await?;
            held.extend(messages.iter().map(|it| it.key));
            copier.writer.hold(job.name, messages).await?;
            if Instant::now() >= copier.deadline {
                break;
            }
        }
        Ok(left.is_empty())
    }

    async fn drop_gone(&mut self, copier: &Copier<'_>, job: &Job<'_>) -> Result<()> {
        let waiting: BTreeSet<_> = job.from.waiters.iter().map(|it| it.key).collect();
        let gone: Vec<_> = self
            .held
            .iter_mut()
            .flat_map(|it| it.extract_if(.., |key| !waiting.contains(key)))
            .collect();
        for keys in gone.chunks(limits::REQUEST_MESSAGES) {
            let request = DropHeldRequest {
                source: copier.writer.source.clone(),
                topic: job.name.into(),
                keys: keys.into(),
            };
            copier.writer.client.drop_held(request).await?;
        }
        Ok(())
    }
}
