//! Reads any bytes as the frames, headers and requests of RocketMQ 5's clients.

use std::{fmt::Debug, net::SocketAddrV4, str::FromStr, time::Duration};

use futures::FutureExt;
use holdfast_broker::{
    Code, Credentials, LedgerId, Locator, Message, RecallHandle, Receipt, TransactionId,
    Visibility, limits,
};
use holdfast_fuzz::{join, split};
use holdfast_proto::rocketmq::{self as wire, ReceiveMessageRequest, Resource};
use prost::Message as _;
use tonic::codegen::http::{HeaderMap, HeaderValue};

use super::{
    AuthorityMender,
    addresses::{Host, Resolver},
    consume, delivered, has_request,
    outgoing::outgoing,
    time,
};
use crate::attributes;

const NOW_MS: u64 = 1_800_000_000_000;
const HEADERS: [&str; 5] =
    ["authorization", "x-mq-date-time", "x-mq-language", "x-mq-client-version", "x-mq-client-id"];

/// The frames after mending, if their bytes arrive `step` at a time.
fn mended(frames: &[u8], step: usize) -> Vec<u8> {
    let (mut frames, mut mender) = (frames.to_vec(), AuthorityMender::default());
    let (mut passed, mut arrived) = (0_usize, 0);
    while arrived < frames.len() {
        arrived = frames.len().min(arrived + step);
        while let Some(more) = frames.get_mut(passed..arrived).and_then(|it| mender.clear_frame(it))
        {
            passed = passed.saturating_add(more);
        }
    }
    frames
}

fn frames(sent: &[u8]) -> Option<()> {
    let whole = mended(sent, sent.len());
    assert_eq!(mended(sent, 7), whole);
    assert_eq!(mended(&whole, sent.len()), whole);
    assert!(sent.iter().zip(&whole).all(|(old, new)| [*old, old & 0x7f, b'-'].contains(new)));
    assert_eq!(has_request(&whole), has_request(sent));
    (whole != sent).then(|| assert!(has_request(sent)))
}

fn headers(input: &[u8]) -> Option<()> {
    let mut headers = HeaderMap::new();
    for (name, value) in HEADERS.into_iter().zip(split(input)) {
        headers.insert(name, HeaderValue::from_bytes(value).ok()?);
    }
    assert!(super::introduction(&headers).version.len() <= 2 * input.len());
    assert!(super::refusal(&headers, Code::Unavailable.because("no")).status.is_some());
    let Credentials::Signature { access_key, signed, signature } = super::credentials(&headers)
    else {
        return None;
    };
    assert!(!access_key.is_empty() && !access_key.contains([',', '/']));
    assert!(access_key.len() + signed.concat().len() + 2 * signature.len() < input.len());
    Some(())
}

/// What is accepted is within the limits, and is accepted alike if a consumer sends it on.
fn message(input: &[u8]) -> Option<()> {
    let first = outgoing(wire::Message::decode(input).ok()?, NOW_MS).ok()?;
    first.message.check().unwrap();
    if let Visibility::At(due_ms) = first.visibility {
        assert!(due_ms <= NOW_MS + limits::millis(limits::DELAY));
    }
    let shown = delivered::half(Resource::default(), first.message.clone(), NOW_MS);
    let second = outgoing(shown, NOW_MS).unwrap();
    // A delivery drops what only a classic client notes, and fills in the sender's clock.
    let mut want = first.message;
    want.properties.retain(|name, _| second.message.properties.contains_key(name));
    if !want.attributes.has(attributes::BORN_MS) {
        want.attributes.set(attributes::BORN_MS, &NOW_MS.to_string());
    }
    assert_eq!(second.message, want);
    Some(())
}

/// A `grpc-timeout`, and a request whose wait must end before it.
fn receive(input: &[u8]) -> Option<()> {
    let mut parts = split(input);
    let timeout = time::timeout(str::from_utf8(parts.next()?).ok()?);
    let request = ReceiveMessageRequest::decode(parts.next()?).ok()?;
    let other = request.invisible_duration.and_then(time::duration);
    let wait = consume::wait(&request, timeout, other).ok()?;
    assert!(wait <= timeout?);
    Some(())
}

/// Takes a handle without its checksum.
fn handle<T: FromStr + ToString + PartialEq + Debug>(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    _ = text.parse::<T>();
    let checksum = holdfast_broker::text_hash(text.get(1..)?) >> 40;
    let handle: T = format!("{text}{checksum:06x}").parse().ok()?;
    assert_eq!(handle.to_string().parse().ok(), Some(handle));
    Some(())
}

/// Only hosts with a dot, which are not looked up.
fn address(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    text.rsplit_once(':').filter(|(host, _)| host.contains('.'))?;
    let found = Resolver::default().address(text, false).now_or_never().unwrap();
    if let Ok(plain) = text.parse::<SocketAddrV4>() {
        assert_eq!(found, Some((Host::Ip((*plain.ip()).into()), plain.port())));
    }
    found.map(drop)
}

#[test]
fn fuzz_grpc() {
    let mut coded = Vec::new();
    httlib_huffman::encode(b"10.0.0.1:1;10.0.0.2:2", &mut coded).unwrap();
    let requests = [(&b"\x41"[..], 0x80, &coded[..]), (b"\x40\x0a:authority", 0, b"a:1;b:2")]
        .map(|(name, flag, value)| super::authority::tests::request(name, flag, value).repeat(2));
    let signed = "MQv2-HMAC-SHA1 Credential=ada/eu, SignedHeaders=x-mq-date-time, Signature=0aF1";
    let sent = |(name, value): (&str, &str), order_key: &str| {
        let message = Message {
            id: "id".into(),
            tag: "paid".into(),
            keys: vec!["ada".into()],
            properties: [("größe".into(), "L".into())].into(),
            order_key: order_key.into(),
            attributes: [(name, value), (attributes::BORN_HOST, "till")].into_iter().collect(),
            redeliveries: 0,
            body: "body".into(),
        };
        delivered::half(Resource::default(), message, NOW_MS).encode_to_vec()
    };
    let messages = vec![
        sent((attributes::TRACE_CONTEXT, "00-1-2-01"), "ada"),
        sent((attributes::DUE_MS, "1800000000123"), ""),
        sent((attributes::TRANSACTIONAL, "true"), ""),
        sent((Message::PRIORITY, "2"), ""),
    ];
    let wait = Some(time::wire_duration(Duration::from_millis(1500)));
    let asked = ReceiveMessageRequest {
        long_polling_timeout: wait,
        invisible_duration: wait,
        ..ReceiveMessageRequest::default()
    };
    let locator = Locator::new(3, 1);
    let unsealed = |handle: &dyn ToString| {
        vec![handle.to_string().trim_end_matches(|it| it != '-').as_bytes().to_vec()]
    };
    holdfast_fuzz::run(&[
        (frames, requests.into()),
        (headers, vec![join(&[signed, "20260301T093000Z", "JAVA", "5.2.0", "till@1"])]),
        (message, messages),
        (receive, vec![join(&[b"3000m".to_vec(), asked.encode_to_vec()])]),
        (handle::<Receipt>, unsealed(&Receipt { ledger: LedgerId(1), lease: 2, delivery: 3 })),
        (handle::<RecallHandle>, unsealed(&RecallHandle { due_ms: NOW_MS, locator })),
        (handle::<TransactionId>, unsealed(&TransactionId(locator))),
        (address, vec!["10.0.0.1:9876".into(), "node.example:1".into()]),
    ]);
}
