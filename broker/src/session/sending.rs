//! Sending, and recalling what is not yet due.

use futures::future::{self, Either, FutureExt};
use holdfast_model::{
    Code, Existence, Need, Outcome, RecallHandle, Result, Sent, TopicChange, TopicName, limits,
};
use holdfast_queue::{
    command::{Arrival, Command, Failure},
    crossing::Destination,
    missing::{check_queue, no_such_topic},
    tables::{Listing, Placed, Placement, TopicRow},
    view::View,
};

use super::{
    Cargo, SendRequest, Session,
    local::send::failure,
    route::{Scope, home_of},
};

/// A shard would turn them on in its own copy alone.
pub(super) fn wants_priorities(
    topic: TopicRow,
    SendRequest { topic: name, messages, .. }: &SendRequest,
) -> bool {
    let mut unrouted =
        messages.iter().filter(|it| it.queue.is_none() && it.message.order_key.is_empty());
    !topic.priorities
        && unrouted.any(|it| it.message.priority().is_some())
        && name.owner().is_none()
}

/// A send to a spread topic is checked by its node, which may not know of the latest queues.
pub(super) fn check_spread_queues(listing: &Listing, request: &SendRequest) -> Result<()> {
    if listing.shards().len() == 1 {
        return Ok(());
    }
    let mut named = request.messages.iter().filter_map(|it| it.queue);
    named.try_for_each(|queue| check_queue(&request.topic, listing.topic.queues, queue))
}

impl Session {
    /// Stores messages, and returns once they are fsynced on a quorum.
    ///
    /// The request takes its place in the log's order during this call, before the future is polled, so a
    /// connection can pipeline its sends.
    pub fn send(
        &self,
        request: SendRequest,
    ) -> impl Future<Output = Result<Vec<Sent>>> + Send + use<> {
        if request.messages.is_empty() {
            let session = self.clone();
            return Either::Right(Either::Left(
                async move {
                    session.authorize(Need::PRODUCE.on(&request.topic)).await?;
                    Err(Code::InvalidArgument.because("a send needs at least one message"))
                }
                .boxed(),
            ));
        }
        if request.topic.owner().is_none() {
            return Either::Left(self.dispatch(request));
        }
        let failures = request.messages.iter().map(|it| failure(&it.message)).collect();
        let (session, topic, sending) =
            (self.clone(), request.topic.clone(), self.dispatch(request));
        Either::Right(Either::Right(
            async move {
                let sent = sending.await?;
                session.note_foreign_copies(topic, failures, &sent).await;
                Ok(sent)
            }
            .boxed(),
        ))
    }

    /// Tells the shards of the messages that failed about their copies elsewhere. Only traces go by that.
    async fn note_foreign_copies(
        &self,
        topic: TopicName,
        failures: Vec<Option<Failure>>,
        sent: &[Sent],
    ) {
        let placed = Vec::from_iter(sent.iter().map(|it| (placement(it), it.duplicate)));
        let copies = Failure::with_copies(failures, &placed).into_iter();
        let foreign =
            copies.filter(|(failure, copy)| failure.locator.shard() != copy.locator.shard());
        let notes = foreign.map(|copy| {
            let home = self.root().view().home(copy.0.locator.shard());
            let note =
                self.traced(Command::NoteCopies { topic: topic.clone(), copies: vec![copy] });
            async move { self.run_on(home, Scope::any(), &note).await }
        });
        future::join_all(Vec::from_iter(notes)).await;
    }

    pub(super) fn permit_sending(&self, view: &View, request: &SendRequest) -> Result<()> {
        match self.permit(view, Need::PRODUCE.on(&request.topic)) {
            Err(error)
                if error.code == Code::Forbidden && self.hands_back_its_own(view, request) => {}
            permitted => permitted?,
        }
        self.check_origins(view, request)
    }

    /// A copy counts as data of the topic that it names, so its sender could not take back one that names a foreign topic.
    pub(super) fn check_origins(
        &self,
        view: &View,
        SendRequest { topic, messages, .. }: &SendRequest,
    ) -> Result<()> {
        if topic.owner().is_none() {
            return Ok(());
        }
        let mut origins = messages.iter().filter_map(|copy| copy.message.retry_topic());
        match origins.find(|origin| !self.may_read_copy(view, topic, origin)) {
            Some(_) => {
                Err(Code::Forbidden
                    .because("RETRY_TOPIC names a topic that the user may not consume"))
            }
            None => Ok(()),
        }
    }

    /// Whether these are copies for a group's own topic, of messages that the caller consumes in that group.
    fn hands_back_its_own(
        &self,
        view: &View,
        SendRequest { topic, messages, .. }: &SendRequest,
    ) -> bool {
        let Some(group) = topic.owner() else { return false };
        let is_own = |origin: TopicName| {
            origin.owner().is_none()
                && view.contact(&group, &origin).is_some()
                && self.has_right(view, Need::CONSUME.on(&origin).within(&group)).is_ok()
        };
        messages.iter().all(|copy| copy.message.retry_topic().is_some_and(is_own))
    }

    /// Has the catalog list a send's topic as the send needs it. `None` if the root stores the topic.
    pub(super) async fn listing_for(&self, request: &SendRequest) -> Result<Option<Listing>> {
        let name = &request.topic;
        let look = |view: &View| {
            self.permit_sending(view, request)?;
            view.settings(name)?;
            let listing = view.catalog.get(name);
            listing.map_or(Ok(()), |listing| check_spread_queues(listing, request))?;
            Ok(listing.cloned())
        };

        let mut known = self.confirmed(look).await;
        if self.may_create(name)
            && known.as_ref().is_err_and(|error| error.code == Code::TopicNotFound)
        {
            let queues =
                name.owner().map_or(request.default_queues.clamp(1, limits::QUEUES), |_| 1);
            let now_ms = self.root().now_ms(&self.root().view());
            request.check(queues, now_ms)?;
            self.create_topic(name, TopicChange { queues: Some(queues), ..TopicChange::default() })
                .await?;
            known = look(&self.root().view());
        }
        if known
            .as_ref()
            .is_ok_and(|it| it.as_ref().is_some_and(|it| wants_priorities(it.topic, request)))
        {
            let change = TopicChange {
                priorities: Some(true),
                existence: Existence::Present,
                ..TopicChange::default()
            };
            self.submit(self.placing(name, change)).await?;
            known = look(&self.root().view());
        }
        known
    }

    /// Cancels a delayed message that is not yet due, and returns its id. Safe to repeat for an hour.
    pub async fn recall(&self, topic: &TopicName, handle: RecallHandle) -> Result<String> {
        let (scope, named) = (Scope::of(topic), Some(handle.locator.shard()));
        let recall = |homes: Vec<_>| {
            self.at_home(if homes.contains(&named) { named } else { homes[0] }, scope, |at| {
                at.recall(topic, handle)
            })
        };
        self.over_topic(scope, recall).await
    }

    /// Has the destination of some crossings take them. Safe to repeat.
    pub(crate) async fn deliver(&self, arrival: Arrival, cargo: Option<Cargo>) -> Result<()> {
        let (to, arrive) = (arrival.to.clone(), Command::Arrive(arrival));
        let Destination::Queue(topic, queue) = &to else {
            return self.submit(arrive).await.map(drop);
        };
        match self.layout(topic).await {
            Err(error) if error == no_such_topic(topic) && topic.holds_dead_letters() => {
                self.create_topic(topic, TopicChange::default()).await?;
            }
            // A replay has gone with its topic, as if that had been deleted a moment later.
            Err(error) if error == no_such_topic(topic) => return Ok(()),
            known => _ = known?,
        }
        let home = home_of(&self.homes(topic), *queue);
        self.at_home(home, Scope::of(topic), |at| at.run(&arrive, &cargo)).await.map(drop)
    }
}

fn placement(Sent { queue, locator, outcome, .. }: &Sent) -> Placement {
    let state = match outcome {
        Outcome::Queued(offset) => Placed::Queued(*offset),
        Outcome::Delayed(handle) => Placed::DueAt(handle.due_ms),
        Outcome::Half(_) => Placed::Half,
    };
    Placement { locator: *locator, queue: *queue, state }
}
