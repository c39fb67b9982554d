//! TLS towards clients, and between peers.

mod certificate;
mod cluster_key;

use std::{net::ToSocketAddrs, sync::Arc};

use anyhow::{Context, Result, ensure};
use holdfast_raft::PeerTls;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tokio_rustls::TlsAcceptor;

use self::certificate::{Certificate, read_certificates};
use super::config::Settings;

pub(super) fn for_clients(settings: &Settings) -> Result<TlsAcceptor> {
    let certificate = match (&settings.tls_cert, &settings.tls_key) {
        (Some(chain), Some(key)) => Certificate::from_files(chain, key)?,
        // For RocketMQ 5 clients, which use TLS unless told otherwise and trust any certificate.
        _ => {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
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
pub(super) fn for_peers(settings: &Settings) -> Result<Option<PeerTls>> {
    if let Some(file) = &settings.cluster_key_file {
        let (authority, certificate) = cluster_key::issue(&certificate::read(file)?)
            .with_context(|| format!("cannot use cluster key file {file:?}"))?;
        return mutual(vec![authority], certificate, Some(cluster_key::NAME.try_into()?)).map(Some);
    }
    if let (Some(ca), Some(chain), Some(key)) =
        (&settings.peer_tls_ca, &settings.peer_tls_cert, &settings.peer_tls_key)
    {
        return mutual(read_certificates(ca)?, Certificate::from_files(chain, key)?, None)
            .map(Some);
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
