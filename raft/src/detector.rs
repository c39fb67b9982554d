//! The node's one failure detector: what the pulses of its peers say, and which of them are taken for dead.
//!
//! A verdict starts elections and fails calls. Nothing that must be true rests on one.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast_model::ShardId;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::disk::Disks;
use crate::memory::Synced;
use crate::types::{LeaderId, MemberId};

/// The longest that a pulse is taken to have been on its way. A leader's clock that is ahead by less may be believed.
const LONGEST_WAY: Duration = Duration::from_millis(500);

/// What a node says of one of its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) replica: u64,
    /// Whom it has voted for, or follows.
    pub(crate) vote: LeaderId,
    /// Whether it leads, and has a quorum.
    pub(crate) leads: bool,
    /// Whether it knows of a leader with a quorum, be it itself.
    pub(crate) is_led: bool,
    /// A leader's verdict on the disks of its shard.
    pub(crate) disks: Disks,
    /// Whether it serves, or waits for a proposal of its own.
    pub(crate) in_use: bool,
    pub(crate) applied: Option<u64>,
}

pub(crate) type Rows = BTreeMap<ShardId, Row>;
/// `None` for a replica that has stopped.
pub(crate) type Changes = Vec<(ShardId, Option<Row>)>;

pub(crate) fn changes(before: &Rows, after: &Rows) -> Changes {
    let stopped = before.keys().filter(|shard| !after.contains_key(shard));
    let changed = after.iter().filter(|(shard, row)| before.get(shard) != Some(row));
    stopped.map(|it| (*it, None)).chain(changed.map(|(it, row)| (*it, Some(*row)))).collect()
}

/// How long two nodes have run. By these a slow link is told from a clock that is behind.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Uptimes {
    sender: Duration,
    /// At least, going by its last pulse.
    receiver: Option<Duration>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub(crate) wall_ms: u64,
    pub(crate) uptimes: Uptimes,
    pub(crate) disk_low: bool,
    /// Once its replicas have promised anything in this run.
    pub(crate) synced: Option<(MemberId, Synced)>,
    /// Since the pulse before, so an idle replica costs nothing.
    pub(crate) changes: Changes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Health {
    Alive,
    /// Its pulse is overdue, and it has until then.
    Doubted(Instant),
    Silent,
    /// It cannot be dialled.
    Gone,
}

pub(crate) struct Peer {
    /// It read its clock between this and `heard`.
    pub(crate) earliest: Instant,
    pub(crate) heard: Instant,
    pub(crate) wall_ms: u64,
    pub(crate) disk_low: bool,
    uptime: Duration,
    rows: Rows,
    health: Health,
    /// Cancelled when it is taken for dead.
    death: CancellationToken,
}

impl Peer {
    fn is_alive(&self) -> bool {
        matches!(self.health, Health::Alive | Health::Doubted(_))
    }

    fn condemn(&mut self, node: u32, verdict: Health) {
        if self.is_alive() {
            tracing::debug!(node, ?verdict, "a node is taken for dead");
        }
        self.health = verdict;
        self.death.cancel();
    }
}

/// The nodes that have pulsed, this one included.
#[derive(Default)]
pub(crate) struct Peers(BTreeMap<u32, Peer>);

impl Peers {
    fn alive(&self, node: u32) -> Option<&Peer> {
        self.0.get(&node).filter(|peer| peer.is_alive())
    }

    /// The replica, if it runs on a node that is alive.
    pub(crate) fn find(&self, shard: ShardId, member: MemberId) -> Option<(&Peer, &Row)> {
        let peer = self.alive(member.node)?;
        Some((peer, peer.rows.get(&shard).filter(|row| row.replica == member.disk)?))
    }

    /// Whether the replica is known to have stopped, which silence does not show.
    pub(crate) fn has_stopped(&self, shard: ShardId, member: MemberId) -> bool {
        self.0.get(&member.node).is_some_and(|peer| {
            peer.health == Health::Gone || peer.is_alive() && self.find(shard, member).is_none()
        })
    }

    /// Whether a node's replica knows of no leader, though there is one.
    fn is_cut_off(&self, shard: ShardId, node: u32) -> bool {
        let row = self.alive(node).and_then(|peer| peer.rows.get(&shard));
        row.is_some_and(|row| !row.is_led) && self.leader(shard).is_some()
    }

    /// Whether any replica knows of a leader, which this node need not hear.
    pub(crate) fn is_led(&self, shard: ShardId) -> bool {
        let mut alive = self.0.values().filter(|it| it.is_alive());
        alive.any(|peer| peer.rows.get(&shard).is_some_and(|row| row.is_led))
    }

    /// The latest of those who say that they lead with a quorum.
    pub(crate) fn leader(&self, shard: ShardId) -> Option<LeaderId> {
        let rows = self.0.values().filter(|it| it.is_alive()).filter_map(|it| it.rows.get(&shard));
        rows.filter(|row| row.leads).map(|row| row.vote).max()
    }
}

pub(crate) struct Detector {
    me: u32,
    heartbeat: Duration,
    silence: Duration,
    started: Instant,
    peers: RwLock<Peers>,
    /// Signalled when a replica or a node has come or gone, or a vote has changed.
    news: watch::Sender<()>,
    /// Signalled when the replicas should be looked at before the next heartbeat.
    pub(crate) stirred: Notify,
}

impl Detector {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            me: config.node,
            heartbeat: config.heartbeat,
            silence: config.silence(),
            started: Instant::now(),
            peers: RwLock::default(),
            news: watch::Sender::new(()),
            stirred: Notify::new(),
        }
    }

    pub(crate) fn peers(&self) -> RwLockReadGuard<'_, Peers> {
        self.peers.read()
    }

    /// For a pulse to `node`.
    pub(crate) fn uptimes(&self, node: u32, now: Instant) -> Uptimes {
        let receiver = self.peers().0.get(&node).map(|it| it.uptime.saturating_add(now - it.heard));
        Uptimes { sender: now - self.started, receiver }
    }

    /// Takes a pulse, and tells whether it brings news. The first on a connection lists all rows.
    pub(crate) fn hear(&self, node: u32, pulse: Pulse, is_first: bool, now: Instant) -> bool {
        let Pulse { wall_ms, uptimes, disk_low, changes, .. } = pulse;
        // One that goes by an earlier run of this node overstates its uptime, and so tells nothing.
        let trip = uptimes.receiver.map(|it| (now - self.started).saturating_sub(it));
        let way = trip.unwrap_or_default().min(LONGEST_WAY).max(self.heartbeat / 10);
        let (earliest, uptime) = (now.checked_sub(way).unwrap_or(now), uptimes.sender);
        let mut peers = self.peers.write();
        let before = peers.0.remove(&node);
        let death = before.as_ref().filter(|it| it.is_alive()).map(|it| it.death.clone());
        let mut is_news = is_first || death.is_none();
        let mut rows = before.filter(|_| !is_first).map(|it| it.rows).unwrap_or_default();
        for (shard, row) in changes {
            let before = match row {
                Some(row) => rows.insert(shard, row),
                None => rows.remove(&shard),
            };
            let gist = |row: Option<Row>| row.map(|row| Row { applied: None, ..row });
            is_news |= gist(before) != gist(row);
        }
        let (health, death) = (Health::Alive, death.unwrap_or_default());
        peers.0.insert(
            node,
            Peer { earliest, heard: now, wall_ms, disk_low, uptime, rows, health, death },
        );
        drop(peers);
        if is_news {
            self.announce();
        }
        is_news
    }

    /// A dial has failed.
    pub(crate) fn lose(&self, node: u32) {
        let mut peers = self.peers.write();
        if let Some(peer) = peers.0.get_mut(&node).filter(|peer| peer.health != Health::Gone) {
            peer.condemn(node, Health::Gone);
            self.announce();
        }
    }

    fn announce(&self) {
        self.news.send_replace(());
        self.stirred.notify_one();
    }

    /// Takes those for dead that have been silent for too long, and returns when to judge again.
    pub(crate) fn judge(&self, now: Instant) -> Option<Instant> {
        let mut peers = self.peers.write();
        let others = peers.0.iter_mut().filter(|(node, _)| **node != self.me);
        let due =
            others.filter_map(|(node, peer)| match (peer.health, peer.heard + self.silence) {
                (Health::Alive, due) if now < due => Some(due),
                (Health::Alive, due) => {
                    // If it was this node that stood still, the pulses are waiting to be read.
                    let until = now + self.heartbeat / 4 + (now - due).min(self.silence);
                    peer.health = Health::Doubted(until);
                    Some(until)
                }
                (Health::Doubted(until), _) if now < until => Some(until),
                (Health::Doubted(_), _) => {
                    peer.condemn(*node, Health::Silent);
                    None
                }
                (Health::Silent | Health::Gone, _) => None,
            });
        due.min()
    }

    pub(crate) fn is_alive(&self, node: u32) -> bool {
        node == self.me || self.peers().alive(node).is_some()
    }

    /// What is cancelled when the node is taken for dead, unless it is already.
    pub(crate) fn death_of(&self, node: u32) -> Option<CancellationToken> {
        self.peers().alive(node).map(|peer| peer.death.clone())
    }

    pub(crate) fn silence_of(&self, node: u32) -> Duration {
        if node == self.me {
            return Duration::ZERO;
        }
        self.peers().0.get(&node).map_or(self.started, |peer| peer.heard).elapsed()
    }

    /// Returns once a node's replica has been cut off from its shard for longer than news of an election takes.
    pub(crate) async fn await_cut_off(&self, shard: ShardId, node: u32) {
        let (mut news, is_cut_off) =
            (self.news.subscribe(), || self.peers().is_cut_off(shard, node));
        loop {
            if !is_cut_off() {
                _ = news.changed().await;
                continue;
            }
            sleep(self.silence).await;
            if is_cut_off() {
                return;
            }
        }
    }

    /// Returns once the replica runs on a node that is alive.
    pub(crate) async fn await_replica(&self, shard: ShardId, member: MemberId) {
        let mut news = self.news.subscribe();
        while self.peers().find(shard, member).is_none() {
            _ = news.changed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARD: ShardId = ShardId(7);

    fn row(node: u64, term: u64, leads: bool) -> Row {
        let vote = LeaderId { term, node_id: node.into() };
        Row {
            replica: 0,
            vote,
            leads,
            is_led: true,
            disks: Disks::Roomy,
            in_use: true,
            applied: None,
        }
    }

    fn pulse(row: Option<Row>) -> Pulse {
        let changes = row.map(|row| (SHARD, Some(row))).into_iter().collect();
        Pulse { changes, ..Pulse::default() }
    }

    #[test]
    fn a_pulse_may_be_as_old_as_the_round_trip() {
        let ms = Duration::from_millis;
        for (case, there, back, is_restarted, want) in [
            ("a quick link", 1, 1, false, 5),
            ("a slow one", 100, 300, false, 400),
            ("a stalled one", 1, 4000, false, 500),
            ("the receiver has been restarted", 100, 300, true, 5),
        ] {
            let [mut one, two] = [(); 2].map(|()| Detector::new(&Config::default()));
            let sent = Instant::now() + ms(9000);
            let to_two = Pulse { uptimes: one.uptimes(2, sent), ..Pulse::default() };
            two.hear(1, to_two, true, sent + ms(there));
            if is_restarted {
                one.started = sent;
            }
            let answered = sent + ms(there + 40);
            let to_one = Pulse { uptimes: two.uptimes(1, answered), ..Pulse::default() };
            one.hear(2, to_one, true, answered + ms(back));
            let peers = one.peers();
            assert_eq!(peers.0[&2].heard - peers.0[&2].earliest, ms(want), "{case}");
        }
    }

    #[test]
    fn a_node_that_stood_still_waits_for_the_pulses_that_it_has_yet_to_read() {
        for (case, looks, alive) in [
            ("in time", vec![249], true),
            ("overdue", vec![250, 262], true),
            ("silent", vec![250, 263], false),
            ("this node stood still", vec![5000, 5262], true),
            ("and then heard nothing", vec![5000, 5263], false),
        ] {
            let (detector, start) = (Detector::new(&Config::default()), Instant::now());
            detector.hear(2, pulse(None), true, start);
            let death = detector.death_of(2).unwrap();
            for ms in looks {
                detector.judge(start + Duration::from_millis(ms));
            }
            assert_eq!((detector.is_alive(2), death.is_cancelled()), (alive, !alive), "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_is_cut_off_once_it_has_lastingly_missed_a_leader_that_there_is() {
        let detector = Detector::new(&Config::default());
        let hear = |node, row| detector.hear(node, pulse(Some(row)), true, Instant::now());
        let mut cut_off = std::pin::pin!(detector.await_cut_off(SHARD, 2));
        let mut within =
            async |ms| tokio::time::timeout(Duration::from_millis(ms), &mut cut_off).await.is_ok();
        let unled = Row { is_led: false, ..row(2, 4, false) };
        hear(2, unled);
        assert!(!within(1000).await, "no other would do better");
        hear(3, row(3, 5, true));
        assert!(!within(200).await);
        hear(2, row(3, 5, false));
        assert!(!within(1000).await, "it was only late to hear of the election");
        hear(2, unled);
        assert!(within(300).await);
    }

    #[test]
    fn the_leader_is_the_latest_that_is_alive_and_says_so() {
        let (detector, now) = (Detector::new(&Config::default()), Instant::now());
        let leader = || detector.peers().leader(SHARD).map(|it| it.node_id.node);
        detector.hear(2, pulse(Some(row(2, 5, true))), true, now);
        detector.hear(3, pulse(Some(row(3, 4, true))), true, now);
        detector.hear(4, pulse(Some(row(4, 6, false))), true, now);
        assert_eq!(leader(), Some(2));
        assert!(!detector.hear(
            2,
            pulse(Some(Row { applied: Some(9), ..row(2, 5, true) })),
            false,
            now
        ));
        assert!(!detector.hear(2, pulse(None), false, now));
        assert_eq!(leader(), Some(2));
        detector.lose(2);
        assert_eq!(leader(), Some(3));
        // It has restarted, without the replica.
        detector.hear(3, pulse(None), true, now);
        assert_eq!(leader(), None);
    }
}
