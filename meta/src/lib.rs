//! Where shards are kept, and the decisions that move them.
//!
//! Left out: clocks, threads and storage. The metadata group stores these rows, and its leader acts on the decisions.

mod rows;

pub use rows::{Decree, NodeRow, Plan, Seat, ShardRow, Standing};
