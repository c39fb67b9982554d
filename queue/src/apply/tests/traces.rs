//! What traces make of the steps that apply notes, and skipping.

use std::time::Duration;

use holdfast_model::{Fence, FilterText, GroupChange, Settlement};

use super::{
    leases::{next, picked, rig_with, seen},
    letters::hand_over,
    *,
};
use crate::{
    command::{Skip, Whereabouts},
    source::{Client, Source},
    tables::{Action, Steps},
    trace::{
        self, Facts,
        State::{self, *},
    },
};

impl Rig {
    fn facts(&self, offset: u64) -> Facts {
        let topic = self.view().topic(&topic()).unwrap().id;
        trace::facts(&self.store, &group(), topic, &[(QueueId(0), Offset(offset))])
            .unwrap()
            .remove(0)
    }

    /// Of messages with the tag `a`.
    fn states<const N: usize>(&self, offsets: [u64; N]) -> [(State, u32); N] {
        let message = Message { tag: "a".into(), ..Message::default() };
        let standing = |offset| self.facts(offset).standing(&message, &[], self.now_ms);
        offsets.map(standing).map(|it| (it.state, it.attempts))
    }

    fn seek_to(&mut self, offset: u64) {
        let targets = vec![(QueueId(0), Offset(offset))];
        self.run(Command::Seek { of: of(), targets, every_queue: true });
    }

    fn skip(&mut self, offset: u64, dead_letter: bool) -> Result<Reply, Code> {
        let found = self.facts(offset).whereabouts.unwrap_or(Whereabouts::Next);
        let (queue, offset) = (QueueId(0), Offset(offset));
        self.try_run(Command::Skip(Skip {
            of: of(),
            queue,
            offset,
            found,
            dead_letter,
            returns_as_copy: false,
        }))
    }

    fn step_rows(&self) -> usize {
        self.store.read().scan::<Steps>(.., usize::MAX).unwrap().len()
    }
}

#[test]
fn a_leased_message_goes_through_each_state() {
    let mut rig = rig_with(5, GroupChange { max_attempts: Some(2), ..GroupChange::default() });
    let first = rig.receive(9, picked(4, &[(0, None), (1, None), (3, None)]));
    let all = [0, 1, 2, 3, 4];
    assert_eq!(
        rig.states(all),
        [(InFlight, 1), (InFlight, 1), (Filtered, 0), (InFlight, 1), (Waiting, 0)]
    );
    rig.settle(first[0], Settlement::Ack).unwrap();
    rig.settle(first[1], Settlement::Nack(Some(Duration::ZERO))).unwrap();
    rig.settle(first[2], Settlement::Release(Duration::from_secs(9))).unwrap();
    assert_eq!(rig.states([0, 1, 3]), [(Done, 1), (Retrying, 1), (Waiting, 0)]);
    let again = rig.receive(1, next());
    assert_eq!(rig.states([1]), [(InFlight, 2)]);
    rig.settle(again[0], Settlement::Nack(None)).unwrap();
    assert_eq!(rig.states([1]), [(Dead, 2)]);

    // A seek forgets the open lease, and one back makes all wait again.
    rig.seek_to(5);
    assert_eq!(rig.states(all), [(Done, 1), (Dead, 2), (Filtered, 0), (Skipped, 1), (Skipped, 0)]);
    rig.seek_to(0);
    assert_eq!(rig.states(all), [(Waiting, 0); 5]);
}

#[test]
fn commits_and_retries_tell_the_same_of_a_group_that_keeps_offsets() {
    let mut rig = rig_with(6, GroupChange::default());
    let commit_with = |tags: &str, offset| {
        let client = Client { address: ([127, 0, 0, 1], 1).into(), member: None };
        let filter = Some(FilterText { sql: false, text: tags.into() });
        let (queue, offset) = (QueueId(0), Offset(offset));
        let commit = Command::Commit { of: of(), queue, offset, fence: Fence::None };
        Command::From(Source { client, filter, error: String::new() }, Box::new(commit))
    };
    rig.run(hand_over(1, 1));
    rig.run(hand_over(2, 99));
    rig.run(commit_with("a || b", 3));
    rig.run(commit_with("b", 4));
    rig.run(commit_with("b…", 5));
    let want = [(Done, 1), (Retrying, 1), (Dead, 99), (Filtered, 0), (Done, 1), (Waiting, 0)];
    assert_eq!(rig.states([0, 1, 2, 3, 4, 5]), want);
}

#[test]
fn every_offset_finds_the_one_range_that_has_it() {
    let mut rig = rig_with(5000, GroupChange::default());
    let ends = [1, 17, 18, 35, 291, 548, 4644, 4700];
    for end in ends {
        rig.now_ms = 2_000_000 + end;
        rig.commit_to(end);
    }
    for offset in ends.into_iter().flat_map(|end| [end - 1, end]) {
        let commits: Vec<_> =
            rig.facts(offset).steps.iter().map(|it| it.at_ms - 2_000_000).collect();
        assert_eq!(commits, Vec::from_iter(ends.into_iter().find(|end| *end > offset)), "{offset}");
    }
}

#[test]
fn a_batch_costs_two_rows_and_no_loop_costs_more_and_more() {
    let mut rig =
        rig_with(1001, GroupChange { max_attempts: Some(u32::MAX), ..GroupChange::default() });
    let receipts = rig.receive(1000, next()).iter().map(|it| it.receipt).collect();
    rig.run(Command::Settle { group: group(), receipts, settlement: Settlement::Ack });
    assert_eq!(rig.step_rows(), 2);

    rig.seek_to(0);
    let mut rows_after = |rounds| {
        for round in 0..rounds {
            let granted = rig.receive(1, next())[0];
            rig.settle(granted, Settlement::Nack(Some(Duration::ZERO))).unwrap();
            rig.commit_to(500 + round % 2 * 99);
        }
        rig.step_rows()
    };
    assert_eq!(rows_after(40), rows_after(200));
}

#[test]
fn a_skip_takes_one_message_wherever_it_waits() {
    let mut rig = rig_with(6, GroupChange { fifo: Some(true), ..GroupChange::default() });
    rig.receive(9, picked(4, &[0, 1, 2, 3].map(|offset| (offset, Some(7)))));
    assert_eq!(rig.skip(5, false), Err(Code::Conflict));
    for (offset, dead_letter) in [(1, false), (0, true), (4, false)] {
        assert_eq!(rig.skip(offset, dead_letter), Ok(Reply::Done));
        assert_eq!(rig.skip(offset, dead_letter), Err(Code::Conflict));
    }
    let want = [(Dead, 1), (Skipped, 0), (Waiting, 0), (Waiting, 0), (Skipped, 0), (Waiting, 0)];
    assert_eq!(rig.states([0, 1, 2, 3, 4, 5]), want);
    assert_eq!(seen(&rig.receive(9, picked(6, &[(5, None)]))), [(2, 1), (5, 1)]);
    rig.assert_no_leak();
}

#[test]
fn apply_grants_a_paused_group_nothing() {
    let mut rig = rig_with(1, GroupChange { paused: Some(true), ..GroupChange::default() });
    assert_eq!(rig.receive(9, next()), []);
}

#[test]
fn a_blocked_message_that_a_seek_forgot_was_not_filtered() {
    let mut rig = rig_with(3, GroupChange { fifo: Some(true), ..GroupChange::default() });
    rig.receive(9, picked(3, &[(0, Some(7)), (2, Some(7))]));
    rig.seek_to(3);
    assert_eq!(rig.states([0, 1, 2]), [(Skipped, 1), (Filtered, 0), (Skipped, 0)]);
}

#[test]
fn a_group_that_is_made_anew_has_done_nothing() {
    let mut rig = rig_with(2, GroupChange::default());
    let granted = rig.receive(1, next())[0];
    rig.settle(granted, Settlement::Ack).unwrap();
    rig.run(Command::DeleteGroup { group: group() });
    rig.run(Command::Subscribe { of: of(), filter: None, start: Vec::new() });
    assert_eq!(rig.states([0]), [(Waiting, 0)]);
}

#[test]
fn seeking_to_and_fro_costs_no_more_and_more() {
    let mut rig = rig_with(9, GroupChange::default());
    let mut rows_after = |rounds| {
        (0..rounds).flat_map(|_| [9, 0]).for_each(|offset| rig.seek_to(offset));
        rig.step_rows()
    };
    assert_eq!(rows_after(1), rows_after(9));
}

#[test]
fn a_lease_that_runs_out_shows() {
    let mut rig = rig_with(1, GroupChange::default());
    rig.receive(1, next());
    rig.now_ms += HOUR_MS;
    let standing = rig.facts(0).standing(&Message::default(), &[], rig.now_ms);
    assert_eq!((standing.state, standing.last_error.as_str()), (Retrying, "its lease ran out"));
    rig.receive(1, next());
    let actions: Vec<_> = rig.facts(0).steps.into_iter().map(|it| it.action).collect();
    assert_eq!(actions, [Action::Delivered, Action::Lapsed, Action::Delivered]);
}
