//! Sends, deduplication, timers, transactions and retention.

use holdfast_model::{RecallHandle, Sequence};

use super::*;

#[test]
fn a_refused_send_stores_nothing_and_leaves_its_neighbours_their_slots() {
    let mut rig = Rig::new();
    let bad = || send_of(vec![parcel(), Parcel { route: Route::Queue(QueueId(1)), ..parcel() }]);
    assert_eq!(rig.send_merged(vec![bad()]), [Err(Code::QueueNotFound)]);
    assert!(rig.view().topics.is_empty() && rig.pinned().is_empty());

    let replies = rig.send_merged(vec![send_of(vec![parcel()]), bad(), send_of(vec![parcel()])]);
    let stored: Vec<_> = replies
        .iter()
        .flatten()
        .flatten()
        .map(|each| (offset_of(each), each.locator.slot()))
        .collect();
    assert_eq!(stored, [(0, 0), (1, 3)]);
    rig.assert_no_leak();
}

#[test]
fn queues_take_turns_and_a_key_keeps_its_queue_when_more_are_added() {
    let mut rig = Rig::new();
    let queues =
        |placements: Vec<Placement>| placements.iter().map(|each| each.queue.0).collect::<Vec<_>>();
    let keyed = || (0..4).map(|hash| Parcel { route: Route::KeyHash(hash), ..parcel() }).collect();
    rig.put_topic(TopicChange { queues: Some(2), ..TopicChange::default() });
    assert_eq!(queues(rig.send(vec![parcel(); 3])), [0, 1, 0]);
    assert_eq!(queues(rig.send(keyed())), [0, 1, 0, 1]);
    rig.put_topic(TopicChange { queues: Some(3), ..TopicChange::default() });
    assert_eq!(queues(rig.send(vec![parcel(); 3])), [1, 2, 0]);
    assert_eq!(queues(rig.send(keyed())), [0, 1, 0, 1]);
}

#[test]
fn a_repeated_sequence_gets_its_first_answer() {
    let mut rig = Rig::new();
    let numbered = |number| Send {
        sequence: Some(Sequence { producer: 9, epoch: 0, number }),
        ..send_of(vec![parcel(); 2])
    };
    let first = rig.send_merged(vec![numbered(0), numbered(2), numbered(1)]);
    assert_eq!(first[1], Err(Code::SequenceGap));
    assert_eq!(
        rig.send_merged(vec![numbered(0), numbered(1)]),
        [first[0].clone(), first[2].clone()]
    );
    assert_eq!(rig.bounds(&topic(), 0), 0..4);
    rig.now_ms += 3_600_000;
    assert_eq!(rig.send_merged(vec![numbered(2)]), [Err(Code::ProducerExpired)]);
}

#[test]
fn the_same_id_and_content_is_stored_once_within_the_window() {
    let mut rig = Rig::new();
    let with = |id, content| Parcel { fingerprint: Some((id, content)), ..parcel() };
    let offsets = |placements: Vec<Placement>| placements.iter().map(offset_of).collect::<Vec<_>>();
    assert_eq!(
        offsets(rig.send(vec![with(1, 1), with(1, 1), with(1, 2), with(2, 1)])),
        [0, 0, 1, 2]
    );
    rig.now_ms += 119_999;
    assert_eq!(offsets(rig.send(vec![with(1, 1)])), [0]);
    let redelivery = Send { repeats: Repeats::Never, ..send_of(vec![with(2, 1)]) };
    assert_eq!(offsets(rig.send_merged(vec![redelivery]).remove(0).unwrap()), [3]);
    rig.now_ms += 1;
    assert_eq!(offsets(rig.send(vec![with(1, 1)])), [4]);
}

#[test]
fn a_new_history_takes_no_send_for_a_repeat_of_a_lost_one() {
    let mut rig = Rig::new();
    let with_ids = |ids: std::ops::Range<u64>| {
        ids.map(|id| Parcel { fingerprint: Some((id, 1)), ..parcel() }).collect()
    };
    let numbered = |producer| Send {
        sequence: Some(Sequence { producer, epoch: 0, number: 0 }),
        ..send_of(vec![parcel()])
    };
    let sends = |ids, producer| vec![send_of(with_ids(ids)), numbered(producer)];
    let kept = rig.send_merged(sends(0..2, 8));
    rig.send_merged(sends(2..2000, 9));

    let mut txn = rig.store.txn();
    crate::begin_history(&mut txn, 2..100).unwrap();
    txn.commit().unwrap();
    rig.index = 100;
    assert_eq!(rig.send_merged(sends(0..2, 8)), kept);
    let again = rig.send_merged(sends(2..2000, 9)).into_iter().flat_map(Result::unwrap);
    assert_eq!(again.filter(|it| it.locator.entry() == 102).count(), 1999);
}

#[test]
fn a_resend_is_matched_for_just_its_window_through_restarts_and_changes_and_each_copy_is_indexed() {
    let (mut rig, mut stored) = (Rig::new(), Vec::new());
    let mut window_ms = 0;
    for step in 0..1500 {
        let roll = holdfast_model::text_hash(&step.to_string());
        if step == 0 || roll.is_multiple_of(17) {
            window_ms =
                [1000, 120_000, 120_000, 300_000, 600_000][usize::try_from(roll % 5).unwrap()];
            let (queues, dedup_window_ms) = (Some(1), Some(window_ms));
            rig.put_topic(TopicChange { queues, dedup_window_ms, ..TopicChange::default() });
        }
        if roll.is_multiple_of(23) {
            rig.machine = StateMachine::new(0);
        }
        rig.now_ms += roll % 40_000;
        let id = roll >> 61;
        let earlier = stored.iter().rposition(|(of, until_ms)| *of == id && *until_ms > rig.now_ms);
        let placed = rig.send(vec![Parcel { fingerprint: Some((id, 7)), ..parcel() }]);
        assert_eq!(offset_of(&placed[0]), earlier.unwrap_or(stored.len()) as u64, "step {step}");
        stored.extend(earlier.is_none().then_some((id, rig.now_ms + window_ms)));
    }
    assert!((400..1100).contains(&stored.len()), "{}", stored.len());
    let rows = rig.store.read().scan::<crate::tables::Ids>(.., usize::MAX).unwrap();
    assert_eq!(rows.len(), stored.len());
}

#[test]
fn a_plain_a_delayed_and_a_half_message_are_no_repeats_of_each_other() {
    let half = Release::OnCommit { producer_group: "".into(), first_check_ms: 100 };
    let kinds = [Release::Now, Release::AfterMs(500), half];
    let mut rig = Rig::new();
    for (id, (first, second)) in (0..).zip((0..3).flat_map(|a| (0..3).map(move |b| (a, b)))) {
        let with = |kind: usize| Parcel {
            fingerprint: Some((id, 1)),
            release: kinds[kind].clone(),
            ..parcel()
        };
        let sent = rig.send(vec![with(first), with(second)]);
        assert_eq!(sent[0] == sent[1], first == second, "{sent:?}");
    }
}

#[test]
fn a_message_sent_again_after_its_recall_or_rollback_is_delivered() {
    let mut rig = Rig::new();
    let with = |id, release| vec![Parcel { fingerprint: Some((id, 1)), release, ..parcel() }];
    let delayed = || with(1, Release::AfterMs(500));
    let half = || with(2, Release::OnCommit { producer_group: "".into(), first_check_ms: 100 });

    let first = rig.send(delayed())[0];
    assert_eq!(rig.send(delayed()), [first]);
    let Placed::DueAt(due_ms) = first.state else { panic!("{first:?} is not delayed") };
    let handle = RecallHandle { due_ms, locator: first.locator };
    rig.run(Command::Recall { topic: topic(), handle, id: String::new() });
    let second = rig.send(delayed())[0];
    rig.now_ms += 501;
    rig.run(Command::FireTimers);
    assert_eq!(rig.send(delayed()), [second]);
    assert_eq!(rig.bounds(&topic(), 0), 0..1);

    let first = rig.send(half())[0];
    rig.run(Command::EndTransaction { locator: first.locator, commit: false });
    let second = rig.send(half())[0];
    rig.run(Command::EndTransaction { locator: second.locator, commit: true });
    assert_eq!(rig.send(half()), [second]);
    assert_eq!(rig.bounds(&topic(), 0), 0..2);
    rig.assert_no_leak();
}

#[test]
fn a_delayed_message_is_never_early_and_can_be_recalled_until_due() {
    let mut rig = Rig::new();
    let delays =
        [500, 500, 900, 10_000].map(|ms| Parcel { release: Release::AfterMs(ms), ..parcel() });
    let sent = rig.send(delays.into());
    let recall = |placement: Placement, id: &str| {
        let Placed::DueAt(due_ms) = placement.state else { panic!("{placement:?} is not delayed") };
        Command::Recall {
            topic: topic(),
            handle: RecallHandle { due_ms, locator: placement.locator },
            id: id.into(),
        }
    };
    for still_readable in ["second", ""] {
        assert_eq!(expect_reply!(rig.run(recall(sent[1], still_readable)), Recalled), "second");
    }
    for (step_ms, readable) in [(500, 0), (1, 1), (399, 1), (1, 2)] {
        rig.now_ms += step_ms;
        rig.run(Command::FireTimers);
        assert_eq!(rig.bounds(&topic(), 0), 0..readable, "at {}", rig.now_ms);
    }
    assert_eq!(rig.try_run(recall(sent[0], "first")), Err(Code::NotFound));
    assert_eq!(rig.view().totals.next_timer_ms, Some(1_010_001));
    rig.assert_no_leak();
}

#[test]
fn timers_of_one_millisecond_fire_over_several_rounds_and_none_is_passed_over() {
    let mut rig = Rig::new();
    let at = |due_ms, count| vec![Parcel { release: Release::AtMs(due_ms), ..parcel() }; count];
    let now_ms = rig.now_ms;
    rig.send([at(now_ms, 5000), at(now_ms + 900, 1)].concat());
    for readable in [4096, 5000, 5000] {
        rig.run(Command::FireTimers);
        assert_eq!(rig.bounds(&topic(), 0), 0..readable);
    }
    // The last round found nothing due, and so began at the timer that is left.
    rig.send(at(now_ms, 1));
    rig.run(Command::FireTimers);
    assert_eq!(rig.bounds(&topic(), 0), 0..5001);
    assert_eq!(rig.view().totals.next_timer_ms, Some(now_ms + 900));
    rig.assert_no_leak();
}

#[test]
fn a_verdict_can_be_repeated_but_not_reversed() {
    let mut rig = Rig::new();
    let half = Parcel {
        release: Release::OnCommit { producer_group: "".into(), first_check_ms: 100 },
        ..parcel()
    };
    let sent: Vec<_> = rig.send(vec![half; 3]).iter().map(|each| each.locator).collect();
    assert_eq!(rig.bounds(&topic(), 0), 0..0);
    for (locator, commit) in [(sent[0], true), (sent[1], false)] {
        rig.run(Command::EndTransaction { locator, commit });
        rig.run(Command::EndTransaction { locator, commit });
        assert_eq!(
            rig.try_run(Command::EndTransaction { locator, commit: !commit }),
            Err(Code::Conflict)
        );
    }
    assert_eq!(rig.bounds(&topic(), 0), 0..1);

    let claim = Command::ClaimChecks { halves: sent.clone() };
    assert_eq!(rig.run(claim.clone()), Reply::Claimed(vec![]));
    for check in 0..20 {
        rig.now_ms += if check < 16 { 30_001 } else { 300_001 };
        rig.run(Command::AbandonHalves { halves: sent.clone() });
        assert_eq!(rig.run(claim.clone()), Reply::Claimed(vec![sent[2]]));
        assert_eq!(rig.run(claim.clone()), Reply::Claimed(vec![]), "another node asks too");
    }
    rig.now_ms += 30_001;
    assert_eq!(rig.run(claim), Reply::Claimed(vec![]), "the later checks are rarer");
    rig.now_ms += crate::tables::HalfRow::LIFETIME_MS;
    rig.report(true);
    rig.run(Command::AbandonHalves { halves: sent.clone() });
    assert_eq!(
        rig.try_run(Command::EndTransaction { locator: sent[2], commit: true }),
        Err(Code::Conflict)
    );
    rig.assert_no_leak();
}

#[test]
fn retention_takes_the_oldest_by_size_and_by_age_but_no_pending_message() {
    let mut rig = Rig::new();
    let limits = TopicChange {
        queues: Some(2),
        retention: Some(Retention::Millis(1000)),
        retention_bytes: Some(55),
        ..TopicChange::default()
    };
    let to = |queue, count| vec![Parcel { route: Route::Queue(QueueId(queue)), ..parcel() }; count];
    rig.put_topic(limits);
    rig.send([to(1, 4), vec![Parcel { release: Release::AfterMs(5000), ..parcel() }]].concat());
    rig.now_ms += 600;
    rig.send(to(0, 3));
    rig.trim();
    assert_eq!([0, 1].map(|queue| rig.bounds(&topic(), queue)), [0..3, 2..4]);
    rig.now_ms += 401;
    rig.trim();
    assert_eq!([0, 1].map(|queue| rig.bounds(&topic(), queue)), [0..3, 4..4]);
    rig.now_ms += 600;
    rig.trim();
    assert_eq!((rig.bounds(&topic(), 0), rig.pinned()), (3..3, vec![2]));
    rig.assert_no_leak();
}

#[test]
fn a_topic_made_again_inherits_nothing() {
    let mut rig = Rig::new();
    let identified = || Parcel { fingerprint: Some((1, 1)), ..parcel() };
    rig.send(vec![parcel(), identified(), Parcel { release: Release::AfterMs(1), ..parcel() }]);
    rig.run(Command::Commit {
        of: of(),
        queue: QueueId(0),
        offset: Offset(2),
        fence: holdfast_model::Fence::None,
    });
    rig.run(Command::DeleteTopic { topic: topic() });
    assert_eq!(offset_of(&rig.send(vec![identified()])[0]), 0);
    rig.now_ms += 10;
    rig.run(Command::FireTimers);
    assert_eq!(rig.bounds(&topic(), 0), 0..1);
    assert!(rig.view().offsets.values().all(|row| row.offset == Offset(0)));
    rig.assert_no_leak();
}

#[test]
fn a_classic_send_is_stored_every_time_unless_its_topic_opts_in() {
    let mut rig = Rig::new();
    let twice = |rig: &mut Rig| {
        let parcels = vec![Parcel { fingerprint: Some((1, 1)), ..parcel() }; 2];
        let send = Send { repeats: Repeats::ByIdIfOptedIn, ..send_of(parcels) };
        rig.send_merged(vec![send]).remove(0).unwrap().iter().map(offset_of).collect::<Vec<_>>()
    };
    assert_eq!(twice(&mut rig), [0, 1]);
    rig.put_topic(TopicChange { dedup_classic: Some(true), ..TopicChange::default() });
    assert_eq!(twice(&mut rig), [2, 2]);
    rig.now_ms += 120_000;
    assert_eq!(twice(&mut rig), [3, 3]);
    let findable = rig.store.read().scan::<crate::tables::Ids>(.., 9).unwrap();
    assert_eq!(findable.len(), 4);
}

#[test]
fn a_producer_id_is_refused_on_a_second_topic() {
    let mut rig = Rig::new();
    let mut send = |topic: &str, number| {
        let sequence = Some(holdfast_model::Sequence { producer: 7, epoch: 0, number });
        let commands = vec![Command::Send(Send { sequence, ..send_of(vec![parcel()]) })];
        let draft = Draft {
            topic: TopicName::new(topic).ok(),
            commands,
            messages: vec![Message::default()],
        };
        let reply = rig.apply(&draft).remove(0).map_err(|error| error.code)?;
        Ok(expect_reply!(reply, Placed)[0].1)
    };
    assert_eq!([send("one", 0), send("one", 0)], [Ok(false), Ok(true)]);
    assert_eq!([send("other", 0), send("other", 1)], [Err(Code::Conflict); 2]);
    assert_eq!(send("one", 1), Ok(false));
}

#[test]
fn pending_messages_are_counted_until_they_are_released() {
    let mut rig = Rig::new();
    let half = Release::OnCommit { producer_group: "".into(), first_check_ms: 100 };
    let sent = rig.send(
        [Release::AfterMs(5), Release::AfterMs(99), half]
            .map(|release| Parcel { release, ..parcel() })
            .into(),
    );
    let pending = |rig: &Rig| {
        let view = rig.view();
        let counts = view.pending(view.topic(&topic()).unwrap().id);
        (counts.delayed, counts.half, counts.bytes)
    };
    assert_eq!(pending(&rig), (2, 1, 30));
    rig.now_ms += 10;
    rig.run(Command::FireTimers);
    rig.run(Command::EndTransaction { locator: sent[2].locator, commit: false });
    assert_eq!(pending(&rig), (1, 0, 10));
    rig.assert_no_leak();
}
