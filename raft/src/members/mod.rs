//! Who belongs to the cluster.
//!
//! Every node sees to it that the membership describes it (`enlist`), going by what its survey finds.
//! The leader carries changes out (`changes`), by rules that are pure functions (`plan`).
//! All that a change leaves to do can be read from the membership, so a new leader simply goes on with it.

mod changes;
mod enlist;
mod plan;
mod request;

use std::sync::Arc;

pub(crate) use self::enlist::parted_histories;
use crate::barrier::Barrier;
use crate::consensus::Consensus;
use crate::disk::Disk;
use crate::peer::Calls;
use crate::survey::Survey;

pub(crate) struct Members {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) survey: Arc<Survey>,
    pub(crate) barrier: Arc<Barrier>,
    pub(crate) disk: Arc<Disk>,
    /// Held by the leader while it changes the membership.
    pub(crate) changing: tokio::sync::Mutex<()>,
}
