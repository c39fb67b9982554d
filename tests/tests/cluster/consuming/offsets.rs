//! Group offsets and settings.

use holdfast_client::{Position, proto::SeekRequest};
use holdfast_tests::eventually;

use super::*;

#[tokio::test]
async fn an_acked_commit_is_seen_on_every_node_and_outlives_the_leader() -> Result<()> {
    let (cluster, client) = start(3, 1).await?;
    client.producer("t").send_all((0..30).map(numbered)).await?;
    assert_eq!(client.committed_offset("g", "t", 0).await?, None);
    let nodes =
        futures::future::try_join_all(cluster.nodes().iter().map(support::client_of)).await?;
    for offset in 1..=20 {
        // A busy machine may hold an election, which leaves a commit without a verdict.
        eventually("a commit is acked", || async {
            Ok(client.commit_offset("g", "t", 0, offset).await?)
        })
        .await?;
        for node in &nodes {
            assert_eq!(node.committed_offset("g", "t", 0).await?, Some(offset));
        }
    }
    cluster.leader().await?.kill();
    assert_eq!(client.committed_offset("g", "t", 0).await?, Some(20));

    eventually("a commit rides on a pull", || async {
        client.pull("t", 0, 25).commit("g", 25).await?;
        ensure!(client.committed_offset("g", "t", 0).await? == Some(25));
        Ok(())
    })
    .await?;
    assert_eq!(client.group("g").await?.topics[0].queues[0].lag, 5);
    Ok(())
}

#[tokio::test]
async fn a_seek_reports_its_moves_and_a_deleted_group_starts_afresh() -> Result<()> {
    let (_cluster, client) = start(1, 2).await?;
    client.producer("t").send_all((0..5).map(|number| numbered(number).queue(0))).await?;
    client.commit_offset("g", "t", 0, 2).await?;

    let position = Some(Position::LATEST);
    let dry_run = SeekRequest {
        group: "g".into(),
        topic: "t".into(),
        queue: None,
        position,
        dry_run: true,
        ..Default::default()
    };
    let planned = client.seek_with(dry_run).await?;
    let moves: Vec<_> = planned.iter().map(|it| (it.queue, it.before, it.after)).collect();
    assert_eq!(moves, [(0, Some(2), 5), (1, None, 0)]);
    assert_eq!(client.committed_offset("g", "t", 0).await?, Some(2));
    assert_eq!(client.seek("g", "t", Position::LATEST).await?, planned);
    assert_nothing_to_lease(&client).await?;

    client.delete_group("g").await?;
    assert_refused(client.group("g").await, Code::GroupNotFound);
    assert_eq!(numbers(&lease(&client, 5, HOUR).await?), [0, 1, 2, 3, 4]);
    Ok(())
}

#[tokio::test]
async fn bad_offsets_and_settings_change_nothing() -> Result<()> {
    let (_cluster, client) = start(1, 1).await?;
    allow_attempts(&client, 3, false).await?;
    let before = client.groups().await?;

    assert_refused(client.commit_offset("g", "nowhere", 0, 0).await, Code::TopicNotFound);
    assert_refused(client.commit_offset("new", "t", 1, 0).await, Code::QueueNotFound);
    assert_refused(client.commit_offset("no spaces", "t", 0, 0).await, Code::InvalidName);
    assert_refused(client.seek("g", "nowhere", Position::LATEST).await, Code::TopicNotFound);
    assert_refused(client.delete_group("nobody").await, Code::GroupNotFound);
    for (max_attempts, retry_delays_ms) in
        [(Some(0), vec![]), (Some(5), vec![u64::MAX]), (Some(5), vec![1; 100_000])]
    {
        let settings = PutGroupRequest {
            name: "g".into(),
            fifo: None,
            max_attempts,
            retry_delays_ms,
            ..Default::default()
        };
        let error = client.put_group(settings).await.expect_err("the settings are bad");
        assert!(matches!(error.code(), Code::InvalidArgument | Code::TooLarge), "{error}");
    }
    assert_eq!(client.groups().await?, before);
    Ok(())
}

#[tokio::test]
async fn a_commit_beyond_the_end_reads_back_everywhere_and_skips_nothing() -> Result<()> {
    let (cluster, client) = start(3, 1).await?;
    client.producer("t").send_all((0..3).map(numbered)).await?;
    for offset in [1, 10] {
        eventually("a commit is acked", || async {
            Ok(client.commit_offset("g", "t", 0, offset).await?)
        })
        .await?;
    }
    for node in cluster.nodes() {
        assert_eq!(support::client_of(node).await?.committed_offset("g", "t", 0).await?, Some(10));
    }
    cluster.leader().await?.kill();
    assert_eq!(client.committed_offset("g", "t", 0).await?, Some(10));
    assert_eq!(client.pull("t", 0, 10).group("g").await?.next_offset, 1);

    client.producer("t").send_all((3..20).map(numbered)).await?;
    let queue = client.group("g").await?.topics.remove(0).queues.remove(0);
    assert_eq!((queue.offset, queue.lag), (Some(1), 19));
    let consumed =
        cluster.cli(&["consume", "t", "--group", "g", "--count", "19", "--json"]).output();
    let consumed = String::from_utf8(holdfast_tests::in_time("it ends", consumed).await??.stdout)?;
    assert_eq!(consumed.lines().count(), 19);
    Ok(())
}
