//! Retention takes nothing early and counts what it takes unread, and a topic made anew is read from its start.

use std::collections::BTreeMap;

use super::{Anomaly, Kind};
use crate::history::{Call, History, MILLISECOND, Op, Reply};

/// That of the ageing topic.
pub(crate) const RETENTION_MS: u64 = 5000;
/// A clock that was set back stamps messages with an earlier time, and a stopwatch cannot tell a return this small from its own error.
const LEEWAY_MS: u64 = 2000;

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let answers = |call| -> Vec<(&Op, u64)> {
        let asked = history.ops.iter().filter(|op| op.call == call);
        asked.filter_map(|op| Some((op, number(op)?))).collect()
    };
    let (oldest, missed) = (answers(Call::GetOldest), answers(Call::GetMissed));
    let sent: BTreeMap<_, _> =
        answers(Call::SendAgeing).into_iter().map(|(op, offset)| (offset, op)).collect();

    let early = oldest.iter().filter_map(|(look, oldest)| {
        let (offset, send) = sent.range(..oldest).next_back()?;
        let age_ms = look.end.saturating_sub(send.start) / MILLISECOND;
        let explanation = format!("offset {offset} was gone {age_ms} ms after it was sent");
        (age_ms + LEEWAY_MS < RETENTION_MS)
            .then(|| Anomaly::new(Kind::ExpiredEarly, [*look, send], explanation))
    });
    // The group has read nothing, so the two are one number, which only grows.
    let miscounted = missed.iter().filter_map(|(count, missed)| {
        let (look, oldest) = oldest.iter().find(|(look, oldest)| {
            look.end < count.start && missed < oldest || count.end < look.start && missed > oldest
        })?;
        let explanation =
            format!("retention took {oldest} messages, and the group missed {missed}");
        Some(Anomaly::new(Kind::MissedMiscounted, [*count, look], explanation))
    });
    let receives = history.ops.iter().filter(|op| op.call == Call::ReceiveAnew && op.is_ok());
    let skipped = receives.filter(|op| number(op).is_none()).map(|op| {
        Anomaly::new(
            Kind::StartSkipped,
            [op],
            "the group started at the end of a topic made anew".into(),
        )
    });
    early.chain(miscounted).chain(skipped).collect()
}

fn number(op: &Op) -> Option<u64> {
    match op.reply()? {
        Reply::Stored(place) => Some(place.offset),
        Reply::Offset(offset) => *offset,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use super::*;
    use crate::history::{Outcome, Topic};

    fn kinds(ops: &[(Call, Option<u64>)], pause_ms: u64) -> Vec<Kind> {
        let sent = Example::new(Topic::Ageing).op(Call::SendAgeing, stored(0));
        let add = |example: Example, (call, offset): &(Call, _)| {
            example.op(*call, Outcome::Ok(Reply::Offset(*offset)))
        };
        let mut history = ops.iter().fold(sent, add).history;
        for op in &mut history.ops[1..] {
            (op.start, op.end) =
                (op.start + pause_ms * MILLISECOND, op.end + pause_ms * MILLISECOND);
        }
        check(&history).iter().map(|anomaly| anomaly.kind).collect()
    }

    #[test]
    fn each_broken_promise_is_found() {
        let (oldest, missed) = (|it| (Call::GetOldest, Some(it)), |it| (Call::GetMissed, Some(it)));
        for (case, ops, pause_ms, want) in [
            ("kept", vec![oldest(0), missed(0)], 0, vec![]),
            ("taken in time", vec![missed(0), oldest(1), missed(1)], RETENTION_MS, vec![]),
            ("taken early", vec![oldest(1)], 1000, vec![Kind::ExpiredEarly]),
            ("not counted", vec![oldest(1), missed(0)], RETENTION_MS, vec![Kind::MissedMiscounted]),
            (
                "counted twice",
                vec![missed(2), oldest(1)],
                RETENTION_MS,
                vec![Kind::MissedMiscounted],
            ),
            ("read anew", vec![(Call::ReceiveAnew, Some(0))], 0, vec![]),
            ("skipped", vec![(Call::ReceiveAnew, None)], 0, vec![Kind::StartSkipped]),
        ] {
            assert_eq!(kinds(&ops, pause_ms), want, "{case}");
        }
    }
}
