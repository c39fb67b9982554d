//! Delays packets between nodes by routing them through this process. Unlike netem, a TUN device is in
//! every kernel that runs containers.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rand::RngExt;
use tappers::{Interface, Tun};

use super::local::link_name;
use super::{command, feed, run};
use crate::history::NodeId;
use crate::schedule::Dice;

const DEVICE: &str = "delay";
const TICK: Duration = Duration::from_millis(2);
/// Beyond this the line drops packets, as a router would.
const MAX_PACKETS: usize = 10_000;

pub(crate) struct DelayLine {
    nodes: Vec<NodeId>,
    closing: Arc<AtomicBool>,
    carrier: JoinHandle<Result<u64>>,
}

impl DelayLine {
    /// Each packet draws its own delay, so packets also overtake one another.
    pub(crate) fn open(nodes: &[NodeId], delay: Range<Duration>, dice: Dice) -> Result<Self> {
        let mut device = Tun::new_named(Interface::new(DEVICE)?)?;
        device.set_nonblocking(true)?;
        let closing = Arc::new(AtomicBool::new(false));
        let carrier = thread::spawn({
            let closing = closing.clone();
            move || carry(&device, &delay, dice, &closing)
        });
        let setup = format!("link set {DEVICE} up\nroute add default dev {DEVICE} table 7\n");
        feed(&mut command(["ip", "-batch", "-"]), &(setup + &rules("add", nodes)))?;
        Ok(Self { nodes: nodes.to_vec(), closing, carrier })
    }

    /// Returns how many packets it delayed.
    pub(crate) fn close(self) -> Result<u64> {
        feed(&mut command(["ip", "-batch", "-"]), &rules("del", &self.nodes))?;
        self.closing.store(true, Ordering::Relaxed);
        let delayed = self.carrier.join().map_err(|_| anyhow!("the delay line panicked"))?;
        // The device may outlast its handle, and would keep the next line from opening.
        run(&mut command(["ip", "link", "delete", DEVICE])).ok();
        delayed
    }
}

/// Replies to clients are for the sandbox's own addresses, whose rule comes before these.
fn rules(verb: &str, nodes: &[NodeId]) -> String {
    nodes
        .iter()
        .map(|&node| format!("rule {verb} iif {} priority 7 table 7\n", link_name(node)))
        .collect()
}

fn carry(
    device: &Tun,
    delay: &Range<Duration>,
    mut dice: Dice,
    closing: &AtomicBool,
) -> Result<u64> {
    let (mut waiting, mut taken) = (BTreeMap::new(), 0);
    let mut buffer = vec![0; usize::from(u16::MAX)];
    while !closing.load(Ordering::Relaxed) || !waiting.is_empty() {
        match device.recv(&mut buffer) {
            Ok(length) if waiting.len() < MAX_PACKETS => {
                taken += 1;
                waiting.insert(
                    (Instant::now() + dice.random_range(delay.clone()), taken),
                    buffer[..length].to_vec(),
                );
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(TICK),
            Err(error) => return Err(error.into()),
        }
        while let Some(due) = waiting.first_entry().filter(|next| next.key().0 <= Instant::now()) {
            device.send(&due.remove())?;
        }
    }
    Ok(taken)
}
