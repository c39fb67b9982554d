//! Topics and the cluster.

use holdfast_proto::v1 as proto;
use http::Method;
use serde::Deserialize;

use super::{
    Reply, done,
    extract::{Body, Path},
    list, reply,
};
use crate::{json, native::Native};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TopicSettings {
    queues: Option<u32>,
    retention_ms: Option<u64>,
    #[serde(default)]
    retention_default: bool,
    retention_bytes: Option<u64>,
    dedup_window_ms: Option<u64>,
    dedup_classic: Option<bool>,
    #[serde(default)]
    create_only: bool,
}

impl TopicSettings {
    fn request(self, name: String, must_exist: bool) -> proto::PutTopicRequest {
        proto::PutTopicRequest {
            name,
            queues: self.queues,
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
) -> Reply {
    reply(json::Topic::from(api.put_topic(body.request(name, method == Method::PATCH)).await?))
}

pub(super) async fn preview_topic_change(
    api: Native,
    Path(name): Path<String>,
    Body(body): Body<TopicSettings>,
) -> Reply {
    let loss = api.preview_topic_change(body.request(name, false)).await?;
    reply(serde_json::json!({"messages": loss.messages, "and_more": loss.and_more}))
}

pub(super) async fn preview_topic_deletion(api: Native, Path(name): Path<String>) -> Reply {
    let proto::TopicLoss { messages, unacked, and_more } =
        api.preview_topic_deletion(proto::DeleteTopicRequest { name }).await?;
    reply(serde_json::json!({"messages": messages, "unacked": unacked, "and_more": and_more}))
}

pub(super) async fn topic(api: Native, Path(name): Path<String>) -> Reply {
    reply(json::Topic::from(api.get_topic(proto::GetTopicRequest { name }).await?))
}

pub(super) async fn topics(api: Native) -> Reply {
    list::<json::Topic>("topics", api.list_topics(proto::ListTopicsRequest {}).await?.topics)
}

pub(super) async fn delete_topic(api: Native, Path(name): Path<String>) -> Reply {
    done(api.delete_topic(proto::DeleteTopicRequest { name }).await?)
}

pub(super) async fn cluster(api: Native) -> Reply {
    reply(json::Cluster::from(api.get_cluster(proto::GetClusterRequest {}).await?))
}

#[derive(Deserialize)]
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

pub(super) async fn remove_node(api: Native, Path(id): Path<u32>) -> Reply {
    done(api.remove_node(proto::RemoveNodeRequest { id }).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Transfer {
    to: Option<u32>,
}

pub(super) async fn transfer_leader(api: Native, Body(Transfer { to }): Body<Transfer>) -> Reply {
    done(api.transfer_leader(proto::TransferLeaderRequest { to }).await?)
}
