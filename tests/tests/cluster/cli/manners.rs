//! No command destroys, creates or skips more than it says.

use holdfast_tests::eventually;

use super::*;

#[tokio::test]
async fn create_changes_nothing_that_exists() -> Result<()> {
    let cluster = start().await?;
    for same in
        ["topic create t --queues 1", "topic create t", "topic create t --retention default"]
    {
        run(&cluster, same).await?.ok()?;
    }
    for other in ["topic create t --retention 1s", "topic create t --retention 72h"] {
        run(&cluster, other).await?.assert_fails(1, "topic update");
    }
    assert_eq!(json(&cluster, "topic info t").await?["retention_default"], true);

    for _ in 0..2 {
        run(&cluster, "group create g --max-attempts 3").await?.ok()?;
    }
    run(&cluster, "group create g --max-attempts 1").await?.assert_fails(1, "group update");
    assert_eq!(json(&cluster, "group info g").await?["max_attempts"], 3);
    Ok(())
}

#[tokio::test]
async fn a_change_that_deletes_messages_counts_them_and_asks() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(1000..2000)).await?.ok()?;
    run(&cluster, "topic update t --retention-size 10")
        .await?
        .assert_fails(1, "delete 998 messages");
    run(&cluster, "topic update t --retention 1s").await?.assert_fails(1, "delete 1000 messages");
    assert_eq!(json(&cluster, "topic update t --retention 1h").await?["retention_default"], false);
    assert_eq!(
        json(&cluster, "topic update t --retention Default").await?["retention_default"],
        true
    );

    run(&cluster, "topic update t --retention-size 10 --force").await?.ok()?;
    eventually("as many are deleted as it said", async || {
        ensure!(json(&cluster, "topic info t").await?["queues"][0]["min_offset"] == 998);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn pending_messages_are_counted() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t --delay 1h", lines(100..367)).await?.ok()?;
    run(&cluster, "produce t half --transactional").await?.ok()?;
    let topic = json(&cluster, "topic info t").await?;
    assert_eq!(topic["pending"], json!({"delayed": 267, "half": 1, "bytes": 805}));
    assert_eq!(topic["stored_bytes"], 805);
    run(&cluster, "topic delete t").await?.assert_fails(1, "268 messages (267 delayed, 1 half)");
    Ok(())
}

#[tokio::test]
async fn a_change_counts_the_delayed_messages_that_are_about_to_be_due() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(100..200)).await?.ok()?;
    pipe(&cluster, "produce t --delay 1h", lines(100..150)).await?.ok()?;
    pipe(&cluster, "produce t --delay 9s", lines(1000..2000)).await?.ok()?;
    // 125 of the last fit.
    run(&cluster, "topic update t --retention-size 500")
        .await?
        .assert_fails(1, "delete 975 messages");
    run(&cluster, "topic update t --retention-size 5000").await?.ok().map(drop)
}

#[tokio::test]
async fn messages_that_are_left_only_as_replays_are_counted_and_outlive_a_seek() -> Result<()> {
    let cluster = start().await?;
    let http = cluster.node(1).http();
    pipe(&cluster, "produce t", lines(0..5)).await?.ok()?;
    for offset in 0..5 {
        let failed = json!({"topic": "t", "queue": 0, "offset": offset, "attempts": 99});
        http.post("/v1/groups/g/retry", &failed).await?.ok()?;
    }
    for words in ["topic delete t --force", "topic create t --queues 1", "group dlq replay g"] {
        run(&cluster, words).await?.ok()?;
    }
    let only_replays = "(5 left only as retries or replays)";
    run(&cluster, "topic delete t").await?.assert_fails(1, &format!("5 messages {only_replays}"));
    // Other messages now have their offsets.
    pipe(&cluster, "produce t", lines(10..17)).await?.ok()?;
    run(&cluster, "topic delete t").await?.assert_fails(1, &format!("12 messages {only_replays}"));

    for scope in [" --dry-run", " --queue 0", ""] {
        let sought = json(&cluster, &format!("group seek g t --to latest{scope}")).await?;
        assert_eq!([&sought["forgotten"], &sought["kept"]], [0, 5]);
    }
    let received = json(&cluster, "group receive g t --max 9").await?;
    let messages = received["messages"].as_array().context("it lists messages")?;
    assert_eq!(
        messages.iter().map(|it| &it["body"]).collect::<Vec<_>>(),
        ["0", "1", "2", "3", "4"]
    );
    Ok(())
}

#[tokio::test]
async fn produce_tells_of_a_new_topic_and_of_repeats() -> Result<()> {
    let cluster = start().await?;
    assert_eq!(run(&cluster, "produce ordres x").await?.stderr, "created the topic ordres\n");
    assert_eq!(run(&cluster, "produce ordres x").await?.stderr, "");

    let lines =
        ["a", "a", "b", "a"].map(|body| format!("{}\n", json!({"id": "same", "body": body})));
    let summary = pipe(&cluster, "produce t --format jsonl", lines.concat()).await?.ok()?;
    assert_eq!(summary, "sent 4 messages to t; 2 repeats stored nothing new\n");
    assert_eq!(json(&cluster, "produce t a --id same").await?["duplicate"], true);
    assert_eq!(json(&cluster, "produce t c --id same").await?.get("duplicate"), None);
    Ok(())
}

#[tokio::test]
async fn a_seek_refuses_what_does_not_exist_and_counts_what_it_drops() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(0..3)).await?.ok()?;
    let receive = async || -> Result<Vec<Value>> {
        let body = json!({"topic": "t", "wait_ms": 0});
        let reply = cluster.node(1).http().post("/v1/groups/billing/receive", &body).await?.ok()?;
        reply["messages"].as_array().cloned().context("it lists messages")
    };
    let receipts: Vec<_> = receive().await?.iter().map(|it| it["receipt"].clone()).collect();
    let nack = json!({"receipts": receipts, "delay_ms": 0});
    cluster.node(1).http().post("/v1/groups/billing/nack", &nack).await?.ok()?;

    run(&cluster, "group seek biling t --to earliest").await?.assert_fails(1, "no group biling");
    run(&cluster, "group seek billing t --offset 999999").await?.assert_fails(1, "from 0 to 3");
    for scope in ["", " --queue 0"] {
        let preview = run(&cluster, &format!("group seek billing t --to latest --dry-run{scope}"))
            .await?
            .ok()?;
        assert!(preview.contains("would forget 3 unacked messages"), "{preview}");
    }
    assert_eq!(json(&cluster, "group seek billing t --queue 0 --offset 1").await?["forgotten"], 3);
    assert_eq!(receive().await?.iter().map(|it| &it["offset"]).collect::<Vec<_>>(), [1, 2]);
    run(&cluster, "group delete billing").await?.assert_fails(1, "2 unacked messages");
    Ok(())
}

#[tokio::test]
async fn dead_letters_go_only_when_they_are_delivered_or_dropped() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(0..5)).await?.ok()?;
    for offset in 0..5 {
        let failed = json!({"topic": "t", "queue": 0, "offset": offset, "attempts": 99});
        cluster.node(1).http().post("/v1/groups/g/retry", &failed).await?.ok()?;
    }
    run(&cluster, "topic delete t --force").await?.ok()?;
    run(&cluster, "group dlq replay g").await?.assert_fails(1, "topic t, which has been deleted");
    run(&cluster, "group dlq drop g").await?.assert_fails(1, "drop 5 dead letters");
    let dropped = json(&cluster, "group dlq drop g --count 2 --force").await?;
    assert_eq!(dropped, json!({"dropped": 2, "remaining": 3}));
    run(&cluster, "topic create t").await?.ok()?;
    assert_eq!(json(&cluster, "group dlq replay g").await?, json!({"replayed": 3, "remaining": 0}));
    Ok(())
}

#[tokio::test]
async fn a_dash_is_the_standard_stream() -> Result<()> {
    let cluster = start().await?;
    run(&cluster, "produce t kept").await?.ok()?;
    let backup = command(&cluster, "backup -").current_dir(cluster.dir()).output().await?;
    assert!(backup.status.success() && !cluster.dir().join("-").exists(), "{backup:?}");
    assert!(pipe(&cluster, "inspect -", &backup.stdout).await?.ok()?.contains("a whole backup"));

    let node = cluster.node(1);
    node.kill();
    node.wipe()?;
    let restore = format!("restore - --data-dir {}", node.spec().data_dir.display());
    pipe(&cluster, &restore, &backup.stdout).await?.ok()?;
    cluster.start_all().await?;
    assert_eq!(run(&cluster, "consume t --count 1").await?.ok()?, "kept\n");
    Ok(())
}

#[tokio::test]
async fn a_group_keeps_what_the_reader_of_a_pipe_did_not_take() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(0..100)).await?.ok()?;
    for taken in [0..1, 1..4] {
        let mut consumer = command(&cluster, "consume t --group g");
        let mut consumer = consumer.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let output: Stdio = consumer.stdout.take().context("it is piped")?.try_into()?;
        let count = format!("-{}", taken.len());
        let head = Command::new("head").arg(count).stdin(output).output();
        assert_eq!(in_time("head ends", head).await??.stdout, lines(taken).as_bytes());
        let ended = in_time("the consumer ends", consumer.wait_with_output()).await??;
        assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    }

    let mut consumer =
        command(&cluster, "consume t --group g --count 5").stdout(Stdio::piped()).spawn()?;
    assert!(in_time("it ends although nobody reads", consumer.wait()).await??.success());
    assert_eq!(consumer.wait_with_output().await?.stdout, lines(4..9).as_bytes());
    assert_eq!(run(&cluster, "consume t --group g --count 1").await?.ok()?, "9\n");
    Ok(())
}
