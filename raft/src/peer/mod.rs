//! The peer transport: checksummed frames over TCP.
//!
//! A connection opens with a hello that names the cluster and the disk that it is meant for. That is what
//! keeps a wiped node from voting in the name of its former self.
//!
//! The root has connections of its own, since it decides who the peers are. Shards share a few trunks for each peer,
//! on which each conversation is a stream that opens with the same hello.

mod calls;
mod connect;
mod frame;
pub(crate) mod greet;
mod hello;
mod messages;
pub(crate) mod socket;
mod stream;
mod trunk;
mod trunks;

pub(crate) use calls::{Calls, Route, introduce};
pub(crate) use connect::{is_lasting_refusal, within};
pub(crate) use frame::{Link, Reader, Writer};
pub(crate) use hello::{
    Callee, Greeting, Hello, Host, OTHER_CLUSTER, Purpose, Welcome, second_claimant,
};
pub(crate) use messages::{Ballot, Change, Description, Request};
pub(crate) use trunk::{Opening, Trunk};
pub(crate) use trunks::Trunks;
