//! RocketMQ itself, and its own clients, each behind a driver program in `tests/stock`.

#![expect(missing_docs, reason = "the names are those of `tests/stock/grpc/README.md`")]

pub mod classic;
mod client;
mod driver;
mod language;
mod load;
pub mod rocketmq;

pub use self::{
    client::{Client, Question, Seen},
    driver::{Driver, merged},
    language::Language,
    load::{Listener, Sender},
};
