//! Copies a RocketMQ cluster, another Holdfast cluster or a file into Holdfast.
//!
//! ```text
//! source ─► survey ─► round: topics (held messages, lanes), then groups, then users ─► report
//! ```
//!
//! All that must outlive this process is in the cluster that it copies to, which also refuses what would be stored
//! twice. So a mirror may be killed at any time, and two may run at once.

mod file;
mod groups;
mod lanes;
mod plan;
mod promote;
mod round;
mod selection;
mod source;
mod survey;
mod topics;
mod verify;
mod writes;

pub use self::{
    file::{Exported, Imported, export, import},
    plan::{GroupPlan, Plan, TopicPlan},
    round::{Mirror, Options, Round},
    selection::Selection,
    source::Source,
    verify::{Comparison, Verdict},
};
