//! What clients need to get into a cluster that has users, and perhaps TLS.

use holdfast_tests::User;

#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) user: User,
    /// In PEM. Every node has it, and it vouches for itself.
    pub(crate) certificate: Option<String>,
}
