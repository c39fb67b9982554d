//! The state machine that a replica drives.

use std::any::Any;
use std::ops::Range;

use bytes::Bytes;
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
}
