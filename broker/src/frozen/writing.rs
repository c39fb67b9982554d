//! Writes the files of today's format, with every table and every command in them.

use std::{collections::BTreeSet, time::Duration};

use holdfast_queue::{
    command::{self, Command, Consumption},
    mirroring::{Awaits, CopyTo, GroupCopy, LaneRow, Progress, Report},
};
use holdfast_storage::FORMAT_VERSION;

use super::*;

const DAY: Duration = Duration::from_hours(24);

/// In several runs, so that the directory has both table files and a write-ahead log.
#[test]
fn todays_format_is_frozen_with_every_table() {
    let fixture = fixture(FORMAT_VERSION);
    if std::env::var_os("FREEZE_FORMAT").is_some() {
        assert!(!fixture.exists(), "{fixture:?} is frozen");
        let dir = tempfile::tempdir().unwrap();
        serve(dir.path(), async |_, session| write_messages(&session).await);
        serve(dir.path(), async |broker, session| write_groups(broker, &session).await);
        serve(dir.path(), async |broker, session| {
            write_shards(&session).await;
            write_mirrors(&session).await;
            // This has the shards keep what they deliver to each other.
            drop(session.backup().await.unwrap());
            write_failures(&session).await;
            write_operations(broker, &session).await;
            fs::write(fixture.with_extension("backup"), back_up(&session).await).unwrap();
        });
        copy(dir.path(), &fixture);
        fs::write(fixture.with_extension("txt"), listing(&open(dir.path()))).unwrap();
    }
    let listing = fs::read_to_string(fixture.with_extension("txt")).unwrap();
    assert_eq!(missing_from(&listing), [""; 0], "new tables and commands need a new format");
}

/// The tables that have no row in it, and the commands that it lacks.
fn missing_from(listing: &str) -> Vec<String> {
    let (entries, rows): (Vec<_>, Vec<_>) =
        listing.lines().partition(|line| line.starts_with(char::is_numeric));
    let filled = BTreeSet::from_iter(rows.iter().filter_map(|row| row.split(' ').next()));
    let used = BTreeSet::from_iter(
        entries.iter().flat_map(|entry| entry.split(|it: char| !it.is_alphanumeric())),
    );

    let empty = tempfile::tempdir().unwrap();
    let tables = tables::dump(&open(empty.path()).read()).into_iter().map(|(table, _)| table);
    // Serde names all variants when it meets an unknown one.
    let refusal = serde_json::from_str::<Command>(r#""""#).unwrap_err().to_string();
    let commands = Vec::from_iter(
        refusal.split('`').skip(3).step_by(2).filter(|it| !it.ends_with("OfFormat1")),
    );
    assert!(commands.contains(&"Send"), "{refusal}");
    let lacking = commands.into_iter().filter(|it| !used.contains(it));
    tables.filter(|it| !filled.contains(it)).chain(lacking).map(str::to_owned).collect()
}

async fn back_up(session: &Session) -> Vec<u8> {
    let (mut backup, mut file) = (session.backup().await.unwrap(), Vec::new());
    while let Some(bytes) = backup.next_bytes().await.unwrap() {
        file.extend(bytes);
    }
    file
}

fn forever(queues: u32) -> TopicChange {
    TopicChange {
        queues: Some(queues),
        retention: Some(Retention::Millis(0)),
        ..TopicChange::default()
    }
}

async fn send(session: &Session, to: TopicName, message: Message, visibility: Visibility) -> Sent {
    let outgoing = Outgoing { message, queue: None, visibility };
    session.send(SendRequest::new(to, vec![outgoing])).await.unwrap().remove(0)
}

async fn write_messages(session: &Session) {
    for name in ["orders", "later", "%DLQ%billing"] {
        session.put_topic(&topic(name), forever(1)).await.unwrap();
    }
    let outgoing =
        |number, visibility| Outgoing { message: order(number), queue: None, visibility };
    let orders = SendRequest::new(
        topic("orders"),
        (0..4).map(|number| outgoing(number, Visibility::Now)).collect(),
    );
    let sequence = Some(Sequence { producer: 7, epoch: 1, number: 0 });
    session.send(SendRequest { sequence, ..orders }).await.unwrap();

    let half = || Visibility::OnCommit { producer_group: "shop".into(), first_check: None };
    let later =
        [half(), Visibility::After(DAY), half(), Visibility::After(366 * DAY), Visibility::At(1)];
    let later = (4..).zip(later).map(|(number, visibility)| outgoing(number, visibility)).collect();
    let sent = session.send(SendRequest::new(topic("later"), later)).await.unwrap();
    let (Outcome::Half(half), Outcome::Delayed(delayed)) = (sent[0].outcome, sent[1].outcome)
    else {
        panic!("{sent:?}")
    };
    session.pull(PullRequest::new(topic("later"), QueueId(0), Offset(0))).await.unwrap();
    session.end_transaction(half, true).await.unwrap();
    session.recall(&topic("later"), delayed).await.unwrap();
}

async fn write_groups(broker: &Broker, session: &Session) {
    let (orders, billing, audit, queue) =
        (topic("orders"), group("billing"), group("audit"), QueueId(0));
    let fifo = GroupChange {
        fifo: Some(true),
        max_attempts: Some(3),
        retry_delays_ms: Some(vec![5]),
        ..GroupChange::default()
    };
    session.put_group(&billing, fifo).await.unwrap();
    // Orders 0 and 1 become dead letters, 2 is to be retried, and 3 and the replayed 0 wait behind it.
    for settlement in [Settlement::DeadLetter, Settlement::DeadLetter, Settlement::Nack(None)] {
        let receipt =
            session.receive(ReceiveRequest::new(billing.clone(), orders.clone())).await.unwrap()[0]
                .receipt;
        broker
            .shards
            .root
            .write(Command::Renew { receipts: vec![receipt], lease_ms: 60_000 })
            .await
            .unwrap();
        session.settle(&billing, vec![receipt], settlement).await.unwrap();
    }
    while broker.shards.root.view().attached_letters().next().is_some() {
        broker.shards.root.commons.tick().await;
    }
    session.replay_dead_letters(&billing, None, 1).await.unwrap();

    let (id, filter) =
        (MemberId::new("worker").unwrap(), FilterText::from(&Filter::sql("a > 1").unwrap()));
    let (subscriptions, attributes) =
        ([(orders.clone(), filter)].into(), [("a".into(), "b".into())].into());
    let member = Member {
        id: id.clone(),
        protocol: Protocol::Native,
        address: "host:1".into(),
        subscriptions,
        attributes,
    };
    session.leave(&audit, &id).await.unwrap();
    session.join(&audit, member, DAY).await.unwrap();
    session.lock_queues(&audit, &id, &orders, vec![queue], limits::LEASE).await.unwrap();
    let (group_name, position) = (audit.clone(), Position::Earliest);
    let seek = SeekRequest {
        group: group_name,
        topic: orders.clone(),
        queue: None,
        position,
        strict: true,
    };
    session.seek(&seek).await.unwrap();
    let follow_seeks_of = Some(audit.clone());
    session
        .pull(PullRequest { follow_seeks_of, ..PullRequest::new(orders.clone(), queue, Offset(0)) })
        .await
        .unwrap();
    session
        .commit_offset(
            &orders,
            queue,
            &Commit { group: audit.clone(), offset: Offset(3), fence: Fence::None },
        )
        .await
        .unwrap();
    session.retry(&audit, &orders, queue, Offset(1), 1).await.unwrap();
    let receipts =
        session.receive(ReceiveRequest::new(group("gone"), orders.clone())).await.unwrap();
    assert_eq!(receipts.len(), 4);

    let everything = Grant { right: Right::Administer, topics: "*".into(), groups: "*".into() };
    session
        .create_user(&AccessKey::new("root").unwrap(), Secret::new(SECRET), vec![everything])
        .await
        .unwrap();
    session.ensure_topic(&topic("gone")).await.unwrap();
    for command in [
        Command::ClaimChecks { halves: vec![Locator::LAST] },
        Command::AbandonHalves { halves: vec![Locator::LAST] },
        Command::ExpireLeases { leases: vec![Default::default()] },
        Command::Trim(vec![command::Trim { topic: orders, absent: Vec::new() }]),
        Command::ClearGrave { grave: 0 },
        Command::ShedBlocked { ledger: Default::default(), keys: vec![1] },
        Command::ReportRunningTime { span_ms: 1..3, ran_ms: 1 },
        Command::DeleteGroup { group: group("gone") },
    ] {
        broker.shards.root.write(command).await.unwrap();
    }
}

async fn write_shards(session: &Session) {
    session.update_cluster(Some(3), Some(1)).await.unwrap();
    for (name, numbers) in [("left", 0..3), ("right", 3..6)] {
        session.put_topic(&topic(name), forever(1)).await.unwrap();
        for number in numbers {
            send(session, topic(name), order(number), Visibility::Now).await;
        }
    }
    let wide = topic("wide");
    session.put_topic(&wide, TopicChange { shards: Some(2), ..forever(3) }).await.unwrap();
    session
        .put_topic(
            &wide,
            TopicChange { write_queues: Some(2), read_queues: Some(2), ..TopicChange::default() },
        )
        .await
        .unwrap();
    send(session, wide, large(), Visibility::Now).await;
}

async fn write_mirrors(session: &Session) {
    let (copy, lane) =
        (topic("copy"), |name: &str| LaneRow { name: name.into(), ..LaneRow::default() });
    for topic in [copy.clone(), topic("promoted")] {
        let lanes = vec![lane("a"), lane("b")];
        let start =
            mirroring::Start { topic, incarnation: 1, is_import: false, change: forever(2), lanes };
        session.start_mirror("east", start).await.unwrap();
    }
    let whole = |key, awaits| Whole {
        message: order(0),
        queue: QueueId(0),
        offset: 0,
        awaits,
        sent_to: None,
        past: Past { stored_ms: 1, key, origin: None },
    };
    // In one of them, the order key is not where its hash would put it.
    for lane in [0, 1] {
        let to = CopyTo::Lane { lane, from: 0, lost: 0, mark: 1 };
        session.copy("east", &copy, to, vec![whole(1 + u64::from(lane), None)]).await.unwrap();
    }
    let held =
        vec![whole(7, Some(Awaits::Verdict("shop".into()))), whole(8, Some(Awaits::Time(9)))];
    session.copy("east", &copy, CopyTo::Held, held).await.unwrap();
    session.drop_held("east", copy.clone(), vec![8]).await.unwrap();

    let progress =
        Progress { topic: copy.clone(), offsets: [("a".into(), 1)].into(), leases: Vec::new() };
    let (change, leased_topics, taken_letters) = Default::default();
    let follower = GroupCopy {
        group: group("follower"),
        change,
        leased_topics,
        topics: vec![progress],
        taken_letters,
        only_enters: false,
    };
    session.follow_group("east", follower).await.unwrap();
    let report = Report {
        address: "east:9876".into(),
        needs: vec!["a need".into()],
        problems: vec!["a problem".into()],
        topics: vec![(copy, 3, Some(1))],
    };
    session.report_mirror("east", report).await.unwrap();
    session.promote(&topic("promoted")).await.unwrap();
}

async fn write_failures(session: &Session) {
    let (shipping, packing) = (group("shipping"), group("packing"));
    for name in ["left", "right", "right"] {
        let request = ReceiveRequest {
            max_messages: 1,
            ..ReceiveRequest::new(shipping.clone(), topic(name))
        };
        let receipt = session.receive(request).await.unwrap()[0].receipt;
        session.settle(&shipping, vec![receipt], Settlement::DeadLetter).await.unwrap();
    }
    session.replay_dead_letters(&shipping, Some(&[Offset(1)]), 1).await.unwrap();
    session.drop_dead_letters(&shipping, (Offset(1), &[]), false).await.unwrap();

    session
        .put_group(&packing, GroupChange { fifo: Some(true), ..GroupChange::default() })
        .await
        .unwrap();
    session
        .receive(ReceiveRequest { batch_keys: true, ..ReceiveRequest::new(packing, topic("left")) })
        .await
        .unwrap();

    // A classic consumer's retries, of which one waits on another shard than its message.
    let classic = group("classic");
    for name in ["left", "right"] {
        let commit = Commit { group: classic.clone(), offset: Offset(1), fence: Fence::None };
        session.commit_offset(&topic(name), QueueId(0), &commit).await.unwrap();
        let pull = PullRequest::new(topic(name), QueueId(0), Offset(0));
        let Stored { mut message, locator, .. } =
            session.pull(pull).await.unwrap().messages.remove(0);
        message.id = format!("retry-{name}");
        message.properties.insert(Message::RETRY_TOPIC.into(), name.into());
        message.set_first_failed(locator);
        session.ensure_topic(&classic.retry_topic()).await.unwrap();
        send(session, classic.retry_topic(), message, Visibility::After(DAY)).await;
    }
}

async fn write_operations(broker: &Broker, session: &Session) {
    let (user, classic, left) = (AccessKey::new("shop").unwrap(), group("classic"), topic("left"));
    let grant =
        |topics: &str| Grant { right: Right::Consume, topics: topics.into(), groups: "*".into() };
    session.create_user(&user, Secret::new(SECRET), vec![grant("a")]).await.unwrap();
    session.grant(&user, grant("b")).await.unwrap();
    session.revoke(&user, grant("a")).await.unwrap();
    session.regrant(&user, vec![grant("b")], vec![grant("c")]).await.unwrap();
    session.rotate_secret(&user, Secret::new("nor is this a secret"), DAY).await.unwrap();
    session
        .set_quota(&user, QuotaChange { stored_bytes: Some(1 << 30), ..QuotaChange::default() })
        .await
        .unwrap();
    // What an administrator makes is charged to nobody.
    session.grant(&user, grant("left")).await.unwrap();
    let shop = Credentials::Secret { access_key: "shop".into(), secret: Secret::new(SECRET) };
    broker.session(shop).receive(ReceiveRequest::new(group("shop"), left.clone())).await.unwrap();

    session.report_refusal(Some(&classic), Some(&left), "a reason");
    session.relay(&left, vec![0, 0xFF]).await.unwrap();
    let (queue, offset) = (QueueId(0), Offset(1));
    let skip = SkipRequest {
        group: classic.clone(),
        topic: left,
        queue,
        offset,
        dead_letter: true,
        dry_run: false,
    };
    session.skip(&skip).await.unwrap();
    send(session, topic("gone"), order(0), Visibility::Now).await;
    session.purge(&topic("gone"), None, false).await.unwrap();
    session.put_topic(&topic("brief"), forever(1)).await.unwrap();
    session.delete_topic(&topic("brief")).await.unwrap();
    for command in [
        Command::Await { of: Consumption::new(&classic, &topic("awaited")) },
        Command::DeleteTopic { topic: topic("gone") },
    ] {
        broker.shards.root.write(command).await.unwrap();
    }
}
