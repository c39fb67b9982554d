//! Purges: what they take, what they leave, and that large ones end.

use holdfast_model::{GroupChange, Purged};

use super::{
    leases::{next, picked, rig_with, seen},
    *,
};
use crate::command::Purge;

/// What the proposer says of the unacked messages.
const COUNTED: u64 = 77;

impl Rig {
    fn purge(&mut self, before: Option<(u64, u64)>) -> Purged {
        let id = self.view().topic(&topic()).unwrap().id;
        let before = before.map(|(time_ms, end)| (time_ms, vec![Offset(end)]));
        let purge = Purge { topic: topic(), id, before, unacked: COUNTED };
        expect_reply!(self.run(Command::Purge(purge)), Purged)
    }

    fn clear_graves(&mut self) {
        while let Some(grave) = { self.view().graves.keys().next().copied() } {
            self.run(Command::ClearGrave { grave });
        }
    }
}

#[test]
fn a_purge_up_to_a_time_ends_older_leases_and_frees_their_key() {
    let mut rig = rig_with(2, GroupChange { fifo: Some(true), ..GroupChange::default() });
    rig.now_ms += 10;
    rig.send(vec![parcel(), Parcel { release: Release::AfterMs(999), ..parcel() }]);
    let one_key = picked(3, &[0, 1, 2].map(|offset| (offset, Some(7))));
    assert_eq!(seen(&rig.receive(9, one_key)), [(0, 1)]);
    assert_eq!(rig.purge(Some((rig.now_ms, 2))), Purged { messages: 2, delayed: 0, unacked: 2 });
    assert_eq!((rig.bounds(&topic(), 0), seen(&rig.receive(9, next()))), (2..3, vec![(2, 1)]));
    assert_eq!(rig.view().contact(&group(), &topic()).unwrap().missed, 0);
    rig.assert_no_leak();
}

#[test]
fn a_large_purge_goes_on_by_itself_and_spares_halves_and_what_comes_later() {
    let mut rig = Rig::new();
    let delayed = Parcel { release: Release::AfterMs(999), ..parcel() };
    let half = Release::OnCommit { producer_group: "".into(), first_check_ms: 0 };
    (0..1500).for_each(|_| _ = rig.send(vec![parcel(), delayed.clone()]));
    rig.send(vec![Parcel { release: half, ..parcel() }]);
    assert_eq!(rig.purge(None), Purged { messages: 1500, delayed: 1500, unacked: 0 });
    assert_eq!(rig.view().graves.len(), 2);
    rig.send(vec![parcel(), delayed]);
    rig.clear_graves();
    let pending = rig.view().pending(rig.view().topic(&topic()).unwrap().id);
    assert_eq!((rig.bounds(&topic(), 0), pending.delayed, pending.half), (1500..1501, 1, 1));
    rig.assert_no_leak();
}

#[test]
fn a_purged_message_stands_in_for_no_resend() {
    let mut rig = Rig::new();
    let with_id = |id| vec![Parcel { fingerprint: Some((id, id)), ..parcel() }];
    let send = |rig: &mut Rig, id| offset_of(&rig.send(with_id(id))[0]);
    assert_eq!([1, 2].map(|id| send(&mut rig, id)), [0, 1]);
    rig.purge(Some((0, 1)));
    assert_eq!([1, 2, 1].map(|id| send(&mut rig, id)), [2, 1, 2]);
}

#[test]
fn a_purge_that_is_under_way_lets_no_timer_fire_and_stands_in_for_no_resend() {
    let mut rig = Rig::new();
    let with_id = |id, release| Parcel { fingerprint: Some((id, id)), release, ..parcel() };
    let last_two = || vec![with_id(1, Release::Now), with_id(2, Release::AfterMs(9))];
    let delayed = Parcel { release: Release::AfterMs(1), ..parcel() };
    (0..1500).for_each(|_| _ = rig.send(vec![parcel(), delayed.clone()]));
    rig.send(last_two());
    rig.purge(None);
    rig.send(last_two());
    rig.now_ms += 99;
    rig.run(Command::FireTimers);
    rig.clear_graves();
    assert_eq!(rig.bounds(&topic(), 0), 1501..1503);
    assert_eq!(rig.view().totals.timer_purges, []);
    rig.assert_no_leak();
}

#[test]
fn what_a_purge_has_spared_still_stands_in_for_a_resend() {
    let mut rig = Rig::new();
    let half = Release::OnCommit { producer_group: "".into(), first_check_ms: 0 };
    let with_id = |id, release| Parcel { fingerprint: Some((id, id)), release, ..parcel() };
    let both = vec![with_id(1, half), with_id(2, Release::AfterMs(999))];
    rig.send(both.clone());
    rig.purge(Some((rig.now_ms, 0)));
    rig.send(both);
    let pending = rig.view().pending(rig.view().topic(&topic()).unwrap().id);
    assert_eq!((pending.half, pending.delayed), (1, 1));
}

#[test]
fn many_leases_are_purged_by_later_entries() {
    for is_whole in [true, false] {
        let mut rig = rig_with(2000, GroupChange::default());
        (0..2).for_each(|_| _ = rig.receive(1000, next()));
        rig.now_ms += 1;
        let purged = rig.purge((!is_whole).then_some((u64::MAX, 2000)));
        assert_eq!(purged.unacked, if is_whole { 2000 } else { COUNTED });
        assert_eq!(rig.view().totals.leases, 2000);
        rig.send(vec![parcel()]);
        assert_eq!(seen(&rig.receive(9, next())), [(2000, 1)]);
        rig.clear_graves();
        assert_eq!(rig.view().totals.leases, 1);
        rig.assert_no_leak();
    }
}
