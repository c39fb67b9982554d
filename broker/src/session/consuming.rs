//! Pulls and receives, and a group's place in a queue.

use std::{
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use futures::future::{join_all, select_all, try_join_all};
use holdfast_model::{
    Code, Fence, GroupName, Need, Offset, QueueId, Result, Settlement, TopicName, limits,
};
use holdfast_queue::{
    command::{Command, Consumption},
    view::View,
};
use tokio::time::{Instant, sleep};

use super::{
    Commit, Delivery, PullRequest, Pulled, ReceiveRequest, Session, Start,
    local::receive::{FUTILE_PAUSE, Prospect},
    route::{Home, Scope, home_of},
};

/// A receive asks a shard of its topic that has failed again after this long.
const FAILED_PAUSE: Duration = Duration::from_secs(1);

/// A commit that only fills a gap, or that goes on with an assignment, begins nothing.
fn scope_of<'a>(topic: &'a TopicName, commit: Option<&'a Commit>) -> Scope<'a> {
    match commit {
        Some(Commit { fence: Fence::AnyOffset | Fence::Generation(_), .. }) | None => {
            Scope::of(topic)
        }
        Some(commit) => Scope::using(Need::CONSUME.on(topic).within(&commit.group)),
    }
}

impl ReceiveRequest {
    fn scope(&self) -> Scope<'_> {
        Scope::using(Need::CONSUME.on(&self.topic).within(&self.group))
    }
}

impl Session {
    /// Reads a queue, and waits for a matching message if there is none.
    pub async fn pull(&self, request: PullRequest) -> Result<Pulled> {
        let scope = scope_of(&request.topic, request.commit.as_ref()).waiting(request.wait);
        self.count_delivered(&request.topic, [].into_iter());
        let (first_try, bare) = (OnceLock::new(), LazyLock::new(|| request.without_commit()));
        let due = || match first_try.get_or_init(Instant::now).elapsed() < limits::RIDING_COMMIT {
            true => &request,
            false => &*bare,
        };
        let pulled = self.in_queue(scope, request.queue, |at| at.pull(due(), scope.left())).await?;
        self.count_delivered(&request.topic, pulled.messages.iter());
        Ok(pulled)
    }

    /// Leases messages to the caller, and waits for one if there is none. If there are some, and a limit on what
    /// is unacked keeps them back for the whole wait, that is an error.
    pub async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        limits::check_max_messages(request.max_messages)?;
        let lease_ms = limits::check_duration("the lease", request.lease, limits::LEASE)?.max(1);
        let (request, scope) = (&request, request.scope().waiting(request.wait));
        self.count_delivered(&request.topic, [].into_iter());
        let deliveries = loop {
            let receive = |homes: Vec<Home>| async move {
                match homes[..] {
                    [home] => {
                        self.at_home(home, scope, |at| at.receive(request, scope.left())).await
                    }
                    _ => Box::pin(self.receive_among(homes, request, scope)).await,
                }
            };
            let deliveries = self.over_topic(scope, receive).await?;
            // Those of another node have come without room, and nobody waits with a reply in hand.
            let bytes = deliveries.iter().map(|it| self.reply_bytes(&it.stored)).sum();
            if bytes == 0 || self.tab.try_reply(bytes) {
                break deliveries;
            }
            let receipts = deliveries.into_iter().map(|it| it.receipt).collect();
            Box::pin(self.settle(&request.group, receipts, Settlement::Release(Duration::ZERO)))
                .await?;
            self.tab.reply(bytes).await?;
        };
        self.count_delivered(&request.topic, deliveries.iter().map(|it| &it.stored));
        if let Some(member) = request.renew_for.clone().filter(|_| !deliveries.is_empty()) {
            let receipts = deliveries.iter().map(|delivery| delivery.receipt).collect();
            tokio::spawn(self.clone().keep_renewing(
                request.group.clone(),
                member,
                receipts,
                lease_ms,
            ));
        }
        Ok(deliveries)
    }

    /// Waits at all shards of a topic, and leases at one.
    async fn receive_among(
        &self,
        mut homes: Vec<Home>,
        request: &ReceiveRequest,
        held: Scope<'_>,
    ) -> Result<Vec<Delivery>> {
        let (scope, first) = (request.scope(), rand::random_range(0..homes.len()));
        homes.rotate_left(first);
        loop {
            // All are asked, so that the group starts in each at its first receive.
            let offers = homes
                .iter()
                .map(|home| self.at_home(*home, scope, |at| at.prospect(request, Duration::ZERO)));
            let mut offers =
                Vec::from_iter(homes.iter().zip(join_all(Vec::from_iter(offers)).await));
            offers.sort_by_key(|(_, offer)| *offer != Ok(Prospect::Repeat));
            let (mut failure, mut was_futile) = (None, false);
            for (home, offer) in offers {
                let received = match offer {
                    Ok(Prospect::Repeat | Prospect::Messages) => {
                        was_futile = true;
                        self.at_home(*home, scope, |at| at.receive(request, Duration::ZERO)).await
                    }
                    nothing => nothing.map(|_| Vec::new()),
                };
                match received {
                    Ok(deliveries) if deliveries.is_empty() => {}
                    Err(error) if matches!(error.code, Code::Unavailable | Code::LimitReached) => {
                        failure = Some(error)
                    }
                    outcome => return outcome,
                }
            }
            if held.left().is_zero() {
                return failure.map_or(Ok(Vec::new()), Err);
            }
            if was_futile {
                sleep(FUTILE_PAUSE).await;
            }
            let wait = |home: Home| {
                Box::pin(async move {
                    match self.at_home(home, held, |at| at.prospect(request, held.left())).await {
                        Err(error) if error.code == Code::Unavailable => {
                            sleep(FAILED_PAUSE.min(held.left())).await
                        }
                        Err(error) if error.code != Code::LimitReached => return Err(error),
                        _ => {}
                    }
                    Ok(())
                })
            };
            select_all(Vec::from_iter(homes.iter().copied().map(wait))).await.0?;
        }
    }

    /// Makes sure that the group has a place in the topic, and that the log knows of this filter.
    /// [`receive`](Self::receive) does so itself.
    pub async fn subscribe(&self, request: &ReceiveRequest) -> Result<()> {
        self.in_topic(request.scope(), |at| at.subscribe(request)).await.map(drop)
    }

    /// Where a group goes on in a queue. At first contact `start` is stored for all of the topic's queues.
    ///
    /// A caller that gives none gets `None` then, and should commit the start that it chooses. It is also told of
    /// a commit beyond the queue's end, so its pulls must [follow seeks](crate::PullRequest::follow_seeks_of).
    pub async fn resume_offset(
        &self,
        group: &GroupName,
        topic: &TopicName,
        queue: QueueId,
        start: Option<Start>,
    ) -> Result<Option<Offset>> {
        let scope = Scope::using(Need::CONSUME.on(topic).within(group)).up_to(queue);
        self.over_topic(scope, |homes| async move {
            if let Some(start) = start.filter(|_| homes.len() > 1) {
                self.on_reachable(&homes, scope, |at| at.begin(group, topic, start)).await?;
            }
            self.at_home(home_of(&homes, queue), scope, |at| {
                at.resume_offset(group, topic, queue, start)
            })
            .await
        })
        .await
    }

    /// The offset that `start` stands for in a queue, with everything acknowledged so far.
    pub async fn find_start(
        &self,
        topic: &TopicName,
        queue: QueueId,
        start: Start,
    ) -> Result<Offset> {
        self.in_queue(Scope::of(topic), queue, |at| at.find_start(topic, queue, start)).await
    }

    /// Has the group read these topics from their beginning, if they are created later.
    pub async fn await_topics(&self, group: &GroupName, topics: &[TopicName]) -> Result<()> {
        let unknown = |view: &View| {
            let mut unknown = Vec::new();
            for topic in topics {
                if view.settings(topic).is_err() && view.contact(group, topic).is_none() {
                    self.permit(view, Need::CONSUME.on(topic).within(group))?;
                    unknown.push(topic);
                }
            }
            Ok(unknown)
        };
        if !self.confirmed(unknown).await?.is_empty() {
            let topics = self.current(unknown).await?.into_iter();
            try_join_all(Vec::from_iter(topics.map(|topic| self.await_topic(group, topic))))
                .await?;
        }
        Ok(())
    }

    async fn await_topic(&self, group: &GroupName, topic: &TopicName) -> Result<()> {
        let command = Command::Await { of: Consumption::new(group, topic) };
        self.submit(command.clone()).await?;
        // It was created while the command was on its way.
        if self.homes(topic)[0].is_some() {
            self.in_topic(Scope::using(Need::CONSUME.on(topic).within(group)), |at| {
                at.run(&command, &None)
            })
            .await?;
        }
        Ok(())
    }

    /// Stores a group's offset on a quorum. One beyond the queue's end does not move the group, and reads back
    /// only until the queue has grown that far.
    pub async fn commit_offset(
        &self,
        topic: &TopicName,
        queue: QueueId,
        commit: &Commit,
    ) -> Result<()> {
        self.in_queue(scope_of(topic, Some(commit)), queue, |at| {
            at.commit_offset(topic, queue, commit)
        })
        .await
    }

    /// Proposes a commit without waiting for it, unless this node already shows that offset.
    pub async fn commit_in_passing(
        &self,
        topic: &TopicName,
        queue: QueueId,
        commit: &Commit,
    ) -> Result<()> {
        self.in_queue(scope_of(topic, Some(commit)), queue, |at| {
            at.commit_in_passing(topic, queue, commit)
        })
        .await
    }

    /// A group's stored offset, with every commit acknowledged so far.
    pub async fn offset(
        &self,
        group: &GroupName,
        topic: &TopicName,
        queue: QueueId,
    ) -> Result<Option<Offset>> {
        self.in_queue(Scope::of(topic).within(group), queue, |at| at.offset(group, topic, queue))
            .await
    }
}
