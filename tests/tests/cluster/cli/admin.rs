//! `topic`, `cluster`, `user`, and how commands fail.

use holdfast_tests::eventually;

use super::*;

#[tokio::test]
async fn a_topic_is_created_changed_and_deleted() -> Result<()> {
    let cluster = start().await?;
    let mut update =
        command(&cluster, "topic update t --queues 2 --retention 1.5h --json --retention-size");
    let topic: Value = serde_json::from_str(&finish(update.arg("10 GiB"), b"").await?.ok()?)?;
    assert_eq!(
        (&topic["retention_ms"], &topic["retention_bytes"]),
        (&json!(5_400_000), &json!(10_u64 << 30))
    );
    assert_eq!(topic, cluster.node(1).http().get("/v1/topics/t").await?.ok()?);
    let table = "TOPIC  QUEUES  MESSAGES  PENDING  SIZE  RETENTION\nt      2       0         0        0 B   1h30m or 10.0 GiB\n";
    assert_eq!(run(&cluster, "topic list").await?.ok()?, table);

    run(&cluster, "topic update other --queues 2").await?.assert_fails(1, "topic_not_found");
    run(&cluster, "topic delete t").await?.assert_fails(1, "--force");
    run(&cluster, "topic delete t --force").await?.ok()?;
    assert_eq!(json(&cluster, "topic list").await?, json!({"topics": []}));
    Ok(())
}

#[tokio::test]
async fn health_follows_the_nodes_and_the_leader_can_be_moved() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    assert_eq!(run(&cluster, "cluster health --wait 50s").await?.ok()?, "healthy\n");
    // On a busy machine an election may come between the hand-over and the look.
    let follower = cluster.followers().await?[0];
    eventually("the chosen node leads", || async {
        run(&cluster, &format!("cluster transfer-leader {}", follower.id())).await?.ok()?;
        ensure!(json(&cluster, "cluster status").await?["leader"] == follower.id());
        Ok(())
    })
    .await?;

    follower.kill();
    eventually("the dead node is reported", || async {
        let sick = run(&cluster, "cluster health").await?;
        ensure!(
            sick.code == Some(1) && sick.stdout.contains(&format!("node {}", follower.id())),
            "{sick:?}"
        );
        ensure!(run(&cluster, "cluster status").await?.ok()?.contains("unreachable"));
        Ok(())
    })
    .await?;
    follower.start()?;
    assert_eq!(
        json(&cluster, "cluster health --wait 50s").await?,
        json!({"healthy": true, "problems": [], "warnings": []})
    );
    Ok(())
}

#[tokio::test]
async fn users_are_given_rights_and_lose_them() -> Result<()> {
    let cluster = start().await?;
    let admin = json(&cluster, "user create root --admin").await?;
    let root = format!("--access-key root --secret={}", text(&admin, "/secret")?);
    let produce = "produce t x --access-key app --secret a-long-secret-of-app";
    run(&cluster, "topic list").await?.assert_fails(1, "unauthenticated");
    let created = pipe(
        &cluster,
        &format!("user create app --secret-stdin {root}"),
        "a-long-secret-of-app\r\n",
    )
    .await?;
    assert!(!created.ok()?.contains("a-long-secret"));
    run(&cluster, produce).await?.assert_fails(1, "forbidden");

    let user = json(&cluster, &format!("user grant app produce --topics t* {root}")).await?;
    assert_eq!(user["grants"], json!([{"right": "produce", "topics": "t*", "groups": "*"}]));
    run(&cluster, produce).await?.ok()?;
    run(&cluster, &format!("user revoke app produce --topics t* {root}")).await?.ok()?;
    run(&cluster, produce).await?.assert_fails(1, "forbidden");
    run(&cluster, &format!("user delete app --force {root}")).await?.ok()?;
    let table = "USER  RIGHT       TOPICS  GROUPS\nroot  administer  *       *\n";
    assert_eq!(run(&cluster, &format!("user list {root}")).await?.ok()?, table);
    Ok(())
}

#[tokio::test]
async fn without_a_node_usage_errors_and_the_manual_still_work() -> Result<()> {
    let cluster = Cluster::builder(1).build()?;
    for (words, reason) in [
        ("pull t --offset -1", "--offset"),
        ("pull t --wait 15", "not a duration"),
        ("pull t --tag A --sql b", "cannot be used with"),
        ("consume t --from 01/02/2026", "not a time"),
        ("produce t x --property colour", "NAME=VALUE"),
        ("topic list --servers localhost", "not host:port"),
        ("topic create t --retention-size lots", "not a size"),
        ("topic creat t", "create"),
    ] {
        run(&cluster, words).await?.assert_fails(2, reason);
    }
    run(&cluster, "topic list").await?.assert_fails(1, &cluster.servers()[0]);
    run(&cluster, "cluster health").await?.assert_fails(1, "not healthy");
    assert!(run(&cluster, "completions bash").await?.ok()?.contains("transfer-leader"));
    finish(command(&cluster, "man --dir").arg(cluster.dir()), b"").await?.ok()?;
    assert!(
        std::fs::read_to_string(cluster.dir().join("holdfast-group-dlq-replay.1"))?
            .contains("rate")
    );
    Ok(())
}
