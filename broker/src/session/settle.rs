//! What happens to a message after its delivery: ack, nack, renewal and retry.

use std::{collections::BTreeSet, time::Duration};

use holdfast_model::{
    Code, GroupName, LedgerId, MemberId, Need, Offset, QueueId, Receipt, Result, Settlement,
    TopicName, limits,
};
use holdfast_queue::{
    command::{Command, Consumption, expect_reply},
    view::View,
};
use tokio::time::{self, Instant};

use super::{PullRequest, Session, rights::unnamed};

const MAX_RENEWAL: Duration = Duration::from_hours(3);
const RENEWAL_TICK: Duration = Duration::from_secs(1);

impl Session {
    /// Settles leases, and returns a result for each receipt. Safe to repeat: only `Extend` fails on a message
    /// that is already finished.
    pub async fn settle(
        &self,
        group: &GroupName,
        receipts: Vec<Receipt>,
        settlement: Settlement,
    ) -> Result<Vec<Result<()>>> {
        self.settle_some(group, receipts.into_iter().map(Ok), settlement).await
    }

    /// The same, for receipts as clients give them. One that does not parse fails alone.
    pub async fn settle_given(
        &self,
        group: &GroupName,
        receipts: &[impl AsRef<str> + Sync],
        settlement: Settlement,
    ) -> Result<Vec<Result<()>>> {
        self.settle_some(group, receipts.iter().map(parse), settlement).await
    }

    async fn settle_some(
        &self,
        group: &GroupName,
        receipts: impl ExactSizeIterator<Item = Result<Receipt>>,
        settlement: Settlement,
    ) -> Result<Vec<Result<()>>> {
        limits::check_size("the number of receipts", receipts.len(), limits::REPLY_MESSAGES)?;
        let mut receipts: Vec<_> = receipts.collect();
        match settlement {
            Settlement::Nack(Some(delay)) | Settlement::Release(delay) => {
                limits::check_duration("the delay", delay, limits::DELAY)?;
            }
            Settlement::Extend(lease) => {
                _ = limits::check_duration("the lease", lease, limits::LEASE)?
            }
            Settlement::Ack | Settlement::Nack(None) | Settlement::DeadLetter => {}
        }
        let first = self.permit_settling(&self.shard.view(), group, &receipts);
        let unknown = match first {
            Ok(unknown) if unknown.is_empty() => unknown,
            _ => self.current(|view| self.permit_settling(view, group, &receipts)).await?,
        };
        // These stay out of the log: by the time of apply, one could name a ledger that nobody has checked.
        for receipt in receipts
            .iter_mut()
            .filter(|it| it.as_ref().is_ok_and(|it| unknown.contains(&it.ledger)))
        {
            let fault =
                "the receipt is stale: the group was moved or deleted, or the topic deleted";
            *receipt = Err(Code::StaleReceipt.because(fault));
        }
        let known = receipts.iter().flatten().copied().collect();
        let settle = Command::Settle { group: group.clone(), receipts: known, settlement };
        let reply = self.submit(self.traced(settle)).await?;
        let mut settled = expect_reply!(reply, Settled).into_iter();
        Ok(receipts
            .into_iter()
            .map(|it| it.and_then(|_| settled.next().expect("apply answers each receipt")))
            .collect())
    }

    /// Receipts can be guessed, so the caller needs the right to each one's topic too. Returns the ledgers
    /// whose topic this view cannot tell.
    fn permit_settling(
        &self,
        view: &View,
        group: &GroupName,
        receipts: &[Result<Receipt>],
    ) -> Result<BTreeSet<LedgerId>> {
        self.permit(view, Need::CONSUME.within(group))?;
        let mut unknown = BTreeSet::new();
        if view.users.is_empty() {
            return Ok(unknown);
        }
        for id in receipts.iter().flatten().map(|receipt| receipt.ledger).collect::<BTreeSet<_>>() {
            let ledger = view.ledgers.get(&id);
            // Apply refuses the receipts of another group.
            if ledger.is_some_and(|ledger| ledger.group != *group) {
                continue;
            }
            match ledger.and_then(|ledger| view.subscription(group, ledger.topic)) {
                Some(row) => self
                    .permit(view, Need::CONSUME.on(&row.topic).within(group))
                    .map_err(unnamed("receipt"))?,
                None => _ = unknown.insert(id),
            }
        }
        Ok(unknown)
    }

    /// Hands a pulled message that has failed `attempts` times to the group's retries, which come back through
    /// [`receive`](Self::receive). At the group's limit it becomes a dead letter instead.
    pub async fn retry(
        &self,
        group: &GroupName,
        topic: &TopicName,
        queue: QueueId,
        offset: Offset,
        attempts: u32,
    ) -> Result<()> {
        if topic.owner().is_some() {
            // It may be another user's, and would end among the caller's own dead letters.
            let whole = PullRequest::new(topic.clone(), queue, offset);
            self.pull(PullRequest { max_messages: 1, wait: Duration::ZERO, ..whole }).await?;
        }
        let retry = Command::Retry {
            of: Consumption::new(group, topic),
            queue,
            offset,
            attempts: attempts.max(1),
        };
        let member = self.member_name().or_else(|| self.shard.view().owner(group, topic, queue));
        let retry = self.traced_as(member, None, retry);
        self.write(Need::CONSUME.on(topic).within(group), retry).await.map(drop)
    }

    /// Renews leases until they are settled, and releases them when their member leaves. It runs on the node
    /// that handed them out, so that leases whose reply died with that node lapse.
    pub(super) async fn keep_renewing(
        self,
        group: GroupName,
        member: MemberId,
        mut receipts: Vec<Receipt>,
        lease_ms: u64,
    ) {
        let (started, interval) = (Instant::now(), Duration::from_millis(lease_ms / 3));
        let (mut renewed, mut was_member) = (started, false);
        while started.elapsed() < MAX_RENEWAL {
            let is_member = {
                let view = self.shard.view();
                receipts.retain(|receipt| view.leases.may_be_renewable(receipt));
                view.member(&group, &member).is_some()
            };
            if receipts.is_empty() {
                return;
            }
            if was_member && !is_member {
                _ = self.settle(&group, receipts, Settlement::Release(Duration::ZERO)).await;
                return;
            }
            was_member = is_member;
            if is_member && renewed.elapsed() >= interval {
                let renew = Command::Renew { receipts: receipts.clone(), lease_ms };
                if let Ok(reply) = self.write(Need::CONSUME.within(&group), renew).await {
                    (receipts, renewed) = (expect_reply!(reply, Renewed), Instant::now());
                }
            }
            time::sleep(RENEWAL_TICK).await;
        }
    }
}

fn parse(receipt: &impl AsRef<str>) -> Result<Receipt> {
    receipt.as_ref().parse()
}
