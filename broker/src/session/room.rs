//! Whose room a session takes, and how it reads messages only as far as it has room for the reply.
//!
//! A message's size is known only once it is read. So a reply is read first, and kept if there is room now. If
//! there is none, it is dropped, and read again after the wait: nobody waits with a reply in hand.

use std::{collections::BTreeMap, time::Duration};

use holdfast_model::{AccessKey, Code, Message, Need, Result, Stored, limits};
use holdfast_queue::{
    read::{Scan, Scanned},
    tables::Leasable,
};
use tokio::time::timeout;

use super::Session;
use crate::{Tab, budget::SIZES};

/// What a reply has for each message, and for each key or property, besides their own bytes.
const MESSAGE_BYTES: usize = 256;
const VALUE_BYTES: usize = 16;
/// Leases are granted by an estimate of their size. Those beyond this are left for the next receive.
const LEASED_BYTES: usize = 2 * limits::BODY_BYTES;

impl Session {
    /// The room of the request that this session serves.
    pub fn tab(&self) -> &Tab {
        &self.tab
    }

    /// The same caller, for another request.
    #[must_use]
    pub fn on(self, tab: &Tab) -> Self {
        Self { tab: tab.clone(), ..self }
    }

    /// Sets how many bytes a message takes in a reply, if that is more than its size.
    #[must_use]
    pub fn with_encoded_size(self, encoded_size: fn(&Message) -> usize) -> Self {
        Self { encoded_size, ..self }
    }

    /// Counts the request against its user's share. All callers without valid credentials have one between them.
    pub fn identify(&self) {
        let view = self.shard.view();
        if !view.users.is_empty() {
            let is_proven = self.authenticate(&view).is_ok();
            let user = self.caller.credentials.access_key().filter(|_| is_proven);
            self.tab.belongs_to(user.unwrap_or_default());
        }
    }

    /// All that can be checked of a signature over a body that has yet to be read: that its user exists.
    pub async fn expect_signed_body(&self) -> Result<()> {
        let claimed = self.caller.credentials.access_key().and_then(|key| AccessKey::new(key).ok());
        self.confirmed(|view| match claimed.as_ref().filter(|key| view.users.contains_key(*key)) {
            Some(user) => {
                self.tab.belongs_to(user.as_str());
                Ok(())
            }
            None => self.permit(view, Need::ANY),
        })
        .await
    }

    pub(super) fn reply_bytes(&self, Stored { message, .. }: &Stored) -> usize {
        let values = message.keys.len() + message.properties.len();
        (self.encoded_size)(message) + MESSAGE_BYTES + VALUE_BYTES * values
    }

    /// Adds a message to the `bytes` of a page, unless the page should end before it.
    pub(super) async fn make_room(&self, bytes: &mut usize, stored: &Stored) -> Result<bool> {
        let wanted = *bytes + self.reply_bytes(stored);
        if *bytes == 0 {
            self.tab.reply(wanted).await?;
        } else if *bytes >= limits::REPLY_BYTES || !self.tab.try_reply(wanted) {
            return Ok(false);
        }
        *bytes = wanted;
        Ok(true)
    }

    /// How many of `messages` fit in the reply now, after `before` bytes; or else the bytes to wait for. A short
    /// reply at once is better than a full one after those of stalled readers.
    fn fit(&self, before: usize, messages: &[Stored]) -> Result<usize, usize> {
        let mut ends = Vec::with_capacity(messages.len());
        for stored in messages {
            ends.push(ends.last().unwrap_or(&before) + self.reply_bytes(stored));
        }
        let mut wanted = 0;
        for most in [usize::MAX, SIZES[1], SIZES[0]] {
            let count = ends.partition_point(|end| *end <= most).max(1);
            let Some(&bytes) = ends.get(count - 1) else { return Ok(0) };
            if bytes != wanted && self.tab.try_reply(bytes) {
                return Ok(count);
            }
            wanted = bytes;
        }
        Err(wanted)
    }

    /// A scan whose messages go to the caller. It may end early.
    pub(super) async fn scan_for_reply(&self, scan: Scan) -> Result<Scanned> {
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
    pub(super) async fn read_leased(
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
