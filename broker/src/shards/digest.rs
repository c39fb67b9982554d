//! The little that every node must know of every shard. It looks into its own replicas, and goes by the leaders'
//! reports, which are about a second old, for the rest.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use holdfast_model::{Quota, ShardId, UserId};
use holdfast_queue::view::reached::{Load, Reached};
use parking_lot::Mutex;

use super::Shards;
use crate::{meter::BURST, presence::Digest, shard::Shard};

/// Of the topics that are held back, and likewise of the limits reached.
const REPORTED: usize = 100;

#[derive(Default)]
pub(crate) struct Digests {
    /// Of the shards with topics that this node leads.
    own: Mutex<Vec<(ShardId, Digest)>>,
    /// Of those of which it has no replica that serves.
    heard: Mutex<BTreeMap<ShardId, Digest>>,
}

impl Digests {
    pub(super) fn own(&self) -> Vec<(ShardId, Digest)> {
        self.own.lock().clone()
    }

    /// The shards elsewhere that have undecided transactions.
    pub(crate) fn with_halves(&self) -> Vec<ShardId> {
        self.heard.lock().iter().filter(|(_, it)| it.has_halves).map(|(id, _)| *id).collect()
    }
}

impl Shards {
    fn digest(&self, shard: &Shard) -> Digest {
        let (holders, refuses_sends) = shard.ageing.holders();
        let (view, metadata) = (shard.view(), self.root.view_again());
        let limited = metadata.users.iter().filter(|(_, user)| user.quota != Quota::default());
        let usage =
            limited.map(|(name, _)| UserId::of(name.as_str())).map(|id| (id, view.usage(id)));
        let now_us = shard.now_ms(&view) * 1000;
        Digest {
            has_halves: view.totals.halves > 0,
            usage: usage
                .filter(|(_, it)| it.stored_bytes + it.spent_us > 0)
                .map(|(id, it)| {
                    // A shard's log does not know what a change of the rate has forgiven.
                    let debt = shard.commons.tenants.of(id).rate.debt();
                    let debt_us = u64::try_from(debt.as_micros()).unwrap_or(u64::MAX);
                    let owed_us = it.paid_at_us.saturating_sub(now_us).min(debt_us);
                    (id, (it.stored_bytes, it.spent_us, owed_us))
                })
                .collect(),
            holders: holders.into_iter().take(REPORTED).collect(),
            refuses_sends,
            reached: view.limits_reached_in_topics().into_iter().take(REPORTED).collect(),
        }
    }

    /// Of the root and all shards.
    pub(crate) fn all_digests(&self) -> Vec<Digest> {
        let heard = self.digests.heard.lock().clone();
        self.unheard().iter().map(|shard| self.digest(shard)).chain(heard.into_values()).collect()
    }

    /// The root, and the replicas that no digest stands in for.
    fn unheard(&self) -> Vec<Arc<Shard>> {
        let (mut replicas, heard) = (self.with_root(), self.digests.heard.lock());
        replicas.retain(|shard| shard.id.is_none_or(|id| !heard.contains_key(&id)));
        replicas
    }

    pub(crate) fn exchange_digests(&self, reported: Vec<(ShardId, Digest)>) {
        let led = self
            .held()
            .into_iter()
            .filter(|shard| shard.leads() && !shard.view().topics.is_empty());
        let own = led.filter_map(|shard| Some((shard.id?, self.digest(&shard)))).collect();
        *self.digests.own.lock() = own;

        let mut heard = self.digests.heard.lock();
        let is_led = |id: &ShardId| self.root.replica.shard_leader(*id).is_some();
        let is_reported = |id: &ShardId| reported.iter().any(|(it, _)| it == id);
        // One that is still being filled would tell of nothing.
        let lacks = |id: &ShardId| self.get(*id).is_none_or(|it| !it.is_serving());
        heard.retain(|id, _| lacks(id) && (is_reported(id) || !is_led(id)));
        for (id, mut digest) in reported.into_iter().filter(|(id, _)| lacks(id)) {
            for (user, (_, spent_us, owed_us)) in &mut digest.usage {
                let (tenant, owed) =
                    (self.root.commons.tenants.of(*user), Duration::from_micros(*owed_us));
                let Some(before) = heard.get(&id) else {
                    // This node may have counted some of it, as a replica or under another leader.
                    tenant.rate.spend(owed.saturating_sub(tenant.rate.debt()));
                    continue;
                };
                let before_us = before.usage.get(user).map_or(0, |usage| usage.1);
                *spent_us = before_us.max(*spent_us);
                let more = Duration::from_micros(*spent_us - before_us);
                tenant.rate.spend_of(more, owed.max(more.min(BURST)));
            }
            heard.insert(id, digest);
        }
    }

    /// What a user with a quota has stored, apart from one replica. Call it without any view.
    pub(crate) fn stored_elsewhere(&self, user: UserId, except: &Shard) -> u64 {
        let held = self.unheard().into_iter().filter(|it| it.id != except.id);
        let here: u64 = held.map(|shard| shard.view().usage(user).stored_bytes).sum();
        let heard = self.digests.heard.lock();
        let others = heard.iter().filter(|(id, _)| Some(**id) != except.id);
        here + others.filter_map(|(_, it)| Some(it.usage.get(&user)?.0)).sum::<u64>()
    }

    pub(crate) fn limits_reached(&self, digests: &[Digest]) -> Vec<Reached> {
        let commons = &self.root.commons;
        let load = |user| Load {
            stored_bytes: digests.iter().filter_map(|it| Some(it.usage.get(&user)?.0)).sum(),
            ..commons.tenants.load(user, commons.config.max_held_pulls)
        };
        let in_topics = digests.iter().flat_map(|it| it.reached.iter().cloned());
        in_topics.chain(self.root.view().limits_reached(load)).collect()
    }
}
