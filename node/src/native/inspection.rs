//! The operations that `inspection.proto` describes.

use holdfast_broker::{
    Action, By, ClientInfo, Code, GroupName, GroupTrace, Locator, Offset, Page, PendingKind,
    PendingQuery, PurgeOutcome, Purged, QueueId, Result, Rights, SkipRequest, Step, Stored,
    TopicName, TransactionId, Wait,
};
use holdfast_proto::v1::{self as proto, wait::Kind};

use super::{Native, convert};

const DEFAULT_CLIENTS: usize = 1000;

impl Native {
    pub(crate) async fn get_trace(
        &self,
        request: proto::GetTraceRequest,
    ) -> Result<proto::GetTraceResponse> {
        let (topic, lookup) = convert::lookup(request.find.unwrap_or_default())?;
        let group = request.group.as_deref().map(GroupName::new).transpose()?;
        let Page { items, next } = self.session.trace(&topic, &lookup, group.as_ref()).await?;
        let messages = items.into_iter().map(|trace| proto::MessageTrace {
            wait: trace.wait.map(|why| wait(&trace.stored, why)),
            message: Some(convert::stored(trace.stored)),
            user: convert::text(trace.user),
            address: convert::text(trace.address),
            groups: trace.groups.into_iter().map(group_trace).collect(),
        });
        let next = next.map(Locator::message_id);
        Ok(proto::GetTraceResponse { messages: messages.collect(), next })
    }

    pub(crate) async fn list_pending(
        &self,
        request: proto::ListPendingRequest,
    ) -> Result<proto::ListPendingResponse> {
        if request.id.is_some() && request.key.is_some() {
            return Err(Code::InvalidArgument.because("give an id or a key, not both"));
        }
        let query = PendingQuery {
            kind: if request.half { PendingKind::Half } else { PendingKind::Delayed },
            by: request.id.map(By::Id).or(request.key.map(By::Key)),
            after: request.after.as_deref().map(str::parse).transpose()?,
            max_messages: convert::max_messages(request.max_messages),
        };
        let page = self.session.pending(&TopicName::new(&request.topic)?, query).await?;
        let messages = page.items.into_iter().map(|it| proto::list_pending_response::Pending {
            wait: Some(wait(&it.stored, it.wait)),
            message: Some(convert::stored(it.stored)),
        });
        let next = page.next.map(|next| next.to_string());
        Ok(proto::ListPendingResponse { messages: messages.collect(), next })
    }

    pub(crate) async fn list_leases(
        &self,
        request: proto::ListLeasesRequest,
    ) -> Result<proto::ListLeasesResponse> {
        let group = GroupName::new(&request.group)?;
        let topic = request.topic.as_deref().map(TopicName::new).transpose()?;
        let after = request.after.as_deref().map(str::parse).transpose()?;
        let max = convert::max_messages(request.max_messages);
        let page = self.session.leases(&group, topic.as_ref(), after, max).await?;
        let leases = page.items.into_iter().map(|it| proto::list_leases_response::Lease {
            topic: it.topic.to_string(),
            message: Some(convert::stored(it.stored)),
            standing: Some(convert::standing(it.standing)),
            behind: it.behind,
        });
        let next = page.next.map(|next| next.to_string());
        Ok(proto::ListLeasesResponse { leases: leases.collect(), next })
    }

    pub(crate) async fn skip_message(
        &self,
        request: proto::SkipMessageRequest,
    ) -> Result<proto::Standing> {
        let request = SkipRequest {
            group: GroupName::new(&request.group)?,
            topic: TopicName::new(&request.topic)?,
            queue: QueueId(request.queue),
            offset: Offset(request.offset),
            dead_letter: request.dead_letter,
            dry_run: request.dry_run,
        };
        self.session.skip(&request).await.map(convert::standing)
    }

    pub(crate) async fn purge_topic(
        &self,
        proto::PurgeTopicRequest { name, before_ms, dry_run }: proto::PurgeTopicRequest,
    ) -> Result<proto::PurgeTopicResponse> {
        let PurgeOutcome { purged: Purged { messages, delayed, unacked }, unfinished } =
            self.session.purge(&TopicName::new(&name)?, before_ms, dry_run).await?;
        let unfinished =
            unfinished.into_iter().map(|(group, count)| (group.to_string(), count)).collect();
        Ok(proto::PurgeTopicResponse { messages, delayed, unacked, unfinished })
    }

    pub(crate) async fn get_usage(&self, _: proto::GetUsageRequest) -> Result<proto::Usage> {
        let usage = self.session.usage().await?;
        let topics = usage.topics.into_iter().map(|it| proto::usage::Topic {
            name: it.topic.to_string(),
            stored_bytes: it.stored_bytes,
            pending_bytes: it.pending_bytes,
            held_back_bytes: it.held_back_bytes,
            messages_per_second: rounded(it.lately.rates().0),
            bytes_per_second: rounded(it.lately.rates().1),
        });
        let users = usage.users.into_iter().map(|it| proto::usage::User {
            access_key: it.user.to_string(),
            stored_bytes: it.stored_bytes,
            messages_per_second: rounded(it.lately.rates().0),
            bytes_per_second: rounded(it.lately.rates().1),
        });
        Ok(proto::Usage { topics: topics.collect(), users: users.collect() })
    }

    pub(crate) async fn list_clients(
        &self,
        proto::ListClientsRequest { max_clients }: proto::ListClientsRequest,
    ) -> Result<proto::ListClientsResponse> {
        let max = if max_clients == 0 { DEFAULT_CLIENTS } else { max_clients as usize };
        let list = self.session.clients(max).await?;
        let now_ms = self.broker.replica().cluster_time_ms();
        let clients = list.clients.into_iter().map(|it| client(it, now_ms)).collect();
        Ok(proto::ListClientsResponse {
            clients,
            total: list.total,
            silent_nodes: list.silent_nodes,
        })
    }

    pub(crate) async fn disconnect_client(
        &self,
        request: proto::DisconnectClientRequest,
    ) -> Result<proto::DisconnectClientResponse> {
        self.session.disconnect(request.id.parse()?).await?;
        Ok(proto::DisconnectClientResponse {})
    }

    pub(crate) async fn get_rights(
        &self,
        request: proto::GetRightsRequest,
    ) -> Result<proto::Rights> {
        let topic = request.topic.as_deref().map(TopicName::new).transpose()?;
        let group = request.group.as_deref().map(GroupName::new).transpose()?;
        let Rights { user, produce, consume, administer } =
            self.session.rights(topic.as_ref(), group.as_ref()).await?;
        Ok(proto::Rights { user: convert::text(user), produce, consume, administer })
    }
}

fn rounded(rate: f64) -> f64 {
    (rate * 100.0).round() / 100.0
}

fn wait(stored: &Stored, wait: Wait) -> proto::Wait {
    let kind = match wait {
        Wait::Time(handle) => Kind::Delayed(proto::wait::Delayed {
            due_ms: handle.due_ms,
            recall_handle: handle.to_string(),
        }),
        Wait::Verdict { producer_group, next_check_ms } => Kind::Half(proto::wait::Half {
            transaction_id: TransactionId(stored.locator).to_string(),
            producer_group,
            checks: stored.checks,
            next_check_ms,
        }),
    };
    proto::Wait { kind: Some(kind) }
}

fn group_trace(GroupTrace { group, standing, steps }: GroupTrace) -> proto::GroupTrace {
    let (standing, events) = (Some(convert::standing(standing)), steps.into_iter().map(event));
    proto::GroupTrace { group: group.to_string(), standing, events: events.collect() }
}

fn event(Step { action, at_ms, attempts, client, error }: Step) -> proto::group_trace::Event {
    let event = match action {
        Action::Delivered => "delivered",
        Action::Acked => "acked",
        Action::Replayed => "replayed",
        Action::Copied(..) if attempts == 0 => "replayed",
        Action::Failed | Action::Copied(..) => "failed",
        Action::Released => "released",
        Action::Dead => "dead",
        Action::Skipped => "skipped",
        Action::Committed(_) => "committed",
        Action::Passed => "filtered",
        Action::Lapsed => "expired",
        Action::Blocked => "blocked",
        Action::Jumped => "moved_past",
        Action::Rewound => "moved_back",
    };
    let (attempt, filter) = match action {
        Action::Committed(filter) => (0, filter.map(|it| it.text).unwrap_or_default()),
        _ => (attempts, String::new()),
    };
    let (member, address) = convert::client(client);
    proto::group_trace::Event {
        at_ms,
        event: event.into(),
        attempt,
        member,
        address,
        error,
        filter,
    }
}

fn client(info: ClientInfo, now_ms: u64) -> proto::list_clients_response::Client {
    proto::list_clients_response::Client {
        id: info.id.to_string(),
        node: info.id.node,
        protocol: info.introduction.protocol,
        version: info.introduction.version,
        name: convert::text(info.introduction.name),
        user: convert::text(info.user),
        address: info.address.to_string(),
        connected_at_ms: now_ms.saturating_sub(info.age_ms),
        sends_to: info.sends_to.iter().map(ToString::to_string).collect(),
        reads: info.reads.iter().map(ToString::to_string).collect(),
        requests_per_second: rounded(info.rates.requests),
        messages_sent_per_second: rounded(info.rates.messages_sent),
        bytes_sent_per_second: rounded(info.rates.bytes_sent),
        messages_received_per_second: rounded(info.rates.messages_received),
        bytes_received_per_second: rounded(info.rates.bytes_received),
    }
}
