//! How much was stored and consumed lately. It goes by log time, so nodes agree and catching up makes no spike.
//! It is in memory alone: a node knows what it has applied since it started.

use std::collections::HashMap;

use holdfast_model::{SubscriptionId, TopicId, UserId};
use serde::{Deserialize, Serialize};

/// A minute, an hour and a day.
const SPANS_MS: [u64; 3] = [60_000, 3_600_000, 86_400_000];
/// Each span moves on in this many steps.
const STEPS: usize = 6;
/// Beyond this many, a flow is counted once another has been idle for a day.
const MOST_FLOWS: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Stored,
    StoredIn(TopicId),
    StoredBy(UserId),
    /// The messages that a group's offsets have passed. Their bytes are not known.
    Consumed,
    ConsumedBy(SubscriptionId),
}

/// What passed in a span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
    /// The span's true length, which is up to a sixth short of its name, or less on a node that is younger.
    pub span_ms: u64,
}

impl Amount {
    /// With another shard's.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            messages: self.messages + other.messages,
            bytes: self.bytes + other.bytes,
            span_ms: self.span_ms.max(other.span_ms),
        }
    }

    /// The messages and bytes of one second.
    pub fn rates(self) -> (f64, f64) {
        let seconds = self.span_ms.max(1) as f64 / 1000.0;
        (self.messages as f64 / seconds, self.bytes as f64 / seconds)
    }
}

/// In the last minute, hour and day.
pub type Traffic = [Amount; 3];

#[derive(Default)]
pub struct Flows {
    flows: HashMap<Flow, Steps>,
    pruned_ms: u64,
    /// When it began to count.
    since_ms: Option<u64>,
}

/// For each span, the messages and bytes of each step, the newest first.
#[derive(Clone, Copy, Default)]
struct Steps {
    as_of_ms: u64,
    spans: [[(u64, u64); STEPS]; 3],
}

fn step_ms(span_ms: u64) -> u64 {
    span_ms / STEPS as u64
}

impl Steps {
    fn advance_to(&mut self, now_ms: u64) {
        let now_ms = now_ms.max(self.as_of_ms);
        for (steps, step_ms) in self.spans.iter_mut().zip(SPANS_MS.map(step_ms)) {
            let passed = usize::try_from(now_ms / step_ms - self.as_of_ms / step_ms);
            let passed = passed.map_or(STEPS, |passed| passed.min(STEPS));
            steps.rotate_right(passed);
            steps[..passed].fill((0, 0));
        }
        self.as_of_ms = now_ms;
    }
}

impl Flows {
    pub(super) fn count(&mut self, flow: Flow, now_ms: u64, messages: u64, bytes: u64) {
        self.since_ms.get_or_insert(now_ms);
        if now_ms >= self.pruned_ms + SPANS_MS[1] {
            self.flows.retain(|_, steps| steps.as_of_ms + SPANS_MS[2] > now_ms);
            self.pruned_ms = now_ms;
        }
        if messages > 0 && (self.flows.len() < MOST_FLOWS || self.flows.contains_key(&flow)) {
            let steps = self.flows.entry(flow).or_default();
            steps.advance_to(now_ms);
            for [newest, ..] in &mut steps.spans {
                *newest = (newest.0 + messages, newest.1 + bytes);
            }
        }
    }

    pub fn traffic(&self, flow: Flow, now_ms: u64) -> Traffic {
        let mut steps = self.flows.get(&flow).copied().unwrap_or_default();
        steps.advance_to(now_ms);
        let counted_ms =
            now_ms.saturating_sub(self.since_ms.unwrap_or(0)).max(step_ms(SPANS_MS[0]));
        std::array::from_fn(|span| {
            let step_ms = step_ms(SPANS_MS[span]);
            Amount {
                messages: steps.spans[span].iter().map(|(messages, _)| messages).sum(),
                bytes: steps.spans[span].iter().map(|(_, bytes)| bytes).sum(),
                span_ms: counted_ms.min(SPANS_MS[span] - step_ms + steps.as_of_ms % step_ms),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_passed_leaves_each_span_in_its_time() {
        let (mut flows, start_ms) = (Flows::default(), 10 * SPANS_MS[2]);
        flows.count(Flow::Stored, start_ms, 5, 50);
        flows.count(Flow::Stored, start_ms + 15_000, 1, 10);
        for (later_ms, want) in [
            (59_999, [6, 6, 6]),
            (60_000, [1, 6, 6]),
            (3_600_000, [0, 0, 6]),
            (86_400_000, [0, 0, 0]),
        ] {
            let traffic = flows.traffic(Flow::Stored, start_ms + later_ms);
            assert_eq!(traffic.map(|it| it.messages), want, "after {later_ms} ms");
        }
        let [minute, hour, _] = flows.traffic(Flow::Stored, start_ms + 65_000);
        assert_eq!(minute, Amount { messages: 1, bytes: 10, span_ms: 55_000 });
        assert_eq!(hour, Amount { messages: 6, bytes: 60, span_ms: 65_000 });
        flows.count(Flow::Consumed, start_ms + 2 * SPANS_MS[2], 1, 0);
        assert_eq!(flows.flows.len(), 1);
    }
}
