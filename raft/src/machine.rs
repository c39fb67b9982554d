//! The state machine that a replica drives.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use holdfast_model::ShardId;
use holdfast_storage::{Changes, Result, Txn};

/// A payload that a quorum has stored.
#[derive(Clone, Debug)]
pub struct Committed {
    /// Its place in the log.
    pub index: u64,
    /// Log time, in Unix milliseconds. It never runs backwards, nor ahead of a majority's clocks.
    pub time_ms: u64,
    /// The log time of the payload before it; 0 for the first.
    pub previous_time_ms: u64,
    /// What was proposed.
    pub payload: Bytes,
}

/// The node that a new cluster begins with.
#[derive(Clone, Debug)]
pub struct SoleHolder {
    /// Its id.
    pub node: u32,
    /// That of its disk.
    pub disk: u64,
    /// Of the seating that each shard has recorded: an index of the root.
    pub version: u64,
    /// Every shard, with the id of its one replica.
    pub replicas: BTreeMap<ShardId, u64>,
}

/// Turns committed payloads into state. Every method runs on a thread that may block, and an error stops
/// the replica: whatever all replicas would hit alike belongs in the reply.
pub trait Machine: Send + 'static {
    /// What the proposer gets back.
    type Reply: Send + 'static;

    /// Applies one payload. The result may depend on nothing but `txn` and `entry`.
    fn apply(&mut self, txn: &mut Txn<'_>, entry: Committed) -> Result<Self::Reply>;

    /// Makes a batch visible. Runs after its commit, and before any reply or barrier is released.
    fn publish(&mut self, changes: Changes) -> Result<()>;

    /// Rebuilds what is kept in memory, at the start and after a snapshot has replaced the state.
    fn reload(&mut self) -> Result<()>;

    /// Readies the state of a stopped node, which is its only copy, for a new cluster whose log leaps over `skipped`.
    /// Clients may have seen later states, which are lost.
    fn begin_history(&mut self, txn: &mut Txn<'_>, skipped: Range<u64>) -> Result<()> {
        let _ = (txn, skipped);
        Ok(())
    }

    /// On a root, before a new history: the shards that it is to have, if the node has data of those `held`.
    fn shards(&self, txn: &Txn<'_>, held: &[ShardId]) -> Result<Vec<ShardId>> {
        let _ = txn;
        Ok(held.into())
    }

    /// On a root, after [`begin_history`](Self::begin_history): records where those shards are now.
    fn seat_alone(&mut self, txn: &mut Txn<'_>, holder: &SoleHolder) -> Result<()> {
        let _ = (txn, holder);
        Ok(())
    }
}

/// A reply whose type only the [`crate::Proposer`] knows, which keeps the rest of the crate free of generics.
pub(crate) type AnyReply = Box<dyn Any + Send>;
pub(crate) type AnyMachine = Box<dyn Machine<Reply = AnyReply>>;

pub(crate) struct Erased<M>(pub(crate) M);

impl<M: Machine> Machine for Erased<M> {
    type Reply = AnyReply;

    fn apply(&mut self, txn: &mut Txn<'_>, entry: Committed) -> Result<AnyReply> {
        Ok(Box::new(self.0.apply(txn, entry)?))
    }

    fn publish(&mut self, changes: Changes) -> Result<()> {
        self.0.publish(changes)
    }

    fn reload(&mut self) -> Result<()> {
        self.0.reload()
    }

    fn begin_history(&mut self, txn: &mut Txn<'_>, skipped: Range<u64>) -> Result<()> {
        self.0.begin_history(txn, skipped)
    }

    fn shards(&self, txn: &Txn<'_>, held: &[ShardId]) -> Result<Vec<ShardId>> {
        self.0.shards(txn, held)
    }

    fn seat_alone(&mut self, txn: &mut Txn<'_>, holder: &SoleHolder) -> Result<()> {
        self.0.seat_alone(txn, holder)
    }
}
