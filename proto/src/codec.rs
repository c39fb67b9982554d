//! Protobuf as usual, except that a send is counted before it is decoded. An empty message takes two bytes on
//! the wire and hundreds in memory, so a limit on bytes alone would let one request take gigabytes.

use std::{any::TypeId, marker::PhantomData};

use bytes::{Buf, Bytes};
use prost::{
    Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use tonic::{
    Status,
    codec::{self, DecodeBuf},
    metadata::MetadataValue,
};
use tonic_prost::ProstEncoder;

use crate::v1::{ERROR_CODE_KEY, MAX_ENCODED_BYTES, MAX_OBJECTS, MAX_VALUES, SendRequest};

/// Anything smaller is harmless, however it is made up.
const COUNTED_FROM_BYTES: usize = MAX_ENCODED_BYTES >> 8;

pub(crate) struct Codec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + 'static, U: Message + Default + 'static> codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Message + Default + 'static> codec::Decoder for Codec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode(buffer.copy_to_bytes(buffer.remaining())).map(Some)
    }
}

/// Decodes one message, as the services do.
pub fn decode<U: Message + Default + 'static>(bytes: Bytes) -> Result<U, Status> {
    if bytes.len() >= COUNTED_FROM_BYTES {
        if TypeId::of::<U>() == TypeId::of::<SendRequest>() {
            Counts::of_send(&bytes).check()?;
        }
        #[cfg(feature = "server")]
        if TypeId::of::<U>() == TypeId::of::<crate::rocketmq::SendMessageRequest>() {
            Counts::of_rocketmq_send(&bytes).check()?;
        }
    }
    U::decode(bytes).map_err(|error| Status::internal(error.to_string()))
}

/// What an encoded send is made of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Its messages.
    pub messages: usize,
    /// Their fields, keys and properties.
    pub values: usize,
}

impl Counts {
    /// Of a `holdfast.v1.SendRequest`.
    pub fn of_send(send: &[u8]) -> Self {
        const MESSAGES_TAG: u32 = 2;
        const MESSAGE_TAG: u32 = 1;
        let mut counts = Self::default();
        for outgoing in parts(send, MESSAGES_TAG) {
            counts.messages += 1;
            counts.values += parts(outgoing, MESSAGE_TAG).flat_map(fields).count();
        }
        counts
    }

    /// Of any request that nests three deep, as those of `holdfast.v1.Mirror` do. Text may count as more than it is.
    pub fn of_nested(request: &[u8]) -> Self {
        let mut counts = Self::default();
        for (_, part) in fields(request) {
            counts.messages += 1;
            counts.values +=
                fields(part).map(|(_, inner)| 1 + fields(inner).count()).sum::<usize>();
        }
        counts
    }

    /// Of an `apache.rocketmq.v2.SendMessageRequest`.
    #[cfg(feature = "server")]
    pub fn of_rocketmq_send(send: &[u8]) -> Self {
        const MESSAGES_TAG: u32 = 1;
        const SYSTEM_PROPERTIES_TAG: u32 = 3;
        let mut counts = Self::default();
        for message in parts(send, MESSAGES_TAG) {
            counts.messages += 1;
            counts.values += fields(message).count();
            counts.values += parts(message, SYSTEM_PROPERTIES_TAG).flat_map(fields).count();
        }
        counts
    }

    fn check(self) -> Result<(), Status> {
        let Self { messages, values } = self;
        if messages <= MAX_OBJECTS && values <= MAX_VALUES {
            return Ok(());
        }
        let mut status = Status::invalid_argument(format!(
            "the request has {messages} messages with {values} fields, keys and properties; send fewer at once"
        ));
        status.metadata_mut().insert(ERROR_CODE_KEY, MetadataValue::from_static("too_large"));
        Err(status)
    }
}

fn parts(encoded: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    fields(encoded).filter_map(move |(tag, content)| (tag == wanted).then_some(content))
}

/// Each field's tag, with its content if it has a length. Ends at a malformed field, as decoding will.
fn fields(mut encoded: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        if encoded.is_empty() {
            return None;
        }
        let (tag, wire_type) = decode_key(&mut encoded).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, tag, &mut encoded, DecodeContext::default()).ok()?;
            return Some((tag, &[][..]));
        }
        let length = decode_varint(&mut encoded).ok()?.try_into().ok()?;
        Some((tag, encoded.split_off(..length)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1;

    #[test]
    fn a_send_at_each_limit() {
        for (case, messages, keys, passes) in [
            ("the most messages", MAX_OBJECTS, 0, true),
            ("one message more", MAX_OBJECTS + 1, 0, false),
            ("the most keys", 2, MAX_VALUES / 2, true),
            ("more keys", 2, MAX_VALUES / 2 + 1, false),
        ] {
            let message =
                Some(v1::Message { keys: vec![String::new(); keys], ..Default::default() });
            let outgoing = v1::OutgoingMessage { message, queue: Some(1), visibility: None };
            let send = SendRequest {
                topic: "t".into(),
                messages: vec![outgoing; messages],
                sequence: None,
            };
            assert_eq!(Counts::of_send(&send.encode_to_vec()).check().is_ok(), passes, "{case}");
        }
    }
}
