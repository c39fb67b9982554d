//! Reads any bytes as a line of an export.

use holdfast_client::proto::{Awaits, WholeMessage, awaits::What, whole_message::Origin};
use holdfast_model::Message;
use serde_json::to_vec;

use super::{
    import::parse,
    lines::{Header, Line, Settings, VERSION},
};
use crate::survey::whole_of;

fn header(line: &[u8]) -> Option<()> {
    let header: Header = parse(Ok(line.into())).ok()?;
    let written = to_vec(&header).unwrap();
    let again: Header = parse(Ok(written.clone())).unwrap();
    let settings = again.settings.of_topic("orders").into();
    assert_eq!(to_vec(&Header { settings, ..again }).unwrap(), written);
    Some(())
}

/// What is imported can be exported and imported again, unchanged.
fn message(line: &[u8]) -> Option<()> {
    let read = |line: Vec<u8>| parse::<Line>(Ok(line)).and_then(WholeMessage::try_from);
    let message = read(line.into()).ok()?;
    assert!(message.message.as_ref().unwrap().body.len() < line.len());
    let written = to_vec(&Line::from(message.clone())).unwrap();
    assert!(!written.contains(&b'\n'));
    assert_eq!(read(written).unwrap(), message);
    Some(())
}

#[test]
fn fuzz_imports() {
    let first = Header {
        holdfast_export: VERSION,
        id: "1".into(),
        topic: "orders".into(),
        first_offsets: vec![0, 7],
        settings: Settings::default(),
    };
    let line = |body: &'static [u8], what: Option<What>| {
        let whole = whole_of(Message {
            id: "id".into(),
            tag: "paid".into(),
            keys: vec!["ada".into()],
            properties: [("größe".into(), "L\n".into())].into(),
            order_key: "ada".into(),
            attributes: [(Message::PRIORITY, "2")].into_iter().collect(),
            redeliveries: 1,
            body: body.into(),
        });
        let (awaits, sent_to) = (Some(Awaits { what }), Some("orders".into()));
        let origin = Some(Origin { attempts: 3, ..Origin::default() });
        to_vec(&Line::from(WholeMessage { awaits, sent_to, origin, ..whole })).unwrap()
    };
    let lines = vec![
        line(b"text", None),
        line(b"\xff\0", Some(What::DueMs(1_800_000_000_123))),
        line(b"", Some(What::ProducerGroup("tills".into()))),
    ];
    holdfast_fuzz::run(&[(header, vec![to_vec(&first).unwrap()]), (message, lines)]);
}
