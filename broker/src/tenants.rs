//! What each user is using at the moment: its send rate, its connections and its held pulls.
//!
//! Quotas are for the whole cluster. A node knows the rate in the shards whose sends it applies. The rest, and connections, are told
//! by the peers' reports, which may be a second old.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use holdfast_model::{Code, MemberId, Result, UserId};
use holdfast_queue::view::reached::Load;
use parking_lot::Mutex;

use crate::{
    clients::{Activity, Introduction},
    lanes::Lanes,
    meter::{BURST, Meter},
};

/// Up to this far beyond the burst a sender is slowed, by a late ack. Beyond it, it is refused.
const MAX_SLOWING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Tenants(DashMap<UserId, Arc<Tenant>>);

#[derive(Default)]
pub(crate) struct Tenant {
    pub(crate) rate: Meter,
    /// The cost of the sends that this node has let in and not yet applied.
    in_flight_us: AtomicU64,
    connections: AtomicU64,
    connections_elsewhere: AtomicU64,
    held_pulls: AtomicU64,
}

/// Counts towards one of a tenant's figures until it is dropped.
pub(crate) struct Counted {
    tenant: Arc<Tenant>,
    figure: fn(&Tenant) -> &AtomicU64,
    amount: u64,
}

impl Drop for Counted {
    fn drop(&mut self) {
        (self.figure)(&self.tenant).fetch_sub(self.amount, Relaxed);
    }
}

impl Tenant {
    /// Also returns what the figure was before.
    fn count(self: &Arc<Self>, figure: fn(&Self) -> &AtomicU64, amount: u64) -> (Counted, u64) {
        (
            Counted { tenant: Arc::clone(self), figure, amount },
            figure(self).fetch_add(amount, Relaxed),
        )
    }

    /// Lets a send in, with how long its ack should wait. Or else says how long it is until one would be.
    pub(crate) fn admit_send(
        self: &Arc<Self>,
        cost_us: u64,
    ) -> Result<(Counted, Duration), Duration> {
        let (counted, before_us) = self.count(|it| &it.in_flight_us, cost_us);
        let debt = self.rate.debt() + Duration::from_micros(before_us);
        match debt.checked_sub(BURST + MAX_SLOWING) {
            Some(wait) => Err(wait),
            None => Ok((counted, (debt + Duration::from_micros(cost_us)).saturating_sub(BURST))),
        }
    }

    /// A place among the node's held pulls, of which one user gets three quarters at most.
    pub(crate) fn hold(self: &Arc<Self>, capacity: usize) -> Option<Counted> {
        let (counted, before) = self.count(|it| &it.held_pulls, 1);
        (before < share_of_holds(capacity)).then_some(counted)
    }
}

fn share_of_holds(capacity: usize) -> u64 {
    (capacity - capacity / 4) as u64
}

impl Tenants {
    pub(crate) fn of(&self, user: UserId) -> Arc<Tenant> {
        Arc::clone(&self.0.entry(user).or_default())
    }

    pub(crate) fn load(&self, user: UserId, capacity: usize) -> Load {
        self.0.get(&user).map_or_else(Load::default, |it| Load {
            stored_bytes: 0,
            connections: it.connections.load(Relaxed) + it.connections_elsewhere.load(Relaxed),
            holds_its_share: it.held_pulls.load(Relaxed) >= share_of_holds(capacity),
        })
    }

    pub(crate) fn connections(&self) -> Vec<(UserId, u64)> {
        let counts = self.0.iter().map(|tenant| (*tenant.key(), tenant.connections.load(Relaxed)));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    /// Takes in what the peers report, and forgets the users who use nothing.
    pub(crate) fn hear(&self, connections: impl Iterator<Item = (UserId, u64)>) {
        let mut elsewhere = std::collections::HashMap::<_, u64>::new();
        connections.for_each(|(user, count)| *elsewhere.entry(user).or_default() += count);
        self.0.retain(|user, tenant| {
            tenant.connections_elsewhere.store(elsewhere.get(user).copied().unwrap_or(0), Relaxed);
            Arc::strong_count(tenant) > 1
                || !tenant.rate.debt().is_zero()
                || elsewhere.contains_key(user)
        });
        for (user, count) in elsewhere {
            self.of(user).connections_elsewhere.store(count, Relaxed);
        }
    }
}

/// A client's connection. It counts against the quota of each user who uses it, until every clone is dropped.
#[derive(Clone)]
pub struct Connection {
    /// Which of the node's listeners accepted it. Routes name each node's address for the same listener.
    pub listener: usize,
    /// The client's address.
    pub peer: SocketAddr,
    /// Whether the client chose TLS.
    pub tls: bool,
    seats: Arc<Mutex<Vec<(UserId, Counted)>>>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) lanes: Lanes,
}

impl Connection {
    /// One that has just been accepted.
    pub fn new(listener: usize, peer: SocketAddr) -> Self {
        Self {
            listener,
            peer,
            tls: false,
            seats: Arc::default(),
            activity: Arc::new(Activity::new()),
            lanes: Lanes::default(),
        }
    }

    /// Counts a request for the list of clients. The first says what kind of client this is.
    pub fn count_request(&self, introduce: impl FnOnce() -> Introduction) {
        self.activity.notes().count_request(introduce);
    }

    /// Notes the client id that a later request has shown.
    pub fn name(&self, name: &MemberId) {
        self.activity.notes().introduction.iter_mut().for_each(|it| it.name = Some(name.clone()));
    }

    /// Whether the last secret that was shown here for the user was right.
    pub(crate) fn has_seat(&self, user: UserId) -> bool {
        self.seats.lock().iter().any(|(seated, _)| *seated == user)
    }

    pub(crate) fn unseat(&self, user: UserId) {
        self.seats.lock().retain(|(seated, _)| *seated != user);
    }

    /// Counts the connection as the user's, unless it is already, or the user has its `quota` of them.
    pub(crate) fn seat(&self, tenants: &Tenants, user: UserId, quota: u64) -> Result<Arc<Tenant>> {
        let mut seats = self.seats.lock();
        if let Some((_, seat)) = seats.iter().find(|(seated, _)| *seated == user) {
            return Ok(Arc::clone(&seat.tenant));
        }
        let tenant = tenants.of(user);
        let (seat, here) = tenant.count(|it| &it.connections, 1);
        let others = here + tenant.connections_elsewhere.load(Relaxed);
        if quota > 0 && others >= quota {
            let fault =
                format!("the user has {others} other connections, and its quota is {quota}");
            return Err(Code::LimitReached.because(fault));
        }
        seats.push((user, seat));
        Ok(tenant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_sender_is_slowed_after_its_burst_and_refused_after_that() {
        let (tenant, ms) = (Arc::<Tenant>::default(), Duration::from_millis);
        let send = || {
            let (_in_flight, wait) = tenant.admit_send(600_000)?;
            tenant.rate.spend(ms(600));
            Ok(wait)
        };
        assert_eq!(
            [(); 5].map(|()| send()),
            [Ok(ms(0)), Ok(ms(200)), Ok(ms(800)), Ok(ms(1400)), Err(ms(400))]
        );
        tokio::time::advance(ms(9000)).await;
        assert_eq!([(); 2].map(|()| send()), [Ok(ms(0)), Ok(ms(200))]);
    }

    #[test]
    fn connections_count_here_and_elsewhere_until_they_close() {
        let (tenants, user) = (Tenants::default(), UserId::of("shop"));
        let connect = || {
            let connection = Connection::new(0, ([127, 0, 0, 1], 1).into());
            connection.seat(&tenants, user, 2).map(|_| connection)
        };
        tenants.hear([(user, 1)].into_iter());
        let first = connect().unwrap();
        assert!(first.seat(&tenants, user, 2).is_ok() && connect().is_err());
        drop(first);
        assert!(connect().is_ok());
    }
}
