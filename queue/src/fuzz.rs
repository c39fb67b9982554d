//! Reads any bytes as the payload of a log entry.

use bytes::Bytes;
use holdfast_model::{GroupName, Message, Offset, TopicChange, TopicName};

use crate::{
    command::Command,
    entry::{Draft, Entry},
};

/// Reading every slot's command takes quadratic time.
const SLOTS: u16 = 16;

fn read(payload: Bytes) -> Option<Draft> {
    let entry = Entry::parse(1, payload).ok()?;
    let slots = (0..SLOTS).take_while(|slot| entry.has(*slot));
    let (mut cursor, mut messages) = (entry.cursor(), Vec::new());
    for slot in slots.clone() {
        let alone = entry.message(slot).ok();
        let among_others = cursor.message(slot, slots.clone().skip(usize::from(slot) + 1)).ok();
        assert!(among_others.is_none() || among_others == alone);
        messages.push(alone.map(|(_, message)| message));
    }
    for message in messages.iter().flatten() {
        assert!(message.body.len() < entry.size());
        _ = (message.check(), message.priority(), message.first_failed());
    }
    let commands = entry.commands().ok()?;
    for slot in 0..=slots.last().unwrap_or(0) {
        entry.stored_for(slot).unwrap();
    }
    Some(Draft {
        topic: entry.topic,
        commands,
        messages: messages.into_iter().collect::<Option<_>>()?,
    })
}

fn entry(payload: &[u8]) -> Option<()> {
    let draft = read(Bytes::copy_from_slice(payload))?;
    let encoded = draft.encode();
    let again = read(encoded.clone()).unwrap();
    assert_eq!((&again.topic, &again.messages), (&draft.topic, &draft.messages));
    assert_eq!(again.encode(), encoded);
    Some(())
}

#[test]
fn fuzz_entries() {
    let (topic, group) = (TopicName::new("orders").unwrap(), GroupName::new("billing").unwrap());
    let message = Message {
        id: "id".into(),
        tag: "paid".into(),
        keys: vec!["ada".into()],
        properties: [("size".into(), "L".into())].into(),
        attributes: [("flag", "1"), (Message::PRIORITY, "2")].into_iter().collect(),
        body: "body".into(),
        ..Message::default()
    };
    let commands = [
        Command::FireTimers,
        Command::PutTopic { topic: topic.clone(), change: TopicChange::default(), avoided: vec![] },
        Command::DropLetters { group, offsets: vec![Offset(1)..Offset(3)] },
    ];
    let messages = vec![message, Message::default()];
    let alone = commands.clone().map(|it| Draft { commands: vec![it], ..Draft::default() });
    let full = Draft { topic: Some(topic), commands: commands.into(), messages };
    let seeds = alone.iter().chain([&full]).map(|draft| draft.encode().into());
    holdfast_fuzz::run(&[(entry, seeds.collect())]);
}
