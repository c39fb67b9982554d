//! The bytes of the protocol. Nothing here does I/O or calls the broker.

pub(super) mod code;
mod command;
mod frame;
pub(super) mod group_config;
mod header;
pub(super) mod json;
pub(super) mod properties;
pub(super) mod record;
pub(super) mod signature;
pub(super) mod system;

pub(super) use self::{
    command::{Command, Encoding, Fields, Language, VERSION},
    frame::{Malformed, PREFIX_BYTES, Prefix, decode, encode},
    header::Scalar,
};
