//! The plan, and where each shard is kept.

use holdfast_meta::{Decree, Plan, ShardRow};
use holdfast_model::{Code, ShardId};
use holdfast_storage::Read;

use super::{Applied, Apply};
use crate::{
    command::Reply,
    tables::{Nodes, Plans, Shards},
};

impl Apply<'_, '_> {
    pub(super) fn govern(&mut self, decree: Decree) -> Applied {
        let known = self.txn.get::<Plans>(&())?;
        let plan = known.unwrap_or(Plan { shards: 1, replicas: None, has_own_topics: true });
        match decree {
            Decree::Found { shards, replicas } if known.is_none() && self.totals.last_id == 0 => {
                self.txn.put::<Plans>(&(), &Plan { shards, replicas, has_own_topics: false });
            }
            Decree::Found { .. } => {}
            Decree::Amend { shards, replicas } => {
                let shards = shards.unwrap_or(plan.shards);
                if !(plan.shards..=ShardId::LIMIT).contains(&shards) {
                    let (now, most) = (plan.shards, ShardId::LIMIT);
                    let fault = format!(
                        "the cluster has {now} shards, which can only be raised, up to {most}"
                    );
                    return Err(Code::Conflict.because(fault).into());
                }
                // A plan would only cost the root some of its voters.
                if known.is_none() && shards == plan.shards {
                    let fault = "every node stores every topic until the cluster has shards: \
                                 ask for two or more of them as well";
                    return Err(Code::Conflict.because(fault).into());
                }
                let replicas = replicas.unwrap_or(plan.replicas);
                self.txn.put::<Plans>(&(), &Plan { shards, replicas, ..plan });
            }
            Decree::Seat(shard, row) => {
                if self.txn.get::<Shards>(&shard)?.map_or(0, |it| it.version) != row.version {
                    let fault = format!("the replicas of shard {shard} have changed meanwhile");
                    return Err(Code::Conflict.because(fault).into());
                }
                self.txn.put::<Shards>(&shard, &ShardRow { version: self.index, ..row });
            }
            Decree::Node(node, change) => {
                let row = self.txn.get::<Nodes>(&node)?.unwrap_or_default();
                match row.changed(change, self.now_ms) {
                    Some(row) => self.txn.put::<Nodes>(&node, &row),
                    None => self.txn.delete::<Nodes>(&node),
                }
            }
        }
        Ok(Reply::Done)
    }
}
