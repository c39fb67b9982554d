//! Keeps the audit trail. Apply writes an event in the same step as the change, so neither is without the other.

use std::ops::Range;

use holdfast_meta::Decree;
use holdfast_model::{
    AccessKey, GroupName, Move, Offset, Purged, Sought, TopicName, UserId, abridged, limits,
};
use holdfast_storage::{Read, Result};
use serde_json::{Value, json};

use super::{Applied, Apply};
use crate::{
    Actor, AuditEvent, Change,
    command::{Command, Mirroring, Purge, Reply, Skip, UserChange},
    crossing::Destination,
    tables::{Audit, AuditByUser, Crossing, Groups, Plans, Topics, Users},
};

/// What a command may change.
enum Subject {
    Topic(TopicName),
    Group(GroupName),
    Offsets(GroupName, TopicName),
    /// With the offsets that were asked for.
    Letters(GroupName, &'static str, Value),
    Purge(TopicName, Option<u64>),
    User(AccessKey, &'static str),
    Plan,
    /// One that the command describes in full.
    Outside(Change),
}

impl Subject {
    fn of(command: &Command, entry_topic: Option<&TopicName>) -> Option<Self> {
        Some(match command.bare() {
            Command::Send(_) => Self::Topic(entry_topic?.clone()),
            Command::PutTopic { topic, .. } | Command::DeleteTopic { topic } => {
                Self::Topic(topic.clone())
            }
            Command::PutGroup { group, .. } | Command::DeleteGroup { group } => {
                Self::Group(group.clone())
            }
            Command::Seek { of, .. } => Self::Offsets(of.group.clone(), of.topic.clone()),
            Command::Replay { group, letters } => {
                let offsets = letters.iter().map(|(offset, _)| *offset..offset.plus(1));
                Self::Letters(group.clone(), "group.replay", spelt_out(offsets))
            }
            Command::DropLetters { group, offsets } => {
                Self::Letters(group.clone(), "group.drop", spelt_out(offsets.iter().cloned()))
            }
            Command::Skip(Skip { of, queue, offset, dead_letter, .. }) => {
                let new = json!({"topic": of.topic, "queue": queue, "offset": offset, "dead_letter": dead_letter});
                Self::Outside(Change::new("group.skip", &of.group, &Value::Null, &new))
            }
            Command::Purge(Purge { topic, before, .. }) => {
                Self::Purge(topic.clone(), before.as_ref().map(|(time_ms, _)| *time_ms))
            }
            Command::ChangeUser { user, change } => Self::User(user.clone(), action_of(change)),
            Command::Mirror(_, Mirroring::Start(start)) => Self::Topic(start.topic.clone()),
            Command::Mirror(source, Mirroring::FollowUsers(users)) => {
                let new = json!({"users": users.len()});
                Self::Outside(Change::new("user.mirror", source, &Value::Null, &new))
            }
            Command::Promote { topic } => {
                Self::Outside(Change::new("topic.promote", topic, &Value::Null, &Value::Null))
            }
            Command::Govern(Decree::Amend { .. }) => Self::Plan,
            Command::Note(change) => Self::Outside(change.clone()),
            _ => return None,
        })
    }

    /// `None` if nothing changed.
    fn change(self, old: &Value, new: &Value, reply: &Reply) -> Option<Change> {
        let verb = if old.is_null() {
            "create"
        } else if new.is_null() {
            "delete"
        } else {
            "update"
        };
        match (self, reply) {
            (Self::Outside(change), _) => Some(change),
            (Self::Offsets(group, topic), Reply::Sought(Sought { moves, forgotten, .. })) => {
                let offsets = |side: fn(&Move) -> Value| -> Value {
                    moves.iter().map(|it| (it.queue.0.to_string(), side(it))).collect()
                };
                let old = json!({"topic": topic, "offsets": offsets(|it| json!(it.before))});
                let new = json!({"topic": topic, "offsets": offsets(|it| json!(it.after)), "forgotten": forgotten});
                Some(Change::new("group.seek", group, &old, &new))
            }
            (Self::Purge(topic, before_ms), Reply::Purged(purged)) => {
                let new = json!({"before_ms": before_ms, "deleted": purged});
                (*purged != Purged::default())
                    .then(|| Change::new("topic.purge", topic, &Value::Null, &new))
            }
            // These two change a secret, which the values do not show.
            (Self::User(user, action @ ("user.rotate" | "user.recover")), _) => {
                Some(Change::new(action, user, old, new))
            }
            _ if old == new => None,
            (Self::Topic(topic), _) => Some(Change::new(&format!("topic.{verb}"), topic, old, new)),
            (Self::Group(group), _) => {
                let verb = match (old["paused"].as_bool(), new["paused"].as_bool()) {
                    (Some(false), Some(true)) => "pause",
                    (Some(true), Some(false)) => "resume",
                    _ => verb,
                };
                Some(Change::new(&format!("group.{verb}"), group, old, new))
            }
            (Self::Letters(group, action, offsets), _) => {
                let new = json!({"dead_letters": new["dead_letters"], "offsets": offsets});
                Some(Change::new(action, group, old, &new))
            }
            (Self::User(user, action), _) => Some(Change::new(action, user, old, new)),
            (Self::Plan, _) => Some(Change::new("cluster.update", "", old, new)),
            (Self::Offsets(..) | Self::Purge(..), _) => None,
        }
    }
}

/// Such as `0-4, 7`.
fn spelt_out(offsets: impl Iterator<Item = Range<Offset>>) -> Value {
    let mut merged = Vec::<Range<Offset>>::new();
    for range in offsets.filter(|range| !range.is_empty()) {
        match merged.last_mut().filter(|last| last.end == range.start) {
            Some(last) => last.end = range.end,
            None => merged.push(range),
        }
    }
    let spell = |range: &Range<Offset>| match (range.start.0, range.end.0 - 1) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    json!(abridged(&merged.iter().map(spell).collect::<Vec<_>>().join(", "), limits::REMARK_BYTES))
}

fn action_of(change: &UserChange) -> &'static str {
    match change {
        UserChange::Create { .. } | UserChange::Found(_) => "user.create",
        UserChange::Revoke(_) => "user.revoke",
        UserChange::Regrant { new, .. } if new.is_empty() => "user.revoke",
        UserChange::Grant(_) | UserChange::Regrant { .. } => "user.grant",
        UserChange::Delete => "user.delete",
        UserChange::Rotate { .. } => "user.rotate",
        UserChange::Quota(_) => "user.quota",
        UserChange::Recover(_) => "user.recover",
    }
}

fn id_of(actor: &Actor) -> UserId {
    actor.user.as_ref().map(|user| UserId::of(user.as_str())).unwrap_or_default()
}

impl Apply<'_, '_> {
    pub(super) fn audited(
        &mut self,
        actor: Actor,
        command: Command,
        index: u64,
        entry_topic: Option<&TopicName>,
    ) -> Applied {
        let Some(subject) = Subject::of(&command, entry_topic) else {
            return self.dispatch(index, entry_topic, command);
        };
        let old = self.values(&subject)?;
        let reply = self.dispatch(index, entry_topic, command)?;
        let new = self.values(&subject)?;
        if let Some(change) = subject.change(&old, &new, &reply) {
            self.record(actor, change)?;
        }
        Ok(reply)
    }

    fn values(&self, subject: &Subject) -> Result<Value> {
        Ok(json!(match subject {
            Subject::Topic(name) => self.settings_of(name)?.map(|topic| { json!({
                    "queues": topic.queues,
                    "retention_ms": topic.retention_ms,
                    "retention_default": topic.has_default_retention(),
                    "retention_bytes": topic.retention_bytes,
                    "dedup_window_ms": topic.dedup_window_ms,
                    "dedup_classic": topic.dedup_classic,
                    "read_queues": topic.layout().read_queues,
                    "write_queues": topic.layout().write_queues,
                    "permission": topic.permission.to_string(),
                    "priorities": topic.priorities,
                })
            }),
            Subject::Group(name) => self.txn.get::<Groups>(name)?.map(|settings| json!(settings)),
            Subject::Letters(group, ..) => match self.txn.get::<Topics>(&group.dead_letter_topic())? {
                Some(topic) => Some(json!({"dead_letters": self.waiting_letters(topic.id)?.count()})),
                None => None,
            },
            Subject::User(name, _) => self.txn.get::<Users>(name)?.map(|user| {
                let grants = user.grants.iter().map(|it| {
                    json!({"right": format!("{:?}", it.right).to_lowercase(), "topics": it.topics, "groups": it.groups})
                });
                let until_ms = user.previous.map(|(_, until_ms)| until_ms);
                json!({"grants": grants.collect::<Value>(), "quota": user.quota, "old_secret_until_ms": until_ms})
            }),
            Subject::Plan => Some(match self.txn.get::<Plans>(&())? {
                Some(plan) => json!({"shards": plan.shards, "replicas": plan.replicas}),
                None => json!({"shards": 1, "replicas": null}),
            }),
            Subject::Offsets(..) | Subject::Purge(..) | Subject::Outside(_) => None,
        }))
    }

    pub(super) fn record(&mut self, actor: Actor, change: Change) -> Result<()> {
        if self.totals.is_shard {
            return self.depart(Destination::AuditTrail, &Crossing::Event(actor, change));
        }
        let (user, number) = (id_of(&actor), self.totals.last_event + 1);
        (self.totals.last_event, self.totals.events) = (number, self.totals.events + 1);
        self.usage(user)?.events += 1;
        self.txn.put::<Audit>(&number, &AuditEvent { number, at_ms: self.now_ms, actor, change });
        self.txn.put::<AuditByUser>(&(user, number), &());
        let oldest = if self.usage(user)?.events > limits::AUDIT_EVENTS_OF_USER {
            self.txn.scan_prefix::<AuditByUser>(&user, 1)?.pop().map(|(key, ())| key)
        } else if self.totals.events > limits::AUDIT_EVENTS {
            self.txn
                .scan::<Audit>(.., 1)?
                .pop()
                .map(|(number, event)| (id_of(&event.actor), number))
        } else {
            None
        };
        if let Some(key @ (user, number)) = oldest {
            self.txn.delete::<Audit>(&number);
            self.txn.delete::<AuditByUser>(&key);
            self.usage(user)?.events -= 1;
            self.totals.events -= 1;
        }
        Ok(())
    }
}
