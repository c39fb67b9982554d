//! Brings a shard's copies of topics and groups up to what the root says of them.

use holdfast_model::{Code, Result, ShardId};
use holdfast_queue::{
    command::{Command, Update},
    view::View,
};
use tokio::time::Instant;

use super::Shard;
use crate::error::no_leader;

/// So that one apply stays short.
const UPDATES_AT_ONCE: usize = 64;
/// A round is lost only to another node that adopts at the same time, and whose metadata is about as new.
const ROUNDS: usize = 4;

impl Shard {
    /// `updates` is given the root's view, and this shard with its own.
    pub(crate) async fn adopt(
        &self,
        root: &Self,
        deadline: Instant,
        updates: impl Fn(&View, (ShardId, &View)) -> Vec<Update>,
    ) -> Result<()> {
        let Some(id) = self.id else { return Ok(()) };
        let needed = || {
            let (copies, metadata) = (self.view(), root.view());
            (metadata.totals.last_id, updates(&metadata, (id, &copies)))
        };
        if needed().1.is_empty() {
            return Ok(());
        }
        // One that is still being filled lacks everything, and would keep its caller from a replica that can answer.
        if !self.is_serving() {
            return Err(no_leader());
        }
        let adopt = async {
            let _turn = self.adopting.lock().await;
            for round in 0..ROUNDS {
                let (as_of, updates) = needed();
                if updates.is_empty() {
                    break;
                }
                // Metadata that is older than a removal creates nothing.
                if round == 1 {
                    root.barrier(deadline).await?;
                    continue;
                }
                for updates in updates.chunks(UPDATES_AT_ONCE) {
                    let adopted = self
                        .writer
                        .submit(Command::Adopt { as_of, updates: updates.to_vec() }, deadline);
                    // Whatever became of it, the caller's own request has changed nothing.
                    adopted.await.map_err(|error| match error.code {
                        Code::OutcomeUnknown => no_leader(),
                        _ => error,
                    })?;
                }
            }
            let is_lacking = needed().1.iter().any(|update| self.view().lacks(update));
            if is_lacking {
                Err(Code::Unavailable.because("topics and groups keep changing; try again"))
            } else {
                Ok(())
            }
        };
        Box::pin(adopt).await
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, pin::pin, task::Poll};

    use holdfast_storage::{DataDir, Options};

    use crate::*;

    #[tokio::test]
    async fn a_topic_is_paused_on_its_shard_before_its_name_is_free() {
        let (dir, name) = (tempfile::tempdir().unwrap(), TopicName::new("t").unwrap());
        let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
        let broker = Broker::start(Config { shards: 1, ..Config::default() }, store).await.unwrap();
        broker.started().wait_for(|started| *started).await.unwrap();
        let session = broker.session(Credentials::Anonymous).with_timeout(limits::WAIT);
        let topic = session.put_topic(&name, TopicChange::default()).await.unwrap();
        let shard = broker.shards.get(topic.shards[0]).unwrap();

        // The shard's leader lags, and the caller's node dies once the root has the deletion.
        let lag = shard.adopting.lock().await;
        let mut deletion = pin!(session.delete_topic(&name));
        poll_fn(|context| {
            let is_listed = broker.shards.root.view().catalog.contains_key(&name);
            if is_listed {
                deletion.as_mut().poll(context).map(Result::unwrap)
            } else {
                Poll::Ready(())
            }
        })
        .await;
        let copy = shard.view().topics.get(&name).copied();
        assert!(copy.is_none_or(|copy| copy.paused_until_ms > 0));
        drop(lag);
        broker.shutdown().await;
    }
}
