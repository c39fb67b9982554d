//! Copies the messages of lanes, up to where a survey saw them end.

use std::ops::Range;

use anyhow::{Result, ensure};
use futures::future::{OptionFuture, join};
use holdfast_client::proto::{Lane, WholeMessage};
use prost::Message as _;
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    source::Source,
    survey::{SourceLane, Stretch},
    writes::{BATCH_BYTES, Writer, mark},
};

/// What the copying of one round goes by.
pub(crate) struct Copier<'a> {
    pub(crate) source: &'a Source,
    pub(crate) writer: &'a Writer,
    pub(crate) skips_lost: bool,
    /// From then on a lane stops after its next request, so that groups and the report get their turn.
    pub(crate) deadline: Instant,
    /// For the lanes that have messages in hand.
    pub(crate) turns: Semaphore,
}

/// A lane of the copy, with its number and its source.
pub(crate) struct Pair<'a> {
    pub(crate) number: u32,
    pub(crate) lane: &'a mut Lane,
    pub(crate) from: &'a SourceLane,
}

pub(crate) fn lost_error(
    lane: &str,
    Range { start, end }: Range<u64>,
    unfit: Option<&str>,
) -> String {
    let cause = match unfit {
        Some(why) => format!("Holdfast cannot take offset {start} of its queue {lane}: {why}"),
        None => format!(
            "the source has deleted offsets {start} to {} of its queue {lane} before they were copied",
            end - 1
        ),
    };
    format!("{cause}; --skip-lost goes on without")
}

pub(crate) fn check_end(lane: &Lane, from: &SourceLane) -> Result<()> {
    let (name, end, next) = (&lane.name, from.offsets.end, lane.next);
    ensure!(
        next <= end,
        "its queue {name} ends at {end}, before the {next} that were copied: the source has lost messages, or is another"
    );
    Ok(())
}

impl Copier<'_> {
    /// Fails unless the source still has the message that was copied last, or has deleted it.
    pub(crate) async fn check_history(&self, lane: &Lane, from: &SourceLane) -> Result<()> {
        if lane.next > from.oldest
            && let Stretch::Messages(last) =
                self.source.read(from, lane.next - 1..lane.next).await?
            && let Some(last) = last.first()
        {
            ensure!(
                lane.mark == 0 || mark(last) == lane.mark,
                "its queue {} has other messages than were copied from it: delete the copy, to start anew",
                lane.name
            );
            // It may lie beyond the survey, if another mirror has copied it since.
            return Ok(());
        }
        check_end(lane, from)
    }

    async fn read_batch(&self, from: &SourceLane, start: u64) -> Result<Stretch> {
        let end = from.offsets.end.min(start + self.writer.batch_messages() as u64);
        let (mut batch, mut bytes) = (Vec::<WholeMessage>::new(), 0);
        while bytes < BATCH_BYTES && start + (batch.len() as u64) < end {
            match self.source.read(from, start + batch.len() as u64..end).await? {
                Stretch::Messages(more) if !more.is_empty() => {
                    bytes += more.iter().map(WholeMessage::encoded_len).sum::<usize>();
                    batch.extend(more);
                }
                Stretch::Lost { until, unfit } if batch.is_empty() => {
                    return Ok(Stretch::Lost { until: until.max(from.oldest), unfit });
                }
                _ => break,
            }
        }
        Ok(Stretch::Messages(batch))
    }

    /// `is_new` if the lane was made in this round, when the source may well have deleted its first messages since.
    async fn write(
        &self,
        topic: &str,
        pair: &mut Pair<'_>,
        stretch: Stretch,
        is_new: bool,
    ) -> Result<bool> {
        let (lost, messages) = match stretch {
            Stretch::Messages(messages) if messages.is_empty() => return Ok(false),
            Stretch::Messages(messages) => (0, messages),
            Stretch::Lost { until, unfit } => {
                let Lane { name, start, next, .. } = &*pair.lane;
                let is_before_start = is_new && next == start && unfit.is_none();
                ensure!(
                    self.skips_lost || is_before_start,
                    lost_error(name, *next..until, unfit.as_deref())
                );
                (until - next, Vec::new())
            }
        };
        self.writer.append(topic, (pair.number, pair.lane), lost, messages).await
    }

    /// Reads the next batch while it writes one.
    pub(crate) async fn copy(&self, topic: &str, mut pair: Pair<'_>, is_new: bool) -> Result<()> {
        let from = pair.from;
        if pair.lane.next >= from.offsets.end {
            return Ok(());
        }
        let _turn = self.turns.acquire().await?;
        let mut ahead = Some(self.read_batch(from, pair.lane.next).await?);
        while let Some(stretch) = ahead.take() {
            let after = match &stretch {
                Stretch::Messages(messages) => pair.lane.next + messages.len() as u64,
                Stretch::Lost { until, .. } => *until,
            };
            let goes_on = after < from.offsets.end && Instant::now() < self.deadline;
            let read = OptionFuture::from(goes_on.then(|| self.read_batch(from, after)));
            let (is_written, read) =
                join(self.write(topic, &mut pair, stretch, is_new), read).await;
            if is_written? {
                ahead = read.transpose()?;
            }
        }
        Ok(())
    }

    /// For lanes that share one queue. They take turns by their messages' times, which may not go back there.
    pub(crate) async fn merge(&self, topic: &str, pairs: Vec<Pair<'_>>) -> Result<()> {
        let _turn = self.turns.acquire().await?;
        let mut heads: Vec<_> =
            pairs.into_iter().map(|pair| (pair, Vec::<WholeMessage>::new())).collect();
        loop {
            for (pair, head) in &mut heads {
                while head.is_empty() && pair.lane.next < pair.from.offsets.end {
                    match self.read_batch(pair.from, pair.lane.next).await? {
                        Stretch::Messages(messages) if !messages.is_empty() => *head = messages,
                        other => {
                            if !self.write(topic, pair, other, false).await? {
                                return Ok(());
                            }
                        }
                    }
                }
            }
            heads.retain(|(_, head)| !head.is_empty());
            heads.sort_by_key(|(_, head)| head[0].stored_at_ms);
            let until_ms = heads.get(1).map_or(u64::MAX, |(_, head)| head[0].stored_at_ms);
            let Some((pair, head)) = heads.first_mut() else { return Ok(()) };
            let some = head
                .drain(..head.iter().take_while(|it| it.stored_at_ms <= until_ms).count())
                .collect();
            if !self.write(topic, pair, Stretch::Messages(some), false).await?
                || Instant::now() >= self.deadline
            {
                return Ok(());
            }
        }
    }
}
