//! Lets another node read a replica for its backup, a chunk at a time.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use holdfast_model::{Code, Result};
use holdfast_raft::Cut;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Local;
use crate::error::of_backup;

/// By then the cut has given itself up.
const FORGET_AFTER: Duration = Duration::from_secs(90);

/// Those that are being read, each with the time of its last chunk.
#[derive(Default)]
pub(crate) struct Cuts(Mutex<BTreeMap<u64, (Cut, Instant)>>);

impl Cuts {
    pub(crate) fn forget_old(&self) {
        self.0.lock().retain(|_, (_, read)| read.elapsed() < FORGET_AFTER);
    }
}

impl Local<'_> {
    pub(crate) async fn cut(&self) -> Result<Cut> {
        self.authorize_administrator().await?;
        self.shard.replica.cut(self.deadline()).await.map_err(of_backup)
    }

    /// Returns a number to read it by, which no later run of this node takes for its own.
    pub(crate) async fn begin_cut(&self) -> Result<u64> {
        let (cut, number) = (self.cut().await?, rand::random());
        self.desk.cuts.0.lock().insert(number, (cut, Instant::now()));
        Ok(number)
    }

    /// `None` at the end. A call that fails or is dropped ends the cut, so no chunk is ever passed over.
    pub(crate) async fn read_cut(&self, number: u64) -> Result<Option<Bytes>> {
        let taken = self.desk.cuts.0.lock().remove(&number);
        let (mut cut, _) =
            taken.ok_or_else(|| Code::Unavailable.because("the cut was given up"))?;
        let chunk = cut.next_chunk().await.map_err(|error| Code::Unavailable.because(error))?;
        if chunk.is_some() {
            self.desk.cuts.0.lock().insert(number, (cut, Instant::now()));
        }
        Ok(chunk)
    }
}
