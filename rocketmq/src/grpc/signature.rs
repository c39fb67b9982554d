//! Reads `authorization: MQv2-HMAC-SHA1 Credential=KEY, SignedHeaders=x-mq-date-time, Signature=HEX`.
//!
//! The signature covers the date alone, so only TLS keeps it from being replayed. The date is not compared with
//! the clock: several clients write their local time and call it UTC.

use bytes::Bytes;
use holdfast_broker::Credentials;

/// A header that cannot be read counts as none, which is refused only if access control is on.
pub(super) fn credentials(authorization: &str, date_time: &str) -> Credentials {
    read(authorization, date_time).unwrap_or_default()
}

fn read(authorization: &str, date_time: &str) -> Option<Credentials> {
    let fields = authorization.strip_prefix("MQv2-HMAC-SHA1 ")?.split(',');
    let field = |name| fields.clone().find_map(|field| field.trim().strip_prefix(name));
    // Some clients add a region and a service: `KEY/region/RocketMQ`.
    let access_key = field("Credential=")?.split('/').next().filter(|key| !key.is_empty())?;
    Some(Credentials::Signature {
        access_key: access_key.to_owned(),
        signed: vec![Bytes::copy_from_slice(date_time.as_bytes())],
        signature: hex::decode(field("Signature=")?).ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_clients_spelling_is_read() {
        for (credential, hex, readable) in [
            ("app", "AB01", true),
            ("app//Rocketmq", "ab01", true),
            ("app/eu/RocketMQ", "AB01", true),
            ("", "ab01", false),
            ("app", "xyz", false),
        ] {
            let header = format!(
                "MQv2-HMAC-SHA1 Credential={credential}, SignedHeaders=x-mq-date-time, Signature={hex}"
            );
            let read = match credentials(&header, "today") {
                Credentials::Signature { access_key, signed, signature } => {
                    Some((access_key, signed, signature))
                }
                _ => None,
            };
            let want = ("app".to_owned(), vec![Bytes::from("today")], vec![0xab, 0x01]);
            assert_eq!(read, readable.then_some(want), "{header}");
        }
    }
}
