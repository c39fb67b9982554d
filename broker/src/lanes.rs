//! Keeps one connection's sends to a topic in their order, while the replicas that take them change.
//!
//! A send that cannot go on at once waits in a *lane*, and so does every later one. A topic has one lane in which sends
//! are prepared, and one for each shard. Those under way to a shard share a *road*, to one node, and the next road
//! opens only when they all have their answers.

use std::{collections::BTreeMap, sync::Arc};

use holdfast_model::{ShardId, TopicName};
use parking_lot::Mutex;
use tokio::sync::Notify;

type Key = (TopicName, Option<ShardId>);

/// Has only the lanes with sends that lack an answer.
#[derive(Clone, Default)]
pub(crate) struct Lanes(Arc<Mutex<BTreeMap<Key, Lane>>>);

#[derive(Default)]
struct Lane {
    /// The last number that was given to a turn or a trip.
    issued: u64,
    waiting: Line,
    /// Where the road leads, while it has trips.
    node: u32,
    unanswered: usize,
    last_stored: u64,
    turned_away: Line,
}

/// Waiters by their numbers. Only the first can go on, so only it is woken.
#[derive(Default)]
struct Line(BTreeMap<u64, Arc<Notify>>);

impl Line {
    fn join(&mut self, number: u64) -> Arc<Notify> {
        Arc::clone(self.0.entry(number).or_default())
    }

    fn first(&self) -> Option<u64> {
        self.0.keys().next().copied()
    }

    fn wake_first(&self) {
        self.0.values().next().into_iter().for_each(|it| it.notify_one());
    }
}

impl Lane {
    /// The number of a trip, for the send with this turn or with none.
    fn enter(&mut self, turn: Option<u64>, node: u32) -> Option<u64> {
        let is_open =
            self.turned_away.first().is_none() && (self.unanswered == 0 || self.node == node);
        (is_open && self.waiting.first() == turn).then(|| {
            (self.node, self.unanswered) = (node, self.unanswered + 1);
            self.issued += 1;
            self.issued
        })
    }

    fn is_unused(&self) -> bool {
        self.unanswered == 0 && self.waiting.first().or(self.turned_away.first()).is_none()
    }
}

impl Lanes {
    /// Whether none of the topic's sends is being prepared.
    pub(crate) fn is_clear(&self, topic: &TopicName) -> bool {
        !self.0.lock().contains_key(&(topic.clone(), None))
    }

    /// `None` if the send would overtake another, and must [`queue`](Self::queue).
    pub(crate) fn enter(&self, topic: &TopicName, shard: ShardId, node: u32) -> Option<Trip> {
        let key = (topic.clone(), Some(shard));
        let number = self.with(&key, |lane| lane.enter(None, node))?;
        Some(Trip { place: Place { lanes: self.clone(), key, number }, node })
    }

    /// With no shard, to be prepared.
    pub(crate) fn queue(&self, topic: &TopicName, shard: Option<ShardId>) -> Turn {
        let key = (topic.clone(), shard);
        let (number, woken) = self.with(&key, |lane| {
            lane.issued += 1;
            (lane.issued, lane.waiting.join(lane.issued))
        });
        Turn { place: Place { lanes: self.clone(), key, number }, woken }
    }

    fn with<T>(&self, key: &Key, act: impl FnOnce(&mut Lane) -> T) -> T {
        act(self.0.lock().entry(key.clone()).or_default())
    }
}

#[derive(Clone)]
struct Place {
    lanes: Lanes,
    key: Key,
    number: u64,
}

impl Place {
    fn with<T>(&self, act: impl FnOnce(&mut Lane) -> T) -> T {
        self.lanes.with(&self.key, act)
    }

    /// Makes a change that may let others go on.
    fn give_way(&self, change: impl FnOnce(&mut Lane)) {
        let mut lanes = self.lanes.0.lock();
        let lane = lanes.get_mut(&self.key).expect("a lane outlives its places");
        change(lane);
        lane.turned_away.wake_first();
        lane.waiting.wake_first();
        if lane.is_unused() {
            lanes.remove(&self.key);
        }
    }
}

/// A send's place in a lane, which it keeps until it has left.
pub(crate) struct Turn {
    place: Place,
    woken: Arc<Notify>,
}

impl Turn {
    pub(crate) async fn comes(&self) {
        while self.place.with(|lane| lane.waiting.first()) != Some(self.place.number) {
            self.woken.notified().await;
        }
    }

    /// Waits for the road to a node. `choose` is asked again whenever a send has its answer.
    pub(crate) async fn enter(&self, choose: impl Fn() -> Option<u32>) -> Option<Trip> {
        loop {
            let node = choose()?;
            match self.place.with(|lane| lane.enter(Some(self.place.number), node)) {
                Some(number) => {
                    return Some(Trip { place: Place { number, ..self.place.clone() }, node });
                }
                None => self.woken.notified().await,
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.place.give_way(|lane| _ = lane.waiting.0.remove(&self.place.number));
    }
}

/// A send's place on a road, which it keeps until it has its last answer.
pub(crate) struct Trip {
    place: Place,
    pub(crate) node: u32,
}

impl Trip {
    pub(crate) fn topic(&self) -> &TopicName {
        &self.place.key.0
    }

    pub(crate) fn end_as_stored(self) {
        self.place.with(|lane| lane.last_stored = lane.last_stored.max(self.place.number));
    }

    /// For a send that its node has turned away. Closes the road at once, and waits until the send may be tried
    /// elsewhere. `None` if it may not, because a later one has been stored.
    pub(crate) fn detour(self) -> impl Future<Output = Option<Self>> {
        let (number, mut woken) = (self.place.number, Arc::default());
        self.place.give_way(|lane| {
            lane.unanswered -= 1;
            woken = lane.turned_away.join(number);
        });
        let is_next =
            move |lane: &mut Lane| lane.unanswered == 0 && lane.turned_away.first() == Some(number);
        async move {
            while !self.place.with(is_next) {
                woken.notified().await;
            }
            self.place.with(|lane| lane.last_stored < number).then_some(self)
        }
    }
}

impl Drop for Trip {
    fn drop(&mut self) {
        self.place.give_way(|lane| {
            if lane.turned_away.0.remove(&self.place.number).is_none() {
                lane.unanswered -= 1;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures::poll;
    use tokio::time::timeout;

    use super::*;

    const SHARD: ShardId = ShardId(1);

    fn topic() -> TopicName {
        TopicName::new("t").unwrap()
    }

    fn under_way<const N: usize>(lanes: &Lanes) -> [Trip; N] {
        std::array::from_fn(|_| lanes.enter(&topic(), SHARD, 1).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn another_node_is_tried_only_after_every_answer_however_late() {
        let lanes = Lanes::default();
        let [first, second] = under_way(&lanes);
        assert!(lanes.enter(&topic(), SHARD, 2).is_none());
        let turn = lanes.queue(&topic(), Some(SHARD));
        let mut diverted = tokio::spawn(async move { turn.enter(|| Some(2)).await.unwrap() });
        assert!(lanes.enter(&topic(), SHARD, 1).is_none(), "it would pass the one that waits");
        assert!(lanes.enter(&topic(), ShardId(2), 2).is_some());
        second.end_as_stored();
        assert!(timeout(Duration::from_hours(1), &mut diverted).await.is_err());
        first.end_as_stored();
        assert_eq!(diverted.await.unwrap().node, 2);
        assert!(lanes.0.lock().is_empty());
    }

    #[tokio::test]
    async fn one_that_leaves_the_lane_early_lets_none_pass_those_before_it() {
        let lanes = Lanes::default();
        let [first, second, third] = [(); 3].map(|()| lanes.queue(&topic(), None));
        let mut comes = pin!(third.comes());
        drop(second);
        assert!(poll!(&mut comes).is_pending());
        drop(first);
        comes.await;
        assert!(!lanes.is_clear(&topic()));
    }

    #[tokio::test]
    async fn those_that_are_turned_away_go_elsewhere_in_their_order() {
        let lanes = Lanes::default();
        let [first, second] = under_way(&lanes);
        let mut later = pin!(second.detour());
        assert!(lanes.enter(&topic(), SHARD, 1).is_none());
        assert!(poll!(&mut later).is_pending());
        let first = first.detour().await.unwrap();
        assert!(poll!(&mut later).is_pending());
        first.end_as_stored();
        assert!(later.await.is_some());
    }

    #[tokio::test]
    async fn one_that_a_later_one_has_passed_goes_nowhere() {
        let lanes = Lanes::default();
        let [first, second] = under_way(&lanes);
        let mut detour = pin!(first.detour());
        assert!(poll!(&mut detour).is_pending());
        second.end_as_stored();
        assert!(detour.await.is_none());
    }
}
