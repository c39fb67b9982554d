//! Frames on a peer connection.
//!
//! ```text
//! length: u32 | crc32: u32 | postcard(payload lengths, message) | payloads
//! ```
//!
//! Payloads are written from their own buffers and read as slices of the frame. They are found from the
//! frame's end, so a newer release may add fields to the end of a message.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, WriteHalf};

use crate::error::invalid;

/// Room for the largest entry on top of a full batch.
const MAX_FRAME: usize = 40 << 20;
/// A connection's first frame is read before anything is known about its sender.
const MAX_FIRST_FRAME: usize = 4096;
const PREFIX: usize = 8;
const MAX_SLICES: usize = 256;

/// A connection, with or without TLS.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// Both directions of a connection. Every operation on either half is safe to cancel.
pub(crate) struct Link {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
}

impl Link {
    pub(crate) fn new(socket: Box<dyn Socket>) -> Self {
        let (read, write) = tokio::io::split(socket);
        let start = (BufReader::with_capacity(16 << 10, read), MAX_FIRST_FRAME);
        let frames = futures::stream::try_unfold(start, |(mut read, limit)| async move {
            let frame = read_frame(&mut read, limit).await?;
            Ok(Some((frame, (read, MAX_FRAME))))
        });
        let writer = Writer { socket: write, queue: VecDeque::new(), unflushed: false };
        Self { reader: Reader { frames: parking_lot::Mutex::new(frames.boxed()) }, writer }
    }

    /// Sends a message and reads the answer.
    pub(crate) async fn ask<A: DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
    ) -> io::Result<A> {
        self.writer.send(question).await?;
        self.reader.message().await
    }
}

pub(crate) struct Reader {
    /// Never locked: openraft wants its network clients `Sync`.
    frames: parking_lot::Mutex<BoxStream<'static, io::Result<Bytes>>>,
}

impl Reader {
    pub(crate) async fn frame<M: DeserializeOwned>(&mut self) -> io::Result<(M, Vec<Bytes>)> {
        let mut frame =
            self.frames.get_mut().next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        let (lengths, message): (Vec<usize>, M) = postcard::from_bytes(&frame).map_err(invalid)?;
        let total = lengths.iter().try_fold(0_usize, |sum, length| sum.checked_add(*length));
        let start = total.and_then(|total| frame.len().checked_sub(total));
        frame
            .advance(start.ok_or_else(|| invalid("a frame's payloads are longer than the frame"))?);
        Ok((message, lengths.into_iter().map(|length| frame.split_to(length)).collect()))
    }

    pub(crate) async fn message<M: DeserializeOwned>(&mut self) -> io::Result<M> {
        Ok(self.frame().await?.0)
    }
}

async fn read_frame(read: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Bytes> {
    let length = read.read_u32().await? as usize;
    if length > limit {
        return Err(invalid(format!(
            "not Holdfast's peer protocol: a frame of {length} bytes, above {limit}"
        )));
    }
    let checksum = read.read_u32().await?;
    let mut frame = Vec::with_capacity(length).limit(length);
    while frame.has_remaining_mut() {
        if read.read_buf(&mut frame).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let frame = frame.into_inner();
    if crc32fast::hash(&frame) != checksum {
        return Err(invalid("a frame fails its checksum"));
    }
    Ok(frame.into())
}

pub(crate) struct Writer {
    socket: WriteHalf<Box<dyn Socket>>,
    queue: VecDeque<Bytes>,
    unflushed: bool,
}

impl Writer {
    /// Queues a frame, and returns its size.
    pub(crate) fn push(
        &mut self,
        message: &impl Serialize,
        payloads: Vec<Bytes>,
    ) -> io::Result<usize> {
        let lengths: Vec<usize> = payloads.iter().map(Bytes::len).collect();
        let mut head =
            postcard::to_extend(&(&lengths, message), vec![0; PREFIX]).map_err(invalid)?;
        let size = head.len() - PREFIX + lengths.iter().sum::<usize>();
        let length = u32::try_from(size).ok().filter(|_| size <= MAX_FRAME);
        let length = length
            .ok_or_else(|| invalid(format!("a frame of {size} bytes is above {MAX_FRAME}")))?;

        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&head[PREFIX..]);
        payloads.iter().for_each(|payload| checksum.update(payload));
        head[..4].copy_from_slice(&length.to_be_bytes());
        head[4..PREFIX].copy_from_slice(&checksum.finalize().to_be_bytes());

        self.queue.push_back(head.into());
        self.queue.extend(payloads.into_iter().filter(|payload| !payload.is_empty()));
        self.unflushed = true;
        Ok(size)
    }

    pub(crate) fn is_idle(&self) -> bool {
        !self.unflushed
    }

    /// Writes as much of the queue as the socket takes at once.
    pub(crate) async fn write_some(&mut self) -> io::Result<()> {
        if !self.queue.is_empty() {
            let slices: Vec<_> =
                self.queue.iter().take(MAX_SLICES).map(|bytes| IoSlice::new(bytes)).collect();
            let mut written = self.socket.write_vectored(&slices).await?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            while let Some(whole) = self.queue.pop_front_if(|front| front.len() <= written) {
                written -= whole.len();
            }
            if let Some(front) = self.queue.front_mut() {
                front.advance(written);
            }
        }
        if self.queue.is_empty() {
            self.socket.flush().await?;
            self.unflushed = false;
        }
        Ok(())
    }

    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        while !self.is_idle() {
            self.write_some().await?;
        }
        Ok(())
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.push(message, Vec::new())?;
        self.flush().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_survive_a_socket_that_takes_a_few_bytes_at_a_time() {
        let (near, far) = tokio::io::duplex(7);
        let (mut near, mut far) = (Link::new(Box::new(near)), Link::new(Box::new(far)));
        let payloads = vec![Bytes::from(vec![1; 100]), Bytes::new(), Bytes::from(vec![2; 9])];
        near.writer
            .push(&("first", "a field that the reader does not know"), payloads.clone())
            .unwrap();
        near.writer.push(&"second", Vec::new()).unwrap();
        let read = async { (far.reader.frame().await.unwrap(), far.reader.frame().await.unwrap()) };
        let (written, frames) = tokio::join!(near.writer.flush(), read);
        written.unwrap();
        assert_eq!(frames, (("first".to_owned(), payloads), ("second".to_owned(), Vec::new())));
    }

    #[tokio::test]
    async fn garbage_is_named() {
        let framed =
            |body: &[u8], checksum: u32| [&[0, 0, 0, 3], &checksum.to_be_bytes(), body].concat();
        for (bytes, want) in [
            (b"GET / HTTP/1.1\r\n".to_vec(), "not Holdfast's peer protocol"),
            (framed(&[0, 0, 0], 1), "checksum"),
            (framed(&[1, 99, 0], crc32fast::hash(&[1, 99, 0])), "longer than the frame"),
            (framed(&[0], 1), "end of file"),
        ] {
            let mut link = Link::new(Box::new(io::Cursor::new(bytes)));
            let error = link.reader.message::<u8>().await.unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
