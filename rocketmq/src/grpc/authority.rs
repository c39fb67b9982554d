//! Lets in HTTP/2 clients whose `:authority` is not one.
//!
//! Given a list of addresses, gRPC for Go and for Python sends the whole list as the authority, and `h2` resets
//! each such request before we see it. So the value is overwritten on its way in, with as many bytes as it took
//! on the wire: frames keep their lengths, and the HPACK table holds no less than the client thinks it does.
//! A connection whose first authority is sound is not looked at again.

use httlib_huffman::DecoderSpeed;
use tonic::codegen::http::uri::Authority;

const HEAD_BYTES: usize = 9;
const HEADERS_FRAME: u8 = 1;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const HUFFMAN: u8 = 0x80;
/// The place of `:authority` in HPACK's static table.
const AUTHORITY_INDEX: usize = 1;
/// A longer HEADERS frame passes as it is.
const HELD_BYTES: usize = 16 << 10;

/// Goes through the frames that an HTTP/2 client sends after its preface.
#[derive(Default)]
pub struct AuthorityMender {
    has_mended: bool,
}

impl AuthorityMender {
    /// Mends the frame that `held` begins with, and returns how many bytes may pass, held or not: `usize::MAX` for
    /// all that will ever come. `None` while more of the frame is needed.
    pub fn clear_frame(&mut self, held: &mut [u8]) -> Option<usize> {
        let (kind, flags, length) = head(held)?;
        if kind != HEADERS_FRAME || length > HELD_BYTES {
            return Some(length);
        }
        let payload = held.get_mut(HEAD_BYTES..length)?;
        let start = usize::from(flags & PADDED != 0) + 5 * usize::from(flags & PRIORITY != 0);
        self.has_mended |= payload.get_mut(start..).and_then(mend).is_some();
        Some(if self.has_mended { length } else { usize::MAX })
    }
}

/// Whether the frames after a preface have reached a request. Most gRPC libraries send none before they have the
/// server's settings, and then stay with the first address that gave them, however its calls fail.
pub fn has_request(mut frames: &[u8]) -> bool {
    while let Some((kind, _, length)) = head(frames) {
        if kind == HEADERS_FRAME {
            return true;
        }
        frames = frames.get(length..).unwrap_or_default();
    }
    false
}

/// A frame's kind, flags and whole length.
fn head(frame: &[u8]) -> Option<(u8, u8, usize)> {
    let &[high, middle, low, kind, flags, ..] = frame.first_chunk::<HEAD_BYTES>()?;
    Some((kind, flags, HEAD_BYTES + u32::from_be_bytes([0, high, middle, low]) as usize))
}

/// Overwrites the authority in a header block. `None` if none is spelled out there, or it is sound.
fn mend(block: &mut [u8]) -> Option<()> {
    let mut at = 0;
    loop {
        // RFC 7541, section 6: an indexed field, a literal to be indexed, a table size, another literal.
        let (bits, is_literal) = match block.get(at)? {
            0x80.. => (7, false),
            0x40.. => (6, true),
            0x20.. => (5, false),
            _ => (4, true),
        };
        let index = integer(block, &mut at, bits)?;
        if !is_literal {
            continue;
        }
        let is_authority =
            index == AUTHORITY_INDEX || index == 0 && string(block, &mut at)? == b":authority";
        let start = at;
        let value = string(block, &mut at)?;
        if is_authority {
            Authority::try_from(value).err()?;
            let mut text = start;
            integer(block, &mut text, 7)?;
            block[start] &= !HUFFMAN;
            block[text..at].fill(b'-');
            return Some(());
        }
    }
}

fn integer(block: &[u8], at: &mut usize, bits: u32) -> Option<usize> {
    let mut next = || block.get(*at).map(|byte| usize::from(*byte)).inspect(|_| *at += 1);
    let most = (1 << bits) - 1;
    let mut value = next()? & most;
    if value < most {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn string(block: &[u8], at: &mut usize) -> Option<Vec<u8>> {
    let is_coded = block.get(*at)? & HUFFMAN != 0;
    let length = integer(block, at, 7)?;
    let bytes = block.get(*at..*at + length)?;
    *at += length;
    if !is_coded {
        return Some(bytes.to_vec());
    }
    let mut plain = Vec::new();
    httlib_huffman::decode(bytes, &mut plain, DecoderSpeed::OneBit).ok().map(|()| plain)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const LIST: &[u8] = b"10.0.0.1:1;10.0.0.2:2";

    /// A HEADERS frame and a DATA frame. `name` says how the authority's name is spelled.
    pub(crate) fn request(name: &[u8], flag: u8, authority: &[u8]) -> Vec<u8> {
        let length = |bytes: &[u8]| u8::try_from(bytes.len()).unwrap();
        let block = [b"\x83\x44\x02/x", name, &[flag | length(authority)], authority].concat();
        let data = b"\0\0\x02\0\x01\0\0\0\x01\x41\x00";
        [&[0, 0, length(&block), HEADERS_FRAME, 4, 0, 0, 0, 1], &block[..], data].concat()
    }

    #[test]
    fn an_unsound_authority_is_overwritten_and_nothing_else_changes() {
        let mut coded = Vec::new();
        httlib_huffman::encode(LIST, &mut coded).unwrap();
        let (indexed, spelled) = (&b"\x41"[..], &b"\x40\x0a:authority"[..]);
        let blank = |name, like: &[u8]| request(name, 0, &vec![b'-'; like.len()]);
        let sound_first = [request(indexed, 0, b"10.0.0.1:1"), request(indexed, 0, LIST)].concat();
        for (case, mut sent, want) in [
            ("as Go", request(indexed, HUFFMAN, &coded), blank(indexed, &coded)),
            ("as Python", request(spelled, 0, LIST).repeat(2), blank(spelled, LIST).repeat(2)),
            ("sound at first", sound_first.clone(), sound_first),
            ("cut short", request(b"\x41\x7f", 0x7f, b""), request(b"\x41\x7f", 0x7f, b"")),
        ] {
            let (mut mender, mut at) = (AuthorityMender::default(), 0);
            while let Some(length) = sent.get_mut(at..).and_then(|held| mender.clear_frame(held)) {
                at = at.saturating_add(length);
            }
            assert_eq!(sent, want, "{case}");
        }
    }
}
