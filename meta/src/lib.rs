//! Where shards are kept, and the decisions that move them.
//!
//! Each decision is a function of a [`Picture`] of the cluster, and all that is left to do can be read from the
//! rows. So a new leader simply goes on where the last one stopped.
//!
//! Left out: clocks, threads and storage. The metadata group stores these rows, and its leader acts on the decisions.

mod founding;
mod health;
mod leaders;
mod load;
mod moves;
mod picture;
mod rows;
mod seats;
mod shares;
mod voters;

pub use founding::found;
pub use health::{expects_leaders, listed, problems, warnings};
pub use leaders::{Transfer, evacuate, root_heir, transfers};
pub use load::{Load, avoided};
pub use moves::moves;
pub use picture::{Liveness, Node, Picture, Shard, Willingness};
pub use rows::{Decree, NodeChange, NodeRow, Plan, Rest, Seat, ShardRow, Standing};
pub use voters::{ROOT_VOTERS, root_voters};
