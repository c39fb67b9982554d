//! What this node tells its peers.

use std::sync::Arc;

use super::Shards;
use crate::presence::Report;

impl Shards {
    pub(super) fn answer_peers(self: &Arc<Self>) {
        let (shards, clients) = (Arc::downgrade(self), Arc::clone(&self.root.commons.clients));
        self.root.replica.set_reporter(move || {
            shards.upgrade().map(|it| it.report()).unwrap_or_default().encode()
        });
        self.root.replica.set_answerer(move |question| clients.answer(question));
    }

    fn report(&self) -> Report {
        let (root, commons) = (&self.root, &self.root.commons);
        let (has_users, applied_ms) = {
            let view = root.view();
            (!view.users.is_empty(), view.log_time_ms)
        };
        Report {
            held_pulls: commons.holds.held(),
            members: commons.presence.vouched_for(),
            takes_clients: root.is_serving() && !commons.draining.is_cancelled(),
            disk_short: root.replica.disk_short(),
            applied_age_ms: root.replica.cluster_time_ms().saturating_sub(applied_ms),
            has_users,
            connections: commons.tenants.connections(),
            group_rates: commons.group_rates.spent(),
            notice: commons.board.notice.lock().clone(),
            digests: self.digests.own(),
        }
    }
}
