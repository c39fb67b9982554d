//! The payload of a log entry: commands, and the messages that they send.
//!
//! ```text
//! u24 count | u8 format | u32 end of each message | messages | topic, if count > 0 | commands
//! ```
//!
//! A message is its fields in postcard, then its body. The table of ends lets a pull reach one message, and
//! apply the commands, without decoding the rest. Sends take their messages in order; a message's position is
//! its *slot*.

use bytes::Bytes;
use holdfast_model::{Locator, Message, TopicName};
use holdfast_storage::{Error, Result};

use crate::{
    command::{Command, Mirroring},
    rules::FORMAT,
};

const WORD: usize = size_of::<u32>();
const COUNT_BITS: u32 = 24;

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

/// An encoded entry.
pub struct Entry {
    index: u64,
    payload: Bytes,
    count: usize,
    pub topic: Option<TopicName>,
    commands_at: usize,
}

impl Entry {
    pub fn parse(index: u64, payload: Bytes) -> Result<Self> {
        let count = word(&payload, 0)? & ((1 << COUNT_BITS) - 1);
        let rest = payload.get(start_of(&payload, count, count)?..).ok_or_else(malformed)?;
        let (topic, commands) = postcard::take_from_bytes(rest)?;
        Ok(Self { index, count, topic, commands_at: payload.len() - commands.len(), payload })
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn size(&self) -> usize {
        self.payload.len()
    }

    /// Format 1 left the byte at zero.
    pub fn format(&self) -> u8 {
        self.payload[WORD - 1].max(1)
    }

    pub fn commands(&self) -> Result<Vec<Command>> {
        Ok(postcard::from_bytes(&self.payload[self.commands_at..])?)
    }

    /// The command that brought the message in `slot`.
    pub fn command_of(&self, slot: u16) -> Result<Option<Command>> {
        let mut end = 0;
        Ok(self.commands()?.into_iter().find(|command| {
            end += match command.bare() {
                Command::Send(send) => send.parcels.len(),
                Command::Mirror(_, Mirroring::Copy(copies)) => copies.parcels.len(),
                Command::DetachLetters(letters) => {
                    letters.runs.iter().map(|run| run.end.since(run.start)).sum()
                }
                _ => 0,
            };
            usize::from(slot) < end
        }))
    }

    /// The topic that the message in `slot` was written for: a copy of a dead letter was sent to another.
    pub fn stored_for(&self, slot: u16) -> Result<Option<TopicName>> {
        Ok(self.command_of(slot)?.and_then(|command| match command.bare() {
            Command::DetachLetters(letters) => Some(letters.group.dead_letter_topic()),
            Command::Mirror(_, Mirroring::Copy(copies)) => Some(copies.topic.clone()),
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

    /// The message in `slot`, whose body shares the entry's memory, and the topic that it was sent to.
    pub fn message(&self, slot: u16) -> Result<(TopicName, Message)> {
        let topic = self.topic.clone().filter(|_| self.has(slot)).ok_or_else(malformed)?;
        let start = |slot| start_of(&self.payload, self.count, slot);
        let record = self
            .payload
            .get(start(slot.into())?..start(usize::from(slot) + 1)?)
            .ok_or_else(malformed)?;
        let (mut message, body): (Message, _) = postcard::take_from_bytes(record)?;
        message.body = self.payload.slice_ref(body);
        if message.id.is_empty() {
            message.id = Locator::new(self.index, slot).message_id();
        }
        Ok((topic, message))
    }
}

fn start_of(payload: &[u8], count: usize, slot: usize) -> Result<usize> {
    if slot == 0 { Ok(WORD * (1 + count)) } else { word(payload, slot) }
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
pub fn is_lost(payload: &[u8]) -> bool {
    payload.is_empty()
}
