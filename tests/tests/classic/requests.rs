//! The codes and the usual fields of classic requests.

use anyhow::Result;
use holdfast_tests::{Frame, Raw};
use serde_json::{Value, json};

pub(crate) const SEND: i64 = 10;
pub(crate) const PULL: i64 = 11;
pub(crate) const QUERY_MESSAGES: i64 = 12;
pub(crate) const QUERY_OFFSET: i64 = 14;
pub(crate) const UPDATE_OFFSET: i64 = 15;
pub(crate) const PUT_TOPIC: i64 = 17;
pub(crate) const HEARTBEAT: i64 = 34;
pub(crate) const SEND_BACK: i64 = 36;
pub(crate) const END_TRANSACTION: i64 = 37;
pub(crate) const CONSUMER_LIST: i64 = 38;
pub(crate) const CHECK_TRANSACTION: i64 = 39;
pub(crate) const CONSUMERS_CHANGED: i64 = 40;
pub(crate) const LOCK: i64 = 41;
pub(crate) const ROUTE: i64 = 105;
pub(crate) const REPLY: i64 = 324;
pub(crate) const PUSH_REPLY: i64 = 326;
pub(crate) const POP: i64 = 200_050;
pub(crate) const ACK: i64 = 200_051;

pub(crate) const FOUND: i64 = 0;
pub(crate) const NO_NEW_MESSAGE: i64 = 19;
pub(crate) const OFFSET_MOVED: i64 = 21;
pub(crate) const NOT_FOUND: i64 = 22;
pub(crate) const NO_SUBSCRIPTION: i64 = 24;

/// Fields for any request about queue 0 of topic `t` and group `g`, with some changed.
pub(crate) fn fields(changes: Value) -> Value {
    let mut fields = json!({
        "topic": "t", "queueId": 0, "consumerGroup": "g", "sysFlag": 0, "queueOffset": 0, "maxMsgNums": 32,
        "subscription": "*", "suspendTimeoutMillis": 60_000,
    });
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fields
}

/// A pull that is held, with its filter inline.
pub(crate) fn held_at(offset: u64) -> Value {
    fields(json!({"sysFlag": 6, "queueOffset": offset}))
}

pub(crate) async fn send(client: &mut Raw, body: &str, tag: &str) -> Result<Frame> {
    let properties = format!("UNIQ_KEY\x01{body}\x02TAGS\x01{tag}");
    client.ok(SEND, fields(json!({"properties": properties})), body).await
}

pub(crate) async fn join(client: &mut Raw, id: &str, tags: &str) -> Result<Frame> {
    let consumer =
        json!({"groupName": "g", "subscriptionDataSet": [{"topic": "t", "subString": tags}]});
    client
        .ok(
            HEARTBEAT,
            json!({}),
            json!({"clientID": id, "consumerDataSet": [consumer]}).to_string(),
        )
        .await
}
