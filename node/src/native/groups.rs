//! The operations of the `Groups` service on settings, offsets and members.

use std::time::Duration;

use holdfast_broker::{
    FilterText, GroupChange, GroupInfo, GroupName, GroupSettings, GroupTopic, Member, MemberId,
    Protocol, QueueId, Refusal, Result, SeekRequest, Sought, Start, TopicName,
};
use holdfast_proto::v1 as proto;

use super::{Native, convert};

/// How long a heartbeat is held while the assignment stays the same.
const HEARTBEAT_HOLD: Duration = Duration::from_secs(1);
/// How long a heartbeat vouches for its member. The broker adds a grace of its own.
const MEMBER_LIFETIME: Duration = Duration::from_secs(3);

impl Native {
    pub(crate) async fn put_group(&self, request: proto::PutGroupRequest) -> Result<proto::Group> {
        let (name, change) = group_change(request)?;
        Ok(group(&name, self.session.put_group(&name, change).await?))
    }

    pub(crate) async fn get_group(
        &self,
        request: proto::GetGroupRequest,
    ) -> Result<proto::GroupInfo> {
        let info = self.session.group_in_reach(&GroupName::new(&request.name)?).await?;
        Ok(group_info(if request.partial { info } else { info.whole()? }))
    }

    pub(crate) async fn list_groups(
        &self,
        _: proto::ListGroupsRequest,
    ) -> Result<proto::ListGroupsResponse> {
        Ok(proto::ListGroupsResponse {
            groups: self.session.groups().await?.into_iter().map(group_info).collect(),
        })
    }

    pub(crate) async fn delete_group(
        &self,
        request: proto::DeleteGroupRequest,
    ) -> Result<proto::DeleteGroupResponse> {
        self.session.delete_group(&GroupName::new(&request.name)?).await?;
        Ok(proto::DeleteGroupResponse {})
    }

    pub(crate) async fn commit_offset(
        &self,
        request: proto::CommitOffsetRequest,
    ) -> Result<proto::CommitOffsetResponse> {
        let commit = convert::commit(&request.group, request.offset, request.generation)?;
        self.session
            .commit_offset(&TopicName::new(&request.topic)?, QueueId(request.queue), &commit)
            .await?;
        Ok(proto::CommitOffsetResponse {})
    }

    pub(crate) async fn get_offset(
        &self,
        request: proto::GetOffsetRequest,
    ) -> Result<proto::GetOffsetResponse> {
        let (group, topic) = (GroupName::new(&request.group)?, TopicName::new(&request.topic)?);
        let queue = QueueId(request.queue);
        let offset = match request.start.map(|start| Start::At(convert::position(Some(start)))) {
            None => self.session.offset(&group, &topic, queue).await?,
            start => self.session.resume_offset(&group, &topic, queue, start).await?,
        };
        Ok(proto::GetOffsetResponse { offset: offset.map(|offset| offset.0) })
    }

    pub(crate) async fn seek(&self, request: proto::SeekRequest) -> Result<proto::SeekResponse> {
        let (group, topic) = (GroupName::new(&request.group)?, TopicName::new(&request.topic)?);
        let (queue, position) = (request.queue.map(QueueId), convert::position(request.position));
        let seek = SeekRequest { group, topic, queue, position, strict: request.strict };
        let Sought { moves, forgotten, kept } = if request.dry_run {
            self.session.plan_seek(&seek).await?
        } else {
            self.session.seek(&seek).await?
        };
        let moves = moves.into_iter().map(|moved| proto::seek_response::Move {
            queue: moved.queue.0,
            before: moved.before.map(|offset| offset.0),
            after: moved.after.0,
        });
        Ok(proto::SeekResponse { moves: moves.collect(), forgotten, kept })
    }

    pub(crate) async fn heartbeat(
        &self,
        request: proto::HeartbeatRequest,
    ) -> Result<proto::HeartbeatResponse> {
        let (group, id, topic) = membership(&request.group, &request.member, &request.topic)?;
        let member = Member {
            id: id.clone(),
            protocol: Protocol::Native,
            address: self.peer.to_string(),
            subscriptions: [(topic.clone(), FilterText::from(&convert::filter(request.filter)?))]
                .into(),
            attributes: Default::default(),
        };
        self.session.join(&group, member, MEMBER_LIFETIME).await?;
        let assignment = self
            .session
            .assignment(&group, &id, &topic, request.known_version, HEARTBEAT_HOLD)
            .await?;
        let queues = assignment.queues.iter().map(|assigned| proto::heartbeat_response::Assigned {
            queue: assigned.queue.0,
            generation: assigned.generation,
        });
        Ok(proto::HeartbeatResponse { version: assignment.version, queues: queues.collect() })
    }

    pub(crate) async fn leave(&self, request: proto::LeaveRequest) -> Result<proto::LeaveResponse> {
        self.session
            .leave(&GroupName::new(&request.group)?, &MemberId::new(&request.member)?)
            .await?;
        Ok(proto::LeaveResponse {})
    }

    pub(crate) async fn lock_queues(
        &self,
        request: proto::LockQueuesRequest,
    ) -> Result<proto::LockQueuesResponse> {
        let (group, member, topic) = membership(&request.group, &request.member, &request.topic)?;
        let (queues, duration) =
            (queue_ids(request.queues), Duration::from_millis(request.duration_ms));
        let locked = self.session.lock_queues(&group, &member, &topic, queues, duration).await?;
        Ok(proto::LockQueuesResponse { locked: locked.into_iter().map(|queue| queue.0).collect() })
    }

    pub(crate) async fn unlock_queues(
        &self,
        request: proto::UnlockQueuesRequest,
    ) -> Result<proto::UnlockQueuesResponse> {
        let (group, member, topic) = membership(&request.group, &request.member, &request.topic)?;
        self.session.unlock_queues(&group, &member, &topic, queue_ids(request.queues)).await?;
        Ok(proto::UnlockQueuesResponse {})
    }
}

fn membership(group: &str, member: &str, topic: &str) -> Result<(GroupName, MemberId, TopicName)> {
    Ok((GroupName::new(group)?, MemberId::new(member)?, TopicName::new(topic)?))
}

fn queue_ids(queues: Vec<u32>) -> Vec<QueueId> {
    queues.into_iter().map(QueueId).collect()
}

fn group(
    name: &GroupName,
    GroupSettings { fifo, max_attempts, retry_delays_ms, max_rate, paused, .. }: GroupSettings,
) -> proto::Group {
    proto::Group { name: name.to_string(), fifo, max_attempts, retry_delays_ms, max_rate, paused }
}

fn group_info(info: GroupInfo) -> proto::GroupInfo {
    let members = info.members.into_iter().map(|member| proto::GroupMember {
        id: member.id.to_string(),
        protocol: member.protocol.to_string(),
        address: member.address,
        topics: member.subscriptions.keys().map(ToString::to_string).collect(),
    });
    proto::GroupInfo {
        group: Some(group(&info.name, info.settings)),
        members: members.collect(),
        topics: info.topics.into_iter().map(group_topic).collect(),
        dead_letters: info.dead_letters,
        missed: info.missed,
        unavailable: info.out_of_reach.is_some(),
        refusals: info
            .refusals
            .into_iter()
            .map(|Refusal { reason, at_ms }| proto::Refusal { reason, at_ms })
            .collect(),
    }
}

fn group_topic(progress: GroupTopic) -> proto::GroupTopic {
    let queues = progress.queues.into_iter().map(|queue| proto::GroupQueue {
        queue: queue.queue.0,
        offset: queue.offset.map(|offset| offset.0),
        max_offset: queue.max_offset.0,
        lag: queue.lag,
        owner: queue.owner.map(|owner| owner.to_string()),
    });
    proto::GroupTopic {
        topic: progress.topic.to_string(),
        queues: queues.collect(),
        unacked: progress.unacked,
        missed: progress.missed,
        holds_back: progress.holds_back,
        lag_ms: progress.lag_ms,
        oldest: progress.oldest.map(|oldest| proto::Unfinished {
            id: oldest.id,
            queue: oldest.queue.0,
            offset: oldest.offset.0,
            stored_at_ms: oldest.stored_at_ms,
            standing: Some(convert::standing(oldest.standing)),
            behind: oldest.behind,
        }),
        filters: progress.filters.into_iter().map(|filter| filter.text).collect(),
    }
}

pub(super) fn group_change(request: proto::PutGroupRequest) -> Result<(GroupName, GroupChange)> {
    let proto::PutGroupRequest {
        name,
        fifo,
        max_attempts,
        retry_delays_ms,
        must_exist,
        create_only,
        max_rate,
        paused,
    } = request;
    let change = GroupChange {
        fifo,
        max_attempts,
        retry_delays_ms: Some(retry_delays_ms).filter(|delays| !delays.is_empty()),
        leased_topic: None,
        paused,
        max_rate,
        existence: convert::existence(must_exist, create_only)?,
    };
    Ok((GroupName::new(&name)?, change))
}
