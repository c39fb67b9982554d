//! A request's signature: an HMAC-SHA1 of its other fields' values, in the order of their names, and its body.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use holdfast_broker::Credentials;
use sha1::Sha1;

use super::{Command, Language};

const SIGNATURE: &str = "Signature";
const JAVA_4_9_3: i32 = 399;

/// What the request shows. The broker, which has the secret, does the checking.
pub(crate) fn credentials(request: &Command) -> Credentials {
    let fields = &request.fields;
    // C++ signs with an empty key when it has none.
    let access_key = fields.get("AccessKey").filter(|key| !key.is_empty());
    let (Some(access_key), Some(signature)) = (access_key, fields.get(SIGNATURE)) else {
        return Credentials::Anonymous;
    };
    Credentials::Signature {
        access_key: access_key.to_owned(),
        signed: vec![signed_values(request).into(), request.body.clone()],
        signature: BASE64_STANDARD.decode(signature).unwrap_or_default(),
    }
}

pub(crate) fn sign(request: Command, access_key: &str, secret: &str) -> Command {
    let request = request.with("AccessKey", access_key);
    let mac = Hmac::<Sha1>::new_from_slice(secret.as_bytes()).expect("a key may have any length");
    let mac = mac.chain_update(signed_values(&request)).chain_update(&request.body).finalize();
    request.with(SIGNATURE, BASE64_STANDARD.encode(mac.into_bytes()))
}

fn signed_values(request: &Command) -> String {
    let mut signed: Vec<_> =
        request.fields.0.iter().filter(|(name, _)| is_signed(name, request)).collect();
    // In a binary header Java 5 writes some fields twice. Only the first is ever read.
    signed.sort_by_key(|(name, _)| name);
    signed.dedup_by_key(|(name, _)| name);
    signed.into_iter().map(|(_, value)| value.as_str()).collect()
}

fn is_signed(field: &str, request: &Command) -> bool {
    match (field, request.language) {
        (SIGNATURE, _) | ("SecurityToken", Language::Go) => false,
        ("_UNIQUE_KEY_QUERY", Language::Java) => request.version > JAVA_4_9_3,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_each_client_signs() {
        let request = Command::default()
            .with("topic", "t,")
            .with("Signature", "AQI=")
            .with("_UNIQUE_KEY_QUERY", "unique,")
            .with("SecurityToken", "token,")
            .with("AccessKey", "key,")
            .with("topic", "again,")
            .with_body("body");
        for (language, version, want) in [
            (Language::Java, 401, "key,token,unique,t,body"),
            (Language::Java, 399, "key,token,t,body"),
            (Language::Go, 317, "key,unique,t,body"),
        ] {
            let shown = credentials(&Command { language, version, ..request.clone() });
            let Credentials::Signature { signed, signature, .. } = shown else {
                panic!("unsigned")
            };
            assert_eq!((signed.concat(), signature), (want.into(), vec![1, 2]));
        }
    }

    #[test]
    fn an_empty_access_key_is_none() {
        let request = Command::default().with("AccessKey", "").with("Signature", "AQI=");
        assert!(matches!(credentials(&request), Credentials::Anonymous));
    }
}
