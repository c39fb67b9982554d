//! Topics and the cluster.

use crate::{
    Client, Result,
    call::rpc,
    proto::{
        AddNodeRequest, Cluster, DeleteTopicRequest, GetClusterRequest, GetTopicRequest,
        ListTopicsRequest, PutTopicRequest, RemoveNodeRequest, Topic, TopicLoss,
        TransferLeaderRequest,
    },
};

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

    /// Adds a running node as a learner. It becomes a voter once it has caught up.
    pub async fn add_node(&self, id: u32, peer_address: &str) -> Result<()> {
        rpc!(self, Once, admin.add_node(AddNodeRequest { id, peer_address: peer_address.into() }))
            .map(drop)
    }

    /// Takes a node out of the cluster.
    pub async fn remove_node(&self, id: u32) -> Result<()> {
        rpc!(self, Once, admin.remove_node(RemoveNodeRequest { id })).map(drop)
    }

    /// Hands the leadership to a node, or else to the follower that is furthest ahead.
    pub async fn transfer_leader(&self, to: Option<u32>) -> Result<()> {
        rpc!(self, Once, admin.transfer_leader(TransferLeaderRequest { to })).map(drop)
    }
}
