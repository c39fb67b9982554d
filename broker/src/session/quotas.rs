//! Holds a user's sends, and a group's deliveries, to their quotas.

use std::time::Duration;

use holdfast_model::{Code, GroupName, Quota, Result, UserId};
use holdfast_queue::{command::Toll, view::View};
use tokio::time::{self, Instant};

use super::Session;
use crate::{group_rates::Allowance, hold::Hold, meter::BURST, shard::Shard, tenants::Counted};

/// A refusal comes this late, or a client that sends again at once would cost more than one that is served.
pub(super) const REFUSAL_DELAY: Duration = Duration::from_millis(100);

/// The caller's quota, and what it has stored in one shard, as one look at the view found them.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    quota: Quota,
    stored_bytes: u64,
}

/// Leave to send.
#[derive(Default)]
pub(super) struct Pass {
    pub(super) toll: Toll,
    /// Until the send is applied, from when every node counts it.
    pub(super) in_flight: Option<Counted>,
    pub(super) ack_at: Option<Instant>,
}

impl Session {
    pub(super) fn standing(&self, metadata: &View, shard: &View) -> Standing {
        let user = self.seat().and_then(|seat| metadata.users.get_key_value(&seat.name));
        let limited = user.filter(|(_, user)| user.quota != Quota::default());
        limited.map_or_else(Standing::default, |(name, user)| Standing {
            quota: user.quota,
            stored_bytes: shard.usage(UserId::of(name.as_str())).stored_bytes,
        })
    }

    pub(super) fn admit_send(
        &self,
        (shard, standing): (&Shard, Standing),
        messages: usize,
        bytes: u64,
    ) -> Result<Pass> {
        let Some(seat) = self.seat() else { return Ok(Pass::default()) };
        let (Standing { quota, stored_bytes }, metrics, user) =
            (standing, &self.commons().metrics, &seat.name);
        let elsewhere = match quota.stored_bytes {
            0 => 0,
            _ => self.shards.stored_elsewhere(UserId::of(user.as_str()), shard),
        };
        Quota::check_stored_bytes(stored_bytes + elsewhere, bytes, quota.stored_bytes)
            .inspect_err(|_| metrics.count_refusal("stored_bytes"))?;
        let cost_us = quota.cost_us(messages, bytes);
        let toll =
            Toll { cost_us, most_stored_bytes: quota.stored_bytes.saturating_sub(elsewhere) };
        if cost_us == 0 {
            return Ok(Pass { toll, ..Pass::default() });
        }
        let (in_flight, wait) = seat.tenant.admit_send(cost_us).map_err(|wait| {
            metrics.count_refusal("rate");
            let wait_ms = wait.as_millis().max(1);
            Code::RateLimited.because(format_args!(
                "user {user} is over its send rate; try again in {wait_ms} ms"
            ))
        })?;
        metrics.slowed_sends.inc_by((!wait.is_zero()).into());
        // A client that gave up waiting would send the message again.
        let ack_at =
            (!wait.is_zero()).then(|| Instant::now() + wait.min(2 * BURST).min(self.timeout / 2));
        Ok(Pass { toll, in_flight: Some(in_flight), ack_at })
    }

    /// Leave to deliver up to `wanted` messages of a group with this `max_rate`, or how long to wait for some.
    pub(super) fn allowance(
        &self,
        group: Option<&GroupName>,
        max_rate: u64,
        wanted: usize,
    ) -> Result<Allowance, Duration> {
        match group.filter(|_| max_rate > 0) {
            Some(group) => self.commons().group_rates.take(group, max_rate, wanted),
            None => Ok(Allowance::unlimited(wanted)),
        }
    }

    /// Sits out a `wait` for a group's rate, after which the caller must look at the view again. False if its
    /// time is up. One who would not wait is slowed too, lest it think that nothing is left.
    pub(super) async fn wait_for_rate(
        &self,
        wait: Duration,
        hold: &mut Hold<'_>,
        (started, deadline): (Instant, Instant),
    ) -> Result<bool> {
        let deadline = deadline.max(started + BURST);
        if Instant::now() >= deadline {
            return Ok(false);
        }
        hold.admit()?;
        self.commons().metrics.slowed_deliveries.inc();
        // Uneven, so that no queue's pull always comes second.
        let wait = wait.min(BURST).mul_f64(1.0 + rand::random::<f64>() / 4.0);
        time::sleep_until(deadline.min(Instant::now() + wait)).await;
        Ok(true)
    }
}
