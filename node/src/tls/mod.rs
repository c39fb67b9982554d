//! TLS towards clients, and between peers.

mod certificate;
mod cluster_key;
mod validity;

use std::{net::ToSocketAddrs, sync::Arc};

use anyhow::{Context, Result, ensure};
use holdfast_raft::PeerTls;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tokio_rustls::TlsAcceptor;

use self::certificate::{Certificate, read_authorities};
use crate::config::Settings;

/// When the certificates in use expire, in seconds since the Unix epoch.
#[derive(Clone, Default)]
pub(crate) struct Expiries(Family<[(&'static str, &'static str); 1], Gauge>);

impl Expiries {
    pub(crate) fn register(self, registry: &mut Registry) {
        let help = "When a certificate that this node uses expires";
        registry.register("certificate_expiry_timestamp_seconds", help, self.0);
    }

    fn of(&self, certificate: &'static str) -> Gauge {
        self.0.get_or_create(&[("certificate", certificate)]).clone()
    }
}

pub(crate) fn for_clients(settings: &Settings, expiries: &Expiries) -> Result<TlsAcceptor> {
    let expiry = expiries.of("client");
    let certificate = match (&settings.tls_cert, &settings.tls_key) {
        (Some(chain), Some(key)) => Certificate::from_files(chain, key, expiry)?,
        // For RocketMQ 5 clients, which use TLS unless told otherwise and trust any certificate.
        _ => {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
            expiry.set(validity::expiry(made.cert.der(), jiff::Timestamp::now())?);
            Certificate::made(made.cert, &made.signing_key)?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Fails if the peer port would be open to strangers, and the operator has not said that it may.
pub(crate) fn for_peers(settings: &Settings, expiries: &Expiries) -> Result<Option<PeerTls>> {
    let issue = |file| {
        cluster_key::issue(&certificate::read(file)?)
            .with_context(|| format!("cannot use cluster key file {file:?}"))
    };
    let issued = settings.cluster_key_file.iter().map(|file| issue(file));
    let (authorities, certificates): (Vec<_>, Vec<_>) = issued.collect::<Result<_>>()?;
    if let Some(certificate) = certificates.into_iter().next() {
        return mutual(authorities, certificate, Some(cluster_key::NAME.try_into()?)).map(Some);
    }
    if let (Some(ca), Some(chain), Some(key)) =
        (&settings.peer_tls_ca, &settings.peer_tls_cert, &settings.peer_tls_key)
    {
        let authorities = read_authorities(ca, &expiries.of("peer_authority"))?;
        let certificate = Certificate::from_files(chain, key, expiries.of("peer"))?;
        return mutual(authorities, certificate, None).map(Some);
    }
    let address = settings.peer_listen.clone().or_else(|| settings.peers().remove(&settings.id));
    if let Some(address) = address.filter(|address| !is_loopback(address)) {
        ensure!(
            settings.insecure_peers,
            "the peer port {address} is beyond loopback, where anyone could pose as a peer: give --cluster-key-file, \
             or --peer-tls-cert, or on a network that you trust --insecure-peers"
        );
        tracing::warn!(address, "the peer port takes calls from anyone who can reach it");
    }
    Ok(None)
}

fn is_loopback(address: &str) -> bool {
    address
        .to_socket_addrs()
        .is_ok_and(|mut resolved| resolved.all(|address| address.ip().is_loopback()))
}

fn mutual(
    authorities: Vec<CertificateDer<'static>>,
    certificate: Arc<Certificate>,
    shared_name: Option<ServerName<'static>>,
) -> Result<PeerTls> {
    let mut roots = RootCertStore::empty();
    authorities
        .into_iter()
        .try_for_each(|authority| roots.add(authority))
        .context("cannot use the peers' authority")?;
    let (roots, provider) = (Arc::new(roots), Arc::new(provider()));
    let callers =
        WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(callers)
        .with_cert_resolver(certificate.clone());
    // Without resumption, each connection shows a certificate that is valid now.
    server.send_tls13_tickets = 0;
    let client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_client_cert_resolver(certificate);
    Ok(PeerTls { client: client.into(), server: server.into(), shared_name })
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is what gRPC's TLS already links"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
