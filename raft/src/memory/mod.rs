//! Guards against a node that has forgotten what it promised: one whose store has lost its end, or is an old copy.
//!
//! Such a store is whole, so only others can tell. Each node remembers how far every member has come (`marks`), and
//! says so before anything else on each connection. A node that hears of a promise that its store lacks
//! *withdraws*: it neither votes nor replicates again with that store. Where nobody could tell in time, a leader
//! finds that it lacks a committed entry (`history`), and leaves its holder alone.
//!
//! A shard's replicas keep their marks in memory only. What is stored for them all is how far each node had synced its
//! journal. Whichever replica finds its store old, the whole node withdraws.

mod history;
mod marks;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, OnceLock, Weak};

use holdfast_storage::{Note, Result, Store, Wreck};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(crate) use self::history::{Era, Eras, Logged, Tip, includes};
use self::marks::Found;
pub(crate) use self::marks::{Mark, Marks, Synced};
use crate::types::{ClusterId, LeaderId, LogId, MemberId};

const BOOTS: &str = "boots";
const MARKS: &str = "marks";
const FORGOTTEN: &str = "forgotten";
const TIP_NOTE: &str = "applied";
/// Bounds the record of a node that keeps restarting without catching up.
const MAX_BOOTS: usize = 64;

pub(crate) struct Memory {
    pub(crate) me: MemberId,
    /// Names this run: the time of its start, or one more than the run before. A count would be the same for two
    /// starts from one copy.
    pub(crate) boot: u64,
    found: Mutex<Found>,
    marks: Mutex<Marks>,
    /// Signalled when there is something to [`save`](Self::save).
    pub(crate) changed: Notify,
    forgotten: Arc<OnceLock<String>>,
    pub(crate) withdrawn: CancellationToken,
    tip: Mutex<Option<Tip>>,
    /// The state is written late, and a kill must not hide what was acknowledged meanwhile.
    tip_note: Note,
    /// The members that hold a committed entry which this node lacked as their leader.
    parted: Mutex<BTreeMap<MemberId, Parted>>,
    /// On the root: the memories of the node's shards.
    shards: Mutex<Vec<Weak<Self>>>,
}

/// The run of a member that has a history of its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Parted {
    pub(crate) boot: u64,
    /// Its node as a member of the root, which is how the status names it.
    pub(crate) host: MemberId,
}

impl Memory {
    /// Records this start, durably. `vote` and `last` are what the store holds.
    pub(crate) fn open(
        store: &Store,
        vote: Option<LeaderId>,
        last: Option<LogId>,
        now_ms: u64,
    ) -> Result<Self> {
        let identity = store.identity();
        let mut boots = decode_boots(&store.meta(BOOTS)?.unwrap_or_default())?;
        let boot = boots.last().map_or(0, |last| last + 1).max(now_ms);
        boots.push(boot);
        boots.drain(..boots.len().saturating_sub(MAX_BOOTS));
        store.put_meta(BOOTS, &encode_boots(&boots))?;

        // All of it is about one cluster, and a recovery starts another.
        let marks = store.meta(MARKS)?.map(|it| Marks::decode(&it)).transpose()?;
        let forgotten = store.meta(FORGOTTEN)?.map(|it| postcard::from_bytes(&it)).transpose()?;
        let tip_note = store.note(TIP_NOTE)?;
        let memory = Self {
            me: MemberId { node: identity.node, disk: identity.disk },
            boot,
            found: Mutex::new(Found { boots, vote, last, sequence: store.sequence_at_open() }),
            marks: Mutex::new(
                marks.filter(|it| it.cluster == identity.cluster).unwrap_or_default(),
            ),
            changed: Notify::new(),
            forgotten: Arc::default(),
            withdrawn: CancellationToken::new(),
            tip: Mutex::new(of_cluster(identity.cluster, tip_note.found())),
            tip_note,
            parted: Mutex::default(),
            shards: Mutex::default(),
        };
        if let Some(reason) = of_cluster(identity.cluster, forgotten) {
            memory.withdraw(reason);
        }
        Ok(memory)
    }

    /// Makes this the memory of a shard's replica, which withdraws together with the root's.
    pub(crate) fn beside(self, root: &Self) -> Arc<Self> {
        let (forgotten, withdrawn) = (root.forgotten.clone(), root.withdrawn.clone());
        let memory = Arc::new(Self { forgotten, withdrawn, ..self });
        let mut shards = root.shards.lock();
        shards.retain(|shard| shard.strong_count() > 0);
        shards.push(Arc::downgrade(&memory));
        memory
    }

    pub(crate) fn keep_marks(&self, is_member: impl Fn(&MemberId) -> bool) {
        let mut marks = self.marks.lock();
        marks.of.retain(|member, _| is_member(member));
        marks.synced.retain(|member, _| is_member(member));
    }

    /// Writes what it has learnt, and drops the marks of those that are no members. Blocks.
    pub(crate) fn save(&self, store: &Store, is_member: impl Fn(&MemberId) -> bool) -> Result<()> {
        self.keep_marks(is_member);
        store.put_meta_unsynced(MARKS, &encode(&self.marks()))?;
        let boots = encode_boots(&self.found.lock().boots);
        store.put_meta_unsynced(BOOTS, &boots)?;
        let forgotten = self.forgotten().map(|reason| encode(&(store.identity().cluster, reason)));
        forgotten.map_or(Ok(()), |forgotten| store.put_meta(FORGOTTEN, &forgotten))
    }

    pub(crate) fn marks(&self) -> Marks {
        self.marks.lock().clone()
    }

    /// A mark of this node, which must have synced what it says.
    pub(crate) fn mark(&self, vote: LeaderId, matched: Option<LogId>) -> Mark {
        Mark { boot: self.boot, vote, matched }
    }

    pub(crate) fn note(&self, cluster: Option<ClusterId>, member: MemberId, mark: Mark) {
        if cluster.is_some_and(|cluster| self.marks.lock().note(cluster, member, mark)) {
            self.changed.notify_one();
        }
    }

    pub(crate) fn note_synced(&self, cluster: Option<ClusterId>, member: MemberId, synced: Synced) {
        if cluster.is_some_and(|cluster| self.marks.lock().note_synced(cluster, member, synced)) {
            self.changed.notify_one();
        }
    }

    /// Takes over what a leader, or a node that follows one, has heard.
    pub(crate) fn learn(&self, cluster: Option<ClusterId>, heard: &Marks) {
        for (member, mark) in heard.of.iter().filter(|_| heard.cluster == cluster) {
            self.note(cluster, *member, *mark);
        }
        for (member, synced) in heard.synced.iter().filter(|_| heard.cluster == cluster) {
            self.note_synced(cluster, *member, *synced);
        }
    }

    /// Tests this node's store against what node `from` has heard, and withdraws if it falls short.
    pub(crate) fn answer_to(&self, cluster: Option<ClusterId>, from: u32, heard: &Marks) {
        if cluster.is_some() && cluster != heard.cluster {
            return;
        }
        let found = self.found.lock().clone();
        let lack = heard.of.get(&self.me).and_then(|mark| found.lacks(mark));
        let lack = lack.or_else(|| found.lacks_synced(heard.synced.get(&self.me)?));
        if let Some(lack) = lack {
            self.withdraw(format!("node {from} knows that {lack}"));
        }
    }

    /// This node holds all that its cluster has committed, so what earlier runs promised no longer matters.
    pub(crate) fn caught_up(&self) {
        self.found.lock().boots = vec![self.boot];
        self.changed.notify_one();
    }

    fn withdraw(&self, reason: String) {
        _ = self.forgotten.set(reason);
        self.withdrawn.cancel();
        self.changed.notify_one();
    }

    /// Why this node has withdrawn, if it has.
    pub(crate) fn forgotten(&self) -> Option<&str> {
        self.forgotten.get().map(String::as_str)
    }

    /// Fails if this node must take no part in Raft.
    pub(crate) fn check(&self) -> io::Result<()> {
        match self.forgotten() {
            Some(_) => {
                Err(io::Error::other(format!("node {} has an outdated store", self.me.node)))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn tip(&self) -> Option<Tip> {
        *self.tip.lock()
    }

    pub(crate) fn applied(&self, cluster: Option<ClusterId>, tip: Tip) {
        // A replay passes entries that an earlier run had applied.
        if Some(tip) > *self.tip.lock() {
            *self.tip.lock() = Some(tip);
            self.tip_note.set(&(cluster, tip));
        }
    }

    /// Records whether a run of `member` has a history of its own, and tells whether that is news.
    pub(crate) fn set_parted(&self, member: MemberId, run: Parted, has_parted: bool) -> bool {
        let mut parted = self.parted.lock();
        if has_parted {
            parted.insert(member, run) != Some(run)
        } else {
            parted.remove(&member).is_some()
        }
    }

    pub(crate) fn has_parted(&self, member: MemberId) -> bool {
        self.still_parted().contains_key(&member)
    }

    /// On the root: the members whose history has parted from this node's, here or in any shard.
    pub(crate) fn parted(&self) -> BTreeSet<MemberId> {
        let shards: Vec<_> = self.shards.lock().iter().filter_map(Weak::upgrade).collect();
        let all = shards.iter().map(Arc::as_ref).chain([self]);
        all.flat_map(|memory| memory.still_parted().into_values()).map(|run| run.host).collect()
    }

    /// One that has followed a leader in a later run has another store.
    fn still_parted(&self) -> BTreeMap<MemberId, Parted> {
        let (mut parted, marks) = (self.parted.lock().clone(), self.marks.lock());
        parted.retain(|member, run| marks.of.get(member).is_none_or(|it| it.boot <= run.boot));
        parted
    }
}

/// The last entry that the node of a damaged store is known to have applied.
pub(crate) fn last_applied(wreck: &Wreck) -> Option<LogId> {
    wreck.noted::<(Option<ClusterId>, Tip)>(TIP_NOTE).map(|(_, tip)| tip.id)
}

fn of_cluster<T>(cluster: Option<ClusterId>, stored: Option<(Option<ClusterId>, T)>) -> Option<T> {
    stored.filter(|(of, _)| *of == cluster).map(|(_, value)| value)
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("marks are plain data")
}

/// One number after another.
fn encode_boots(boots: &[u64]) -> Vec<u8> {
    boots.iter().flat_map(encode).collect()
}

fn decode_boots(mut bytes: &[u8]) -> Result<Vec<u64>> {
    let mut boots = Vec::new();
    while !bytes.is_empty() {
        let boot;
        (boot, bytes) = postcard::take_from_bytes(bytes)?;
        boots.push(boot);
    }
    Ok(boots)
}
