//! The peer transport: checksummed frames over TCP.
//!
//! A connection opens with a hello that names the cluster and the disk that it is meant for. That is what
//! keeps a wiped node from voting in the name of its former self.

pub(crate) mod calls;
pub(crate) mod connect;
pub(crate) mod frame;
pub(crate) mod greet;
pub(crate) mod hello;
pub(crate) mod socket;

pub(crate) use calls::{Pool, Request, call, introduce};
pub(crate) use connect::{connect, is_lasting_refusal, within};
pub(crate) use frame::{Link, invalid};
pub(crate) use greet::check_history;
pub(crate) use hello::{Callee, OTHER_CLUSTER, Purpose, second_claimant};
pub use socket::PeerTls;
