//! Expands the bodies that producers compress. The broker stores plain bodies, so every protocol can read them.

use std::io::{self, BufRead, Read};

use bytes::Bytes;
use flate2::{
    Compression,
    bufread::{GzDecoder, GzEncoder, ZlibDecoder},
};
use holdfast_broker::{self as broker, Code, Tab, limits};
use ruzstd::decoding::StreamingDecoder;

/// A zstd frame declares the window that its reader must allocate. No level below "ultra" asks for more.
const ZSTD_WINDOW_BYTES: u64 = 8 << 20;
const USUAL_GROWTH: usize = 8;
const LEAST_GUESS: usize = 8 << 10;

/// The formats that RocketMQ clients write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    /// RFC 1950.
    Zlib,
    /// RFC 1952.
    Gzip,
    /// The LZ4 frame format.
    Lz4,
    /// RFC 8878.
    Zstd,
}

impl Codec {
    /// As the classic protocol names it. `None` for a plain body.
    pub(crate) fn of_system_flags(flags: i32) -> broker::Result<Option<Self>> {
        const COMPRESSED: i32 = 0x1;
        const CODEC_BITS: i32 = 0x700;
        Ok(Some(match (flags & CODEC_BITS) >> 8 {
            _ if flags & COMPRESSED == 0 => return Ok(None),
            0 | 3 => Self::Zlib,
            1 => Self::Lz4,
            2 => Self::Zstd,
            unknown => {
                return Err(Code::InvalidArgument
                    .because(format_args!("{unknown} is not a compression type")));
            }
        }))
    }
}

/// Why a body was not expanded.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExpandError {
    /// It is larger than the limit, which this holds.
    #[error("the body expands to more than the limit of {0} bytes")]
    TooLarge(usize),
    /// Together, the bodies are larger than a send may be.
    #[error("the bodies expand to more than the limit of {} bytes", limits::REQUEST_BYTES)]
    TooMany,
    /// It is not in the format that it claims.
    #[error("the body is not valid {0:?} data: {1}")]
    Corrupt(Codec, io::Error),
}

/// Expands the bodies of one send, once `tab` has room for them. Most fit the first guess at their size.
#[expect(clippy::disallowed_methods, reason = "no simulated client compresses")]
pub(crate) async fn expand_all(
    tab: &Tab,
    codec: Codec,
    packed: Vec<Bytes>,
) -> broker::Result<Result<Vec<Bytes>, ExpandError>> {
    let most = limits::REQUEST_BYTES.min(packed.len() * limits::BODY_BYTES);
    let guess = USUAL_GROWTH * packed.iter().map(Bytes::len).sum::<usize>();
    let mut room = guess.max(LEAST_GUESS).min(most);
    loop {
        tab.unpack(room).await?;
        // These two keep blocks of megabytes, however little they are asked for.
        let scratch = match codec {
            Codec::Lz4 | Codec::Zstd => Some(tab.scratch().await?),
            Codec::Zlib | Codec::Gzip => None,
        };
        let packed = packed.clone();
        let task =
            tokio::task::spawn_blocking(move || (expand_each(codec, &packed, room), scratch));
        let (plain, _) = task.await.map_err(|error| Code::Unavailable.because(error))?;
        tab.refund(room - plain.iter().flatten().map(Bytes::len).sum::<usize>());
        match plain {
            Err(ExpandError::TooMany) if room < most => room = most.min(room * USUAL_GROWTH),
            plain => return Ok(plain),
        }
    }
}

/// `None` unless that makes it smaller.
#[expect(clippy::disallowed_methods, reason = "no simulated client gets so large a body")]
pub(crate) async fn gzip(tab: &Tab, plain: Bytes) -> Option<Bytes> {
    let scratch = tab.scratch().await.ok()?;
    let task = tokio::task::spawn_blocking(move || {
        let (mut packed, _scratch) = (Vec::new(), scratch);
        GzEncoder::new(&plain[..], Compression::fast()).read_to_end(&mut packed).ok()?;
        (packed.len() < plain.len()).then(|| packed.into())
    });
    task.await.ok()?
}

fn expand_each(codec: Codec, packed: &[Bytes], mut room: usize) -> Result<Vec<Bytes>, ExpandError> {
    let expand = |packed: &Bytes| match expand(codec, packed, room.min(limits::BODY_BYTES)) {
        Err(ExpandError::TooLarge(limit)) if limit < limits::BODY_BYTES => {
            Err(ExpandError::TooMany)
        }
        plain => plain.inspect(|plain| room -= plain.len()),
    };
    packed.iter().map(expand).collect()
}

/// Expands `packed`, and stops as soon as the result passes `limit` bytes.
///
/// This can take milliseconds, so it does not belong on an async worker.
pub(crate) fn expand(codec: Codec, packed: &[u8], limit: usize) -> Result<Bytes, ExpandError> {
    // A decoder leaves exactly this byte unread if the body is one whole frame. Some would otherwise pass over a
    // second frame, or take a cut between two blocks for the end.
    let (mut plain, mut input) = (Vec::new(), packed.chain(&[0][..]));
    reader(codec, &mut input)
        .and_then(|reader| reader.take(limit as u64 + 1).read_to_end(&mut plain))
        .map_err(|error| ExpandError::Corrupt(codec, error))?;
    if plain.len() > limit {
        return Err(ExpandError::TooLarge(limit));
    }
    if !matches!(input.into_inner(), ([], [_])) {
        let cause = io::Error::other("it does not end where its first frame does");
        return Err(ExpandError::Corrupt(codec, cause));
    }
    plain.shrink_to_fit();
    Ok(plain.into())
}

fn reader(codec: Codec, packed: &mut impl BufRead) -> io::Result<Box<dyn Read + '_>> {
    Ok(match codec {
        Codec::Zlib => Box::new(ZlibDecoder::new(packed)),
        Codec::Gzip => Box::new(GzDecoder::new(packed)),
        Codec::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
        Codec::Zstd => Box::new(
            StreamingDecoder::new_with_max_window_size(packed, ZSTD_WINDOW_BYTES)
                .map_err(io::Error::other)?,
        ),
    })
}

#[cfg(test)]
pub(crate) mod tests {
    use std::io::Write;

    use flate2::bufread::ZlibEncoder;
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    pub(crate) const CODECS: [Codec; 4] = [Codec::Zlib, Codec::Gzip, Codec::Lz4, Codec::Zstd];

    pub(crate) fn pack(codec: Codec, plain: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        match codec {
            Codec::Zlib => ZlibEncoder::new(plain, Compression::fast()).read_to_end(&mut packed),
            Codec::Gzip => GzEncoder::new(plain, Compression::fast()).read_to_end(&mut packed),
            Codec::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(&mut packed).auto_finish();
                encoder.write_all(plain).map(|()| plain.len())
            }
            Codec::Zstd => return compress_to_vec(plain, CompressionLevel::Fastest),
        }
        .unwrap();
        packed
    }

    #[test]
    fn a_body_may_reach_the_limit_but_not_pass_it() {
        let plain = b"holdfast".repeat(1000);
        for codec in CODECS {
            let packed = pack(codec, &plain);
            assert_eq!(expand(codec, &packed, 8000).unwrap(), plain, "{codec:?}");
            let refusal = expand(codec, &packed, 7999);
            assert!(matches!(refusal, Err(ExpandError::TooLarge(7999))), "{codec:?}");
        }
    }

    #[test]
    fn a_body_that_is_cut_short_or_doubled_or_plain_is_refused() {
        let plain: Vec<u8> =
            (0..4000u32).flat_map(|number| (number * number).to_le_bytes()).collect();
        for codec in CODECS {
            let packed = pack(codec, &plain);
            let (twice, cut) = (packed.repeat(2), |bytes| &packed[..packed.len() - bytes]);
            for broken in [cut(packed.len() / 2), cut(4), cut(1), &twice, b"not compressed at all"]
            {
                let refusal = expand(codec, broken, 1 << 20);
                assert!(matches!(refusal, Err(ExpandError::Corrupt(..))), "{codec:?}");
            }
        }
    }
}
