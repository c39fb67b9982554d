//! What operators watch. It comes from this node's view, so that it is there when no leader is.

use super::Session;
use crate::{Broker, Cluster, GroupInfo, GroupName, Need, Result};

/// What a group has yet to deal with.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// The group.
    pub group: GroupName,
    /// Messages that it has yet to take, over all its topics.
    pub lag: u64,
    /// Dead letters that have not been replayed.
    pub dead_letters: u64,
}

impl Session {
    /// [`Broker::cluster`], for any user.
    pub async fn cluster(&self) -> Result<Cluster> {
        let known = self.has_right(&self.broker.view(), Need::ANY);
        if known.is_err() && self.barrier().await.is_ok() {
            self.has_right(&self.broker.view(), Need::ANY)?;
        } else {
            known?;
        }
        Ok(Broker(self.broker.clone()).cluster())
    }

    /// The backlog of each group that the caller may consume in.
    pub fn backlogs(&self) -> Vec<Backlog> {
        // One look for each group, so that apply never waits for more than one.
        let groups: Vec<GroupName> = self.broker.view().groups.keys().cloned().collect();
        let backlog = |group: GroupName| {
            let view = self.broker.view();
            self.has_right(&view, Need::CONSUME.within(&group)).ok()?;
            let info = GroupInfo::of(&view, &group, view.groups.get(&group)?, view.log_time_ms);
            let lag =
                info.topics.iter().flat_map(|topic| &topic.queues).map(|queue| queue.lag).sum();
            Some(Backlog { group, lag, dead_letters: info.dead_letters })
        };
        groups.into_iter().filter_map(backlog).collect()
    }
}
