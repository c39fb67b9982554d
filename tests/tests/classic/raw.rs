//! A client that sends exactly what it is told to. It shares no code with the node.

use std::{collections::VecDeque, net::SocketAddr};

use anyhow::{Result, ensure};
use holdfast_tests::{Node, in_time};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

#[derive(Debug)]
pub(crate) struct Frame {
    header: Value,
    pub(crate) body: Vec<u8>,
}

impl Frame {
    pub(crate) fn code(&self) -> i64 {
        self.header["code"].as_i64().expect("a frame has a code")
    }

    pub(crate) fn remark(&self) -> &str {
        self.header["remark"].as_str().unwrap_or_default()
    }

    pub(crate) fn field(&self, name: &str) -> &str {
        self.header["extFields"][name].as_str().unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    /// The bodies of the records in a pull's reply.
    pub(crate) fn messages(&self) -> Vec<String> {
        let number = |bytes: &[u8]| u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize;
        let (mut rest, mut bodies) = (&self.body[..], Vec::new());
        while !rest.is_empty() {
            bodies.push(String::from_utf8_lossy(&rest[88..][..number(&rest[84..])]).into_owned());
            rest = &rest[number(rest)..];
        }
        bodies
    }
}

pub(crate) struct Raw {
    pub(crate) stream: TcpStream,
    /// Which client it claims to be.
    pub(crate) language: &'static str,
    opaque: i64,
    unclaimed: VecDeque<Frame>,
}

impl Raw {
    pub(crate) async fn connect(node: &Node) -> Result<Self> {
        Self::connect_to(node.address()).await
    }

    pub(crate) async fn connect_to(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, language: "OTHER", opaque: 0, unclaimed: VecDeque::new() })
    }

    /// Sends a request, and returns its number.
    pub(crate) async fn ask(
        &mut self,
        code: i64,
        fields: Value,
        body: impl AsRef<[u8]>,
    ) -> Result<i64> {
        self.opaque += 1;
        let header = json!({
            "code": code, "extFields": fields, "language": self.language, "opaque": self.opaque, "version": 479,
        })
        .to_string();
        let lengths = [4 + header.len() + body.as_ref().len(), header.len()];
        let [frame, head] = lengths.map(|length| u32::try_from(length).unwrap().to_be_bytes());
        self.stream.write_all(&[&frame, &head, header.as_bytes(), body.as_ref()].concat()).await?;
        Ok(self.opaque)
    }

    pub(crate) async fn answer(&mut self, number: i64) -> Result<Frame> {
        self.next(|header| header["flag"] == 1 && header["opaque"] == number).await
    }

    /// The next request with this code from the node.
    pub(crate) async fn notice(&mut self, code: i64) -> Result<Frame> {
        self.next(|header| header["flag"] == 2 && header["code"] == code).await
    }

    /// Drops the notices that have been read so far.
    pub(crate) fn forget_notices(&mut self) {
        self.unclaimed.retain(|frame| frame.header["flag"] != 2);
    }

    pub(crate) async fn call(
        &mut self,
        code: i64,
        fields: Value,
        body: impl AsRef<[u8]>,
    ) -> Result<Frame> {
        let number = self.ask(code, fields, body).await?;
        self.answer(number).await
    }

    /// [`call`](Self::call), repeated like a client's while the node is between leaders. It must succeed.
    pub(crate) async fn ok(
        &mut self,
        code: i64,
        fields: Value,
        body: impl AsRef<[u8]>,
    ) -> Result<Frame> {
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
    pub(crate) async fn closed(&mut self) -> Result<()> {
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
