//! A peer port without a key, and the machine's other users.

use std::{
    io::{self, Read},
    net::{TcpListener, TcpStream},
    thread,
};

use anyhow::Result;
use holdfast_tests::{Cluster, say_skipped};
use rustix::{process::Uid, thread::set_thread_uid};

const NOBODY: u32 = 65534;
const REFUSAL: &str = "belongs to the user 65534";

/// `None` if this process may not be another user.
fn as_nobody<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<Option<T>> {
    let switched = || set_thread_uid(Uid::from_raw(NOBODY)).ok().map(|()| work());
    let done = thread::scope(|scope| scope.spawn(switched).join().expect("it does not panic"));
    if done.is_none() {
        say_skipped("another user at a peer port", "it needs root");
    }
    done.transpose()
}

#[tokio::test]
async fn another_user_cannot_call_a_node() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let peer = cluster.node(1).spec().peer;
    let Some(_call) = as_nobody(|| TcpStream::connect(peer))? else { return Ok(()) };
    cluster.node(1).logs(REFUSAL).await
}

#[tokio::test]
async fn another_user_who_takes_a_peers_port_is_told_nothing_unless_trusted() -> Result<()> {
    for is_trusted in [false, true] {
        let cluster = Cluster::builder(2).env("HOLDFAST_INSECURE_PEERS", is_trusted.to_string());
        let cluster = cluster.build()?;
        let peer = cluster.node(2).spec().peer;
        let Some(squatter) = as_nobody(|| TcpListener::bind(peer))? else { return Ok(()) };
        cluster.node(1).start()?;
        let told = as_nobody(|| squatter.accept()?.0.read(&mut [0]))?;
        assert_eq!(told, Some(usize::from(is_trusted)));
    }
    Ok(())
}
