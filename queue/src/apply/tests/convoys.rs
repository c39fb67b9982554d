//! Several messages of one order key in one reply.

use std::time::Duration;

use holdfast_model::{GroupChange, Settlement};

use super::{
    leases::{rig_with, seen},
    *,
};
use crate::command::{Claim, Granted, Lease};

const MESSAGES: u64 = 6;

fn rig(max_attempts: u32) -> Rig {
    let (fifo, max_attempts) = (Some(true), Some(max_attempts));
    rig_with(6, GroupChange { fifo, max_attempts, ..GroupChange::default() })
}

fn claim() -> Claim {
    let picks = (0..MESSAGES).map(|offset| (Offset(offset), Some(7))).collect();
    Claim::Picked { queue: QueueId(0), from: Offset(0), to: Offset(MESSAGES), picks }
}

impl Rig {
    /// Leases for 100 ms, offering every lease there has been.
    fn batch(&mut self, request: Option<u64>, max_messages: usize) -> Vec<Granted> {
        let (ledger, again, claims) = (self.ledger(), (0..20).collect(), vec![claim()]);
        let lease =
            Lease { ledger, max_messages, lease_ms: 100, request, renewable: false, again, claims };
        expect_reply!(self.run(Command::LeaseKeyBatches(lease)), Leased)
    }

    fn due(&self) -> Vec<u64> {
        self.view().leases.due(self.ledger(), self.now_ms).collect()
    }
}

#[test]
fn a_key_gives_nothing_more_until_its_batch_is_done() {
    let mut rig = rig(17);
    let first = rig.batch(Some(1), 3);
    assert_eq!(seen(&first), [(0, 1), (1, 1), (2, 1)]);
    assert_eq!(rig.batch(Some(1), 3), first, "a repeat");
    for done in [first[2], first[0], first[1]] {
        assert_eq!(rig.batch(None, 3), []);
        rig.settle(done, Settlement::Ack).unwrap();
    }
    assert_eq!(seen(&rig.batch(None, 9)), [(3, 1), (4, 1), (5, 1)]);
    rig.assert_no_leak();
}

#[test]
fn a_follower_comes_again_only_behind_the_one_before_it() {
    let mut rig = rig(17);
    let first = rig.batch(None, 3);
    rig.settle(first[0], Settlement::Extend(Duration::from_secs(1))).unwrap();
    rig.settle(first[2], Settlement::Nack(Some(Duration::ZERO))).unwrap();
    rig.now_ms += 500;
    assert_eq!((rig.due(), rig.batch(None, 9)), (vec![], vec![]));
    rig.now_ms += 501;
    let second = rig.batch(None, 2);
    assert_eq!(seen(&second), [(0, 2), (1, 2)]);
    assert_eq!(rig.settle(first[1], Settlement::Ack), Err(Code::StaleReceipt));
    second.into_iter().for_each(|done| rig.settle(done, Settlement::Ack).unwrap());
    assert_eq!(rig.due(), [2]);
    assert_eq!(seen(&rig.receive(9, claim())), [(2, 2)], "a receive that takes one at a time");
    rig.assert_no_leak();
}

#[test]
fn a_message_that_always_fails_takes_no_follower_to_the_dead_letters() {
    let mut rig = rig(3);
    for want in [[(0, 1), (1, 1)], [(0, 2), (1, 2)], [(0, 3), (1, 2)], [(1, 3), (2, 1)]] {
        assert_eq!(seen(&rig.batch(None, 2)), want);
        rig.now_ms += 101;
    }
    assert_eq!(rig.bounds(&group().dead_letter_topic(), 0), 0..1);
    rig.assert_no_leak();
}

#[test]
fn a_seek_forgets_a_batch() {
    for every_queue in [false, true] {
        let mut rig = rig(17);
        rig.batch(None, 3);
        rig.run(Command::Seek { of: of(), targets: vec![(QueueId(0), Offset(1))], every_queue });
        assert_eq!(seen(&rig.batch(None, 2)), [(1, 1), (2, 1)]);
        rig.assert_no_leak();
    }
}
