//! Holds the code to the released format, through a data directory that the release wrote.
//!
//! `FREEZE_FORMAT=1 cargo test -p holdfast-broker frozen` writes the directory of a format that has none
//! yet. A released one is never written again.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use holdfast_queue::{
    command::{self, Command},
    entry::Entry,
    tables,
};
use holdfast_storage::{DataDir, FORMAT_VERSION, Options, Read, Store};

use crate::*;

const DAY: Duration = Duration::from_hours(24);
const SECRET: &str = "not a real secret";

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("testdata/format-{format}"))
}

fn topic(name: &str) -> TopicName {
    TopicName::new(name).unwrap()
}

fn group(name: &str) -> GroupName {
    GroupName::new(name).unwrap()
}

fn order(number: u8) -> Message {
    Message {
        id: format!("order-{number}"),
        tag: "paid".into(),
        keys: vec!["ada".into()],
        properties: [("größe".into(), "L".into())].into(),
        order_key: "ada".into(),
        attributes: [("flag", "1")].into_iter().collect(),
        redeliveries: 2,
        body: vec![0, 0xFF, number].into(),
    }
}

/// Leaves out RocksDB's diagnostics, which describe the machine.
fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if file.file_type().unwrap().is_dir() {
            copy(&file.path(), &to.join(name));
        } else if !name.starts_with("LOG") && !name.starts_with("OPTIONS") {
            fs::copy(file.path(), to.join(name)).unwrap();
        }
    }
}

fn open(path: &Path) -> Arc<Store> {
    DataDir::lock(path).unwrap().open(1, &Options::default()).unwrap()
}

/// Runs a node on the directory, and closes it again.
fn serve(path: &Path, work: impl AsyncFnOnce(&Broker, Session)) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let broker = Broker::start(Config::default(), open(path)).await.unwrap();
        broker.started().wait_for(|started| *started).await.unwrap();
        let root = Credentials::Secret { access_key: "root".into(), secret: Secret::new(SECRET) };
        work(&broker, broker.session(root).with_timeout(limits::WAIT)).await;
        broker.shutdown().await;
    });
}

/// Every row, command and message, decoded.
fn listing(store: &Store) -> String {
    let mut lines = Vec::new();
    for (table, rows) in tables::dump(&store.read()) {
        lines.extend(rows.iter().map(|row| format!("{table} {row}\n")));
    }
    for stored in store.entries(0..u64::MAX, usize::MAX).unwrap() {
        if !stored.payload.is_empty() {
            let entry = Entry::parse(stored.index, stored.payload).unwrap();
            let messages =
                (0..).take_while(|slot| entry.has(*slot)).map(|slot| entry.message(slot).unwrap());
            lines.extend(messages.map(|message| format!("{} {message:?}\n", stored.index)));
            lines.extend(
                entry
                    .commands()
                    .unwrap()
                    .iter()
                    .map(|command| format!("{} {command:?}\n", stored.index)),
            );
        }
    }
    lines.concat()
}

async fn write_messages(session: &Session) {
    let forever = TopicChange {
        queues: Some(1),
        retention: Some(Retention::Millis(0)),
        ..TopicChange::default()
    };
    for name in ["orders", "later", "%DLQ%billing"] {
        session.put_topic(&topic(name), forever).await.unwrap();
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
        Command::DeleteGroup { group: group("gone") },
        Command::DeleteTopic { topic: topic("gone") },
    ] {
        broker.shards.root.write(command).await.unwrap();
    }
}

/// Two runs, so that the directory has both table files and a write-ahead log.
fn freeze(fixture: &Path) {
    assert!(!fixture.exists(), "{fixture:?} is frozen");
    let dir = tempfile::tempdir().unwrap();
    serve(dir.path(), async |_, session| write_messages(&session).await);
    serve(dir.path(), async |broker, session| write_groups(broker, &session).await);
    copy(dir.path(), fixture);
    let store = open(dir.path());
    for (table, rows) in tables::dump(&store.read()) {
        assert!(!rows.is_empty(), "the fixture has no row in {table}");
    }
    fs::write(fixture.with_extension("txt"), listing(&store)).unwrap();
}

#[test]
fn format_1_decodes_whole_and_serves() {
    if std::env::var_os("FREEZE_FORMAT").is_some() {
        freeze(&fixture(FORMAT_VERSION));
    }
    let dir = tempfile::tempdir().unwrap();
    copy(&fixture(1), dir.path());
    assert_eq!(
        listing(&open(dir.path())),
        fs::read_to_string(fixture(1).with_extension("txt")).unwrap()
    );

    // Timers, members and locks lapse with the date, so the listing alone vouches for those.
    serve(dir.path(), async |broker, session| {
        let (orders, billing) = (topic("orders"), group("billing"));
        let stranger = broker.session(Credentials::Anonymous).topics().await;
        assert_eq!(stranger.unwrap_err().code, Code::Unauthenticated);
        let messages =
            |stored: Vec<Stored>| stored.into_iter().map(|each| each.message).collect::<Vec<_>>();
        let pull = async |name| {
            session.pull(PullRequest::new(topic(name), QueueId(0), Offset(0))).await.unwrap()
        };
        assert_eq!(messages(pull("orders").await.messages), [0, 1, 2, 3].map(order));
        assert_eq!(messages(pull("later").await.messages)[..2], [8, 4].map(order));
        let by_key = Lookup::new(By::Key("ada".into()), 9);
        assert_eq!(
            messages(session.find(&orders, &by_key).await.unwrap().items),
            [0, 1, 2, 3].map(order)
        );
        assert_eq!(messages(session.find_by_id(&orders, "order-2", 9).await.unwrap()), [order(2)]);
        let letters = session.dead_letters(&billing, Offset(0), 9).await.unwrap();
        assert_eq!(messages(letters.into_iter().map(|it| it.stored).collect()), [order(1)]);
        // The tables of format 2 are built by its first entry, which this is at the latest.
        session.put_group(&billing, GroupChange::default()).await.unwrap();
        assert!(broker.shards.root.view().contact(&billing, &orders).is_some());
        let later = session.topic(&topic("later")).await.unwrap();
        let state = broker.shards.root.store.read();
        let rows = [
            state.scan::<tables::Timers>(.., 9).unwrap().len(),
            state.scan::<tables::Halves>(.., 9).unwrap().len(),
        ];
        drop(state);
        assert_eq!([later.pending.delayed, later.pending.half], rows.map(|rows| rows as u64));
        assert_eq!(later.pending.half, 1, "a half does not age while nothing runs");
        assert_eq!(
            session.offset(&group("audit"), &orders, QueueId(0)).await.unwrap(),
            Some(Offset(3))
        );
        for (number, attempt) in [(2, 2), (3, 1), (0, 1)] {
            let delivery = session
                .receive(ReceiveRequest::new(billing.clone(), orders.clone()))
                .await
                .unwrap()
                .remove(0);
            assert_eq!((delivery.stored.message, delivery.attempt), (order(number), attempt));
            session.settle(&billing, vec![delivery.receipt], Settlement::Ack).await.unwrap();
        }
    });
}

/// Release 0.1 wrote `format-1-decisions` under the requests that are decided otherwise today: a start at the end
/// of a topic made anew, hand-overs made twice, a seek in one queue, a replay into a deleted topic, one producer
/// on two topics, and retention of what was not read.
#[test]
fn entries_of_format_1_give_what_they_gave_then() {
    for name in ["format-1", "format-1-decisions"] {
        let dir = tempfile::tempdir().unwrap();
        copy(&fixture(1).with_file_name(name), dir.path());
        let store = open(dir.path());
        let as_released = tables::dump(&store.read());
        store.install(store.stage().unwrap().finish().unwrap(), &[]).unwrap();
        assert_ne!(tables::dump(&store.read()), as_released);

        // The replica alone, since a broker would go on to write entries of its own.
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let machine = crate::offline_machine(&store);
            let (replica, _) =
                holdfast_raft::start(Default::default(), store.clone(), machine).await.unwrap();
            replica.serving().wait_for(|serving| *serving).await.unwrap();
            replica.shutdown().await;
        });
        assert_eq!(tables::dump(&store.read()), as_released, "{name}");
    }
}
