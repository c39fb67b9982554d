//! Apply against a real store, with the test in charge of the log and its time.

mod contacts;
mod convoys;
mod groups;
mod layouts;
mod leases;
mod letters;
mod messages;
mod purges;
mod retention;
mod shards;
mod traces;
mod usage;

use std::{collections::BTreeMap, sync::Arc};

use holdfast_model::{
    Code, GroupName, Message, Offset, QueueId, Repeats, Result, Retention, TopicChange, TopicName,
    UserId,
};
use holdfast_storage::{DataDir, Options, Read, Store};

use super::{Stamp, StateMachine};
use crate::{
    command::{Command, Consumption, Parcel, Payer, Release, Reply, Route, Send, expect_reply},
    entry::Draft,
    tables::{
        Charges, Checks, Convoys, Halves, PendingCounts, Placed, Placement, Queues, Runs, Timers,
        UsageRow, Usages,
    },
    view::{Holders, Overdue, View},
};

const HOUR_MS: u64 = 3_600_000;

struct Rig {
    machine: StateMachine,
    view: View,
    store: Arc<Store>,
    index: u64,
    now_ms: u64,
    /// Of every command.
    payer: Option<Payer>,
    _dir: tempfile::TempDir,
}

fn topic() -> TopicName {
    TopicName::new("orders").unwrap()
}

fn group() -> GroupName {
    GroupName::new("billing").unwrap()
}

fn of() -> Consumption {
    Consumption::new(&group(), &topic())
}

fn parcel() -> Parcel {
    Parcel {
        route: Route::NextInTurn,
        release: Release::Now,
        bytes: 10,
        fingerprint: None,
        key_hashes: Vec::new(),
    }
}

fn send_of(parcels: Vec<Parcel>) -> Send {
    Send { create_with: Some(1), sequence: None, repeats: Repeats::ById, parcels }
}

fn offset_of(placement: &Placement) -> u64 {
    let Placed::Queued(Offset(offset)) = placement.state else {
        panic!("{placement:?} has no offset")
    };
    offset
}

impl Rig {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
        let (machine, view) = (StateMachine::new(0), View::default());
        let payer = Some(Payer { user: UserId::of("root"), has_share: true, ..Payer::default() });
        Self { machine, view, store, index: 0, now_ms: 1_000_000, payer, _dir: dir }
    }

    fn apply(&mut self, draft: &Draft) -> Vec<Result<Reply>> {
        self.index += 1;
        let paid = |command: &Command| match self.payer {
            Some(payer) => Command::Paid(payer, Box::new(command.clone())),
            None => command.clone(),
        };
        let (topic, messages) = (draft.topic.clone(), draft.messages.clone());
        let draft = Draft { topic, commands: draft.commands.iter().map(paid).collect(), messages };
        let mut txn = self.store.txn();
        let stamp =
            Stamp { index: self.index, time_ms: self.now_ms, previous_time_ms: self.now_ms };
        let effects = self.machine.apply(&mut txn, stamp, draft.encode()).unwrap();
        self.view.update(&txn.commit().unwrap()).unwrap();
        effects.replies
    }

    fn try_run(&mut self, command: Command) -> Result<Reply, Code> {
        let mut replies = self.apply(&Draft { commands: vec![command], ..Draft::default() });
        replies.remove(0).map_err(|error| error.code)
    }

    fn run(&mut self, command: Command) -> Reply {
        self.try_run(command).unwrap()
    }

    /// Applies sends that were merged into one entry.
    fn send_merged(&mut self, sends: Vec<Send>) -> Vec<Result<Vec<Placement>, Code>> {
        let messages = vec![Message::default(); sends.iter().map(|send| send.parcels.len()).sum()];
        let commands = sends.into_iter().map(Command::Send).collect();
        let replies = self.apply(&Draft { topic: Some(topic()), commands, messages }).into_iter();
        let placements =
            |reply| expect_reply!(reply, Placed).into_iter().map(|(it, _)| it).collect();
        replies.map(|reply| reply.map(placements).map_err(|error| error.code)).collect()
    }

    fn send(&mut self, parcels: Vec<Parcel>) -> Vec<Placement> {
        self.send_merged(vec![send_of(parcels)]).remove(0).unwrap()
    }

    fn put_topic(&mut self, change: TopicChange) {
        self.run(Command::PutTopic { topic: topic(), change, avoided: Vec::new() });
    }

    /// Reports that the cluster ran for all of the time since the last report, or for none of it.
    fn report(&mut self, has_run: bool) {
        let since_ms = self.view().clock.as_of_ms;
        let ran_ms = if has_run { self.now_ms - since_ms } else { 0 };
        self.run(Command::ReportRunningTime { span_ms: since_ms..self.now_ms, ran_ms });
    }

    /// Does as a leader would that has been running. Returns who holds what back.
    fn trim_when(&mut self, disks_are_short: bool) -> Holders {
        self.report(true);
        loop {
            let Overdue { trims, holders } = {
                let view = self.view();
                view.overdue(&view.clock, disks_are_short)
            };
            if trims.is_empty() {
                return holders;
            }
            let before = self.store.read().scan::<Queues>(.., usize::MAX).unwrap();
            self.run(Command::Trim(trims));
            assert_ne!(
                self.store.read().scan::<Queues>(.., usize::MAX).unwrap(),
                before,
                "a futile trim"
            );
        }
    }

    fn trim(&mut self) -> Holders {
        self.trim_when(false)
    }

    fn commit_to(&mut self, offset: u64) {
        let (queue, offset) = (QueueId(0), Offset(offset));
        self.run(Command::Commit { of: of(), queue, offset, fence: holdfast_model::Fence::None });
    }

    fn view(&self) -> &View {
        &self.view
    }

    fn bounds(&self, topic: &TopicName, queue: u32) -> std::ops::Range<u64> {
        let view = self.view();
        let row = view.queue(view.topic(topic).unwrap().id, QueueId(queue));
        row.min.0..row.max.0
    }

    fn pinned(&self) -> Vec<u64> {
        (1..=self.index).filter(|index| self.store.read().is_pinned(*index).unwrap()).collect()
    }

    /// Counts each user's bytes and charges afresh, and checks that every half has its place among the checks.
    fn assert_usages_add_up(&self) {
        let (state, mut want) = (self.store.read(), BTreeMap::<UserId, UsageRow>::new());
        let halves = state.scan::<Halves>(.., usize::MAX).unwrap();
        let runs = state.scan::<Runs>(.., usize::MAX).unwrap().into_iter();
        let timers = state.scan::<Timers>(.., usize::MAX).unwrap().into_iter();
        let stored = (runs.map(|(_, run)| (run.owner, run.bytes)))
            .chain(timers.map(|(_, timer)| (timer.owner, timer.pending.bytes)))
            .chain(halves.iter().map(|(_, half)| (half.owner, half.pending.bytes)));
        stored.for_each(|(owner, bytes)| want.entry(owner).or_default().stored_bytes += bytes);
        for (_, (user, paid)) in state.scan::<Charges>(.., usize::MAX).unwrap() {
            let footprint = &mut want.entry(user).or_default().footprint;
            *footprint = footprint.combined(paid, u64::saturating_add);
        }
        want.retain(|user, usage| *user != UserId::default() && *usage != UsageRow::default());
        assert_eq!(state.scan::<Usages>(.., usize::MAX).unwrap(), Vec::from_iter(want));
        let checks: BTreeMap<_, _> =
            halves.iter().map(|(at, half)| (half.check_key(*at), ())).collect();
        assert_eq!(state.scan::<Checks>(.., usize::MAX).unwrap(), Vec::from_iter(checks));
    }

    /// Deletes every topic and group, and checks that this lets go of every entry, and of all that users pay for.
    fn assert_no_leak(mut self) {
        self.assert_usages_add_up();
        let topics: Vec<_> = self.view().topics.keys().cloned().collect();
        topics.into_iter().for_each(|topic| _ = self.run(Command::DeleteTopic { topic }));
        while let Some(grave) = { self.view().graves.keys().next().copied() } {
            self.run(Command::ClearGrave { grave });
        }
        assert_eq!(self.pinned(), [0u64; 0]);
        assert_eq!(self.store.read().scan::<Runs>(.., 1).unwrap(), []);
        assert_eq!(self.store.read().scan::<Convoys>(.., 1).unwrap(), []);
        let totals = self.view().totals.clone();
        assert_eq!((totals.halves, totals.leases), (0, 0));
        assert_eq!(self.store.read().scan::<PendingCounts>(.., 1).unwrap(), []);
        let groups: Vec<_> = self.view().groups.keys().cloned().collect();
        groups.into_iter().for_each(|group| _ = self.run(Command::DeleteGroup { group }));
        assert_eq!(self.store.read().scan::<Usages>(.., 1).unwrap(), []);
        assert_eq!(self.store.read().scan::<Charges>(.., 1).unwrap(), []);
        assert_eq!(self.store.read().scan::<Checks>(.., 1).unwrap(), []);
    }
}
