//! Cuts peer links without root: each node reaches each other node through a TCP relay of its own.
//!
//! A cut link is silent, as in a real partition: bytes wait, and flow again once it heals.

use std::{
    io,
    net::SocketAddr,
    sync::{LazyLock, mpsc},
};

use anyhow::Result;
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
    sync::watch,
    task::JoinHandle,
};

use crate::Port;

/// Relays have a thread of their own, so that a test which blocks does not stall its cluster.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread for relays")
});

/// The way from one node to another.
#[derive(Debug)]
pub(crate) struct Link {
    port: Port,
    cut: watch::Sender<bool>,
}

impl Link {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { port: Port::reserve()?, cut: watch::Sender::new(false) })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(crate) fn set_cut(&self, cut: bool) {
        self.cut.send_replace(cut);
        // Once the one thread has run this, it is past any copy that began before the change.
        let (done, settled) = mpsc::channel();
        RUNTIME.spawn(async move { done.send(()) });
        let _ = settled.recv();
    }

    /// Starts to relay to `target`. Until then, and afterwards, the link refuses connections as a dead node does.
    pub(crate) fn open(&self, target: SocketAddr) -> Result<Relay> {
        let listener = std::net::TcpListener::bind(self.address())?;
        listener.set_nonblocking(true)?;
        let cut = self.cut.subscribe();
        let (alive, closed) = mpsc::channel();
        let _inside = RUNTIME.enter();
        let listener = TcpListener::from_std(listener)?;
        let task = RUNTIME.spawn(async move {
            let _alive = alive;
            accept(listener, target, cut).await;
        });
        Ok(Relay { task, closed })
    }
}

/// Listens until it is dropped.
#[derive(Debug)]
pub(crate) struct Relay {
    task: JoinHandle<()>,
    closed: mpsc::Receiver<()>,
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
        // The port must be free on return, for a node that restarts at once.
        let _ = self.closed.recv();
    }
}

async fn accept(listener: TcpListener, target: SocketAddr, cut: watch::Receiver<bool>) {
    while let Ok((caller, _)) = listener.accept().await {
        tokio::spawn(carry(caller, target, cut.clone()));
    }
}

async fn carry(
    mut caller: TcpStream,
    target: SocketAddr,
    mut cut: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut copy = std::pin::pin!(async {
        let mut callee = TcpStream::connect(target).await?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut caller, &mut callee).await.map(drop)
    });
    while cut.wait_for(|cut| !cut).await.is_ok() {
        tokio::select! {
            biased;
            _ = cut.changed() => {}
            ended = &mut copy => return ended,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        time::timeout,
    };

    use super::*;

    #[tokio::test]
    async fn a_cut_link_holds_bytes_back_until_it_heals() -> Result<()> {
        let server = TcpListener::bind("127.0.0.1:0").await?;
        let link = Link::new()?;
        let _relay = link.open(server.local_addr()?)?;
        link.set_cut(true);
        let mut caller = TcpStream::connect(link.address()).await?;
        caller.write_u8(7).await?;
        assert!(timeout(Duration::from_millis(100), server.accept()).await.is_err());

        link.set_cut(false);
        assert_eq!(server.accept().await?.0.read_u8().await?, 7);
        Ok(())
    }
}
