//! The message that stands for a value. Every byte follows from the value, so a reader can verify it.

use holdfast_client::proto::{self, StoredMessage};

use crate::history::{Message, Place, Value};

pub(super) fn id(value: Value) -> String {
    format!("v{value}")
}

/// Most bodies are short. A few span several disk blocks and packets, and some of those go to body files.
pub(super) fn body(value: Value) -> String {
    let repeats = match value % 150 {
        50 => 12_000,
        0 | 100 => 2_000,
        _ => 1 + value % 20,
    };
    (0..repeats).map(|_| format!("{value} ")).collect()
}

pub(super) fn message(value: Value) -> proto::Message {
    proto::Message { id: id(value), body: body(value).into(), ..Default::default() }
}

pub(super) fn value_of(bytes: &[u8]) -> Option<Value> {
    let value = str::from_utf8(bytes).ok()?.split(' ').next()?.parse().ok()?;
    (body(value).as_bytes() == bytes).then_some(value)
}

pub(super) fn as_read(stored: &StoredMessage) -> Message {
    let value = stored.message.as_ref().and_then(|message| value_of(&message.body));
    Message { place: Place { queue: stored.queue, offset: stored.offset }, value, attempt: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_with_any_bit_flipped_or_cut_short_is_not_its_value() {
        let intact = body(1_234).into_bytes();
        assert_eq!(value_of(&intact), Some(1_234));
        for bit in 0..intact.len() * 8 {
            let mut damaged = intact.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(value_of(&damaged), None);
            assert_eq!(value_of(&intact[..bit / 8]), None);
        }
    }
}
