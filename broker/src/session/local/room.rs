//! Reads messages only as far as the request has room for the reply.

use std::{collections::BTreeMap, time::Duration};

use holdfast_model::{Code, Result, Stored, limits};
use holdfast_queue::{
    read::{Scan, Scanned},
    tables::Leasable,
};
use tokio::time::timeout;

use super::Local;

/// Leases are granted by an estimate of their size. Those beyond this are left for the next receive.
const LEASED_BYTES: usize = 2 * limits::BODY_BYTES;

impl Local<'_> {
    /// A scan whose messages go to the caller. It may end early.
    pub(crate) async fn scan_for_reply(&self, scan: Scan) -> Result<Scanned> {
        loop {
            let mut scanned = self.shard.scan(scan.clone(), &self.tab).await?;
            let wanted = match self.fit(0, &scanned.messages) {
                Ok(count) => {
                    let first_left = scanned.messages.drain(count..).next();
                    scanned.next = first_left.map_or(scanned.next, |stored| stored.offset);
                    return Ok(scanned);
                }
                Err(wanted) => wanted,
            };
            drop(scanned);
            self.tab.reply(wanted).await?;
        }
    }

    /// The messages in the order given; `None` for one that there is no room for, or whose entry is gone. Those
    /// of one entry are read together. It waits for at most half of the `lease`.
    pub(crate) async fn read_leased(
        &self,
        leased: &[Leasable],
        lease: Duration,
    ) -> Result<Vec<Option<Stored>>> {
        let mut by_entry = BTreeMap::<u64, Vec<usize>>::new();
        for (position, message) in leased.iter().enumerate() {
            by_entry.entry(message.locator.entry()).or_default().push(position);
        }
        let (mut found, mut bytes) = (vec![None; leased.len()], 0);
        while let Some((index, positions)) = by_entry.pop_first() {
            let leases = positions.iter().map(|position| leased[*position]).collect();
            let messages = self.shard.leased(index, leases, &self.tab).await?;
            if messages.is_empty() {
                continue;
            }
            let count = match self.fit(bytes, &messages) {
                Ok(count) => count,
                Err(_) if bytes > 0 => break,
                Err(wanted) => {
                    drop(messages);
                    let waited = timeout(lease / 2, self.tab.reply(wanted)).await;
                    waited.map_err(|_| Code::Overloaded.because(self.tab.refuse_reply()))??;
                    by_entry.insert(index, positions);
                    continue;
                }
            };
            for (position, stored) in positions.iter().zip(messages).take(count) {
                bytes += self.reply_bytes(&stored);
                found[*position] = Some(stored);
            }
            if count < positions.len() || bytes >= LEASED_BYTES {
                break;
            }
        }
        Ok(found)
    }
}
