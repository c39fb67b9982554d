//! The peer port.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::consensus::Core;
use crate::peer::connect::{is_lasting_refusal, within};
use crate::peer::frame::{Link, invalid};
use crate::peer::hello::{Callee, Greeting, Hello, Host, Purpose, Welcome, second_claimant};
use crate::peer::{calls, greet, socket};
use crate::replication::{append, snapshot};
use crate::{forward, members};

/// Many times what the largest cluster needs.
const MAX_CONNECTIONS: usize = 512;
/// A misdirected peer calls many times a second, and one line now and then says enough.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) async fn serve(core: Arc<Core>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let next_complaint = Arc::new(parking_lot::Mutex::new(Instant::now()));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (stream, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of file descriptors, which passes.
                tracing::debug!(%error, "cannot accept a peer connection");
                sleep(Duration::from_millis(20)).await;
                continue;
            }
        };
        let next_complaint = next_complaint.clone();
        core.spawn(|core| async move {
            let Err(error) = converse(&core, stream).await else { return };
            let mut next_complaint = next_complaint.lock();
            if error.kind() == io::ErrorKind::InvalidData && *next_complaint <= Instant::now() {
                *next_complaint = Instant::now() + COMPLAINT_INTERVAL;
                tracing::warn!(%from, %error, "refused a connection to the peer port");
            } else {
                tracing::debug!(%from, %error, "a peer connection ended");
            }
            drop(slot);
        });
    }
}

async fn converse(core: &Arc<Core>, stream: TcpStream) -> io::Result<()> {
    let ((hello, payloads), mut link) = within(core.config.stall_timeout(), async {
        let mut link = Link::new(socket::accept(&core.config, stream).await?);
        Ok((link.reader.frame::<Hello>().await?, link))
    })
    .await?;
    let admitted = admit(core, &hello, payloads.first().map_or(&[], |greeting| greeting)).await;
    let welcome: Welcome = admitted.as_ref().cloned().map_err(ToString::to_string);
    link.writer.send(&welcome).await?;
    admitted?;
    tokio::select! {
        biased;
        () = core.memory.withdrawn.cancelled(), if hello.to == Callee::Member(core.me) => core.memory.check(),
        ended = carry(core, &hello, link) => ended,
    }
}

async fn carry(core: &Arc<Core>, hello: &Hello, link: Link) -> io::Result<()> {
    match hello.purpose {
        Purpose::Calls => {
            let ended = calls::answer(core, hello.to, link).await;
            core.survey.doubt.notify_one();
            ended
        }
        Purpose::Heartbeats | Purpose::Appends => append::follow(core, link).await,
        Purpose::Forwarding => forward::receive(core, link).await,
        Purpose::Snapshot => snapshot::receive(core, link).await,
    }
}

async fn admit(core: &Core, hello: &Hello, greeting: &[u8]) -> io::Result<Greeting> {
    if matches!(hello.to, Callee::Member(to) if to.node == core.me.node && to != core.me) {
        *core.survey.missed.lock() = Some(Instant::now());
    }
    let (cluster, pinned) = (core.formed_cluster(), core.config.cluster);
    let host = Host { me: core.me, shard: core.shard, cluster, pinned };
    let joins = host.admit(hello).map_err(|refusal| {
        if is_lasting_refusal(&refusal) { invalid(refusal) } else { io::Error::other(refusal) }
    })?;
    let caller: Greeting = postcard::from_bytes(greeting).map_err(invalid)?;
    if let Some(address) = members::rival(core, hello.from, caller.boot).await {
        return Err(invalid(second_claimant(hello.from.node, &address)));
    }
    let answer = greet::answer(core, hello, &caller).await?;
    if let Some(cluster) = joins {
        core.join(cluster).await.map_err(io::Error::other)?;
    }
    check_purpose(core, hello).await.map(|()| answer)
}

async fn check_purpose(core: &Core, hello: &Hello) -> io::Result<()> {
    match hello.purpose {
        Purpose::Calls | Purpose::Heartbeats => Ok(()),
        Purpose::Appends | Purpose::Snapshot => core.disk.check_room(),
        Purpose::Forwarding => {
            // A follower can hear of our election before our own view shows it.
            let mut view = core.view.subscribe();
            let leads = view.wait_for(|view| view.leader == Some(core.me));
            let leads = tokio::time::timeout(core.config.heartbeat, leads).await.is_ok();
            if leads { Ok(()) } else { Err(io::Error::other("not the leader")) }
        }
    }
}
