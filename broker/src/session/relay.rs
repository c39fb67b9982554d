//! Notes for a client that is connected to another node. The log carries them there, and keeps nothing.

use holdfast_model::{Need, Result, TopicName, limits};
use holdfast_queue::{command::Command, view::View};

use super::Session;

impl Session {
    /// Hands a note to whoever [listens](crate::Broker::relayed) on any node. It counts as a send to `topic`.
    pub async fn relay(&self, topic: &TopicName, note: Vec<u8>) -> Result<()> {
        let most = limits::BODY_BYTES + 2 * limits::METADATA_BYTES;
        limits::check_size("the size in bytes of what is relayed", note.len(), most)?;
        let standing = |view: &View| {
            self.permit(view, Need::PRODUCE.on(topic)).map(|()| self.standing(view, view))
        };
        let pass =
            self.admit_send((self.root(), self.confirmed(standing).await?), 1, note.len() as u64)?;
        let relay = self.paid(Command::Relay(note), pass.toll);
        self.root().writer.submit(relay, self.deadline()).await.map(drop)
    }
}
