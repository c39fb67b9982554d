//! The operations of the `Mirror` service.

use holdfast_broker::{
    Code, GroupName, PendingKind, QueueId, Result, TopicName, Waiter,
    mirroring::{CopyTo, Report, Start},
};
use holdfast_proto::v1::{
    self as proto,
    copy_request::{To, ToLane, ToLeases},
};

use super::{Native, admin::topic_change, copies};

impl Native {
    pub(crate) async fn read_whole(
        &self,
        request: proto::ReadWholeRequest,
    ) -> Result<proto::ReadWholeResponse> {
        let (topic, offsets) =
            (TopicName::new(&request.topic)?, request.offset..request.before_offset);
        let (messages, next_offset) =
            self.session.read_whole(&topic, QueueId(request.queue), offsets).await?;
        Ok(proto::ReadWholeResponse {
            messages: messages.into_iter().map(copies::whole_out).collect(),
            next_offset,
        })
    }

    pub(crate) async fn read_by_key(
        &self,
        request: proto::ReadByKeyRequest,
    ) -> Result<proto::ReadByKeyResponse> {
        let (messages, answered) =
            self.session.read_by_key(&TopicName::new(&request.topic)?, &request.keys).await?;
        let messages = messages.into_iter().map(copies::whole_out).collect();
        Ok(proto::ReadByKeyResponse { messages, answered: answered as u64 })
    }

    pub(crate) async fn list_waiters(
        &self,
        request: proto::ListWaitersRequest,
    ) -> Result<proto::ListWaitersResponse> {
        let topic = request.topic.as_deref().map(TopicName::new).transpose()?;
        let kind = if request.half { PendingKind::Half } else { PendingKind::Delayed };
        let page = self
            .session
            .waiters(topic.as_ref(), kind, request.after.map(|it| it.parse()).transpose()?)
            .await?;
        let waiters =
            page.items.into_iter().map(|Waiter { topic, queue, key, awaits }| proto::Waiter {
                topic: topic.to_string(),
                queue: queue.0,
                key,
                awaits: Some(copies::awaits_out(awaits)),
            });
        Ok(proto::ListWaitersResponse {
            waiters: waiters.collect(),
            next: page.next.map(|it| it.to_string()),
        })
    }

    pub(crate) async fn list_group_copies(
        &self,
        _: proto::ListGroupCopiesRequest,
    ) -> Result<proto::ListGroupCopiesResponse> {
        let groups = self.session.group_copies().await?.into_iter().map(copies::group_out);
        Ok(proto::ListGroupCopiesResponse { groups: groups.collect() })
    }

    pub(crate) async fn read_users(
        &self,
        request: proto::ReadUsersRequest,
    ) -> Result<proto::UserCopies> {
        let (version, users) = self.session.user_copies(request.known_version).await?;
        Ok(proto::UserCopies { users: users.into_iter().map(copies::user_out).collect(), version })
    }

    pub(crate) async fn start_mirror(
        &self,
        request: proto::StartMirrorRequest,
    ) -> Result<proto::Lanes> {
        let proto::StartMirrorRequest { source, settings, incarnation, import: is_import, lanes } =
            request;
        let (topic, change) = topic_change(settings.unwrap_or_default())?;
        let lanes = lanes.into_iter().map(copies::lane_in).collect::<Result<_>>()?;
        self.session
            .start_mirror(
                &source,
                Start { topic: topic.clone(), incarnation, is_import, change, lanes },
            )
            .await?;
        self.session.lanes(&source, &topic).await.map(copies::lanes_out)
    }

    pub(crate) async fn list_lanes(
        &self,
        request: proto::ListLanesRequest,
    ) -> Result<proto::Lanes> {
        self.session
            .lanes(&request.source, &TopicName::new(&request.topic)?)
            .await
            .map(copies::lanes_out)
    }

    pub(crate) async fn copy(&self, request: proto::CopyRequest) -> Result<proto::CopyResponse> {
        let to = match request.to {
            Some(To::Lane(ToLane { lane, from, lost, mark })) => {
                CopyTo::Lane { lane, from, lost, mark }
            }
            Some(To::Held(_)) => CopyTo::Held,
            Some(To::Leases(ToLeases { group, leases })) => {
                CopyTo::Leases(GroupName::new(&group)?, copies::leases_in(leases))
            }
            None => {
                return Err(Code::InvalidArgument.because("say where the messages are copied to"));
            }
        };
        let messages = request.messages.into_iter().map(copies::whole_in).collect::<Result<_>>()?;
        let next = self
            .session
            .copy(&request.source, &TopicName::new(&request.topic)?, to, messages)
            .await?;
        Ok(proto::CopyResponse { next })
    }

    pub(crate) async fn list_held(
        &self,
        request: proto::ListHeldRequest,
    ) -> Result<proto::ListHeldResponse> {
        let page = self
            .session
            .held_keys(&request.source, &TopicName::new(&request.topic)?, request.from)
            .await?;
        Ok(proto::ListHeldResponse { keys: page.items, next: page.next })
    }

    pub(crate) async fn drop_held(
        &self,
        request: proto::DropHeldRequest,
    ) -> Result<proto::DropHeldResponse> {
        self.session
            .drop_held(&request.source, TopicName::new(&request.topic)?, request.keys)
            .await?;
        Ok(proto::DropHeldResponse {})
    }

    pub(crate) async fn follow_group(
        &self,
        request: proto::FollowGroupRequest,
    ) -> Result<proto::FollowGroupResponse> {
        let copy = copies::group_in(request.copy.unwrap_or_default(), request.only_enters)?;
        let missing = self.session.follow_group(&request.source, copy).await?.into_iter();
        let missing = missing.map(|(topic, leases)| proto::Progress {
            topic: topic.to_string(),
            leases: copies::leases_out(leases),
            ..Default::default()
        });
        Ok(proto::FollowGroupResponse { missing: missing.collect() })
    }

    pub(crate) async fn follow_users(
        &self,
        request: proto::FollowUsersRequest,
    ) -> Result<proto::FollowUsersResponse> {
        let users = request.users.into_iter().map(copies::user_in).collect::<Result<_>>()?;
        self.session.follow_users(&request.source, users).await?;
        Ok(proto::FollowUsersResponse {})
    }

    pub(crate) async fn report_mirror(
        &self,
        request: proto::ReportMirrorRequest,
    ) -> Result<proto::Mirrors> {
        let proto::ReportMirrorRequest { source, address, needs, problems, topics } = request;
        let topics = topics
            .into_iter()
            .map(|it| Ok((TopicName::new(&it.topic)?, it.remaining, it.complete_ms)));
        let report = Report { address, needs, problems, topics: topics.collect::<Result<_>>()? };
        self.session.report_mirror(&source, report).await?;
        Ok(copies::mirrors_out(self.session.local_mirrors().await))
    }

    pub(crate) async fn list_mirrors(
        &self,
        _: proto::ListMirrorsRequest,
    ) -> Result<proto::Mirrors> {
        self.session.mirrors().await.map(copies::mirrors_out)
    }

    pub(crate) async fn promote(
        &self,
        request: proto::PromoteRequest,
    ) -> Result<proto::PromoteResponse> {
        self.session.promote(&TopicName::new(&request.topic)?).await?;
        Ok(proto::PromoteResponse {})
    }
}
