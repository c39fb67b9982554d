//! Priorities, permissions and counts of queues.

use anyhow::Result;
use holdfast_client::{Code, Message};
use holdfast_tests::{Cluster, in_time};
use serde_json::json;
use tokio::sync::mpsc;

use super::{HOUR, allow_attempts, number, numbered, start};

async fn update(cluster: &Cluster, flags: &str) -> Result<()> {
    let line = format!("topic update t {flags}");
    let output = cluster.cli(&line.split(' ').collect::<Vec<_>>()).output().await?;
    anyhow::ensure!(output.status.success(), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn every_sender_sets_a_priority() -> Result<()> {
    let (cluster, client) = start(1, 4).await?;
    client.producer("t").send(numbered(1).priority(1)).await?;
    let by_http = json!({"messages": [{"body": "0"}, {"body": "3", "priority": 7}]});
    cluster.node(1).http().post("/v1/topics/t/messages", &by_http).await?.ok()?;
    assert!(
        cluster.cli(&["produce", "t", "2", "--priority", "2"]).output().await?.status.success()
    );
    for want in [3, 2, 1, 0] {
        let leases = client.receive("g", "t").max(1).lease(HOUR).await?;
        assert_eq!(number(&leases[0].message), want);
    }
    Ok(())
}

#[tokio::test]
async fn a_receive_may_take_several_messages_of_a_key() -> Result<()> {
    let (_cluster, client) = start(1, 4).await?;
    allow_attempts(&client, 3, true).await?;
    for number in 0..5 {
        client.producer("t").send(numbered(number).order_key("key")).await?;
    }
    for want in [&[0, 1, 2][..], &[3, 4]] {
        let leases = client.receive("g", "t").max(3).batch_keys().lease(HOUR).await?;
        assert_eq!(Vec::from_iter(leases.iter().map(|it| number(&it.message))), want);
        client.ack("g", leases).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_push_consumer_waits_while_its_topic_is_not_read() -> Result<()> {
    let (cluster, client) = start(1, 2).await?;
    let (seen, mut handled) = mpsc::unbounded_channel();
    let consuming = client
        .consumer("g", "t")
        .run(move |delivery| std::future::ready(seen.send(number(&delivery.message))));
    let operating = async {
        client.producer("t").send(numbered(0)).await?;
        assert_eq!(in_time("it is consumed", handled.recv()).await?, Some(0));
        update(&cluster, "--permission write-only").await?;
        client.producer("t").send(numbered(1).queue(1)).await?;
        assert_eq!(client.receive("other", "t").await.unwrap_err().code(), Code::TopicClosed);
        update(&cluster, "--permission read-only").await?;
        assert_eq!(
            client.producer("t").send(Message::new("no")).await.unwrap_err().code(),
            Code::TopicClosed
        );
        assert_eq!(in_time("it goes on", handled.recv()).await?, Some(1));
        Ok(())
    };
    tokio::select! {
        operated = operating => operated,
        ended = consuming => anyhow::bail!("the consumer ended: {ended:?}"),
    }
}

#[tokio::test]
async fn no_change_of_counts_hides_a_message_or_reorders_a_key() -> Result<()> {
    let (cluster, client) = start(1, 4).await?;
    let refusal = async |flags| update(&cluster, flags).await.unwrap_err().to_string();
    client.producer("t").send(numbered(0).queue(3)).await?;
    assert!(refusal("--read-queues 2").await.contains("no group has read them"));

    allow_attempts(&client, 3, true).await?;
    client.ack("g", client.receive("g", "t").await?).await?;
    client.producer("t").send(numbered(1).queue(3).order_key("key")).await?;
    assert!(refusal("--read-queues 2").await.contains("that group g has not read"));
    assert!(refusal("--write-queues 2").await.contains("until group g has caught up"));

    client.ack("g", client.receive("g", "t").await?).await?;
    update(&cluster, "--read-queues 3 --write-queues 3").await?;
    client.producer("t").send(numbered(2).queue(2).delay(HOUR)).await?;
    assert!(refusal("--read-queues 2").await.contains("delayed or undecided"));
    Ok(())
}
