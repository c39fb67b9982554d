//! Finding messages by id, key, time and SQL filter.

use holdfast_client::{Filter, Position};
use holdfast_tests::eventually;

use super::*;

#[tokio::test]
async fn messages_are_found_by_id_and_by_key() -> Result<()> {
    let (_cluster, client) = start(1, 3).await?;
    let keyed = |number| {
        numbered(number).key(format!("order-{number}")).key(format!("customer-{}", number % 2))
    };
    let producer = client.producer("t");
    let sent = producer.send_all((0..12).map(keyed)).await?;
    let named = producer.send(numbered(12).id("mine")).await?;
    client.producer("other").send(keyed(1)).await?;
    let found = |messages: Vec<StoredMessage>| sorted(messages.iter().map(number));

    assert_eq!(found(client.find_by_id("t", &sent[5].id, 10).await?), [5]);
    assert_eq!(found(client.find_by_id("t", &named.id, 10).await?), [12]);
    assert_eq!(found(client.find_by_key("t", "order-1", 10).await?), [1]);
    assert_eq!(found(client.find_by_key("t", "customer-1", 10).await?), [1, 3, 5, 7, 9, 11]);
    assert_eq!(client.find_by_key("t", "customer-1", 2).await?.len(), 2);
    assert_eq!(client.find_by_key("t", "order", 10).await?, []);
    assert_eq!(client.find_by_id("other", &sent[5].id, 10).await?, []);
    assert_refused(client.find_by_id("nowhere", "mine", 10).await, Code::TopicNotFound);

    let delayed = producer.send(numbered(13).key("late").delay(Duration::from_millis(10))).await?;
    eventually("a delayed message is found once due", || async {
        ensure!(found(client.find_by_key("t", "late", 10).await?) == [13]);
        ensure!(found(client.find_by_id("t", &delayed.id, 10).await?) == [13]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_time_stands_for_the_first_message_stored_at_or_after_it() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    let producer = client.producer("t");
    for _ in 0..10 {
        producer.send_all((0..3).map(numbered)).await?;
    }
    let times: Vec<_> =
        client.pull("t", 0, 0).await?.messages.iter().map(|message| message.stored_at_ms).collect();
    assert!(times.len() == 30 && times.is_sorted(), "{times:?}");
    for time in times.iter().flat_map(|time| [time - 1, *time, time + 1]).chain([0, u64::MAX]) {
        let want = times.partition_point(|stored| *stored < time) as u64;
        assert_eq!(
            client.find_offset("t", 0, Position::time_ms(time)).await?,
            want,
            "{time} in {times:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_sql_filter_holds_pulls_and_receives_until_a_message_matches() -> Result<()> {
    let (cluster, client) = start(1, 1).await?;
    let filter = Filter::sql("NOT (total <= 100) AND region IN ('eu', 'uk')");
    let pull =
        support::spawn(client.pull("t", 0, 0).filter(filter.clone()).wait(support::LONG_WAIT));
    let receive = support::spawn(client.receive("g", "t").filter(filter).wait(support::LONG_WAIT));
    cluster.node(1).holds(2).await?;

    let producer = client.producer("t");
    // Without `total` the condition is NULL, and so is its negation.
    producer.send(numbered(0).property("region", "eu")).await?;
    for (number, total, region) in [(1, "100", "eu"), (2, "500", "us"), (3, "101", "uk")] {
        producer.send(numbered(number).property("total", total).property("region", region)).await?;
    }
    assert_eq!(support::bodies(&pull.await??), ["3"]);
    assert_eq!(numbers(&receive.await??), [3]);

    let error = client
        .pull("t", 0, 0)
        .filter(Filter::sql("total > > 1"))
        .await
        .expect_err("it does not parse");
    assert!(
        error.code() == Code::InvalidFilter && error.message().contains('9'),
        "no position in: {error}"
    );
    Ok(())
}
