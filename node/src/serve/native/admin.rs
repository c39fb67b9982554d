//! The operations of the `Admin` service.

use futures::{Stream, stream};
use holdfast_broker::{
    AccessKey, Code, Grant, Loss, Pendings, Result, Retention, Right, Role, Secret, Topic,
    TopicChange, TopicName, User,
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
        let Loss { messages, and_more } = self.session.preview_topic_change(&name, change).await?;
        Ok(proto::TopicLoss { messages, and_more })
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
        })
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
        self.session.remove_node(request.id).await?;
        Ok(proto::RemoveNodeResponse {})
    }

    pub(crate) async fn transfer_leader(
        &self,
        request: proto::TransferLeaderRequest,
    ) -> Result<proto::TransferLeaderResponse> {
        self.session.transfer_leader(request.to).await?;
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

    pub(crate) async fn create_user(
        &self,
        request: proto::CreateUserRequest,
    ) -> Result<proto::CreateUserResponse> {
        let secret = if request.secret.is_empty() {
            Secret::generate()
        } else {
            Secret::new(request.secret)
        };
        let grants = request.grants.into_iter().map(grant).collect::<Result<_>>()?;
        let created = self
            .session
            .create_user(&AccessKey::new(&request.access_key)?, secret.clone(), grants)
            .await?;
        Ok(proto::CreateUserResponse {
            user: Some(user(created)),
            secret: secret.expose().to_owned(),
        })
    }

    pub(crate) async fn list_users(
        &self,
        _: proto::ListUsersRequest,
    ) -> Result<proto::ListUsersResponse> {
        Ok(proto::ListUsersResponse {
            users: self.session.users().await?.into_iter().map(user).collect(),
        })
    }

    pub(crate) async fn grant_right(
        &self,
        request: proto::GrantRightRequest,
    ) -> Result<proto::User> {
        let grant = grant(request.grant.unwrap_or_default())?;
        self.session.grant(&AccessKey::new(&request.access_key)?, grant).await.map(user)
    }

    pub(crate) async fn revoke_right(
        &self,
        request: proto::RevokeRightRequest,
    ) -> Result<proto::User> {
        let grant = grant(request.grant.unwrap_or_default())?;
        self.session.revoke(&AccessKey::new(&request.access_key)?, grant).await.map(user)
    }

    pub(crate) async fn delete_user(
        &self,
        request: proto::DeleteUserRequest,
    ) -> Result<proto::DeleteUserResponse> {
        self.session.delete_user(&AccessKey::new(&request.access_key)?).await?;
        Ok(proto::DeleteUserResponse {})
    }
}

pub(crate) fn role_name(role: Role) -> &'static str {
    match role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
    }
}

fn topic_change(request: proto::PutTopicRequest) -> Result<(TopicName, TopicChange)> {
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
        retention,
        retention_bytes: request.retention_bytes,
        dedup_window_ms: request.dedup_window_ms,
        dedup_classic: request.dedup_classic,
        existence: convert::existence(request.must_exist, request.create_only)?,
    };
    Ok((TopicName::new(&request.name)?, change))
}

fn topic(topic: Topic) -> proto::Topic {
    let queues = (0..).zip(topic.queues).map(|(queue, offsets)| proto::topic::Queue {
        queue,
        min_offset: offsets.start.0,
        max_offset: offsets.end.0,
    });
    let Pendings { delayed, half, bytes } = topic.pending;
    proto::Topic {
        name: topic.name.to_string(),
        queues: queues.collect(),
        retention_ms: topic.retention_ms,
        retention_default: topic.retention_default,
        retention_bytes: topic.retention_bytes,
        dedup_window_ms: topic.dedup_window_ms,
        dedup_classic: topic.dedup_classic,
        stored_bytes: topic.stored_bytes,
        pending: Some(proto::topic::Pending { delayed, half, bytes }),
    }
}

fn grant(grant: proto::Grant) -> Result<Grant> {
    let right = match grant.right() {
        proto::Right::Produce => Right::Produce,
        proto::Right::Consume => Right::Consume,
        proto::Right::Administer => Right::Administer,
        proto::Right::Unspecified => {
            return Err(Code::InvalidArgument
                .because("a grant needs a right: produce, consume or administer"));
        }
    };
    Ok(Grant { right, topics: grant.topics, groups: grant.groups })
}

fn user(user: User) -> proto::User {
    let grants = user.grants.into_iter().map(|Grant { right, topics, groups }| {
        let right = match right {
            Right::Produce => proto::Right::Produce,
            Right::Consume => proto::Right::Consume,
            Right::Administer => proto::Right::Administer,
        };
        proto::Grant { right: right.into(), topics, groups }
    });
    proto::User { access_key: user.access_key.to_string(), grants: grants.collect() }
}
