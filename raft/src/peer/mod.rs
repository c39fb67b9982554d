//! The peer transport: checksummed frames over TCP.
//!
//! A connection opens with a hello that names the cluster and the disk that it is meant for. That is what
//! keeps a wiped node from voting in the name of its former self.

mod calls;
mod connect;
mod frame;
pub(crate) mod greet;
mod hello;
mod messages;
pub(crate) mod socket;

pub(crate) use calls::{Calls, introduce};
pub(crate) use connect::{connect, is_lasting_refusal, within};
pub(crate) use frame::Link;
pub(crate) use hello::{
    Callee, Greeting, Hello, Host, OTHER_CLUSTER, Purpose, Welcome, second_claimant,
};
pub(crate) use messages::{Ballot, Change, Description, Request};
