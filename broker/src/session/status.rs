//! What operators watch. It comes from this node's view, so that it is there when no leader is.

use holdfast_model::{AccessKey, GroupName, Need, Result};
use holdfast_queue::view::{View, reached::Reached};

use super::Session;
use crate::Cluster;

/// Of the groups that hold a topic back, and likewise of the limits reached.
const SHOWN: usize = 100;

/// What a group has yet to deal with.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// The group.
    pub group: GroupName,
    /// Messages that it has yet to take, over all its topics.
    pub lag: u64,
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
        let mut known = self.has_right(&self.shard.view(), Need::ANY);
        if known.is_err() && self.barrier().await.is_ok() {
            known = self.has_right(&self.shard.view(), Need::ANY);
        }
        self.slowed(known).await?;
        let mut cluster = self.shard.cluster();
        let (holders, refuses_sends) = self.shard.ageing.holders();
        let view = self.shard.view();
        let pairs =
            holders.iter().flat_map(|(topic, groups)| groups.iter().map(move |it| (topic, it)));
        let visible = |&(topic, group): &(_, _)| {
            self.has_right(&view, Need::ANY.on(topic).within(group)).is_ok()
        };
        for (topic, group) in pairs.filter(visible).take(SHOWN) {
            let fact = format!("group {group} holds back topic {topic}, past its 72 hours");
            match refuses_sends {
                true => cluster
                    .problems
                    .push(format!("{fact}; sends to it are refused for lack of disk space")),
                false => cluster.warnings.push(fact),
            }
        }
        let most = self.shard.config.max_held_pulls;
        let reached = view.limits_reached(|user| self.shard.tenants.load(user, most)).into_iter();
        let reached = reached.filter(|it| self.is_concerned(&view, it));
        cluster.warnings.extend(reached.take(SHOWN).map(|it| it.sentence));
        if cluster.held_pulls >= most {
            cluster.warnings.push(format!("node {} holds its limit of {most} pulls", cluster.node));
        }
        Ok(cluster)
    }

    fn is_concerned(&self, view: &View, Reached { topic, group, user, .. }: &Reached<'_>) -> bool {
        let is_own = |user: &AccessKey| self.seat().is_some_and(|seat| seat.name == *user);
        let need = match user {
            Some(user) if !is_own(user) => Need::ADMINISTER,
            _ => Need { topic: *topic, group: *group, ..Need::ANY },
        };
        self.has_right(view, need).is_ok()
    }

    /// The backlog of each group that the caller may consume in or monitor.
    pub fn backlogs(&self) -> Vec<Backlog> {
        // One look for each group, so that apply never waits for more than one.
        let groups: Vec<GroupName> = self.shard.view().groups.keys().cloned().collect();
        let backlog = |group: GroupName| {
            let view = self.shard.view();
            let may = |right: Need<'_>| self.has_right(&view, right.within(&group)).is_ok();
            let right = [Need::MONITOR, Need::CONSUME].into_iter().find(|right| may(*right))?;
            let info = self.describe_group(&view, &group, view.groups.get(&group)?, right);
            let lag =
                info.topics.iter().flat_map(|topic| &topic.queues).map(|queue| queue.lag).sum();
            let topics_held_back =
                info.topics.iter().filter(|topic| topic.holds_back).count() as u64;
            Some(Backlog {
                group,
                lag,
                dead_letters: info.dead_letters,
                missed: info.missed,
                topics_held_back,
            })
        };
        groups.into_iter().filter_map(backlog).collect()
    }
}
