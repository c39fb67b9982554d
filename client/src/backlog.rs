//! Reads what a queue already holds, with the next pulls under way while one is handled.

use std::{collections::VecDeque, ops::Range};

use futures::{Stream, stream};
use holdfast_model::limits::REPLY_BYTES;
use prost::Message as _;
use tokio_util::task::AbortOnDropHandle;

use crate::{Pull, PullResponse, Result};

/// One that is read, one on its way, and one that is decoded.
const PULLS_AT_ONCE: usize = 3;

struct Backlog {
    pull: Pull,
    unasked: Range<u64>,
    /// How many offsets to ask for at a time. Unknown until the first reply.
    span: Option<u64>,
    /// Each with the offsets that it asked for.
    asked: VecDeque<(Range<u64>, AbortOnDropHandle<Result<PullResponse>>)>,
}

impl Pull {
    /// Goes on pulling up to `end`, an offset that the queue has reached, and is quicker than one pull after another.
    /// Each reply begins where the last one ended. The stream ends early after an error, or a reply that gets no
    /// further.
    pub fn through(self, end: u64) -> impl Stream<Item = Result<PullResponse>> + Send + 'static {
        let (.., start) = self.place();
        let backlog =
            Backlog { pull: self, unasked: start..end, span: None, asked: VecDeque::new() };
        stream::try_unfold(backlog, async |mut backlog| {
            Ok(backlog.next().await?.map(|it| (it, backlog)))
        })
    }
}

impl Backlog {
    async fn next(&mut self) -> Result<Option<PullResponse>> {
        self.ask();
        let Some((asked, reply)) = self.asked.pop_front() else { return Ok(None) };
        let reply = reply.await.expect("a pull does not panic")?;
        if reply.next_offset != asked.end {
            self.asked.clear();
            let has_moved = reply.next_offset > asked.start;
            self.unasked.start = if has_moved { reply.next_offset } else { self.unasked.end };
        }
        let bytes = reply.messages.iter().map(|message| message.encoded_len()).sum();
        self.span = Some(span(reply.messages.len(), bytes).min(self.pull.max_messages()));
        self.ask();
        Ok(Some(reply))
    }

    fn ask(&mut self) {
        while !self.unasked.is_empty()
            && self.asked.len() < self.span.map_or(1, |_| PULLS_AT_ONCE - 1)
        {
            let Range { start, end } = self.unasked;
            self.unasked.start = self.span.map_or(end, |span| end.min(start.saturating_add(span)));
            let pull = self.pull.clone().starting_at(start).before(self.unasked.start);
            let reply = AbortOnDropHandle::new(tokio::spawn(pull.into_future()));
            self.asked.push_back((start..self.unasked.start, reply));
        }
    }
}

/// How many messages like these surely fit into a reply. One that ends short wastes the pulls behind it.
fn span(messages: usize, bytes: usize) -> u64 {
    (REPLY_BYTES / 4 * 3 * messages).checked_div(bytes).map_or(u64::MAX, |fit| fit.max(1) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_leaves_a_quarter_of_a_reply_free() {
        assert_eq!([span(10, 10 << 10), span(1, 4 << 20), span(0, 0)], [768, 1, u64::MAX]);
    }
}
