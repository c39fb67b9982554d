//! What retention waits for, and what it counts.

use holdfast_model::{FilterText, Member, MemberId, Protocol};

use super::*;

/// Ten messages, of which the group has finished four.
fn rig_with_a_slow_group() -> Rig {
    let mut rig = Rig::new();
    rig.now_ms += 1000 * HOUR_MS;
    rig.send(vec![parcel(); 10]);
    rig.commit_to(4);
    rig
}

fn held_by_the_group() -> Holders {
    [(topic(), [group()].into())].into()
}

impl Rig {
    fn missed(&self) -> u64 {
        self.view().contacts_of(&group()).map(|(_, contact)| contact.missed).sum()
    }
}

#[test]
fn by_default_a_message_goes_when_it_is_old_and_finished() {
    let mut rig = rig_with_a_slow_group();
    rig.now_ms += 72 * HOUR_MS;
    assert_eq!((rig.trim(), rig.bounds(&topic(), 0)), (Holders::new(), 0..10));
    rig.now_ms += 1;
    assert_eq!((rig.trim(), rig.bounds(&topic(), 0)), (held_by_the_group(), 4..10));
    rig.commit_to(10);
    assert_eq!((rig.trim(), rig.bounds(&topic(), 0)), (Holders::new(), 10..10));
    assert_eq!(rig.missed(), 0);
    rig.assert_no_leak();
}

#[test]
fn a_group_without_a_consumer_holds_back_for_30_days_or_for_3_when_disks_are_short() {
    for (disks_are_short, hours) in [(false, 30 * 24), (true, 72)] {
        let mut rig = rig_with_a_slow_group();
        rig.now_ms += HOUR_MS;
        rig.commit_to(4);
        rig.now_ms += hours * HOUR_MS;
        assert_eq!(rig.trim_when(disks_are_short), held_by_the_group());
        rig.now_ms += 1;
        assert_eq!(rig.trim_when(disks_are_short), Holders::new());
        assert_eq!((rig.bounds(&topic(), 0), rig.missed()), (10..10, 6));
    }
}

#[test]
fn a_member_that_is_stuck_still_counts_as_a_consumer() {
    let mut rig = rig_with_a_slow_group();
    let id = MemberId::new("stuck").unwrap();
    let member = Member {
        id: id.clone(),
        protocol: Protocol::Classic,
        address: String::new(),
        subscriptions: [(topic(), FilterText { sql: false, text: "*".into() })].into(),
        attributes: Default::default(),
    };
    rig.run(Command::Join { group: group(), member });
    rig.now_ms += 999 * HOUR_MS;
    assert_eq!(rig.trim_when(true), held_by_the_group());
    rig.run(Command::Leave { members: vec![(group(), id)] });
    rig.now_ms += 71 * HOUR_MS;
    assert_eq!(rig.trim_when(true), held_by_the_group());
}

#[test]
fn no_group_holds_back_what_a_user_has_set_and_each_counts_what_it_missed() {
    let by_age = |hours| TopicChange {
        retention: Some(Retention::Millis(hours * HOUR_MS)),
        ..Default::default()
    };
    let by_size = TopicChange { retention_bytes: Some(30), ..TopicChange::default() };
    for (change, hours, kept, missed) in
        [(by_age(1), 2, 10..10, 6), (by_age(72), 73, 10..10, 6), (by_size, 0, 7..10, 3)]
    {
        let mut rig = rig_with_a_slow_group();
        rig.put_topic(change);
        rig.now_ms += hours * HOUR_MS;
        assert_eq!(rig.trim(), Holders::new());
        assert_eq!((rig.bounds(&topic(), 0), rig.missed()), (kept, missed), "{change:?}");
        rig.run(Command::DeleteTopic { topic: topic() });
        assert_eq!(rig.missed(), missed);
    }
}

#[test]
fn a_topic_can_return_to_the_default() {
    let mut rig = rig_with_a_slow_group();
    for retention in [Retention::Millis(72 * HOUR_MS), Retention::Default] {
        rig.put_topic(TopicChange { retention: Some(retention), ..TopicChange::default() });
    }
    rig.now_ms += 73 * HOUR_MS;
    assert_eq!(rig.trim(), held_by_the_group());
}

#[test]
fn nothing_ages_while_the_cluster_does_not_run() {
    let mut rig = rig_with_a_slow_group();
    rig.put_topic(TopicChange {
        retention: Some(Retention::Millis(20_000)),
        ..TopicChange::default()
    });
    let release = Release::OnCommit { producer_group: "".into(), first_check_ms: 0 };
    let half = rig.send(vec![Parcel { release, ..parcel() }])[0].locator;
    rig.now_ms += 15_000;
    rig.report(true);

    rig.now_ms += 900 * HOUR_MS;
    // Also before the pause has been reported.
    rig.run(Command::Trim(vec![crate::command::Trim { topic: topic(), absent: Vec::new() }]));
    rig.report(false);
    rig.run(Command::AbandonHalves { halves: vec![half] });
    rig.now_ms += 5000;
    rig.trim();
    assert_eq!((rig.bounds(&topic(), 0), rig.view().totals.halves), (0..10, 1));
    rig.now_ms += 1;
    rig.trim();
    assert_eq!(rig.bounds(&topic(), 0), 10..10);
}

#[test]
fn a_report_that_was_overtaken_counts_for_nothing() {
    let mut rig = rig_with_a_slow_group();
    let since_ms = rig.view().clock.as_of_ms;
    for _ in 0..2 {
        rig.now_ms += 50 * HOUR_MS;
        rig.run(Command::ReportRunningTime { span_ms: since_ms..rig.now_ms, ran_ms: 50 * HOUR_MS });
    }
    assert_eq!(rig.view().clock.as_of_ms, since_ms + 50 * HOUR_MS);
}
