//! Writes a topic, or a span of its time.

use std::{collections::BTreeMap, io::Write, ops::Range};

use anyhow::{Result, bail, ensure};
use holdfast_client::{
    Client, Position,
    proto::{Waiter, WholeMessage, awaits::What},
};
use serde::Serialize;

use super::lines::{END, Header, Line, VERSION};
use crate::{
    source::holdfast::{fetch_waiters, read, source_topic, waiters},
    survey::Stretch,
};

/// What an export wrote.
#[derive(Debug, Default, Serialize)]
pub struct Exported {
    /// Those with an offset.
    pub messages: u64,
    /// Delayed and half messages.
    pub pending: u64,
    /// Those that were deleted while it ran, before it came to them.
    pub deleted: u64,
}

/// A delayed message counts by when it is due, and a half one as if that were never.
fn is_within(waiter: &Waiter, span_ms: &Range<u64>) -> bool {
    match waiter.awaits.as_ref().and_then(|it| it.what.as_ref()) {
        Some(What::DueMs(due_ms)) => span_ms.contains(due_ms),
        _ => span_ms.end == u64::MAX,
    }
}

fn write_lines(out: &mut impl Write, messages: Vec<WholeMessage>) -> Result<()> {
    let mut text = Vec::new();
    for message in messages {
        serde_json::to_writer(&mut text, &Line::from(message))?;
        text.push(b'\n');
    }
    Ok(out.write_all(&text)?)
}

/// Writes what was stored within `span_ms`, each message once, also one that takes its offset meanwhile.
pub async fn export(
    client: &Client,
    topic: &str,
    span_ms: Range<u64>,
    mut out: impl Write,
) -> Result<Exported> {
    let waiting =
        waiters(client, Some(topic)).await?.into_iter().filter(|it| is_within(it, &span_ms));
    let mut waiting: BTreeMap<_, _> = waiting.map(|it| (it.key, it)).collect();
    let mut from = source_topic(client.topic(topic).await?);
    if let Some(obstacle) = from.obstacle {
        bail!("topic {topic} cannot be exported: {obstacle}");
    }
    for lane in &mut from.lanes {
        let find = async |ms| client.find_offset(topic, lane.queue, Position::time_ms(ms)).await;
        let end = if span_ms.end < u64::MAX {
            lane.offsets.end.min(find(span_ms.end).await?)
        } else {
            lane.offsets.end
        };
        let start = if span_ms.start > 0 { find(span_ms.start).await? } else { lane.offsets.start };
        lane.offsets = start.min(end)..end;
    }
    let header = Header {
        holdfast_export: VERSION,
        id: format!("{:032x}", rand::random::<u128>()),
        topic: topic.into(),
        first_offsets: from.lanes.iter().map(|it| it.offsets.start).collect(),
        settings: from.settings.into(),
    };
    writeln!(out, "{}", serde_json::to_string(&header)?)?;
    let mut exported = Exported::default();
    for mut lane in from.lanes {
        while !lane.offsets.is_empty() {
            match read(client, (topic, lane.queue), lane.offsets.clone()).await? {
                Stretch::Lost { until, .. } => {
                    exported.deleted += until - std::mem::replace(&mut lane.offsets.start, until)
                }
                Stretch::Messages(messages) => {
                    ensure!(!messages.is_empty(), "topic {topic} was made anew meanwhile");
                    lane.offsets.start += messages.len() as u64;
                    exported.messages += messages.len() as u64;
                    messages.iter().for_each(|it| _ = waiting.remove(&it.key));
                    write_lines(&mut out, messages)?;
                }
            }
        }
    }
    let waiting: Vec<_> = waiting.into_values().collect();
    let mut left = &waiting[..];
    while !left.is_empty() {
        let messages = fetch_waiters(client, topic, &mut left).await?;
        exported.pending += messages.len() as u64;
        write_lines(&mut out, messages)?;
    }
    writeln!(out, "{END}")?;
    out.flush()?;
    Ok(exported)
}
