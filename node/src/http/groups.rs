//! Groups, their offsets and their members.

use holdfast_broker::Code;
use holdfast_proto::v1 as proto;
use serde::Deserialize;
use serde_json::json;

use super::{
    Reply, done,
    extract::{Body, Path},
    failure::invalid,
    reply,
    values::{Place, filter},
};
use crate::{json, native::Native};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    fifo: Option<bool>,
    max_attempts: Option<u32>,
    retry_delays_ms: Option<Vec<u64>>,
    max_rate: Option<u64>,
    #[serde(default)]
    create_only: bool,
}

pub(super) async fn put(
    api: Native,
    Path(name): Path<String>,
    Body(body): Body<Settings>,
) -> Reply {
    let Settings { fifo, max_attempts, retry_delays_ms, max_rate, create_only } = body;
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
        must_exist: false,
    };
    reply(json::Group::from(api.put_group(request).await?))
}

pub(super) async fn info(api: Native, Path(name): Path<String>) -> Reply {
    reply(json::GroupInfo::from(api.get_group(proto::GetGroupRequest { name }).await?))
}

pub(super) async fn list(api: Native) -> Reply {
    super::list::<json::GroupInfo>(
        "groups",
        api.list_groups(proto::ListGroupsRequest {}).await?.groups,
    )
}

pub(super) async fn delete(api: Native, Path(name): Path<String>) -> Reply {
    done(api.delete_group(proto::DeleteGroupRequest { name }).await?)
}

type OffsetPath = Path<(String, String, u32)>;

pub(super) async fn offset(api: Native, Path((group, topic, queue)): OffsetPath) -> Reply {
    let stored =
        api.get_offset(proto::GetOffsetRequest { group, topic, queue, start: None }).await?.offset;
    let offset = stored
        .ok_or_else(|| Code::NotFound.because("the group has stored no offset for this queue"))?;
    reply(json!({"offset": offset}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Commit {
    offset: u64,
    generation: Option<u64>,
}

pub(super) async fn commit(
    api: Native,
    Path((group, topic, queue)): OffsetPath,
    Body(body): Body<Commit>,
) -> Reply {
    let Commit { offset, generation } = body;
    api.commit_offset(proto::CommitOffsetRequest { group, topic, queue, offset, generation })
        .await?;
    reply(json!({"offset": offset}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Seek {
    topic: String,
    queue: Option<u32>,
    to: Place,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    strict: bool,
}

pub(super) async fn seek(api: Native, Path(group): Path<String>, Body(body): Body<Seek>) -> Reply {
    let Seek { topic, queue, to, dry_run, strict } = body;
    let request =
        proto::SeekRequest { group, topic, queue, position: Some(to.position()?), dry_run, strict };
    reply(json::Sought::from(api.seek(request).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Heartbeat {
    member: String,
    topic: String,
    tag: Option<String>,
    sql: Option<String>,
    known_version: Option<u64>,
}

pub(super) async fn heartbeat(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Heartbeat>,
) -> Reply {
    let Heartbeat { member, topic, tag, sql, known_version } = body;
    let request =
        proto::HeartbeatRequest { group, member, topic, filter: filter(tag, sql)?, known_version };
    let proto::HeartbeatResponse { version, queues } = api.heartbeat(request).await?;
    let queues = queues
        .iter()
        .map(|assigned| json!({"queue": assigned.queue, "generation": assigned.generation}));
    reply(json!({"version": version, "queues": queues.collect::<Vec<_>>()}))
}

#[derive(Deserialize)]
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lock {
    member: String,
    topic: String,
    queues: Vec<u32>,
    duration_ms: u64,
}

pub(super) async fn lock(api: Native, Path(group): Path<String>, Body(body): Body<Lock>) -> Reply {
    let Lock { member, topic, queues, duration_ms } = body;
    let locks = api
        .lock_queues(proto::LockQueuesRequest { group, member, topic, queues, duration_ms })
        .await?;
    reply(json!({"locked": locks.locked}))
}

#[derive(Deserialize)]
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
