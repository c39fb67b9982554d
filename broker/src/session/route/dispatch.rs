//! Takes sends to their shards, in the order that their connection's [`Lanes`] keep.
//!
//! A send goes at once if its topic's shards are known to have the latest edition. Otherwise it is prepared first.

use dashmap::DashMap;
use futures::future::{self, BoxFuture, Either, FutureExt, join_all};
use holdfast_model::{Code, Result, Sent, ShardId, TopicName};
use holdfast_queue::{catalog::Edition, missing::just_changed, tables::Listing, view::View};
use holdfast_raft::ProposeError;
use tokio::time::timeout_at;

use super::{
    Scope,
    calls::Method,
    remote::{Kind, Remote, decode},
    spread,
};
use crate::{
    Room,
    error::{no_leader, of_write},
    lanes::{Lanes, Trip, Turn},
    session::{
        SendRequest, Session,
        sending::{check_spread_queues, wants_priorities},
    },
    shards::out_of_reach,
};

type Sending = BoxFuture<'static, Result<Vec<Sent>>>;

/// For each topic, the edition that all its shards are known to have.
#[derive(Default)]
pub(crate) struct Adopted(DashMap<TopicName, Edition>);

impl Adopted {
    pub(crate) fn forget_deleted(&self, metadata: &View) {
        self.0.retain(|name, _| metadata.catalog.contains_key(name));
    }

    fn has(&self, topic: &TopicName, listing: &Listing) -> bool {
        self.0.get(topic).is_some_and(|edition| *edition == listing.topic.edition)
    }
}

fn is_at_root(metadata: &View, topic: &TopicName) -> bool {
    !metadata.is_sharded() || metadata.topics.contains_key(topic)
}

/// Those behind a send cannot wait for its caller to poll it.
fn on_own_task(sending: impl Future<Output = Result<Vec<Sent>>> + Send + 'static) -> Sending {
    let lost = |_| Err(of_write(ProposeError::OutcomeUnknown));
    tokio::spawn(sending).map(move |sent| sent.unwrap_or_else(lost)).boxed()
}

impl Session {
    pub(in crate::session) fn dispatch(
        &self,
        request: SendRequest,
    ) -> impl Future<Output = Result<Vec<Sent>>> + Send + use<> {
        let room = self.tab.hand_over();
        if self.own_lanes().is_clear(&request.topic) {
            if is_at_root(&self.root().view(), &request.topic) {
                let root = self.local(self.root());
                if let Ok(terms) = root.terms(&request) {
                    return Either::Left(root.submit_send(request, terms, room));
                }
            } else if let Some(listing) = self.ready_listing(&request) {
                let reached = listing.shards().iter().copied().map(Ok).collect();
                return Either::Right(self.set_out(&listing, reached, request, room));
            }
        }
        let (session, deadline) = (self.clone(), self.deadline());
        let turn = self.own_lanes().queue(&request.topic, None);
        Either::Right(on_own_task(async move {
            // Before its turn, since a refusal is slow.
            session.confirmed(|view| session.permit_sending(view, &request)).await?;
            let sending = timeout_at(deadline, session.prepare(turn, request, room)).await;
            sending.map_err(|_| no_leader())??.await
        }))
    }

    fn own_lanes(&self) -> &Lanes {
        &self.caller.connection.lanes
    }

    /// `None` if the send must be prepared.
    fn ready_listing(&self, request: &SendRequest) -> Option<Listing> {
        let metadata = self.root().view();
        self.permit_sending(&metadata, request).ok()?;
        let is_ready = |it: &&Listing| {
            self.desk.adopted.has(&request.topic, it)
                && !wants_priorities(it.topic, request)
                && check_spread_queues(it, request).is_ok()
        };
        let listing = metadata.catalog.get(&request.topic).filter(is_ready)?.clone();
        drop(metadata);
        listing.shards().iter().all(|it| self.best_holder(*it).is_some()).then_some(listing)
    }

    fn best_holder(&self, shard: ShardId) -> Option<u32> {
        match self.shards.get(shard).is_some_and(|it| it.takes_callers()) {
            true => Some(self.shards.node()).filter(|_| !self.shards.is_lost(shard)),
            false => self.holder(shard, 0),
        }
    }

    /// Returns once the send has set out.
    async fn prepare(
        &self,
        turn: Turn,
        request: SendRequest,
        room: Option<Room>,
    ) -> Result<Sending> {
        turn.comes().await;
        let is_at_root = is_at_root(&self.root().view(), &request.topic);
        let listing = if is_at_root { None } else { self.listing_for(&request).await? };
        let Some(listing) = listing else {
            let root = self.local(self.root());
            let terms = root.terms(&request)?;
            return Ok(root.submit_send(request, terms, room).boxed());
        };
        let (topic, is_adopted) = (&request.topic, self.desk.adopted.has(&request.topic, &listing));
        let reach = |shard: ShardId| async move {
            if !is_adopted || self.best_holder(shard).is_none() {
                self.at_home(Some(shard), Scope::of(topic), |at| at.adopt()).await?;
            }
            Ok(shard)
        };
        let reached = join_all(Vec::from_iter(listing.shards().iter().copied().map(reach))).await;
        if reached.iter().all(Result::is_ok) {
            self.desk.adopted.0.insert(topic.clone(), listing.topic.edition);
        }
        Ok(self.set_out(&listing, reached, request, room))
    }

    fn set_out(
        &self,
        listing: &Listing,
        mut shards: Vec<Result<ShardId>>,
        request: SendRequest,
        room: Option<Room>,
    ) -> Sending {
        if shards.len() == 1 {
            return self.take_road(shards.remove(0), request, room);
        }
        let now_ms = self.root().now_ms(&self.root().view());
        if let Err(error) = request.check(listing.topic.queues, now_ms) {
            return future::err(error).boxed();
        }
        let open: Vec<_> = shards.iter().map(Result::is_ok).collect();
        let parts = spread::split(request, listing.topic, &open, rand::random());
        let sends = shards.into_iter().zip(parts).filter_map(|(shard, part)| {
            let (request, positions) = part?;
            Some(self.take_road(shard, request, None).map(|sent| (sent, positions)))
        });
        // The room must stay taken for as long as a part is under way, also if the caller leaves.
        on_own_task(join_all(Vec::from_iter(sends)).map(move |parts| {
            drop(room);
            spread::join(parts)
        }))
    }

    fn take_road(
        &self,
        shard: Result<ShardId>,
        request: SendRequest,
        room: Option<Room>,
    ) -> Sending {
        let shard = match shard {
            Ok(shard) => shard,
            Err(error) => return future::err(error).boxed(),
        };
        let enter = |node| self.own_lanes().enter(&request.topic, shard, node);
        if let Some(trip) = self.best_holder(shard).and_then(enter) {
            return self.travel((shard, trip), request, room);
        }
        let (session, turn) = (self.clone(), self.own_lanes().queue(&request.topic, Some(shard)));
        on_own_task(async move {
            let trip =
                timeout_at(session.deadline(), turn.enter(|| session.best_holder(shard))).await;
            let trip = trip.ok().flatten().ok_or_else(|| out_of_reach(shard))?;
            let sending = session.travel((shard, trip), request, room);
            drop(turn);
            sending.await
        })
    }

    fn travel(
        &self,
        (shard, trip): (ShardId, Trip),
        request: SendRequest,
        room: Option<Room>,
    ) -> Sending {
        let (node, session) = (trip.node, self.clone());
        if node == self.shards.node() {
            let here = self.shards.get(shard).map(|it| self.local(&it));
            let Some((Ok(terms), here)) = here.map(|it| (it.terms(&request), it)) else {
                return on_own_task(session.detour((shard, trip), request, room));
            };
            let sending = here.submit_send(request, terms, room);
            return Box::pin(async move { session.arrive(trip, sending.await).await });
        }
        let bytes = request.messages.iter().map(|it| it.message.size() as u64).sum();
        self.caller.connection.activity.notes().count_sent(
            &request.topic,
            request.messages.len(),
            bytes,
        );
        let remote = Remote { session: self, node, shard, scope: Scope::any() };
        let reply = remote.start(Kind::Write, remote.request(Method::store, &request));
        on_own_task(async move {
            match async { decode::<Result<Vec<Sent>>>(&reply.await?)?.0 }.await {
                Err(error) if error.code == Code::Unavailable => {
                    Box::pin(session.detour((shard, trip), request, room)).await
                }
                sent => session.arrive(trip, sent).await,
            }
        })
    }

    /// Takes a send that its node has turned away to any replica.
    fn detour(
        self,
        (shard, trip): (ShardId, Trip),
        request: SendRequest,
        room: Option<Room>,
    ) -> impl Future<Output = Result<Vec<Sent>>> {
        let trip = timeout_at(self.deadline(), trip.detour());
        async move {
            let trip = trip.await.ok().flatten().ok_or_else(|| out_of_reach(shard))?;
            let scope = Scope::of(&request.topic);
            let sent = self.at_home(Some(shard), scope, |at| at.store(&request)).await;
            drop(room);
            self.arrive(trip, sent).await
        }
    }

    async fn arrive(&self, trip: Trip, sent: Result<Vec<Sent>>) -> Result<Vec<Sent>> {
        match sent.as_ref().map_err(|error| error.code) {
            Ok(_) | Err(Code::OutcomeUnknown) => trip.end_as_stored(),
            // The shard lacks a topic that this node has yet to see deleted. The next try may well find it, or make it anew.
            Err(Code::TopicNotFound) => {
                let topic = trip.topic().clone();
                drop(trip);
                self.desk.adopted.0.remove(&topic);
                let exists =
                    Box::pin(self.current(|view| Ok(view.settings(&topic).is_ok()))).await?;
                if exists || self.may_create(&topic) {
                    return Err(just_changed(&topic));
                }
            }
            Err(_) => {}
        }
        sent
    }
}
