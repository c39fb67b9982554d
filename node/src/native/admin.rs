//! The operations of the `Admin` service on topics and the cluster.

use futures::{Stream, stream};
use holdfast_broker::{
    Code, Loss, Pendings, QueueId, Result, Retention, Role, ShardInfo, Topic, TopicChange,
    TopicName,
};
use holdfast_proto::v1 as proto;
use tokio_util::sync::CancellationToken;

use super::{Native, convert};
use crate::parse;

impl Native {
    pub(crate) async fn put_topic(&self, request: proto::PutTopicRequest) -> Result<proto::Topic> {
        let (name, change) = topic_change(request)?;
        self.session.put_topic(&name, change).await.map(topic)
    }

    pub(crate) async fn preview_topic_change(
        &self,
        request: proto::PutTopicRequest,
    ) -> Result<proto::TopicLoss> {
        let (name, change) = topic_change(request)?;
        self.session.preview_topic_change(&name, change).await.map(loss)
    }

    pub(crate) async fn preview_topic_deletion(
        &self,
        request: proto::DeleteTopicRequest,
    ) -> Result<proto::TopicLoss> {
        self.session.preview_topic_deletion(&TopicName::new(&request.name)?).await.map(loss)
    }

    pub(crate) async fn get_topic(&self, request: proto::GetTopicRequest) -> Result<proto::Topic> {
        self.session.topic(&TopicName::new(&request.name)?).await.map(topic)
    }

    pub(crate) async fn list_topics(
        &self,
        _: proto::ListTopicsRequest,
    ) -> Result<proto::ListTopicsResponse> {
        Ok(proto::ListTopicsResponse {
            topics: self.session.topics().await?.into_iter().map(topic).collect(),
        })
    }

    pub(crate) async fn delete_topic(
        &self,
        request: proto::DeleteTopicRequest,
    ) -> Result<proto::DeleteTopicResponse> {
        self.session.delete_topic(&TopicName::new(&request.name)?).await?;
        Ok(proto::DeleteTopicResponse {})
    }

    pub(crate) async fn get_cluster(&self, _: proto::GetClusterRequest) -> Result<proto::Cluster> {
        let cluster = self.session.cluster().await?;
        let nodes = cluster.nodes.into_iter().map(|node| proto::cluster::Node {
            id: node.id,
            role: role_name(node.role).to_owned(),
            address: node
                .client_addresses
                .get(self.listener)
                .or(node.client_addresses.first())
                .cloned()
                .unwrap_or_default(),
            peer_address: node.peer_address,
            reachable: node.reachable,
            lag: node.lag,
            held_pulls: node.held_pulls as u64,
            version: node.version,
            zone: node.zone,
            draining: node.is_draining,
        });
        Ok(proto::Cluster {
            node: cluster.node,
            leader: cluster.leader,
            term: cluster.term,
            held_pulls: cluster.held_pulls as u64,
            nodes: nodes.collect(),
            problems: cluster.problems,
            cluster_id: self.cluster_id(),
            warnings: cluster.warnings,
            shards: cluster.shards.into_iter().map(shard).collect(),
            replicas: cluster.replicas.map(u32::from),
            copies: count(cluster.copies),
        })
    }

    pub(crate) async fn update_cluster(
        &self,
        request: proto::UpdateClusterRequest,
    ) -> Result<proto::Cluster> {
        self.session.update_cluster(request.shards, request.replicas).await?;
        self.get_cluster(proto::GetClusterRequest {}).await
    }

    pub(crate) async fn add_node(
        &self,
        request: proto::AddNodeRequest,
    ) -> Result<proto::AddNodeResponse> {
        let address = &request.peer_address[..request.peer_address.floor_char_boundary(300)];
        let address =
            parse::address(address).map_err(|cause| Code::InvalidArgument.because(cause))?;
        self.session.add_node(request.id, address).await?;
        Ok(proto::AddNodeResponse {})
    }

    pub(crate) async fn remove_node(
        &self,
        request: proto::RemoveNodeRequest,
    ) -> Result<proto::RemoveNodeResponse> {
        Ok(proto::RemoveNodeResponse { draining: self.session.remove_node(request.id).await? })
    }

    pub(crate) async fn transfer_leader(
        &self,
        request: proto::TransferLeaderRequest,
    ) -> Result<proto::TransferLeaderResponse> {
        self.session.transfer_leader(request.from, request.to).await?;
        Ok(proto::TransferLeaderResponse {})
    }

    /// A node that stops ends the stream with an error, so that the file does not pass for whole.
    pub(crate) async fn backup(
        &self,
        stopping: CancellationToken,
    ) -> Result<impl Stream<Item = Result<proto::BackupPart>> + use<>> {
        let start = (self.session.backup().await?, stopping);
        Ok(stream::try_unfold(start, |(mut backup, stopping)| async move {
            let data = stopping.run_until_cancelled(backup.next_bytes()).await;
            let data = data.ok_or_else(|| Code::Unavailable.because("the node is stopping"))?;
            let data = data.map_err(|error| Code::Unavailable.because(error))?;
            let estimated_bytes = backup.estimated_bytes();
            Ok(data.map(|data| (proto::BackupPart { data, estimated_bytes }, (backup, stopping))))
        }))
    }
}

pub(crate) fn role_name(role: Role) -> &'static str {
    match role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
    }
}

pub(super) fn topic_change(request: proto::PutTopicRequest) -> Result<(TopicName, TopicChange)> {
    let retention = match (request.retention_default, request.retention_ms) {
        (true, Some(_)) => {
            return Err(
                Code::InvalidArgument.because("give retention_ms or retention_default, not both")
            );
        }
        (true, None) => Some(Retention::Default),
        (false, ms) => ms.map(Retention::Millis),
    };
    let change = TopicChange {
        queues: request.queues,
        read_queues: request.read_queues,
        write_queues: request.write_queues,
        permission: request.permission.as_deref().map(str::parse).transpose()?,
        priorities: request.priorities,
        retention,
        retention_bytes: request.retention_bytes,
        dedup_window_ms: request.dedup_window_ms,
        dedup_classic: request.dedup_classic,
        existence: convert::existence(request.must_exist, request.create_only)?,
        shards: request.shards,
    };
    Ok((TopicName::new(&request.name)?, change))
}

fn loss(Loss { messages, unacked, and_more }: Loss) -> proto::TopicLoss {
    proto::TopicLoss { messages, unacked, and_more }
}

fn count(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn shard(shard: ShardInfo) -> proto::cluster::Shard {
    let ShardInfo { id, leader, replicas, joining, leaving, stored_bytes, topics } = shard;
    let (id, topics) = (id.0.into(), count(topics));
    proto::cluster::Shard { id, leader, replicas, joining, leaving, stored_bytes, topics }
}

fn topic(topic: Topic) -> proto::Topic {
    let queues = (0..).zip(&topic.queues).map(|(queue, offsets)| proto::topic::Queue {
        queue,
        min_offset: offsets.start.0,
        max_offset: offsets.end.0,
        shard: topic.shard_of(QueueId(queue)).map(|shard| shard.0.into()),
    });
    let Pendings { delayed, half, bytes } = topic.pending;
    proto::Topic {
        name: topic.name.to_string(),
        id: topic.id.0,
        mirrored: topic.is_mirrored,
        shards: count(topic.shards.len().max(1)),
        unavailable: topic.unavailable,
        queues: queues.collect(),
        read_queues: topic.layout.read_queues,
        write_queues: topic.layout.write_queues,
        permission: topic.layout.permission.to_string(),
        priorities: topic.layout.priorities,
        retention_ms: topic.retention_ms,
        retention_default: topic.retention_default,
        retention_bytes: topic.retention_bytes,
        dedup_window_ms: topic.dedup_window_ms,
        dedup_classic: topic.dedup_classic,
        stored_bytes: topic.stored_bytes,
        pending: Some(proto::topic::Pending { delayed, half, bytes }),
    }
}
