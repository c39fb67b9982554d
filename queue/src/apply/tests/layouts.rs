//! Permissions, read and write counts, and priorities.

use holdfast_model::{Layout, Permission};

use super::*;

impl Rig {
    fn queues_of(&mut self, routes: &[Route]) -> Vec<u32> {
        let parcels = routes.iter().map(|route| Parcel { route: *route, ..parcel() });
        self.send(parcels.collect()).iter().map(|placed| placed.queue.0).collect()
    }

    fn layout(&self) -> (u32, Layout) {
        let topic = self.view().topic(&topic()).unwrap();
        (topic.queues, topic.layout())
    }
}

fn counts(read: u32, write: u32) -> TopicChange {
    TopicChange { read_queues: Some(read), write_queues: Some(write), ..TopicChange::default() }
}

#[test]
fn counts_grow_a_topic_and_leave_queues_out_of_use() {
    let mut rig = Rig::new();
    rig.put_topic(counts(4, 4));
    assert_eq!(rig.queues_of(&[Route::NextInTurn; 3]), [0, 1, 2]);
    rig.put_topic(counts(6, 2));
    assert_eq!(rig.layout(), (6, Layout { write_queues: 2, ..Layout::of(6) }));
    assert_eq!(rig.queues_of(&[Route::NextInTurn; 3]), [1, 0, 1]);
    let others = [Route::KeyHash(3), Route::Queue(QueueId(5))];
    assert_eq!(rig.queues_of(&others), [1, 5]);
    rig.put_topic(TopicChange { queues: Some(8), ..TopicChange::default() });
    assert_eq!(rig.layout(), (8, Layout { write_queues: 2, ..Layout::of(8) }));
    rig.put_topic(counts(7, 2));
    let beyond_both = Parcel { route: Route::Queue(QueueId(7)), ..parcel() };
    assert_eq!(rig.send_merged(vec![send_of(vec![beyond_both])]), [Err(Code::QueueNotFound)]);
    rig.put_topic(counts(0, 0));
    assert_eq!(rig.layout(), (8, Layout::of(8)));
}

#[test]
fn a_topic_that_is_not_written_refuses_sends_and_delivers_what_it_has_taken() {
    let mut rig = Rig::new();
    rig.send(vec![Parcel { release: Release::AfterMs(5), ..parcel() }]);
    for permission in [Permission::ReadOnly, Permission::Closed] {
        rig.put_topic(TopicChange { permission: Some(permission), ..TopicChange::default() });
        assert_eq!(rig.send_merged(vec![send_of(vec![parcel()])]), [Err(Code::TopicClosed)]);
    }
    rig.now_ms += 6;
    rig.run(Command::FireTimers);
    assert_eq!(rig.bounds(&topic(), 0), 0..1);
    rig.assert_no_leak();
}

#[test]
fn a_priority_is_a_queue_and_what_has_none_is_lowest() {
    let mut rig = Rig::new();
    rig.put_topic(counts(4, 4));
    let routes = [Route::Priority(2), Route::Priority(9), Route::NextInTurn, Route::NextInTurn];
    assert_eq!(rig.queues_of(&routes), [2, 3, 0, 0]);
    assert!(rig.layout().1.priorities);
}
