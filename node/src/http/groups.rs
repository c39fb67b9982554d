//! Groups, their offsets and their members.

use holdfast_broker::Code;
use holdfast_proto::v1 as proto;
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Reply, done,
    extract::{Body, Path},
    failure::invalid,
    reply,
    values::{Offset, Place, filter},
};
use crate::{json, native::Native};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    fifo: Option<bool>,
    max_attempts: Option<u32>,
    /// The last one repeats.
    retry_delays_ms: Option<Vec<u64>>,
    /// Messages delivered in a second. 0: no limit.
    max_rate: Option<u64>,
    /// Its pulls and receives wait, as if there were no messages.
    paused: Option<bool>,
    /// Fail rather than change a group that exists.
    #[serde(default)]
    create_only: bool,
}

/// `PUT` creates the group if need be, and `PATCH` does not.
pub(super) async fn put(
    api: Native,
    method: Method,
    Path(name): Path<String>,
    Body(body): Body<Settings>,
) -> Reply<json::Group> {
    let Settings { fifo, max_attempts, retry_delays_ms, max_rate, paused, create_only } = body;
    if retry_delays_ms.as_ref().is_some_and(Vec::is_empty) {
        return Err(invalid("retry_delays_ms needs at least one delay"));
    }
    let request = proto::PutGroupRequest {
        name,
        fifo,
        max_attempts,
        retry_delays_ms: retry_delays_ms.unwrap_or_default(),
        max_rate,
        create_only,
        paused,
        must_exist: method == Method::PATCH,
    };
    reply(api.put_group(request).await?)
}

pub(super) async fn info(api: Native, Path(name): Path<String>) -> Reply<json::GroupInfo> {
    reply(api.get_group(proto::GetGroupRequest { name, partial: false }).await?)
}

pub(super) async fn list(api: Native) -> Reply<json::Groups> {
    reply(api.list_groups(proto::ListGroupsRequest {}).await?.groups)
}

pub(super) async fn delete(api: Native, Path(name): Path<String>) -> Reply {
    done(api.delete_group(proto::DeleteGroupRequest { name }).await?)
}

type OffsetPath = Path<(String, String, u32)>;

pub(super) async fn offset(api: Native, Path((group, topic, queue)): OffsetPath) -> Reply<Offset> {
    let stored =
        api.get_offset(proto::GetOffsetRequest { group, topic, queue, start: None }).await?.offset;
    let offset = stored
        .ok_or_else(|| Code::NotFound.because("the group has stored no offset for this queue"))?;
    reply(Offset { offset })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Commit {
    offset: u64,
    /// From the member's assignment. Absent: the last write wins.
    generation: Option<u64>,
}

pub(super) async fn commit(
    api: Native,
    Path((group, topic, queue)): OffsetPath,
    Body(body): Body<Commit>,
) -> Reply<Offset> {
    let Commit { offset, generation } = body;
    api.commit_offset(proto::CommitOffsetRequest { group, topic, queue, offset, generation })
        .await?;
    reply(Offset { offset })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Seek {
    topic: String,
    /// Absent: every queue.
    queue: Option<u32>,
    to: Place,
    #[serde(default)]
    dry_run: bool,
    /// Refuse a group that does not exist, and an offset that a queue does not have.
    #[serde(default)]
    strict: bool,
}

pub(super) async fn seek(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Seek>,
) -> Reply<json::Sought> {
    let Seek { topic, queue, to, dry_run, strict } = body;
    let request =
        proto::SeekRequest { group, topic, queue, position: Some(to.position()?), dry_run, strict };
    reply(api.seek(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Heartbeat {
    member: String,
    topic: String,
    /// Tags joined by `||`, or `*`.
    tag: Option<String>,
    /// SQL92 over properties. Not together with `tag`.
    sql: Option<String>,
    /// While this is still current, the call is held for up to 1 s.
    known_version: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Assignment {
    version: u64,
    queues: Vec<Assigned>,
}

#[derive(Serialize, JsonSchema)]
struct Assigned {
    queue: u32,
    generation: u64,
}

pub(super) async fn heartbeat(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Heartbeat>,
) -> Reply<Assignment> {
    let Heartbeat { member, topic, tag, sql, known_version } = body;
    let request =
        proto::HeartbeatRequest { group, member, topic, filter: filter(tag, sql)?, known_version };
    let proto::HeartbeatResponse { version, queues } = api.heartbeat(request).await?;
    let queues = queues.iter().map(|it| Assigned { queue: it.queue, generation: it.generation });
    reply(Assignment { version, queues: queues.collect() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Leave {
    member: String,
}

pub(super) async fn leave(
    api: Native,
    Path(group): Path<String>,
    Body(Leave { member }): Body<Leave>,
) -> Reply {
    done(api.leave(proto::LeaveRequest { group, member }).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Lock {
    member: String,
    topic: String,
    queues: Vec<u32>,
    duration_ms: u64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Locked {
    locked: Vec<u32>,
}

pub(super) async fn lock(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Lock>,
) -> Reply<Locked> {
    let Lock { member, topic, queues, duration_ms } = body;
    let locks = api
        .lock_queues(proto::LockQueuesRequest { group, member, topic, queues, duration_ms })
        .await?;
    reply(Locked { locked: locks.locked })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Unlock {
    member: String,
    topic: String,
    queues: Vec<u32>,
}

pub(super) async fn unlock(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Unlock>,
) -> Reply {
    let Unlock { member, topic, queues } = body;
    done(api.unlock_queues(proto::UnlockQueuesRequest { group, member, topic, queues }).await?)
}
