//! A small HTTP client for one node. It never retries, so that a test sees what the node really answered.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::Value;

use crate::{Dialer, PATIENCE};

/// Makes requests to one address. An `Err` means that no answer came; any answer is a [`Reply`].
#[derive(Clone, Debug)]
pub struct Http {
    address: SocketAddr,
    client: Client<Dialer, Full<Bytes>>,
    headers: Vec<(String, String)>,
    timeout: Duration,
}

impl Http {
    /// A client with connections of its own, which its clones share.
    pub fn new(address: SocketAddr) -> Self {
        Self::through(Dialer::new(address))
    }

    /// The same, for a node that may need TLS.
    pub fn through(dialer: Dialer) -> Self {
        let (address, client) =
            (dialer.address, Client::builder(TokioExecutor::new()).build(dialer));
        Self { address, client, headers: Vec::new(), timeout: PATIENCE }
    }

    /// Adds a header to every request.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Gives up each request after `timeout` rather than [`PATIENCE`].
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// `GET`s a path, which may end in a query.
    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.request(Method::GET, path, Bytes::new()).await
    }

    /// `PUT`s JSON.
    pub async fn put(&self, path: &str, body: &Value) -> Result<Reply> {
        self.request(Method::PUT, path, body.to_string()).await
    }

    /// `POST`s JSON.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Reply> {
        self.request(Method::POST, path, body.to_string()).await
    }

    /// `DELETE`s a path.
    pub async fn delete(&self, path: &str) -> Result<Reply> {
        self.request(Method::DELETE, path, Bytes::new()).await
    }

    /// Makes any request, with any bytes as its body.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Reply> {
        let url = format!("http://{}{path}", self.address);
        let mut request = Request::builder().method(&method).uri(&url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let request = request.body(Full::new(body.into()))?;
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            anyhow::Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
        };
        let answered = async { tokio::time::timeout(self.timeout, exchange).await? };
        answered.await.with_context(|| format!("no answer to {method} {url}"))
    }

    /// Sums the series in `/metrics` that `name` selects: all of one metric, or with `{labels}` just one.
    pub async fn metric(&self, name: &str) -> Result<f64> {
        let text = self.get("/metrics").await?.text();
        let series = text
            .lines()
            .filter_map(|line| line.strip_prefix(name))
            .filter(|it| it.starts_with([' ', '{']));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|sum, value| sum + value).with_context(|| format!("no metric {name}"))
    }
}

/// What a node answered.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
}

impl Reply {
    /// The JSON of a successful reply. Any other status is an error that shows the body.
    pub fn ok(&self) -> Result<Value> {
        ensure!((200..300).contains(&self.status), "status {}: {}", self.status, self.text());
        self.json()
    }

    /// The body as JSON, whatever the status.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.body)
            .with_context(|| format!("status {}, no JSON: {}", self.status, self.text()))
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The stable code of an error reply, such as `topic_not_found`.
    pub fn error_code(&self) -> Option<String> {
        Some(self.json().ok()?["error"]["code"].as_str()?.to_owned())
    }
}
