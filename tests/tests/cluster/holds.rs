//! Long polling: how pulls are held, and every way in which a hold ends.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use holdfast_client::{Client, Filter, Message, PullStatus};
use holdfast_tests::Cluster;
use serde_json::json;

use crate::support::{LONG_WAIT, assert_no_lost_wake_up, bodies, client, client_of, send, spawn};

/// A cluster with the one-queue topic `t`.
async fn with_topic(size: u32, flags: &[&str]) -> Result<(Cluster, Client)> {
    let cluster = Cluster::builder(size).args(flags).start().await?;
    let client = client(&cluster).await?;
    client.create_topic("t", 1).await?;
    Ok((cluster, client))
}

/// Holds a pull on every node, and wakes them all with one send, `rounds` times over.
async fn wake_every_node(cluster: &Cluster, rounds: usize) -> Result<()> {
    let clients = try_join_all(cluster.nodes().iter().map(client_of)).await?;
    for (offset, sender) in (0..).zip(clients.iter().cycle().take(rounds)) {
        let pulls: Vec<_> = clients
            .iter()
            .map(|client| spawn(client.pull("t", 0, offset).wait(LONG_WAIT)))
            .collect();
        try_join_all(cluster.nodes().iter().map(|node| node.holds(1))).await?;
        send(sender, "t", &[offset.to_string()]).await?;
        for pull in pulls {
            assert_eq!(bodies(&pull.await??), [offset.to_string()]);
        }
    }
    assert_no_lost_wake_up(cluster).await
}

#[tokio::test]
async fn one_send_to_any_node_wakes_a_pull_on_each() -> Result<()> {
    let (cluster, _) = with_topic(3, &[]).await?;
    wake_every_node(&cluster, 3).await
}

#[tokio::test]
async fn followers_wake_their_pulls_without_waiting_for_a_heartbeat() -> Result<()> {
    const HEARTBEAT: Duration = Duration::from_secs(2);
    let (cluster, _) = with_topic(3, &["--heartbeat", "2s"]).await?;
    let start = Instant::now();
    wake_every_node(&cluster, 30).await?;
    // Were the commit carried by heartbeats, each round would need one of its own.
    assert!(start.elapsed() < HEARTBEAT * 15, "30 rounds took {:?}", start.elapsed());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pull_that_races_a_send_never_misses_its_wake_up() -> Result<()> {
    const QUEUES: u32 = 10;
    const ROUNDS: u64 = 200;
    let cluster = Cluster::start(3).await?;
    let sender = client(&cluster).await?;
    sender.create_topic("t", QUEUES).await?;
    let readers = try_join_all(cluster.nodes().iter().map(client_of)).await?;

    let race = async |queue: u32| {
        let producer = sender.producer("t");
        // The pulls lag the send by a time that rises to that of a whole round, so that they arrive at every
        // stage of its way.
        let mut round_time = Duration::ZERO;
        for offset in 0..ROUNDS {
            let start = Instant::now();
            let sent = producer.enqueue(Message::new(offset.to_string()).queue(queue)).await;
            let lag = round_time.mul_f64((offset % 10) as f64 / 10.0);
            tokio::task::spawn_blocking(move || std::thread::sleep(lag)).await?;
            let pulls = readers
                .iter()
                .map(|reader| reader.pull("t", queue, offset).wait(LONG_WAIT).into_future());
            for reply in try_join_all(pulls).await? {
                assert_eq!(bodies(&reply), [offset.to_string()]);
            }
            sent.await?;
            if lag.is_zero() {
                round_time = start.elapsed().min(Duration::from_millis(10));
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..QUEUES).map(race)).await?;
    assert_no_lost_wake_up(&cluster).await
}

#[tokio::test]
async fn a_send_wakes_all_the_pulls_of_its_queue_and_no_others() -> Result<()> {
    let (cluster, client) = with_topic(1, &[]).await?;
    client.create_topic("t", 2).await?;
    client.create_topic("other", 1).await?;
    let hold = |topic, queue| spawn(client.pull(topic, queue, 0).wait(LONG_WAIT));
    let woken: Vec<_> = (0..50).map(|_| hold("t", 0)).collect();
    let bystanders = [hold("t", 1), hold("other", 0)];
    cluster.node(1).holds(52).await?;

    send(&client, "t", &["hello"]).await?;
    for pull in woken {
        assert_eq!(bodies(&pull.await??), ["hello"]);
    }
    cluster.node(1).holds(2).await?;
    assert!(bystanders.iter().all(|pull| !pull.is_finished()));
    assert_no_lost_wake_up(&cluster).await
}

#[tokio::test]
async fn a_filtered_pull_stays_held_until_a_message_matches() -> Result<()> {
    let (cluster, client) = with_topic(3, &[]).await?;
    let follower = cluster.followers().await?[0];
    let pull = spawn(
        client_of(follower).await?.pull("t", 0, 0).filter(Filter::tag("A || B")).wait(LONG_WAIT),
    );
    follower.holds(1).await?;

    let producer = client.producer("t");
    for tag in ["C", "", "AB", "a"] {
        producer.send(Message::new("passed over").tag(tag)).await?;
    }
    assert_eq!(client_of(follower).await?.pull("t", 0, 3).await?.next_offset, 4);
    follower.holds(1).await?;
    assert!(!pull.is_finished());

    producer.send(Message::new("wanted").tag("B")).await?;
    let reply = pull.await??;
    assert_eq!((bodies(&reply), reply.next_offset), (vec!["wanted".to_owned()], 5));
    assert_no_lost_wake_up(&cluster).await
}

#[tokio::test]
async fn a_match_is_found_behind_any_number_of_other_messages() -> Result<()> {
    let (cluster, client) = with_topic(1, &[]).await?;
    let producer = client.producer("t");
    for _ in 0..3 {
        producer.send_all((0..10_000).map(|_| Message::new("").tag("noise"))).await?;
    }
    producer.send(Message::new("wanted").tag("A")).await?;

    let reply = client.pull("t", 0, 0).filter(Filter::tag("A")).wait(LONG_WAIT).await?;
    assert_eq!((bodies(&reply), reply.next_offset), (vec!["wanted".to_owned()], 30_001));
    assert_no_lost_wake_up(&cluster).await
}

#[tokio::test]
async fn each_pull_status_is_reported_with_the_offset_to_go_on_from() -> Result<()> {
    let (cluster, client) = with_topic(1, &[]).await?;
    send(&client, "t", &["a", "b"]).await?;
    for (query, status, next_offset, count) in [
        ("offset=0", "found", 2, 2),
        ("offset=0&max=1", "found", 1, 1),
        ("offset=2&wait_ms=0", "no_new_message", 2, 0),
        ("offset=2&wait_ms=50", "no_new_message", 2, 0),
        ("offset=0&wait_ms=0&tag=A", "no_matched_message", 2, 0),
        ("offset=0&wait_ms=50&tag=A", "no_matched_message", 2, 0),
        ("offset=3", "offset_moved", 2, 0),
        ("offset=9223372036854775807", "offset_moved", 2, 0),
        ("offset=18446744073709551615", "offset_moved", 2, 0),
    ] {
        let reply = cluster
            .node(1)
            .http()
            .get(&format!("/v1/topics/t/queues/0/messages?{query}"))
            .await?
            .ok()?;
        let messages = reply["messages"].as_array().map(Vec::len);
        let got = json!([
            reply["status"],
            reply["next_offset"],
            reply["min_offset"],
            reply["max_offset"],
            messages
        ]);
        assert_eq!(got, json!([status, next_offset, 0, 2, count]), "{query}");
    }
    Ok(())
}

#[tokio::test]
async fn each_hold_expires_at_its_own_deadline() -> Result<()> {
    const WAIT: Duration = Duration::from_millis(100);
    let (cluster, client) = with_topic(1, &[]).await?;
    let long = spawn(client.pull("t", 0, 0).wait(LONG_WAIT));
    cluster.node(1).holds(1).await?;

    let first_start = Instant::now();
    for _ in 0..6 {
        let start = Instant::now();
        assert_eq!(client.pull("t", 0, 0).wait(WAIT).await?.status(), PullStatus::NoNewMessage);
        assert!(start.elapsed() >= WAIT, "answered after {:?}", start.elapsed());
    }
    // Were deadlines left to the 5 s sweep, each pull would need one of its own.
    assert!(first_start.elapsed() < Duration::from_secs(20));
    assert!(!long.is_finished());
    assert_no_lost_wake_up(&cluster).await
}

#[tokio::test]
async fn a_caller_that_goes_away_takes_its_hold_with_it() -> Result<()> {
    let (cluster, client) = with_topic(1, &[]).await?;
    let node = cluster.node(1);
    let http = node.http();
    let start = Instant::now();
    let over_grpc = spawn(client.pull("t", 0, 0).wait(LONG_WAIT));
    let over_http =
        spawn(
            async move { http.get("/v1/topics/t/queues/0/messages?offset=0&wait_ms=60000").await },
        );
    node.holds(2).await?;

    drop(over_http);
    node.holds(1).await?;
    drop(over_grpc);
    node.holds(0).await?;
    assert!(start.elapsed() < LONG_WAIT, "the holds only expired");
    Ok(())
}

#[tokio::test]
async fn a_pull_past_the_cap_is_refused_and_reads_go_on() -> Result<()> {
    let (cluster, client) = with_topic(1, &["--max-held-pulls", "2"]).await?;
    let node = cluster.node(1);
    send(&client, "t", &["old"]).await?;
    let held = [(); 2].map(|()| spawn(client.pull("t", 0, 1).wait(LONG_WAIT)));
    node.holds(2).await?;

    let refusal = node.http().get("/v1/topics/t/queues/0/messages?offset=1").await?;
    assert_eq!((refusal.status, refusal.error_code().as_deref()), (429, Some("too_many_holds")));
    assert!(refusal.text().contains('2'), "{}", refusal.text());
    assert_eq!(bodies(&client.pull("t", 0, 0).await?), ["old"]);

    send(&client, "t", &["new"]).await?;
    try_join_all(held).await?.into_iter().try_for_each(|reply| reply.map(drop))?;
    let reply = client.pull("t", 0, 2).wait(Duration::from_millis(10)).await?;
    assert_eq!(reply.status(), PullStatus::NoNewMessage, "the places are free again");
    Ok(())
}

#[tokio::test]
async fn short_polling_answers_after_a_second_whatever_the_wait() -> Result<()> {
    let (_cluster, client) = with_topic(1, &["--long-polling=false"]).await?;
    let start = Instant::now();
    assert_eq!(client.pull("t", 0, 0).wait(LONG_WAIT).await?.status(), PullStatus::NoNewMessage);
    assert!(
        (Duration::from_secs(1)..LONG_WAIT / 2).contains(&start.elapsed()),
        "took {:?}",
        start.elapsed()
    );
    Ok(())
}
