//! Whether each poll went on exactly where it was asked to.
//!
//! Consumers follow `next_offset`, use no filter and ask only for offsets that exist or are next. So no
//! reply has a reason to move the cursor, other than past the messages that it carries.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::{Anomaly, Kind};
use crate::history::{Call, History, Op, PollStatus, Reply};

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    history.ops.iter().filter_map(jump).chain(stale_reads(history)).collect()
}

/// A poll that does not wait may come back empty only if nothing had been acknowledged at its offset.
fn stale_reads(history: &History) -> impl Iterator<Item = Anomaly> {
    let mut acknowledged = HashMap::new();
    history.ops.iter().filter_map(move |op| match (op.call, op.reply()?) {
        (Call::Send { topic, .. }, Reply::Stored(place)) => {
            acknowledged.entry((topic, *place)).or_insert(op);
            None
        }
        (
            Call::Poll { topic, from, wait_ms: 0 },
            Reply::Polled { status: PollStatus::NoNewMessage, .. },
        ) => {
            let send = *acknowledged.get(&(topic, from)).filter(|send| send.end < op.start)?;
            let explanation = format!(
                "a poll found nothing at {} {from} after it was acknowledged",
                topic.name()
            );
            Some(Anomaly::new(Kind::StaleRead, [op, send], explanation))
        }
        _ => None,
    })
}

fn jump(op: &Op) -> Option<Anomaly> {
    let (Call::Poll { topic, from, .. }, Some(Reply::Polled { status, next_offset, messages, .. })) =
        (op.call, op.reply())
    else {
        return None;
    };
    let offsets = messages.iter().map(|message| message.place.offset).chain([*next_offset]);
    offsets.zip(from.offset..=u64::MAX).find_map(|(offset, expected)| {
        let kind = match offset.cmp(&expected) {
            Ordering::Less => Kind::PollWentBack,
            Ordering::Equal => return None,
            Ordering::Greater => Kind::PollSkipped,
        };
        let name = topic.name();
        let explanation =
            format!("a poll of {name} {from} went to offset {offset}, not {expected} ({status:?})");
        Some(Anomaly::new(kind, [op], explanation))
    })
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::*;
    use crate::history::Topic;

    fn three() -> Example {
        Example::new(Topic::Log).send(7, stored(0)).send(8, stored(1)).send(9, stored(2))
    }

    fn moved(next_offset: u64) -> Reply {
        Reply::Polled {
            status: PollStatus::OffsetMoved,
            next_offset,
            max_offset: next_offset,
            messages: vec![],
        }
    }

    #[test]
    fn a_poll_continues_where_it_was_asked_to() {
        three().poll(1, &[(1, 8), (2, 9)]).poll(3, &[]).shows(&[]);
    }

    #[test]
    fn a_poll_skips_nothing() {
        three().poll(0, &[(1, 8)]).shows(&[Kind::PollSkipped]);
        three().poll(0, &[(0, 7), (2, 9)]).shows(&[Kind::PollSkipped]);
        three().polled(0, 0, moved(2)).shows(&[Kind::PollSkipped]);
    }

    #[test]
    fn a_poll_that_does_not_wait_sees_what_was_acknowledged() {
        three().poll(2, &[]).shows(&[Kind::StaleRead]);
        three().during(5, 100).poll(2, &[]).during(50, 150).shows(&[]);
    }

    #[test]
    fn a_poll_never_goes_back() {
        three().poll(1, &[(0, 7)]).shows(&[Kind::PollWentBack]);
        three().polled(3, 0, moved(1)).shows(&[Kind::PollWentBack]);
    }
}
