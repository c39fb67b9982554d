//! The JSON of Java's fastjson, which writes a map's keys in their own type: `{0:"a"}`, or `{{"id":0}:"a"}`.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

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
