//! Topics and the cluster.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    Client, Code, Error, Result,
    call::rpc,
    proto::{
        AddNodeRequest, Cluster, DeleteTopicRequest, GetClusterRequest, GetTopicRequest,
        ListTopicsRequest, PutTopicRequest, RemoveNodeRequest, Topic, TopicLoss,
        TransferLeaderRequest, UpdateClusterRequest, cluster,
    },
};

const DRAIN_POLL: Duration = Duration::from_millis(250);

impl Client {
    /// Creates a topic with this many queues, or grows it to that many.
    pub async fn create_topic(&self, name: &str, queues: u32) -> Result<Topic> {
        self.put_topic(PutTopicRequest {
            name: name.into(),
            queues: Some(queues),
            ..Default::default()
        })
        .await
    }

    /// Creates a topic, or changes the settings that are given.
    pub async fn put_topic(&self, request: PutTopicRequest) -> Result<Topic> {
        rpc!(self, Idempotent, admin.put_topic(request))
    }

    /// How many messages [`Client::put_topic`] would delete at once from a topic that exists.
    pub async fn preview_topic_change(&self, request: PutTopicRequest) -> Result<TopicLoss> {
        rpc!(self, Read, admin.preview_topic_change(request))
    }

    /// A topic's settings, and the bounds of its queues.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        rpc!(self, Read, admin.get_topic(GetTopicRequest { name: name.into() }))
    }

    /// All topics.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        Ok(rpc!(self, Read, admin.list_topics(ListTopicsRequest {}))?.topics)
    }

    /// How many messages [`Client::delete_topic`] would delete.
    pub async fn preview_topic_deletion(&self, name: &str) -> Result<TopicLoss> {
        rpc!(self, Read, admin.preview_topic_deletion(DeleteTopicRequest { name: name.into() }))
    }

    /// Deletes a topic and its messages.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        rpc!(self, Once, admin.delete_topic(DeleteTopicRequest { name: name.into() })).map(drop)
    }

    /// The cluster as one node sees it, also without a leader.
    pub async fn cluster(&self) -> Result<Cluster> {
        rpc!(self, Read, admin.get_cluster(GetClusterRequest {}))
    }

    /// Raises the number of shards, or changes that of their copies, where 0 leaves it to the number of nodes.
    pub async fn update_cluster(
        &self,
        shards: Option<u32>,
        replicas: Option<u32>,
    ) -> Result<Cluster> {
        rpc!(self, Idempotent, admin.update_cluster(UpdateClusterRequest { shards, replicas }))
    }

    /// Adds a running node, which then fills by itself. For a node that is draining, calls that off.
    pub async fn add_node(&self, id: u32, peer_address: &str) -> Result<()> {
        rpc!(self, Once, admin.add_node(AddNodeRequest { id, peer_address: peer_address.into() }))
            .map(drop)
    }

    /// Moves a node's replicas to other nodes and takes it out of the cluster, however long that takes.
    pub async fn remove_node(&self, id: u32) -> Result<()> {
        match self.drain_node(id).await? {
            true => self.await_removal(id, |_| ()).await,
            false => Ok(()),
        }
    }

    /// Starts what [`Client::remove_node`] does, which the cluster then finishes by itself. Tells whether the node
    /// is still a member.
    pub async fn drain_node(&self, id: u32) -> Result<bool> {
        match rpc!(self, Once, admin.remove_node(RemoveNodeRequest { id })) {
            // A node that is asked to remove itself stops serving, maybe before it has answered.
            Err(doubt) if doubt.is_outcome_unknown() => {
                let cluster = self.cluster().await.ok().filter(|it| !it.nodes.is_empty());
                match cluster.as_ref().map(|it| member(it, id).map(|node| node.draining)) {
                    Some(None) => Ok(false),
                    Some(Some(true)) => Ok(true),
                    Some(Some(false)) | None => Err(doubt),
                }
            }
            reply => Ok(reply?.draining),
        }
    }

    /// Waits until a draining node has been removed, and shows `watch` the cluster meanwhile.
    pub async fn await_removal(&self, id: u32, mut watch: impl FnMut(&Cluster)) -> Result<()> {
        let mut has_drained = false;
        loop {
            let cluster = self.cluster().await?;
            match member(&cluster, id) {
                None if !cluster.nodes.is_empty() => return Ok(()),
                // A node that lags may not have heard of the drain yet.
                Some(node) if has_drained && !node.draining && cluster.leader.is_some() => {
                    return Err(Error::new(
                        Code::Conflict,
                        format!("the removal of node {id} was called off"),
                    ));
                }
                node => has_drained |= node.is_some_and(|node| node.draining),
            }
            watch(&cluster);
            sleep(DRAIN_POLL).await;
        }
    }

    /// Hands what the metadata group's leader leads to a node, or else spreads it.
    pub async fn transfer_leader(&self, to: Option<u32>) -> Result<()> {
        self.transfer_leaderships(None, to).await
    }

    /// Hands over all that a node leads. It is given no more for five minutes, or until it has restarted.
    pub async fn transfer_leaderships(&self, from: Option<u32>, to: Option<u32>) -> Result<()> {
        rpc!(self, Once, admin.transfer_leader(TransferLeaderRequest { from, to })).map(drop)
    }
}

fn member(cluster: &Cluster, id: u32) -> Option<&cluster::Node> {
    // A node need not get the entry that removes it, but its peers tell it.
    let is_out = |problem: &String| problem.contains(&format!("node {id} is not a member"));
    let node = cluster.nodes.iter().find(|node| node.id == id);
    node.filter(|_| !cluster.problems.iter().any(is_out))
}
