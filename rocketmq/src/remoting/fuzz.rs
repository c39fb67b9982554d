//! Reads any bytes as what classic clients send, and as what a mirror's source answers.

use bytes::{BufMut, Bytes};
use holdfast_broker::{Locator, Message, Offset, QueueId, Stored, TopicName, limits};
use serde_json::Value;

use super::{
    delay::{Sender, take_visibility},
    remote::record_of,
    wire::{
        self, Command, Encoding, Language, PREFIX_BYTES, Prefix,
        group_config::GroupConfig,
        json, properties,
        record::{self, NO_HOST, Record},
        signature,
    },
};
use crate::compression::{
    ExpandError, expand,
    tests::{CODECS, pack},
};

const PLAIN_BYTES: usize = 20_000;

fn frame_of(command: &Command) -> Vec<u8> {
    let mut out = Vec::new();
    wire::encode(command, &mut out);
    [&out, &command.body[..]].concat()
}

/// Splits off a frame, as a connection does.
fn next_command(input: &mut &[u8]) -> Option<Command> {
    let prefix = Prefix::read(input.split_off(..PREFIX_BYTES)?.try_into().ok()?).ok()?;
    let command = prefix.command(input.split_off(..prefix.header_bytes)?).ok()?;
    Some(command.with_body(input.split_off(..prefix.body_bytes)?.to_vec()))
}

/// Every command survives both encodings, and ends where the next begins.
fn frames(mut input: &[u8]) -> Option<()> {
    while !input.is_empty() {
        let before = input.len();
        let command = next_command(&mut input)?;
        assert!(command.body.len() + input.len() < before && command.size() < 3 * before);
        _ = (signature::credentials(&command), command.client_version());
        let is_short = [command.code, command.version].iter().all(|it| i16::try_from(*it).is_ok());
        for encoding in [Encoding::Json].into_iter().chain(is_short.then_some(Encoding::Binary)) {
            let sent = Command { encoding, language: Language::Java, ..command.clone() };
            let frame = frame_of(&sent);
            let mut stream = &[&frame, &b"next"[..]].concat()[..];
            assert_eq!((next_command(&mut stream).as_ref(), stream), (Some(&sent), &b"next"[..]));
            assert_eq!(wire::decode(&frame.into()).unwrap(), sent);
        }
    }
    Some(())
}

/// Lets the header grow and shrink, which its lengths would not.
fn header(input: &[u8]) -> Option<()> {
    let (encoding, header) = input.split_first()?;
    let length = u32::try_from(header.len()).unwrap();
    let prefix = [4 + length, u32::from(*encoding) << 24 | length].map(u32::to_be_bytes);
    frames(&[prefix.as_flattened(), header].concat())
}

fn record_bytes(message: Message) -> Vec<u8> {
    let stored = Stored {
        message,
        sent_to: TopicName::new("orders").unwrap(),
        queue: QueueId(1),
        offset: Offset(2),
        locator: Locator::new(3, 0),
        stored_at_ms: 4,
        checks: 0,
    };
    let mut out = Vec::new();
    Record::new(&stored, &stored.sent_to, NO_HOST).write(&mut out);
    out
}

fn assert_reaches_a_consumer(message: Message) {
    let [raw] = &record::read_all(&record_bytes(message.clone()).into()).unwrap()[..] else {
        panic!("not one record")
    };
    assert!(raw.is_intact && raw.item.body == message.body);
    if message.size() - message.body.len() > properties::SENT_LIMIT_BYTES / 4 {
        return;
    }
    let shown = properties::decode(str::from_utf8(&raw.item.properties).unwrap());
    let own = message.properties.iter().map(|(name, value)| (name.as_str(), value));
    let keys = message.keys.join(" ");
    let known = [("UNIQ_KEY", &message.id), ("TAGS", &message.tag), ("KEYS", &keys)];
    for (name, value) in own.chain(known).filter(|(_, value)| !value.is_empty()) {
        assert_eq!(shown.get(name), Some(&*value.replace('\x01', "\u{FFFD}")), "{name}");
    }
}

fn sent_properties(text: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(text);
    let mut properties = properties::decode(&text);
    let sender = Sender { producer_group: Some("tills"), redeliveries: 0 };
    let (_, kept) = take_visibility(&mut properties, &sender).ok()?;
    let message = properties.into_message(kept);
    assert!(message.keys.len() <= limits::PROPERTIES);
    assert_reaches_a_consumer(message);
    Some(())
}

fn batch(input: &[u8]) -> Option<()> {
    let mut yielded = 0;
    for item in record::batch_items(&Bytes::copy_from_slice(input)) {
        let item = item.ok()?;
        yielded += 22 + item.body.len() + item.properties.len();
        assert!(yielded <= input.len());
        sent_properties(&item.properties);
    }
    assert_eq!(yielded, input.len());
    Some(())
}

fn records(input: &[u8]) -> Option<()> {
    for mut raw in record::read_all(&Bytes::copy_from_slice(input)).ok()? {
        // As if its checksum were right.
        raw.is_intact = true;
        let message = record_of(raw).message.ok()?;
        assert!(!message.id.is_empty() && message.body.len() <= limits::BODY_BYTES);
        assert_reaches_a_consumer(message);
    }
    Some(())
}

/// The limit is exact.
fn compressed(input: &[u8]) -> Option<()> {
    let (codec, packed) = input.split_first()?;
    let codec = *CODECS.get(usize::from(*codec))?;
    let plain = expand(codec, packed, PLAIN_BYTES).ok()?;
    assert!(plain.len() <= PLAIN_BYTES);
    assert_eq!(expand(codec, packed, plain.len()).unwrap(), plain);
    let refusal = expand(codec, packed, plain.len().checked_sub(1)?);
    assert!(matches!(refusal, Err(ExpandError::TooLarge(_))));
    Some(())
}

/// Plain JSON means what it always does.
fn fastjson(text: &[u8]) -> Option<()> {
    let value = json::parse::<Value>(text).ok();
    if let Ok(plain) = serde_json::from_slice::<Value>(text) {
        assert_eq!(value, Some(plain));
    }
    if let Ok(group) = serde_json::from_value::<GroupConfig>(value?) {
        let delays = group.into_change().1.retry_delays_ms.unwrap_or_default();
        assert!(delays.len() <= limits::RETRY_DELAYS.max(text.len()));
    }
    Some(())
}

#[test]
fn fuzz_remoting() {
    let text = "UNIQ_KEY\x01id\x02TAGS\x01paid\x02KEYS\x01a b\x02size\x01L\x02";
    let marks = ["", "DELAY\x013", "TIMER_DELIVER_MS\x019", "TRAN_MSG\x01true\x02PGROUP\x01tills"];
    let sent = marks.map(|mark| [text, mark].concat().into_bytes());
    let send = Command::question(10).with("topic", "orders").with("properties", text);
    let send = signature::sign(send.with_remark("größe").with_body("body"), "ada", "secret");
    let [json, binary] = [Encoding::Json, Encoding::Binary]
        .map(|encoding| frame_of(&Command { encoding, ..send.clone() }));
    let header_of = |frame: &[u8]| [&frame[4..5], &frame[8..frame.len() - 4]].concat();
    let headers = vec![header_of(&json), header_of(&binary)];

    let mut item = [&[0; 16][..], b"\0\0\0\x04body"].concat();
    item.put_u16(text.len().try_into().unwrap());
    item.put_slice(text.as_bytes());

    let plain = [text.repeat(9), send.fields.text("Signature").unwrap().into()].concat();
    let packed = CODECS.map(|codec| pack(codec, plain.as_bytes()));
    let message = properties::decode(text).into_message(Default::default());
    let record = |body: &[u8], system_flags: u32| {
        let mut record = record_bytes(Message { body: body.to_vec().into(), ..message.clone() });
        record[36..40].copy_from_slice(&system_flags.to_be_bytes());
        record
    };
    let stored = vec![record(b"body", 8).repeat(2), record(&packed[0], 0x301)];

    let group = r#"{"groupName":"g","retryMaxTimes":3,"groupRetryPolicy":{"type":"EXPONENTIAL",
        "exponentialRetryPolicy":{"initial":5,"max":900,"multiplier":2}}}"#;
    let table = json::map([(r#"{"queueId":0,"topic":"a\"b"}"#, json::map([(0, "[1.5,null]")]))]);
    holdfast_fuzz::run(&[
        (frames, vec![[json, binary].concat()]),
        (header, headers),
        (sent_properties, sent.into()),
        (batch, vec![item.repeat(2)]),
        (records, stored),
        (compressed, (0..).zip(packed).map(|(codec, it)| [vec![codec], it].concat()).collect()),
        (fastjson, vec![group.into(), table.into()]),
    ]);
}
