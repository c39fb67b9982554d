//! The settings of a [`Client`].

use std::{sync::Arc, time::Duration};

use holdfast_host::{Connector, Host};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::sync::watch;
use tonic::transport::ClientTlsConfig;

use crate::{
    Client, Code, Error, Prefer, Result,
    nodes::Nodes,
    proto::parse_cluster_id,
    transport::{Credentials, Headers, Node},
};

/// Settings for a [`Client`]. See [`Client::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    addresses: Vec<String>,
    cluster_id: Option<String>,
    prefer: Prefer,
    pings: bool,
    timeout: Duration,
    credentials: Credentials,
    tls: Option<Tls>,
    connector: Option<Connector>,
}

impl Client {
    /// Connects with the default settings to the nodes at these `host:port` addresses.
    pub async fn connect(addresses: impl IntoIterator<Item: ToString>) -> Result<Self> {
        Self::builder(addresses).connect().await
    }

    /// Starts on a client of the nodes at these `host:port` addresses.
    pub fn builder(addresses: impl IntoIterator<Item: ToString>) -> Builder {
        Builder {
            addresses: addresses.into_iter().map(|address| address.to_string()).collect(),
            cluster_id: None,
            prefer: Prefer::default(),
            pings: true,
            timeout: Duration::from_secs(30),
            credentials: Credentials::default(),
            tls: None,
            connector: None,
        }
    }
}

impl Builder {
    /// Which of the healthy nodes to use. The default is the leader.
    pub fn prefer(self, prefer: Prefer) -> Self {
        Self { prefer, ..self }
    }

    /// Uses only nodes of this cluster, whose id [`Client::cluster`] shows. Otherwise the client goes by what
    /// the nodes say, and refuses to guess between two clusters.
    pub fn cluster_id(self, id: impl Into<String>) -> Self {
        Self { cluster_id: Some(id.into()), ..self }
    }

    /// Whether to keep pinging every node, as is the default. Without pings, the nodes' roles are
    /// asked once, and a frozen node is noticed only when a call to it times out.
    pub fn pings(self, pings: bool) -> Self {
        Self { pings, ..self }
    }

    /// For how long a call or a send is retried, on top of any wait that it asks for. The default
    /// is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        // Far enough to mean "never", and near enough to add to any instant.
        const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
        Self { timeout: timeout.min(FOREVER), ..self }
    }

    /// Signs in as a user. The secret travels with each call, so use TLS beyond loopback.
    pub fn credentials(self, access_key: &str, secret: &str) -> Self {
        Self { credentials: Credentials::basic(access_key, secret), ..self }
    }

    /// Speaks TLS, and verifies each node's certificate.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Opens its connections through `host`, such as a tunnel or a simulated network.
    pub fn through(self, host: Arc<dyn Host>) -> Self {
        Self { connector: Some(Connector(host)), ..self }
    }

    /// Returns the client once any node has answered and the others have had a moment to. Fails as soon as all
    /// have refused, or if they belong to different clusters.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.nodes.first_contact(client.timeout).await?;
        Ok(client)
    }

    /// Returns the client at once, even if no node is up yet. Must be called within a tokio runtime.
    pub fn build(self) -> Result<Client> {
        if self.addresses.is_empty() {
            return Err(Error::new(Code::InvalidArgument, "no node address was given"));
        }
        let tls = self.tls.as_ref().map(|tls| &tls.0);
        let pinned = self.cluster_id.as_deref().map(parse_cluster_id).transpose();
        let pinned = pinned.map_err(|cause| Error::new(Code::InvalidArgument, cause))?;
        let cluster = watch::Sender::new(pinned);
        let headers = Headers { credentials: self.credentials, cluster: cluster.subscribe() };
        let nodes = self
            .addresses
            .iter()
            .map(|address| Node::new(address.trim(), tls, self.connector.as_ref(), &headers));
        let nodes = Nodes::start(nodes.collect::<Result<_>>()?, cluster, self.prefer, self.pings);
        Ok(Client { nodes, timeout: self.timeout })
    }
}

/// Whom to trust for the nodes' certificates. Verification cannot be turned off.
#[derive(Clone, Debug)]
pub struct Tls(ClientTlsConfig);

impl Tls {
    /// Trusts the authorities that the operating system does.
    pub fn system_roots() -> Result<Self> {
        Self::trusting(rustls_native_certs::load_native_certs().certs, "the system's trust store")
    }

    /// Trusts the certificates in this PEM text, and no others.
    pub fn ca_pem(pem: impl AsRef<[u8]>) -> Result<Self> {
        let certificates =
            CertificateDer::pem_slice_iter(pem.as_ref()).collect::<Result<_, _>>().map_err(
                |error| Error::new(Code::InvalidArgument, format!("bad PEM text: {error}")),
            )?;
        Self::trusting(certificates, "the PEM text")
    }

    /// Expects this name in the certificates, rather than the host of each address.
    #[must_use]
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self(self.0.domain_name(name))
    }

    fn trusting(certificates: Vec<CertificateDer<'_>>, source: &str) -> Result<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates);
        if store.is_empty() {
            return Err(Error::new(
                Code::InvalidArgument,
                format!("{source} holds no certificate"),
            ));
        }
        Ok(Self(ClientTlsConfig::new().trust_anchors(store.roots)))
    }
}
