//! One connection. Requests begin in the order that they arrive, run side by side, and are answered as they end.

use std::{io, mem, sync::Arc, time::Duration};

use futures::FutureExt;
use holdfast_broker::{Account, Connection, Room};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{
    Node,
    client::Client,
    dispatch,
    intake::{Arrived, Intake, REQUEST_BYTES},
    roster,
    wire::{self, Command, Malformed},
};

/// How long the open requests of a closing connection have to be answered.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// The close is a reset, which discards whatever is still on its way to the client.
const DELIVERY_TIME: Duration = Duration::from_millis(100);
/// With this many replies unread, no further request is read.
const REPLIES: usize = 256;
const NOTICES: usize = 16;
/// Replies are gathered up to this size for one write. A larger body is written from where it is.
const WRITE_BYTES: usize = 16 << 10;

/// Boxed on its way, since a channel keeps room for dozens.
struct Reply {
    command: Command,
    _room: Room,
    _open: TaskTrackerToken,
}

pub(super) async fn serve(
    node: &Arc<Node>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: Connection,
    account: Account,
) {
    let (notices, noticed) = mpsc::channel(NOTICES);
    let (replies, replied) = mpsc::channel(REPLIES);
    let client = Parting(Arc::new(Client::new(node, connection, account, notices).await));
    let open = TaskTracker::new();
    let (input, output) = tokio::io::split(stream);
    tokio::select! {
        biased;
        () = wind_down(&client.0, &open) => {}
        _ = write(output, replied, noticed) => {}
        outcome = read(input, &client.0, &open, replies) => if let Err(error) = outcome {
            tracing::debug!(peer = %client.0.connection.peer, %error, "closed a RocketMQ connection");
        }
    }
}

/// Clears up after a connection, also when it is dropped for being idle or stalled.
struct Parting(Arc<Client>);

impl Drop for Parting {
    fn drop(&mut self) {
        self.0.ending.cancel();
        self.0.checkers.lock().clear();
        self.0.node.directory.part(&self.0);
        roster::part(&self.0);
    }
}

/// Resolves when this side should close. It must close once it cannot serve, since only a failed connection
/// makes a client turn to another name server. But clients often fail to notice a close, and wait for each open
/// request to time out. So those are answered first, and new ones are refused at once up to the last moment.
async fn wind_down(client: &Client, open: &TaskTracker) {
    let mut serving = client.node.broker.replica().serving();
    tokio::select! {
        () = client.ending.cancelled() => {}
        _ = serving.wait_for(|serving| !serving) => client.ending.cancel(),
    }
    open.close();
    _ = timeout(CLOSE_TIMEOUT, open.wait()).await;
    sleep(DELIVERY_TIME).await;
}

async fn read(
    input: impl AsyncRead + Unpin,
    client: &Arc<Client>,
    open: &TaskTracker,
    replies: mpsc::Sender<Box<Reply>>,
) -> Result<(), Malformed> {
    let mut intake = Intake::new(input);
    while replies.reserve().await.is_ok()
        && let Some(Arrived { request, tab, whole }) = intake.next(client).await?
    {
        if request.is_reply() {
            client.line.hear(request);
            continue;
        }
        let (token, replies) = (open.token(), replies.clone());
        let answer = Box::pin(dispatch::begin(client, request, &tab, whole)).await;
        let mut finish = Box::pin(async move {
            if let Some(command) = answer.await {
                let room = tab.cover(command.size() + REQUEST_BYTES / 2);
                let reply = Box::new(Reply { command, _room: room, _open: token });
                drop(tab);
                _ = replies.send(reply).await;
            }
        });
        // A write takes its place in the log when first polled, so two commits of one offset stay in order.
        // The task outlives the connection: a client sends its last commits one-way, and hangs up.
        if finish.as_mut().now_or_never().is_none() {
            tokio::spawn(finish);
        }
    }
    Ok(())
}

/// It never gives up on a client that does not read: whoever gave the socket does.
async fn write(
    mut output: impl AsyncWrite + Unpin,
    mut replies: mpsc::Receiver<Box<Reply>>,
    mut notices: mpsc::Receiver<Command>,
) -> io::Result<()> {
    loop {
        // `_last` keeps the room of the body that is being written.
        let (mut command, mut _last) = tokio::select! {
            Some(notice) = notices.recv() => (notice, None),
            reply = replies.recv() => match reply {
                Some(mut reply) => (mem::take(&mut reply.command), Some(reply)),
                None => return Ok(()),
            },
        };
        let mut gathered = Vec::with_capacity(1 << 10);
        let large_body = loop {
            wire::encode(&command, &mut gathered);
            if gathered.len() + command.body.len() > WRITE_BYTES {
                break &command.body[..];
            }
            gathered.extend_from_slice(&command.body);
            let Ok(mut reply) = replies.try_recv() else { break &[] };
            (command, _last) = (mem::take(&mut reply.command), Some(reply));
        };
        output.write_all(&gathered).await?;
        output.write_all(large_body).await?;
        output.flush().await?;
    }
}
