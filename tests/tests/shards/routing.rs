//! Requests for a shard of which their node has no replica.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use holdfast_client::{Client, Code, Message, Position, Verdict, proto};
use holdfast_proto::rocketmq::{
    QueryRouteRequest, Resource, messaging_service_client::MessagingServiceClient,
};
use holdfast_tests::{Cluster, Raw, eventually, in_time};
use serde_json::json;

use crate::{client, cluster_of, healthy, topic_on_each_shard};

const PULL: i64 = 11;

/// Three nodes with one shard each, so that two calls in three go to another node.
pub(crate) async fn apart() -> Result<(Cluster, Vec<Client>)> {
    let cluster = cluster_of(3, 3).env("HOLDFAST_REPLICAS", "1").start().await?;
    let clients = cluster.nodes().iter().map(|node| client([node])).collect::<Result<_>>()?;
    Ok((cluster, clients))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_serves_the_messages_of_every_shard() -> Result<()> {
    let (cluster, clients) = apart().await?;
    let [one, two, three] = &clients[..] else { unreachable!() };
    for topic in &topic_on_each_shard(one).await? {
        let held = tokio::spawn(two.pull(topic, 0, 0).wait(Duration::from_secs(60)).into_future());
        cluster.node(2).holds(1).await?;
        one.producer(topic).send(Message::new("first").id("a").key("ada")).await?;
        assert_eq!(in_time("the pull wakes", held).await???.messages[0].body(), "first");
        assert_eq!(three.find_by_key(topic, "ada", 9).await?.len(), 1);

        let later =
            two.producer(topic).send(Message::new("never").delay(Duration::from_secs(600))).await?;
        three.recall(topic, later.recall_handle().context("it is delayed")?).await?;
        let half = one.transactions(topic, "shop").first_check(Duration::from_millis(1));
        half.prepare(Message::new("second")).await?;
        let checks = three.transactions(topic, "shop");
        tokio::select! {
            Err(error) = checks.answer_checks(async |_| Verdict::Commit) => return Err(error.into()),
            pulled = two.pull(topic, 0, 1).wait(Duration::from_secs(60)) => {
                assert_eq!(pulled?.messages[0].body(), "second");
            }
        }

        let leases = three.receive("billing", topic).await?;
        assert_eq!(leases.len(), 2);
        assert!(one.ack("billing", &leases[..1]).await?[0].is_ok());
    }
    let info = two.group("billing").await?;
    assert_eq!(info.topics.iter().map(|it| it.unacked).collect::<Vec<_>>(), [1, 1, 1]);
    let mut request =
        proto::ListLeasesRequest { group: "billing".into(), max_messages: 2, ..Default::default() };
    let first = one.leases(request.clone()).await?;
    request.after = first.next;
    assert_eq!((first.leases.len(), three.leases(request).await?.leases.len()), (2, 1));

    one.seek("billing", "t1", Position::EARLIEST).await?;
    assert_eq!(three.group("billing").await?.lag(), 2);
    let seeks =
        proto::ListAuditEventsRequest { action: Some("group.seek".into()), ..Default::default() };
    assert_eq!(two.audit_events(seeks).await?.len(), 1);
    two.delete_topic("t1").await?;
    assert_eq!(three.pull("t1", 0, 0).await.unwrap_err().code(), Code::TopicNotFound);
    assert_eq!(one.topics().await?.len(), 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_of_all_shards_meet_in_one_topic_and_go_back() -> Result<()> {
    let (_cluster, clients) = apart().await?;
    let topics = topic_on_each_shard(&clients[0]).await?;
    let once = proto::PutGroupRequest {
        name: "billing".into(),
        max_attempts: Some(1),
        ..Default::default()
    };
    clients[1].put_group(once).await?;
    for topic in &topics {
        clients[0].producer(topic).send(Message::new(topic.clone())).await?;
    }
    for round in 0..2 {
        for (topic, client) in topics.iter().zip(clients.iter().cycle().skip(round)) {
            let leases = client.receive("billing", topic).await?;
            assert_eq!((leases.len(), &leases[0].message.body()[..]), (1, topic.as_bytes()));
            client.nack_because("billing", leases, None, "no stock").await?;
        }
        let letters = eventually("all letters have crossed", || async {
            let letters = clients[2].dead_letters("billing", 0, 9).await?;
            ensure!(letters.len() == 3, "there are {letters:?}");
            Ok(letters)
        });
        let mut found: Vec<_> = letters
            .await?
            .into_iter()
            .map(|it| (it.topic, it.origin_offset, it.last_error))
            .collect();
        found.sort();
        assert_eq!(
            found,
            Vec::from_iter(topics.iter().map(|it| (it.clone(), Some(0), "no stock".into())))
        );
        clients[round].replay_dead_letters("billing", 9).await?;
    }
    assert_eq!(clients[0].topic("%DLQ%billing").await?.queues[0].max_offset, 6);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn rights_and_quotas_hold_in_every_shard() -> Result<()> {
    let (cluster, clients) = apart().await?;
    let topics = topic_on_each_shard(&clients[0]).await?;
    let secret = "a secret of some length";
    let login = |user, node: u32| {
        Client::builder([cluster.node(node).address()]).credentials(user, secret).build()
    };
    let grant = |right: proto::Right, topics: &str| proto::Grant {
        right: right.into(),
        topics: topics.into(),
        groups: "*".into(),
    };
    clients[0]
        .create_user("root", Some(secret), vec![grant(proto::Right::Administer, "*")])
        .await?;
    let (root, consume) = (login("root", 1)?, grant(proto::Right::Consume, "t*"));
    root.create_user(
        "ada",
        Some(secret),
        vec![grant(proto::Right::Produce, "t*"), consume.clone()],
    )
    .await?;
    root.set_quota(proto::SetQuotaRequest {
        access_key: "ada".into(),
        stored_bytes: Some(2500),
        ..Default::default()
    })
    .await?;

    let ada = login("ada", 2)?;
    let held: Vec<_> = topics
        .iter()
        .map(|it| tokio::spawn(ada.pull(it, 0, 0).wait(Duration::from_secs(60)).into_future()))
        .collect();
    eventually("all are held", || async {
        ensure!(
            cluster.node(1).metric("holdfast_held_pulls").await? == 1.0
                && cluster.node(3).metric("holdfast_held_pulls").await? == 1.0
        );
        Ok(())
    })
    .await?;
    root.revoke("ada", consume).await?;
    for pull in held {
        assert_eq!(in_time("the hold ends", pull).await??.unwrap_err().code(), Code::Forbidden);
    }
    assert_eq!(clients[1].pull("t0", 0, 0).await.unwrap_err().code(), Code::Unauthenticated);

    for topic in &topics[..2] {
        ada.producer(topic).send(Message::new(vec![0; 1200])).await?;
    }
    for node in cluster.nodes() {
        eventually("the node has heard of both", || async {
            let warnings = login("root", node.id())?.cluster().await?.warnings;
            ensure!(
                warnings.iter().any(|it| it.contains("user ada has stored 24")),
                "{warnings:?}"
            );
            Ok(())
        })
        .await?;
    }
    let refused = ada.producer(&topics[2]).send(Message::new(vec![0; 1200])).await.unwrap_err();
    assert_eq!(refused.code(), Code::LimitReached);
    assert!(root.users().await?[0].stored_bytes >= 2400);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pull_through_a_node_without_a_replica_outlives_the_node_that_held_it() -> Result<()> {
    let cluster = cluster_of(4, 1).start().await?;
    let shard = healthy(cluster.node(1)).await?.shards.remove(0);
    let outsider = cluster
        .nodes()
        .iter()
        .find(|it| !shard.replicas.contains(&it.id()))
        .context("one has none")?;
    let client = client([outsider])?;
    client.create_topic("orders", 1).await?;
    client.producer("orders").send(Message::new("read")).await?;
    let pull = client.pull("orders", 0, 1).commit("billing", 1);
    let held = tokio::spawn(pull.wait(Duration::from_secs(60)).into_future());
    let leader = cluster.leader_of("orders", 0).await?;
    leader.holds(1).await?;
    let stored = || client.committed_offset("billing", "orders", 0);
    eventually("its commit is stored", || async {
        ensure!(stored().await? == Some(1));
        Ok(())
    })
    .await?;
    client.commit_offset("billing", "orders", 0, 0).await?;
    // Only time makes the pull's commit stale.
    client.pull("orders", 0, 1).wait(Duration::from_secs(1)).await?;
    leader.kill();
    client.producer("orders").send(Message::new("first")).await?;
    assert_eq!(in_time("the pull wakes", held).await???.messages[0].body(), "first");
    assert_eq!(stored().await?, Some(0), "the rewind stands");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_are_sent_straight_to_a_replica() -> Result<()> {
    let cluster = cluster_of(4, 1).env("HOLDFAST_REPLICAS", "2").start().await?;
    let seen = healthy(cluster.node(1)).await?;
    let holders = BTreeSet::from_iter(seen.shards[0].replicas.iter().copied());
    let outsiders = Vec::from_iter(cluster.nodes().iter().filter(|it| !holders.contains(&it.id())));
    client([outsiders[0]])?.producer("orders").send(Message::new("first").queue(0)).await?;

    let mut stub =
        MessagingServiceClient::connect(format!("http://{}", outsiders[0].address())).await?;
    let topic = Some(Resource { name: "orders".into(), ..Resource::default() });
    let route = stub.query_route(QueryRouteRequest { topic, endpoints: None }).await?.into_inner();
    let brokers = route.message_queues.into_iter().filter_map(|queue| Some(queue.broker?.name));
    assert_eq!(
        BTreeSet::from_iter(brokers),
        holders.iter().map(|id| format!("node-{id}")).collect()
    );

    let pull = json!({
        "topic": "orders", "queueId": 0, "consumerGroup": "g", "sysFlag": 4, "queueOffset": 0, "maxMsgNums": 1,
        "subscription": "*",
    });
    let pulled = Raw::connect(outsiders[0]).await?.ok(PULL, pull, "").await?;
    assert!(holders.contains(&pulled.field("suggestWhichBrokerId").parse()?), "{pulled:?}");

    // Only the shard's leader has a replica among these, and a pull through another node counts at both.
    let leader = cluster.leader_of("orders", 0).await?;
    let client = client([outsiders[0], outsiders[1], leader])?;
    client.pull("orders", 0, 0).await?;
    eventually("the Rust client's pull goes there alone", || async {
        tokio::select! {
            pulled = client.pull("orders", 0, 1).wait(Duration::from_secs(60)) => bail!("it ended with {pulled:?}"),
            checked = async {
                leader.holds(1).await?;
                for node in &outsiders {
                    ensure!(node.metric("holdfast_held_pulls").await? == 0.0, "node {} has it", node.id());
                }
                Ok(())
            } => checked,
        }
    })
    .await
}
