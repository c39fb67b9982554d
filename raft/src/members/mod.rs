//! Who belongs to the cluster.
//!
//! Every node sees to it that the membership describes it (`enlist`), going by what its survey finds.
//! The leader carries changes out (`changes`), by rules that are pure functions (`plan`).
//! All that a change leaves to do can be read from the membership, so a new leader simply goes on with it.
//!
//! That is the root. A shard is told where it belongs, and its leader takes it there (`reseat`, by the rules of `seating`).

mod changes;
mod enlist;
mod plan;
mod request;
mod reseat;
mod seating;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::enlist::parted_histories;
pub(crate) use self::reseat::Steward;
pub use self::seating::Seating;
pub(crate) use self::seating::member_ids;
use crate::barrier::Barrier;
use crate::consensus::Consensus;
use crate::disk::Disk;
use crate::life::Life;
use crate::peer::Calls;
use crate::survey::Survey;

pub(crate) struct Members {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) survey: Arc<Survey>,
    pub(crate) barrier: Arc<Barrier>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) life: Life,
    /// How many nodes may vote in the root, if not all.
    pub(crate) most_voters: Mutex<Option<usize>>,
    /// Held by the leader while it changes the membership.
    pub(crate) changing: tokio::sync::Mutex<()>,
}
