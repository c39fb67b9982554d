//! The commit log offsets that a classic client holds across the upgrade.

use anyhow::Result;
use holdfast_tests::{Frame, Node, Raw, stock::merged};
use serde_json::{Value, json};

use crate::api::{self, Api};

const SEND: i64 = 10;
const VIEW: i64 = 33;
const SEND_BACK: i64 = 36;
const END_TRANSACTION: i64 = 37;

const PREPARED: u32 = 4;
const COMMIT: u32 = 8;
/// The delay levels of 1 s and 10 s.
const LEVELS: [u32; 2] = [1, 3];

pub(crate) struct Handles {
    plain: u64,
    half: u64,
}

impl Handles {
    pub(crate) async fn store(node: &Node) -> Result<Self> {
        let retried = send(node, "failed before", 0, "").await?;
        send_back(node, retried, LEVELS[1]).await?;
        Ok(Self {
            plain: send(node, "failed after", 0, "").await?,
            half: send(node, "half", PREPARED, "\x02TRAN_MSG\x01true\x02PGROUP\x01p").await?,
        })
    }

    pub(crate) async fn redeem(&self, node: &Node) -> Result<()> {
        let viewed = call(node, VIEW, json!({"offset": self.plain}), "").await?;
        assert_eq!(viewed.messages(), ["failed after"]);
        send_back(node, self.plain, LEVELS[0]).await?;
        let commit = json!({"commitLogOffset": self.half, "commitOrRollback": COMMIT});
        call(node, END_TRANSACTION, commit, "").await?;

        let api = Api::of(node);
        api.comes_to_hold("classic", &["failed after", "failed before", "half"]).await?;
        api.comes_to_hold("%RETRY%classic", &["failed after", "failed before"]).await
    }
}

/// Returns the commit log offset, with which the reply's id ends.
async fn send(node: &Node, body: &str, flag: u32, more_properties: &str) -> Result<u64> {
    let properties = format!("UNIQ_KEY\x01{body}{more_properties}");
    let fields = json!({"queueId": 0, "sysFlag": flag, "properties": properties});
    Ok(u64::from_str_radix(&call(node, SEND, fields, body).await?.field("msgId")[16..], 16)?)
}

async fn send_back(node: &Node, offset: u64, level: u32) -> Result<Frame> {
    let fields = json!({"group": "classic", "offset": offset, "delayLevel": level});
    call(node, SEND_BACK, fields, "").await
}

async fn call(node: &Node, code: i64, fields: Value, body: &str) -> Result<Frame> {
    let fields = merged(json!({"topic": "classic", "producerGroup": "p"}), fields);
    Raw::connect(node).await?.ok(code, api::root().classic(&fields, body), body).await
}
