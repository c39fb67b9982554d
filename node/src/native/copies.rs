//! What mirrors carry, from the wire's types to the broker's and back.

use std::ops::Range;

use holdfast_broker::{
    AccessKey, GroupName, Message, Mirror, Mirrors, Offset, OriginRow, Past, QueueId, Quota,
    Result, Secret, TopicName, User, UserRow, Whole,
    mirroring::{Awaits, GroupCopy, LaneRow, LeaseCopy, Progress},
};
use holdfast_proto::v1::{self as proto, awaits::What, whole_message::Origin};

use super::{convert, groups::group_change, users};

pub(super) fn awaits_out(awaits: Awaits) -> proto::Awaits {
    let what = match awaits {
        Awaits::Time(due_ms) => What::DueMs(due_ms),
        Awaits::Verdict(group) => What::ProducerGroup(group),
    };
    proto::Awaits { what: Some(what) }
}

pub(super) fn whole_out(whole: Whole) -> proto::WholeMessage {
    let Whole { mut message, queue, offset, awaits, sent_to, past } = whole;
    message.leave_its_cluster();
    let origin =
        past.origin.map(|OriginRow { queue, offset, attempts, error, returns_as_copy }| Origin {
            queue: queue.0,
            offset: offset.0,
            attempts,
            error,
            returns_as_copy,
        });
    proto::WholeMessage {
        attributes: (&message.attributes).into(),
        redeliveries: message.redeliveries,
        message: Some(convert::message(message)),
        queue: queue.0,
        offset,
        stored_at_ms: past.stored_ms,
        key: past.key,
        awaits: awaits.map(awaits_out),
        sent_to: sent_to.map(|it| it.to_string()),
        origin,
    }
}

pub(super) fn whole_in(whole: proto::WholeMessage) -> Result<Whole> {
    let proto::Message { id, body, tag, keys, properties, order_key, priority } =
        whole.message.unwrap_or_default();
    let (attributes, redeliveries) = (whole.attributes.into(), whole.redeliveries);
    let message = Message { id, body, tag, keys, properties, order_key, attributes, redeliveries };
    let origin =
        whole.origin.map(|Origin { queue, offset, attempts, error, returns_as_copy }| OriginRow {
            queue: QueueId(queue),
            offset: Offset(offset),
            attempts,
            error,
            returns_as_copy,
        });
    Ok(Whole {
        message: message.with_priority(priority),
        queue: QueueId(whole.queue),
        offset: whole.offset,
        awaits: whole.awaits.and_then(|it| it.what).map(|what| match what {
            What::DueMs(due_ms) => Awaits::Time(due_ms),
            What::ProducerGroup(group) => Awaits::Verdict(group),
        }),
        sent_to: whole.sent_to.as_deref().map(TopicName::new).transpose()?,
        past: Past { stored_ms: whole.stored_at_ms, key: whole.key, origin },
    })
}

fn spans(ranges: Vec<Range<u64>>) -> Vec<proto::Span> {
    ranges.into_iter().map(|Range { start, end }| proto::Span { start, end }).collect()
}

pub(super) fn lanes_out(lanes: Vec<LaneRow>) -> proto::Lanes {
    let lane = |LaneRow { name, queue, group, start, next, same_until, gaps, mark }| {
        let (group, gaps) = (group.map(|it: GroupName| it.to_string()), spans(gaps));
        proto::Lane { name, group, start, queue: queue.0, next, same_until, gaps, mark }
    };
    proto::Lanes { lanes: lanes.into_iter().map(lane).collect() }
}

pub(super) fn lane_in(proto::Lane { name, group, start, .. }: proto::Lane) -> Result<LaneRow> {
    Ok(LaneRow {
        name,
        group: group.as_deref().map(GroupName::new).transpose()?,
        start,
        ..LaneRow::default()
    })
}

pub(super) fn leases_out(leases: Vec<LeaseCopy>) -> Vec<proto::LeaseCopy> {
    let lease = |LeaseCopy {
                     queue,
                     offset,
                     is_stray: stray,
                     key,
                     order_key: order_key_hash,
                     attempts,
                     visible_ms,
                 }| {
        proto::LeaseCopy {
            queue: queue.0,
            offset,
            stray,
            key,
            order_key_hash,
            attempts,
            visible_ms,
        }
    };
    leases.into_iter().map(lease).collect()
}

pub(super) fn leases_in(leases: Vec<proto::LeaseCopy>) -> Vec<LeaseCopy> {
    let lease = |proto::LeaseCopy {
                     queue,
                     offset,
                     stray: is_stray,
                     key,
                     order_key_hash,
                     attempts,
                     visible_ms,
                 }| {
        // Each delivery adds one.
        let attempts = attempts.min(u32::MAX / 2);
        LeaseCopy {
            queue: QueueId(queue),
            offset,
            is_stray,
            key,
            order_key: order_key_hash,
            attempts,
            visible_ms,
        }
    };
    leases.into_iter().map(lease).collect()
}

pub(super) fn group_out(
    GroupCopy { group, change, leased_topics, topics, taken_letters, .. }: GroupCopy,
) -> proto::GroupCopy {
    let settings = proto::PutGroupRequest {
        name: group.to_string(),
        fifo: change.fifo,
        max_attempts: change.max_attempts,
        retry_delays_ms: change.retry_delays_ms.unwrap_or_default(),
        max_rate: change.max_rate,
        paused: change.paused,
        ..Default::default()
    };
    let topics = topics.into_iter().map(|Progress { topic, offsets, leases }| proto::Progress {
        topic: topic.to_string(),
        offsets,
        leases: leases_out(leases),
    });
    proto::GroupCopy {
        settings: Some(settings),
        leased_topics: leased_topics.iter().map(ToString::to_string).collect(),
        topics: topics.collect(),
        taken_letters: spans(taken_letters),
    }
}

pub(super) fn group_in(copy: proto::GroupCopy, only_enters: bool) -> Result<GroupCopy> {
    let (group, change) = group_change(copy.settings.unwrap_or_default())?;
    let topics = copy.topics.into_iter().map(|proto::Progress { topic, offsets, leases }| {
        Ok(Progress { topic: TopicName::new(&topic)?, offsets, leases: leases_in(leases) })
    });
    Ok(GroupCopy {
        group,
        change,
        leased_topics: copy
            .leased_topics
            .iter()
            .map(|it| TopicName::new(it))
            .collect::<Result<_>>()?,
        topics: topics.collect::<Result<_>>()?,
        taken_letters: copy.taken_letters.into_iter().map(|span| span.start..span.end).collect(),
        only_enters,
    })
}

pub(super) fn user_out((access_key, row): (AccessKey, UserRow)) -> proto::UserCopy {
    let UserRow { secret, grants, previous, quota, .. } = row;
    let (old_secret, old_secret_until_ms) =
        previous.map(|(it, ms)| (it.expose().to_owned(), ms)).unzip();
    let user =
        users::user(User { access_key, grants, quota, stored_bytes: 0, old_secret_until_ms });
    proto::UserCopy {
        user: Some(user),
        secret: secret.expose().into(),
        old_secret: old_secret.unwrap_or_default(),
    }
}

pub(super) fn user_in(
    proto::UserCopy { user, secret, old_secret }: proto::UserCopy,
) -> Result<(AccessKey, UserRow)> {
    let user = user.unwrap_or_default();
    let proto::Quota { messages_per_second, bytes_per_second, stored_bytes, connections } =
        user.quota.unwrap_or_default();
    let row = UserRow {
        secret: Secret::new(secret),
        grants: user.grants.into_iter().map(users::grant).collect::<Result<_>>()?,
        previous: user.old_secret_until_ms.map(|until_ms| (Secret::new(old_secret), until_ms)),
        quota: Quota { messages_per_second, bytes_per_second, stored_bytes, connections },
        source: 0,
    };
    Ok((AccessKey::new(&user.access_key)?, row))
}

pub(super) fn mirrors_out(Mirrors { as_of_ms, now_ms, sources }: Mirrors) -> proto::Mirrors {
    let status = |(source, mirror): (String, Mirror)| {
        let (lag_ms, finished) =
            (mirror.lag_ms(now_ms).filter(|_| !mirror.is_copying()), mirror.is_finished(now_ms));
        let Mirror { report, topics, groups, .. } = mirror;
        let topics = topics.into_iter().map(|(topic, it)| proto::MirroredTopic {
            topic: topic.to_string(),
            remaining: it.remaining,
            complete_ms: it.complete_ms,
            promoted_ms: it.promoted_ms,
            late: it.late,
            last_late_ms: it.last_late_ms,
            lost: it.lost,
        });
        let groups = groups.into_iter().map(|(group, arrived_ms)| proto::MirroredGroup {
            group: group.to_string(),
            arrived_ms,
        });
        proto::MirrorStatus {
            source,
            address: report.address,
            reported_ms: Some(report.reported_ms).filter(|ms| *ms > 0),
            needs: report.needs,
            problems: report.problems,
            lag_ms,
            finished,
            topics: topics.collect(),
            groups: groups.collect(),
        }
    };
    proto::Mirrors { mirrors: sources.into_iter().map(status).collect(), as_of_ms, now_ms }
}
