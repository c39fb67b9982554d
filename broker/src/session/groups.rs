//! Creating, describing, moving and deleting groups.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use holdfast_model::{
    GroupChange, GroupName, GroupSettings, Need, Result, Right, Sought, TopicName,
};
use holdfast_queue::{
    command::{Command, expect_reply},
    trace::Standing,
    view::{Reach, View},
};

use super::{
    GroupInfo, SeekRequest, Session, SkipRequest,
    local::groups::{Depth, GroupPart},
    route::{Home, Scope, home_of},
};

impl Session {
    /// Creates a group, or changes the settings that are given.
    pub async fn put_group(&self, group: &GroupName, change: GroupChange) -> Result<GroupSettings> {
        change.check()?;
        let command = Command::PutGroup { group: group.clone(), change };
        let reply = self.administer(Need::ADMINISTER.within(group), command).await?;
        self.spread_group(group, &self.homes_of_group(group)).await;
        Ok(expect_reply!(reply, Group))
    }

    /// A group's settings, or those that it will get on first use.
    pub async fn group_settings(&self, group: &GroupName) -> Result<GroupSettings> {
        self.current(|view| {
            self.permit(view, Need::CONSUME.within(group))?;
            Ok(view.groups.get(group).cloned().unwrap_or_default())
        })
        .await
    }

    /// Deletes a group with its offsets, members and leases. Its retry and dead-letter topics stay.
    pub async fn delete_group(&self, group: &GroupName) -> Result<()> {
        self.current(|view| self.permit(view, Need::ADMINISTER.within(group))).await?;
        let homes = self.homes_of_group(group);
        self.submit(self.audited(Command::DeleteGroup { group: group.clone() })).await?;
        self.spread_group(group, &homes).await;
        Ok(())
    }

    /// Describes a group, with everything acknowledged so far.
    pub async fn group(&self, group: &GroupName) -> Result<GroupInfo> {
        self.group_in_reach(group).await?.whole()
    }

    /// [`group`](Self::group), for a caller that can do without the shards that are out of reach.
    pub async fn group_in_reach(&self, group: &GroupName) -> Result<GroupInfo> {
        self.current(|view| {
            self.permit(view, Need::CONSUME.within(group))
                .and_then(|()| view.group(group).map(drop))
        })
        .await?;
        let described = self
            .describe_groups(vec![(group.clone(), Right::Consume)], Depth::Diagnosed)
            .await?
            .pop();
        described.ok_or_else(|| holdfast_queue::missing::no_such_group(group))
    }

    /// The groups that the caller may consume in, by name, as far as their shards are in reach.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        let groups = self.current(|view| {
            self.permit(view, Need::ANY)?;
            let visible = view
                .groups
                .keys()
                .filter(|name| self.permit(view, Need::CONSUME.within(name)).is_ok());
            Ok(visible.map(|name| (name.clone(), Right::Consume)).collect())
        });
        self.describe_groups(groups.await?, Depth::Current).await
    }

    /// By name, each as far as it has to do with topics to which the caller has the right given with it.
    pub(super) async fn describe_groups(
        &self,
        groups: Vec<(GroupName, Right)>,
        depth: Depth,
    ) -> Result<Vec<GroupInfo>> {
        let (mut infos, mut by_home) = (BTreeMap::new(), BTreeMap::<Home, Vec<_>>::new());
        for (name, right) in groups {
            self.homes_of_group(&name)
                .into_iter()
                .for_each(|home| by_home.entry(home).or_default().push((name.clone(), right)));
            infos.extend(self.outline(&self.root().view(), &name, right).map(|info| (name, info)));
        }
        let calls = Vec::from_iter(
            by_home.iter().map(|(home, groups)| self.group_parts(*home, groups, depth)),
        );
        for ((home, groups), parts) in by_home.iter().zip(try_join_all(calls).await?) {
            if let (Some(shard), None) = (home, &parts) {
                for (name, _) in groups {
                    infos.get_mut(name).into_iter().for_each(|it| it.out_of_reach = Some(*shard));
                }
            }
            for part in parts.into_iter().flatten() {
                if let Some(info) = infos.get_mut(&part.group) {
                    absorb(info, part);
                }
            }
        }
        Ok(infos.into_values().collect())
    }

    async fn group_parts(
        &self,
        home: Home,
        groups: &Vec<(GroupName, Right)>,
        depth: Depth,
    ) -> Result<Option<Vec<GroupPart>>> {
        let scope = match &groups[..] {
            [(group, _)] => Scope::any().within(group),
            _ => Scope::any(),
        };
        match depth {
            Depth::Known => Ok(self.if_known(home, |at| at.group_parts(groups, depth)).await),
            _ => self.if_in_reach(home, scope, |at| at.group_parts(groups, depth)).await,
        }
    }

    /// What the root knows of a group.
    fn outline(&self, view: &View, name: &GroupName, right: Right) -> Option<GroupInfo> {
        let right = Need { right: Some(right), ..Need::ANY };
        let is_whole = self.reach(view, right, name) == Reach::All;
        let may_see =
            |topic: &TopicName| self.may_see_in_group(view, (name, is_whole), right.on(topic));
        let members = self.visible_members(view, name, may_see);
        Some(GroupInfo {
            name: name.clone(),
            settings: view.groups.get(name)?.clone(),
            refusals: self.refusals_of(view, name, &members),
            members,
            topics: Vec::new(),
            dead_letters: 0,
            missed: 0,
            out_of_reach: None,
        })
    }

    /// What [`seek`](Self::seek) would do.
    pub async fn plan_seek(&self, request: &SeekRequest) -> Result<Sought> {
        let scope = Scope::of(&request.topic);
        let plan = |homes| async move {
            self.on_all(&homes_sought(homes, request), scope, |at| at.plan_seek(request)).await
        };
        self.over_topic(scope, plan).await.map(joined)
    }

    /// Moves a group in one queue or in all. Running consumers follow.
    pub async fn seek(&self, request: &SeekRequest) -> Result<Sought> {
        // What would be refused must neither create the group, nor move it in some shards.
        if self.root().view().is_sharded() {
            self.plan_seek(request).await?;
        }
        let scope = Scope::using(Need::ADMINISTER.on(&request.topic).within(&request.group));
        let seek = |homes| async move {
            self.on_all(&homes_sought(homes, request), scope, |at| at.seek(request)).await
        };
        self.over_topic(scope, seek).await.map(joined)
    }

    /// Has a group give up a message that it has taken, or the next one of a queue. Returns where the message stood.
    pub async fn skip(&self, request: &SkipRequest) -> Result<Standing> {
        self.in_queue(Scope::of(&request.topic).within(&request.group), request.queue, |at| {
            at.skip(request)
        })
        .await
    }
}

fn absorb(info: &mut GroupInfo, part: GroupPart) {
    info.dead_letters += part.dead_letters;
    info.missed += part.missed;
    for topic in part.topics {
        match info.topics.binary_search_by(|known| known.topic.cmp(&topic.topic)) {
            Ok(at) => info.topics[at].absorb(topic),
            Err(at) => info.topics.insert(at, topic),
        }
    }
}

fn homes_sought(homes: Vec<Home>, request: &SeekRequest) -> Vec<Home> {
    request.queue.map(|queue| vec![home_of(&homes, queue)]).unwrap_or(homes)
}

fn joined(parts: Vec<Sought>) -> Sought {
    let (forgotten, kept) =
        (parts.iter().map(|it| it.forgotten).sum(), parts.iter().map(|it| it.kept).sum());
    let mut moves: Vec<_> = parts.into_iter().flat_map(|part| part.moves).collect();
    moves.sort_by_key(|it| it.queue);
    Sought { moves, forgotten, kept }
}
