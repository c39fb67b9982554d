//! Gathers a backup of the whole cluster: one shard after another, each from a replica of it, and the root last.
//!
//! The cuts are of different moments. So that nothing falls between two of them, shards keep the crossings that they
//! deliver meanwhile, and deliver them again after a restore. The root is the newest, so it knows all that a shard does.

use std::{collections::VecDeque, io, time::Duration};

use bytes::Bytes;
use futures::stream::{self, StreamExt};
use holdfast_model::{Code, Error, Result, ShardId, limits::millis};
use holdfast_queue::command::Command;
use holdfast_raft::{Backup, BackupPart, Cut};

use super::{Home, Scope, calls::Place, remote::Remote};
use crate::{error::of_backup, session::Session, shards::out_of_reach};

/// Well above the minute for which a reader may pause.
const HOLD: Duration = Duration::from_secs(180);
const RENEW_AFTER: Duration = Duration::from_secs(30);
/// Other nodes go by their own idea of the log's time.
const MARGIN: Duration = Duration::from_secs(30);
/// How often a shard is begun, if its replica fails or moves while it is read.
const TRIES: usize = 3;

enum Source {
    Here(Box<Cut>),
    There { node: u32, shard: ShardId, number: u64 },
}

struct Gathering {
    session: Session,
    /// The first is being read.
    homes: VecDeque<Home>,
    source: Option<Source>,
    tries: usize,
    /// In the root's log time.
    held_until_ms: u64,
}

impl Session {
    pub(in crate::session) async fn start_backup(&self) -> Result<Backup> {
        let (root, shards) =
            (self.root(), Vec::from_iter(self.root().view().shards.keys().copied()));
        if shards.is_empty() {
            return root.replica.backup(self.deadline()).await.map_err(of_backup);
        }
        if let Some(lost) = shards.iter().find(|shard| self.shards.is_lost(**shard)) {
            return Err(out_of_reach(*lost));
        }
        let gathering = Gathering {
            session: self.clone(),
            homes: shards.iter().copied().map(Some).chain([None]).collect(),
            source: None,
            tries: 0,
            held_until_ms: self.hold_crossings().await?,
        };
        let parts = stream::try_unfold(gathering, |mut gathering| async {
            let part = gathering.next().await.map_err(|error| io::Error::other(error.message))?;
            Ok(part.map(|part| (part, gathering)))
        });
        root.replica.backup_of(shards.len(), parts.boxed()).await.map_err(of_backup)
    }

    /// Returns until when.
    async fn hold_crossings(&self) -> Result<u64> {
        let written = self.root().write(Command::HoldCrossings { for_ms: millis(HOLD) }).await;
        written.map_err(|error| Code::Unavailable.because(error.message))?;
        Ok(self.root().view().totals.crossings_held_until_ms)
    }
}

impl Gathering {
    async fn next(&mut self) -> Result<Option<BackupPart>> {
        while let Some(&home) = self.homes.front() {
            let Some(source) = &mut self.source else {
                self.source = Some(self.begin(home).await?);
                self.keep_holding().await?;
                return Ok(Some(BackupPart::Heading(home)));
            };
            match source.read(&self.session).await {
                Ok(Some(chunk)) if home.is_none() => return Ok(Some(BackupPart::Chunk(chunk))),
                Ok(Some(chunk)) => {
                    return self.keep_holding().await.map(|()| Some(BackupPart::Chunk(chunk)));
                }
                Ok(None) => (self.source, self.tries, _) = (None, 0, self.homes.pop_front()),
                Err(error) => self.start_over(home, error)?,
            }
        }
        Ok(None)
    }

    fn start_over(&mut self, home: Home, error: Error) -> Result<()> {
        (self.source, self.tries) = (None, self.tries + 1);
        let Some(shard) = home else { return Err(error) };
        if self.tries == TRIES {
            return Err(Code::Unavailable.because(format_args!("shard {shard}: {}", error.message)));
        }
        tracing::warn!(%shard, %error, "the backup begins a shard again");
        Ok(())
    }

    async fn begin(&self, home: Home) -> Result<Source> {
        let begin = |at| async {
            Ok(match at {
                Place::Here(local) => Source::Here(Box::new(local.cut().await?)),
                Place::There(Remote { node, shard, .. }) => {
                    Source::There { node, shard, number: at.begin_cut().await? }
                }
            })
        };
        self.session.at_home(home, Scope::any(), begin).await
    }

    /// Fails if the shards may have let go of a crossing.
    async fn keep_holding(&mut self) -> Result<()> {
        let (root, until_ms) = (self.session.root(), self.held_until_ms);
        let left = || Duration::from_millis(until_ms.saturating_sub(root.now_ms(&root.view())));
        if left() < HOLD - RENEW_AFTER
            && let Ok(renewed_ms) = self.session.hold_crossings().await
        {
            self.held_until_ms = renewed_ms;
        }
        if left() < MARGIN {
            return Err(Code::Unavailable.because("the backup stood still for too long"));
        }
        Ok(())
    }
}

impl Source {
    async fn read(&mut self, session: &Session) -> Result<Option<Bytes>> {
        match *self {
            Self::Here(ref mut cut) => {
                cut.next_chunk().await.map_err(|error| Code::Unavailable.because(error))
            }
            Self::There { node, shard, number } => {
                Place::There(Remote { session, node, shard, scope: Scope::any() })
                    .read_cut(number)
                    .await
            }
        }
    }
}
