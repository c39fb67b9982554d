//! Faults that leave a store whole, and not what its peers know it to be.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Node, eventually_within};
use rand::RngExt;
use tokio::time::{sleep, timeout};

use super::replica::overwrite;
use super::{Evidence, Meanwhile, Nemesis};
use crate::history::{Mishap, NodeId};
use crate::schedule::Dice;
use crate::testbed::disk::files;
use crate::workload::patience;

/// What a node logs when a peer has told on it, or it has found out by itself.
const FOUND_OUT: [&str; 2] = ["this node has forgotten", "the store is damaged"];
const REFUSED: &str = "is already running";
/// Long enough for every node to hear how far the others have come.
const GOSSIP: Duration = Duration::from_millis(1_500);
const CUT_TRIES: usize = 8;

impl Nemesis<'_> {
    /// The node's marks of what it had synced go back with the log, so that it takes the cut for a torn tail.
    pub(super) async fn cut_wal(
        &self,
        node: NodeId,
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        // A leader knows exactly what each follower has confirmed. Its followers hear only by the heartbeat.
        if self.clients.leader().await == Some(node) {
            let _ = timeout(GOSSIP, self.clients.failover.transfer_leader(None)).await;
        }
        let process = self.testbed.local()?.node(node);
        let store = process.spec().data_dir.join("shard-0");
        let mut evidence = None;
        for _ in 0..CUT_TRIES {
            let Ok(before) = Moment::of(&store) else { continue };
            if !self.syncs_more(node, &store).await {
                break;
            }
            let follows = self.clients.leader().await.is_some_and(|leader| leader != node);
            process.pause();
            // Once tables have changed, a shorter log is no state that the node was ever in.
            let is_past = || Moment::of(&store).is_ok_and(|now| now.files == before.files);
            if follows && is_past() && !self.kill(&[node])?.is_empty() {
                evidence = is_past().then(|| before.go_back(dice)).transpose()?;
                break;
            }
            process.resume();
        }
        self.start_and_expect_alarm(node, evidence, meanwhile).await
    }

    /// Waits for several fsyncs, so that the node has confirmed something that it did not have before.
    async fn syncs_more(&self, node: NodeId, store: &Path) -> bool {
        let confirmed = || fs::read(store.join("confirmed")).ok();
        for _ in 0..4 {
            let before = confirmed();
            let synced = eventually_within(GOSSIP, "the node syncs", || async {
                self.store_on(node).await;
                ensure!(confirmed() != before, "it does not");
                Ok(())
            });
            if synced.await.is_err() {
                return false;
            }
        }
        true
    }

    /// The copy is of the stopped node, or of the frozen one, which is what a file system's snapshot gives.
    pub(super) async fn old_copy(
        &self,
        node: NodeId,
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let (process, is_stopped) = (self.testbed.local()?.node(node), dice.random());
        let folder = tempfile::tempdir_in(self.testbed.local()?.scratch())?;
        let copy = folder.path().join("copy");
        if is_stopped {
            self.kill(&[node])?;
        }
        let copied = self.copy(process, &copy);
        self.start(&[node])?;
        if copied.is_err() || !self.confirms_more(node).await {
            return meanwhile.await.map(|()| None);
        }
        self.kill(&[node])?;
        process.put_back(&copy)?;
        let how = if is_stopped { "stopped" } else { "frozen" };
        let evidence = Some(format!("a copy of the {how} node was put back"));
        self.start_and_expect_alarm(node, evidence, meanwhile).await
    }

    /// The copy runs on through `meanwhile`, in which its original may stop or be cut off.
    pub(super) async fn run_clone(&self, node: NodeId, meanwhile: Meanwhile<'_>) -> Evidence {
        let local = self.testbed.local()?;
        let folder = tempfile::tempdir_in(local.scratch())?;
        let (copy, log) = (folder.path().join("copy"), folder.path().join("log"));
        // A copy that had missed nothing would be a fair successor to its original.
        if self.copy(local.node(node), &copy).is_err() || !self.confirms_more(node).await {
            return meanwhile.await.map(|()| None);
        }
        let _clone = local.node(node).start_twin(&copy, &log)?;
        let refused = eventually_within(patience(), "the copy is refused", || async {
            ensure!(fs::read_to_string(&log)?.contains(REFUSED), "it is not");
            Ok(())
        });
        if refused.await.is_err() {
            let what = format!("a copy was not refused: {}", fs::read_to_string(&log)?);
            self.clients.recorder.incident(node, Mishap::Unnoticed { what });
        }
        meanwhile.await?;
        Ok(Some("a copy ran beside its original".into()))
    }

    /// May fail, since a frozen node's last system call can still remove a file.
    fn copy(&self, node: &Node, to: &Path) -> Result<()> {
        node.pause();
        let copied = node.copy_data(to);
        node.resume();
        copied
    }

    /// Waits until the node has stored a further write, and its peers know that.
    async fn confirms_more(&self, node: NodeId) -> bool {
        let stored = eventually_within(GOSSIP * 10, "the node stores a write", || async {
            ensure!(self.store_on(node).await, "it does not");
            Ok(())
        });
        let has_stored = stored.await.is_ok();
        sleep(GOSSIP).await;
        has_stored
    }

    /// The message alone would not do, since the node may have no replica of its shard.
    async fn store_on(&self, node: NodeId) -> bool {
        let node = self.clients.node(node);
        let is_changed = node.groups().put_group(self.clients.metadata_change()).await.is_ok();
        is_changed && self.clients.send_once("copy", node).await.is_some()
    }

    /// `meanwhile` waits for the alarm. If it took every peer's memory away first, no promise would cover the rest.
    async fn start_and_expect_alarm(
        &self,
        node: NodeId,
        evidence: Option<String>,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let earlier = self.testbed.log(node)?.len();
        self.start(&[node])?;
        if let Some(harm) = &evidence {
            let noticed = eventually_within(patience(), "it is found out", || async {
                let log = self.testbed.log(node)?;
                ensure!(FOUND_OUT.iter().any(|it| log[earlier..].contains(it)), "it is not");
                Ok(())
            });
            if noticed.await.is_err() {
                let what = format!("{harm}, and it carried on");
                self.clients.recorder.incident(node, Mishap::Unnoticed { what });
            }
        }
        meanwhile.await?;
        Ok(evidence)
    }
}

/// Where a running node's store stands.
struct Moment {
    /// Its own evidence of what it has synced.
    marks: Vec<(PathBuf, Vec<u8>)>,
    /// RocksDB's, with the size of all but the newest WAL; and the body files.
    files: Vec<(PathBuf, Option<u64>)>,
    wal: (PathBuf, usize),
}

impl Moment {
    fn of(store: &Path) -> Result<Self> {
        // The marks come first, so that they claim nothing beyond the length of the WAL.
        let marks = ["synced", "confirmed"].map(|name| store.join(name));
        let marks = marks.into_iter().map(|path| Ok((path.clone(), fs::read(path)?)));
        let (marks, paths) = (marks.collect::<Result<_>>()?, files(&store.join("db"))?);
        let wal = paths.iter().rfind(|path| path.extension().is_some_and(|it| it == "log"));
        let wal = wal.context("there is no WAL")?.clone();
        let size = |path: &PathBuf| Some(fs::metadata(path).ok()?.len()).filter(|_| *path != wal);
        let others = ["bodies", "shards"].map(|it| files(&store.join(it)).unwrap_or_default());
        let files = paths.iter().map(|path| (path.clone(), size(path)));
        let files = files.chain(others.into_iter().flatten().map(|path| (path, None))).collect();
        let length = usize::try_from(fs::metadata(&wal)?.len())?;
        Ok(Self { marks, files, wal: (wal, length) })
    }

    /// Cuts the WAL back, leaving a piece of the next write.
    fn go_back(&self, dice: &mut Dice) -> Result<String> {
        let mut content = fs::read(&self.wal.0)?;
        let length = content.len();
        content.truncate(self.wal.1 + dice.random_range(0..7));
        overwrite(&self.wal.0, &content)?;
        self.marks.iter().try_for_each(|(path, old)| overwrite(path, old))?;
        Ok(format!("cut from {length} to {} bytes", content.len()))
    }
}
