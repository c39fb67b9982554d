//! Leased delivery, retries, dead letters and order per key.

use futures::future::try_join_all;
use holdfast_client::{Filter, Position};
use holdfast_tests::eventually;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::*;

#[tokio::test]
async fn after_the_leader_dies_exactly_the_unacked_half_comes_back() -> Result<()> {
    let (cluster, client) = start(3, 4).await?;
    client.producer("t").send_all((0..1000).map(numbered)).await?;
    let mut leases = lease(&client, 1000, HOUR).await?;
    assert_eq!(numbers(&leases), sorted(0..1000));
    leases.shuffle(&mut StdRng::seed_from_u64(5));
    let (acked, unacked) = leases.split_at(500);
    all_ok(client.ack("g", acked).await?)?;

    cluster.leader().await?.kill();
    assert_nothing_to_lease(&client).await?;
    // Cuts short every lease that the new leader knows of, so one that it failed to ack would show.
    client.extend("g", &leases, Duration::from_millis(1)).await?;
    let again = lease(&client, 500, HOUR).await?;
    assert_eq!(numbers(&again), numbers(unacked));
    assert!(again.iter().all(|lease| lease.attempt == 2));

    all_ok(client.ack("g", &again).await?)?;
    assert_nothing_to_lease(&client).await?;
    let topic = &client.group("g").await?.topics[0];
    assert_eq!((topic.unacked, topic.queues.iter().map(|queue| queue.lag).sum()), (0, 0_u64));
    Ok(())
}

#[tokio::test]
async fn more_consumers_than_queues_all_get_work_on_any_node() -> Result<()> {
    let (cluster, client) = start(3, 1).await?;
    let nodes = try_join_all(cluster.nodes().iter().map(support::client_of)).await?;
    let receive =
        |node: &Client| support::spawn(node.receive("g", "t").max(1).wait(support::LONG_WAIT));
    let waiters: Vec<_> = nodes.iter().cycle().take(9).map(receive).collect();
    try_join_all(cluster.nodes().iter().map(|node| node.holds(3))).await?;

    client.producer("t").send_all((0..9).map(numbered)).await?;
    let mut leases = Vec::new();
    for waiter in waiters {
        leases.extend(in_time("a waiter gets work", waiter).await???);
    }
    assert_eq!(numbers(&leases), sorted(0..9));
    all_ok(nodes[0].ack("g", &leases).await?)?;
    all_ok(nodes[1].ack("g", &leases).await?)
}

#[tokio::test]
async fn a_repeated_receive_gets_its_leases_without_queueing_behind_idle_ones() -> Result<()> {
    let (cluster, client) = start(1, 1).await?;
    client.producer("t").send(numbered(0)).await?;
    let request = serde_json::json!({"topic": "t", "request_id": "r", "lease_ms": 600_000, "wait_ms": 60_000});
    let (node, http) = (cluster.node(1), cluster.node(1).http());
    let first = http.post("/v1/groups/g/receive", &request).await?.ok()?;
    let idle = support::spawn(client.receive("g", "t").wait(support::LONG_WAIT));
    node.holds(1).await?;
    assert_eq!(http.post("/v1/groups/g/receive", &request).await?.ok()?, first);
    assert!(!idle.is_finished());
    Ok(())
}

#[tokio::test]
async fn large_messages_that_were_sent_among_small_ones_can_be_retried() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    let producer = client.producer("t");
    for _ in 0..5 {
        let large = Message::new(vec![0; 4 << 20]);
        producer.send_all((0..31).map(numbered).chain([large])).await?;
    }
    let mut large = lease(&client, 160, HOUR).await?;
    large.retain(|lease| lease.message.body().len() == 4 << 20);
    all_ok(client.nack("g", &large, Some(Duration::ZERO)).await?)?;
    assert!(lease(&client, 5, HOUR).await?.iter().all(|lease| lease.attempt == 2));
    Ok(())
}

#[tokio::test]
async fn the_last_failure_makes_one_dead_letter_which_is_replayed_to_its_group_alone() -> Result<()>
{
    let (_cluster, client) = start(1, 1).await?;
    allow_attempts(&client, 3, false).await?;
    let sent = client.producer("t").send(numbered(7).tag("A").key("k")).await?;
    for attempt in 1..=3 {
        // The second attempt fails by running out of time.
        let leases =
            lease(&client, 1, if attempt == 2 { Duration::from_millis(50) } else { HOUR }).await?;
        assert_eq!(leases[0].attempt, attempt);
        if attempt != 2 {
            all_ok(client.nack("g", &leases, None).await?)?;
        }
        if attempt == 3 {
            client.nack("g", &leases, None).await?;
        }
    }
    assert_nothing_to_lease(&client).await?;
    assert_eq!(client.topic("%DLQ%g").await?.queues[0].max_offset, 1);
    let letters = client.dead_letters("g", 0, 10).await?;
    let content = letters[0].message.as_ref().expect("it has a message").content();
    assert_eq!(
        (letters.len(), &*letters[0].topic, &content.id, &*content.tag),
        (1, "t", &sent.id, "A")
    );

    let replay = client.replay_dead_letters("g", 10).await?;
    assert_eq!((replay.replayed, replay.remaining), (1, 0));
    let leases = lease(&client, 1, HOUR).await?;
    assert_eq!((numbers(&leases), leases[0].attempt), (vec![7], 1));
    assert_eq!(client.dead_letters("g", 0, 10).await?, []);
    assert_eq!(
        client.topic("t").await?.queues[0].max_offset,
        1,
        "other groups must not see it again"
    );
    Ok(())
}

#[tokio::test]
async fn a_stuck_key_blocks_its_own_messages_and_no_others() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    allow_attempts(&client, 5, true).await?;
    let producer = client.producer("t");
    let keyed = |number| numbered(number).order_key(format!("key-{}", number % 10));
    producer.send_all((0..30).map(keyed)).await?;
    // Keys keep their order, whichever queues they would now hash to.
    client.create_topic("t", 8).await?;
    producer.send_all((30..60).map(keyed)).await?;

    let mut stuck = Vec::new();
    for round in 0..6 {
        let first = round * 10 + u32::from(round > 0);
        let leases = lease(&client, if round == 0 { 10 } else { 9 }, HOUR).await?;
        assert_eq!(numbers(&leases), sorted(first..round * 10 + 10));
        let (of_key_0, others): (Vec<_>, Vec<_>) =
            leases.into_iter().partition(|it| number(&it.message) == 0);
        stuck.extend(of_key_0);
        all_ok(client.ack("g", others).await?)?;
    }
    assert_nothing_to_lease(&client).await?;

    all_ok(client.nack("g", stuck, None).await?)?;
    for want in [0, 10, 20, 30, 40, 50] {
        let leases = client.receive("g", "t").lease(HOUR).wait(support::LONG_WAIT).await?;
        assert_eq!(numbers(&leases), [want]);
        all_ok(client.ack("g", leases).await?)?;
    }
    Ok(())
}

#[tokio::test]
async fn filters_that_differ_lose_nothing_that_both_match() -> Result<()> {
    let (_cluster, client) = start(1, 2).await?;
    let tagged = |number: u32| numbered(number).tag(["A", "B", "C"][number as usize % 3]);
    client.producer("t").send_all((0..90).map(tagged)).await?;
    let mut got = Vec::new();
    loop {
        let before = got.len();
        for tags in ["A", "A || B"] {
            let leases = client
                .receive("g", "t")
                .filter(Filter::tag(tags))
                .max(4)
                .wait(Duration::ZERO)
                .await?;
            assert!(
                leases.iter().all(|lease| tags.contains(&lease.message.content().tag)),
                "{tags}: {leases:?}"
            );
            got.extend(numbers(&leases));
            all_ok(client.ack("g", leases).await?)?;
        }
        if got.len() == before {
            break;
        }
    }
    assert_eq!(
        sorted(got.into_iter().filter(|number| number % 3 == 0)),
        sorted((0..90).step_by(3))
    );
    eventually("the mismatch is reported", || async {
        let filters = client.group("g").await?.topics.remove(0).filters;
        ensure!(filters.len() == 2, "{filters:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_group_starts_where_its_first_receive_says() -> Result<()> {
    let (_cluster, client) = start(1, 2).await?;
    let producer = client.producer("t");
    producer.send_all((0..4).map(numbered)).await?;
    assert_eq!(client.receive("g", "t").start(Position::LATEST).wait(Duration::ZERO).await?, []);
    producer.send_all((4..8).map(numbered)).await?;
    assert_eq!(numbers(&client.receive("g", "t").start(Position::LATEST).await?), [4, 5, 6, 7]);
    Ok(())
}

#[tokio::test]
async fn bad_receipts_and_leases_change_nothing() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    client.producer("t").send(numbered(0)).await?;
    assert_refused(client.receive("g", "t").lease(HOUR * 1000).await, Code::InvalidArgument);
    assert_refused(client.receive("g", "t").filter(Filter::sql("a >")).await, Code::InvalidFilter);
    assert_refused(client.receive("g", "nowhere").await, Code::TopicNotFound);
    let old = lease(&client, 1, Duration::from_millis(1)).await?.remove(0);
    let current = lease(&client, 1, HOUR).await?.remove(0);
    assert_eq!((old.attempt, current.attempt), (1, 2));

    client.put_group(PutGroupRequest { name: "other".into(), ..Default::default() }).await?;
    assert_refused(client.ack("other", [&current]).await?.remove(0), Code::InvalidReceipt);
    let cut = &current.receipt[..current.receipt.len() / 2];
    for receipt in ["", "nonsense", "é", cut] {
        assert_refused(client.ack("g", [receipt]).await?.remove(0), Code::InvalidReceipt);
    }
    assert_refused(client.ack("g", [&old]).await?.remove(0), Code::StaleReceipt);
    assert_refused(client.nack("g", [&old], None).await?.remove(0), Code::StaleReceipt);
    assert_refused(client.nack("g", [&current], Some(Duration::MAX)).await, Code::InvalidArgument);
    assert_refused(client.extend("g", [&current], Duration::MAX).await, Code::InvalidArgument);
    assert_nothing_to_lease(&client).await?;
    assert_eq!(client.group("g").await?.topics[0].unacked, 1);

    let results = client.ack("g", ["nonsense", &current.receipt]).await?;
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true]);
    Ok(())
}
