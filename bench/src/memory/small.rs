//! The small sends that must succeed throughout.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::future::join_all;
use holdfast_proto::v1::Message;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::wire::{self, Socket};

pub(super) const TOPIC: &str = "small";
const BODY: &[u8] = &[b's'; 1024];
const PAUSE: Duration = Duration::from_millis(50);
/// What RocketMQ's Java client allows.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
enum Way {
    Http,
    HttpAnew,
    Classic,
    Grpc,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) sent: u32,
    pub(super) failed: u32,
    pub(super) slowest: Duration,
}

/// Sends to each node in each way, until told to stop. Nothing is retried.
pub(super) async fn keep_sending(nodes: Vec<SocketAddr>, stop: CancellationToken) -> Tally {
    let ways = [Way::Http, Way::HttpAnew, Way::Classic, Way::Grpc];
    let senders = nodes.iter().flat_map(|node| ways.map(|way| sender(*node, way, &stop)));
    join_all(senders).await.into_iter().fold(Tally::default(), |all, one| Tally {
        sent: all.sent + one.sent,
        failed: all.failed + one.failed,
        slowest: all.slowest.max(one.slowest),
    })
}

async fn sender(node: SocketAddr, way: Way, stop: &CancellationToken) -> Tally {
    let (mut tally, mut socket, mut channel) = (Tally::default(), None, None);
    let line = format!("POST /v1/topics/{TOPIC}/messages?raw=true");
    while !stop.is_cancelled() {
        let send = async {
            if let Way::Grpc = way {
                let mut client = match channel.take() {
                    Some(client) => client,
                    None => wire::grpc(node).await?,
                };
                let message = Message { body: BODY.into(), ..Message::default() };
                client.send(wire::send_request(TOPIC, message, 1)).await?;
                channel = Some(client);
                return Ok(());
            }
            let mut open = match socket.take().filter(|_| !matches!(way, Way::HttpAnew)) {
                Some(open) => open,
                None => Socket::connect(node).await?,
            };
            let stored = match way {
                Way::Classic => open.send_classic(TOPIC, 0, BODY).await?,
                _ => open.call_http(&line, BODY).await?,
            };
            socket = Some(open);
            ensure!(stored, "it was refused");
            Ok(())
        };
        let began = Instant::now();
        let outcome: Result<()> =
            timeout(TIMEOUT, send).await.unwrap_or_else(|late| Err(late.into()));
        if let Err(error) = outcome {
            eprintln!("a small send to {node} failed ({way:?}): {error}");
            tally.failed += 1;
        }
        (tally.sent, tally.slowest) = (tally.sent + 1, tally.slowest.max(began.elapsed()));
        sleep(PAUSE).await;
    }
    tally
}
