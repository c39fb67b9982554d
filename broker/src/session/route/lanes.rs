//! Takes sends to their shards in the order in which they were made.
//!
//! A send goes at once if its topic's shards are known to have the latest edition. Otherwise it waits in the topic's
//! *lane*, and so does every later one. All of a node's sends to a shard take one *road*, to one replica, and change
//! to another only when those under way have been answered.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use futures::future::{self, BoxFuture, Either, FutureExt, join_all};
use holdfast_model::{Code, Result, Sent, ShardId, TopicName};
use holdfast_queue::{catalog::Edition, missing::just_changed, tables::Listing, view::View};
use tokio::{
    sync::oneshot,
    time::{timeout, timeout_at},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{
    Scope,
    calls::Method,
    remote::{Kind, Remote, decode},
    spread,
};
use crate::{
    Room,
    error::no_leader,
    session::{
        Desk, SendRequest, Session,
        sending::{check_spread_queues, wants_priorities},
    },
    shards::out_of_reach,
};

/// A caller that does not read its answers must not close a road for good.
const CLEARING: Duration = Duration::from_secs(1);

type Sending = BoxFuture<'static, Result<Vec<Sent>>>;

#[derive(Default)]
pub(crate) struct Lanes {
    topics: DashMap<TopicName, Lane>,
    roads: DashMap<ShardId, Road>,
    /// Each closes when the latest send to another node's replica has its answer.
    last_remote: DashMap<ShardId, oneshot::Receiver<()>>,
}

#[derive(Default)]
struct Lane {
    adopted: Edition,
    waiting: usize,
    /// Closes when the last of them has gone.
    last: Option<oneshot::Receiver<()>>,
}

#[derive(Clone)]
struct Road {
    node: u32,
    traffic: TaskTracker,
}

/// A send's place on a road.
struct Trip {
    shard: ShardId,
    node: u32,
    _under_way: TaskTrackerToken,
}

/// A send's place in a lane.
struct Turn {
    desk: Arc<Desk>,
    topic: TopicName,
    _gone: oneshot::Sender<()>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.desk.lanes.topics.get_mut(&self.topic).iter_mut().for_each(|lane| lane.waiting -= 1);
    }
}

impl Lanes {
    pub(crate) fn forget_deleted(&self, metadata: &View) {
        self.topics.retain(|name, lane| lane.waiting > 0 || metadata.catalog.contains_key(name));
    }

    fn is_open(&self, topic: &TopicName, edition: Edition) -> bool {
        self.topics.get(topic).is_some_and(|lane| lane.waiting == 0 && lane.adopted == edition)
    }

    fn enter(&self, shard: ShardId, node: u32) -> Option<Trip> {
        let road = self.roads.get(&shard).filter(|road| road.node == node)?;
        Some(Trip { shard, node, _under_way: road.traffic.token() })
    }

    async fn divert(&self, shard: ShardId, node: u32) -> Trip {
        let old = self.roads.get(&shard).map(|road| road.clone());
        if let Some(Road { traffic, .. }) = old.filter(|road| road.node != node) {
            traffic.close();
            _ = timeout(CLEARING, traffic.wait()).await;
        }
        let new = || Road { node, traffic: TaskTracker::new() };
        let mut road = self.roads.entry(shard).or_insert_with(new);
        if road.node != node {
            *road = new();
        }
        Trip { shard, node, _under_way: road.traffic.token() }
    }
}

enum Way {
    Root,
    Open(Listing, Vec<Result<Trip>>),
    Lane,
    /// The caller may lack the right, and must not hold up a lane while that is found out.
    Doubtful,
}

impl Session {
    pub(in crate::session) fn dispatch(
        &self,
        request: SendRequest,
    ) -> impl Future<Output = Result<Vec<Sent>>> + Send + use<> {
        let room = self.tab.hand_over();
        match self.way(&request) {
            Way::Root => Either::Left(self.local(self.root()).send(request, room)),
            Way::Open(listing, trips) => {
                Either::Right(self.set_out(&listing, trips, request, room))
            }
            Way::Lane => Either::Right(self.wait_in_lane(request, room)),
            Way::Doubtful => Either::Right(self.clone().once_permitted(request, room)),
        }
    }

    fn once_permitted(self, request: SendRequest, room: Option<Room>) -> Sending {
        Box::pin(async move {
            self.current(|view| self.permit_sending(view, &request)).await?;
            self.wait_in_lane(request, room).await
        })
    }

    fn way(&self, request: &SendRequest) -> Way {
        let (metadata, lanes) = (self.root().view(), &self.desk.lanes);
        if !metadata.is_sharded() || metadata.topics.contains_key(&request.topic) {
            return Way::Root;
        }
        if self.permit_sending(&metadata, request).is_err() {
            return Way::Doubtful;
        }
        let is_ready = |it: &&Listing| {
            lanes.is_open(&request.topic, it.topic.edition)
                && !wants_priorities(it.topic, request)
                && check_spread_queues(it, request).is_ok()
        };
        let Some(listing) = metadata.catalog.get(&request.topic).filter(is_ready).cloned() else {
            return Way::Lane;
        };
        drop(metadata);
        let trips = listing
            .shards()
            .iter()
            .map(|shard| lanes.enter(*shard, self.best_holder(*shard)?).map(Ok));
        trips.collect::<Option<_>>().map_or(Way::Lane, |trips| Way::Open(listing, trips))
    }

    fn best_holder(&self, shard: ShardId) -> Option<u32> {
        match self.shards.get(shard).is_some_and(|it| it.takes_callers()) {
            true => Some(self.shards.node()).filter(|_| !self.shards.is_lost(shard)),
            false => self.holder(shard, 0),
        }
    }

    /// On a task of its own, since those behind it cannot wait for its caller to poll it.
    fn wait_in_lane(&self, request: SendRequest, room: Option<Room>) -> Sending {
        let (session, deadline, (gone, last)) = (self.clone(), self.deadline(), oneshot::channel());
        let mut lane = self.desk.lanes.topics.entry(request.topic.clone()).or_default();
        lane.waiting += 1;
        let before = lane.last.replace(last);
        drop(lane);
        let turn = Turn { desk: Arc::clone(&self.desk), topic: request.topic.clone(), _gone: gone };
        let sending = tokio::spawn(async move {
            let prepared = timeout_at(deadline, async {
                _ = future::OptionFuture::from(before).await;
                session.prepare(&request).await
            });
            let sending = match prepared.await.map_err(|_| no_leader())?? {
                Some((listing, trips)) => session.set_out(&listing, trips, request, room),
                None => session.local(session.root()).send(request, room).boxed(),
            };
            drop(turn);
            sending.await
        });
        sending.map(|sent| sent.unwrap_or_else(|_| Err(no_leader()))).boxed()
    }

    /// `None` if the topic is the root's.
    async fn prepare(&self, request: &SendRequest) -> Result<Option<(Listing, Vec<Result<Trip>>)>> {
        let Some(listing) = self.listing_for(request).await? else { return Ok(None) };
        let (lanes, edition) = (&self.desk.lanes, listing.topic.edition);
        let is_adopted =
            lanes.topics.get(&request.topic).is_some_and(|lane| lane.adopted == edition);
        let open = |shard: ShardId| async move {
            if !is_adopted || self.best_holder(shard).is_none() {
                self.at_home(Some(shard), Scope::of(&request.topic), |at| at.adopt()).await?;
            }
            Ok(lanes
                .divert(shard, self.best_holder(shard).ok_or_else(|| out_of_reach(shard))?)
                .await)
        };
        let trips = join_all(Vec::from_iter(listing.shards().iter().copied().map(open))).await;
        if trips.iter().all(Result::is_ok) {
            lanes.topics.get_mut(&request.topic).iter_mut().for_each(|lane| lane.adopted = edition);
        }
        Ok(Some((listing, trips)))
    }

    fn set_out(
        &self,
        listing: &Listing,
        mut trips: Vec<Result<Trip>>,
        request: SendRequest,
        room: Option<Room>,
    ) -> Sending {
        if trips.len() == 1 {
            return self.travel(trips.remove(0), request, room);
        }
        let now_ms = self.root().now_ms(&self.root().view());
        if let Err(error) = request.check(listing.topic.queues, now_ms) {
            return future::err(error).boxed();
        }
        let open: Vec<_> = trips.iter().map(Result::is_ok).collect();
        let parts = spread::split(request, listing.topic, &open, rand::random());
        let sends = trips.into_iter().zip(parts).filter_map(|(trip, part)| {
            let (request, positions) = part?;
            Some(self.travel(trip, request, None).map(|sent| (sent, positions)))
        });
        join_all(Vec::from_iter(sends))
            .map(move |parts| {
                drop(room);
                spread::join(parts)
            })
            .boxed()
    }

    fn travel(&self, trip: Result<Trip>, request: SendRequest, room: Option<Room>) -> Sending {
        let trip = match trip {
            Ok(trip) => trip,
            Err(error) => return future::err(error).boxed(),
        };
        let (shard, node, session) = (trip.shard, trip.node, self.clone());
        if node == self.shards.node()
            && let Some(here) = self.shards.get(shard)
        {
            let (topic, sending) = (request.topic.clone(), self.local(&here).send(request, room));
            return Box::pin(async move {
                let sent = sending.await;
                drop(trip);
                session.unless_outdated(&topic, sent).await
            });
        }
        let bytes = request.messages.iter().map(|it| it.message.size() as u64).sum();
        self.caller.connection.activity.notes().count_sent(
            &request.topic,
            request.messages.len(),
            bytes,
        );
        let remote = Remote { session: self, node, shard, scope: Scope::any() };
        let reply = remote.start(Kind::Write, remote.request(Method::store, &request));
        let (answered, last) = oneshot::channel();
        let before = self.desk.lanes.last_remote.insert(shard, last);
        Box::pin(async move {
            let mut sent = async { decode::<Result<Vec<Sent>>>(&reply.await?)?.0 }.await;
            // Those that were turned away go elsewhere in their order, and keep later ones off the next road.
            if sent.as_ref().is_err_and(|error| error.code == Code::Unavailable) {
                sent = Box::pin(async {
                    _ = timeout(CLEARING, future::OptionFuture::from(before)).await;
                    let scope = Scope::of(&request.topic);
                    session.at_home(Some(shard), scope, |at| at.store(&request)).await
                })
                .await;
            }
            drop((trip, answered, room));
            session.unless_outdated(&request.topic, sent).await
        })
    }

    /// A shard lacks a topic that this node has yet to see deleted. The next try may well find it, or make it anew.
    async fn unless_outdated(
        &self,
        topic: &TopicName,
        sent: Result<Vec<Sent>>,
    ) -> Result<Vec<Sent>> {
        if sent.as_ref().is_err_and(|error| error.code == Code::TopicNotFound) {
            self.desk
                .lanes
                .topics
                .get_mut(topic)
                .iter_mut()
                .for_each(|lane| lane.adopted = Edition::default());
            let exists = Box::pin(self.current(|view| Ok(view.settings(topic).is_ok()))).await?;
            if exists || self.may_create(topic) {
                return Err(just_changed(topic));
            }
        }
        sent
    }
}
