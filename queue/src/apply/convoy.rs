//! Several messages of one order key in one reply. The first has the key's lease, and the others *follow* it.
//!
//! A follower is settled like any lease, but never falls due: it is delivered only behind all that is unfinished
//! before it, in the same reply. When the first lease ends, the next takes its place.

use holdfast_model::{LedgerId, limits};
use holdfast_storage::{Error, Read};

use super::{
    Applied, Apply,
    lease::{Grant, Ledger},
};
use crate::tables::{Action, Convoys, LeaseRow, Leases};

impl Apply<'_, '_> {
    /// Adds what comes after an order key's first lease, which `grant` has.
    pub(super) fn bring_along(
        &mut self,
        ledger: &mut Ledger,
        key: u64,
        grant: &mut Grant<'_>,
    ) -> Applied<()> {
        let mut convoy = self.txn.get::<Convoys>(&(ledger.id, key))?.unwrap_or_default();
        for number in &convoy {
            if grant.room() == 0 {
                return Ok(());
            }
            let lease = self.follower(ledger.id, *number)?;
            let lease = match grant.has_had(&lease) {
                true => self.repeated_lease(ledger, lease, grant.request),
                false => self.delivered(ledger, spared(ledger, lease), grant.request),
            };
            self.deliver(ledger, *number, lease, grant);
        }
        let known = convoy.len();
        while grant.room() > 0
            && convoy.len() + 1 < limits::KEY_BATCH
            && self.has_room(ledger)
            && let Some(next) = self.unblock(ledger, key)?
        {
            let lease =
                self.delivered(ledger, LeaseRow { is_follower: true, ..next }, grant.request);
            let number = self.open_lease(ledger, &lease);
            self.note_lease(ledger, &lease, Action::Delivered);
            grant.add(ledger.id, number, &lease);
            convoy.push(number);
        }
        if convoy.len() > known {
            self.txn.put::<Convoys>(&(ledger.id, key), &convoy);
        }
        Ok(())
    }

    /// Notes that a lease has ended. Returns whether its order key has another.
    pub(super) fn leave_convoy(&mut self, key: (LedgerId, u64), ended: u64) -> Applied<bool> {
        let Some(mut convoy) = self.txn.get::<Convoys>(&key)? else { return Ok(false) };
        match convoy.iter().position(|number| *number == ended) {
            Some(place) => _ = convoy.remove(place),
            None => {
                let first = convoy.remove(0);
                let lease = LeaseRow { is_follower: false, ..self.follower(key.0, first)? };
                self.txn.put::<Leases>(&(key.0, first), &lease);
            }
        }
        match convoy.is_empty() {
            true => self.txn.delete::<Convoys>(&key),
            false => self.txn.put::<Convoys>(&key, &convoy),
        }
        Ok(true)
    }

    fn follower(&self, ledger: LedgerId, number: u64) -> Applied<LeaseRow> {
        let lease = self.txn.get::<Leases>(&(ledger, number))?;
        Ok(lease.ok_or_else(|| Error::Bug("a convoy names a lease that has ended".into()))?)
    }
}

/// Keeps a follower's last attempt for when it is first: so far, the fault may be that of the one before it.
fn spared(ledger: &Ledger, lease: LeaseRow) -> LeaseRow {
    let most = ledger.settings.max_attempts.saturating_sub(2);
    LeaseRow { attempts: lease.attempts.min(most), ..lease }
}
