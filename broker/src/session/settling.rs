//! What happens to a message after its delivery: ack, nack, renewal, retry, and what is done with dead letters.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use holdfast_model::{
    Code, GroupName, MemberId, Need, Offset, QueueId, Receipt, Result, Settlement, TopicName,
    limits,
};
use holdfast_queue::command::{Command, expect_reply};
use tokio::time::{self, Instant};

use super::{
    DeadLetter, LettersTaken, Session,
    route::{Home, Scope},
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
        let (receipts, mut by_home) =
            (Vec::from_iter(receipts), BTreeMap::<Home, (Vec<_>, Vec<_>)>::new());
        let homes = self.homes_named(receipts.iter().flatten().map(|it| it.shard())).await?;
        for (position, receipt) in receipts.iter().enumerate() {
            let Ok(receipt) = receipt else { continue };
            let home = homes[&receipt.shard()];
            by_home.entry(home).or_default().extend([(position, *receipt)]);
        }
        // Rights and arguments are checked even so.
        if by_home.is_empty() {
            by_home.insert(None, Default::default());
        }
        let calls = by_home.iter().map(|(home, (_, receipts))| {
            self.at_home(*home, Scope::any(), move |at| at.settle(group, receipts, settlement))
        });
        let answers = join_all(Vec::from_iter(calls)).await;
        // A shard that is out of reach fails its own receipts alone.
        let errors = answers.iter().filter_map(|answer| answer.as_ref().err());
        if let Some(error) = errors.min_by_key(|error| error.code != Code::OutcomeUnknown)
            && answers.iter().all(Result::is_err)
        {
            return Err(error.clone());
        }
        let mut results: Vec<_> = receipts.into_iter().map(|it| it.map(drop)).collect();
        for ((positions, _), answer) in by_home.into_values().zip(answers) {
            let settled = answer.unwrap_or_else(|error| vec![Err(error); positions.len()]);
            positions
                .into_iter()
                .zip(settled)
                .for_each(|(position, result)| results[position] = result);
        }
        Ok(results)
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
        let scope = Scope::using(Need::CONSUME.on(topic).within(group));
        self.in_queue(scope, queue, |at| at.retry(group, topic, queue, offset, attempts)).await
    }

    /// Renews one receive's leases until they are settled, and releases them when their member leaves. It runs on the node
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
        let home = receipts.first().and_then(|receipt| self.root().view().home(receipt.shard()));
        while started.elapsed() < MAX_RENEWAL {
            let here = home.map_or_else(|| Some(self.root().clone()), |id| self.shards.get(id));
            if let Some(shard) = here {
                // The leases may have come from another node, which this one is behind.
                let view = shard.view();
                receipts
                    .retain(|it| it.delivery > view.log_index || view.leases.may_be_renewable(it));
            }
            let is_member = self.root().view().member(&group, &member).is_some();
            if receipts.is_empty() {
                return;
            }
            if was_member && !is_member {
                _ = self.settle(&group, receipts, Settlement::Release(Duration::ZERO)).await;
                return;
            }
            was_member = is_member;
            if is_member
                && renewed.elapsed() >= interval
                && self.authorize(Need::CONSUME.within(&group)).await.is_ok()
            {
                let renew = Command::Renew { receipts: receipts.clone(), lease_ms };
                if let Ok(reply) = self.run_on(home, Scope::any(), &renew).await {
                    (receipts, renewed) = (expect_reply!(reply, Renewed), Instant::now());
                }
            }
            time::sleep(RENEWAL_TICK).await;
        }
    }

    /// The dead letters that have not been replayed, from offset `from` of the dead-letter topic on. Only those of
    /// topics that the caller may consume.
    pub async fn dead_letters(
        &self,
        group: &GroupName,
        from: Offset,
        max_messages: usize,
    ) -> Result<Vec<DeadLetter>> {
        let topic = self.letters_of(group).await?;
        self.in_queue(Scope::of(&topic), QueueId(0), |at| {
            at.dead_letters(group, from, max_messages)
        })
        .await
    }

    /// Delivers dead letters again, to this group alone and with their attempts reset: those at the `chosen` offsets
    /// that are still waiting, or else the oldest. It stops at a letter of a topic that the caller may not administer,
    /// and where a reply would end.
    pub async fn replay_dead_letters(
        &self,
        group: &GroupName,
        chosen: Option<&[Offset]>,
        max_messages: usize,
    ) -> Result<LettersTaken> {
        let (topic, chosen) = (self.letters_of(group).await?, chosen.map(<[_]>::to_vec));
        self.in_queue(Scope::of(&topic).within(group), QueueId(0), |at| {
            at.replay_dead_letters(group, chosen.clone(), max_messages)
        })
        .await
    }

    /// Gives up the dead letters before offset `until` of the dead-letter topic, and those at the `chosen` offsets.
    /// Safe to repeat.
    pub async fn drop_dead_letters(
        &self,
        group: &GroupName,
        (until, chosen): (Offset, &[Offset]),
        dry_run: bool,
    ) -> Result<LettersTaken> {
        let (topic, chosen) = (self.letters_of(group).await?, chosen.to_vec());
        self.in_queue(Scope::of(&topic).within(group), QueueId(0), |at| {
            at.drop_dead_letters(group, until, &chosen, dry_run)
        })
        .await
    }

    /// The topic of a group's dead letters. It is no error that it is missing, so this node must not merely be behind.
    async fn letters_of(&self, group: &GroupName) -> Result<TopicName> {
        let topic = group.dead_letter_topic();
        let may_be_listed = {
            let view = self.root().view();
            view.is_sharded() && view.settings(&topic).is_err()
        };
        if may_be_listed {
            self.barrier().await?;
        }
        Ok(topic)
    }

    /// Makes sure that a topic exists, and that its shards have the group, before they are given leases for it.
    pub(super) async fn ready_for_leases(
        &self,
        group: &GroupName,
        topic: &TopicName,
        is_use: bool,
    ) -> Result<()> {
        let (is_listed, must_enrol) = self
            .confirmed(|view| {
                view.settings(topic)?;
                // Leases that cross to a group which has been deleted are dropped.
                let is_gone = view.is_sharded() && view.group(group).is_err();
                Ok((
                    view.catalog.contains_key(topic),
                    is_gone || view.must_enrol(group, topic, is_use),
                ))
            })
            .await?;
        if must_enrol {
            self.submit(Command::Enrol {
                of: holdfast_queue::command::Consumption::new(group, topic),
                is_use,
            })
            .await?;
        }
        if is_listed {
            self.on_all(&self.homes(topic), Scope::of(topic).within(group), |at| at.adopt())
                .await?;
        }
        Ok(())
    }
}

fn parse(receipt: &impl AsRef<str>) -> Result<Receipt> {
    receipt.as_ref().parse()
}
