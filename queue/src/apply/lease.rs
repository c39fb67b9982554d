//! Granting leases. Invariants:
//! - A message below a leasing group's offset is finished, skipped by a filter, or has a lease or a blocked row.
//! - An order key has a chain exactly while one of its messages has a lease. The rest wait in the chain, in
//!   order, and cost nothing until that lease ends, or until they join its [convoy](super::convoy).

use std::collections::HashSet;

use holdfast_model::{GroupSettings, LedgerId, Offset, QueueId, Receipt, SubscriptionId, limits};
use holdfast_storage::Read;

use super::{Applied, Apply, steps::Cause};
use crate::{
    command::{Claim, Granted, Lease, Reply},
    tables::{
        Action, Blocked, BlockedRow, Chains, Holder, Leasable, LeaseRow, Leases, LedgerRow,
        Ledgers, Offsets, Subscriptions,
    },
    trace::Trail,
    unacked::Unacked,
};

/// A ledger that is being changed, with its group's settings.
pub(super) struct Ledger {
    pub(super) id: LedgerId,
    pub(super) row: LedgerRow,
    pub(super) settings: GroupSettings,
}

impl Ledger {
    pub(super) fn trail(&self, queue: QueueId) -> Trail {
        Trail::new(self.row.subscription, self.row.topic, queue)
    }
}

/// A receive that is being served.
pub(super) struct Grant<'a> {
    pub(super) request: &'a Lease,
    granted: Vec<Granted>,
    bytes: u64,
}

impl Grant<'_> {
    pub(super) fn room(&self) -> usize {
        if self.bytes < limits::REPLY_BYTES as u64 {
            self.request.max_messages - self.granted.len()
        } else {
            0
        }
    }

    /// Whether it has had this lease before, in a reply that was lost.
    pub(super) fn has_had(&self, lease: &LeaseRow) -> bool {
        lease.holder.is_some_and(|it| it.request.is_some() && it.request == self.request.request)
    }

    pub(super) fn add(&mut self, ledger: LedgerId, number: u64, lease: &LeaseRow) {
        let receipt = Receipt { ledger, lease: number, delivery: lease.deliveries };
        self.granted.push(Granted { message: lease.message, receipt, attempt: lease.attempts });
        self.bytes += lease.message.bytes;
    }
}

impl Apply<'_, '_> {
    /// `None` once its subscription has been sought or deleted.
    pub(super) fn ledger(&mut self, id: LedgerId) -> Applied<Option<Ledger>> {
        let Some(row) = self.txn.get::<Ledgers>(&id)? else { return Ok(None) };
        Ok(Some(Ledger { id, settings: self.group(&row.group)?, row }))
    }

    /// Call it after any change to the ledger's leases: the write is also what wakes the group's receives.
    pub(super) fn save_ledger(&mut self, ledger: &Ledger) {
        self.txn.put::<Ledgers>(&ledger.id, &ledger.row);
    }

    pub(super) fn lease(&mut self, request: &Lease, batches_keys: bool) -> Applied {
        let mut grant = Grant { request, granted: Vec::new(), bytes: 0 };
        if let Some(mut ledger) = self.ledger(request.ledger)?.filter(|it| !it.settings.paused)
            && let Some(subscription) =
                self.txn.get::<Subscriptions>(&(ledger.row.group.clone(), ledger.row.topic))?
        {
            self.note_arrival(&ledger.row.group)?;
            // A lease is listed twice if it is due and was also granted to this request before.
            let mut listed = HashSet::new();
            request
                .again
                .iter()
                .filter(|number| listed.insert(**number))
                .try_for_each(|number| self.lease_again(&mut ledger, *number, &mut grant))?;
            request.claims.iter().try_for_each(|claim| {
                self.lease_new(&mut ledger, subscription.id, claim, &mut grant)
            })?;
            if batches_keys {
                let keys: Vec<_> = grant.granted.iter().filter_map(|it| it.message.key).collect();
                keys.into_iter()
                    .try_for_each(|key| self.bring_along(&mut ledger, key, &mut grant))?;
            }
            self.save_ledger(&ledger);
        }
        Ok(Reply::Leased(grant.granted))
    }

    fn lease_again(
        &mut self,
        ledger: &mut Ledger,
        number: u64,
        grant: &mut Grant<'_>,
    ) -> Applied<()> {
        if grant.room() == 0 {
            return Ok(());
        }
        let lease = self.txn.get::<Leases>(&(ledger.id, number))?;
        let Some(lease) = lease.filter(|it| !it.is_follower) else { return Ok(()) };
        if grant.has_had(&lease) {
            self.deliver(ledger, number, self.repeated_lease(ledger, lease, grant.request), grant);
        } else if lease.visible_ms <= self.now_ms && lease.attempts >= ledger.settings.max_attempts
        {
            self.dead_letter(ledger, number, &lease, Cause::Lapsed)?;
        } else if lease.visible_ms <= self.now_ms {
            if lease.holder.is_some() {
                self.note_lease(ledger, &lease, Action::Lapsed);
            }
            self.deliver(ledger, number, self.delivered(ledger, lease, grant.request), grant);
        }
        Ok(())
    }

    fn lease_new(
        &mut self,
        ledger: &mut Ledger,
        subscription: SubscriptionId,
        claim: &Claim,
        grant: &mut Grant<'_>,
    ) -> Applied<()> {
        if grant.room() == 0 {
            return Ok(());
        }
        let (Claim::Next(queue) | Claim::Picked { queue, .. }) = *claim;
        let stored = self.txn.get::<Offsets>(&(subscription, queue))?.unwrap_or_default();
        let start = stored.offset.max(self.queue(ledger.row.topic, queue)?.min);
        let (candidates, mut next) = self.candidates(ledger, queue, claim, start, grant.room())?;
        let (trail, mut taken) = (ledger.trail(queue), 0);
        for message in candidates {
            if grant.room() == 0 || !self.has_room(ledger) || self.jams(ledger, &message)? {
                next = message.offset;
                break;
            }
            let place = message.offset..message.offset.plus(1);
            match self.line_up(ledger, Unacked { message, is_stray: false }, false)? {
                Some(message) => {
                    let waiting = LeaseRow::waiting(message, 0, self.now_ms);
                    let lease = self.delivered(ledger, waiting, grant.request);
                    let number = self.open_lease(ledger, &lease);
                    grant.add(ledger.id, number, &lease);
                    self.note_range(trail, place, Action::Delivered, 1);
                }
                None => self.note_range(trail, place, Action::Blocked, 0),
            }
            taken += 1;
        }
        if taken < next.since(start) {
            self.note_range(trail, start..next, Action::Passed, 0);
        }
        if next != start {
            self.txn.put::<Offsets>(&(subscription, queue), &stored.moved_to(next));
        }
        Ok(())
    }

    pub(super) fn has_room(&self, ledger: &Ledger) -> bool {
        ledger.row.has_room()
            && self.rules.shared_limits.is_none_or(|shared| self.totals.leases < shared.leases)
    }

    /// Whether the message would have to wait behind its order key when no more may. Its queue stops there.
    fn jams(&self, ledger: &mut Ledger, message: &Leasable) -> Applied<bool> {
        let is_full =
            ledger.row.blocked >= limits::BLOCKED_MESSAGES && self.rules.shared_limits.is_none();
        let Some(key) = message.key.filter(|_| is_full && ledger.settings.fifo) else {
            return Ok(false);
        };
        let jams = self.txn.get::<Chains>(&(ledger.id, key))?.is_some();
        if jams && !ledger.row.jammed.contains(&message.queue) {
            ledger.row.jammed.push(message.queue);
        }
        Ok(jams)
    }

    /// The messages of a claim from `start` on, and where the group stands if it takes them all.
    fn candidates(
        &self,
        ledger: &Ledger,
        queue: QueueId,
        claim: &Claim,
        start: Offset,
        room: usize,
    ) -> Applied<(Vec<Leasable>, Offset)> {
        let (topic, mut candidates) = (ledger.row.topic, Vec::<Leasable>::new());
        match claim {
            Claim::Next(_) if !ledger.settings.fifo => {
                while candidates.len() < room {
                    let more = self.messages(
                        topic,
                        queue,
                        start.plus(candidates.len()),
                        room - candidates.len(),
                    )?;
                    if more.is_empty() {
                        break;
                    }
                    candidates.extend(more);
                }
                let next = start.plus(candidates.len());
                Ok((candidates, next))
            }
            Claim::Picked { from, to, picks, .. } if (*from..*to).contains(&start) => {
                let mut nearby = Vec::<Leasable>::new();
                for (offset, key) in picks.iter().filter(|(offset, _)| *offset >= start) {
                    if nearby.last().is_none_or(|last| last.offset < *offset) {
                        nearby =
                            self.messages(topic, queue, *offset, to.since(*offset).min(256))?;
                    }
                    let message =
                        nearby.first().and_then(|first| nearby.get(offset.since(first.offset)));
                    candidates.extend(message.map(|message| Leasable { key: *key, ..*message }));
                }
                Ok((candidates, *to))
            }
            // The group has become FIFO, or has moved, since the claim was made.
            Claim::Next(_) | Claim::Picked { .. } => Ok((candidates, start)),
        }
    }

    /// Takes a message into the ledger, for a later receive.
    pub(super) fn take(
        &mut self,
        ledger: &mut Ledger,
        unacked: Unacked,
        attempts: u32,
        visible_ms: u64,
    ) -> Applied<()> {
        // Only a replayed letter has an order key here.
        if let Some(message) = self.line_up(ledger, unacked, self.rules.tracks_letters)? {
            let waiting = LeaseRow::waiting(message, attempts, visible_ms);
            self.open_lease(ledger, &LeaseRow { is_stray: unacked.is_stray, ..waiting });
        }
        Ok(())
    }

    /// Pins a message, and returns it for a lease, unless it has to wait behind its order key.
    fn line_up(
        &mut self,
        ledger: &mut Ledger,
        Unacked { message, is_stray }: Unacked,
        is_replay: bool,
    ) -> Applied<Option<Leasable>> {
        let message = Leasable { key: message.key.filter(|_| ledger.settings.fifo), ..message };
        self.txn.pin(message.locator.entry())?;
        if let Some(key) = message.key {
            let chain = self.txn.get::<Chains>(&(ledger.id, key))?;
            self.txn.put::<Chains>(
                &(ledger.id, key),
                &chain.as_ref().map_or(0..0, |chain| chain.start..chain.end + 1),
            );
            if let Some(chain) = chain {
                self.txn.insert::<Blocked>(
                    &(ledger.id, key, chain.end),
                    &BlockedRow { message, is_replay, is_stray },
                );
                ledger.row.blocked += 1;
                return Ok(None);
            }
        }
        Ok(Some(message))
    }

    /// Returns the lease's number.
    pub(super) fn open_lease(&mut self, ledger: &mut Ledger, lease: &LeaseRow) -> u64 {
        let number = ledger.row.next_lease;
        ledger.row.next_lease += 1;
        ledger.row.open += 1;
        self.totals.leases += 1;
        self.txn.insert::<Leases>(&(ledger.id, number), lease);
        number
    }

    pub(super) fn deliver(
        &mut self,
        ledger: &Ledger,
        number: u64,
        lease: LeaseRow,
        grant: &mut Grant<'_>,
    ) {
        self.txn.put::<Leases>(&(ledger.id, number), &lease);
        self.note_lease(ledger, &lease, Action::Delivered);
        grant.add(ledger.id, number, &lease);
    }

    /// What a lease is once `receive` has it.
    pub(super) fn delivered(&self, ledger: &Ledger, lease: LeaseRow, receive: &Lease) -> LeaseRow {
        let Lease { lease_ms, request, renewable, .. } = *receive;
        let least = if self.rules.names_deliveries_by_entry { self.index } else { 0 };
        let (attempts, deliveries) = (lease.attempts + 1, least.max(lease.deliveries + 1));
        let last_attempt = attempts >= ledger.settings.max_attempts;
        let holder = Some(Holder { request, renewable, last_attempt });
        LeaseRow { attempts, deliveries, visible_ms: self.after(lease_ms), holder, ..lease }
    }

    /// The same for a receive that has had it: the attempt and the receipt stay.
    pub(super) fn repeated_lease(
        &self,
        ledger: &Ledger,
        lease: LeaseRow,
        receive: &Lease,
    ) -> LeaseRow {
        let undone = LeaseRow { attempts: lease.attempts - 1, ..lease };
        LeaseRow { deliveries: lease.deliveries, ..self.delivered(ledger, undone, receive) }
    }

    /// Ends a lease, and gives one to the next message of its order key.
    pub(super) fn finish(
        &mut self,
        ledger: &mut Ledger,
        number: u64,
        lease: &LeaseRow,
    ) -> Applied<()> {
        self.txn.delete::<Leases>(&(ledger.id, number));
        self.txn.unpin(lease.message.locator.entry())?;
        ledger.row.open -= 1;
        self.totals.leases -= 1;
        let Some(key) = lease.message.key else { return Ok(()) };
        ledger.row.jammed.clear();
        if !self.leave_convoy((ledger.id, key), number)? {
            match self.unblock(ledger, key)? {
                Some(next) => _ = self.open_lease(ledger, &next),
                None => self.txn.delete::<Chains>(&(ledger.id, key)),
            }
        }
        Ok(())
    }

    /// Takes out the first message that waits behind an order key, as a lease that is yet to be opened.
    pub(super) fn unblock(&mut self, ledger: &mut Ledger, key: u64) -> Applied<Option<LeaseRow>> {
        let chain = self.txn.get::<Chains>(&(ledger.id, key))?.unwrap_or_default();
        let place = (ledger.id, key, chain.start);
        let Some(next) = self.txn.get::<Blocked>(&place)? else { return Ok(None) };
        self.txn.delete::<Blocked>(&place);
        self.txn.put::<Chains>(&(ledger.id, key), &(chain.start + 1..chain.end));
        ledger.row.blocked -= 1;
        ledger.row.jammed.clear();
        let waiting = LeaseRow::waiting(next.message, 0, self.now_ms);
        Ok(Some(LeaseRow { is_stray: next.is_stray, ..waiting }))
    }
}
