//! The payload of a log entry: commands, and the messages that they send.
//!
//! ```text
//! u24 count | u8 format | u32 end of each message | messages | topic, if count > 0 | commands
//! ```
//!
//! A message is its fields in postcard, then its body. The table of ends lets a pull reach one message, and
//! apply the commands, without decoding the rest. Sends take their messages in order; a message's position is
//! its *slot*.

use std::ops::Range;

use bytes::Bytes;
use holdfast_model::{Locator, Message, TopicName};
use holdfast_storage::{Error, Payload, Result};

use crate::{
    command::{Arrival, Command, Mirroring},
    crossing::Destination,
    rules::FORMAT,
};

const WORD: usize = size_of::<u32>();
const COUNT_BITS: u32 = 24;
/// More than any topic's name takes.
const TOPIC_BYTES: usize = 320;
/// Reading over this much costs no more than another read.
const GAP_BYTES: usize = 4096;
const WINDOW_BYTES: usize = 256 << 10;

/// An entry that is being put together. It has either the messages of one topic, or other commands.
#[derive(Default)]
pub struct Draft {
    pub topic: Option<TopicName>,
    pub commands: Vec<Command>,
    pub messages: Vec<Message>,
}

impl Draft {
    pub fn encode(&self) -> Bytes {
        let word = |number: usize| {
            u32::try_from(number).expect("an entry is far below 4 GiB").to_le_bytes()
        };
        let bytes: usize = self.messages.iter().map(|message| message.size() + 48).sum();
        let mut out = Vec::with_capacity(bytes + 64 * self.commands.len() + 160);
        out.extend(word(usize::from(FORMAT) << COUNT_BITS | self.messages.len()));
        out.resize(WORD * (1 + self.messages.len()), 0);
        for (slot, message) in self.messages.iter().enumerate() {
            append(&mut out, message);
            out.extend_from_slice(&message.body);
            let end = word(out.len());
            out[WORD * (1 + slot)..][..WORD].copy_from_slice(&end);
        }
        append(&mut out, &(&self.topic, &self.commands));
        out.into()
    }
}

fn append(out: &mut Vec<u8>, value: &impl serde::Serialize) {
    postcard::to_io(value, out).expect("plain data, written to memory");
}

/// An encoded entry, which is read only as far as it is asked for.
pub struct Entry {
    index: u64,
    payload: Payload,
    /// Its start, up to the first message.
    table: Bytes,
    count: usize,
    pub topic: Option<TopicName>,
    commands_at: usize,
}

impl Entry {
    pub fn parse(index: u64, payload: impl Into<Payload>) -> Result<Self> {
        let payload: Payload = payload.into();
        let count = word(&payload.excerpt(0..WORD)?, 0)? & ((1 << COUNT_BITS) - 1);
        let table = payload.excerpt(0..WORD * (1 + count))?;
        let topic_at = start_of(&table, count)?;
        let rest = payload.excerpt(topic_at..payload.len().min(topic_at + TOPIC_BYTES))?;
        let (topic, behind) = postcard::take_from_bytes(&rest)?;
        let commands_at = topic_at + rest.len() - behind.len();
        Ok(Self { index, payload, table, count, topic, commands_at })
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn size(&self) -> usize {
        self.payload.len()
    }

    /// Format 1 left the byte at zero.
    pub fn format(&self) -> u8 {
        self.table[WORD - 1].max(1)
    }

    pub fn commands(&self) -> Result<Vec<Command>> {
        Ok(postcard::from_bytes(&self.payload.read(self.commands_at..self.size())?)?)
    }

    /// The command that brought the message in `slot`.
    pub fn command_of(&self, slot: u16) -> Result<Option<Command>> {
        let mut end = 0_usize;
        Ok(self.commands()?.into_iter().find(|command| {
            end = end.saturating_add(match command.bare() {
                Command::Send(send) => send.parcels.len(),
                Command::Mirror(_, Mirroring::Copy(copies)) => copies.parcels.len(),
                Command::Arrive(arrival) => arrival.messages(),
                Command::DetachLetters(letters) => letters
                    .runs
                    .iter()
                    .map(|run| run.end.since(run.start))
                    .fold(0, usize::saturating_add),
                _ => 0,
            });
            usize::from(slot) < end
        }))
    }

    /// The topic that the message in `slot` was written for: a copy of a dead letter was sent to another.
    pub fn stored_for(&self, slot: u16) -> Result<Option<TopicName>> {
        Ok(self.command_of(slot)?.and_then(|command| match command.bare() {
            Command::DetachLetters(letters) => Some(letters.group.dead_letter_topic()),
            Command::Mirror(_, Mirroring::Copy(copies)) => Some(copies.topic.clone()),
            Command::Arrive(Arrival { to: Destination::Queue(topic, _), .. }) => {
                Some(topic.clone())
            }
            _ => self.topic.clone(),
        }))
    }

    /// How many messages it has.
    pub fn messages(&self) -> usize {
        self.count
    }

    pub fn has(&self, slot: u16) -> bool {
        usize::from(slot) < self.count
    }

    /// The message in `slot`, and the topic that it was sent to.
    pub fn message(&self, slot: u16) -> Result<(TopicName, Message)> {
        self.cursor().message(slot, [])
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor {
            entry: self,
            start: 0,
            window: Bytes::new(),
            bytes_read: self.payload.fetched_bytes(),
        }
    }

    fn span(&self, slot: u16) -> Result<Range<usize>> {
        let span =
            start_of(&self.table, slot.into())?..start_of(&self.table, usize::from(slot) + 1)?;
        if span.is_empty() { Err(malformed()) } else { Ok(span) }
    }
}

/// Reads several of an entry's messages, and those that lie close together at once.
pub struct Cursor<'a> {
    entry: &'a Entry,
    /// Where in the entry the window begins.
    start: usize,
    window: Bytes,
    pub bytes_read: usize,
}

impl Cursor<'_> {
    /// As [`Entry::message`]. The body shares its memory with those of `upcoming` slots, or with all of the entry.
    pub fn message(
        &mut self,
        slot: u16,
        upcoming: impl IntoIterator<Item = u16>,
    ) -> Result<(TopicName, Message)> {
        let Entry { index, payload, topic, .. } = self.entry;
        let (topic, span) = (topic.clone().ok_or_else(malformed)?, self.entry.span(slot)?);
        if span.start < self.start || span.end > self.start + self.window.len() {
            let others = upcoming.into_iter().map_while(|slot| self.entry.span(slot).ok());
            (self.start, self.window) = (span.start, payload.read(window(span.clone(), others))?);
            self.bytes_read += self.window.len();
        }
        let record = self.window.get(span.start - self.start..span.end - self.start);
        let (mut message, body): (Message, _) =
            postcard::take_from_bytes(record.ok_or_else(malformed)?)?;
        message.body = self.window.slice_ref(body);
        if message.id.is_empty() {
            message.id = Locator::new(*index, slot).message_id();
        }
        Ok((topic, message))
    }
}

/// What to read for one span, given those that are wanted next.
fn window(mut window: Range<usize>, upcoming: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    for next in upcoming {
        let is_close = (window.end..=window.end + GAP_BYTES).contains(&next.start);
        if !is_close || next.end > window.start + WINDOW_BYTES {
            break;
        }
        window.end = next.end;
    }
    window
}

fn start_of(table: &[u8], slot: usize) -> Result<usize> {
    if slot == 0 { Ok(table.len()) } else { word(table, slot) }
}

fn word(payload: &[u8], position: usize) -> Result<usize> {
    let bytes =
        payload.get(WORD * position..).and_then(<[u8]>::first_chunk).ok_or_else(malformed)?;
    Ok(u32::from_le_bytes(*bytes) as usize)
}

fn malformed() -> Error {
    Error::Bug("a log entry's payload is malformed".into())
}

/// A salvaged store keeps an entry that it lost with no payload. Readers pass over its offsets.
pub fn is_lost(payload: &Payload) -> bool {
    payload.is_empty()
}

#[cfg(test)]
mod tests {
    use holdfast_model::{GroupName, Offset, TopicId};

    use super::*;
    use crate::command::DetachLetters;

    fn entry_of(command: Command) -> Entry {
        Entry::parse(1, Draft { commands: vec![command], ..Draft::default() }.encode()).unwrap()
    }

    #[test]
    fn a_window_takes_in_what_is_close_behind() {
        for (case, upcoming, want) in [
            ("neighbours", vec![200..300, 300..400], 400),
            ("a small gap", vec![200 + GAP_BYTES..9000, 9000..9001], 9001),
            ("a large gap", vec![201 + GAP_BYTES..9000, 9000..9001], 200),
            ("an earlier one", vec![0..100, 200..300], 200),
            ("too much", vec![200..300, 300..101 + WINDOW_BYTES], 300),
        ] {
            assert_eq!(window(100..200, upcoming.into_iter()), 100..want, "{case}");
        }
    }

    #[test]
    fn a_message_that_ends_before_it_begins_is_malformed() {
        let (topic, messages) = (TopicName::new("t").ok(), vec![Message::default(); 3]);
        let mut payload = Draft { topic, messages, ..Draft::default() }.encode().to_vec();
        payload[2 * WORD] = 0;
        let entry = Entry::parse(1, Bytes::from(payload)).unwrap();
        let mut cursor = entry.cursor();
        assert!(cursor.message(0, [1, 2]).is_ok());
        assert_eq!(cursor.message(1, [2]), Err(malformed()));
    }

    #[test]
    fn commands_are_nested_only_so_deep() {
        for (depth, is_read) in [(17, false), (16, true)] {
            let wrap = |inner, _| Command::Copies(Vec::new(), Box::new(inner));
            let entry = entry_of((0..depth).fold(Command::FireTimers, wrap));
            assert_eq!(entry.commands().is_ok(), is_read, "{depth}");
        }
    }

    #[test]
    fn runs_of_any_length_can_be_counted() {
        let (group, runs) = (GroupName::new("g").unwrap(), vec![Offset(0)..Offset(u64::MAX); 2]);
        let letters = DetachLetters { group, topic: TopicId(1), runs, until: Offset(0) };
        assert!(entry_of(Command::DetachLetters(letters)).command_of(0).unwrap().is_some());
    }
}
