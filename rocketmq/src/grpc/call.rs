//! What a request's headers say about its caller.

use std::{collections::BTreeMap, time::Duration};

use holdfast_broker::{Connection, GroupName, Member, MemberId, Protocol, Session, TopicName};
use holdfast_proto::rocketmq::{Code, Resource, Status};
use tonic::Request;

use super::{
    quirks::Quirks,
    status::{Failure, Result},
    time,
};

/// Left of a call's deadline for its reply to arrive in.
const REPLY_TIME: Duration = Duration::from_millis(200);
/// Clients send a heartbeat every 10 s. One that dies keeps its leases for this long.
const PUSH_MEMBERSHIP: Duration = Duration::from_secs(25);
/// Some send one only every 30 s, and no lease depends on it.
const SIMPLE_MEMBERSHIP: Duration = Duration::from_secs(75);

pub(super) struct Call {
    pub(super) session: Session,
    pub(super) connection: Connection,
    pub(super) quirks: Quirks,
    /// Unique to one producer or consumer. May be empty.
    pub(super) client_id: String,
    /// How long the client will wait, counted from the call's arrival.
    pub(super) timeout: Option<Duration>,
    namespace: String,
}

impl Call {
    pub(super) fn new<T>(request: &Request<T>) -> Self {
        let header = |name| {
            let value = request.metadata().get(name).map(|value| value.as_bytes());
            value.and_then(|value| str::from_utf8(value).ok()).unwrap_or_default()
        };
        let timeout = time::timeout(header("grpc-timeout"));
        let session = request.extensions().get::<Session>();
        let mut session = session.expect("the listener opens a session for each call").clone();
        session = session.named(MemberId::new(header("x-mq-client-id")).ok());
        if let Some(timeout) = timeout {
            session = session.with_timeout(timeout - REPLY_TIME.min(timeout / 4));
        }
        Self {
            session,
            connection: request
                .extensions()
                .get::<Connection>()
                .expect("the listener describes each connection")
                .clone(),
            quirks: Quirks::of(header("x-mq-language"), header("x-mq-client-version")),
            client_id: header("x-mq-client-id").to_owned(),
            timeout,
            namespace: header("x-mq-namespace").to_owned(),
        }
    }

    pub(super) fn topic(&self, resource: Option<&Resource>) -> Result<TopicName> {
        TopicName::new(&qualified(resource, &self.namespace))
            .map_err(|error| Failure::new(Code::IllegalTopic, error))
    }

    pub(super) fn group(&self, resource: Option<&Resource>) -> Result<GroupName> {
        GroupName::new(&qualified(resource, &self.namespace))
            .map_err(|error| Failure::new(Code::IllegalConsumerGroup, error))
    }

    pub(super) fn member_id(&self) -> Result<MemberId> {
        MemberId::new(&self.client_id).map_err(|error| Failure::new(Code::ClientIdRequired, error))
    }

    /// Makes the caller a member of `group`, or keeps it one.
    pub(super) async fn join(&self, group: &GroupName, is_push: bool) -> Result<MemberId> {
        let id = self.member_id()?;
        // A heartbeat names no subscriptions, and every node must describe a member alike. The broker
        // learns the filters from the receives.
        let member = Member {
            id: id.clone(),
            protocol: Protocol::Grpc,
            address: self.connection.peer.to_string(),
            subscriptions: BTreeMap::new(),
            attributes: BTreeMap::new(),
        };
        let lifetime = if is_push { PUSH_MEMBERSHIP } else { SIMPLE_MEMBERSHIP };
        self.session.join(group, member, lifetime).await?;
        Ok(id)
    }

    /// Makes a failure known that a consumer keeps to itself.
    pub(super) fn report<T>(
        &self,
        group: Option<&Resource>,
        topic: Option<&Resource>,
        outcome: &Result<T>,
    ) {
        if let Err(failure) = outcome
            && !failure.is_passing()
            && failure.code != Code::MessageNotFound
        {
            let (group, topic) = (self.group(group).ok(), self.topic(topic).ok());
            self.session.report_refusal(group.as_ref(), topic.as_ref(), &failure.message);
        }
    }

    pub(super) fn status<T>(&self, outcome: &Result<T>) -> Status {
        match outcome {
            Ok(_) => Status { code: Code::Ok.into(), message: "OK".into() },
            Err(Failure { code, message }) => {
                Status { code: self.quirks.code(*code).into(), message: message.clone() }
            }
        }
    }

    /// The status of a reply, and its content, which is empty after a failure.
    pub(super) fn conclude<T: Default>(&self, outcome: Result<T>) -> (Option<Status>, T) {
        (Some(self.status(&outcome)), outcome.unwrap_or_default())
    }
}

/// `NAMESPACE%NAME`, as classic clients write it, so that both kinds of client meet in one topic.
fn qualified(resource: Option<&Resource>, from_header: &str) -> String {
    let Some(Resource { resource_namespace, name }) = resource else { return String::new() };
    let namespace = if resource_namespace.is_empty() { from_header } else { resource_namespace };
    if namespace.is_empty() || name.is_empty() {
        return name.clone();
    }
    let prefix =
        ["%DLQ%", "%RETRY%"].into_iter().find(|it| name.starts_with(it)).unwrap_or_default();
    format!("{prefix}{namespace}%{}", &name[prefix.len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_comes_from_the_resource_or_else_the_header() {
        for (own, header, name, want) in [
            ("", "", "orders", "orders"),
            ("eu", "us", "orders", "eu%orders"),
            ("", "us", "orders", "us%orders"),
            ("eu", "", "%DLQ%billing", "%DLQ%eu%billing"),
            ("eu", "", "", ""),
        ] {
            let resource = Resource { resource_namespace: own.into(), name: name.into() };
            assert_eq!(qualified(Some(&resource), header), want);
        }
    }
}
