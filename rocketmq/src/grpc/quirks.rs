//! What is done for one client's sake, with the reason and the releases concerned.
//!
//! A workaround that leans on a client's bug would break when the bug is fixed. Those apply only to releases
//! that the tests have run, and any other release gets something less good but sure.

use std::time::Duration;

use holdfast_proto::rocketmq::{
    Address, AddressScheme, Code, CustomizedBackoff, Endpoints, ExponentialBackoff,
    retry_policy::Strategy,
};

use super::time::wire_duration;

const TESTED_PYTHON: [&str; 1] = ["5.1.2"];
const TESTED_NODE: [&str; 1] = ["1.0.8"];
/// How often a broker's own address stands in its list, for a client that shuffles it.
const OWN_WEIGHT: usize = 30;
/// Node.js takes no message beyond 4 MiB, and all but the body counts towards that.
const NODE_BODY_BYTES: usize = (4 << 20) - (128 << 10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quirks {
    Other { knows_priorities: bool },
    Java { knows_priorities: bool },
    Go,
    Python { tested: bool },
    Node { tested: bool },
    Rust,
}

impl Quirks {
    /// From the headers `x-mq-language` and `x-mq-client-version`.
    pub(super) fn of(language: &str, version: &str) -> Self {
        let mut numbers = version.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
        let knows_priorities = (numbers.next(), numbers.next()) >= (Some(5), Some(2));
        match language {
            "JAVA" => Self::Java { knows_priorities },
            "GO" => Self::Go,
            "PYTHON" => Self::Python { tested: TESTED_PYTHON.contains(&version) },
            // Node.js 1.0.8 calls its language HTTP.
            "HTTP" | "NODE_JS" => Self::Node { tested: TESTED_NODE.contains(&version) },
            "RUST" => Self::Rust,
            _ => Self::Other { knows_priorities },
        }
    }

    /// Java and C# before 5.2 fail on a route that lists a type of message which is newer than they are.
    pub(super) fn knows_priorities(self) -> bool {
        !matches!(
            self,
            Self::Java { knows_priorities: false } | Self::Other { knows_priorities: false }
        )
    }

    /// Over TLS a client may check the name on the certificate. Java checks none, and Go is given one address anyway.
    pub(super) fn needs_names(self, over_tls: bool) -> bool {
        over_tls && !matches!(self, Self::Java { .. })
    }

    /// Whether a body of this size reaches the client only if it is compressed.
    pub(super) fn needs_packed(self, bytes: usize) -> bool {
        matches!(self, Self::Node { .. }) && bytes > NODE_BODY_BYTES
    }

    /// Java and Go shuffle a list and keep its repeats, so these keep them from drawing a frozen node for every
    /// broker. Java tries each repeat of a dead address too, which is quick only where the host refuses connections.
    pub(super) fn weigh(self, mut endpoints: Endpoints) -> Endpoints {
        if let (Self::Java { .. } | Self::Go, [first, _, ..]) =
            (self, endpoints.addresses.as_slice())
        {
            let repeats = vec![first.clone(); OWN_WEIGHT - 1];
            endpoints.addresses.splice(..0, repeats);
        }
        endpoints
    }

    /// Respells a list of addresses so that the client tries them in the order given.
    pub(super) fn spell(self, mut endpoints: Endpoints, over_tls: bool) -> Endpoints {
        let is_ipv4 = endpoints.scheme() == AddressScheme::IPv4;
        let addresses = &mut endpoints.addresses;
        match (self, addresses.as_mut_slice()) {
            (_, [] | [_]) => {}
            // It sorts the list, which would put every Python client on one node. It then joins the list
            // with commas for gRPC, so one address can carry all of them in its host.
            (Self::Python { tested: true }, [before @ .., last]) if is_ipv4 => {
                let before = before.iter().map(|it| format!("{}:{},", it.host, it.port));
                let host = before.chain([last.host.clone()]).collect();
                *addresses = vec![Address { host, port: last.port }];
            }
            // It joins the list with commas but names no scheme, so gRPC looks the whole up in DNS.
            (Self::Node { tested: true }, [first, ..]) if is_ipv4 => {
                first.host.insert_str(0, "ipv4:")
            }
            (Self::Node { .. }, _) => addresses.truncate(1),
            // 5.1.4 gives the whole list as the TLS server name, and rustls refuses such a name.
            (Self::Go, _) if over_tls => addresses.truncate(1),
            _ => {}
        }
        endpoints
    }

    /// Tells a push consumer a group's retry delays, which are never empty.
    pub(super) fn backoff(self, delays: &[Duration]) -> Strategy {
        let list = |next| Strategy::CustomizedBackoff(CustomizedBackoff { next });
        match self {
            // It ignores a list, and then retries at once. So it gets the curve from the first delay to the
            // longest. 1.0.8 also takes the seconds of that for milliseconds.
            Self::Node { tested } => {
                let scale = if tested { 1000 } else { 1 };
                let first = delays[0].max(Duration::from_millis(1));
                let longest = delays.iter().fold(first, |longest, delay| longest.max(*delay));
                let steps = delays.len().max(2) - 1;
                Strategy::ExponentialBackoff(ExponentialBackoff {
                    initial: Some(wire_duration(first * scale)),
                    max: Some(wire_duration(longest * scale)),
                    multiplier: longest.div_duration_f32(first).powf(1.0 / steps as f32),
                })
            }
            // 5.1.2 drops fractions of a second. Rounding up keeps a retry from being early.
            Self::Python { .. } => {
                let whole = |it: &Duration| {
                    Duration::from_secs(it.as_secs() + u64::from(it.subsec_nanos() > 0))
                };
                list(delays.iter().map(whole).map(wire_duration).collect())
            }
            Self::Other { .. } | Self::Java { .. } | Self::Go | Self::Rust => {
                list(delays.iter().copied().map(wire_duration).collect())
            }
        }
    }

    /// Rust 5.0.0 panics on a code that is newer than itself. This is the only such code that we use.
    pub(super) fn code(self, code: Code) -> Code {
        if (self, code) == (Self::Rust, Code::MessageBodyEmpty) { Code::BadRequest } else { code }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tested_releases_get_an_odd_spelling() {
        let address = |host: &str, port| Address { host: host.into(), port };
        let addresses = vec![address("10.0.0.2", 2), address("10.0.0.1", 1)];
        let plain = Endpoints { scheme: AddressScheme::IPv4.into(), addresses };
        for (language, version, want) in [
            ("JAVA", "5.2.2", plain.addresses.clone()),
            ("PYTHON", "5.1.2", vec![address("10.0.0.2:2,10.0.0.1", 1)]),
            ("GO", "5.1.4", vec![address("10.0.0.2", 2)]),
            ("PYTHON", "9.0.0", plain.addresses.clone()),
            ("HTTP", "1.0.8", vec![address("ipv4:10.0.0.2", 2), address("10.0.0.1", 1)]),
            ("HTTP", "9.0.0", vec![address("10.0.0.2", 2)]),
        ] {
            let spelled = Quirks::of(language, version).spell(plain.clone(), true);
            assert_eq!(spelled.addresses, want, "{language} {version}");
        }
    }

    #[test]
    fn old_clients_are_not_told_of_priorities() {
        for (language, version, want) in [
            ("JAVA", "5.0.8", false),
            ("JAVA", "5.2.2", true),
            ("DOTNET", "", false),
            ("GO", "5.1.4", true),
        ] {
            assert_eq!(
                Quirks::of(language, version).knows_priorities(),
                want,
                "{language} {version}"
            );
        }
    }

    #[test]
    fn retry_delays_are_told_in_a_form_that_the_client_heeds() {
        let wire = |ms| wire_duration(Duration::from_millis(ms));
        let list = |ms: [u64; 3]| {
            Strategy::CustomizedBackoff(CustomizedBackoff { next: ms.map(wire).into() })
        };
        let curve = |initial, max| {
            let (initial, max) = (Some(wire(initial)), Some(wire(max)));
            Strategy::ExponentialBackoff(ExponentialBackoff { initial, max, multiplier: 2.0 })
        };
        for (quirks, want) in [
            (Quirks::Go, list([500, 1200, 2000])),
            (Quirks::Python { tested: true }, list([1000, 2000, 2000])),
            (Quirks::Node { tested: true }, curve(500_000, 2_000_000)),
            (Quirks::Node { tested: false }, curve(500, 2000)),
        ] {
            assert_eq!(
                quirks.backoff(&[500, 1200, 2000].map(Duration::from_millis)),
                want,
                "{quirks:?}"
            );
        }
    }
}
