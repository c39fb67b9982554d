//! A message's properties: name, `0x01`, value, `0x02`, and again. Its id, tag and keys travel among them.

use holdfast_broker::{Attributes, Message, limits};

use super::system::{self, Shown};
use crate::attributes;

/// Clients read the length as an `i16`. Given more, Java drops the record and the rest of the reply.
const LIMIT_BYTES: usize = i16::MAX as usize;
/// Leaves room for what a delivery and a retry add.
pub(crate) const SENT_LIMIT_BYTES: usize = LIMIT_BYTES - 255;
/// A consumer's resend has all that it was delivered, and the client's own notes on top.
pub(crate) const RESENT_LIMIT_BYTES: usize = LIMIT_BYTES + 1024;

const ID: &str = "UNIQ_KEY";
const TAG: &str = "TAGS";
const KEYS: &str = "KEYS";
const ORDER_KEY: &str = "__SHARDINGKEY";
const TRACE_CONTEXT: &str = "TRACE_CONTEXT";

const SEPARATORS: [char; 2] = ['\u{1}', '\u{2}'];

/// As they were sent. Of two with one name, the later counts. Dozens of names are asked for and few are there, so
/// nothing is copied or sorted.
#[derive(Debug)]
pub(crate) struct Properties<'a>(Vec<(&'a str, &'a str)>);

pub(crate) fn decode(text: &str) -> Properties<'_> {
    let mut pairs = Vec::with_capacity(8);
    pairs.extend(text.split(SEPARATORS[1]).filter_map(|pair| pair.split_once(SEPARATORS[0])));
    Properties(pairs)
}

impl<'a> Properties<'a> {
    pub(crate) fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rev().find_map(|(own, value)| (*own == name).then_some(*value))
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<&'a str> {
        self.get(name).inspect(|_| self.0.retain(|(own, _)| *own != name))
    }

    /// Moves those that the broker knows into their own places.
    pub(crate) fn into_message(mut self, mut attributes: Attributes) -> Message {
        self.0.retain(|(name, _)| !system::is_passing(name));
        let mut take = |name| self.take(name).unwrap_or_default();
        let trace_context = Some(take(TRACE_CONTEXT)).filter(|context| !context.is_empty());
        attributes.extend(trace_context.map(|it| (attributes::TRACE_CONTEXT, it)));
        Message {
            id: take(ID).into(),
            tag: take(TAG).into(),
            keys: split_keys(take(KEYS)),
            order_key: take(ORDER_KEY).into(),
            attributes,
            properties: self.0.into_iter().map(|(name, it)| (name.into(), it.into())).collect(),
            ..Message::default()
        }
    }
}

/// Adds one to the text of some properties.
pub(crate) fn appended(text: &str, name: &str, value: impl std::fmt::Display) -> String {
    let [equals, end] = SEPARATORS;
    format!("{}{end}{name}{equals}{value}", text.trim_end_matches(end))
}

/// A trace message has more keys than the broker indexes. The surplus stays together as the last key.
fn split_keys(keys: &str) -> Vec<String> {
    keys.splitn(limits::PROPERTIES, ' ').filter(|key| !key.is_empty()).map(str::to_owned).collect()
}

/// Appends the message's properties: after those of `first`, which win over any of the same name, and before those
/// of `last`, which lose.
///
/// Other protocols allow more than fits here. A separator in their text becomes U+FFFD, so that it cannot
/// forge a property, and a property that would pass the limit is left out.
pub(super) fn encode(
    message: &Message,
    first: &[(&str, &str)],
    last: &Shown<'_>,
    out: &mut Vec<u8>,
) {
    let keys = message.keys.join(" ");
    let trace_context = message.attributes.get(attributes::TRACE_CONTEXT).unwrap_or_default();
    let retry_topic = message.properties.get(Message::RETRY_TOPIC).map_or("", String::as_str);
    let known = [
        // Never the one left out: without it, a client shows a retry under the wrong topic.
        (Message::RETRY_TOPIC, retry_topic),
        (ID, message.id.as_str()),
        (TAG, &message.tag),
        (KEYS, &keys),
        (ORDER_KEY, &message.order_key),
        (TRACE_CONTEXT, trace_context),
    ];
    let reserved = first.iter().chain(&known).copied();
    let own = message.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let own = own.filter(|(name, _)| reserved.clone().all(|(taken, _)| taken != *name));
    let is_free = |name: &str| {
        !message.properties.contains_key(name) && first.iter().all(|(taken, _)| *taken != name)
    };
    let last = last.iter().filter(|(name, _)| is_free(name)).map(|(name, value)| (*name, &**value));

    let end = out.len() + LIMIT_BYTES;
    for (name, value) in
        reserved.clone().filter(|(_, value)| !value.is_empty()).chain(own).chain(last)
    {
        let start = out.len();
        for (text, separator) in [(name, 1), (value, 2)] {
            if text.contains(SEPARATORS) {
                out.extend_from_slice(text.replace(SEPARATORS, "\u{FFFD}").as_bytes());
            } else {
                out.extend_from_slice(text.as_bytes());
            }
            out.push(separator);
        }
        if out.len() > end {
            out.truncate(start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(message: &Message) -> String {
        let mut out = Vec::new();
        encode(message, &[], &Vec::new(), &mut out);
        String::from_utf8(out).unwrap()
    }

    fn with_properties(pairs: &[(&str, &str)]) -> Message {
        let properties = pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Message { id: "id".into(), properties, ..Message::default() }
    }

    #[test]
    fn known_properties_become_parts_of_the_message_and_come_back() {
        let sent = "UNIQ_KEY\x01id\x02TAGS\x01red\x02KEYS\x01a b\x02WAIT\x01true\x02size\x017";
        let message = decode(sent).into_message(Attributes::default());
        let keys = vec!["a".into(), "b".into()];
        assert_eq!(
            message,
            Message { tag: "red".into(), keys, ..with_properties(&[("size", "7")]) }
        );
        assert_eq!(
            encoded(&message),
            "UNIQ_KEY\x01id\x02TAGS\x01red\x02KEYS\x01a b\x02size\x017\x02"
        );
    }

    #[test]
    fn the_later_of_two_with_one_name_counts() {
        let sent = "UNIQ_KEY\x01old\x02a\x011\x02UNIQ_KEY\x01id\x02a\x012";
        assert_eq!(
            decode(sent).into_message(Attributes::default()),
            with_properties(&[("a", "2")])
        );
    }

    #[test]
    fn more_keys_than_the_broker_takes_still_come_back() {
        let text = format!("KEYS\x01{}last\x02", "key ".repeat(200));
        let message = decode(&text).into_message(Attributes::default());
        assert_eq!(message.keys.len(), limits::PROPERTIES);
        assert_eq!(encoded(&message), text);
    }

    #[test]
    fn text_from_another_protocol_cannot_forge_a_tag() {
        let message = with_properties(&[("TAGS", "forged"), ("a", "b\x02TAGS\x01forged")]);
        assert_eq!(encoded(&message), "UNIQ_KEY\x01id\x02a\x01b\u{FFFD}TAGS\u{FFFD}forged\x02");
    }

    #[test]
    fn only_a_property_that_does_not_fit_is_left_out() {
        for (bytes, want) in
            [(LIMIT_BYTES - 15, ["UNIQ_KEY", "a"]), (LIMIT_BYTES - 14, ["UNIQ_KEY", "b"])]
        {
            let text = encoded(&with_properties(&[("a", &"x".repeat(bytes)), ("b", "small")]));
            assert!(text.len() <= LIMIT_BYTES);
            assert_eq!(decode(&text).0.iter().map(|(name, _)| *name).collect::<Vec<_>>(), want);
        }
    }
}
