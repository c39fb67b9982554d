//! A damaged node with no peers keeps what is whole, and learns what is not.

use anyhow::Result;
use serde_json::{Value, json};

use super::*;

const SIZE: usize = 100 << 10;

/// Starts the node to see it refuse, salvages it, and returns what that printed.
async fn salvage(cluster: &Cluster) -> Result<String> {
    let node = cluster.node(1);
    node.start()?;
    assert_eq!(node.exited().await?.code(), Some(1));
    assert!(node.log().contains("holdfast salvage"));
    cli(cluster, &["salvage", "--data-dir", &data_dir(node)]).await
}

/// The offset and the number of each message in [`NUMBERS`], whose bodies must be whole.
async fn stored(node: &Node) -> Result<Vec<(u64, u64)>> {
    let (client, mut found, mut next) = (pinned(node)?, Vec::new(), 0);
    while next < client.topic(NUMBERS).await?.queues[0].max_offset {
        let pulled = client.pull(NUMBERS, 0, next).max(1000).await?;
        ensure!(pulled.next_offset > next, "stuck at {next}");
        next = pulled.next_offset;
        for message in pulled.messages {
            let body = message.body();
            let number = (0..100).find(|number| body[..] == numbered(*number, body.len()));
            found.push((message.offset, number.context("a body is wrong")?));
        }
    }
    Ok(found)
}

fn all_but(lost: u64, count: u64) -> Vec<(u64, u64)> {
    (0..count).filter(|number| *number != lost).map(|number| (number, number)).collect()
}

#[tokio::test]
async fn a_bad_block_costs_its_own_messages_and_every_other_keeps_its_offset() -> Result<()> {
    let cluster = cluster_of(1).start().await?;
    let node = cluster.node(1);
    send_numbers(&pinned(node)?, 30, SIZE).await?;
    node.http().put("/v1/groups/readers/offsets/numbers/0", &json!({"offset": 7})).await?.ok()?;
    node.stop().await?;
    let sound = cli(&cluster, &["salvage", "--data-dir", &data_dir(node)]).await?;
    assert!(sound.contains("No damage") && !has_set_aside(node), "{sound}");

    flip_bit(node, "bodies", 5)?;
    let said = salvage(&cluster).await?;
    let words: Vec<&str> = said.split_whitespace().collect();
    assert!(words.windows(5).any(|row| row == [NUMBERS, "0", "5", "5", "1"]), "{said}");
    assert!(has_set_aside(node));

    cluster.start_all().await?;
    send_numbers(&pinned(node)?, 2, SIZE).await?;
    assert_eq!(stored(node).await?, all_but(5, 32));
    let http = node.http();
    assert_eq!(http.get("/v1/groups/readers/offsets/numbers/0").await?.ok()?["offset"], 7);
    let (receive, mut leased) = (json!({"topic": NUMBERS, "lease_ms": 600_000}), Vec::new());
    while leased.len() < 31 {
        let reply = http.post("/v1/groups/workers/receive", &receive).await?.ok()?;
        let messages = reply["messages"].as_array().filter(|it| !it.is_empty()).context("stuck")?;
        leased.extend(messages.iter().filter_map(|message| message["offset"].as_u64()));
    }
    assert_eq!(leased, all_but(5, 32).iter().map(|it| it.0).collect::<Vec<_>>());
    cli(&cluster, &["backup", &cluster.dir().join("backup").to_string_lossy()]).await.map(drop)
}

#[tokio::test]
async fn a_hole_in_the_write_ahead_log_costs_nothing_behind_it() -> Result<()> {
    let cluster = cluster_of(1).start().await?;
    let node = cluster.node(1);
    send_numbers(&pinned(node)?, 20, 1000).await?;
    node.stop().await?;
    flip_bit(node, "log", 8)?;
    salvage(&cluster).await?;
    cluster.start_all().await?;
    assert_eq!(stored(node).await?, all_but(8, 20));
    Ok(())
}

#[tokio::test]
async fn messages_behind_a_loss_that_was_never_applied_are_stored_or_written_out() -> Result<()> {
    let cluster = cluster_of(1).start().await?;
    let node = cluster.node(1);
    send_numbers(&pinned(node)?, 20, 1000).await?;
    node.kill();
    // Everything after the last message goes, and so does whatever was written between two earlier ones.
    edit(&newest(node, ".log")?, |wal| {
        let find = |wal: &[u8], number| wal.windows(5).position(|it| it == numbered(number, 5));
        let (from, to) = (find(wal, 0).unwrap_or(0), find(wal, 9).unwrap_or(0));
        wal.truncate(find(wal, 19).unwrap_or(0));
        wal[from..to].fill(0);
    })?;
    let said = salvage(&cluster).await?;
    assert!(said.contains("Lost: the last writes"), "{said}");
    cluster.start_all().await?;

    let mut whole: Vec<u64> = stored(node).await?.into_iter().map(|it| it.1).collect();
    let file = fs::read_to_string(node.spec().data_dir.join("salvaged-1/numbers.jsonl"));
    for line in file.unwrap_or_default().lines() {
        let body = serde_json::from_str::<Value>(line)?["body"].as_str().map(str::to_owned);
        whole.extend(
            (0..20).find(|it| body.as_deref().map(str::as_bytes) == Some(&numbered(*it, 1000))),
        );
    }
    whole.sort_unstable();
    whole.dedup();
    assert_eq!(whole, (10..19).collect::<Vec<_>>(), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_node_that_has_lost_its_only_write_ahead_log_says_how_much_that_was() -> Result<()> {
    for (has_tables, want) in [(false, "Lost: everything"), (true, "all that came after 2")] {
        let cluster = cluster_of(1).start().await?;
        let node = cluster.node(1);
        if has_tables {
            send_numbers(&pinned(node)?, 1, 100).await?;
            node.stop().await?;
            cluster.start_all().await?;
        }
        send_numbers(&pinned(node)?, 20, 100).await?;
        node.stop().await?;
        fs::remove_file(newest(node, ".log")?)?;
        let said = salvage(&cluster).await?;
        let counts = said.split("That is ").skip(1).filter_map(|it| it.split(' ').next());
        let entries: u64 = counts.map(str::parse::<u64>).sum::<Result<_, _>>()?;
        assert_eq!(said.contains("Lost: everything"), !has_tables, "{said}");
        assert!(said.contains(want) && (20..100).contains(&entries), "{said}");
    }
    Ok(())
}

/// Harms the topic's row, in the newest table of the family `state` that has it.
fn harm_state(node: &Node) -> Result<()> {
    let has = |file: &[u8], text: &[u8]| file.windows(text.len()).position(|it| it == text);
    let mut tables = files(&node.spec().data_dir.join("shard-0/db"));
    tables.sort();
    for (path, _) in tables.iter().rev().filter(|it| it.0.extension().is_some_and(|it| it == "sst"))
    {
        let table = fs::read(path)?;
        if let (Some(at), Some(_)) = (has(&table, NUMBERS.as_bytes()), has(&table, b"namestate")) {
            return edit(path, |table| table[at] ^= 1);
        }
    }
    anyhow::bail!("no table holds the state")
}

#[tokio::test]
async fn a_damaged_state_is_rebuilt_from_the_log_or_else_the_messages_are_written_out() -> Result<()>
{
    let cluster = cluster_of(1).shards(1).start().await?;
    let node = cluster.node(1);
    send_numbers(&pinned(node)?, 20, 1000).await?;
    // Opening a store moves its write-ahead log into tables.
    let flush = async || {
        node.stop().await?;
        cli(&cluster, &["inspect", &data_dir(node)]).await
    };
    flush().await?;
    harm_state(node)?;
    assert!(salvage(&cluster).await?.contains("Nothing is lost"));
    cluster.start_all().await?;
    assert_numbers([node], 20).await?;

    force_purge(&cluster).await?;
    flush().await?;
    harm_state(node)?;
    let refusal = salvage(&cluster).await.expect_err("there is no state to start with").to_string();
    assert!(refusal.contains("salvaged-1"), "{refusal}");
    let lines = fs::read(node.spec().data_dir.join("salvaged-1/numbers.jsonl"))?;
    node.wipe()?;
    cluster.start_all().await?;
    pinned(node)?.create_topic(NUMBERS, 1).await?;
    let input = cluster.dir().join("input");
    fs::write(&input, lines)?;
    let mut produce = cluster.cli(&["produce", NUMBERS, "--format", "jsonl"]);
    assert!(produce.stdin(fs::File::open(input)?).output().await?.status.success());
    assert_numbers([node], 20).await
}

#[tokio::test]
async fn a_cluster_whose_every_store_is_damaged_goes_on_from_one_of_them() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    send_numbers(&client(cluster.servers())?, 20, 1000).await?;
    assert_numbers(cluster.nodes(), 20).await?;
    for node in cluster.nodes() {
        node.stop().await?;
        flip_bit(node, "log", 8)?;
    }
    cluster.nodes().iter().try_for_each(Node::start)?;
    let node = cluster.node(2);
    reports(node, "holdfast salvage").await?;
    node.stop().await?;
    let command = ["salvage", "--data-dir", &data_dir(node), "--force"];
    assert_refused(&cluster, &command[..3], "--force").await;
    cli(&cluster, &command).await?;
    cluster.start_all().await?;
    for node in cluster.nodes() {
        assert_eq!(stored(node).await?, all_but(8, 20), "node {}", node.id());
    }
    Ok(())
}
