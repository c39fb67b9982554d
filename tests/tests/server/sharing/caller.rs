//! One user at one node, in all four protocols. It has a connection for each that it has used, and retries nothing.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use holdfast_proto::{
    rocketmq::HeartbeatResponse,
    v1::{ERROR_CODE_KEY, SendStreamResponse, send_stream_response::Outcome},
};
use holdfast_tests::{Dialer, Frame, Http, Node, Raw, Reply, User, in_time};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    protobuf::{self, NATIVE, ROCKETMQ},
    requests::{HEARTBEAT, PULL, SEND, fields},
};
use crate::{SECRET, basic};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Http,
    Native,
    Classic,
    Rocketmq5,
}

pub(super) const PROTOCOLS: [Protocol; 4] =
    [Protocol::Http, Protocol::Native, Protocol::Classic, Protocol::Rocketmq5];

#[derive(Debug)]
pub(super) struct Answer {
    /// `ok`, or the protocol's own name or number.
    pub(super) code: String,
    /// All of it. Names and bodies can be found in every encoding.
    pub(super) text: String,
}

impl Answer {
    pub(super) fn is_ok(&self) -> bool {
        self.code == "ok"
    }

    pub(super) fn is_refusal(&self) -> bool {
        ["unauthenticated", "unauthorized", "forbidden", "16"].contains(&&*self.code)
    }

    #[track_caller]
    pub(super) fn assert_ok(&self) {
        assert!(self.is_ok(), "{self:?}");
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self { code: reply.error_code().unwrap_or_else(|| "ok".into()), text: reply.text() }
    }
}

impl From<Frame> for Answer {
    fn from(frame: Frame) -> Self {
        let code = if frame.code() == 0 { "ok".into() } else { frame.code().to_string() };
        Self { code, text: format!("{} {}", frame.remark(), String::from_utf8_lossy(&frame.body)) }
    }
}

pub(super) struct Caller {
    pub(super) address: SocketAddr,
    /// Empty: it shows no credentials.
    pub(super) name: String,
    secret: String,
    pub(super) http: Http,
    grpc: Client<Dialer, Full<Bytes>>,
    classic: Mutex<Option<Raw>>,
}

impl Caller {
    pub(super) fn new(node: &Node, name: &str) -> Self {
        Self::at(node.address(), name, SECRET)
    }

    pub(super) fn at(address: SocketAddr, name: &str, secret: &str) -> Self {
        let authorization = if name.is_empty() { String::new() } else { basic(name, secret) };
        Self {
            address,
            name: name.into(),
            secret: secret.into(),
            http: Http::new(address).header("authorization", &authorization),
            grpc: Client::builder(TokioExecutor::new())
                .http2_only(true)
                .build(Dialer::new(address)),
            classic: Mutex::default(),
        }
    }

    /// The same user, with connections of its own.
    pub(super) fn again(&self) -> Self {
        Self::at(self.address, &self.name, &self.secret)
    }

    fn user(&self) -> User {
        User::new(&self.name, &self.secret)
    }

    /// `changes` go on top of the usual [`fields`].
    pub(super) async fn frame(&self, code: i64, changes: Value, body: &str) -> Result<Frame> {
        let fields = self.user().classic(&fields(changes), body);
        let mut classic = self.classic.lock().await;
        let raw = match &mut *classic {
            Some(raw) => raw,
            none => none.insert(Raw::connect_to(self.address).await?),
        };
        raw.call(code, fields, body).await
    }

    pub(super) async fn classic(&self, code: i64, changes: Value, body: &str) -> Result<Answer> {
        self.frame(code, changes, body).await.map(Answer::from)
    }

    /// As a classic member with the user's name, until the caller is dropped.
    pub(super) async fn join(&self, group: &str, topics: &[&str]) -> Result<Answer> {
        self.classic(HEARTBEAT, json!({}), &heartbeat(&self.name, group, topics)).await
    }

    pub(super) async fn native(&self, method: &str, values: Value) -> Result<Answer> {
        let authorization =
            if self.name.is_empty() { String::new() } else { basic(&self.name, &self.secret) };
        let (code, body) = self.call(NATIVE, method, &values, authorization).await?;
        let in_stream = || match SendStreamResponse::decode(body.get(5..)?).ok()?.outcome? {
            Outcome::Error(error) if method == "SendStream" => Some(error.code),
            _ => None,
        };
        let code = code.or_else(in_stream).unwrap_or_else(|| "ok".into());
        Ok(Answer { code, text: String::from_utf8_lossy(&body).into() })
    }

    pub(super) async fn rocketmq(&self, method: &str, values: Value) -> Result<Answer> {
        let authorization = self.user().rocketmq_5("today");
        let (_, body) = self.call(ROCKETMQ, method, &values, authorization).await?;
        // Every reply begins with its status.
        let length =
            u32::from_be_bytes(*body.get(1..).and_then(<[u8]>::first_chunk).context("no reply")?);
        let status = HeartbeatResponse::decode(&body[5..][..length as usize])?.status;
        let code = status.context("no status")?.code().as_str_name().to_lowercase();
        Ok(Answer { code, text: String::from_utf8_lossy(&body).into() })
    }

    /// Returns the native error code, and the reply or else the error's message.
    async fn call(
        &self,
        package: &str,
        name: &str,
        values: &Value,
        authorization: String,
    ) -> Result<(Option<String>, Bytes)> {
        let mut methods = protobuf::methods(package);
        let (path, method) = methods.find(|(_, it)| it.name() == name).context("no such method")?;
        let message = protobuf::encode(method.input_type(), values);
        let framed = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();
        let request = http::Request::post(format!("http://{}/{path}", self.address))
            .header("content-type", "application/grpc")
            .header("authorization", authorization)
            .header("x-mq-date-time", "today")
            .header("x-mq-client-id", values["client_id"].as_str().unwrap_or(&self.name))
            .body(Full::new(Bytes::from(framed)))?;
        let (head, body) = in_time(&path, self.grpc.request(request)).await??.into_parts();
        let header = |name| head.headers.get(name).and_then(|it| it.to_str().ok());
        Ok(match header(ERROR_CODE_KEY) {
            Some(code) => {
                let message = header("grpc-message").unwrap_or_default().replace("%20", " ");
                (Some(code.into()), message.into())
            }
            // This stream never ends.
            None if name == "CheckTransactions" => (None, Bytes::new()),
            None => (None, in_time(&path, body.collect()).await??.to_bytes()),
        })
    }

    /// Sends one message to queue 0, where the protocol lets it choose.
    pub(super) async fn send(&self, protocol: Protocol, topic: &str, body: &str) -> Result<Answer> {
        match protocol {
            Protocol::Http => {
                let send = json!({"messages": [{"body": body, "queue": 0}]});
                self.http
                    .post(&format!("/v1/topics/{topic}/messages"), &send)
                    .await
                    .map(Answer::from)
            }
            Protocol::Native => {
                let messages = json!([{"message": {"body": body}, "queue": 0}]);
                self.native("Send", json!({"topic": topic, "messages": messages})).await
            }
            Protocol::Classic => self.classic(SEND, json!({"topic": topic}), body).await,
            Protocol::Rocketmq5 => self.rocketmq("SendMessage", outgoing(topic, body)).await,
        }
    }

    /// Reads up to 1,000 messages as a consumer of the group. Only a classic one needs the `offset` in queue 0.
    pub(super) async fn consume(
        &self,
        protocol: Protocol,
        (group, topic): (&str, &str),
        offset: usize,
    ) -> Result<Answer> {
        match protocol {
            Protocol::Http => {
                let receive = json!({"topic": topic, "max": 1000, "wait_ms": 0});
                self.http
                    .post(&format!("/v1/groups/{group}/receive"), &receive)
                    .await
                    .map(Answer::from)
            }
            Protocol::Native => {
                let receive =
                    json!({"group": group, "topic": topic, "max_messages": 1000, "wait_ms": 0});
                self.native("Receive", receive).await
            }
            Protocol::Classic => {
                let pull = json!({
                    "consumerGroup": group, "topic": topic, "sysFlag": 4, "queueOffset": offset, "maxMsgNums": 1000,
                });
                self.classic(PULL, pull, "").await
            }
            Protocol::Rocketmq5 => self.rocketmq("ReceiveMessage", receive(group, topic)).await,
        }
    }
}

/// The body of a classic consumer's heartbeat.
pub(super) fn heartbeat(id: &str, group: &str, topics: &[&str]) -> String {
    let topics: Value = topics.iter().map(|topic| json!({"topic": topic})).collect();
    json!({"clientID": id, "consumerDataSet": [{"groupName": group, "subscriptionDataSet": topics}]})
        .to_string()
}

/// A RocketMQ 5 send.
pub(super) fn outgoing(topic: &str, body: &str) -> Value {
    let system = json!({"message_id": rand::random::<u64>().to_string()});
    json!({"messages": [{"topic": topic, "body": body, "system_properties": system}]})
}

/// A RocketMQ 5 receive.
pub(super) fn receive(group: &str, topic: &str) -> Value {
    json!({
        "group": group, "message_queue": {"topic": topic}, "batch_size": 1000,
        "invisible_duration": {"seconds": 600}, "long_polling_timeout": {},
    })
}
