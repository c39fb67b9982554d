//! What users pay for, their shares, and the bounds of the audit trail.

use std::time::Duration;

use holdfast_model::{
    AccessKey, FilterText, GroupChange, Locator, Member, MemberId, Protocol, RecallHandle,
    Settlement, limits,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{leases::next, *};
use crate::{
    Actor, Change,
    command::{Granted, Lease, Purge, Requeue, Skip, Toll, Whereabouts},
    tables::{Audit, Footprint},
};

fn payer(name: &str) -> Option<Payer> {
    Some(Payer { user: UserId::of(name), has_share: true, toll: Toll::default() })
}

fn named(group: usize) -> Consumption {
    Consumption::new(&GroupName::new(&format!("g{group}")).unwrap(), &topic())
}

fn put_topic(number: usize) -> Command {
    let change = TopicChange { queues: Some(1), ..TopicChange::default() };
    Command::PutTopic {
        topic: TopicName::new(&format!("t{number}")).unwrap(),
        change,
        avoided: Vec::new(),
    }
}

fn give_up(of: Consumption, offset: Offset) -> Command {
    Command::Retry { of, queue: QueueId(0), offset, attempts: 99 }
}

fn join(id: &str, filter_bytes: usize) -> Command {
    let member = Member {
        id: MemberId::new(id).unwrap(),
        protocol: Protocol::Native,
        address: String::new(),
        subscriptions: [(topic(), FilterText { sql: false, text: "x".repeat(filter_bytes) })]
            .into(),
        attributes: Default::default(),
    };
    Command::Join { group: group(), member }
}

impl Rig {
    /// Applies the commands in one entry, and returns how many were not refused.
    fn run_all(&mut self, commands: impl Iterator<Item = Command>) -> usize {
        self.apply(&Draft { commands: commands.collect(), ..Draft::default() })
            .iter()
            .flatten()
            .count()
    }

    fn footprint(&self, name: &str) -> Footprint {
        self.view().usage(UserId::of(name)).footprint
    }
}

/// Counted afresh from the messages, since an underflow in apply would stop every node.
#[test]
fn stored_bytes_add_up_whatever_users_do() {
    for seed in 0..10 {
        let (mut rig, mut random) = (Rig::new(), StdRng::seed_from_u64(seed));
        let (mut placed, mut granted) = (Vec::<Placement>::new(), Vec::<Granted>::new());
        for _ in 0..300 {
            rig.now_ms += random.random_range(0..40);
            rig.payer = [payer("shop"), payer("ads"), None][random.random_range(0..3)];
            let earlier =
                placed.get(placed.len().saturating_sub(random.random_range(1..9))).copied();
            let command = match (random.random_range(0..24), earlier) {
                (0..6, _) | (_, None) => {
                    let parcels = (0..random.random_range(1..5)).map(|_| {
                        let half =
                            Release::OnCommit { producer_group: "".into(), first_check_ms: 0 };
                        let release = [Release::Now, Release::Now, Release::AfterMs(60), half];
                        let release = release[random.random_range(0..4)].clone();
                        Parcel { release, bytes: random.random_range(0..99), ..parcel() }
                    });
                    placed.extend(rig.send(parcels.collect()));
                    continue;
                }
                (6..10, Some(Placement { locator, state, .. })) => match state {
                    Placed::Queued(offset) => give_up(of(), offset),
                    Placed::Half => Command::EndTransaction { locator, commit: random.random() },
                    Placed::DueAt(due_ms) => Command::Recall {
                        topic: topic(),
                        handle: RecallHandle { due_ms, locator },
                        id: String::new(),
                    },
                },
                (10, _) => Command::FireTimers,
                (11, _) => {
                    Command::ClaimChecks { halves: placed.iter().map(|it| it.locator).collect() }
                }
                (12, _) => {
                    let topic = if random.random() { topic() } else { group().dead_letter_topic() };
                    let change = TopicChange {
                        retention_bytes: Some(random.random_range(0..300)),
                        queues: Some(1),
                        ..Default::default()
                    };
                    rig.run(Command::PutTopic { topic, change, avoided: Vec::new() });
                    rig.trim();
                    continue;
                }
                (13..15, _) if rig.view().ledgers.len() == 1 => {
                    granted.extend(rig.receive(3, next()));
                    continue;
                }
                (15..17, _) => {
                    let receipts = granted.drain(..).map(|it| it.receipt).collect();
                    let settlement = [Settlement::DeadLetter, Settlement::Release(Duration::ZERO)]
                        [random.random_range(0..2)];
                    Command::Settle { group: group(), receipts, settlement }
                }
                (17, _) => {
                    let from = rig.view().dead_letters(&group()).unwrap_or_default().1.span().start;
                    let origin =
                        Requeue { topic: topic(), queue: QueueId(0), offset: Offset(0), key: None };
                    let chosen = from.plus(random.random_range(0..3));
                    Command::Replay { group: group(), letters: vec![(chosen, Some(origin))] }
                }
                (21, _) if let Ok(row) = rig.view().topic(&topic()) => {
                    let part = (rig.now_ms - 50, vec![Offset(random.random_range(0..30))]);
                    let before = Some(part).filter(|_| random.random());
                    Command::Purge(Purge { topic: topic(), id: row.id, before, unacked: 0 })
                }
                (22, _) => Command::Skip(Skip {
                    returns_as_copy: false,
                    of: of(),
                    queue: QueueId(0),
                    offset: granted.last().map_or(Offset(0), |it| it.message.offset),
                    found: granted
                        .last()
                        .map_or(Whereabouts::Next, |it| Whereabouts::Leased(it.receipt.lease)),
                    dead_letter: random.random(),
                }),
                (18, _) => match random.random_range(0..4) {
                    0 => Command::DeleteTopic { topic: topic() },
                    1 => Command::DeleteTopic { topic: group().dead_letter_topic() },
                    2 => Command::DeleteGroup { group: group() },
                    _ => Command::Leave { members: vec![(group(), MemberId::new("m").unwrap())] },
                },
                (19, _) => Command::ClearGrave {
                    grave: rig.view().graves.keys().next().copied().unwrap_or(0),
                },
                (20, _) => join("m", random.random_range(0..999)),
                _ => {
                    let filter = Some(FilterText {
                        sql: false,
                        text: "x".repeat(random.random_range(0..999)),
                    });
                    Command::Subscribe { of: of(), filter, start: Vec::new() }
                }
            };
            _ = rig.try_run(command);
            rig.assert_usages_add_up();
        }
        rig.assert_no_leak();
    }
}

#[test]
fn no_user_takes_all_topics_or_groups_not_even_with_dead_letters() {
    let (mut rig, half) = (Rig::new(), usize::try_from(limits::NAMED_THINGS).unwrap() / 2);
    rig.send(vec![parcel()]);
    rig.payer = payer("shop");
    let groups = (0..2 * half)
        .map(|it| Command::PutGroup { group: named(it).group, change: GroupChange::default() });
    assert_eq!(rig.run_all(groups), half);
    assert_eq!(rig.run_all((0..half).map(put_topic)), half / 2);
    assert_eq!(rig.run_all((0..half).map(|it| give_up(named(it), Offset(0)))), half);
    // Its dead letters stay, and so it gets no new group for the one that it deletes.
    rig.run(Command::DeleteGroup { group: named(0).group });
    assert_eq!(rig.try_run(give_up(named(half), Offset(0))), Err(Code::LimitReached));
    assert_eq!(rig.footprint("shop").topics, 7500);

    rig.payer = payer("ads");
    rig.run(give_up(of(), Offset(0)));
    assert_eq!(rig.run_all((half..2 * half).map(put_topic)), 1248);
}

#[test]
fn a_member_and_a_groups_filters_cost_the_most_that_they_have_been() {
    let mut rig = Rig::new();
    rig.send(vec![parcel()]);
    rig.payer = payer("shop");
    let rows =
        [640, 0, 640, 1280].map(|bytes| (rig.run(join("m", bytes)), rig.footprint("shop").rows).1);
    assert_eq!(rows, [33, 33, 33, 43]);
    for number in 0..40 {
        let filter = Some(FilterText { sql: false, text: format!("{number:>640}") });
        rig.run(Command::Subscribe { of: of(), filter, start: Vec::new() });
    }
    assert_eq!(rig.footprint("shop").rows, 43 + 16 * 10);
    rig.assert_no_leak();
}

#[test]
fn a_member_whose_subscription_is_past_the_share_does_not_join() {
    let mut rig = Rig::new();
    rig.put_topic(TopicChange { queues: Some(limits::QUEUES), ..TopicChange::default() });
    rig.payer = payer("shop");
    let subscribe = |it| Command::Subscribe { of: named(it), filter: None, start: Vec::new() };
    assert_eq!(rig.run_all((0..200).map(subscribe)), 193);
    assert_eq!(rig.try_run(join("m", 0)), Err(Code::LimitReached));
    assert!(rig.view().members.is_empty());
    rig.payer = payer("ads");
    rig.run(join("m", 0));
}

#[test]
fn a_node_that_catches_up_owes_only_what_is_recent() {
    let (mut rig, shop) = (Rig::new(), UserId::of("shop"));
    let toll = Toll { cost_us: 1_000_000, most_stored_bytes: 0 };
    rig.payer = payer("shop").map(|payer| Payer { toll, ..payer });
    for _ in 0..600 {
        rig.now_ms += 1000;
        rig.send(vec![parcel()]);
    }
    assert_eq!(rig.view().usage(shop).paid_at_us, (rig.now_ms + 1000) * 1000);
}

#[test]
fn groups_at_their_limit_of_leases_leave_the_next_its_own() {
    let mut rig = Rig::new();
    (0..11).for_each(|_| _ = rig.send(vec![parcel(); 10_000]));
    for (number, wanted, granted) in (0..5).map(|it| (it, 11, 100_000)).chain([(5, 1, 10_000)]) {
        rig.run(Command::Subscribe { of: named(number), filter: None, start: Vec::new() });
        let ledger = *rig.view().ledgers.keys().last().unwrap();
        let (again, claims) = (Vec::new(), vec![next()]);
        let lease = Lease {
            ledger,
            max_messages: 10_000,
            lease_ms: 9,
            request: None,
            renewable: false,
            again,
            claims,
        };
        let leased = (0..wanted)
            .map(|_| expect_reply!(rig.run(Command::Lease(lease.clone())), Leased).len());
        assert_eq!(leased.sum::<usize>(), granted);
        assert!(rig.view().leases.size() <= 65_536);
    }
    (0..2).for_each(|_| rig.view.leases.drop_idle());
    assert_eq!((rig.view().leases.size(), rig.view().totals.leases), (0, 510_000));
}

#[test]
fn a_half_that_nobody_ends_is_asked_about_for_three_days() {
    let mut rig = Rig::new();
    rig.payer = payer("shop");
    let release = Release::OnCommit { producer_group: "".into(), first_check_ms: 0 };
    let halves: Vec<Locator> = vec![rig.send(vec![Parcel { release, ..parcel() }])[0].locator];
    let mut checks = 0;
    while rig.view().totals.halves > 0 {
        checks +=
            expect_reply!(rig.run(Command::ClaimChecks { halves: halves.clone() }), Claimed).len();
        rig.assert_usages_add_up();
        rig.now_ms += 3_600_000;
        rig.report(true);
    }
    assert_eq!((checks, rig.view().usage(UserId::of("shop")).stored_bytes), (72, 0));
}

#[test]
fn the_audit_trail_is_bounded_for_each_user_and_in_all() {
    let (mut rig, each) = (Rig::new(), usize::try_from(limits::AUDIT_EVENTS_OF_USER).unwrap());
    let mut note = |user: &str, count| {
        let actor = Actor { user: AccessKey::new(user).ok(), address: String::new() };
        let change = Change::new("a", "b", &().into(), &().into());
        rig.run_all(std::iter::repeat_n(
            Command::Audited(actor, Box::new(Command::Note(change))),
            count,
        ));
        let first = rig.store.read().scan::<Audit>(.., 2).unwrap();
        (first.iter().map(|(number, _)| *number).collect::<Vec<_>>(), rig.view().totals.events)
    };
    note("root", 1);
    assert_eq!(note("busy", each + 5), (vec![1, 7], 10_001));
    (0..8).for_each(|number| _ = note(&number.to_string(), each));
    assert_eq!(note("last", each), (vec![7, 8], limits::AUDIT_EVENTS));
}
