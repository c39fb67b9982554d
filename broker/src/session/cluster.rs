//! The cluster's nodes, shards and leaders. Every change needs the right to administer everything.

use std::time::Duration;

use holdfast_meta::{Decree, Liveness, NodeChange, Rest, Standing, evacuate, listed, root_heir};
use holdfast_model::{Code, Need, Result, ShardId};
use holdfast_queue::{Change, command::Command, view::View};
use holdfast_raft::{
    MembershipError::{self, Refused, Unavailable},
    Role,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Session;
use crate::{
    Cluster, MAX_REPLICAS,
    error::{no_leader, of_membership},
    shard::Survey,
};

/// A removal that takes longer goes on after the reply.
const REMOVAL_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);
/// Further shards without a majority share a sentence.
const SHARDS_EXPLAINED: usize = 20;

type Outcome = Result<(), MembershipError>;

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

    /// Adds a running node, which then fills by itself. For a node that is draining, calls that off.
    pub async fn add_node(&self, id: u32, peer_address: String) -> Result<()> {
        self.change_cluster(move |session| async move {
            let (old, new) = (session.describe_node(id), json!({"peer_address": peer_address}));
            let is_news = old.is_null() || session.is_draining(id);
            let added = session.add_member(id, peer_address).await;
            (added, is_news.then(|| Change::new("node.add", id, &old, &new)))
        })
        .await
    }

    async fn add_member(&self, id: u32, peer_address: String) -> Outcome {
        let replica = &self.root().replica;
        let is_there = || self.describe_node(id)["peer_address"] == peer_address;
        // Its drain can be called off while it is down.
        if !(self.is_draining(id) && is_there()) {
            replica.add_node(id, peer_address.clone()).await?;
        }
        if !self.is_draining(id) {
            return Ok(());
        }
        self.change_node(id, NodeChange::Draining(false)).await?;
        // The drain may have ended meanwhile.
        match replica.add_node(id, peer_address.clone()).await {
            Err(Refused(_)) if is_there() => Ok(()),
            added => added,
        }
    }

    /// Moves a node's replicas away and removes it, unless that would lose the quorum. Tells whether it is still
    /// draining, in which case the cluster goes on by itself.
    pub async fn remove_node(&self, id: u32) -> Result<bool> {
        self.authorize_administrator().await?;
        if self.root().view().plan.is_none() {
            return self.remove_at_once(id).await.map(|()| false);
        }
        self.check_removal(id).map_err(of_membership)?;
        if !self.is_draining(id) {
            // First: a node that is asked to remove itself could not write it afterwards.
            self.note(Change::new("node.remove", id, &self.describe_node(id), &Value::Null)).await;
            self.change_node(id, NodeChange::Draining(true)).await.map_err(of_membership)?;
        }
        let wait = REMOVAL_WAIT.min(self.timeout / 2);
        let is_gone = || self.describe_node(id).is_null();
        match comes_true(wait, is_gone).await {
            false if !self.is_draining(id) && !is_gone() => {
                Err(Code::Conflict.because(format_args!("the removal of node {id} was called off")))
            }
            has_gone => Ok(!has_gone),
        }
    }

    async fn remove_at_once(&self, id: u32) -> Result<()> {
        self.change_cluster(move |session| async move {
            let old = session.describe_node(id);
            let mut change = Some(Change::new("node.remove", id, &old, &Value::Null));
            // This node could not write it afterwards.
            let is_own = id == session.commons().config.raft.node;
            if let Some(change) = change.take_if(|_| is_own && session.check_removal(id).is_ok()) {
                session.note(change).await;
            }
            (session.root().replica.remove_node(id).await, change)
        })
        .await
    }

    /// Raft checks again when the node has drained, but by then the operator has been told that all is well.
    fn check_removal(&self, id: u32) -> Outcome {
        let (replica, nodes) = (&self.root().replica, self.root().replica.status().nodes);
        let staying = nodes.iter().filter(|node| node.id != id && !self.is_draining(node.id));
        let voters = nodes.iter().filter(|node| node.id != id && node.role != Role::Learner);
        let up = voters.clone().filter(|node| node.reachable && replica.is_alive(node.id)).count();
        Err(Refused(match voters.count() {
            _ if nodes.iter().all(|node| node.id != id) => format!("node {id} is not a member"),
            0 => format!("node {id} is the only voter"),
            _ if staying.count() == 0 => format!("node {id} is the only one that is not draining"),
            all if 2 * up <= all => {
                format!(
                    "removing node {id} would lose the quorum: {up} of the other {all} voters answer"
                )
            }
            _ => return Ok(()),
        }))
    }

    /// Hands over all that a node leads, by default the metadata group's leader. `to` gets what it has a replica of.
    pub async fn transfer_leader(&self, from: Option<u32>, to: Option<u32>) -> Result<()> {
        self.authorize_administrator().await?;
        let leader = self.root().replica.leader();
        let from = from.or(leader).ok_or_else(no_leader)?;
        self.change_cluster(move |session| async move {
            let (replica, is_sharded) =
                (&session.root().replica, session.root().view().is_sharded());
            let moved = session.hand_over(from, to).await;
            let new = to.or_else(|| replica.leader().filter(|_| leader == Some(from)));
            let target = new.map(|id| id.to_string()).unwrap_or_default();
            let [before, after] = [Some(from), new].map(|leader| json!({"leader": leader}));
            let is_change = new != Some(from) && (is_sharded || leader == Some(from));
            (moved, is_change.then(|| Change::new("leader.transfer", target, &before, &after)))
        })
        .await?;
        let shards = self.root().survey().into_iter().flat_map(|it| it.picture.shards);
        let kept = shards.filter(|(_, shard)| {
            shard.leader == Some(from)
                && to != Some(from)
                && shard.row.nodes(Standing::Member).eq([from])
        });
        listed("shard", kept.map(|(id, _)| id)).map_or(Ok(()), |kept| {
            Err(Code::Conflict.because(format_args!(
                "node {from} has handed over all but {kept}, of which it has the only copy"
            )))
        })
    }

    async fn hand_over(&self, from: u32, to: Option<u32>) -> Outcome {
        let root = self.root();
        if self.describe_node(from).is_null() {
            return Err(Refused(format!("node {from} is not a member")));
        }
        let leads_root = root.replica.leader() == Some(from);
        let Some(Survey { picture, notices }) = root.survey() else {
            return match to.filter(|to| self.describe_node(*to).is_null()) {
                _ if leads_root => root.replica.transfer_leader(to).await,
                Some(to) => Err(Refused(format!("node {to} cannot lead: it is not a member"))),
                None => Ok(()),
            };
        };
        let is_fit = |id| {
            picture
                .nodes
                .get(&id)
                .is_some_and(|it| it.liveness == Liveness::Up && !it.is_draining && !it.is_full)
        };
        if let Some(to) = to {
            if !is_fit(to) {
                return Err(Refused(format!(
                    "node {to} cannot lead: it must be a member that is up, has disk space, and is not draining"
                )));
            }
            self.change_node(to, NodeChange::Rest(None)).await?;
        }
        if to == Some(from) {
            return Ok(());
        }
        if leads_root {
            root.replica.transfer_leader(root_heir(&picture, from, to)).await?;
        }
        // One that does not answer leads nothing.
        let Some(notice) = notices.get(&from) else { return Ok(()) };
        let rest = Rest { since_ms: 0, run: notice.run, heir: to };
        self.change_node(from, NodeChange::Rest(Some(rest))).await?;
        let is_done = || root.survey().is_some_and(|it| evacuate(&it.picture, from, to).is_empty());
        if comes_true(self.timeout, is_done).await { Ok(()) } else { Err(Unavailable) }
    }

    /// Has Raft make a change, and notes it unless it was refused. On a task of its own, so that a caller who
    /// leaves does not go unrecorded.
    async fn change_cluster<F>(&self, change: impl FnOnce(Self) -> F) -> Result<()>
    where
        F: Future<Output = (Outcome, Option<Change>)> + Send + 'static,
    {
        self.authorize_administrator().await?;
        let (session, changing) = (self.clone(), change(self.clone()));
        let noted = tokio::spawn(async move {
            let (outcome, change) = changing.await;
            if let Some(change) = change.filter(|_| !matches!(outcome, Err(Refused(_)))) {
                session.note(change).await;
            }
            outcome
        });
        noted.await.unwrap_or(Err(Unavailable)).map_err(of_membership)
    }

    async fn change_node(&self, id: u32, change: NodeChange) -> Outcome {
        self.root().decree(Decree::Node(id, change)).await.map_err(|_| Unavailable)
    }

    fn is_draining(&self, id: u32) -> bool {
        self.root().view().nodes.get(&id).is_some_and(|row| row.is_draining)
    }

    fn describe_node(&self, id: u32) -> Value {
        let member = self.root().replica.status().nodes.into_iter().find(|node| node.id == id);
        json!(member.map(|node| json!({"peer_address": node.peer_address})))
    }

    /// Adds a problem for each shard without a leader, with those of its topics that the caller may see.
    pub(super) fn name_dead_shards(&self, view: &View, cluster: &mut Cluster) {
        let is_root = |id: ShardId| id == ShardId(0) && view.stores_topics();
        let mut dead = cluster.shards.iter().filter(|it| it.leader.is_none() && !is_root(it.id));
        for shard in dead.by_ref().take(SHARDS_EXPLAINED) {
            let state = match listed("node", &shard.replicas) {
                Some(nodes) => format!("has no leader: it needs a majority of {nodes}"),
                None => "has yet to be founded".to_owned(),
            };
            let topics = view.catalog.iter().filter(|(name, listing)| {
                listing.shards().contains(&shard.id)
                    && self.has_right(view, Need::ANY.on(name)).is_ok()
            });
            let topics =
                listed("topic", topics.map(|(name, _)| name)).map(|it| format!("; it has {it}"));
            cluster.problems.push(format!(
                "shard {} {state}{}",
                shard.id,
                topics.unwrap_or_default()
            ));
        }
        let rest = listed("shard", dead.map(|shard| shard.id));
        cluster.problems.extend(rest.map(|it| format!("there is no leader for {it} either")));
    }
}

async fn comes_true(wait: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + wait;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL).await;
    }
    true
}

fn within<T: Copy + Into<u32> + TryFrom<u32>>(what: &str, asked: u32, most: T) -> Result<T> {
    let most: u32 = most.into();
    T::try_from(asked).ok().filter(|_| asked <= most).ok_or_else(|| {
        Code::InvalidArgument
            .because(format_args!("{asked} {what} were asked for; {most} is the most"))
    })
}
