//! What happens to a message after its delivery: ack, nack, renewal and retry.

use std::time::Duration;

use tokio::time::{self, Instant};

use super::Session;
use crate::{
    GroupName, MemberId, Need, Offset, QueueId, Receipt, Result, Settlement, TopicName,
    command::{Command, Consumption, expect_reply},
    limits,
};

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
        limits::check_size("the number of receipts", receipts.len(), limits::REPLY_MESSAGES)?;
        match settlement {
            Settlement::Nack(Some(delay)) | Settlement::Release(delay) => {
                limits::check_duration("the delay", delay, limits::DELAY)?;
            }
            Settlement::Extend(lease) => {
                _ = limits::check_duration("the lease", lease, limits::LEASE)?
            }
            Settlement::Ack | Settlement::Nack(None) | Settlement::DeadLetter => {}
        }
        let settle = Command::Settle { group: group.clone(), receipts, settlement };
        Ok(expect_reply!(self.write(Need::CONSUME.within(group), settle).await?, Settled))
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
        let retry = Command::Retry {
            of: Consumption::new(group, topic),
            queue,
            offset,
            attempts: attempts.max(1),
        };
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
                let view = self.broker.view();
                receipts.retain(|receipt| view.leases.is_renewable(receipt));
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
                if self.write(Need::CONSUME.within(&group), renew).await.is_ok() {
                    renewed = Instant::now();
                }
            }
            time::sleep(RENEWAL_TICK).await;
        }
    }
}
