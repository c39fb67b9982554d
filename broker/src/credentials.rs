//! What a caller shows, and whether it proves a secret.

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use holdfast_model::Secret;

/// What a caller shows.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "the fields explain themselves")]
pub enum Credentials {
    /// Nothing.
    #[default]
    Anonymous,
    /// The secret itself.
    Secret { access_key: String, secret: Secret },
    /// An HMAC-SHA1 of the parts of `signed`, joined, keyed with the secret: both RocketMQ schemes.
    Signature { access_key: String, signed: Vec<Bytes>, signature: Vec<u8> },
}

impl Credentials {
    pub(crate) fn access_key(&self) -> Option<&str> {
        match self {
            Self::Anonymous => None,
            Self::Secret { access_key, .. } | Self::Signature { access_key, .. } => {
                Some(access_key)
            }
        }
    }

    pub(crate) fn prove(&self, known: &Secret) -> bool {
        match self {
            Self::Anonymous => false,
            Self::Secret { secret, .. } => secret == known,
            Self::Signature { signed, signature, .. } => {
                let mut mac = Hmac::<sha1::Sha1>::new_from_slice(known.expose().as_bytes())
                    .expect("HMAC takes any key");
                signed.iter().for_each(|part| mac.update(part));
                mac.verify_slice(signature).is_ok()
            }
        }
    }
}
