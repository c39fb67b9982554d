//! What the rows mean.

use holdfast_model::ShardId;

use crate::rows::{NodeChange, NodeRow, Plan, Rest, Seat, ShardRow, Standing};

impl Plan {
    /// The shards that have a row, or are to get one.
    pub fn seated_shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (u16::from(self.has_own_topics)..self.shards).map(ShardId)
    }

    /// The copies that each shard is to have on so many nodes.
    pub fn copies(&self, nodes: usize) -> usize {
        self.replicas.map_or(if nodes < 5 { 3 } else { 5 }, usize::from).min(nodes).max(1)
    }
}

impl NodeRow {
    /// The row to store after a change at this log time, if any.
    pub fn changed(self, change: NodeChange, now_ms: u64) -> Option<Self> {
        match change {
            NodeChange::Zone(zone) => Some(Self { zone, ..self }),
            NodeChange::Draining(is_draining) => Some(Self { is_draining, ..self }),
            NodeChange::Rest(rest) => {
                Some(Self { rest: rest.map(|rest| Rest { since_ms: now_ms, ..rest }), ..self })
            }
            NodeChange::Forget => None,
        }
    }
}

impl ShardRow {
    /// The seat of a node's present disk.
    pub fn seat_of(&self, node: u32, disk: u64) -> Option<&Seat> {
        self.seats.iter().find(|seat| (seat.node, seat.disk) == (node, disk))
    }

    /// The seats that are to vote once the shard has settled.
    pub fn staying(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| seat.standing != Standing::Leaving)
    }

    /// The nodes whose seat has this standing.
    pub fn nodes(&self, standing: Standing) -> impl Iterator<Item = u32> {
        self.seats.iter().filter(move |seat| seat.standing == standing).map(|seat| seat.node)
    }

    /// Whether a replica is coming or going.
    pub fn is_moving(&self) -> bool {
        self.seats.iter().any(|seat| seat.standing != Standing::Member)
    }

    /// Whether the shard has confirmed all that the row says.
    pub fn is_settled(&self) -> bool {
        self.founders.is_empty() && !self.is_moving()
    }

    /// The row to store once the shard has committed [`staying`](Self::staying) as its voters. Nothing else drops a
    /// seat, and so nothing else lets a node delete a replica.
    pub fn settled(&self) -> Self {
        let seats = self.staying().map(|seat| Seat { standing: Standing::Member, ..*seat });
        Self { version: self.version, seats: seats.collect(), founders: Vec::new() }
    }
}
