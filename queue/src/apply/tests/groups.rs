//! Offsets, assignments, locks and users.

use holdfast_model::{
    AccessKey, Fence, Filter, FilterText, Grant, Member, MemberId, Protocol, Right, Secret,
};

use super::*;
use crate::command::UserChange;

fn member(id: &str) -> MemberId {
    MemberId::new(id).unwrap()
}

impl Rig {
    fn join(&mut self, id: &str) {
        let subscriptions = [(topic(), FilterText::from(&Filter::default()))].into();
        let (address, attributes) = Default::default();
        let member = Member {
            id: member(id),
            protocol: Protocol::Native,
            address,
            subscriptions,
            attributes,
        };
        self.run(Command::Join { group: group(), member });
    }

    fn generation(&self) -> Fence {
        Fence::Generation(self.view().assignments.values().next().unwrap().queues[0].1)
    }

    fn commit(&mut self, offset: u64, fence: Fence) -> Result<u64, Code> {
        self.try_run(Command::Commit {
            of: of(),
            queue: QueueId(0),
            offset: Offset(offset),
            fence,
        })?;
        Ok(self.reported())
    }

    fn reported(&self) -> u64 {
        let view = self.view();
        view.reported_offset(&group(), view.topic(&topic()).unwrap().id, QueueId(0)).unwrap().0
    }

    fn seek(&mut self, offset: u64) {
        self.run(Command::Seek {
            of: of(),
            targets: vec![(QueueId(0), Offset(offset))],
            every_queue: true,
        });
    }
}

#[test]
fn a_commit_overwrites_neither_its_successors_nor_a_seek() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 9]);
    rig.join("a");
    let first = rig.generation();
    rig.join("b");
    assert_eq!(rig.generation(), first, "the only queue need not move");
    rig.run(Command::Leave { members: vec![(group(), member("a"))] });
    let second = rig.generation();
    assert_eq!(rig.commit(3, first), Ok(3), "a parting commit still counts");
    assert_eq!(rig.commit(5, second), Ok(5));
    assert_eq!(rig.commit(4, first), Err(Code::StaleGeneration));
    assert_eq!(rig.commit(4, Fence::Generation(u64::MAX)), Err(Code::StaleGeneration));
    rig.seek(1);
    assert_eq!(rig.commit(6, second), Err(Code::StaleGeneration));
    let third = rig.generation();
    assert_eq!(rig.commit(2, third), Ok(2));
    rig.run(Command::DeleteGroup { group: group() });
    assert_eq!(rig.commit(7, third), Err(Code::StaleGeneration));
    assert!(rig.view().groups.is_empty());
}

#[test]
fn a_commit_that_was_overtaken_does_not_move_its_owner_back() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 9]);
    rig.join("a");
    let owner = rig.generation();
    assert_eq!(rig.commit(9, owner), Ok(9));
    assert_eq!(rig.commit(1, owner), Ok(9));
    assert_eq!(rig.commit(2, Fence::None), Ok(2), "without a generation the last write wins");
    assert_eq!(rig.commit(10, Fence::None), Ok(10));
    assert_eq!(rig.commit(9, owner), Ok(9), "an offset beyond the end is corrected");
    rig.run(Command::Leave { members: vec![(group(), member("a"))] });
    rig.join("b");
    let successor = rig.generation();
    assert_eq!(rig.commit(5, successor), Ok(5), "it may have started before the parting commit");
}

#[test]
fn a_classic_commit_is_dropped_until_a_pull_has_seen_the_seek() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 9]);
    rig.seek(1);
    assert_eq!(rig.commit(8, Fence::UnseenSeek), Ok(1));
    rig.run(Command::SawSeek { of: of(), queue: QueueId(0), offset: Offset(1) });
    assert_eq!(rig.commit(2, Fence::UnseenSeek), Ok(2));
}

#[test]
fn a_commit_beyond_the_end_reads_back_and_skips_nothing() {
    for (before, want) in [(None, 0), (Some(2), 2)] {
        let mut rig = Rig::new();
        rig.send(vec![parcel(); 3]);
        before.inspect(|offset| rig.commit_to(*offset));
        assert_eq!(rig.commit(12, Fence::None), Ok(12));
        assert_eq!(rig.commit(10, Fence::UnseenSeek), Ok(10));
        rig.send(vec![parcel(); 6]);
        assert_eq!(rig.reported(), 10);
        rig.send(vec![parcel()]);
        assert_eq!(rig.reported(), want, "the queue has grown that far");
        assert_eq!(rig.commit(10, Fence::UnseenSeek), Ok(want), "a classic consumer repeats it");

        rig.now_ms += 100 * HOUR_MS;
        rig.trim();
        assert_eq!(rig.bounds(&topic(), 0), want..10, "retention waits for the group");
        assert_eq!(rig.receive(1, leases::next())[0].message.offset, Offset(want));
    }
}

#[test]
fn a_classic_consumer_is_believed_again_once_it_has_come_back() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 3]);
    rig.commit(10, Fence::UnseenSeek).unwrap();
    rig.send(vec![parcel(); 9]);
    for (pulled_from, want) in [(4, 0), (3, 11)] {
        rig.run(Command::SawSeek { of: of(), queue: QueueId(0), offset: Offset(pulled_from) });
        assert_eq!(rig.commit(11, Fence::UnseenSeek), Ok(want));
    }
}

#[test]
fn a_seek_that_was_meant_for_a_deleted_topic_skips_nothing_of_the_new_one() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 3]);
    rig.seek(9);
    assert_eq!(rig.reported(), 0);
}

#[test]
fn a_lock_ends_when_it_runs_out_or_its_holder_leaves() {
    let mut rig = Rig::new();
    rig.send(vec![parcel()]);
    rig.join("b");
    let locks = |rig: &mut Rig, id| {
        let lock = Command::Lock {
            of: of(),
            member: member(id),
            queues: vec![QueueId(0)],
            duration_ms: 100,
        };
        !expect_reply!(rig.run(lock), Locked).is_empty()
    };
    assert!(locks(&mut rig, "a") && locks(&mut rig, "a") && !locks(&mut rig, "b"));
    rig.now_ms += 101;
    assert!(locks(&mut rig, "b") && !locks(&mut rig, "a"));
    rig.run(Command::Leave { members: vec![(group(), member("b"))] });
    assert!(locks(&mut rig, "a"));
}

#[test]
fn the_cluster_cannot_be_left_without_an_administrator() {
    let mut rig = Rig::new();
    let all = |right| Grant { right, topics: "*".into(), groups: "*".into() };
    let create =
        |right| UserChange::Create { secret: Secret::generate(), grants: vec![all(right)] };
    for (case, user, change, want) in [
        ("a first user who is not one", "app", create(Right::Produce), Err(Code::Conflict)),
        ("a first administrator", "root", create(Right::Administer), Ok(())),
        ("the same name again", "root", create(Right::Administer), Err(Code::Conflict)),
        ("another user", "app", create(Right::Produce), Ok(())),
        (
            "revoking the last one's right",
            "root",
            UserChange::Revoke(all(Right::Administer)),
            Err(Code::Conflict),
        ),
        ("deleting the last one", "root", UserChange::Delete, Err(Code::Conflict)),
        ("deleting the other", "app", UserChange::Delete, Ok(())),
        ("deleting the last user", "root", UserChange::Delete, Ok(())),
    ] {
        let command = Command::ChangeUser { user: AccessKey::new(user).unwrap(), change };
        assert_eq!(rig.try_run(command).map(drop), want, "{case}");
    }
}
