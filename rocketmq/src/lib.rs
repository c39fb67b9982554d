//! Both RocketMQ protocols, translated to Holdfast broker calls.

mod attributes;
mod compression;
pub mod grpc;
mod remoting;

pub use self::remoting::{Remoting, remote};
