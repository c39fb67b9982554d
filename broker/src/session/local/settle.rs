//! What happens to a message after its delivery: ack, nack, renewal and retry.

use std::{collections::BTreeSet, time::Duration};

use holdfast_model::{
    Code, GroupName, LedgerId, Need, Offset, QueueId, Receipt, Result, Settlement, TopicName,
    limits,
};
use holdfast_queue::{
    command::{Command, Consumption, expect_reply},
    view::View,
};

use super::Local;
use crate::session::{PullRequest, rights::unnamed};

impl Local<'_> {
    pub(crate) async fn settle(
        &self,
        group: &GroupName,
        receipts: &[Receipt],
        settlement: Settlement,
    ) -> Result<Vec<Result<()>>> {
        let mut receipts: Vec<_> = receipts.iter().copied().map(Ok).collect();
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
        let reply = self.submit_and_deliver(self.traced(settle)).await?;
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
        self.permit(Need::CONSUME.within(group))?;
        let mut unknown = BTreeSet::new();
        if self.metadata().users.is_empty() {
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
                    .permit(Need::CONSUME.on(&row.topic).within(group))
                    .map_err(unnamed("receipt"))?,
                None => _ = unknown.insert(id),
            }
        }
        Ok(unknown)
    }

    pub(crate) async fn retry(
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
            self.pull(&PullRequest { max_messages: 1, ..whole }, Duration::ZERO).await?;
        }
        let retry = Command::Retry {
            of: Consumption::new(group, topic),
            queue,
            offset,
            attempts: attempts.max(1),
        };
        let member = self.member_name().or_else(|| self.shard.view().owner(group, topic, queue));
        let retry = self.traced_as(member, None, retry);
        self.authorize(Need::CONSUME.on(topic).within(group)).await?;
        self.submit_and_deliver(retry).await.map(drop)
    }
}
