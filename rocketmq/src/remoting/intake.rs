//! Reads a connection's frames, each body only once there is memory for it.

use std::{io, time::Duration};

use bytes::BufMut;
use holdfast_broker::{Arrival, OpenTab, Result, Tab, TooSlow, limits::UNCOUNTED_BYTES};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    time::timeout,
};

use super::{
    client::Client,
    wire::{Command, Malformed, PREFIX_BYTES, Prefix, signature},
};

/// What an open request costs besides its frame: its task, its session and its parsed header.
pub(super) const REQUEST_BYTES: usize = 3 << 10;
/// Clients send a heartbeat every 30 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Arrived {
    pub(super) request: Command,
    pub(super) tab: OpenTab,
    /// Why the body was passed over, if it was.
    pub(super) whole: Result<()>,
}

pub(super) struct Intake<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Intake<R> {
    pub(super) fn new(input: R) -> Self {
        Self(BufReader::new(input))
    }

    /// `None` once the client has hung up.
    pub(super) async fn next(&mut self, client: &Client) -> Result<Option<Arrived>, Malformed> {
        let mut prefix = [0; PREFIX_BYTES];
        match timeout(IDLE_TIMEOUT, self.0.read_exact(&mut prefix)).await {
            Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read.map_err(io::Error::from)??,
        };
        let prefix = Prefix::read(prefix)?;
        let (tab, bytes) =
            (client.account.open_tab(REQUEST_BYTES), prefix.header_bytes + prefix.body_bytes);
        // Without its header a request cannot be answered, so a failure up to there ends the connection.
        if prefix.header_bytes > UNCOUNTED_BYTES {
            client.session(&tab, Default::default()).identify();
            tab.upload(prefix.header_bytes, 0).await.map_err(io::Error::other)?;
        }
        let mut header = Vec::new();
        self.fill(&mut header, prefix.header_bytes, &tab).await?.map_err(io::Error::other)?;
        let request = prefix.command(&header)?;
        drop(header);

        let (mut body, mut whole) = (Vec::new(), Ok(()));
        if prefix.body_bytes > UNCOUNTED_BYTES {
            let session = client.session(&tab, signature::credentials(&request));
            let room = async {
                // Clients do not sign their replies.
                if !client.line.awaits(&request) {
                    session.expect_signed_body().await?;
                }
                Ok(tab.upload(bytes, prefix.header_bytes).await?)
            };
            whole = Box::pin(room).await;
        }
        if whole.is_ok() {
            whole = self.fill(&mut body, prefix.body_bytes, &tab).await?.map_err(Into::into);
        }
        if whole.is_err() {
            let left = prefix.body_bytes - std::mem::take(&mut body).len();
            tab.answered();
            tab.rest();
            timeout(IDLE_TIMEOUT, self.pass_over(left)).await.map_err(io::Error::from)??;
        }
        tab.uploaded(prefix.header_bytes + body.len());
        Ok(Some(Arrived { request: request.with_body(body), tab, whole }))
    }

    /// Each part gets a buffer of its exact size, so that nothing outlives its request.
    async fn fill(
        &mut self,
        part: &mut Vec<u8>,
        bytes: usize,
        tab: &Tab,
    ) -> io::Result<Result<(), TooSlow>> {
        part.reserve_exact(bytes);
        let (mut part, mut arrival) = (part.limit(bytes), Arrival::begin(tab));
        while part.has_remaining_mut() {
            match arrival.next(self.0.read_buf(&mut part)).await {
                Ok(Ok(0)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(read) => arrival.count(read?),
                Err(too_slow) => return Ok(Err(too_slow)),
            }
        }
        Ok(Ok(()))
    }

    async fn pass_over(&mut self, mut bytes: usize) -> io::Result<()> {
        while bytes > 0 {
            let read = self.0.fill_buf().await?.len().min(bytes);
            if read == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.0.consume(read);
            bytes -= read;
        }
        Ok(())
    }
}
