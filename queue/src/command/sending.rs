//! A send, as apply sees it, and who pays for it.

use holdfast_model::{QueueId, Repeats, Sequence, UserId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Payer {
    pub user: UserId,
    /// Whether the user gets only a share of what all share. One who administers everything does not.
    pub has_share: bool,
    pub toll: Toll,
}

/// What the user's quota asks of a send.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Toll {
    /// For how long it uses up the user's rate.
    pub cost_us: u64,
    /// Its own node cannot tell how much other sends will have stored by its turn. 0: no limit.
    pub most_stored_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Send {
    /// The queues to create the topic with, if it is missing and may be created.
    pub create_with: Option<u32>,
    pub sequence: Option<Sequence>,
    pub repeats: Repeats,
    pub parcels: Vec<Parcel>,
}

/// All that apply needs to know about one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub route: Route,
    pub release: Release,
    pub bytes: u64,
    /// The hashes of its id and of its content, if it came with an id.
    pub fingerprint: Option<(u64, u64)>,
    pub key_hashes: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Route {
    NextInTurn,
    Queue(QueueId),
    KeyHash(u64),
    Priority(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Release {
    Now,
    AfterMs(u64),
    AtMs(u64),
    OnCommit { producer_group: Box<str>, first_check_ms: u64 },
}
