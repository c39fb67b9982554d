//! Stores an export. It is a source like any other, so a second try goes on where the first ended.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use holdfast_client::{
    Client,
    proto::{Lane, PromoteRequest, StartMirrorRequest, WholeMessage},
};
use holdfast_model::TopicName;
use prost::Message as _;
use serde::{Serialize, de::DeserializeOwned};

use super::lines::{Header, Line, VERSION};
use crate::writes::{BATCH_BYTES, Writer, mark};

const AGAIN: &str =
    "what came before is stored, and an import of the whole file goes on from there";

/// What an import stored.
#[derive(Debug, Default, Serialize)]
pub struct Imported {
    /// Those with an offset.
    pub messages: u64,
    /// Delayed and half messages.
    pub pending: u64,
    /// Those that an earlier import of the file had stored.
    pub known: u64,
    /// The topic had had messages, so these have other offsets, and no time before those.
    pub appended: bool,
}

pub(super) fn parse<T: DeserializeOwned>(line: Result<Vec<u8>>) -> Result<T> {
    let line = line?;
    // Serde would also fill a struct from an array.
    ensure!(line.trim_ascii_start().starts_with(b"{"), "expected a JSON object");
    serde_json::from_slice(&line).map_err(|error| {
        let (text, place) = (error.to_string(), format!(" at line 1 column {}", error.column()));
        anyhow::anyhow!("{}", text.strip_suffix(&place).unwrap_or(&text))
    })
}

/// Takes the lines that are not blank, with their numbers. They may be of several exports, one after the other.
pub async fn import(
    client: &Client,
    topic: &str,
    mut lines: impl Iterator<Item = (u64, Result<Vec<u8>>)>,
) -> Result<Imported> {
    let (mut imported, mut is_empty) = (Imported::default(), true);
    while let Some((number, line)) = lines.next() {
        is_empty = false;
        let header = parse(line).with_context(|| {
            format!("line {number} is not the header that `topic export` writes first")
        })?;
        let mut import = Import::start(client, topic, header, &mut imported).await?;
        loop {
            let Some((number, line)) = lines.next() else {
                import.flush().await?;
                bail!("the file is cut short: {AGAIN}");
            };
            let message = parse::<Line>(line)
                .and_then(|it| (!it.end_of_export).then(|| import.checked(it)).transpose());
            match message {
                Ok(Some(message)) => import.add(message).await?,
                Ok(None) => break,
                Err(error) => {
                    import.flush().await?;
                    bail!("line {number}: {error:#}; {AGAIN}");
                }
            }
        }
        import.finish().await?;
    }
    ensure!(!is_empty, "the input is empty");
    Ok(imported)
}

struct Import<'a> {
    writer: Writer,
    topic: &'a str,
    lanes: Vec<Lane>,
    /// For each lane, the place of the file's next message. Its own `offset` does not count, so lines may be removed.
    places: Vec<u64>,
    held: BTreeSet<u64>,
    pending_seen: u64,
    /// All pending, or all of one queue.
    batch: Vec<WholeMessage>,
    batch_bytes: usize,
    imported: &'a mut Imported,
}

impl<'a> Import<'a> {
    async fn start(
        client: &Client,
        topic: &'a str,
        header: Header,
        imported: &'a mut Imported,
    ) -> Result<Self> {
        ensure!(
            header.holdfast_export <= VERSION,
            "a newer release of Holdfast wrote this export: upgrade first"
        );
        let writer = Writer::new(client.clone(), format!("import-{}", header.id), None);
        let lanes = (0_u32..).zip(header.first_offsets).map(|(queue, start)| Lane {
            name: queue.to_string(),
            start,
            ..Lane::default()
        });
        let (source, settings) = (writer.source.clone(), Some(header.settings.of_topic(topic)));
        let request = StartMirrorRequest {
            source,
            settings,
            incarnation: 0,
            import: true,
            lanes: lanes.collect(),
        };
        let lanes = client.start_mirror(request).await?.lanes;
        imported.appended |= lanes.iter().any(|lane| lane.same_until.is_none());
        let (held, places) = (
            writer.held_keys(topic).await?.into_iter().collect(),
            lanes.iter().map(|it| it.start).collect(),
        );
        Ok(Self {
            writer,
            topic,
            lanes,
            places,
            held,
            pending_seen: 0,
            batch: Vec::new(),
            batch_bytes: 0,
            imported,
        })
    }

    fn checked(&self, line: Line) -> Result<WholeMessage> {
        let mut message = WholeMessage::try_from(line)?;
        ensure!(
            (message.queue as usize) < self.lanes.len(),
            "the header has no queue {}",
            message.queue
        );
        if !TopicName::new(self.topic)?.holds_dead_letters() {
            (message.sent_to, message.origin) = (None, None);
        }
        Ok(message)
    }

    async fn add(&mut self, mut message: WholeMessage) -> Result<()> {
        let is_known = if message.awaits.is_some() {
            self.pending_seen += 1;
            message.key = self.pending_seen;
            self.held.contains(&message.key)
        } else {
            let (lane, place) =
                (&self.lanes[message.queue as usize], &mut self.places[message.queue as usize]);
            *place += 1;
            let place = *place;
            ensure!(place != lane.next || mark(&message) == lane.mark, self.changed());
            place <= lane.next
        };
        if is_known {
            self.imported.known += 1;
            return Ok(());
        }
        let kind = |it: &WholeMessage| it.awaits.is_none().then_some(it.queue);
        if self.batch_bytes >= BATCH_BYTES
            || self.batch.first().is_some_and(|first| kind(first) != kind(&message))
        {
            self.flush().await?;
        }
        self.batch_bytes += message.encoded_len();
        self.batch.push(message);
        Ok(())
    }

    fn changed(&self) -> String {
        format!(
            "topic {} has had this export with other lines: give its header another id to import it anew",
            self.topic
        )
    }

    async fn flush(&mut self) -> Result<()> {
        let (batch, _) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.batch_bytes));
        let (Some(first), count) = (batch.first(), batch.len() as u64) else { return Ok(()) };
        if first.awaits.is_some() {
            self.imported.pending += count;
            return self.writer.hold(self.topic, batch).await;
        }
        self.imported.messages += count;
        let lane = (first.queue, &mut self.lanes[first.queue as usize]);
        ensure!(
            self.writer.append(self.topic, lane, 0, batch).await?,
            "another import of this file is at work"
        );
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        self.flush().await?;
        ensure!(
            self.lanes.iter().map(|it| it.next).eq(self.places.iter().copied()),
            self.changed()
        );
        self.writer.client.promote(PromoteRequest { topic: self.topic.into() }).await?;
        Ok(())
    }
}
