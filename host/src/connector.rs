//! Lets tonic's client dial through a host.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use hyper::Uri;
use hyper_util::rt::TokioIo;

use crate::{Host, Socket};

/// Dials the host and port of each URI.
#[derive(Clone, Debug)]
pub struct Connector(pub Arc<dyn Host>);

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Socket>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let host = self.0.clone();
        Box::pin(async move {
            let address = uri.authority().ok_or(io::ErrorKind::InvalidInput)?;
            Ok(TokioIo::new(host.dial(address.as_str()).await?))
        })
    }
}
