//! Leases, order keys and dead letters.

use std::time::Duration;

use holdfast_model::{GroupChange, LedgerId, Settlement};

use super::*;
use crate::{
    command::{Claim, Granted, Lease, Requeue},
    view::Window,
};

pub(super) fn rig_with(messages: usize, change: GroupChange) -> Rig {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); messages]);
    rig.run(Command::PutGroup { group: group(), change });
    rig.run(Command::Subscribe { of: of(), filter: None, start: Vec::new() });
    rig
}

pub(super) fn next() -> Claim {
    Claim::Next(QueueId(0))
}

pub(super) fn picked(to: u64, picks: &[(u64, Option<u64>)]) -> Claim {
    let picks = picks.iter().map(|(offset, key)| (Offset(*offset), *key)).collect();
    Claim::Picked { queue: QueueId(0), from: Offset(0), to: Offset(to), picks }
}

/// Each delivery's offset and attempt.
pub(super) fn seen(granted: &[Granted]) -> Vec<(u64, u32)> {
    granted.iter().map(|each| (each.message.offset.0, each.attempt)).collect()
}

impl Rig {
    pub(super) fn ledger(&self) -> LedgerId {
        *self.view().ledgers.keys().next().unwrap()
    }

    /// Leases for 100 ms, offering every lease there has been, as a node with a wrong clock would.
    fn receive_as(
        &mut self,
        request: Option<u64>,
        max_messages: usize,
        claim: Claim,
    ) -> Vec<Granted> {
        let (ledger, again, claims) = (self.ledger(), (0..20).collect(), vec![claim]);
        let lease =
            Lease { ledger, max_messages, lease_ms: 100, request, renewable: true, again, claims };
        expect_reply!(self.run(Command::Lease(lease)), Leased)
    }

    pub(super) fn receive(&mut self, max_messages: usize, claim: Claim) -> Vec<Granted> {
        self.receive_as(None, max_messages, claim)
    }

    pub(super) fn settle(&mut self, granted: Granted, settlement: Settlement) -> Result<(), Code> {
        let settle =
            Command::Settle { group: group(), receipts: vec![granted.receipt], settlement };
        expect_reply!(self.run(settle), Settled).remove(0).map_err(|error| error.code)
    }
}

#[test]
fn what_is_not_acked_comes_back_with_a_new_receipt() {
    let mut rig = rig_with(3, GroupChange::default());
    let first = rig.receive(2, next());
    assert_eq!((seen(&first), seen(&rig.receive(2, next()))), (vec![(0, 1), (1, 1)], vec![(2, 1)]));
    assert_eq!([(); 2].map(|()| rig.settle(first[0], Settlement::Ack)), [Ok(()), Ok(())]);
    assert_eq!(
        rig.settle(first[0], Settlement::Extend(Duration::from_secs(1))),
        Err(Code::StaleReceipt)
    );
    rig.now_ms += 100;
    assert_eq!(seen(&rig.receive(9, next())), []);
    rig.now_ms += 1;
    assert_eq!(seen(&rig.receive(9, next())), [(1, 2), (2, 2)]);
    assert_eq!(rig.settle(first[1], Settlement::Ack), Err(Code::StaleReceipt));
    rig.assert_no_leak();
}

#[test]
fn a_repeated_request_gets_its_leases_again_and_renewal_ends_with_an_extension() {
    let mut rig = rig_with(2, GroupChange::default());
    let first = rig.receive_as(Some(7), 2, next());
    assert_eq!(rig.receive_as(Some(7), 2, next()), first);
    rig.settle(first[0], Settlement::Extend(Duration::from_millis(10))).unwrap();
    rig.run(Command::Renew {
        receipts: first.iter().map(|each| each.receipt).collect(),
        lease_ms: 1000,
    });
    rig.now_ms += 500;
    assert_eq!(seen(&rig.receive_as(Some(8), 2, next())), [(0, 2)]);
}

#[test]
fn a_lease_that_is_listed_twice_is_granted_once() {
    let mut rig = rig_with(2, GroupChange::default());
    let first = rig.receive_as(Some(7), 2, next());
    let lease = Lease {
        ledger: rig.ledger(),
        max_messages: 9,
        lease_ms: 100,
        request: Some(7),
        renewable: true,
        again: vec![0, 1, 0, 1],
        claims: Vec::new(),
    };
    assert_eq!(rig.run(Command::Lease(lease)), Reply::Leased(first));
}

#[test]
fn two_nodes_that_claim_the_same_messages_share_them() {
    let mut rig = rig_with(6, GroupChange::default());
    let claim = || picked(5, &[(1, None), (3, None)]);
    assert_eq!(
        [(); 3].map(|()| seen(&rig.receive(1, claim()))),
        [vec![(1, 1)], vec![(3, 1)], vec![]]
    );
    assert_eq!(seen(&rig.receive(9, next())), [(5, 1)]);
}

#[test]
fn a_stuck_key_blocks_only_itself() {
    let mut rig = rig_with(5, GroupChange { fifo: Some(true), ..GroupChange::default() });
    assert_eq!(seen(&rig.receive(9, next())), [], "a claim that ignores keys");
    let claim =
        || picked(5, &[(0, Some(1)), (1, Some(1)), (2, Some(2)), (3, Some(1)), (4, Some(2))]);
    let heads = rig.receive(9, claim());
    assert_eq!(seen(&heads), [(0, 1), (2, 1)]);
    rig.settle(heads[0], Settlement::Nack(Some(Duration::ZERO))).unwrap();
    rig.settle(heads[1], Settlement::Ack).unwrap();
    let heads = rig.receive(9, claim());
    assert_eq!(seen(&heads), [(0, 2), (4, 1)]);
    rig.settle(heads[0], Settlement::DeadLetter).unwrap();
    assert_eq!(seen(&rig.receive(9, claim())), [(1, 1)]);
    rig.assert_no_leak();
}

#[test]
fn the_last_attempt_makes_one_dead_letter_which_outlives_retention_and_can_be_replayed() {
    let change = GroupChange {
        max_attempts: Some(2),
        retry_delays_ms: Some(vec![50]),
        ..GroupChange::default()
    };
    let mut rig = rig_with(2, change);
    rig.put_topic(TopicChange { retention: Some(Retention::Millis(1)), ..TopicChange::default() });
    rig.receive(2, next())
        .into_iter()
        .for_each(|each| rig.settle(each, Settlement::Nack(None)).unwrap());
    rig.now_ms += 51;
    rig.trim();
    let last = rig.receive(2, next());
    assert_eq!((seen(&last), rig.bounds(&topic(), 0)), (vec![(0, 2), (1, 2)], 2..2));

    assert_eq!([(); 2].map(|()| rig.settle(last[0], Settlement::Nack(None))), [Ok(()), Ok(())]);
    rig.now_ms += 101;
    let leases: Vec<_> = rig.view().leases.spent(rig.now_ms).collect();
    rig.run(Command::ExpireLeases { leases: [leases.clone(), leases].concat() });
    assert_eq!((rig.bounds(&group().dead_letter_topic(), 0), rig.pinned()), (0..2, vec![1]));

    let letters = vec![(
        Offset(0),
        Some(Requeue { topic: topic(), queue: QueueId(0), offset: Offset(0), key: None }),
    )];
    let replay = Command::Replay { group: group(), letters };
    assert_eq!([(); 2].map(|()| rig.run(replay.clone())), [Reply::Letters(1), Reply::Letters(0)]);
    assert_eq!(seen(&rig.receive(9, next())), [(0, 1)]);
    rig.assert_no_leak();
}

#[test]
fn a_seek_voids_receipts_and_a_reload_finds_the_same_leases() {
    let mut rig = rig_with(2, GroupChange::default());
    let old = rig.receive(2, next());
    rig.run(Command::Seek { of: of(), targets: vec![(QueueId(0), Offset(1))], every_queue: true });
    assert_eq!(rig.settle(old[0], Settlement::Ack), Err(Code::StaleReceipt));
    assert_eq!(seen(&rig.receive(9, next())), [(1, 1)]);
    rig.view = crate::view::View::load(&rig.store.read()).unwrap();
    let ledger = rig.ledger();
    assert!(rig.view().leases.needs_load(ledger, 1, false, rig.now_ms));
    let window = Window::read(&rig.store, ledger).unwrap();
    let view = &mut rig.view;
    assert!(view.leases.begin_load(ledger, rig.now_ms));
    view.leases.finish_load(ledger, window);
    assert_eq!(view.leases.next_visible_ms(ledger), Some(rig.now_ms + 101));
    rig.assert_no_leak();
}

#[test]
fn a_seek_in_one_queue_forgets_what_the_group_had_taken_from_that_queue_alone() {
    let mut rig = rig_with(0, GroupChange { fifo: Some(true), ..GroupChange::default() });
    rig.put_topic(TopicChange { queues: Some(2), ..TopicChange::default() });
    let to = |queue| vec![Parcel { route: Route::Queue(QueueId(queue)), ..parcel() }; 3];
    rig.send([to(0), to(1)].concat());
    // One order key in both queues, so that those of queue 1 wait behind those of queue 0.
    let claim = |queue, from| {
        let picks = (from..3).map(|offset| (Offset(offset), Some(7))).collect();
        Claim::Picked { queue: QueueId(queue), from: Offset(from), to: Offset(3), picks }
    };
    let head = rig.receive(9, claim(0, 0))[0];
    assert_eq!(rig.receive(9, claim(1, 0)), []);
    rig.settle(head, Settlement::Nack(Some(Duration::ZERO))).unwrap();

    let seek =
        Command::Seek { of: of(), targets: vec![(QueueId(0), Offset(1))], every_queue: false };
    assert_eq!(expect_reply!(rig.run(seek), Sought).forgotten, 3);
    let mut delivered = Vec::new();
    while let Some(granted) = rig.receive(9, claim(0, 1)).pop() {
        delivered.push((granted.message.queue.0, granted.message.offset.0));
        rig.settle(granted, Settlement::Ack).unwrap();
    }
    assert_eq!(delivered, [(1, 0), (1, 1), (1, 2), (0, 1), (0, 2)]);
    rig.assert_no_leak();
}
