//! A classic RocketMQ client that sends exactly what it is told to. It shares no code with the node.

use std::{collections::VecDeque, net::SocketAddr};

use anyhow::{Result, ensure};
use bytes::Buf;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use crate::{Node, in_time};

/// A request or a reply from a node.
#[derive(Debug)]
pub struct Frame {
    header: Value,
    /// What follows the header.
    pub body: Vec<u8>,
}

impl Frame {
    /// What a request asks, or how a reply went: 0 is success.
    pub fn code(&self) -> i64 {
        self.header["code"].as_i64().expect("a frame has a code")
    }

    /// Why a request failed.
    pub fn remark(&self) -> &str {
        self.header["remark"].as_str().unwrap_or_default()
    }

    /// A field of the header, which must be there.
    pub fn field(&self, name: &str) -> &str {
        self.header["extFields"][name].as_str().unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    /// The body, which must be JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    /// The offsets and bodies of the records in a pull's reply.
    pub fn records(&self) -> Vec<(u64, &[u8])> {
        let (mut rest, mut records) = (&self.body[..], Vec::new());
        while !rest.is_empty() {
            let length = |at: usize| (&rest[at..]).get_u32() as usize;
            records.push(((&rest[20..]).get_u64(), &rest[88..][..length(84)]));
            rest = &rest[length(0)..];
        }
        records
    }

    /// Those bodies, as text.
    pub fn messages(&self) -> Vec<String> {
        self.records().into_iter().map(|(_, body)| String::from_utf8_lossy(body).into()).collect()
    }
}

/// One connection.
#[derive(Debug)]
pub struct Raw<S = TcpStream> {
    /// For bytes that are no frame.
    pub stream: S,
    /// Which client it claims to be.
    pub language: &'static str,
    opaque: i64,
    unclaimed: VecDeque<Frame>,
}

impl Raw {
    /// Connects without TLS.
    pub async fn connect(node: &Node) -> Result<Self> {
        Self::connect_to(node.address()).await
    }

    /// The same, to any address.
    pub async fn connect_to(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self::over(stream))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Raw<S> {
    /// Speaks on a stream that is open.
    pub fn over(stream: S) -> Self {
        Self { stream, language: "OTHER", opaque: 0, unclaimed: VecDeque::new() }
    }

    /// Sends a request, and returns its number.
    pub async fn ask(&mut self, code: i64, fields: Value, body: impl AsRef<[u8]>) -> Result<i64> {
        self.opaque += 1;
        let header = json!({
            "code": code, "extFields": fields, "language": self.language, "opaque": self.opaque, "version": 479,
        })
        .to_string();
        let lengths = [4 + header.len() + body.as_ref().len(), header.len()];
        let [frame, head] = lengths.map(|length| u32::try_from(length).map(u32::to_be_bytes));
        self.stream
            .write_all(&[&frame?, &head?, header.as_bytes(), body.as_ref()].concat())
            .await?;
        self.stream.flush().await?;
        Ok(self.opaque)
    }

    /// The reply to the request with this number.
    pub async fn answer(&mut self, number: i64) -> Result<Frame> {
        self.next(|header| header["flag"] == 1 && header["opaque"] == number).await
    }

    /// The next request with this code from the node.
    pub async fn notice(&mut self, code: i64) -> Result<Frame> {
        self.next(|header| header["flag"] == 2 && header["code"] == code).await
    }

    /// Drops the notices that have been read so far.
    pub fn forget_notices(&mut self) {
        self.unclaimed.retain(|frame| frame.header["flag"] != 2);
    }

    /// Sends a request, and waits for its reply.
    pub async fn call(
        &mut self,
        code: i64,
        fields: Value,
        body: impl AsRef<[u8]>,
    ) -> Result<Frame> {
        let number = self.ask(code, fields, body).await?;
        self.answer(number).await
    }

    /// [`call`](Self::call), repeated like a client's while the node is between leaders. It must succeed.
    pub async fn ok(&mut self, code: i64, fields: Value, body: impl AsRef<[u8]>) -> Result<Frame> {
        let mut reply = self.call(code, fields.clone(), &body).await?;
        for _ in 0..10 {
            if reply.code() == 14 {
                reply = self.call(code, fields.clone(), &body).await?;
            }
        }
        ensure!(reply.code() == 0, "request {code} failed: {}", reply.header);
        Ok(reply)
    }

    /// Waits for the node to close the connection, having sent nothing more.
    pub async fn closed(&mut self) -> Result<()> {
        let read = in_time("the node hangs up", self.stream.read_u8()).await?;
        ensure!(read.is_err(), "the node answered");
        Ok(())
    }

    async fn next(&mut self, wanted: impl Fn(&Value) -> bool) -> Result<Frame> {
        loop {
            if let Some(place) = self.unclaimed.iter().position(|frame| wanted(&frame.header)) {
                return Ok(self.unclaimed.remove(place).expect("it was just found"));
            }
            let frame = in_time("a frame arrives", self.read()).await??;
            self.unclaimed.push_back(frame);
        }
    }

    async fn read(&mut self) -> Result<Frame> {
        let (length, header_length) =
            (self.stream.read_u32().await?, self.stream.read_u32().await?);
        let mut header = vec![0; length as usize - 4];
        self.stream.read_exact(&mut header).await?;
        let body = header.split_off(header_length as usize);
        Ok(Frame { header: serde_json::from_slice(&header)?, body })
    }
}
