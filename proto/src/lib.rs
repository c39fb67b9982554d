//! Holdfast's gRPC API and its generated types. The `.proto` files are the reference.

mod codec;
mod shorthand;

#[doc(hidden)]
pub use codec::{Counts, decode};

/// The native API, `holdfast.v1`.
#[expect(missing_docs, clippy::allow_attributes, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("holdfast.v1");

    /// The encoded `FileDescriptorSet`, for reflection.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("holdfast.v1");

    /// The metadata entry in which a failed call carries its stable error code.
    pub const ERROR_CODE_KEY: &str = "holdfast-error";

    /// The metadata entry, or HTTP header, in which a call may name the only cluster that is to carry it out.
    pub const CLUSTER_ID_KEY: &str = "holdfast-cluster-id";

    /// Reads a cluster's id, which is 16 hex digits.
    pub fn parse_cluster_id(text: &str) -> Result<u64, String> {
        let digits = text.trim();
        let is_id = digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u64::from_str_radix(digits, 16).ok().filter(|_| is_id).ok_or_else(|| {
            format!(
                "{:?} is not a cluster id, which has 16 hex digits",
                &text[..text.floor_char_boundary(40)]
            )
        })
    }

    /// The largest encoded request or reply: a 16 MiB send, with room for its framing.
    pub const MAX_ENCODED_BYTES: usize = holdfast_model::limits::REQUEST_BYTES + (1 << 20);

    /// A request with more messages than this is refused before it is decoded. No valid send comes near.
    pub const MAX_OBJECTS: usize = 4 * holdfast_model::limits::REQUEST_MESSAGES;

    /// The most fields, keys and properties of all of a request's messages together, also counted before
    /// decoding. A send within the other limits can reach this: 16,384 messages have room for 32 each.
    pub const MAX_VALUES: usize = holdfast_model::limits::REQUEST_VALUES;
}

/// RocketMQ 5's protocol, `apache.rocketmq.v2`.
#[cfg(feature = "server")]
#[expect(
    missing_docs,
    clippy::allow_attributes,
    clippy::large_enum_variant,
    reason = "generated code"
)]
pub mod rocketmq {
    tonic::include_proto!("apache.rocketmq.v2");

    /// The encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("apache.rocketmq.v2");
}
