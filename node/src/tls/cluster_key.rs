//! Turns a shared secret into ordinary mutual TLS.
//!
//! Each node derives the same certificate authority from the secret, and has it sign a key of the node's own.
//! So only those who know the secret can show a certificate that the others trust, and the secret never
//! crosses the network. The derivation is part of the peer protocol, and must not change.
//!
//! While the key is being changed, a node trusts the authorities of several keys, and is signed by the first.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519,
};
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};

use super::certificate::Certificate;

/// The name in every node's certificate.
pub(super) const NAME: &str = "peer.holdfast.invalid";
/// Whoever sees a node's certificate can test guesses offline, so the secret must be beyond guessing.
const LEAST_BYTES: usize = 32;
/// What stands before the 32 bytes of an Ed25519 private key in PKCS #8.
const PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Returns the authority, and a certificate that it has signed.
pub(super) fn issue(secret: &[u8]) -> Result<(CertificateDer<'static>, Arc<Certificate>)> {
    ensure!(
        secret.len() >= LEAST_BYTES,
        "the key has {} characters and needs {LEAST_BYTES}; make one with `openssl rand -base64 32`",
        secret.len()
    );
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Holdfast cluster key");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(params, authority_key(secret)?)?;

    let key = KeyPair::generate_for(&PKCS_ED25519)?;
    let certificate = CertificateParams::new([NAME.to_owned()])?.signed_by(&key, &authority)?;
    Ok((authority.der().clone(), Certificate::made(certificate, &key)?))
}

fn authority_key(secret: &[u8]) -> Result<KeyPair> {
    let seed = Sha256::new_with_prefix(b"holdfast cluster key 1\n").chain_update(secret).finalize();
    Ok(KeyPair::from_pkcs8_der_and_sign_algo(&[PKCS8_HEAD, &seed].concat().into(), &PKCS_ED25519)?)
}
