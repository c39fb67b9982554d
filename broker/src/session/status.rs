//! What operators watch. It comes from this node's view, so that it is there when no leader is.

use std::collections::BTreeSet;

use holdfast_model::{AccessKey, GroupName, Need, Result, Right};
use holdfast_queue::view::{View, reached::Reached};

use super::{GroupInfo, Session, local::groups::Depth};
use crate::Cluster;

/// Of the groups that hold a topic back, and likewise of the limits reached.
const SHOWN: usize = 100;
const GROUPS_AT_ONCE: usize = 256;

/// What a group has yet to deal with.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// The group.
    pub group: GroupName,
    /// Messages that it has yet to be given, over all its topics.
    pub lag: u64,
    /// The age of the oldest message that it has not finished.
    pub lag_ms: u64,
    /// Messages that are leased, wait for a retry, or wait behind an order key.
    pub unacked: u64,
    /// Whether it is paused.
    pub paused: bool,
    /// Dead letters that have not been replayed.
    pub dead_letters: u64,
    /// Messages that retention took before the group had.
    pub missed: u64,
    /// The topics that keep messages past their age for this group.
    pub topics_held_back: u64,
}

impl Session {
    /// [`Broker::cluster`](crate::Broker::cluster), for any user.
    pub async fn cluster(&self) -> Result<Cluster> {
        let mut known = self.has_right(&self.root().view(), Need::ANY);
        if known.is_err() && self.barrier().await.is_ok() {
            known = self.has_right(&self.root().view(), Need::ANY);
        }
        self.slowed(known).await?;
        let mut cluster = self.root().cluster();
        let digests = self.shards.all_digests();
        let reached = self.shards.limits_reached(&digests).into_iter();
        let view = self.root().view();
        self.name_dead_shards(&view, &mut cluster);
        let topics =
            digests.iter().flat_map(|it| it.holders.iter().map(|held| (held, it.refuses_sends)));
        let pairs: BTreeSet<_> = topics
            .flat_map(|((topic, groups), refuses)| {
                groups.iter().map(move |it| (topic, it, refuses))
            })
            .collect();
        let visible = |&(topic, group, _): &(_, _, _)| {
            self.has_right(&view, Need::ANY.on(topic).within(group)).is_ok()
        };
        for (topic, group, refuses_sends) in pairs.into_iter().filter(visible).take(SHOWN) {
            let fact = format!("group {group} holds back topic {topic}, past its 72 hours");
            match refuses_sends {
                true => cluster
                    .problems
                    .push(format!("{fact}; sends to it are refused for lack of disk space")),
                false => cluster.warnings.push(fact),
            }
        }
        let most = self.commons().config.max_held_pulls;

        let reached = reached.filter(|it| self.is_concerned(&view, it));
        cluster.warnings.extend(reached.take(SHOWN).map(|it| it.sentence));
        if cluster.held_pulls >= most {
            cluster.warnings.push(format!("node {} holds its limit of {most} pulls", cluster.node));
        }
        Ok(cluster)
    }

    fn is_concerned(&self, view: &View, Reached { topic, group, user, .. }: &Reached) -> bool {
        let is_own = |user: &AccessKey| self.seat().is_some_and(|seat| seat.name == *user);
        let need = match user {
            Some(user) if !is_own(user) => Need::ADMINISTER,
            _ => Need { topic: topic.as_ref(), group: group.as_ref(), ..Need::ANY },
        };
        self.has_right(view, need).is_ok()
    }

    /// The backlog of each group that the caller may consume in or monitor.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let groups: Vec<GroupName> = self.root().view().groups.keys().cloned().collect();
        let with_right = |group: &GroupName| {
            let view = self.root().view();
            let may = |right| {
                self.has_right(&view, Need { right: Some(right), ..Need::ANY }.within(group))
                    .is_ok()
            };
            Some((
                group.clone(),
                [Right::Monitor, Right::Consume].into_iter().find(|right| may(*right))?,
            ))
        };
        let mut backlogs = Vec::new();
        for some in groups.chunks(GROUPS_AT_ONCE) {
            let infos = self
                .describe_groups(some.iter().filter_map(with_right).collect(), Depth::Known)
                .await?;
            // A lag that is too low would end an alert.
            backlogs.extend(infos.into_iter().flat_map(GroupInfo::whole).map(|info| Backlog {
                lag: info.lag(),
                lag_ms: info.lag_ms(),
                unacked: info.topics.iter().map(|topic| topic.unacked).sum(),
                paused: info.settings.paused,
                dead_letters: info.dead_letters,
                missed: info.missed,
                topics_held_back: info.topics.iter().filter(|it| it.holds_back).count() as u64,
                group: info.name,
            }));
        }
        Ok(backlogs)
    }
}
