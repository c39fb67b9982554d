//! Faults of a process: its life, and its clock.

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use holdfast_tests::eventually_within;

use super::{Evidence, Meanwhile, Nemesis, counted};
use crate::history::{Mishap, NodeId};

/// A node that answers no ping for this long is taken to be frozen.
const SILENCE: Duration = Duration::from_millis(100);

impl Nemesis<'_> {
    pub(super) async fn kill_for(&self, nodes: &[NodeId], meanwhile: Meanwhile<'_>) -> Evidence {
        let killed = self.kill(nodes)?;
        meanwhile.await?;
        self.start(nodes)?;
        Ok(counted(killed.len(), "killed"))
    }

    pub(super) async fn pause(&self, nodes: &[NodeId], meanwhile: Meanwhile<'_>) -> Evidence {
        let paused = self.running(nodes)?;
        paused.iter().try_for_each(|&node| self.testbed.set_paused(node, true))?;
        let silences = join_all(paused.iter().map(|&node| self.falls_silent(node))).await;
        meanwhile.await?;
        paused.iter().try_for_each(|&node| self.testbed.set_paused(node, false))?;
        Ok(counted(silences.into_iter().filter(|silent| *silent).count(), "fell silent"))
    }

    /// A busy machine may let a process run on for a moment after SIGSTOP.
    async fn falls_silent(&self, node: NodeId) -> bool {
        let silent = || async {
            ensure!(self.clients.node(node).ping(SILENCE).await.is_none(), "it answers");
            Ok(())
        };
        eventually_within(SILENCE * 50, "it falls silent", silent).await.is_ok()
    }

    /// One node after another, and without waiting for the last to be ready.
    pub(super) async fn restart(&self, nodes: &[NodeId], meanwhile: Meanwhile<'_>) -> Evidence {
        let mut restarted = 0;
        for &node in nodes {
            if self.running(&[node])?.is_empty() {
                continue;
            }
            if self.testbed.local()?.node(node).stop().await.is_err() {
                self.clients.recorder.incident(node, Mishap::IgnoredSigterm);
                self.testbed.kill(&[node])?;
            }
            self.testbed.start(node)?;
            restarted += 1;
        }
        meanwhile.await?;
        Ok(counted(restarted, "restarted"))
    }

    pub(super) async fn jump_clocks(
        &self,
        nodes: &[NodeId],
        seconds: i64,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let local = self.testbed.local()?;
        nodes.iter().try_for_each(|&node| local.clock(node)?.set(seconds))?;
        let measured = local.clock(nodes[0])?.measure()?;
        // The nodes look at their offset once a second. The second wait keeps this jump apart from the next.
        let noticed = || tokio::time::sleep(Duration::from_millis(1_500));
        noticed().await;
        meanwhile.await?;
        nodes.iter().try_for_each(|&node| local.clock(node)?.set(0))?;
        noticed().await;
        Ok((measured.abs() > 1).then(|| format!("a clock was off by {measured:+} s")))
    }
}
