//! Stores copies, in requests that make log entries of a good size.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use holdfast_client::{
    Client,
    proto::{
        CopyRequest, Lane, ListHeldRequest, WholeMessage,
        copy_request::{To, ToHeld, ToLane},
    },
};
use holdfast_model::text_hash;
use parking_lot::Mutex;
use prost::Message as _;
use tokio::time::{Instant, sleep_until};

/// Above 512 KiB, a request waits for memory in the line of the largest.
const REQUEST_BYTES: usize = 480 << 10;
/// How much to gather for a request. The read that reaches it should fit too: a small rest costs a whole trip.
pub(crate) const BATCH_BYTES: usize = 384 << 10;
const BATCH_MESSAGES: usize = 2048;

/// Stands for a message, so that a source is known again.
pub(crate) fn mark(whole: &WholeMessage) -> u64 {
    text_hash(whole.message.as_ref().map_or("", |it| &it.id)) ^ whole.stored_at_ms
}

pub(crate) struct Writer {
    pub(crate) client: Client,
    pub(crate) source: String,
    /// Messages in a second.
    rate: Option<u32>,
    next_turn: Mutex<Instant>,
    copied: AtomicU64,
}

impl Writer {
    pub(crate) fn new(client: Client, source: String, rate: Option<u32>) -> Self {
        Self {
            client,
            source,
            rate,
            next_turn: Mutex::new(Instant::now()),
            copied: AtomicU64::new(0),
        }
    }

    pub(crate) fn copied(&self) -> u64 {
        self.copied.load(Relaxed)
    }

    /// The most messages to take in hand at once.
    pub(crate) fn batch_messages(&self) -> usize {
        self.rate.map_or(BATCH_MESSAGES, |rate| (rate as usize / 10).clamp(1, BATCH_MESSAGES))
    }

    /// How many of the first messages go into one request.
    pub(crate) fn fitting(&self, messages: &[WholeMessage]) -> usize {
        let mut bytes = 0;
        let fits = |it: &&WholeMessage| {
            let had_room = bytes < REQUEST_BYTES && it.sent_to == messages[0].sent_to;
            bytes += it.encoded_len();
            had_room
        };
        messages.iter().take(self.batch_messages()).take_while(fits).count()
    }

    pub(crate) async fn copy(
        &self,
        topic: &str,
        to: To,
        messages: Vec<WholeMessage>,
    ) -> Result<u64> {
        if let Some(rate) = self.rate {
            let turn = {
                let mut next_turn = self.next_turn.lock();
                let turn = Instant::now().max(*next_turn);
                *next_turn = turn + Duration::from_secs(messages.len() as u64) / rate;
                turn
            };
            sleep_until(turn).await;
        }
        let count = messages.len() as u64;
        let request = CopyRequest {
            topic: topic.into(),
            messages,
            source: self.source.clone(),
            to: Some(to),
        };
        let next = self.client.copy(request).await?.next;
        self.copied.fetch_add(count, Relaxed);
        Ok(next)
    }

    /// Appends to a lane, after giving up `lost` messages. False if another mirror has moved the lane meanwhile.
    pub(crate) async fn append(
        &self,
        topic: &str,
        (number, lane): (u32, &mut Lane),
        mut lost: u64,
        mut messages: Vec<WholeMessage>,
    ) -> Result<bool> {
        while lost > 0 || !messages.is_empty() {
            let some: Vec<_> = messages.drain(..self.fitting(&messages)).collect();
            let (lost, mark) = (std::mem::take(&mut lost), some.last().map_or(0, mark));
            let expected = lane.next + lost + some.len() as u64;
            lane.next = self
                .copy(topic, To::Lane(ToLane { lane: number, from: lane.next, lost, mark }), some)
                .await?;
            if lane.next != expected {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) async fn hold(&self, topic: &str, mut messages: Vec<WholeMessage>) -> Result<()> {
        while !messages.is_empty() {
            let some = messages.drain(..self.fitting(&messages)).collect();
            self.copy(topic, To::Held(ToHeld {}), some).await?;
        }
        Ok(())
    }

    pub(crate) async fn held_keys(&self, topic: &str) -> Result<Vec<u64>> {
        let (mut keys, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let page = self
                .client
                .list_held(ListHeldRequest {
                    source: self.source.clone(),
                    topic: topic.into(),
                    from,
                })
                .await?;
            keys.extend(page.keys);
            next = page.next;
        }
        Ok(keys)
    }
}
