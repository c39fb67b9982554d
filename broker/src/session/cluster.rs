//! The cluster's nodes, shards and leaders. Every change needs the right to administer everything.

use holdfast_meta::Decree;
use holdfast_model::{Code, Need, Result, ShardId};
use holdfast_queue::{Change, command::Command};
use holdfast_raft::{MembershipError, Role};
use serde_json::{Value, json};

use super::Session;
use crate::{MAX_REPLICAS, error::of_membership};

impl Session {
    /// Raises the number of shards, or changes that of their copies, where 0 leaves it to the number of nodes.
    pub async fn update_cluster(&self, shards: Option<u32>, replicas: Option<u32>) -> Result<()> {
        self.authorize_administrator().await?;
        let shards = shards.map(|it| within("shards", it, ShardId::LIMIT)).transpose()?;
        let replicas = replicas.map(|it| within("replicas", it, MAX_REPLICAS)).transpose()?;
        if shards.is_none() && replicas.is_none() {
            return Ok(());
        }
        let replicas = replicas.map(|copies| Some(copies).filter(|copies| *copies > 0));
        let amend = Command::Govern(Decree::Amend { shards, replicas });
        self.administer(Need::ADMINISTER, amend).await.map(drop)
    }

    /// Adds a running node as a learner. It becomes a voter once it has caught up.
    pub async fn add_node(&self, id: u32, peer_address: String) -> Result<()> {
        self.change_cluster(move |session| async move {
            let (old, new) = (session.describe_node(id), json!({"peer_address": peer_address}));
            let added = session.root().replica.add_node(id, peer_address).await;
            (added, old.is_null().then(|| Change::new("node.add", id, &old, &new)))
        })
        .await
    }

    /// Removes a node, unless that would lose the quorum. Tells whether it is still draining.
    pub async fn remove_node(&self, id: u32) -> Result<bool> {
        self.change_cluster(move |session| async move {
            let old = session.describe_node(id);
            let mut change = Some(Change::new("node.remove", id, &old, &Value::Null));
            // This node could not write it afterwards.
            let is_own = id == session.commons().config.raft.node;
            if let Some(change) = change.take_if(|_| is_own && session.others_have_a_quorum()) {
                session.note(change).await;
            }
            (session.root().replica.remove_node(id).await, change)
        })
        .await
        .map(|()| false)
    }

    /// Hands leadership to a node, or to the follower that is furthest ahead.
    pub async fn transfer_leader(&self, from: Option<u32>, to: Option<u32>) -> Result<()> {
        if from.is_some_and(|from| Some(from) != self.root().replica.leader()) {
            return self.authorize_administrator().await;
        }
        self.change_cluster(move |session| async move {
            let replica = &session.root().replica;
            let (old, moved) = (replica.leader(), replica.transfer_leader(to).await);
            let new = to.or_else(|| replica.leader());
            let target = new.map(|id| id.to_string()).unwrap_or_default();
            let [before, after] = [old, new].map(|leader| json!({"leader": leader}));
            (moved, (old != new).then(|| Change::new("leader.transfer", target, &before, &after)))
        })
        .await
    }

    /// Has Raft make a change, and notes it unless it was refused. On a task of its own, so that a caller who
    /// leaves does not go unrecorded.
    async fn change_cluster<F>(&self, change: impl FnOnce(Self) -> F) -> Result<()>
    where
        F: Future<Output = (Result<(), MembershipError>, Option<Change>)> + Send + 'static,
    {
        self.authorize_administrator().await?;
        let (session, changing) = (self.clone(), change(self.clone()));
        let noted = tokio::spawn(async move {
            let (outcome, change) = changing.await;
            let is_refused = matches!(outcome, Err(MembershipError::Refused(_)));
            if let Some(change) = change.filter(|_| !is_refused) {
                session.note(change).await;
            }
            outcome
        });
        noted.await.unwrap_or(Err(MembershipError::Unavailable)).map_err(of_membership)
    }

    fn describe_node(&self, id: u32) -> Value {
        let member = self.root().replica.status().nodes.into_iter().find(|node| node.id == id);
        json!(member.map(|node| json!({"peer_address": node.peer_address})))
    }

    fn others_have_a_quorum(&self) -> bool {
        let status = self.root().replica.status();
        let others =
            status.nodes.iter().filter(|it| it.id != status.node && it.role != Role::Learner);
        2 * others.clone().filter(|node| node.reachable).count() > others.count()
    }
}

fn within<T: Copy + Into<u32> + TryFrom<u32>>(what: &str, asked: u32, most: T) -> Result<T> {
    let most: u32 = most.into();
    T::try_from(asked).ok().filter(|_| asked <= most).ok_or_else(|| {
        Code::InvalidArgument
            .because(format_args!("{asked} {what} were asked for; {most} is the most"))
    })
}
