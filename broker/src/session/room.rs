//! Whose room a session takes, and how it reads messages only as far as it has room for the reply.
//!
//! A message's size is known only once it is read. So a reply is read first, and kept if there is room now. If
//! there is none, it is dropped, and read again after the wait: nobody waits with a reply in hand.

use holdfast_model::{AccessKey, Message, Need, Result, Stored, limits};

use super::Session;
use crate::{Tab, budget::SIZES};

/// What a reply has for each message, and for each key or property, besides their own bytes.
const MESSAGE_BYTES: usize = 256;
const VALUE_BYTES: usize = 16;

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
        let view = self.root().view();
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
    pub(super) fn fit(&self, before: usize, messages: &[Stored]) -> Result<usize, usize> {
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
}
