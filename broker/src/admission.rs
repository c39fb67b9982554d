//! Who gets in while there is no user.

use std::net::IpAddr;

use holdfast_model::{Code, Result, Secret};

/// Whom a node serves while its cluster has no user.
#[derive(Clone, Debug, Default)]
pub enum Admission {
    /// Callers on this machine.
    #[default]
    Loopback,
    /// Everyone.
    Anonymous,
    /// Nobody: the node creates the user `admin`, with this secret.
    Administrator(Secret),
}

impl Admission {
    pub(crate) fn admit(&self, caller: IpAddr) -> Result<()> {
        match self {
            Self::Anonymous => Ok(()),
            Self::Loopback if caller.to_canonical().is_loopback() => Ok(()),
            Self::Loopback => Err(Code::Forbidden.because(
                "this cluster has no users, so it serves only loopback callers: create a user from a node's own \
                 machine, or start the nodes with --admin-secret-file or --allow-anonymous",
            )),
            Self::Administrator(_) => Err(Code::Unauthenticated
                .because("access control is on, and this node has no users yet: it is starting or refilling")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn who_gets_in_without_users() {
        let callers = ["127.0.0.9", "::1", "::ffff:127.0.0.1", "10.0.0.1", "::ffff:10.0.0.1"];
        for (admission, want) in [
            (Admission::Loopback, [true, true, true, false, false]),
            (Admission::Anonymous, [true; 5]),
            (Admission::Administrator(Secret::generate()), [false; 5]),
        ] {
            assert_eq!(
                callers.map(|it| admission.admit(it.parse().unwrap()).is_ok()),
                want,
                "{admission:?}"
            );
        }
    }
}
