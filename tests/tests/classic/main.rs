//! RocketMQ's classic protocol: the stock clients, and by hand what they cannot be made to send.
//!
//! The clients' programs are in `tests/stock/classic`.

mod clients;
mod failover;
mod losses;
mod memory;
mod mirror;
mod mirror_ledger;
mod program;
mod replies;
mod requests;
mod traces;
mod traps;
