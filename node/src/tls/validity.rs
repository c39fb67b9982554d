//! When a certificate is valid. TLS itself checks only that of the other side.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_parser::{parse_x509_certificate, time::ASN1Time};

/// Returns when it expires, in seconds since the Unix epoch. Fails unless it is valid at `now`.
pub(super) fn expiry(certificate: &CertificateDer<'_>, now: Timestamp) -> Result<i64> {
    let (_, parsed) = parse_x509_certificate(certificate).context("a certificate is malformed")?;
    let (name, validity) = (parsed.subject().to_string(), parsed.validity());
    // "Never" is written as the last second of 9999, which is a little beyond the last timestamp.
    let time = |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
    let (from, until) = (time(validity.not_before), time(validity.not_after));
    ensure!(now <= until, "the certificate of {name:?} expired at {until}");
    ensure!(now >= from, "the certificate of {name:?} is not valid until {from}");
    Ok(until.as_second())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn a_certificate_at_each_end_of_its_life() {
        let mut params = CertificateParams::default();
        (params.not_before, params.not_after) =
            (date_time_ymd(2030, 1, 1), date_time_ymd(2031, 1, 1));
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        for (now, want) in [
            ("2029-12-31T23:59:59Z", "is not valid until 2030-01-01T00:00:00Z"),
            ("2030-01-01T00:00:00Z", "1924992000"),
            ("2031-01-01T00:00:00Z", "1924992000"),
            ("2031-01-01T00:00:01Z", "expired at 2031-01-01T00:00:00Z"),
        ] {
            let outcome = expiry(certificate.der(), now.parse().unwrap());
            let got = outcome.map_or_else(|error| error.to_string(), |until| until.to_string());
            assert!(got.ends_with(want), "{now}: {got}");
        }
    }
}
