//! How each protocol shows who is calling. It shares no code with the node.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

/// An access key and its secret.
#[derive(Clone, Debug)]
pub struct User {
    /// The access key.
    pub name: String,
    /// The secret.
    pub secret: String,
}

impl User {
    /// Whether or not the cluster has one like it.
    pub fn new(name: &str, secret: &str) -> Self {
        Self { name: name.into(), secret: secret.into() }
    }

    /// The `authorization` header of HTTP and native gRPC.
    pub fn basic(&self) -> String {
        format!("Basic {}", STANDARD.encode(format!("{}:{}", self.name, self.secret)))
    }

    /// The `authorization` header of a RocketMQ 5 call with this `x-mq-date-time`.
    pub fn rocketmq_5(&self, date: &str) -> String {
        let signature = hex::encode(self.sign(date.as_bytes()));
        format!("MQv2-HMAC-SHA1 Credential={}, Signature={signature}", self.name)
    }

    /// The fields of a classic request, with the access key and the signature.
    pub fn classic(&self, fields: &Value, body: &str) -> Value {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let given = fields.as_object().into_iter().flatten();
        let mut fields: BTreeMap<_, _> =
            given.map(|(name, it)| (name.as_str(), text(it))).collect();
        fields.insert("AccessKey", self.name.clone());
        let signed: String = fields.values().map(String::as_str).chain([body]).collect();
        fields.insert("Signature", STANDARD.encode(self.sign(signed.as_bytes())));
        json!(fields)
    }

    fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        let mac = Hmac::<sha1::Sha1>::new_from_slice(self.secret.as_bytes()).expect("any key");
        mac.chain_update(bytes).finalize().into_bytes().to_vec()
    }
}
