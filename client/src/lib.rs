//! The Rust client for Holdfast.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use holdfast_client::{Client, Filter, Message, Position};
//!
//! # async fn example() -> holdfast_client::Result<()> {
//! let client = Client::connect(["127.0.0.1:9876", "127.0.0.1:9886", "127.0.0.1:9896"]).await?;
//! client.producer("orders").send(Message::new("two coffees").tag("paid")).await?;
//!
//! let mut orders = client.follow("orders", Position::EARLIEST, Filter::ALL).await?;
//! while let Some(order) = orders.try_next().await? {
//!     println!("{:?}", order.body());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A [`Client`] connects only to the addresses that it was given. A call whose node dies, freezes or
//! loses its quorum moves to another by itself. When one does fail, [`Error`] tells whether it may
//! have changed anything.

mod admin;
mod backlog;
mod backup;
mod belonging;
mod builder;
mod call;
mod consumer;
mod error;
mod follow;
mod groups;
mod health;
mod inspection;
mod lease;
mod message;
mod mirror;
mod nodes;
mod producer;
mod pull;
mod transaction;
mod transport;
mod until;
mod users;

pub use backup::Backup;
pub use builder::{Builder, Tls};
pub use call::Client;
pub use consumer::{Consumer, Delivery, Mode};
pub use error::{Code, Error, Result};
pub use follow::Follow;
pub use health::Prefer;
/// The request and reply types of the native API.
///
/// They gain fields and variants as the API does. So build them with `..Default::default()`, and
/// match them with `..` and `_`.
pub use holdfast_proto::v1 as proto;
pub use holdfast_proto::v1::{
    Filter, Position, PullResponse, PullStatus, SendResult, StoredMessage,
};
pub use lease::{Lease, Receive};
pub use message::Message;
pub use producer::{Pending, Producer};
pub use pull::Pull;
/// Stops a [`Consumer`].
pub use tokio_util::sync::CancellationToken;
pub use transaction::{Check, Transactions, Verdict};
