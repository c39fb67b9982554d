//! Dead letters: each once, and kept until told otherwise.

use holdfast_model::{GroupChange, Retention, Settlement};

use super::{
    leases::{next, rig_with, seen},
    *,
};
use crate::{
    command::{DetachLetters, Requeue},
    tables::{Letters, Origins},
};

pub(super) fn hand_over(offset: u64, attempts: u32) -> Command {
    Command::Retry { of: of(), queue: QueueId(0), offset: Offset(offset), attempts }
}

fn replay_from(offset: u64) -> Command {
    let origin = Requeue { topic: topic(), queue: QueueId(0), offset: Offset(0), key: None };
    Command::Replay { group: group(), letters: vec![(Offset(offset), Some(origin))] }
}

impl Rig {
    fn letters(&self) -> std::ops::Range<u64> {
        self.view()
            .dead_letters(&group())
            .map_or(0..0, |(_, it)| it.span().start.0..it.span().end.0)
    }
}

#[test]
fn a_message_that_is_handed_over_twice_is_retried_once_and_makes_one_letter() {
    let mut rig = rig_with(1, GroupChange { max_attempts: Some(2), ..GroupChange::default() });
    rig.commit_to(1);
    rig.run(hand_over(0, 1));
    rig.run(hand_over(0, 1));
    rig.now_ms += 2000;
    let retried = rig.receive(9, next());
    assert_eq!(seen(&retried), [(0, 2)]);
    rig.settle(retried[0], Settlement::Nack(None)).unwrap();
    rig.run(hand_over(0, 2));
    assert_eq!(rig.letters(), 0..1);

    // Once its letter has been replayed, it can fail anew.
    rig.run(replay_from(0));
    let replayed = rig.receive(9, next())[0];
    rig.settle(replayed, Settlement::DeadLetter).unwrap();
    assert_eq!(rig.letters(), 1..2);
    rig.assert_no_leak();
}

#[test]
fn a_message_whose_retry_has_ended_can_be_handed_over_again() {
    let mut rig = rig_with(1, GroupChange::default());
    rig.commit_to(1);
    for _ in 0..2 {
        rig.run(hand_over(0, 1));
        rig.now_ms += 2000;
        let retried = rig.receive(9, next())[0];
        rig.settle(retried, Settlement::Ack).unwrap();
    }
}

#[test]
fn letters_stay_until_they_are_replayed_or_dropped() {
    let mut rig = rig_with(3, GroupChange::default());
    (0..3).for_each(|offset| _ = rig.run(hand_over(offset, 99)));
    rig.now_ms += 9000 * HOUR_MS;
    rig.trim();
    assert_eq!((rig.bounds(&topic(), 0), rig.letters()), (3..3, 0..3));

    rig.run(replay_from(0));
    let drop = Command::DropLetters { group: group(), offsets: vec![Offset(0)..Offset(2)] };
    assert_eq!([(); 2].map(|()| rig.run(drop.clone())), [Reply::Letters(1), Reply::Letters(0)]);
    rig.trim();
    assert_eq!(rig.bounds(&group().dead_letter_topic(), 0), 2..3);
    rig.assert_no_leak();
}

#[test]
fn a_letter_whose_topic_is_gone_is_refused_and_kept() {
    let mut rig = rig_with(1, GroupChange::default());
    rig.run(hand_over(0, 99));
    rig.run(Command::DeleteTopic { topic: topic() });
    assert_eq!((rig.try_run(replay_from(0)), rig.letters()), (Err(Code::TopicNotFound), 0..1));
    rig.put_topic(TopicChange::default());
    assert_eq!(rig.run(replay_from(0)), Reply::Letters(1));
    rig.assert_no_leak();
}

#[test]
fn a_seek_forgets_only_what_the_queue_still_has() {
    for every_queue in [true, false] {
        let mut rig = rig_with(1, GroupChange::default());
        rig.run(hand_over(0, 1));
        rig.now_ms += HOUR_MS;
        rig.send(vec![parcel(); 2]);
        rig.run(hand_over(1, 1));
        rig.run(hand_over(2, 99));
        let origin = Requeue { topic: topic(), queue: QueueId(0), offset: Offset(2), key: None };
        rig.run(Command::Replay { group: group(), letters: vec![(Offset(0), Some(origin))] });
        let retention = Some(Retention::Millis(HOUR_MS / 2));
        rig.put_topic(TopicChange { retention, ..TopicChange::default() });
        rig.trim();

        let seek = Command::Seek { of: of(), targets: vec![(QueueId(0), Offset(2))], every_queue };
        let sought = expect_reply!(rig.run(seek), Sought);
        assert_eq!((sought.forgotten, sought.kept), (2, 1));
        assert_eq!(seen(&rig.receive(9, next())), [(0, 2), (2, 1)]);
        rig.assert_no_leak();
    }
}

#[test]
fn a_chosen_letter_goes_alone_and_its_message_can_make_another() {
    let mut rig = rig_with(3, GroupChange::default());
    (0..3).for_each(|offset| _ = rig.run(hand_over(offset, 99)));
    let drop = Command::DropLetters { group: group(), offsets: vec![Offset(1)..Offset(2)] };
    assert_eq!([(); 2].map(|()| rig.run(drop.clone())), [Reply::Letters(1), Reply::Letters(0)]);
    assert_eq!(rig.run(replay_from(1)), Reply::Letters(0));
    (0..3).for_each(|offset| _ = rig.run(hand_over(offset, 99)));
    let waiting = rig.view().dead_letters(&group()).unwrap().1;
    assert_eq!(waiting.ranges(), [Offset(0)..Offset(1), Offset(2)..Offset(4)]);
    rig.run(replay_from(0));
    assert_eq!(rig.letters(), 2..4);
    rig.assert_no_leak();
}

#[test]
fn a_letter_that_was_dropped_is_not_missed() {
    let mut rig = rig_with(3, GroupChange::default());
    (0..3).for_each(|offset| _ = rig.run(hand_over(offset, 99)));
    rig.run(Command::DropLetters { group: group(), offsets: vec![Offset(1)..Offset(2)] });
    let (topic, retention) = (group().dead_letter_topic(), Some(Retention::Millis(1000)));
    let change = TopicChange { retention, ..TopicChange::default() };
    rig.run(Command::PutTopic { topic: topic.clone(), change, avoided: Vec::new() });
    rig.now_ms += HOUR_MS;
    rig.trim();
    assert_eq!(rig.view().contact(&group(), &topic).unwrap().missed, 2);
}

#[test]
fn a_letter_of_format_1_keeps_its_origin_when_it_is_detached() {
    let mut rig = rig_with(3, GroupChange::default());
    rig.run(hand_over(2, 99));
    let letters = rig.view().dead_letters(&group()).unwrap().0;
    let mut txn = rig.store.txn();
    let (key, _) = txn.scan::<Letters>(.., 1).unwrap().remove(0);
    txn.delete::<Letters>(&key);
    txn.delete::<Origins>(&(letters, Offset(0)));
    txn.commit().unwrap();

    let (runs, until) = (vec![Offset(0)..Offset(1)], Offset(1));
    let detach =
        Command::DetachLetters(DetachLetters { group: group(), topic: letters, runs, until });
    rig.apply(&Draft {
        topic: Some(topic()),
        commands: vec![detach],
        messages: vec![Message::default()],
    });
    let origin = rig.store.read().get::<Origins>(&(letters, Offset(0))).unwrap();
    assert_eq!(origin.map(|row| row.value.offset), Some(Offset(2)));
    assert!(rig.view().recent_runs.from(letters, QueueId(0), Offset(0)).is_empty());
    rig.run(hand_over(2, 99));
    assert_eq!(rig.letters(), 0..1);
    rig.assert_no_leak();
}
