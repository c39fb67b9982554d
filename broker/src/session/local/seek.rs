//! Moving a group to another place in a topic.

use holdfast_model::{Code, GroupName, Move, Need, Position, QueueId, Result, Sought, TopicName};
use holdfast_queue::{
    command::{Command, Consumption, expect_reply},
    tables::TopicRow,
    unacked::Moving,
    view::View,
};
use serde::{Deserialize, Serialize};

use super::Local;

/// See [`Session::seek`](crate::Session::seek).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeekRequest {
    /// The group.
    pub group: GroupName,
    /// The topic.
    pub topic: TopicName,
    /// `None`: every queue.
    pub queue: Option<QueueId>,
    /// Where to.
    pub position: Position,
    /// Refuses a group that does not exist, and an offset that a queue does not have. Otherwise the group is
    /// created, and the nearest offset is taken.
    pub strict: bool,
}

impl Local<'_> {
    pub(crate) async fn plan_seek(&self, request: &SeekRequest) -> Result<Sought> {
        let (topic, moves) = self.moves(request).await?;
        let (ledger, moving) = {
            let view = self.shard.view();
            let queues = moves.iter().map(|it| (it.queue, view.queue(topic.id, it.queue)));
            let moving = Moving { queues: queues.collect(), every_queue: request.queue.is_none() };
            (view.subscription(&request.group, topic.id).map(|row| row.ledger), moving)
        };
        let (forgotten, kept) = match ledger {
            Some(id) => self.shard.on_disk(move |store| moving.count(&store.read(), id)).await?,
            None => (0, 0),
        };
        Ok(Sought { moves, forgotten, kept })
    }

    pub(crate) async fn seek(&self, request: &SeekRequest) -> Result<Sought> {
        let (_, moves) = self.moves(request).await?;
        let seek = Command::Seek {
            of: Consumption::new(&request.group, &request.topic),
            targets: moves.iter().map(|planned| (planned.queue, planned.after)).collect(),
            every_queue: request.queue.is_none(),
        };
        Ok(expect_reply!(self.submit_and_deliver(self.audited(self.traced(seek))).await?, Sought))
    }

    async fn moves(&self, request: &SeekRequest) -> Result<(TopicRow, Vec<Move>)> {
        let SeekRequest { group, topic: name, queue: only, position, strict } = request;
        let queues = |topic: TopicRow| {
            topic
                .queue_ids()
                .filter(move |it| topic.part.has(*it) && only.is_none_or(|only| only == *it))
        };
        let topic = self
            .current(|view| {
                self.permit(Need::ADMINISTER.on(name).within(group))?;
                let topic = view.topic_with_queue(name, only.unwrap_or_default())?;
                if *strict {
                    self.metadata().group(group)?;
                    queues(topic)
                        .try_for_each(|queue| check_offset(view, topic, queue, *position))?;
                }
                Ok(topic)
            })
            .await?;
        let mut moves = Vec::new();
        for queue in queues(topic) {
            let before = self.shard.view().offset(group, topic.id, queue).map(|row| row.offset);
            moves.push(Move {
                queue,
                before,
                after: self.resolve(topic.id, queue, *position).await?,
            });
        }
        Ok((topic, moves))
    }
}

fn check_offset(view: &View, topic: TopicRow, queue: QueueId, position: Position) -> Result<()> {
    let row = view.queue(topic.id, queue);
    match position {
        Position::Offset(offset) if !(row.min..=row.max).contains(&offset) => {
            Err(Code::InvalidArgument.because(format_args!(
                "queue {} has no offset {}: it goes from {} to {}",
                queue.0, offset.0, row.min.0, row.max.0
            )))
        }
        _ => Ok(()),
    }
}
