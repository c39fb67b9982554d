//! Opens connections to one node, with TLS or without, for any protocol's client.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use holdfast_host::{Host, Os};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, pem::PemObject},
    },
};

/// A connection, encrypted or not.
pub trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

impl Connection for Box<dyn Wire> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

/// Where a node is, and whose certificates to trust. It is a connector for hyper and for tonic.
#[derive(Clone, Debug)]
pub struct Dialer {
    pub(crate) address: SocketAddr,
    tls: Option<Arc<ClientConfig>>,
    host: Arc<dyn Host>,
}

impl Dialer {
    /// Without TLS.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, tls: None, host: Arc::new(Os) }
    }

    /// On another network than this machine's.
    #[must_use]
    pub fn through(self, host: Arc<dyn Host>) -> Self {
        Self { host, ..self }
    }

    /// With TLS, to a certificate for the node's IP address that `authority`, in PEM, vouches for.
    pub fn trusting(self, authority: &str) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, as the node does")]
        let provider = ring::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { tls: Some(Arc::new(config)), ..self })
    }

    /// Opens a connection.
    pub async fn dial(&self) -> io::Result<Box<dyn Wire>> {
        let stream = self.host.dial(&self.address.to_string()).await?;
        let Some(config) = self.tls.clone() else { return Ok(Box::new(stream)) };
        Ok(Box::new(TlsConnector::from(config).connect(self.address.ip().into(), stream).await?))
    }
}

impl tower::Service<http::Uri> for Dialer {
    type Response = TokioIo<Box<dyn Wire>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        let dialer = self.clone();
        Box::pin(async move { dialer.dial().await.map(TokioIo::new) })
    }
}
