//! The certificate that a port shows.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use rustls::{
    SignatureScheme,
    client::ResolvesClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::{provider, validity};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The certificate in use. A new one serves new connections, and leaves open ones alone.
#[derive(Debug)]
pub(super) struct Certificate {
    current: RwLock<Arc<CertifiedKey>>,
}

impl Certificate {
    /// Reads the files now, and again for as long as the runtime lives. `expiry` follows the one in use.
    pub(super) fn from_files(chain: &Path, key: &Path, expiry: Gauge) -> Result<Arc<Self>> {
        let files = [chain.to_owned(), key.to_owned()];
        let (pair, expires) = load(&files)?;
        expiry.set(expires);
        let certificate = Arc::new(Self { current: RwLock::new(Arc::new(pair)) });
        tokio::spawn(certificate.clone().keep_fresh(files, expiry));
        Ok(certificate)
    }

    /// A certificate that the node made for itself.
    pub(super) fn made(certificate: rcgen::Certificate, key: &rcgen::KeyPair) -> Result<Arc<Self>> {
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let pair = CertifiedKey::from_der(vec![certificate.into()], key, &provider())?;
        Ok(Arc::new(Self { current: RwLock::new(Arc::new(pair)) }))
    }

    /// Follows the files. They are read rather than watched, which also sees a swapped symbolic link.
    #[expect(clippy::disallowed_methods, reason = "certificate files are not simulated")]
    async fn keep_fresh(self: Arc<Self>, files: [PathBuf; 2], expiry: Gauge) {
        let mut last_complaint = String::new();
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let paths = files.clone();
            let Ok(loaded) = tokio::task::spawn_blocking(move || load(&paths)).await else {
                return;
            };
            match loaded.map_err(|error| format!("{error:#}")) {
                Ok((pair, expires)) => {
                    last_complaint.clear();
                    if pair.cert != self.current.read().cert {
                        *self.current.write() = Arc::new(pair);
                        expiry.set(expires);
                        tracing::info!(file = ?files[0], "reloaded the TLS certificate");
                    }
                }
                Err(error) if error != last_complaint => {
                    tracing::warn!(error, "keeping the old TLS certificate");
                    last_complaint = error;
                }
                Err(_) => {}
            }
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

impl ResolvesClientCert for Certificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// Also returns when the first of the chain's certificates expires.
fn load([chain_file, key_file]: &[PathBuf; 2]) -> Result<(CertifiedKey, i64)> {
    let (chain, mut expires) = (read_certificates(chain_file)?, i64::MAX);
    for certificate in &chain {
        let expiry = validity::expiry(certificate, Timestamp::now());
        expires = expires.min(expiry.with_context(|| format!("cannot use {chain_file:?}"))?);
    }
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?)
        .ok()
        .with_context(|| format!("{key_file:?} holds no unencrypted PEM private key"))?;
    let pair = CertifiedKey::from_der(chain, key, &provider()).with_context(|| {
        format!("{key_file:?} is not a usable key for the certificate in {chain_file:?}")
    })?;
    Ok((pair, expires))
}

/// During a change there are several authorities, so it is enough that one is valid. `expiry` gets the last end.
pub(super) fn read_authorities(
    file: &Path,
    expiry: &Gauge,
) -> Result<Vec<CertificateDer<'static>>> {
    let authorities = read_certificates(file)?;
    let ends = authorities.iter().map(|authority| validity::expiry(authority, Timestamp::now()));
    let last = ends.max_by_key(|end| end.as_ref().ok().copied()).expect("there is at least one");
    expiry.set(last.with_context(|| format!("cannot use {file:?}"))?);
    Ok(authorities)
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&read(file)?)
        .collect::<Result<_, _>>()
        .with_context(|| format!("{file:?} is not a PEM file"))?;
    ensure!(!certificates.is_empty(), "{file:?} holds no PEM certificate");
    Ok(certificates)
}

/// A file's content, without the byte order mark and the line ends that an editor may have added around it.
pub(super) fn read(file: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii().to_vec())
}
