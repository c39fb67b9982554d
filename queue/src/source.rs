//! Where a command came from, for traces. The order of the fields is the on-disk format.

use std::net::SocketAddr;

use holdfast_model::{FilterText, MemberId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub address: SocketAddr,
    /// What it calls itself, if anything.
    pub member: Option<MemberId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub client: Client,
    /// The filter that a commit's messages went through.
    pub filter: Option<FilterText>,
    /// Why the consumer fails a message, if it says.
    pub error: String,
}
