//! The JSON of Java's fastjson, which writes a map's keys in their own type: `{0:"a"}`, or `{{"id":0}:"a"}`.

use std::fmt::Display;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Names a queue. The broker name is echoed, and otherwise ignored.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MessageQueue {
    #[serde(default)]
    pub(crate) broker_name: String,
    pub(crate) queue_id: u32,
    pub(crate) topic: String,
}

/// A map from keys and values that are JSON already. It has no white space, which Go could not read.
pub(crate) fn map<K: Display, V: Display>(entries: impl IntoIterator<Item = (K, V)>) -> String {
    let entries: Vec<_> =
        entries.into_iter().map(|(key, value)| format!("{key}:{value}")).collect();
    format!("{{{}}}", entries.join(","))
}

/// Reads it. A key that is no string becomes one, of its own text.
pub(crate) fn parse<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    let (mut plain, mut in_map) = (Vec::with_capacity(text.len() + 64), Vec::new());
    let (mut rest, mut is_key) = (text, false);
    while let Some(&first) = rest.first() {
        let is_odd_key = is_key && !matches!(first, b'"' | b'}') && !first.is_ascii_whitespace();
        let length = match first {
            _ if is_odd_key => key_length(rest),
            b'"' => string_length(rest),
            _ => 1,
        };
        let (token, after) = rest.split_at(length);
        match first {
            _ if is_odd_key => serde_json::to_writer(&mut plain, &String::from_utf8_lossy(token))?,
            _ => plain.extend_from_slice(token),
        }
        match first {
            _ if is_odd_key => {}
            b'{' | b'[' => in_map.push(first == b'{'),
            b'}' | b']' => _ = in_map.pop(),
            _ => {}
        }
        if !first.is_ascii_whitespace() {
            is_key = !is_odd_key && matches!(first, b'{' | b',') && in_map.last() == Some(&true);
        }
        rest = after;
    }
    serde_json::from_slice(&plain)
}

/// Of the string that `text` begins with.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

/// Up to the colon that ends it, and at least one byte.
fn key_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0_i64);
    while at < text.len() && (at == 0 || depth > 0 || text[at] != b':') {
        depth += i64::from(text[at] == b'{') - i64::from(text[at] == b'}');
        at += if text[at] == b'"' { string_length(&text[at..]) } else { 1 };
    }
    at
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn keys_of_any_kind_are_read() {
        let text = br#"{"a":{0:1, -2:[3,{}]},"b":{{"t":"}:\"","q":1}:{"c":"{4:"}}}"#;
        let want =
            json!({"a": {"0": 1, "-2": [3, {}]}, "b": {r#"{"t":"}:\"","q":1}"#: {"c": "{4:"}}});
        assert_eq!(parse::<Value>(text).unwrap(), want);
        (0..text.len()).for_each(|end| assert!(parse::<Value>(&text[..end]).is_err(), "{end}"));
    }
}
