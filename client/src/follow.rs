//! A stream over all queues of a topic.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
    vec,
};

use futures::{Stream, StreamExt, future::try_join_all};
use tokio::{sync::mpsc, task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Client, Filter, Position, PullResponse, Result, StoredMessage,
    call::persist,
    pull::resume_after,
    until::{self, Until},
};

const PULL_MESSAGES: u32 = 1024;
/// More queues than this keep the node and the client busy with one pull each.
const FEW_QUEUES: usize = 2;
const NEW_QUEUES_EVERY: Duration = Duration::from_secs(2);

/// The messages of a topic as they come, in order within each queue. See [`Client::follow`].
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct Follow {
    batches: mpsc::Receiver<Result<Vec<StoredMessage>>>,
    batch: vec::IntoIter<StoredMessage>,
    _reader: AbortOnDropHandle<()>,
}

impl Client {
    /// Streams a topic from a position, with queues that are added later. It stores no offsets.
    ///
    /// The stream waits out any outage. It ends only after an error that waiting cannot mend, such
    /// as the deletion of the topic.
    pub async fn follow(&self, topic: &str, from: Position, filter: Filter) -> Result<Follow> {
        self.start_following(topic, (from, None), filter).await
    }

    /// [`follow`](Self::follow), up to what is the topic's end now, or up to a time, which may be yet to come.
    pub async fn follow_until(
        &self,
        topic: &str,
        (from, until): (Position, Position),
        filter: Filter,
    ) -> Result<Follow> {
        self.start_following(topic, (from, Some(Until::new(until))), filter).await
    }

    pub(crate) async fn start_following(
        &self,
        topic: &str,
        (from, until): (Position, Option<Until>),
        filter: Filter,
    ) -> Result<Follow> {
        let queues = self.topic(topic).await?.queues;
        let starts =
            try_join_all(queues.iter().map(|queue| self.find_offset(topic, queue.queue, from)))
                .await?;
        let (output, batches) = mpsc::channel(1);
        let (client, reads_ahead) = (self.clone(), queues.len() <= FEW_QUEUES);
        let reader = Reader { client, topic: topic.into(), filter, until, reads_ahead, output };
        let reader = tokio::spawn(async move {
            if let Err(error) = reader.read_topic(starts).await {
                let _ = reader.output.send(Err(error)).await;
            }
        });
        Ok(Follow {
            batches,
            batch: Vec::new().into_iter(),
            _reader: AbortOnDropHandle::new(reader),
        })
    }
}

impl Stream for Follow {
    type Item = Result<StoredMessage>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(message) = self.batch.next() {
                return Poll::Ready(Some(Ok(message)));
            }
            match ready!(self.batches.poll_recv(cx)) {
                Some(Ok(batch)) => self.batch = batch.into_iter(),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }
}

#[derive(Clone)]
struct Reader {
    client: Client,
    topic: String,
    filter: Filter,
    until: Option<Until>,
    reads_ahead: bool,
    output: mpsc::Sender<Result<Vec<StoredMessage>>>,
}

impl Reader {
    async fn read_topic(&self, starts: Vec<u64>) -> Result<()> {
        let (mut queues, mut known) = (JoinSet::new(), starts.len());
        for (queue, offset) in (0..).zip(starts) {
            queues.spawn(self.clone().read_queue(queue, offset));
        }
        loop {
            if let Ok(Some(Ok(ended))) = timeout(NEW_QUEUES_EVERY, queues.join_next()).await {
                ended?;
                if !queues.is_empty() {
                    continue;
                }
            }
            let topic = persist(|| self.client.topic(&self.topic)).await?;
            for added in topic.queues.iter().skip(known) {
                queues.spawn(self.clone().read_queue(added.queue, added.min_offset));
                known += 1;
            }
            if queues.is_empty() {
                return Ok(());
            }
        }
    }

    async fn read_queue(self, queue: u32, mut offset: u64) -> Result<()> {
        loop {
            let pull = self
                .client
                .pull(&self.topic, queue, offset)
                .max(PULL_MESSAGES)
                .filter(self.filter.clone());
            let until = self.until.as_ref();
            let Some(reply) = until::pull(pull.clone(), until).await? else { return Ok(()) };
            let end = until.map_or(u64::MAX, |until| until.known_end(queue)).min(reply.max_offset);
            offset = self.pass_on(offset, reply).await;
            if self.reads_ahead {
                let mut backlog = pin!(pull.starting_at(offset).through(end));
                // After an error, the next single pull waits it out or reports it.
                while let Some(Ok(reply)) = backlog.next().await {
                    offset = self.pass_on(offset, reply).await;
                }
            }
        }
    }

    /// Returns where to go on.
    async fn pass_on(&self, offset: u64, reply: PullResponse) -> u64 {
        let next = resume_after(offset, &reply);
        if !reply.messages.is_empty() {
            // This fails only once the stream is dropped, which also ends this task.
            let _ = self.output.send(Ok(reply.messages)).await;
        }
        next
    }
}
