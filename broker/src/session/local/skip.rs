//! Having a group give up one message.

use holdfast_model::{Code, GroupName, Message, Need, Offset, QueueId, Result, TopicName};
use holdfast_queue::{
    command::{Command, Consumption, Skip, Whereabouts},
    trace::{Facts, Standing, State},
    view::View,
};
use serde::{Deserialize, Serialize};

use super::Local;

/// See [`Session::skip`](crate::Session::skip).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the rest says which message")]
pub struct SkipRequest {
    pub group: GroupName,
    pub topic: TopicName,
    pub queue: QueueId,
    pub offset: Offset,
    /// Keep it among the group's dead letters.
    pub dead_letter: bool,
    /// Only check that it can be done.
    pub dry_run: bool,
}

impl Local<'_> {
    pub(crate) async fn skip(&self, request: &SkipRequest) -> Result<Standing> {
        let SkipRequest { group, topic, queue, offset, dead_letter, dry_run } = request.clone();
        let (id, end, next) = self
            .current(|view: &View| {
                self.permit(Need::ADMINISTER.on(&topic).within(&group))?;
                let id = view.topic_with_queue(&topic, queue)?.id;
                self.metadata().group(&group)?;
                view.subscription(&group, id).ok_or_else(|| {
                    Code::NotFound.because(format_args!("group {group} does not consume {topic}"))
                })?;
                let (row, place) = (view.queue(id, queue), view.offset(&group, id, queue));
                Ok((id, row.max, place.unwrap_or_default().offset.max(row.min)))
            })
            .await?;
        if offset >= end {
            let fault = format!("queue {} has no offset {}", queue.0, offset.0);
            return Err(Code::NotFound.because(fault));
        }
        let facts = self.facts(&group, id, vec![(queue, offset)]).await?.remove(0);
        let now_ms = self.shard.now_ms(&self.shard.view());
        let standing = facts.standing(&Message::default(), &[], now_ms);
        let found = whereabouts(request, &facts, standing.state, next)?;
        if matches!(found, Whereabouts::Copy(copy, _) if self.metadata().home(copy.locator.shard()) != self.shard.id)
        {
            let fault = format!(
                "its retry waits on another shard, so skip that in topic {} once it is due",
                group.retry_topic()
            );
            return Err(Code::Conflict.because(fault));
        }
        if !dry_run {
            let returns_as_copy = match found {
                Whereabouts::Copy(..) => true,
                Whereabouts::Next => {
                    let view = self.shard.view();
                    view.pulls_classically(&self.metadata(), &group, &topic, id)
                }
                Whereabouts::Leased(_) | Whereabouts::Blocked(_) => false,
            };
            let of = Consumption { group, topic };
            let skip =
                Command::Skip(Skip { of, queue, offset, found, dead_letter, returns_as_copy });
            self.submit_and_deliver(self.audited(self.traced(skip))).await?;
        }
        Ok(standing)
    }
}

/// `next` is the first offset that the group has not passed.
fn whereabouts(
    request: &SkipRequest,
    facts: &Facts,
    state: State,
    next: Offset,
) -> Result<Whereabouts> {
    let SkipRequest { group, offset, .. } = request;
    let fault = match (facts.whereabouts, facts.queued_copy) {
        (Some(found), _) => return Ok(found),
        (None, Some((queue, offset))) => format!(
            "its retry is due, so skip that: offset {} of queue {} in topic {}",
            offset.0,
            queue.0,
            group.retry_topic()
        ),
        _ if *offset == next => return Ok(Whereabouts::Next),
        _ if *offset > next => format!(
            "group {group} is still at offset {} of that queue, and can skip only that, or what it has taken",
            next.0
        ),
        _ if state == State::Dead => format!("it is a dead letter of group {group} already"),
        _ => format!("group {group} is past that message already"),
    };
    Err(Code::Conflict.because(fault))
}
