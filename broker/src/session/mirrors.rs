//! How far each mirror has come.

use std::collections::BTreeMap;

use holdfast_model::{GroupName, Need, QueueId, Result, TopicName};
use holdfast_queue::{
    mirroring::{LaneRow, MirrorRow, SourceRow},
    view::View,
};

use super::{Page, Session, route::Scope};

const RECENT_MS: u64 = 30_000;

/// All that is being mirrored, or was.
#[derive(Clone, Debug, Default)]
pub struct Mirrors {
    /// The log time of the last change that this shows.
    pub as_of_ms: u64,
    /// The cluster's time.
    pub now_ms: u64,
    /// By name. An import is among them until it has ended.
    pub sources: BTreeMap<String, Mirror>,
}

/// What has come from one source.
#[derive(Clone, Debug, Default)]
pub struct Mirror {
    /// Only for an administrator of everything.
    pub report: SourceRow,
    /// How many its report has.
    pub problems: usize,
    /// By name.
    pub topics: Vec<(TopicName, MirrorRow)>,
    /// Each with when it was first used here.
    pub groups: Vec<(GroupName, Option<u64>)>,
}

impl Mirror {
    /// Whether a topic has never been whole, so that there is no bound to what a promotion by force would lose.
    pub fn is_copying(&self) -> bool {
        self.topics.iter().any(|(_, it)| it.promoted_ms.is_none() && it.complete_ms.is_none())
    }

    /// How old the oldest change may be that a promotion by force would lose, or for how long it has been copying.
    /// `None` once all is promoted.
    pub fn lag_ms(&self, now_ms: u64) -> Option<u64> {
        let following =
            self.topics.iter().filter(|(_, it)| it.promoted_ms.is_none() && !it.is_import);
        following
            .map(|(_, it)| now_ms.saturating_sub(it.complete_ms.unwrap_or(it.started_ms)))
            .max()
    }

    /// Whether a recent report shows that nothing needs the source any more.
    pub fn is_finished(&self, now_ms: u64) -> bool {
        // Not every source tells who still sends to it.
        let is_quiet = |it: &MirrorRow| it.last_late_ms.is_none_or(|ms| ms + RECENT_MS <= now_ms);
        let is_done =
            |it: &MirrorRow| it.promoted_ms.is_some() && it.remaining == 0 && is_quiet(it);
        self.report.reported_ms + RECENT_MS > now_ms
            && self.report.needs.is_empty()
            && self.problems == 0
            && self.topics.iter().all(|(_, it)| is_done(it))
    }
}

impl Session {
    /// As far as the caller has rights to their topics and groups.
    pub async fn mirrors(&self) -> Result<Mirrors> {
        self.current(|view| self.permit(view, Need::ANY)).await?;
        let topics =
            self.on_all(&self.all_homes(), Scope::any(), |at| at.mirrored_topics(true)).await?;
        Ok(self.mirrors_in(&self.root().view(), topics.concat()))
    }

    /// The same as this node knows it, also without a leader.
    pub async fn local_mirrors(&self) -> Mirrors {
        let topics = self.as_known(&self.all_homes(), |at| at.mirrored_topics(false)).await;
        self.mirrors_in(&self.root().view(), topics.concat())
    }

    fn mirrors_in(&self, view: &View, mut topics: Vec<(String, TopicName, MirrorRow)>) -> Mirrors {
        let may = |need| self.has_right(view, need).is_ok();
        let (mut sources, sees_all) = (BTreeMap::<String, Mirror>::new(), may(Need::ADMINISTER));
        topics.sort_by(|a, b| a.1.cmp(&b.1));
        for (source, name, row) in topics {
            sources.entry(source).or_default().topics.push((name, row));
        }
        for (group, row) in view.mirrored_groups.iter().filter(|(it, _)| may(Need::ANY.within(it)))
        {
            if sees_all || sources.contains_key(&row.source) {
                sources
                    .entry(row.source.clone())
                    .or_default()
                    .groups
                    .push((group.clone(), row.arrived_ms));
            }
        }
        for (source, mirror) in &mut sources {
            let report = view.sources.get(source);
            mirror.problems = report.map_or(0, |it| it.problems.len());
            mirror.report = report.filter(|_| sees_all).cloned().unwrap_or_default();
        }
        Mirrors { as_of_ms: view.log_time_ms, now_ms: self.root().now_ms(view), sources }
    }

    /// Those of a source in a topic, by number. None if the topic is no copy of it.
    pub async fn lanes(&self, source: &str, topic: &TopicName) -> Result<Vec<LaneRow>> {
        let source = &source.to_owned();
        self.in_queue(Scope::of(topic), QueueId(0), |at| at.lanes(source, topic)).await
    }

    /// The keys of a source's delayed and half messages that a topic holds, in order.
    pub async fn held_keys(
        &self,
        source: &str,
        topic: &TopicName,
        from: u64,
    ) -> Result<Page<u64, u64>> {
        let source = &source.to_owned();
        self.in_queue(Scope::of(topic), QueueId(0), |at| at.held_keys(source, topic, from)).await
    }
}
