//! Faults of a disk that a node must survive with its replica intact.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_client::Message;
use holdfast_tests::eventually_within;
use rand::RngExt;
use rustix::process::Signal;
use tokio::time::sleep;

use super::aim::drops;
use super::{Evidence, Meanwhile, Nemesis, counted};
use crate::history::NodeId;
use crate::schedule::Dice;
use crate::testbed::disk::Discarded;
use crate::testbed::firewall::Rules;
use crate::testbed::fsync::{Tampering, Tracer};

/// Longer than the time from a node's first slowed fsync to its power cut.
const STALLED: Tampering = Tampering::Delay(Duration::from_secs(10));

/// How long to wait for a step of a scripted fault. If it does not come, the fault goes on without.
const STEP: Duration = Duration::from_secs(2);

/// A topic that no check looks at.
const BALLAST: &str = "ballast";

impl Nemesis<'_> {
    /// A sound node seldom has anything unsynced, so a canary shows that the cut discards what is.
    pub(super) async fn power_loss(&self, nodes: &[NodeId], meanwhile: Meanwhile<'_>) -> Evidence {
        for &node in nodes {
            self.testbed.local()?.disk(node)?.write_canary();
        }
        let discarded: usize = self.cut_power(nodes, vec![])?.iter().map(Discarded::bytes).sum();
        meanwhile.await?;
        self.start(nodes)?;
        Ok(counted(discarded, "unsynced bytes discarded, with a canary byte on each disk"))
    }

    pub(super) async fn torn_tail(
        &self,
        nodes: &[NodeId],
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let tracers = self.stall_fsync(nodes).await?;
        let mut torn = 0;
        for discarded in self.cut_power(nodes, tracers)? {
            torn += discarded.tear(dice)?;
        }
        meanwhile.await?;
        self.start(nodes)?;
        Ok(counted(torn, "bytes of torn writes left"))
    }

    pub(super) async fn garbled_tail(
        &self,
        nodes: &[NodeId],
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let tracers = self.stall_fsync(nodes).await?;
        // Writes pile up behind the fsync, and the large ones fill several blocks.
        let ballast = self.clients.failover.producer(BALLAST);
        let sends =
            (0..3).map(|_| ballast.send(Message::new(vec![1; dice.random_range(1..40_000)])));
        let _ = tokio::time::timeout(STEP / 8, futures::future::join_all(sends)).await;
        let mut wrong = 0;
        for discarded in self.cut_power(nodes, tracers)? {
            wrong += discarded.garble(dice)?;
        }
        meanwhile.await?;
        self.start(nodes)?;
        Ok(counted(wrong, "unsynced blocks left wrong"))
    }

    pub(super) async fn slow_fsync(
        &self,
        nodes: &[NodeId],
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let delay = Duration::from_millis(dice.random_range(50..1_500));
        let tracers = self.trace(nodes, Tampering::Delay(delay)).await?;
        meanwhile.await?;
        Ok(counted(detach(tracers).await?, &format!("fsyncs slowed by {delay:?}")))
    }

    /// The power cut at the end exposes a node that acknowledged a write in spite of the error.
    pub(super) async fn failed_fsync(
        &self,
        nodes: &[NodeId],
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        self.excused.borrow_mut().extend(nodes);
        let tracers = self.trace(nodes, Tampering::Fail).await?;
        meanwhile.await?;
        let failed: usize = tracers.iter().map(Tracer::calls).sum::<Result<_>>()?;
        self.cut_power(nodes, tracers)?;
        self.start(nodes)?;
        Ok(counted(failed, "fsyncs failed"))
    }

    /// The followers commit what the leader has not synced, and the leader comes back without it while it is
    /// still their leader. If it carried on in its term, it would give a second write the same log id.
    ///
    /// The network is silent during the reboot. A machine without power closes no connection, and no
    /// election can then succeed, however slowly this machine reboots the node.
    pub(super) async fn quick_reboot(&self, leader: NodeId, meanwhile: Meanwhile<'_>) -> Evidence {
        let node = self.clients.node(leader);
        let tracers = self.stall_fsync(&[leader]).await?;
        let acknowledged = tokio::time::timeout(STEP, self.clients.send_once("reboot", node)).await;
        let silence =
            Rules::install(self.testbed, "reboot", &drops(&self.nodes, &self.nodes, 100))?;
        let discarded = self.cut_power(&[leader], tracers)?[0].bytes();
        self.start(&[leader])?;
        let _ = eventually_within(STEP * 5, "it listens", || node.status()).await;
        silence.remove(self.testbed)?;
        meanwhile.await?;
        let ack = if matches!(acknowledged, Ok(Some(_))) { "after" } else { "without" };
        Ok(counted(discarded, &format!("unsynced bytes discarded, {ack} an ack")))
    }

    /// With some room left a node must carry on. With none at all it may also stop.
    pub(super) async fn fill_disks(
        &self,
        nodes: &[NodeId],
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let local = self.testbed.local()?;
        // A node calls its disk low at a twentieth of its size, and takes no more entries at a third of that.
        let spare = [256 << 20, 32 << 20, 0][dice.random_range(0..3)];
        if spare == 0 {
            self.excused.borrow_mut().extend(nodes);
        }
        nodes.iter().try_for_each(|&node| local.disk(node)?.fill(spare))?;
        let free = local.disk(nodes[0])?.free_bytes()?;
        // Nodes look at their free space only now and then.
        sleep(STEP).await;
        meanwhile.await?;
        nodes.iter().try_for_each(|&node| local.disk(node)?.make_room())?;
        Ok((free <= spare + (1 << 20)).then(|| format!("{free} bytes were free")))
    }

    async fn trace(&self, nodes: &[NodeId], tampering: Tampering) -> Result<Vec<Tracer>> {
        let local = self.testbed.local()?;
        let pids = nodes.iter().filter_map(|&node| local.node(node).pid());
        futures::future::try_join_all(
            pids.map(|pid| Tracer::attach(pid, tampering, local.scratch())),
        )
        .await
    }

    /// Returns once one of the nodes is stuck in an fsync.
    async fn stall_fsync(&self, nodes: &[NodeId]) -> Result<Vec<Tracer>> {
        let tracers = self.trace(nodes, STALLED).await?;
        let _ = eventually_within(STEP, "an fsync is stuck", || async {
            ensure!(
                tracers.iter().any(|tracer| tracer.calls().is_ok_and(|calls| calls > 0)),
                "none is"
            );
            Ok(())
        })
        .await;
        Ok(tracers)
    }

    /// The tracers go only once their nodes are doomed, or a stalled fsync would be let through.
    fn cut_power(&self, nodes: &[NodeId], tracers: Vec<Tracer>) -> Result<Vec<Discarded>> {
        let local = self.testbed.local()?;
        let running = self.running(nodes)?;
        running.iter().for_each(|&node| local.node(node).signal(Signal::KILL));
        drop(tracers);
        self.down.borrow_mut().extend(&running);
        self.testbed.kill(nodes)?;
        nodes.iter().map(|&node| local.disk(node)?.cut_power()).collect()
    }
}

async fn detach(tracers: Vec<Tracer>) -> Result<usize> {
    Ok(futures::future::try_join_all(tracers.into_iter().map(Tracer::detach))
        .await?
        .into_iter()
        .sum())
}
