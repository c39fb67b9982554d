//! A running node, as a library: its settings, its ports, and the native APIs in front of its broker.
//!
//! ```text
//! client port ─► net (TLS? which protocol?) ─┬► http ─┬► native ─► broker
//!                                            ├► grpc ─┘             ▲
//!                                            └► RocketMQ's two ─────┘
//! ```
//!
//! Left out: runtimes, signals and where logs go. Whoever calls [`serve`] decides those.

mod advertise;
pub mod config;
mod console;
mod errors;
mod grpc;
mod http;
mod intake;
pub mod json;
mod metrics;
mod native;
mod net;
pub mod parse;
pub mod recovery;
mod run;
mod store;
mod tls;

pub use native::api_message;
pub use run::{End, Surroundings, check, serve};
