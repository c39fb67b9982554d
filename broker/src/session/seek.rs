//! Moving a group to another place in a topic.

use std::ops::Bound;

use holdfast_model::{
    Code, GroupName, LedgerId, Move, Need, Position, QueueId, Result, Sought, TopicName,
};
use holdfast_queue::{
    command::{Command, Consumption, expect_reply},
    tables::{Blocked, Leases, TopicRow},
    view::View,
};
use holdfast_storage::{Read, Store, Table};

use super::Session;

const PAGE_ROWS: usize = 4096;

/// See [`Session::seek`].
#[derive(Clone, Debug)]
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

impl Session {
    /// What [`seek`](Self::seek) would do.
    pub async fn plan_seek(&self, request: &SeekRequest) -> Result<Sought> {
        let (topic, moves) = self.moves(request).await?;
        let ledger = {
            let view = self.broker.view();
            let id = view.subscription(&request.group, topic.id).map(|row| row.ledger);
            id.and_then(|id| view.ledgers.get(&id).map(|row| (id, row.open + row.blocked)))
        };
        let forgotten = match (ledger, request.queue) {
            (None, _) => 0,
            (Some((_, unacked)), None) => unacked,
            (Some((ledger, _)), Some(queue)) => {
                self.broker.on_disk(move |store| unacked_in(store, ledger, queue)).await?
            }
        };
        Ok(Sought { moves, forgotten })
    }

    /// Moves a group in one queue or in all. Running consumers follow.
    pub async fn seek(&self, request: &SeekRequest) -> Result<Sought> {
        let (_, moves) = self.moves(request).await?;
        let seek = Command::Seek {
            of: Consumption::new(&request.group, &request.topic),
            targets: moves.iter().map(|planned| (planned.queue, planned.after)).collect(),
            every_queue: request.queue.is_none(),
        };
        Ok(expect_reply!(self.submit(self.audited(seek)).await?, Sought))
    }

    async fn moves(&self, request: &SeekRequest) -> Result<(TopicRow, Vec<Move>)> {
        let SeekRequest { group, topic: name, queue: only, position, strict } = request;
        let queues =
            |topic: TopicRow| topic.queue_ids().filter(|it| only.is_none_or(|only| only == *it));
        let topic = self
            .current(|view| {
                self.permit(view, Need::ADMINISTER.on(name).within(group))?;
                let topic = view.topic_with_queue(name, only.unwrap_or_default())?;
                if *strict {
                    view.group(group)?;
                    queues(topic)
                        .try_for_each(|queue| check_offset(view, topic, queue, *position))?;
                }
                Ok(topic)
            })
            .await?;
        let mut moves = Vec::new();
        for queue in queues(topic) {
            let before = self.broker.view().offset(group, topic.id, queue).map(|row| row.offset);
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

fn unacked_in(store: &Store, ledger: LedgerId, queue: QueueId) -> holdfast_storage::Result<u64> {
    let leases =
        count::<Leases>(store, (ledger, 0), (ledger, u64::MAX), |it| it.message.queue == queue);
    let last = (ledger, u64::MAX, u64::MAX);
    Ok(leases? + count::<Blocked>(store, (ledger, 0, 0), last, |it| it.message.queue == queue)?)
}

fn count<T: Table<Key: Copy>>(
    store: &Store,
    first: T::Key,
    last: T::Key,
    counts: impl Fn(&T::Value) -> bool,
) -> holdfast_storage::Result<u64> {
    let (mut from, mut total) = (Bound::Included(first), 0);
    loop {
        let page = store.read().scan::<T>((from, Bound::Included(last)), PAGE_ROWS)?;
        let Some((end, _)) = page.last() else { return Ok(total) };
        from = Bound::Excluded(*end);
        total += page.iter().filter(|(_, row)| counts(row)).count() as u64;
    }
}
