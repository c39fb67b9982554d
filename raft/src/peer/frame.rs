//! Frames on a peer connection.
//!
//! ```text
//! length: u32 | crc32: u32 | postcard(payload lengths, message) | payloads
//! ```
//!
//! Payloads are written from their own buffers and read as slices of the frame. They are found from the
//! frame's end, so a newer release may add fields to the end of a message.
//!
//! A [`Link`] is either a connection of its own, or a stream whose frames travel inside those of a trunk.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::{Buf, BufMut, Bytes};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, WriteHalf};
use tokio::sync::mpsc::UnboundedReceiver;

use super::stream::{Parts, Stream, Streams};
use crate::error::invalid;

/// Room for the largest entry on top of a full batch.
const MAX_FRAME: usize = 40 << 20;
/// A connection's first frame is read before anything is known about its sender. It has marks for every node.
const MAX_FIRST_FRAME: usize = 32 << 10;
/// Leaves room for what the trunk adds.
const MAX_STREAM_FRAME: usize = MAX_FRAME - (1 << 20);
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
        let activity = Arc::new(AtomicBool::new(false));
        let start = (BufReader::with_capacity(16 << 10, read), MAX_FIRST_FRAME, activity.clone());
        let frames = futures::stream::try_unfold(start, |(mut read, limit, activity)| async move {
            let frame = read_frame(&mut read, limit, &activity).await?;
            Ok(Some((frame, (read, MAX_FRAME, activity))))
        });
        let frames = parking_lot::Mutex::new(frames.boxed());
        let queue = Queue { socket: write, queue: VecDeque::new(), unflushed: false };
        Self {
            reader: Reader(Source::Socket { frames, activity }),
            writer: Writer(Sink::Socket(queue)),
        }
    }

    pub(super) fn on_trunk(streams: &Arc<Streams>, id: u64) -> Self {
        let (stream, incoming) = streams.add(id);
        Self { reader: Reader(Source::Stream(incoming)), writer: Writer(Sink::Stream(stream)) }
    }

    /// Whether it is a stream, which needs no timeouts or signs of life of its own.
    pub(crate) fn is_on_trunk(&self) -> bool {
        matches!(self.reader.0, Source::Stream(_))
    }

    /// Whether it is known to be of no further use.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(&self.reader.0, Source::Stream(incoming) if incoming.is_closed())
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

pub(crate) struct Reader(Source);

enum Source {
    Socket {
        /// Never locked: openraft wants its network clients `Sync`.
        frames: parking_lot::Mutex<BoxStream<'static, io::Result<Bytes>>>,
        activity: Arc<AtomicBool>,
    },
    Stream(UnboundedReceiver<Parts>),
}

impl Reader {
    /// Is set whenever bytes arrive on a socket, be it a part of a frame.
    pub(super) fn activity(&self) -> Arc<AtomicBool> {
        match &self.0 {
            Source::Socket { activity, .. } => activity.clone(),
            Source::Stream(_) => Arc::default(),
        }
    }

    pub(crate) async fn frame<M: DeserializeOwned>(&mut self) -> io::Result<(M, Vec<Bytes>)> {
        let end = io::ErrorKind::UnexpectedEof;
        let mut frame = match &mut self.0 {
            Source::Socket { frames, .. } => frames.get_mut().next().await.ok_or(end)??,
            Source::Stream(incoming) => return from_parts(incoming.recv().await.ok_or(end)?),
        };
        let ((lengths, message), rest): ((Vec<usize>, M), _) =
            postcard::take_from_bytes(&frame).map_err(invalid)?;
        let total = lengths.iter().try_fold(0_usize, |sum, length| sum.checked_add(*length));
        let start = total.filter(|total| *total <= rest.len()).map(|total| frame.len() - total);
        frame
            .advance(start.ok_or_else(|| invalid("a frame's payloads are longer than the frame"))?);
        Ok((message, lengths.into_iter().map(|length| frame.split_to(length)).collect()))
    }

    pub(crate) async fn message<M: DeserializeOwned>(&mut self) -> io::Result<M> {
        Ok(self.frame().await?.0)
    }
}

pub(super) fn into_parts(message: &impl Serialize, mut payloads: Vec<Bytes>) -> io::Result<Parts> {
    payloads.push(postcard::to_extend(message, Vec::with_capacity(256)).map_err(invalid)?.into());
    match size_of_all(&payloads) {
        ..=MAX_STREAM_FRAME => Ok(payloads),
        size => Err(invalid(format!("a frame of {size} bytes is above {MAX_STREAM_FRAME}"))),
    }
}

pub(super) fn from_parts<M: DeserializeOwned>(mut parts: Parts) -> io::Result<(M, Vec<Bytes>)> {
    let message = parts.pop().ok_or_else(|| invalid("a stream's frame has no message"))?;
    Ok((postcard::from_bytes(&message).map_err(invalid)?, parts))
}

fn size_of_all(parts: &[Bytes]) -> usize {
    parts.iter().map(Bytes::len).sum()
}

async fn read_frame(
    read: &mut (impl AsyncRead + Unpin),
    limit: usize,
    activity: &AtomicBool,
) -> io::Result<Bytes> {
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
        activity.store(true, Relaxed);
    }
    let frame = frame.into_inner();
    if crc32fast::hash(&frame) != checksum {
        return Err(invalid("a frame fails its checksum"));
    }
    Ok(frame.into())
}

pub(crate) struct Writer(Sink);

enum Sink {
    Socket(Queue),
    /// Its trunk does the writing.
    Stream(Stream),
}

impl Writer {
    /// Queues a frame, and returns its size.
    pub(crate) fn push(
        &mut self,
        message: &impl Serialize,
        payloads: Vec<Bytes>,
    ) -> io::Result<usize> {
        match &mut self.0 {
            Sink::Socket(queue) => queue.push(message, payloads),
            Sink::Stream(stream) => {
                let parts = into_parts(message, payloads)?;
                let size = size_of_all(&parts);
                stream.send(parts).map(|()| size)
            }
        }
    }

    /// Given the bytes that await an answer on this link, returns those of its whole connection.
    pub(crate) fn share_window(&mut self, unanswered: usize) -> usize {
        match &mut self.0 {
            Sink::Socket(_) => unanswered,
            Sink::Stream(stream) => stream.set_unanswered(unanswered),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        !matches!(&self.0, Sink::Socket(queue) if queue.unflushed)
    }

    /// Writes as much of the queue as the socket takes at once.
    pub(crate) async fn write_some(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Sink::Socket(queue) => queue.write_some().await,
            Sink::Stream(_) => Ok(()),
        }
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

struct Queue {
    socket: WriteHalf<Box<dyn Socket>>,
    queue: VecDeque<Bytes>,
    unflushed: bool,
}

impl Queue {
    fn push(&mut self, message: &impl Serialize, payloads: Vec<Bytes>) -> io::Result<usize> {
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

    async fn write_some(&mut self) -> io::Result<()> {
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
            (framed(&[1, 2, 0], crc32fast::hash(&[1, 2, 0])), "longer than the frame"),
            (framed(&[0], 1), "end of file"),
        ] {
            let mut link = Link::new(Box::new(io::Cursor::new(bytes)));
            let error = link.reader.message::<u8>().await.unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
