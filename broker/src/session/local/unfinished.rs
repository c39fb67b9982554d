//! What a group has not finished: how old that is, what is in the way, and its leases one by one.

use std::{fmt, str::FromStr, time::Duration};

use dashmap::DashMap;
use holdfast_model::{
    Code, Error, GroupName, LedgerId, Locator, Member, Message, Need, Offset, RecallHandle, Result,
    ShardId, Stored, SubscriptionId, TopicId, TopicName, limits, quoted,
};
use holdfast_queue::{
    command::Whereabouts,
    read::runs_from,
    source::Client,
    tables::{Leasable, LeaseRow, Leases, Locks, Retries, RetryRow},
    trace::{Facts, Standing, Trail},
    unacked::{Survey, waiting_behind},
};
use holdfast_storage::{Read, Store};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Local;
use crate::session::{GroupTopic, Oldest, Page, local::groups::GroupPart};

type StoreResult<T> = holdfast_storage::Result<T>;

/// A survey of more leases than this is used again, for a time that keeps surveys to about a hundredth of a core.
const SURVEY_LEASES: u32 = 1000;
const REUSE_FOR_EACH_LEASE: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Surveys(DashMap<LedgerId, (Instant, Survey)>);

impl Surveys {
    fn of(&self, store: &Store, ledger: LedgerId) -> StoreResult<Survey> {
        if let Some(known) = self.0.get(&ledger).filter(|known| known.0 > Instant::now()) {
            return Ok(known.1.clone());
        }
        let survey = Survey::of(&store.read(), ledger)?;
        if survey.leases > SURVEY_LEASES {
            let until = Instant::now() + REUSE_FOR_EACH_LEASE * survey.leases;
            self.0.insert(ledger, (until, survey.clone()));
        }
        Ok(survey)
    }

    pub(crate) fn forget_old(&self) {
        self.0.retain(|_, (until, _)| *until > Instant::now());
    }

    /// Completes a topic's lags, and returns its oldest unfinished message.
    pub(crate) fn measure(
        &self,
        store: &Store,
        topic: &mut GroupTopic,
        now_ms: u64,
    ) -> StoreResult<Option<(Leasable, Kept)>> {
        let survey = topic.ledger.map(|ledger| self.of(store, ledger)).transpose()?;
        let Survey { oldest, blocked, .. } = survey.unwrap_or_default();
        let mut candidates = Vec::from_iter(oldest.map(|it| (it.message, Kept::Leased(it))));
        if let Some(subscription) = topic.subscription.filter(|_| topic.has_copies) {
            candidates.extend(oldest_retry(store, subscription)?);
        }
        for queue in &mut topic.queues {
            let next = Offset(queue.max_offset.0 - queue.lag);
            if queue.lag > 0
                && topic.knows_progress
                && let Some((end, run)) =
                    runs_from(&store.read(), topic.id, queue.queue, next, 1)?.pop()
            {
                let next = run.leasables(queue.queue, end, next).next();
                candidates.extend(next.map(|it| (it, Kept::InQueue)));
            }
            queue.lag += blocked.get(&queue.queue).copied().unwrap_or(0);
        }
        let oldest = candidates.into_iter().min_by_key(|(it, _)| (it.stored_ms, it.locator));
        topic.lag_ms = oldest.map_or(0, |(it, _)| now_ms.saturating_sub(it.stored_ms));
        Ok(oldest)
    }
}

/// Where an unfinished message is.
#[derive(Clone, Copy)]
pub(crate) enum Kept {
    InQueue,
    Leased(LeaseRow),
    Copied(RetryRow),
}

/// With the locator of its copy, which is sure to be there.
fn oldest_retry(store: &Store, of: SubscriptionId) -> StoreResult<Option<(Leasable, Kept)>> {
    let first = store.read().scan_prefix::<Retries>(&of, 1)?.pop();
    Ok(first.map(|((_, stored_ms, locator), retry @ RetryRow { queue, offset, .. })| {
        (Leasable { locator, queue, offset, stored_ms, bytes: 0, key: None }, Kept::Copied(retry))
    }))
}

/// A message that a group has taken and not finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenLease {
    /// The topic that the group took it from.
    pub topic: TopicName,
    /// The message.
    pub stored: Stored,
    /// Who has it, and until when.
    pub standing: Standing,
    /// The messages that wait behind its order key.
    pub behind: u64,
}

/// A place among a group's leases.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LeaseCursor(LedgerId, u64);

impl LeaseCursor {
    pub(crate) fn shard(self) -> ShardId {
        ShardId::of_index(self.0.0)
    }

    pub(crate) fn before(shard: ShardId) -> Self {
        Self(LedgerId(shard.first_index()), 0)
    }
}

impl fmt::Display for LeaseCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0.0, self.1)
    }
}

impl FromStr for LeaseCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let cursor = text.split_once('.').and_then(|(ledger, number)| {
            Some(Self(LedgerId(ledger.parse().ok()?), number.parse().ok()?))
        });
        cursor.ok_or_else(|| {
            Code::InvalidArgument.because(format_args!("{} is not a page's `next`", quoted(text)))
        })
    }
}

impl Local<'_> {
    pub(crate) async fn measured(&self, mut groups: Vec<GroupPart>) -> Result<Vec<GroupPart>> {
        let (desk, now_ms) = (self.desk.clone(), self.shard.now_ms(&self.shard.view()));
        let measure = move |store: &Store| {
            for topic in groups.iter_mut().flat_map(|group| &mut group.topics) {
                desk.surveys.measure(store, topic, now_ms)?;
            }
            Ok(groups)
        };
        self.shard.on_disk(measure).await
    }

    /// Measured, and with each topic's oldest unfinished message.
    pub(crate) async fn diagnosed(&self, mut info: GroupPart) -> Result<GroupPart> {
        let members: Vec<_> = self.metadata().members_of(&info.group).cloned().collect();
        let (desk, now_ms) = (self.desk.clone(), self.shard.now_ms(&self.shard.view()));
        let diagnose = move |store: &Store| {
            for topic in &mut info.topics {
                let Some((message, kept)) = desk.surveys.measure(store, topic, now_ms)? else {
                    continue;
                };
                let of = topic.subscription.unwrap_or_default();
                let (standing, behind) = match kept {
                    Kept::InQueue => of_next(store, &members, topic, message, now_ms)?,
                    Kept::Leased(lease) => {
                        let ledger = topic.ledger.unwrap_or_default();
                        of_lease(store, (of, topic.id, ledger), lease, now_ms)?
                    }
                    Kept::Copied(retry) => of_copy(store, of, retry, message.locator, now_ms)?,
                };
                let Leasable { queue, offset, stored_ms: stored_at_ms, locator, .. } = message;
                let id = String::new();
                topic.oldest =
                    Some(Oldest { id, queue, offset, stored_at_ms, standing, behind, locator });
            }
            Ok(info)
        };
        let mut info = self.shard.on_disk(diagnose).await?;
        for GroupTopic { topic, oldest, .. } in &mut info.topics {
            if let Some(oldest) = oldest
                && let Some((sent_to, message)) = self.shard.read_message(oldest.locator).await?
            {
                let origin = message.retry_topic().filter(|_| sent_to.owner().is_some());
                if self.may_read_copy(topic, &origin.unwrap_or(sent_to)) {
                    oldest.id = message.id;
                }
            }
        }
        Ok(info)
    }

    pub(crate) async fn leases(
        &self,
        group: &GroupName,
        only: Option<TopicName>,
        after: Option<LeaseCursor>,
        max_messages: usize,
    ) -> Result<Page<OpenLease, LeaseCursor>> {
        let max_messages = limits::check_max_messages(max_messages)?.min(limits::PAGE_MESSAGES);
        let only = only.as_ref();
        let mut ledgers = self
            .current(|view| {
                self.permit(Need { topic: only, ..Need::CONSUME.within(group) })?;
                self.metadata().group(group)?;
                only.map(|topic| view.topic(topic)).transpose()?;
                let may_see = |topic| self.has_right(Need::CONSUME.on(topic).within(group));
                let shown = view.subscriptions_of(group).filter(|it| {
                    only.is_none_or(|only| *only == it.topic) && may_see(&it.topic).is_ok()
                });
                let open = shown.filter_map(|it| {
                    let ledger = view.ledgers.get(&it.ledger).filter(|ledger| ledger.open > 0)?;
                    Some((it.ledger, (it.id, ledger.topic), it.topic.clone()))
                });
                Ok(open.collect::<Vec<_>>())
            })
            .await?;
        let from = after.map_or_else(Default::default, |it| (it.0, it.1.saturating_add(1)));
        ledgers.retain(|(ledger, ..)| *ledger >= from.0);
        ledgers.sort_by_key(|(ledger, ..)| *ledger);
        let (mut items, mut bytes, mut last) = (Vec::new(), 0, after);
        for (ledger, (of, id), topic) in ledgers {
            let now_ms = self.shard.now_ms(&self.shard.view());
            let wanted = max_messages - items.len() + 1;
            let read = move |store: &Store| {
                let keys = from.max((ledger, 0))..=(ledger, u64::MAX);
                let rows = store.read().scan::<Leases>(keys, wanted)?;
                let with_standing = |((_, number), lease)| {
                    Ok((number, lease, of_lease(store, (of, id, ledger), lease, now_ms)?))
                };
                rows.into_iter().map(with_standing).collect::<StoreResult<Vec<_>>>()
            };
            let rows = self.shard.on_disk(read).await?;
            let may_have_more = rows.len() == wanted;
            for (number, lease, (standing, behind)) in rows {
                let Leasable { locator, queue, offset, stored_ms: stored_at_ms, .. } =
                    lease.message;
                let stored = self.shard.read_message(locator).await?.map(|(sent_to, message)| {
                    Stored { message, sent_to, queue, offset, stored_at_ms, locator, checks: 0 }
                });
                if let Some(stored) = stored.filter(|it| self.permit_reading(&topic, it).is_ok()) {
                    if items.len() == max_messages || !self.make_room(&mut bytes, &stored).await? {
                        return Ok(Page { items, next: last });
                    }
                    items.push(OpenLease { topic: topic.clone(), stored, standing, behind });
                }
                last = Some(LeaseCursor(ledger, number));
            }
            if may_have_more {
                return Ok(Page { items, next: last });
            }
        }
        Ok(Page { items, next: None })
    }
}

/// Where a lease stands, and how many messages wait behind it.
fn of_lease(
    store: &Store,
    (subscription, topic, ledger): (SubscriptionId, TopicId, LedgerId),
    lease: LeaseRow,
    now_ms: u64,
) -> StoreResult<(Standing, u64)> {
    let (state, Leasable { queue, offset, .. }) = (store.read(), lease.message);
    let mut facts = Facts { lease: Some(lease), ..Facts::default() };
    if !lease.is_stray {
        facts.steps = Trail::new(subscription, topic, queue).steps(&state, offset)?;
    }
    Ok((facts.standing(&Message::default(), &[], now_ms), waiting_behind(&state, ledger, &lease)?))
}

/// The same for a classic consumer's retry, which holds nothing up.
fn of_copy(
    store: &Store,
    subscription: SubscriptionId,
    RetryRow { topic, queue, offset, attempts, due_ms }: RetryRow,
    locator: Locator,
    now_ms: u64,
) -> StoreResult<(Standing, u64)> {
    let facts = Facts {
        steps: Trail::new(subscription, topic, queue).steps(&store.read(), offset)?,
        whereabouts: Some(Whereabouts::Copy(RecallHandle { due_ms, locator }, attempts)),
        ..Facts::default()
    };
    Ok((Standing { attempts, ..facts.standing(&Message::default(), &[], now_ms) }, 0))
}

/// The same for the next message of a queue. It is the concern of whoever has that queue, if that is known.
fn of_next(
    store: &Store,
    members: &[Member],
    topic: &GroupTopic,
    Leasable { queue, offset, .. }: Leasable,
    now_ms: u64,
) -> StoreResult<(Standing, u64)> {
    let (state, progress) = (store.read(), topic.queues.iter().find(|it| it.queue == queue));
    let progress = progress.expect("the message was found in one of these");
    let subscription = topic.subscription.unwrap_or_default();
    let lock = state.get::<Locks>(&(subscription, queue))?;
    let before = Offset(offset.0.saturating_sub(1));
    let last = Trail::new(subscription, topic.id, queue).steps(&state, before)?.pop();
    let holder = (progress.owner.clone())
        .or(lock.filter(|lock| lock.until_ms > now_ms).map(|lock| lock.holder))
        .or(last.and_then(|step| step.client?.member));
    let holder = members.iter().find(|member| Some(&member.id) == holder.as_ref());
    let client = holder.and_then(|member| {
        Some(Client { address: member.address.parse().ok()?, member: Some(member.id.clone()) })
    });
    let behind = progress.max_offset.since(offset.plus(1)) as u64;
    Ok((Standing { client, ..Standing::default() }, behind))
}
