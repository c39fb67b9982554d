//! Leased delivery: take messages from any queue of a topic, and be held while there are none.
//!
//! A group's receives on one node take turns. Only the one whose turn it is watches the topic, so a message
//! wakes at most one of them. It runs the filter here, proposes what it found, and apply grants whatever other
//! nodes have not taken meanwhile.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use dashmap::DashMap;
use holdfast_model::{
    Code, Filter, FilterText, GroupName, LedgerId, MemberId, Need, Offset, Position, QueueId,
    Receipt, Result, Settlement, ShardId, Stored, TopicId, TopicName, limits, text_hash,
};
use holdfast_queue::{
    command::{Claim, Command, Consumption, Granted, Lease, expect_reply},
    missing::no_such_group,
    read::Scan,
    tables::Leasable,
    view::View,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, oneshot},
    time::{self, Instant},
};

use super::Local;
use crate::{Start, group_rates::Allowance, hold::HoldKey};

/// A filter that stays in use is noted in the log this often, for `GroupInfo`.
pub(crate) const FILTER_NOTE_MS: u64 = 30_000;
/// How far past blocked keys a FIFO receive looks in one round.
const FIFO_LOOKAHEAD: usize = 256;
/// The queues that a filtered or FIFO receive reads in one round.
const QUEUES_PER_ROUND: usize = 8;
/// The pause after a round that changed nothing, which happens while this node's clock is ahead of the log's.
pub(crate) const FUTILE_PAUSE: Duration = Duration::from_millis(10);
/// A shorter wait leaves no time for this node to catch up by itself.
const SHORT_WAIT: Duration = Duration::from_secs(1);

/// See [`Session::receive`](crate::Session::receive).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReceiveRequest {
    /// Created if it is missing.
    pub group: GroupName,
    /// The topic.
    pub topic: TopicName,
    /// A reply also ends after about 1 MiB.
    pub max_messages: usize,
    /// How long to be held. Cut to 60 s.
    pub wait: Duration,
    /// How long the messages stay hidden from the rest of the group.
    pub lease: Duration,
    /// The group skips the new messages that this does not match. Retries are not filtered.
    pub filter: Filter,
    /// Where a group that is new to the topic starts.
    pub start: Start,
    /// Lease no new messages: for a consumer that pulls those itself.
    pub retries_only: bool,
    /// In a FIFO group, lease several messages of an order key together, in order. Not with `renew_for`.
    pub batch_keys: bool,
    /// Repeated after a failure, returns the leases that the lost reply carried.
    pub request_id: Option<String>,
    /// Has this node renew the leases while this member is in the group, for up to 3 hours.
    pub renew_for: Option<MemberId>,
}

impl ReceiveRequest {
    /// An unfiltered receive with the default size, wait and lease.
    pub fn new(group: GroupName, topic: TopicName) -> Self {
        Self {
            group,
            topic,
            max_messages: limits::DEFAULT_MAX_MESSAGES,
            wait: limits::DEFAULT_WAIT,
            lease: limits::DEFAULT_LEASE,
            filter: Filter::default(),
            start: Start::At(Position::Earliest),
            retries_only: false,
            batch_keys: false,
            request_id: None,
            renew_for: None,
        }
    }
}

/// A leased message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The message.
    pub stored: Stored,
    /// Valid on every node, until the message is delivered again.
    pub receipt: Receipt,
    /// From 1.
    pub attempt: u32,
}

/// The turn of each group's receives on this node. It holds the number of rounds, which rotates the queues.
#[derive(Default)]
pub(crate) struct Receivers(DashMap<(Option<ShardId>, Consumption, bool), Weak<Mutex<usize>>>);

impl Receivers {
    fn turn(&self, shard: Option<ShardId>, request: &ReceiveRequest) -> Arc<Mutex<usize>> {
        let mut slot = self
            .0
            .entry((shard, Consumption::new(&request.group, &request.topic), request.retries_only))
            .or_default();
        slot.upgrade().unwrap_or_else(|| {
            let turn = Arc::new(Mutex::new(rand::random::<u16>().into()));
            *slot = Arc::downgrade(&turn);
            turn
        })
    }

    pub(crate) fn forget_idle(&self) {
        self.0.retain(|_, turn| turn.strong_count() > 0);
    }
}

/// What a receive may expect of a shard.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Prospect {
    /// The leases of its own lost reply.
    Repeat,
    Messages,
    Nothing,
}

/// What one look at the view has to offer.
#[derive(Default, PartialEq)]
struct Offer {
    topic: TopicId,
    ledger: LedgerId,
    fifo: bool,
    priorities: bool,
    again: Vec<u64>,
    /// Whether this request has been here before, and `again` begins with what it got then.
    is_repeat: bool,
    /// The queues that the group is behind in, each with what it has yet to take.
    backlog: Vec<(QueueId, std::ops::Range<Offset>)>,
    /// When there may be more, though nothing in this topic has changed.
    look_again_ms: Option<u64>,
    /// Whether leases that are on the disk alone may be of use.
    needs_load: bool,
    /// Whether some of those may be due, though it is too soon to load them or another caller is doing so.
    may_have_more: bool,
    max_rate: u64,
    /// Why messages that the group is behind by are not in `backlog`.
    withheld: Option<String>,
}

impl Local<'_> {
    pub(crate) async fn receive(
        &self,
        request: &ReceiveRequest,
        wait: Duration,
    ) -> Result<Vec<Delivery>> {
        let max_messages = limits::check_max_messages(request.max_messages)?;
        let lease_ms = limits::check_duration("the lease", request.lease, limits::LEASE)?.max(1);
        let started = Instant::now();
        let deadline = started + wait.min(limits::WAIT);
        if request.wait < SHORT_WAIT {
            self.barrier().await?;
        }
        self.subscribe(request).await?;

        let mut hold = self.commons().holds.hold(&self.tab, request.filter.size());
        hold.count_against(self.sharer());
        let turn = self.desk.receivers.turn(self.shard.id, request);
        let (mut parked, mut round, mut last_tried, mut has_loaded) = (None, None, None, false);
        loop {
            let all_woken = self.commons().holds.next_wake_all();
            let Some(offer) =
                self.confirmed(|view| self.offer(view, request, max_messages)).await?
            else {
                // Only the root makes a group anew.
                if self.shard.id.is_some() {
                    return Err(no_such_group(&request.group));
                }
                self.subscribe(request).await?;
                continue;
            };
            if offer.needs_load && !std::mem::replace(&mut has_loaded, true) {
                Box::pin(self.shard.load_leases(offer.ledger)).await?;
                continue;
            }
            has_loaded = false;
            let has_any = !offer.again.is_empty() || !offer.backlog.is_empty();
            // Once out of time, a receive no longer queues behind others: it takes what it sees, or ends.
            let out_of_time = Instant::now() >= deadline;
            let is_overdue = Instant::now() >= deadline + self.timeout;
            // Nor does a repeat: its leases wake no one, so the turn might not come before its time is up.
            if round.is_none() && !out_of_time && !offer.is_repeat {
                round = turn.try_lock().ok();
                if round.is_none() {
                    // The wait for a busy group's turn is short, and needs no place among the holds.
                    if !has_any {
                        hold.admit()?;
                    }
                    round = tokio::select! {
                        taken = time::timeout_at(deadline, turn.lock()) => taken.ok(),
                        // A revoked right ends this receive, though not the one whose turn it is.
                        () = all_woken => None,
                    };
                }
            } else if out_of_time && !has_any && offer.may_have_more && !is_overdue {
                time::sleep(FUTILE_PAUSE).await;
            } else if out_of_time && (!has_any || is_overdue && last_tried.is_some()) {
                // One that a stall has made overdue still tries once, or it would say "no" to what it sees.
                return offer
                    .withheld
                    .map_or(Ok(Vec::new()), |limit| Err(Code::LimitReached.because(limit)));
            } else if !has_any {
                match parked.take() {
                    None => parked = Some(hold.park(HoldKey::Topic(offer.topic), Offset(0))?),
                    Some(parked) => {
                        parked
                            .woken_or(self.look_again_at(&offer).unwrap_or(deadline).min(deadline))
                            .await
                    }
                }
            } else if last_tried.as_ref() == Some(&offer) {
                if out_of_time {
                    return Ok(Vec::new());
                }
                time::sleep(FUTILE_PAUSE).await;
                last_tried = None;
            } else {
                let allowance = match offer.is_repeat && offer.max_rate > 0 {
                    true => Ok(Allowance::unlimited(max_messages.min(offer.again.len()))),
                    false => self.allowance(Some(&request.group), offer.max_rate, max_messages),
                };
                let allowance = match allowance {
                    Ok(allowance) => allowance,
                    Err(wait) => {
                        let waited = self.wait_for_rate(wait, &mut hold, (started, deadline));
                        match Box::pin(waited).await? {
                            true => continue,
                            false => return Ok(Vec::new()),
                        }
                    }
                };
                let max_messages = allowance.messages;
                let rotation = round
                    .as_deref_mut()
                    .map_or(0, |round| std::mem::replace(round, round.wrapping_add(1)));
                let lease = Lease {
                    ledger: offer.ledger,
                    max_messages,
                    lease_ms,
                    request: request.request_id.as_deref().map(text_hash),
                    renewable: request.renew_for.is_some(),
                    again: offer.again.clone(),
                    claims: Box::pin(self.claims(&offer, &request.filter, max_messages, rotation))
                        .await?,
                };
                if offer.has_enough_for_others(&lease) {
                    round = None;
                }
                let deliveries = Box::pin(self.lease(request, lease)).await?;
                allowance.use_up(deliveries.len());
                if !deliveries.is_empty() {
                    return Ok(deliveries);
                }
                last_tried = Some(offer);
            }
        }
    }

    /// Waits until a receive might get something, and leases nothing. For a topic that other shards have parts of.
    pub(crate) async fn prospect(
        &self,
        request: &ReceiveRequest,
        wait: Duration,
    ) -> Result<Prospect> {
        let deadline = Instant::now() + wait;
        if request.wait < SHORT_WAIT {
            self.barrier().await?;
        }
        self.subscribe(request).await?;
        let (mut hold, mut parked) =
            (self.commons().holds.hold(&self.tab, request.filter.size()), None);
        hold.count_against(self.sharer());
        loop {
            let offer = self.confirmed(|view| self.offer(view, request, 1)).await?;
            let offer = offer.ok_or_else(|| no_such_group(&request.group))?;
            if offer.needs_load || !offer.again.is_empty() || !offer.backlog.is_empty() {
                return Ok(if offer.is_repeat { Prospect::Repeat } else { Prospect::Messages });
            }
            if Instant::now() >= deadline {
                let rest = if offer.may_have_more { Prospect::Messages } else { Prospect::Nothing };
                return offer
                    .withheld
                    .map_or(Ok(rest), |limit| Err(Code::LimitReached.because(limit)));
            }
            match parked.take() {
                None => parked = Some(hold.park(HoldKey::Topic(offer.topic), Offset(0))?),
                Some(parked) => {
                    parked
                        .woken_or(self.look_again_at(&offer).unwrap_or(deadline).min(deadline))
                        .await
                }
            }
        }
    }

    pub(crate) async fn subscribe(&self, request: &ReceiveRequest) -> Result<()> {
        let ReceiveRequest { group, topic, retries_only, .. } = request;
        let filter = (!retries_only)
            .then(|| FilterText::from(&request.filter).abridged(limits::REMARK_BYTES));
        let look = |view: &View| {
            self.permit(Need::CONSUME.on(topic).within(group))?;
            let (topic, now_ms) = (view.topic(topic)?, self.shard.now_ms(view));
            let is_fresh = |(noted, noted_ms): &(FilterText, u64)| {
                Some(noted) == filter.as_ref() && noted_ms + FILTER_NOTE_MS > now_ms
            };
            let is_noted = view
                .subscription(group, topic.id)
                .is_some_and(|known| filter.is_none() || known.filters.iter().any(is_fresh));
            let is_new = !retries_only && self.is_first_contact(view, group, topic.id);
            Ok((topic, is_noted, is_new))
        };
        let (topic, start) = match self.confirmed(look).await? {
            (_, true, false) => return Ok(()),
            (topic, false, false) => (topic, None),
            (_, _, true) => (self.current(look).await?.0, Some(request.start)),
        };
        self.enter(&Consumption::new(group, &request.topic), topic, start, filter).await
    }

    /// `None` if the group has just been deleted.
    fn offer(
        &self,
        view: &View,
        request: &ReceiveRequest,
        max_messages: usize,
    ) -> Result<Option<Offer>> {
        self.permit_holding(Need::CONSUME.on(&request.topic).within(&request.group))?;
        let topic = view.topic(&request.topic)?;
        topic.permission.check_read(&request.topic)?;
        let Some(subscription) = view.subscription(&request.group, topic.id) else {
            return Ok(None);
        };
        let (ledger, now_ms) = (subscription.ledger, self.shard.now_ms(view));
        let repeated =
            request.request_id.iter().flat_map(|id| view.leases.granted_to(ledger, text_hash(id)));
        let mut repeated = repeated.peekable();
        let is_repeat = repeated.peek().is_some();
        // Twice as many as wanted, so that some are left if another node's receive comes first.
        let again: Vec<u64> =
            repeated.chain(view.leases.due(ledger, now_ms)).take(2 * max_messages).collect();
        let Some(row) = view.ledgers.get(&ledger) else { return Ok(None) };
        let queues = if request.retries_only { 0 } else { topic.layout().read_queues };
        let backlog = view.queues_of(topic.id).take_while(|(id, _)| id.0 < queues).filter_map(
            |(id, queue)| {
                let taken = view
                    .offsets
                    .get(&(subscription.id, id))
                    .map_or(queue.min, |row| row.offset.max(queue.min));
                (taken < queue.max).then_some((id, taken..queue.max))
            },
        );
        let (backlog, withheld): (Vec<_>, Vec<_>) =
            backlog.partition(|(queue, _)| row.has_room() && !row.jammed.contains(queue));
        let settings = view.group(&request.group)?;
        if settings.paused {
            return Ok(Some(Offer { topic: topic.id, ledger, ..Offer::default() }));
        }
        Ok(Some(Offer {
            topic: topic.id,
            ledger,
            fifo: settings.fifo,
            priorities: topic.priorities,
            max_rate: settings.max_rate,
            again,
            is_repeat,
            backlog,
            withheld: withheld.first().and_then(|_| row.limit_reached(&request.topic)),
            may_have_more: view.leases.may_lack_due(ledger, now_ms),
            look_again_ms: view.leases.next_visible_ms(ledger),
            needs_load: view.leases.needs_load(
                ledger,
                row.open,
                request.request_id.is_some(),
                now_ms,
            ),
        }))
    }

    fn look_again_at(&self, offer: &Offer) -> Option<Instant> {
        let wait_ms = offer.look_again_ms?.saturating_sub(self.shard.now_ms(&self.shard.view()));
        Some(Instant::now() + Duration::from_millis(wait_ms).min(limits::WAIT))
    }

    async fn claims(
        &self,
        offer: &Offer,
        filter: &Filter,
        max_messages: usize,
        rotation: usize,
    ) -> Result<Vec<Claim>> {
        let backlog = offer.backlog_in_turn(rotation).into_iter();
        if filter.matches_all() && !offer.fifo {
            return Ok(backlog
                .take(2 * max_messages)
                .map(|(queue, _)| Claim::Next(*queue))
                .collect());
        }
        let mut wanted =
            if offer.fifo { max_messages.max(FIFO_LOOKAHEAD) } else { 2 * max_messages };
        let mut claims = Vec::new();
        for (queue, offsets) in backlog.take(QUEUES_PER_ROUND).cloned() {
            let from = offsets.start;
            let scan = Scan {
                topic: offer.topic,
                queue,
                offsets,
                max_messages: wanted,
                filter: filter.clone(),
            };
            let scanned = self.shard.scan(scan, &self.tab).await?;
            let picks: Vec<_> = scanned
                .messages
                .iter()
                .map(|found| (found.offset, found.order_key_hash()))
                .collect();
            wanted -= picks.len();
            claims.push(Claim::Picked { queue, from, to: scanned.next, picks });
            if wanted == 0 {
                break;
            }
        }
        Ok(claims)
    }

    async fn lease(&self, request: &ReceiveRequest, lease: Lease) -> Result<Vec<Delivery>> {
        let is_batched = request.batch_keys && request.renew_for.is_none();
        let command = if is_batched { Command::LeaseKeyBatches } else { Command::Lease };
        let (lease_ms, reply) = (lease.lease_ms, self.submit(self.traced(command(lease))));
        let (hand_over, handed) = oneshot::channel();
        let (session, shard) = (self.session.clone(), Arc::clone(&self.shard));
        let (group, topic) = (request.group.clone(), request.topic.clone());
        // A task of its own, so that what is granted to a caller who has left is released at once. Not so
        // for one with a request id: it may already hold the same leases again, through another node.
        let may_return = request.request_id.is_some();
        tokio::spawn(async move {
            let (local, mut unwanted) = (Local { session: &session, shard }, Vec::new());
            let delivered = async {
                let granted = expect_reply!(reply.await?, Leased);
                local
                    .deliveries(&topic, granted, Duration::from_millis(lease_ms), &mut unwanted)
                    .await
            };
            if let Err(Ok(unsent)) = hand_over.send(delivered.await)
                && !may_return
            {
                unwanted.extend(unsent.iter().map(|delivery| delivery.receipt));
            }
            if !unwanted.is_empty() {
                _ = local.settle(&group, &unwanted, Settlement::Release(Duration::ZERO)).await;
            }
        });
        handed.await.map_err(|_| crate::error::no_leader())?
    }

    /// The leases that there is no room or no right to deliver go to `unread`.
    async fn deliveries(
        &self,
        topic: &TopicName,
        granted: Vec<Granted>,
        lease: Duration,
        unread: &mut Vec<Receipt>,
    ) -> Result<Vec<Delivery>> {
        let leased: Vec<_> = granted.iter().map(|granted| granted.message).collect();
        let read = self.read_leased(&leased, lease).await.and_then(|mut read| {
            let (mut refusal, mut broken_keys) = (None, BTreeSet::new());
            for (stored, Leasable { key, .. }) in read.iter_mut().zip(&leased) {
                stored.take_if(|it| {
                    self.permit_reading(topic, it).map_err(|error| refusal = Some(error)).is_err()
                });
                // None of a key's messages may come without those before it.
                if key.is_some() && (stored.is_none() || broken_keys.contains(key)) {
                    broken_keys.insert(*key);
                    *stored = None;
                }
            }
            refusal.filter(|_| read.iter().all(Option::is_none)).map_or(Ok(read), Err)
        });
        let is_read = |position: usize| read.as_ref().is_ok_and(|read| read[position].is_some());
        let left = granted.iter().enumerate().filter(|(position, _)| !is_read(*position));
        unread.extend(left.map(|(_, granted)| granted.receipt));
        let deliveries = granted.into_iter().zip(read?).filter_map(|(granted, stored)| {
            Some(Delivery { stored: stored?, receipt: granted.receipt, attempt: granted.attempt })
        });
        Ok(deliveries.collect())
    }
}

impl Offer {
    fn backlog_in_turn(&self, rotation: usize) -> Vec<&(QueueId, std::ops::Range<Offset>)> {
        let mut queues: Vec<_> = self.backlog.iter().collect();
        match self.priorities {
            true => queues.reverse(),
            false => queues.rotate_left(rotation % self.backlog.len().max(1)),
        }
        queues
    }

    /// Whether the next receive can propose without waiting to see what this one gets.
    fn has_enough_for_others(&self, lease: &Lease) -> bool {
        let backlog: usize =
            self.backlog.iter().map(|(_, offsets)| offsets.end.since(offsets.start)).sum();
        matches!(lease.claims.first(), Some(Claim::Next(_))) && backlog >= 2 * lease.max_messages
    }
}
