//! Topics and the cluster.

use holdfast_proto::v1 as proto;
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Reply, done,
    extract::{Body, Path},
    reply,
};
use crate::{json, native::Native};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TopicSettings {
    /// Can grow, never shrink.
    queues: Option<u32>,
    /// How many shards a new topic is spread over. It cannot change afterwards.
    shards: Option<u32>,
    /// How many of the queues groups are given. 0: all.
    read_queues: Option<u32>,
    /// How many of the queues messages are spread over. 0: all.
    write_queues: Option<u32>,
    /// `read-write`, `read-only`, `write-only` or `closed`.
    permission: Option<String>,
    /// Receives take from the last queue first.
    priorities: Option<bool>,
    /// 0: no limit.
    retention_ms: Option<u64>,
    /// Returns to the default retention. Excludes `retention_ms`.
    #[serde(default)]
    retention_default: bool,
    /// 0: no limit.
    retention_bytes: Option<u64>,
    /// 0: off.
    dedup_window_ms: Option<u64>,
    /// Apply the deduplication window to classic RocketMQ sends too.
    dedup_classic: Option<bool>,
    /// Fail rather than change a topic that exists.
    #[serde(default)]
    create_only: bool,
}

impl TopicSettings {
    fn request(self, name: String, must_exist: bool) -> proto::PutTopicRequest {
        proto::PutTopicRequest {
            name,
            queues: self.queues,
            shards: self.shards,
            read_queues: self.read_queues,
            write_queues: self.write_queues,
            permission: self.permission,
            priorities: self.priorities,
            retention_ms: self.retention_ms,
            retention_default: self.retention_default,
            retention_bytes: self.retention_bytes,
            dedup_window_ms: self.dedup_window_ms,
            dedup_classic: self.dedup_classic,
            create_only: self.create_only,
            must_exist,
        }
    }
}

/// `PUT` creates the topic if need be, and `PATCH` does not.
pub(super) async fn put_topic(
    api: Native,
    method: Method,
    Path(name): Path<String>,
    Body(body): Body<TopicSettings>,
) -> Reply<json::Topic> {
    reply(api.put_topic(body.request(name, method == Method::PATCH)).await?)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Loss {
    messages: u64,
    /// There are more, too many to count.
    and_more: bool,
}

pub(super) async fn preview_topic_change(
    api: Native,
    Path(name): Path<String>,
    Body(body): Body<TopicSettings>,
) -> Reply<Loss> {
    let loss = api.preview_topic_change(body.request(name, false)).await?;
    reply(Loss { messages: loss.messages, and_more: loss.and_more })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Deletion {
    messages: u64,
    /// Those that are in no queue any more, and that a group has yet to finish.
    unacked: u64,
    /// There are more, too many to count.
    and_more: bool,
}

pub(super) async fn preview_topic_deletion(
    api: Native,
    Path(name): Path<String>,
) -> Reply<Deletion> {
    let proto::TopicLoss { messages, unacked, and_more } =
        api.preview_topic_deletion(proto::DeleteTopicRequest { name }).await?;
    reply(Deletion { messages, unacked, and_more })
}

pub(super) async fn topic(api: Native, Path(name): Path<String>) -> Reply<json::Topic> {
    reply(api.get_topic(proto::GetTopicRequest { name }).await?)
}

pub(super) async fn topics(api: Native) -> Reply<json::Topics> {
    reply(api.list_topics(proto::ListTopicsRequest {}).await?.topics)
}

pub(super) async fn delete_topic(api: Native, Path(name): Path<String>) -> Reply {
    done(api.delete_topic(proto::DeleteTopicRequest { name }).await?)
}

pub(super) async fn cluster(api: Native) -> Reply<json::Cluster> {
    reply(api.get_cluster(proto::GetClusterRequest {}).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClusterSettings {
    /// Can grow, never shrink.
    shards: Option<u32>,
    /// The copies of each shard. 0: three below five nodes, and five from then on.
    replicas: Option<u32>,
}

pub(super) async fn update_cluster(
    api: Native,
    Body(ClusterSettings { shards, replicas }): Body<ClusterSettings>,
) -> Reply<json::Cluster> {
    reply(api.update_cluster(proto::UpdateClusterRequest { shards, replicas }).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewNode {
    peer_address: String,
}

pub(super) async fn add_node(
    api: Native,
    Path(id): Path<u32>,
    Body(NewNode { peer_address }): Body<NewNode>,
) -> Reply {
    done(api.add_node(proto::AddNodeRequest { id, peer_address }).await?)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Removal {
    /// It is still a member, until its replicas have moved.
    draining: bool,
}

pub(super) async fn remove_node(api: Native, Path(id): Path<u32>) -> Reply<Removal> {
    reply(Removal { draining: api.remove_node(proto::RemoveNodeRequest { id }).await?.draining })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Transfer {
    /// Absent: the leader of the metadata group.
    from: Option<u32>,
    /// It gets all that it has a replica of. Absent: the leaderships are spread.
    to: Option<u32>,
}

pub(super) async fn transfer_leader(
    api: Native,
    Body(Transfer { from, to }): Body<Transfer>,
) -> Reply {
    done(api.transfer_leader(proto::TransferLeaderRequest { from, to }).await?)
}
