//! The frame around a command.
//!
//! ```text
//! u32 length of the rest | u8 encoding | u24 length of the header | header | body
//! ```

use bytes::{Buf, BufMut, Bytes};

use super::{Command, Encoding, header};

/// What Java clients accept, and so all that they send.
const FRAME_BYTES: usize = 16 << 20;
/// The largest honest header holds 32 KiB of properties, and JSON may write a byte as six.
const HEADER_BYTES: usize = 256 << 10;
pub(crate) const PREFIX_BYTES: usize = 8;

/// Bytes that are not this protocol.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("a frame has {0} bytes; the limit is {FRAME_BYTES}")]
    FrameTooLarge(usize),
    #[error("a header has {0} bytes; the limit is {HEADER_BYTES}")]
    HeaderTooLarge(usize),
    #[error("a header has more than {} fields", header::FIELDS)]
    TooManyFields,
    #[error("{0} is not a header encoding")]
    UnknownEncoding(u8),
    #[error("a length reaches past the end of what holds it")]
    CutShort,
    #[error("a JSON header is malformed at byte {0}")]
    Json(usize),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self::CutShort
    }
}

/// Splits off the next `length` bytes.
pub(super) fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Malformed> {
    input.split_off(..length).ok_or(Malformed::CutShort)
}

/// How a frame begins. It tells what the rest will cost before that is read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prefix {
    encoding: Encoding,
    pub(crate) header_bytes: usize,
    pub(crate) body_bytes: usize,
}

impl Prefix {
    pub(crate) fn read(bytes: [u8; PREFIX_BYTES]) -> Result<Self, Malformed> {
        let mut prefix = &bytes[..];
        let frame_bytes = prefix.get_u32() as usize + 4;
        let word = prefix.get_u32();
        let header_bytes = (word & 0x00FF_FFFF) as usize;
        let encoding = match word.to_be_bytes()[0] {
            _ if frame_bytes > FRAME_BYTES => return Err(Malformed::FrameTooLarge(frame_bytes)),
            _ if header_bytes > HEADER_BYTES => {
                return Err(Malformed::HeaderTooLarge(header_bytes));
            }
            _ if PREFIX_BYTES + header_bytes > frame_bytes => return Err(Malformed::CutShort),
            0 => Encoding::Json,
            1 => Encoding::Binary,
            unknown => return Err(Malformed::UnknownEncoding(unknown)),
        };
        Ok(Self { encoding, header_bytes, body_bytes: frame_bytes - PREFIX_BYTES - header_bytes })
    }

    /// The command, still without its body.
    pub(crate) fn command(self, header: &[u8]) -> Result<Command, Malformed> {
        match self.encoding {
            Encoding::Json => header::read_json(header),
            Encoding::Binary => header::read_binary(header),
        }
    }
}

/// Reads a frame that is whole.
pub(crate) fn decode(frame: &Bytes) -> Result<Command, Malformed> {
    let (prefix, mut rest) = frame.split_first_chunk().ok_or(Malformed::CutShort)?;
    let prefix = Prefix::read(*prefix)?;
    let command = prefix.command(take(&mut rest, prefix.header_bytes)?)?;
    Ok(command.with_body(frame.slice_ref(rest)))
}

/// Appends all of the command's frame but its body, which the caller can write without a copy.
pub(crate) fn encode(command: &Command, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_bytes(0, PREFIX_BYTES);
    let encoding: u32 = match command.encoding {
        Encoding::Json => {
            header::write_json(command, out);
            0
        }
        Encoding::Binary => {
            header::write_binary(command, out);
            1
        }
    };
    let header_bytes = out.len() - start - PREFIX_BYTES;
    let mut prefix = &mut out[start..];
    prefix.put_u32(length(4 + header_bytes + command.body.len()));
    prefix.put_u32(encoding << 24 | length::<u32>(header_bytes));
}

/// A length of something that we write, whose size is bounded where it is made.
pub(super) fn length<T: TryFrom<usize>>(bytes: usize) -> T {
    T::try_from(bytes).unwrap_or_else(|_| panic!("{bytes} does not fit its length field"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_prefix_is_refused_before_the_rest_arrives() {
        for (prefix, want) in [
            ([0, 255, 255, 253, 0, 0, 0, 2], "a frame has 16777217 bytes; the limit is 16777216"),
            ([0, 9, 0, 0, 0, 4, 0, 1], "a header has 262145 bytes; the limit is 262144"),
            ([0, 0, 0, 9, 0, 0, 0, 6], "a length reaches past the end of what holds it"),
            ([0, 0, 0, 0, 0, 0, 0, 0], "a length reaches past the end of what holds it"),
            ([0, 0, 0, 9, 2, 0, 0, 5], "2 is not a header encoding"),
        ] {
            assert_eq!(Prefix::read(prefix).unwrap_err().to_string(), want);
        }
    }
}
