//! `holdfast backup`, `restore` and `inspect`.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn a_backup_taken_under_load_starts_a_new_cluster() -> Result<()> {
    let old = cluster_of(3).start().await?;
    let load = Load::start(&old).await?;
    let client = client(old.servers())?;
    let acked = eventually("the load has sent 20", || async {
        let end = client.topic(NUMBERS).await?.queues[0].max_offset;
        anyhow::ensure!(end >= 20, "it has sent {end}");
        Ok(end)
    })
    .await?;
    old.node(1)
        .http()
        .put("/v1/groups/readers/offsets/numbers/0", &json!({"offset": 7}))
        .await?
        .ok()?;
    let file = old.dir().join("backup").display().to_string();
    cli(&old, &["backup", &file]).await?;
    assert_refused(&old, &["backup", &file], "exists").await;
    load.finish().await?;
    old.kill_all();

    let new = cluster_of(3).build()?;
    let (peers, dir) = (peers(new.nodes()), data_dir(new.node(2)));
    let restore = |file| ["restore", file, "--id", "2", "--data-dir", &dir, "--peers", &peers];
    let cut = format!("{file}.cut");
    fs::write(&cut, fs::read(&file)?.split_last().expect("it is not empty").1)?;
    assert_refused(&new, &["inspect", &cut], "cut short").await;
    assert_refused(&new, &restore(&cut), "cut short").await;
    let summary: Value = serde_json::from_str(&cli(&new, &["inspect", "--json", &file]).await?)?;
    assert_eq!(summary["topics"][0]["name"], NUMBERS);
    assert!(summary["topics"][0]["messages"].as_u64() >= Some(acked), "{summary}");
    let config = new.dir().join("holdfast.toml").display().to_string();
    fs::write(&config, format!("id = 2\ndata-dir = {dir:?}\npeers = {peers:?}\n"))?;
    cli(&new, &["restore", &file, "--config", &config]).await?;
    assert_refused(&new, &restore(&file), "already holds").await;

    new.start_all().await?;
    healthy(&new, new.node(1)).await?;
    let restored = pinned(new.node(1))?.topic(NUMBERS).await?.queues[0].max_offset;
    assert!(restored >= acked, "{restored} of {acked} acknowledged messages");
    assert_eq!(
        new.node(3).http().get("/v1/groups/readers/offsets/numbers/0").await?.ok()?["offset"],
        7
    );
    send_numbers(&pinned(new.node(3))?, 5, 100).await?;
    assert_numbers(new.nodes(), restored + 5).await
}

#[tokio::test]
async fn a_backup_is_for_administrators() -> Result<()> {
    let cluster = cluster_of(1).start().await?;
    let everything = holdfast_client::proto::Grant {
        right: holdfast_client::proto::Right::Administer.into(),
        topics: "*".into(),
        groups: "*".into(),
    };
    client(cluster.servers())?
        .create_user("admin", Some("a long secret"), vec![everything])
        .await?;
    let file = cluster.dir().join("backup").display().to_string();
    assert_refused(&cluster, &["backup", &file], "unauthenticated").await;
    cli(&cluster, &["backup", &file, "--access-key", "admin", "--secret", "a long secret"]).await?;
    Ok(())
}

#[tokio::test]
async fn inspect_summarises_a_stopped_node_and_finds_its_damage() -> Result<()> {
    let cluster = cluster_of(1).start().await?;
    let node = cluster.node(1);
    send_numbers(&pinned(node)?, 40, 100 << 10).await?;
    let inspect = ["inspect", "--json", &data_dir(node)];
    assert_refused(&cluster, &inspect, "locked").await;
    assert_refused(&cluster, &["inspect", &format!("{}/typo", data_dir(node))], "No such file")
        .await;
    node.stop().await?;

    let summary: Value = serde_json::from_str(&cli(&cluster, &inspect).await?)?;
    assert_eq!(summary["node"], 1);
    assert_eq!(summary["last_entry"]["leader"], 1);
    assert_eq!(summary["topics"][0]["name"], NUMBERS);
    assert_eq!(summary["topics"][0]["messages"], 40);
    flip_bit(node, "bodies", 3)?;
    assert_refused(&cluster, &inspect, "damaged").await;

    // With no peer to refill it, an empty start would look like a loss of everything.
    node.start()?;
    assert!(!node.exited().await?.success());
    node.logs("damaged").await
}
