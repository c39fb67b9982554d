//! Sends to a source at a fixed rate, and times each message from its storing there to its reading in the copy.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_proto::v1::PullRequest;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::QUEUES;
use crate::{
    results::{Figures, figures},
    wire::{self, Socket},
};

pub(crate) const FOLLOWED_PER_SECOND: u32 = 5000;
/// Each waits for its ack, so they keep the pace while an ack takes up to 50 ms.
const SENDERS: u32 = 256;
const SEND_MESSAGE: u32 = 10;
/// A queue of the copy that gets nothing for this long will not get the rest.
const PATIENCE_MS: u64 = 45_000;

/// Sends single messages to the queues in turn, in RocketMQ's protocol, which both sources speak. Returns the
/// rate that it reached.
pub(super) async fn send(broker: SocketAddr, topic: &str, messages: u32) -> Result<f64> {
    let mut sockets = Vec::new();
    for _ in 0..SENDERS {
        sockets.push(Socket::connect(broker).await?);
    }
    let began = Instant::now();
    let sender = async |(first, mut socket): (u32, Socket)| {
        let mut body = [0; 1024];
        for number in (first..messages).step_by(SENDERS as usize) {
            sleep_until(began + Duration::from_secs(number.into()) / FOLLOWED_PER_SECOND).await;
            rand::fill(&mut body);
            let fields = json!({
                "producerGroup": "bench", "topic": topic, "queueId": number % QUEUES,
                "defaultTopic": "TBW102", "defaultTopicQueueNums": QUEUES,
                "sysFlag": 0, "flag": 0, "bornTimestamp": now_ms()?,
                "properties": format!("UNIQ_KEY\u{1}{:032X}\u{2}", rand::random::<u128>()),
            });
            socket.ask_classic(SEND_MESSAGE, fields, &body).await?;
            ensure!(socket.classic_reply().await?, "the source refused message {number}");
        }
        Ok(())
    };
    try_join_all((0..).zip(sockets).map(sender)).await?;
    Ok(f64::from(messages) / began.elapsed().as_secs_f64())
}

/// Holds a pull on each queue of the copy, from `starts` on, until each has had its share of the messages.
pub(super) async fn watch(
    copy: SocketAddr,
    topic: &str,
    starts: &[u64],
    messages: u32,
) -> Result<Figures> {
    let (client, share) = (wire::grpc(copy).await?, (messages / QUEUES) as usize);
    let reader = async |(queue, &start): (u32, &u64)| {
        let (mut client, mut offset, mut lags) = (client.clone(), start, Vec::new());
        while lags.len() < share {
            let pull = PullRequest {
                topic: topic.into(),
                queue,
                offset,
                max_messages: 4096,
                wait_ms: Some(PATIENCE_MS),
                ..PullRequest::default()
            };
            let (reply, now) = (client.pull(pull).await?.into_inner(), now_ms()?);
            let came = lags.len();
            ensure!(!reply.messages.is_empty(), "queue {queue} got {came} of {share} messages");
            // The copy keeps the source's stored times, and both have this machine's clock.
            lags.extend(reply.messages.iter().map(|it| now.saturating_sub(it.stored_at_ms)));
            offset = reply.next_offset;
        }
        Ok(lags)
    };
    let mut lags = try_join_all((0..).zip(starts).map(reader)).await?.concat();
    lags.sort_unstable();
    let at = |percent: usize| lags[(lags.len() * percent).div_ceil(100) - 1] as f64;
    Ok(figures([("lag_p50_ms", at(50)), ("lag_p99_ms", at(99)), ("lag_max_ms", at(100))]))
}

fn now_ms() -> Result<u64> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    now.as_millis().try_into().context("the clock is out of range")
}
