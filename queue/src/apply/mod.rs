//! Turns committed commands into rows, identically on every replica.
//!
//! Apply knows only the tables, the command and the entry's log time. A command that cannot be carried out
//! is *refused*, which every replica does alike and which is a reply; each command checks before it writes, so
//! a refusal changes nothing, except that it may have created its group, or the group's subscription.
//! A storage error stops the node.

mod adopt;
mod audit;
mod catalog;
mod contact;
mod convoy;
mod copy;
mod crossing;
mod dead_letter;
mod follow;
mod govern;
mod grave;
mod group;
mod held;
mod history;
mod lease;
mod member;
mod mirror;
mod narrowing;
mod pending;
mod purge;
mod queue;
mod repeats;
mod seek;
mod send;
mod settle;
mod sharing;
mod skip;
mod steps;
#[cfg(test)]
mod tests;
mod topic;
mod trim;
mod upgrade;
mod usage;
mod user;

use std::collections::BTreeMap;

use bytes::Bytes;
use holdfast_model::{Code, Error, Locator, ShardId, TopicName, UserId};
use holdfast_storage::{Read, Txn};

pub use self::group::FIRST_CONTACT_MS;
pub use self::history::{begin_history, founded_shards, seat_alone};
use self::{queue::Appends, steps::Notes};
use crate::{
    command::{Command, Failure, Payer, Reply, Trim, TrimTopics},
    entry::Entry,
    format1,
    rules::{FORMAT, Rules},
    run_clock::RunClock,
    sightings::Sightings,
    tables::{Clock, NO_TOPIC, Totals, TotalsRow, UsageRow},
};

/// Applies a log's entries, one after the other. Start a new one after a snapshot has replaced the state.
pub struct StateMachine {
    /// No timer has a lower key. It changes no result: it spares a scan the tombstones of the timers that
    /// have fired within the millisecond at which the totals point.
    timer_floor: (u64, Locator),
    sightings: Sightings,
}

/// An entry's place in the log.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub index: u64,
    pub time_ms: u64,
    /// The time of the entry before it; 0 for the first.
    pub previous_time_ms: u64,
}

/// What came of an entry, besides rows.
pub struct Effects {
    /// One for each command.
    pub replies: Vec<holdfast_model::Result<Reply>>,
    pub dead_letters: u64,
    pub relayed: Vec<Bytes>,
}

impl StateMachine {
    /// It may use about `memory` bytes to spare itself reads.
    pub fn new(memory: usize) -> Self {
        Self { timer_floor: Default::default(), sightings: Sightings::new(memory) }
    }

    pub fn apply(
        &mut self,
        txn: &mut Txn<'_>,
        stamp: Stamp,
        payload: Bytes,
    ) -> holdfast_storage::Result<Effects> {
        let Stamp { index, time_ms, previous_time_ms } = stamp;
        let (bytes, totals) = (payload.len(), txn.get::<Totals>(&())?.unwrap_or_default());
        let entry = Entry::parse(index, payload)?;
        // Pinned for the duration, so that whatever keeps one of its messages can add a pin.
        let has_messages = entry.has(0);
        txn.pin_new(index, bytes, has_messages.into());
        let is_current = entry.format() == FORMAT;
        self.sightings.advance(previous_time_ms, time_ms);
        let mut apply = Apply {
            txn,
            payer: Payer::default(),
            usages: BTreeMap::new(),
            rules: if is_current { Rules::CURRENT } else { format1::RULES },
            index,
            now_ms: time_ms,
            totals: totals.clone(),
            timer_floor: &mut self.timer_floor,
            sightings: &mut self.sightings,
            appends: Appends::default(),
            notes: Notes::default(),
            next_slot: 0,
            dead_letters: 0,
            relayed: Vec::new(),
        };
        if is_current && totals.format < FORMAT {
            apply.upgrade(previous_time_ms)?;
        }
        let replies = entry.commands()?.into_iter().map(|command| apply.reply_to(&entry, command));
        let replies = replies.collect::<Result<_, _>>()?;
        apply.flush_appends();
        apply.flush_usages();
        if apply.totals != totals {
            apply.txn.put::<Totals>(&(), &apply.totals);
        }
        if has_messages {
            apply.txn.unpin(index)?;
        }
        Ok(Effects { replies, dead_letters: apply.dead_letters, relayed: apply.relayed })
    }
}

/// Why a command was not carried out.
enum Stop {
    Refused(Error),
    Failed(holdfast_storage::Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<holdfast_storage::Error> for Stop {
    fn from(error: holdfast_storage::Error) -> Self {
        Self::Failed(error)
    }
}

type Applied<T = Reply> = Result<T, Stop>;

/// Separates what goes to the proposer from what stops the node.
fn reply<T>(applied: Applied<T>) -> holdfast_storage::Result<holdfast_model::Result<T>> {
    match applied {
        Ok(reply) => Ok(Ok(reply)),
        Err(Stop::Refused(error)) => Ok(Err(error)),
        Err(Stop::Failed(error)) => Err(error),
    }
}

/// What one command may delete, so that one apply stays short.
const ROWS_AT_ONCE: usize = 1024;

fn check_room(what: &str, count: u64, limit: u64) -> Applied<()> {
    if count >= limit {
        return Err(Code::LimitReached
            .because(format_args!("there are {count} {what}; the limit is {limit}"))
            .into());
    }
    Ok(())
}

/// The application of one entry.
struct Apply<'a, 'store> {
    txn: &'a mut Txn<'store>,
    rules: Rules,
    /// Of the command being applied.
    payer: Payer,
    /// Those that have changed: written once, however many messages were counted.
    usages: BTreeMap<UserId, UsageRow>,
    index: u64,
    now_ms: u64,
    totals: TotalsRow,
    timer_floor: &'a mut (u64, Locator),
    sightings: &'a mut Sightings,
    appends: Appends,
    notes: Notes,
    /// Where the next send's messages begin.
    next_slot: usize,
    dead_letters: u64,
    relayed: Vec<Bytes>,
}

impl Apply<'_, '_> {
    fn reply_to(
        &mut self,
        entry: &Entry,
        command: Command,
    ) -> holdfast_storage::Result<holdfast_model::Result<Reply>> {
        // Sends share their runs. Any other command may read the queues, so it needs them written.
        if !matches!(command.bare(), Command::Send(_)) {
            self.flush_appends();
        }
        let applied = self.dispatch(entry.index(), entry.topic.as_ref(), command);
        self.finish_notes();
        reply(applied)
    }

    fn dispatch(
        &mut self,
        index: u64,
        entry_topic: Option<&TopicName>,
        command: Command,
    ) -> Applied {
        command.user_of_group().map_or(Ok(()), |group| self.note_arrival(group))?;
        match command {
            Command::Send(send) => {
                self.send(index, entry_topic.expect("an entry with sends has a topic"), &send)
            }

            Command::PutTopic { topic, change, avoided } => {
                self.place_topic(&topic, change, &avoided)
            }
            Command::CheckTopic { topic, change } => self.prepare_narrowing(&topic, change),
            Command::PauseTopic { topic } => self.pause_topic(&topic),
            Command::Govern(decree) => self.govern(decree),
            Command::Enrol { of, is_use } => self.enrol(&of, is_use),
            Command::Adopt { as_of, updates } => self.adopt(as_of, updates),
            Command::Arrive(arrival) => self.arrive(arrival),
            Command::Delivered { to, through, keep } => self.note_delivered(to, through, keep),
            Command::HoldCrossings { for_ms } => {
                self.totals.crossings_held_until_ms = self.now_ms + for_ms;
                Ok(Reply::Done)
            }
            Command::NoteCopies { topic, copies } => {
                self.note_copies(&topic, NO_TOPIC, copies)?;
                Ok(Reply::Done)
            }
            Command::DeleteTopic { topic } => self.delete_topic(&topic),
            Command::Recall { topic, handle, id } => self.recall(&topic, handle, id),
            Command::EndTransaction { locator, commit } => self.end_transaction(locator, commit),
            Command::ClaimChecks { halves } => self.claim_checks(halves),
            Command::PutGroup { group, change } => self.put_group(&group, change),
            Command::DeleteGroup { group } => self.delete_group(&group),
            Command::Commit { of, queue, offset, fence } => self.commit(&of, queue, offset, fence),
            Command::Seek { of, targets, every_queue } => self.seek(&of, targets, every_queue),
            Command::SawSeek { of, queue, offset } => self.saw_seek(&of, queue, offset),
            Command::Join { group, member } => self.join(&group, &member),
            Command::Leave { members } => self.leave(members),
            Command::Lock { of, member, queues, duration_ms } => {
                self.lock(&of, &member, queues, duration_ms)
            }
            Command::Subscribe { of, filter, start } => self.subscribe(&of, filter, start),
            Command::Lease(lease) => self.lease(&lease, false),
            Command::LeaseKeyBatches(lease) => self.lease(&lease, true),
            Command::Settle { group, receipts, settlement } => {
                self.settle(&group, receipts, settlement)
            }
            Command::Renew { receipts, lease_ms } => self.renew(receipts, lease_ms),
            Command::Retry { of, queue, offset, attempts } => {
                self.retry(&of, queue, offset, attempts)
            }
            Command::Replay { group, letters } => self.replay(&group, letters),
            Command::Skip(skip) => self.skip(&skip),
            Command::Purge(purge) => self.purge(purge),
            Command::Mirror(source, command) => self.mirror(&source, command),
            Command::Promote { topic } => self.promote(&topic),
            Command::ChangeUser { user, change } => self.change_user(&user, change),
            Command::FireTimers => self.fire_timers(),
            Command::AbandonHalves { halves } => self.abandon_halves(halves),
            Command::ExpireLeases { leases } => self.expire_leases(leases),
            Command::Trim(topics) => self.trim(&topics),
            Command::ClearGrave { grave } => self.clear_grave(grave),
            Command::Await { of } => self.await_topic(&of),
            Command::NoteRefusal { group, refusal } => self.note_refusal(&group, refusal),
            Command::DropLetters { group, offsets } => self.drop_letters(&group, offsets),
            Command::ReportRunningTime { span_ms, ran_ms } => {
                self.report_running_time(span_ms, ran_ms)
            }
            Command::DetachLetters(letters) => self.detach_letters(entry_topic, &letters),
            Command::ShedBlocked { ledger, keys } => self.shed_blocked(ledger, keys),
            Command::Paid(payer, command) => {
                self.payer = payer;
                self.spend_rate()?;
                let reply = self.dispatch(index, entry_topic, *command);
                self.payer = Payer::default();
                reply
            }
            Command::Audited(actor, command) => self.audited(actor, *command, index, entry_topic),
            Command::From(source, command) => {
                self.notes.source = Some(source);
                self.dispatch(index, entry_topic, *command)
            }
            Command::Copies(failures, send) => {
                let reply = self.dispatch(index, entry_topic, *send)?;
                if let (Some(topic), Reply::Placed(placed)) = (entry_topic, &reply) {
                    let (own, copies) =
                        (self.topic(topic)?.id, Failure::with_copies(failures, placed));
                    self.note_copies(topic, own, copies)?;
                }
                Ok(reply)
            }
            Command::Note(_) => Ok(Reply::Done),
            Command::Relay(note) => {
                self.relayed.push(note.into());
                Ok(Reply::Done)
            }
            Command::PutTopicOfFormat1(old) => {
                let (topic, change) = old.into();
                self.put_topic(&topic, change)
            }
            Command::PutGroupOfFormat1(old) => {
                let (group, change) = old.into();
                self.put_group(&group, change)
            }
            Command::ReplayOfFormat1 { group, from, letters } => {
                self.replay_from(&group, from, letters)
            }
            Command::TrimOfFormat1(TrimTopics(topics)) => self.trim(
                &topics
                    .into_iter()
                    .map(|topic| Trim { topic, absent: Vec::new() })
                    .collect::<Vec<_>>(),
            ),
        }
    }

    /// Those of different shards differ too.
    fn next_id(&mut self) -> u64 {
        let first = ShardId::of_index(self.index).first_index();
        self.totals.last_id = self.totals.last_id.max(first) + 1;
        self.totals.last_id
    }

    fn clock(&self) -> holdfast_storage::Result<RunClock> {
        if !self.rules.counts_running_time {
            return Ok(RunClock::unbroken(self.now_ms));
        }
        Ok(self.txn.get::<Clock>(&())?.unwrap_or_default())
    }

    /// The first log time at which `delay_ms` has surely passed: log time is rounded down.
    fn after(&self, delay_ms: u64) -> u64 {
        self.now_ms + delay_ms + u64::from(delay_ms > 0)
    }
}
