//! The kinds of number, and the handles that clients get. A handle is valid on every node.

use std::{
    fmt::{self, Write},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Key, Result, error::quoted, limits};

macro_rules! number {
    ($(#[$doc:meta])* $visibility:vis $name:ident($inner_visibility:vis $inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        $visibility struct $name($inner_visibility $inner);

        impl Key for $name {
            fn write(&self, out: &mut Vec<u8>) {
                self.0.write(out);
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                <$inner>::read(input).map(Self)
            }
        }
    };
}

number!(
    /// A Raft group that stores topics. Its log begins at an index of its own, so every index names its shard.
    pub ShardId(pub u16)
);
number!(
    /// A queue of a topic, counted from 0.
    pub QueueId(pub u32)
);
number!(
    /// A message's position in its queue. Not a log index: one entry may carry many messages.
    pub Offset(pub u64)
);
number!(
    /// Where a message's bytes are: its log entry (49 bits, 9 of them the shard) and slot there (14). It fits a
    /// positive `i64`, is equal on all nodes, and stays the same when the message is dead-lettered.
    pub Locator(u64)
);
number!(
    /// Never used twice, so that a topic made again under an old name inherits nothing.
    pub TopicId(pub u64)
);
number!(
    /// One group's use of one topic.
    pub SubscriptionId(pub u64)
);
number!(
    /// A subscription's set of leases. A seek starts a new one, which voids the old receipts.
    pub LedgerId(pub u64)
);

number!(
    /// The hash of an access key, under which a user's usage is counted. 0 is nobody.
    pub UserId(pub u64)
);

impl UserId {
    /// The id of the user with this access key.
    pub fn of(access_key: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(access_key.as_bytes()).max(1))
    }
}

impl QueueId {
    /// Which of a topic's shards has it: they take turns.
    pub fn shard_among(self, shards: &[ShardId]) -> Option<ShardId> {
        Some(shards[(self.0 as usize).checked_rem(shards.len())?])
    }
}

impl Offset {
    /// The offset so many messages further on.
    pub fn plus(self, messages: usize) -> Self {
        Self(self.0 + messages as u64)
    }

    /// How many messages lie between `earlier` and this; none if it is not earlier.
    pub fn since(self, earlier: Self) -> usize {
        usize::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(usize::MAX)
    }
}

const SLOT_BITS: u32 = limits::REQUEST_MESSAGES.ilog2();
const ENTRY_BITS: u32 = ShardId::LIMIT.ilog2() + ShardId::INDEX_BITS;

impl ShardId {
    /// The most shards that a cluster can have.
    pub const LIMIT: u16 = 512;
    /// The bits of a log index that count within its shard.
    pub const INDEX_BITS: u32 = 40;

    /// The shard whose log has this index.
    pub fn of_index(index: u64) -> Self {
        Self(u16::try_from(index >> Self::INDEX_BITS).unwrap_or(u16::MAX))
    }

    /// Where its log begins.
    pub fn first_index(self) -> u64 {
        u64::from(self.0) << Self::INDEX_BITS
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Locator {
    /// Sorts after every locator, to end a scan.
    pub const LAST: Self = Self(u64::MAX);

    /// Panics if either number is out of range.
    pub fn new(entry: u64, slot: u16) -> Self {
        assert!(
            entry >> ENTRY_BITS == 0 && slot >> SLOT_BITS == 0,
            "entry {entry} slot {slot} has no locator"
        );
        Self(entry << SLOT_BITS | u64::from(slot))
    }

    /// The locator that a client gave back, if it can be one.
    pub fn from_i64(number: i64) -> Option<Self> {
        u64::try_from(number).ok().map(Self)
    }

    /// As classic RocketMQ clients carry it.
    pub fn to_i64(self) -> i64 {
        self.0.cast_signed()
    }

    /// The index of its log entry.
    pub fn entry(self) -> u64 {
        self.0 >> SLOT_BITS & ((1 << ENTRY_BITS) - 1)
    }

    /// The shard that has its bytes.
    pub fn shard(self) -> ShardId {
        ShardId::of_index(self.entry())
    }

    /// Its position in that entry.
    pub fn slot(self) -> u16 {
        u16::try_from(self.0 & ((1 << SLOT_BITS) - 1)).expect("masked to 14 bits")
    }

    /// The id of a message that was sent without one. It needs no index to be found again.
    pub fn message_id(self) -> String {
        let digit = |position: u32| b"0123456789ABCDEF"[(self.0 >> (position * 4) & 0xF) as usize];
        String::from_utf8((0..16).rev().map(digit).collect()).expect("digits are ASCII")
    }

    /// The inverse of [`message_id`](Self::message_id).
    pub fn from_message_id(id: &str) -> Option<Self> {
        Self::from_i64(i64::from_str_radix(id, 16).ok()?)
    }
}

/// Names a half message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionId(pub Locator);

/// Names a delayed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecallHandle {
    /// When it is due.
    pub due_ms: u64,
    /// Where its bytes are.
    pub locator: Locator,
}

/// Names one delivery of a leased message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The set of leases that it is in.
    pub ledger: LedgerId,
    /// The number of the lease there.
    pub lease: u64,
    /// Tells this delivery from the others.
    pub delivery: u64,
}

impl Receipt {
    /// The shard that has its lease: a delivery is named by its entry.
    pub fn shard(self) -> ShardId {
        ShardId::of_index(self.delivery)
    }
}

/// Writes a handle: a letter for its kind, its numbers in hex, and a checksum, so that a mangled one is
/// refused instead of naming something else.
fn write_handle(f: &mut fmt::Formatter<'_>, kind: char, numbers: &[u64]) -> fmt::Result {
    let mut text = String::with_capacity(64);
    numbers.iter().try_for_each(|number| write!(text, "{number:x}-"))?;
    write!(f, "{kind}{text}{}", checksum(&text))
}

fn checksum(text: &str) -> String {
    format!("{:06x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 40)
}

fn read_handle<const N: usize>(text: &str, kind: char) -> Option<[u64; N]> {
    let text = text.strip_prefix(kind)?;
    let (numbers, sum) = text.split_at(text.rfind('-')? + 1);
    if sum != checksum(numbers) {
        return None;
    }
    let numbers = numbers
        .split_terminator('-')
        .take(N + 1)
        .map(|number| u64::from_str_radix(number, 16).ok());
    numbers.collect::<Option<Vec<u64>>>()?.try_into().ok()
}

impl fmt::Display for TransactionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_handle(f, 't', &[self.0.0])
    }
}

impl FromStr for TransactionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = read_handle(text, 't').map(|[locator]| Self(Locator(locator)));
        id.ok_or_else(|| {
            Code::InvalidArgument.because(format_args!("{} is not a transaction id", quoted(text)))
        })
    }
}

impl fmt::Display for RecallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_handle(f, 'd', &[self.due_ms, self.locator.0])
    }
}

impl FromStr for RecallHandle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let handle = read_handle(text, 'd')
            .map(|[due_ms, locator]| Self { due_ms, locator: Locator(locator) });
        handle.ok_or_else(|| {
            Code::InvalidArgument.because(format_args!("{} is not a recall handle", quoted(text)))
        })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_handle(f, 'r', &[self.shard().0.into(), self.ledger.0, self.lease, self.delivery])
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match read_handle(text, 'r') {
            Some([shard, ledger, lease, delivery])
                if shard == u64::from(ShardId::of_index(delivery).0) =>
            {
                Ok(Self { ledger: LedgerId(ledger), lease, delivery })
            }
            _ => {
                Err(Code::InvalidReceipt.because(format_args!("{} is not a receipt", quoted(text))))
            }
        }
    }
}

/// The hash that stands for an id, key or order key in commands and tables.
pub fn text_hash(text: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_locator_is_still_a_positive_i64() {
        let locator = Locator::new((1 << 44) - 1, (1 << 14) - 1);
        assert_eq!((locator.entry(), locator.slot()), ((1 << 44) - 1, (1 << 14) - 1));
        assert_eq!(Locator::from_i64(locator.to_i64()), Some(locator));
        assert_eq!(Locator::from_i64(-1), None);
        assert_eq!(Locator::new(3, 10).message_id(), "000000000000C00A");
        assert_eq!(Locator::from_message_id("000000000000C00A"), Some(Locator::new(3, 10)));
    }

    #[test]
    fn a_receipt_with_any_character_changed_is_refused() {
        let receipt = Receipt { ledger: LedgerId(7), lease: 300, delivery: 2 };
        let text = receipt.to_string();
        assert_eq!(text.parse(), Ok(receipt));
        for position in 0..text.len() {
            let mut mangled = text.clone();
            mangled.replace_range(
                position..=position,
                if text[position..].starts_with('1') { "2" } else { "1" },
            );
            assert_eq!(
                mangled.parse::<Receipt>().unwrap_err().code,
                Code::InvalidReceipt,
                "{mangled}"
            );
        }
    }
}
