//! Launches real Holdfast clusters, for the tests, the fault harness and the benchmarks.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use holdfast_tests::Cluster;
//! use serde_json::json;
//!
//! let cluster = Cluster::start(3).await?;
//! cluster.leader().await?.kill();
//! let send = json!({"messages": [{"body": "hello"}]});
//! cluster.leader().await?.http().post("/v1/topics/orders/messages", &send).await?.ok()?;
//! # Ok(())
//! # }
//! ```
//!
//! Dropping a [`Cluster`] kills its nodes. A test that fails shows the end of each node's log.

mod binary;
mod builder;
mod classic;
mod cluster;
mod dial;
mod faketime;
mod http;
mod network;
mod node;
mod port;
mod process;
mod relay;
mod skip;
pub mod stock;
mod tail;
mod user;
mod wait;

pub use self::{
    binary::{binary, cache, holdfast, repository},
    builder::ClusterBuilder,
    classic::{Frame, Raw},
    cluster::Cluster,
    dial::{Dialer, Wire},
    faketime::faketime_library,
    http::{Http, Reply},
    network::{SET_UP_LINKS, in_own_network},
    node::{Node, NodeSpec},
    port::Port,
    process::Process,
    skip::say_skipped,
    tail::tail,
    user::User,
    wait::{PATIENCE, eventually, eventually_within, in_time},
};
