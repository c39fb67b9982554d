//! Where a group starts.

use holdfast_model::Fence;

use super::*;

impl Rig {
    fn start_at_the_end(&mut self) {
        let queues = self.view().topic(&topic()).unwrap().queue_ids();
        let start =
            queues.map(|queue| (queue, Offset(self.bounds(&topic(), queue.0).end))).collect();
        self.run(Command::Subscribe { of: of(), filter: None, start });
    }

    fn offsets(&self) -> Vec<Option<u64>> {
        let view = self.view();
        let topic = view.topic(&topic()).unwrap();
        topic
            .queue_ids()
            .map(|queue| view.offset(&group(), topic.id, queue).map(|row| row.offset.0))
            .collect()
    }
}

#[test]
fn a_start_position_applies_only_to_the_first_contact_with_a_name() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 3]);
    rig.start_at_the_end();
    assert_eq!(rig.offsets(), [Some(3)]);

    rig.put_topic(TopicChange { queues: Some(2), ..TopicChange::default() });
    rig.send(vec![parcel(); 4]);
    rig.start_at_the_end();
    assert_eq!(rig.offsets(), [Some(3), Some(0)]);

    rig.run(Command::DeleteTopic { topic: topic() });
    rig.now_ms += 9000 * HOUR_MS;
    rig.send(vec![parcel(); 5]);
    rig.start_at_the_end();
    assert_eq!(rig.offsets(), [Some(0)]);

    rig.run(Command::DeleteGroup { group: group() });
    rig.start_at_the_end();
    assert_eq!(rig.offsets(), [Some(5)]);
    rig.assert_no_leak();
}

#[test]
fn a_group_that_waited_for_a_topic_reads_all_of_it() {
    for is_overtaken in [false, true] {
        let mut rig = Rig::new();
        if is_overtaken {
            rig.send(vec![parcel()]);
        }
        rig.run(Command::Await { of: of() });
        rig.send(vec![parcel()]);
        rig.start_at_the_end();
        assert_eq!(rig.offsets()[0].unwrap_or(0), 0, "{is_overtaken}");
    }
}

#[test]
fn a_consumer_of_the_deleted_topic_cannot_commit_its_place_into_the_new_one() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 3]);
    rig.commit_to(2);
    rig.run(Command::DeleteTopic { topic: topic() });
    rig.send(vec![parcel(); 3]);
    rig.run(Command::Commit {
        of: of(),
        queue: QueueId(0),
        offset: Offset(3),
        fence: Fence::UnseenSeek,
    });
    assert_eq!(rig.offsets(), [Some(0)]);
}

#[test]
fn a_group_that_only_looked_has_a_minute_to_choose_its_start() {
    for (after_ms, want) in [(59_999, Some(3)), (60_000, None)] {
        let mut rig = Rig::new();
        rig.send(vec![parcel(); 3]);
        rig.run(Command::Subscribe { of: of(), filter: None, start: Vec::new() });
        rig.now_ms += after_ms;
        rig.start_at_the_end();
        assert_eq!(rig.offsets(), [want]);
    }
}

#[test]
fn a_chosen_start_is_kept_only_for_a_group_that_asked_and_has_no_offset() {
    let mut rig = Rig::new();
    rig.send(vec![parcel(); 3]);
    let keep = |offset| Command::Commit {
        of: of(),
        queue: QueueId(0),
        offset: Offset(offset),
        fence: Fence::AnyOffset,
    };
    rig.run(keep(1));
    assert!(rig.view().groups.is_empty());
    rig.run(Command::Subscribe { of: of(), filter: None, start: Vec::new() });
    rig.run(keep(2));
    rig.run(keep(3));
    assert_eq!(rig.offsets(), [Some(2)]);
}
