//! A topic whose queues are on several shards.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use anyhow::Result;
use holdfast_client::{
    CancellationToken, Client, Code, Message, Mode, Position, StoredMessage,
    proto::{self, groups_client::GroupsClient},
};
use holdfast_tests::{Raw, eventually, in_time};
use serde_json::json;
use tokio::sync::mpsc;

use crate::routing::apart;

const SEND: i64 = 10;
const KEYS: u64 = 12;
const MESSAGES: u64 = 120;

async fn fill(client: &Client) -> Result<()> {
    let request = proto::PutTopicRequest {
        name: "orders".into(),
        queues: Some(6),
        shards: Some(3),
        ..Default::default()
    };
    let shards: Vec<_> =
        client.put_topic(request).await?.queues.iter().filter_map(|it| it.shard).collect();
    assert_eq!(shards, [0, 1, 2, 0, 1, 2]);
    let message = |n: u64| Message::new(n.to_string()).order_key((n % KEYS).to_string()).key("all");
    let producer = client.producer("orders");
    for first in (0..MESSAGES).step_by(5) {
        producer.send_all((first..first + 5).map(message)).await?;
    }
    Ok(())
}

fn assert_keys_in_order(messages: &[StoredMessage]) {
    let mut by_key = BTreeMap::<u64, Vec<u64>>::new();
    for message in messages {
        let number: u64 = str::from_utf8(message.body()).unwrap().parse().unwrap();
        by_key.entry(number % KEYS).or_default().push(number);
    }
    let sent = (0..KEYS).map(|key| (key, (0..MESSAGES).filter(|n| n % KEYS == key).collect()));
    assert_eq!(by_key, sent.collect());
    assert_eq!(messages.iter().map(|it| it.queue % 3).collect::<BTreeSet<_>>().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fifo_group_gets_each_key_in_order_and_is_woken_by_any_shard() -> Result<()> {
    let (cluster, clients) = apart().await?;
    fill(&clients[0]).await?;
    clients[1]
        .put_group(proto::PutGroupRequest {
            name: "billing".into(),
            fifo: Some(true),
            ..Default::default()
        })
        .await?;
    let mut messages = Vec::new();
    for client in clients.iter().cycle() {
        let leases = client.receive("billing", "orders").wait(Duration::ZERO).await?;
        if leases.is_empty() {
            break;
        }
        clients[0].ack("billing", &leases).await?;
        messages.extend(leases.into_iter().map(|it| it.message));
    }
    assert_keys_in_order(&messages);

    let mut leases = Vec::new();
    for queue in 0..3 {
        cluster.node(2).holds(0).await?;
        let held = tokio::spawn(
            clients[1].receive("billing", "orders").wait(Duration::from_secs(60)).into_future(),
        );
        cluster.node(2).holds(3).await?;
        clients[2].producer("orders").send(Message::new("late").queue(queue)).await?;
        leases.extend(in_time("the receive wakes", held).await???);
    }
    assert_eq!(leases.iter().map(|it| it.message.queue).collect::<Vec<_>>(), [0, 1, 2]);
    assert!(clients[1].ack("billing", &leases).await?.iter().all(Result::is_ok));
    let info = clients[2].group("billing").await?;
    assert_eq!((info.lag(), info.topics[0].queues.len(), info.topics[0].unacked), (0, 6, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_is_assigned_the_queues_of_all_shards() -> Result<()> {
    let (_cluster, clients) = apart().await?;
    fill(&clients[0]).await?;
    let (stop, (handled, mut seen)) = (CancellationToken::new(), mpsc::unbounded_channel());
    let consumer = clients[1]
        .consumer("billing", "orders")
        .mode(Mode::Ordered)
        .start(Position::EARLIEST)
        .stop_on(&stop);
    let running = tokio::spawn(consumer.run(move |delivery| {
        _ = handled.send(delivery.message);
        async { Ok::<_, Infallible>(()) }
    }));
    let mut messages = Vec::new();
    while (messages.len() as u64) < MESSAGES {
        messages.extend(in_time("a message is handled", seen.recv()).await?);
    }
    stop.cancel();
    running.await??;
    assert_keys_in_order(&messages);
    assert_eq!(clients[2].group("billing").await?.lag(), 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn ordered_consumers_go_on_without_the_queues_of_a_lost_shard() -> Result<()> {
    let (cluster, clients) = apart().await?;
    cluster.balanced(&[1, 2, 3]).await?;
    fill(&clients[0]).await?;
    let (lost, live) =
        (cluster.leader_of("orders", 0).await?, cluster.leader_of("orders", 1).await?);
    let (client, (handled, mut seen)) = (crate::client([live])?, mpsc::unbounded_channel());
    let consumer =
        client.consumer("billing", "orders").mode(Mode::Ordered).start(Position::EARLIEST);
    let running = tokio::spawn(consumer.run(move |delivery| {
        _ = handled.send(delivery.message);
        async { Ok::<_, Infallible>(()) }
    }));
    in_time("it has begun", seen.recv()).await?;

    lost.kill();

    let to = |queue| json!({"topic": "orders", "queueId": queue, "sysFlag": 0});
    let groups = GroupsClient::connect(format!("http://{}", live.address())).await?;
    let lock = proto::LockQueuesRequest {
        group: "audit".into(),
        member: "m".into(),
        topic: "orders".into(),
        queues: vec![0, 1],
        duration_ms: 60_000,
    };
    let lock = || async { Ok(groups.clone().lock_queues(lock.clone()).await?.into_inner().locked) };
    assert_eq!(eventually("the shard is given up", lock).await?, [1]);
    let mut raw = Raw::connect(live).await?;
    raw.language = "JAVA";
    assert_eq!(raw.call(SEND, to(0), "refused").await?.code(), 14, "and the connection stays");
    raw.ok(SEND, to(1), "late").await?;
    while in_time("a message is handled", seen.recv()).await?.is_some_and(|it| it.body() != "late")
    {
    }
    assert!(!running.is_finished());
    running.abort();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn operators_see_and_change_it_as_one() -> Result<()> {
    let (_cluster, clients) = apart().await?;
    let [one, two, three] = &clients[..] else { unreachable!() };
    fill(one).await?;
    let stored = async || {
        Ok::<u64, anyhow::Error>(
            three
                .topic("orders")
                .await?
                .queues
                .iter()
                .map(|it| it.max_offset - it.min_offset)
                .sum(),
        )
    };
    for newest_first in [false, true] {
        let by = Some(proto::find_messages_request::By::Key("all".into()));
        let mut request = proto::FindMessagesRequest {
            topic: "orders".into(),
            by,
            max_messages: 25,
            newest_first,
            after: None,
        };
        let mut found = Vec::new();
        loop {
            let page = two.find_messages(request.clone()).await?;
            found.extend(page.messages);
            request.after = page.next;
            if request.after.is_none() {
                break;
            }
        }
        if newest_first {
            found.reverse();
        }
        assert_keys_in_order(&found);
    }

    let once = || Message::new("once").id("the same");
    assert!(!one.producer("orders").send(once()).await?.duplicate);
    assert!(two.producer("orders").send(once()).await?.duplicate);
    let refused = one.producer("orders").send(Message::new("nowhere").queue(7)).await.unwrap_err();
    assert_eq!((refused.code(), stored().await?), (Code::QueueNotFound, MESSAGES + 1));

    one.commit_offset("billing", "orders", 4, 0).await?;
    assert_eq!(
        two.seek("billing", "orders", Position::LATEST)
            .await?
            .iter()
            .map(|it| it.queue)
            .collect::<Vec<_>>(),
        [0, 1, 2, 3, 4, 5]
    );
    assert_eq!(three.group("billing").await?.lag(), 0);
    let purge = proto::PurgeTopicRequest { name: "orders".into(), ..Default::default() };
    assert_eq!((two.purge_topic(purge).await?.messages, stored().await?), (MESSAGES + 1, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_receive_gets_its_leases_whichever_shard_has_them() -> Result<()> {
    let (cluster, clients) = apart().await?;
    fill(&clients[0]).await?;
    let request = json!({"topic": "orders", "max": 1, "request_id": "r", "lease_ms": 600_000});
    let mut replies = Vec::new();
    for node in cluster.nodes().iter().cycle().take(12) {
        replies.push(node.http().post("/v1/groups/billing/receive", &request).await?.ok()?);
    }
    replies.dedup();
    assert_eq!(replies.len(), 1, "{replies:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_cannot_say_where_a_group_starts() -> Result<()> {
    let (cluster, clients) = apart().await?;
    fill(&clients[0]).await?;
    // The metadata group now knows of the group, and two of the shards do not.
    clients[0].commit_offset("billing", "orders", 0, 0).await?;
    let (secret, right) = ("a secret of some length", proto::Right::Administer.into());
    let grant = proto::Grant { right, topics: "*".into(), groups: "*".into() };
    clients[0].create_user("root", Some(secret), vec![grant]).await?;
    for node in cluster.nodes() {
        let root = Client::builder([node.address()]).credentials("root", secret).build()?;
        // Takes a barrier.
        root.users().await?;
        let (group, topic, start) = ("billing".into(), "orders".into(), Some(Position::LATEST));
        let mut stranger = GroupsClient::connect(format!("http://{}", node.address())).await?;
        let refused =
            stranger.get_offset(proto::GetOffsetRequest { group, topic, queue: 1, start });
        assert_eq!(refused.await.unwrap_err().code(), tonic::Code::Unauthenticated);
        for queue in 1..3 {
            assert_eq!(root.committed_offset("billing", "orders", queue).await?, None);
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_goes_on_when_its_topic_is_made_anew_on_other_shards() -> Result<()> {
    let (_cluster, clients) = apart().await?;
    let producer = clients[0].producer("orders");
    for shards in [1, 2, 3, 1] {
        let request = proto::PutTopicRequest {
            name: "orders".into(),
            queues: Some(6),
            shards: Some(shards),
            ..Default::default()
        };
        clients[1].put_topic(request).await?;
        producer.send_all((0..6).map(|queue| Message::new("one").queue(queue))).await?;
        let queues = clients[2].topic("orders").await?.queues;
        assert!(queues.iter().all(|it| it.max_offset == 1), "on {shards}: {queues:?}");
        clients[1].delete_topic("orders").await?;
    }
    Ok(())
}
