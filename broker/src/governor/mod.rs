//! Puts shards where the metadata group's rows say, and changes those rows. The decisions are `holdfast_meta`'s.
//!
//! | Task | Runs on | Job |
//! |---|---|---|
//! | `keeper` | every node | starts, reseats and deletes its replicas, and confirms the moves of those that it leads |
//! | `herald` | every node | posts its notice, says when it is ready, and which shards to avoid |
//! | `leaders` | every node | gives leaderships away |
//! | `governing` | the metadata group's leader | founds shards, moves replicas, and removes drained nodes |
//!
//! They keep nothing but what is in the rows, and call no other node. So any of them may die at any point.

mod governing;
mod herald;
mod keeper;
mod leaders;

use std::sync::Arc;

use crate::shards::Shards;

pub(crate) fn start(shards: &Arc<Shards>) {
    fn spawn(shards: &Shards, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(shards.root.stopping.clone().run_until_cancelled_owned(task));
    }
    spawn(shards, keeper::run(Arc::clone(shards)));
    spawn(shards, herald::run(Arc::clone(shards)));
    spawn(shards, leaders::run(Arc::clone(shards)));
    spawn(shards, governing::run(Arc::clone(&shards.root)));
}
