//! Clients that never retry, and read only when they are told to.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use holdfast_proto::v1::{
    MAX_ENCODED_BYTES, Message, OutgoingMessage, SendRequest, messaging_client::MessagingClient,
};
use serde_json::{Value, json};
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tonic::transport::Channel;

pub(crate) struct Socket(BufReader<TcpStream>);

impl Socket {
    pub(crate) async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(1 << 10, stream)))
    }

    pub(crate) async fn ask_classic(
        &mut self,
        code: u32,
        fields: Value,
        body: &[u8],
    ) -> Result<()> {
        let header = json!({"code": code, "extFields": fields, "language": "JAVA", "version": 479});
        let header = header.to_string();
        let length = |bytes| u32::try_from(bytes).map(u32::to_be_bytes);
        let lengths = [length(4 + header.len() + body.len())?, length(header.len())?].concat();
        self.0.write_all(&[&lengths, header.as_bytes()].concat()).await?;
        Ok(self.0.write_all(body).await?)
    }

    /// Whether the reply reports success.
    pub(crate) async fn classic_reply(&mut self) -> Result<bool> {
        let (frame, head) = (self.0.read_u32().await?, self.0.read_u32().await?);
        let mut header = vec![0; head as usize];
        self.0.read_exact(&mut header).await?;
        self.pass_over((frame - 4 - head).into()).await?;
        Ok(serde_json::from_slice::<Value>(&header)?["code"] == 0)
    }

    /// `flags` tells how the body is compressed.
    pub(crate) async fn send_classic(
        &mut self,
        topic: &str,
        flags: u32,
        body: &[u8],
    ) -> Result<bool> {
        self.ask_classic(10, json!({"topic": topic, "queueId": 0, "sysFlag": flags}), body).await?;
        self.classic_reply().await
    }

    /// `line` is a method and a path.
    pub(crate) async fn ask_http(&mut self, line: &str, body: &[u8]) -> Result<()> {
        let length = body.len();
        let head =
            format!("{line} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n");
        self.write(head.as_bytes()).await?;
        self.write(body).await
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all(bytes).await?)
    }

    /// Whether the reply reports success.
    pub(crate) async fn http_reply(&mut self) -> Result<bool> {
        let mut head = String::new();
        while self.0.read_line(&mut head).await? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        self.pass_over(length.context("the node hung up")?.parse()?).await?;
        Ok(head.starts_with("HTTP/1.1 200"))
    }

    pub(crate) async fn call_http(&mut self, line: &str, body: &[u8]) -> Result<bool> {
        self.ask_http(line, body).await?;
        self.http_reply().await
    }

    async fn pass_over(&mut self, bytes: u64) -> Result<()> {
        let passed = io::copy(&mut (&mut self.0).take(bytes), &mut io::sink()).await?;
        anyhow::ensure!(passed == bytes, "the node hung up");
        Ok(())
    }
}

pub(crate) async fn grpc(address: SocketAddr) -> Result<MessagingClient<Channel>> {
    let channel = Channel::from_shared(format!("http://{address}"))?.connect().await?;
    Ok(MessagingClient::new(channel).max_decoding_message_size(MAX_ENCODED_BYTES))
}

pub(crate) fn send_request(topic: &str, message: Message, copies: usize) -> SendRequest {
    let outgoing = OutgoingMessage { message: Some(message), queue: Some(0), visibility: None };
    SendRequest { topic: topic.into(), messages: vec![outgoing; copies], sequence: None }
}
