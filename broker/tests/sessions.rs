//! Sessions of a broker that runs alone, for what cannot be seen from outside its process.

use std::time::Duration;

use holdfast_broker::{
    AccessKey, Broker, By, Code, Config, Credentials, Grant, GroupName, Lane, Layout, Lookup,
    Message, Offset, Outgoing, PullRequest, QueueId, ReceiveRequest, Right, Secret, SendRequest,
    Session, Settlement, TopicChange, TopicName,
};
use holdfast_storage::{DataDir, Options};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);
const BODY_BYTES: usize = 4096;

/// Its caches are so small that they keep no entry above 1 MiB.
async fn start_with(config: Config) -> (TempDir, Broker) {
    let dir = tempfile::tempdir().unwrap();
    let store = DataDir::lock(dir.path()).unwrap().open(1, &Options { memory_bytes: 16 << 20 });
    let broker = Broker::start(config, store.unwrap()).await.unwrap();
    broker.started().wait_for(|started| *started).await.unwrap();
    (dir, broker)
}

async fn start() -> (TempDir, Broker) {
    start_with(Config::default()).await
}

fn topic() -> TopicName {
    TopicName::new("orders").unwrap()
}

fn receive() -> ReceiveRequest {
    let request = ReceiveRequest::new(GroupName::new("billing").unwrap(), topic());
    ReceiveRequest { wait: PATIENCE, ..request }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_keeps_no_entry_alive() {
    let (_dir, broker) = start().await;
    let session = broker.session(Credentials::Anonymous).with_timeout(PATIENCE);
    let body = vec![7; BODY_BYTES].into();
    let message = Message { keys: vec!["ada".into()], body, ..Message::default() };
    let messages = vec![Outgoing { message, ..Outgoing::default() }; 512];
    session.send(SendRequest::new(topic(), messages)).await.unwrap();

    let leased = session.receive(receive()).await.unwrap().remove(0).stored;
    let found = session
        .find(&topic(), &Lookup::new(By::Key("ada".into()), 2))
        .await
        .unwrap()
        .items
        .remove(0);
    for stored in [leased, found] {
        assert_eq!(stored.message.body.try_into_mut().unwrap().capacity(), BODY_BYTES);
    }
    broker.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_there_is_no_room_for_is_left_for_the_next_reply() {
    let (_dir, broker) = start().await;
    let session = || broker.session(Credentials::Anonymous).with_timeout(PATIENCE);
    let message = Message { body: vec![7; BODY_BYTES].into(), ..Message::default() };
    let messages = vec![Outgoing { message, queue: Some(QueueId(0)), ..Outgoing::default() }; 32];
    session().send(SendRequest::new(topic(), messages)).await.unwrap();
    let others = broker.budget().account();
    let fill = |bytes| (0..1000).map(|_| others.charge(Lane::Replies, bytes)).collect::<Vec<_>>();

    let larger = [fill(1 << 20), fill(100_000)];
    let pulled = session().pull(PullRequest::new(topic(), QueueId(0), Offset(0))).await.unwrap();
    assert_eq!((pulled.messages.len(), pulled.next_offset), (3, Offset(3)));
    assert_eq!(session().receive(receive()).await.unwrap().len(), 3);

    let small = fill(10_000);
    let hasty = ReceiveRequest { lease: Duration::from_secs(4), ..receive() };
    assert_eq!(session().receive(hasty).await.unwrap_err().code, Code::Overloaded);

    drop((larger, small));
    let mut attempts = Vec::new();
    while attempts.len() < 29 {
        attempts.extend(session().receive(receive()).await.unwrap().iter().map(|it| it.attempt));
    }
    assert_eq!(attempts, [1; 29], "a lease that was never delivered counted as an attempt");
    broker.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_right_ends_a_receive_that_waits_behind_another_user() {
    let (_dir, broker) = start().await;
    let secret = || Secret::new("not a real secret");
    let session = |user: &str| {
        let credentials = Credentials::Secret { access_key: user.into(), secret: secret() };
        broker.session(credentials).with_timeout(PATIENCE)
    };
    let all = |right| Grant { right, topics: "*".into(), groups: "*".into() };
    let root = session("root");
    root.put_topic(&topic(), TopicChange::default()).await.unwrap();

    let mut receives = Vec::new();
    for (user, right) in [("root", Right::Administer), ("app", Right::Consume)] {
        root.create_user(&AccessKey::new(user).unwrap(), secret(), vec![all(right)]).await.unwrap();
        let session = session(user);
        receives.push(tokio::spawn(async move { session.receive(receive()).await }));
        while broker.cluster().held_pulls < receives.len() {
            assert!(!receives.iter().any(|each| each.is_finished()), "a receive was not held");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
    root.revoke(&AccessKey::new("app").unwrap(), all(Right::Consume)).await.unwrap();
    let ended = tokio::time::timeout(PATIENCE / 2, receives.remove(1)).await;
    assert_eq!(ended.unwrap().unwrap().unwrap_err().code, Code::Forbidden);
    assert!(!receives[0].is_finished());
    broker.shutdown().await;
}

/// Turns access control on. Returns sessions of its administrator, and of a user who may consume `topics`.
async fn root_and_consumer(broker: &Broker, topics: &str) -> (Session, Session) {
    let secret = || Secret::new("not a real secret");
    let session = |user: &str| {
        let credentials = Credentials::Secret { access_key: user.into(), secret: secret() };
        broker.session(credentials).with_timeout(PATIENCE)
    };
    let root = session("root");
    for (user, right, topics) in [("root", Right::Administer, "*"), ("app", Right::Consume, topics)]
    {
        let grant = Grant { right, topics: topics.into(), groups: "*".into() };
        root.create_user(&AccessKey::new(user).unwrap(), secret(), vec![grant]).await.unwrap();
    }
    (root, session("app"))
}

#[tokio::test(flavor = "multi_thread")]
async fn settling_takes_the_right_to_the_topic_as_well_as_to_the_group() {
    let (_dir, broker) = start_with(Config { shards: 1, ..Config::default() }).await;
    let (root, app) = root_and_consumer(&broker, "payments").await;
    let (group, payments) = (receive().group, TopicName::new("payments").unwrap());
    let mut receipts = Vec::new();
    for topic in [topic(), payments] {
        root.send(SendRequest::new(topic.clone(), vec![Outgoing::default()])).await.unwrap();
        receipts
            .push(root.receive(ReceiveRequest { topic, ..receive() }).await.unwrap()[0].receipt);
    }
    for settlement in [Settlement::Ack, Settlement::Nack(None), Settlement::Extend(PATIENCE)] {
        let refusal = app.settle(&group, receipts.clone(), settlement).await.unwrap_err();
        assert_eq!(refusal.code, Code::Forbidden);
    }
    let held = root.settle(&group, receipts.clone(), Settlement::Extend(PATIENCE)).await.unwrap();
    assert!(held.iter().all(Result::is_ok), "{held:?}");

    root.delete_topic(&topic()).await.unwrap();
    let results = app.settle(&group, receipts, Settlement::Ack).await.unwrap();
    let codes: Vec<_> = results.into_iter().map(|result| result.map_err(|it| it.code)).collect();
    assert_eq!(codes, [Err(Code::StaleReceipt), Ok(())]);
    broker.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_shard_refuses_its_own_receipts() {
    let (_dir, broker) = start().await;
    let (root, app) = root_and_consumer(&broker, "payments").await;
    let mut receipts = Vec::new();
    for topic in [topic(), TopicName::new("payments").unwrap()] {
        root.send(SendRequest::new(topic.clone(), vec![Outgoing::default()])).await.unwrap();
        let leased = root.receive(ReceiveRequest { topic, ..receive() }).await.unwrap();
        receipts.push(leased[0].receipt);
    }
    for (session, want) in [(&app, [Err(Code::Forbidden), Ok(())]), (&root, [Ok(()), Ok(())])] {
        let extend = Settlement::Extend(PATIENCE);
        let results = session.settle(&receive().group, receipts.clone(), extend).await.unwrap();
        assert_eq!(Vec::from_iter(results.into_iter().map(|it| it.map_err(|it| it.code))), want);
    }
    broker.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_creates_by_a_route_only_the_topics_of_its_grant() {
    let (_dir, broker) = start().await;
    let (root, app) = root_and_consumer(&broker, "orders").await;
    assert_eq!(app.ensure_topic(&topic()).await.unwrap(), Layout::of(4));
    let other = TopicName::new("other").unwrap();
    assert_eq!(app.ensure_topic(&other).await.unwrap_err().code, Code::Forbidden);
    let change = app.put_topic(&topic(), TopicChange::default()).await;
    assert_eq!(change.unwrap_err().code, Code::Forbidden);
    assert_eq!(root.topics().await.unwrap().len(), 1);
    broker.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_limit_on_leases_in_memory_is_for_all_shards_together() {
    const EACH: usize = 14_000;
    let (_dir, broker) = start().await;
    let session = broker.session(Credentials::Anonymous).with_timeout(PATIENCE);
    for number in 0..5 {
        let topic = TopicName::new(&format!("orders-{number}")).unwrap();
        let messages = vec![Outgoing::default(); EACH];
        session.send(SendRequest::new(topic.clone(), messages)).await.unwrap();
        let request =
            ReceiveRequest { topic, max_messages: EACH, lease: PATIENCE * 10, ..receive() };
        let mut leased = 0;
        while leased < EACH {
            leased += session.receive(request.clone()).await.unwrap().len();
        }
    }
    let mut registry = prometheus_client::registry::Registry::default();
    broker.register_metrics(&mut registry);
    let cached = || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        text.lines().find_map(|it| it.strip_prefix("cached_leases ")?.parse::<u32>().ok()).unwrap()
    };
    // Sooner than the windows would be dropped for being idle.
    let bounded = tokio::time::timeout(Duration::from_secs(20), async {
        while cached() > 65_536 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    bounded.await.unwrap();
    assert!(cached() > 0);
    broker.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_into_a_topic_of_the_root_brings_its_deleted_group_back() {
    let (_dir, broker) = start_with(Config { shards: 0, ..Config::default() }).await;
    let session = broker.session(Credentials::Anonymous).with_timeout(PATIENCE);
    let group = receive().group;
    session.send(SendRequest::new(topic(), vec![Outgoing::default()])).await.unwrap();
    session.update_cluster(Some(2), None).await.unwrap();
    session.put_topic(&group.dead_letter_topic(), TopicChange::default()).await.unwrap();
    let receipt = session.receive(receive()).await.unwrap()[0].receipt;
    session.settle(&group, vec![receipt], Settlement::DeadLetter).await.unwrap();
    let letter = PullRequest::new(group.dead_letter_topic(), QueueId(0), Offset(0));
    assert_eq!(
        session.pull(PullRequest { wait: PATIENCE, ..letter }).await.unwrap().messages.len(),
        1
    );

    session.delete_group(&group).await.unwrap();
    assert_eq!(session.replay_dead_letters(&group, None, 1).await.unwrap().taken, 1);
    let replayed = session.receive(ReceiveRequest { retries_only: true, ..receive() }).await;
    assert_eq!(replayed.unwrap().len(), 1);
    broker.shutdown().await;
}
