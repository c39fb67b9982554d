//! Who belongs to the cluster.
//!
//! Every node asks its peers to describe themselves (`survey`), and sees to it that the membership describes
//! it in turn (`enlist`). The leader carries changes out (`changes`), by rules that are pure functions (`plan`).
//! All that a change leaves to do can be read from the membership, so a new leader simply goes on with it.

mod changes;
mod enlist;
mod plan;
mod request;

pub(crate) use crate::survey::{Description, Survey, describe, may_vote, rival, survey};
pub(crate) use changes::{steward, transfer};
pub(crate) use enlist::{enlist, parted_histories};
pub(crate) use plan::{by_node, has_quorum};
pub(crate) use request::{Change, add_node, receive, remove_node, request};
