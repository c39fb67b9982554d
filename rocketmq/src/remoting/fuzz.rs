//! Property tests of the decoders. `PROPTEST_CASES` makes a long run of them.

use bytes::Bytes;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::{
    Command, Encoding, Fields, Prefix, encode, frame::take, properties, record, signature,
};
use crate::compression::{Codec, expand};

fn command() -> impl Strategy<Value = Command> {
    let encoding = prop_oneof![Just(Encoding::Json), Just(Encoding::Binary)];
    let fields = vec(("AccessKey|Signature|.{0,8}", "(?s).{0,12}"), 0..6);
    (any::<(i16, i16, i32, i32)>(), encoding, "(?s).{0,12}", fields, vec(any::<u8>(), 0..64))
        .prop_map(|((code, version, opaque, flag), encoding, remark, fields, body)| Command {
            code: code.into(),
            encoding,
            version: version.into(),
            opaque,
            flag,
            remark,
            fields: Fields(fields.into_iter().map(|(name, value)| (name.into(), value)).collect()),
            body: body.into(),
            ..Command::default()
        })
}

fn stream(commands: &[Command]) -> Vec<u8> {
    let mut out = Vec::new();
    for command in commands {
        encode(command, &mut out);
        out.extend_from_slice(&command.body);
    }
    out
}

fn decode(input: &mut &[u8]) -> Option<Command> {
    let prefix = Prefix::read(take(input, 8).ok()?.try_into().ok()?).ok()?;
    let command = prefix.command(take(input, prefix.header_bytes).ok()?).ok()?;
    Some(command.with_body(take(input, prefix.body_bytes).ok()?.to_vec()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn commands_survive_the_wire(sent in vec(command(), 1..4)) {
        let bytes = stream(&sent);
        let mut input = &bytes[..];
        let received: Vec<_> = std::iter::from_fn(|| decode(&mut input)).collect();
        prop_assert_eq!(received, sent);
        prop_assert!(input.is_empty());
    }

    #[test]
    fn damage_panics_no_decoder(sent in vec(command(), 1..3), damage in vec(any::<(Index, u8)>(), 1..6)) {
        let mut bytes = stream(&sent);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let mut input = &bytes[..];
        while let Some(command) = decode(&mut input) {
            prop_assert!(command.body.len() + input.len() < bytes.len());
            signature::credentials(&command);
        }
    }

    #[test]
    fn a_batch_yields_no_more_than_it_holds(batch in vec(prop_oneof![9 => Just(0), 1 => 0..4u8], 0..200)) {
        let (batch, mut yielded) = (Bytes::from(batch), 0);
        for item in record::batch_items(&batch).flatten() {
            yielded += 22 + item.body.len() + item.properties.len();
            properties::decode(&String::from_utf8_lossy(&item.properties)).into_message(Default::default());
        }
        prop_assert!(yielded <= batch.len());
    }

    #[test]
    fn no_compressed_body_passes_the_limit(rest in vec(any::<u8>(), 0..100)) {
        for (codec, start) in [
            (Codec::Zlib, &b"\x78\x9c"[..]),
            (Codec::Lz4, b"\x04\x22\x4d\x18\x60\x40\x82"),
            (Codec::Zstd, b"\x28\xb5\x2f\xfd\x00\x00"),
        ] {
            let plain = expand(codec, &[start, &rest].concat(), 1000).unwrap_or_default();
            prop_assert!(plain.len() <= 1000);
        }
    }
}
