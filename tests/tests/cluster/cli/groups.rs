//! `consume --group` and `group`.

use super::*;

#[tokio::test]
async fn a_group_goes_on_after_exactly_what_it_printed() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(0..100)).await?.ok()?;
    assert_eq!(run(&cluster, "consume t --group g --count 30").await?.ok()?, lines(0..30));
    let info = json(&cluster, "group info g").await?;
    assert_eq!(
        (&info["members"], &info["topics"][0]["queues"][0]["lag"]),
        (&json!([]), &json!(70))
    );
    assert_eq!(run(&cluster, "consume t --group g --count 20").await?.ok()?, lines(30..50));

    let moves =
        json!({"forgotten": 0, "kept": 0, "moves": [{"queue": 0, "before": 50, "after": 10}]});
    assert_eq!(json(&cluster, "group seek g t --offset 10 --dry-run").await?, moves);
    assert_eq!(json(&cluster, "group seek g t --offset 10").await?, moves);
    assert_eq!(run(&cluster, "consume t --group g --count 1").await?.ok()?, "10\n");

    run(&cluster, "group delete g").await?.assert_fails(1, "--force");
    assert_eq!(json(&cluster, "group list").await?["groups"][0]["name"], "g");
    run(&cluster, "group delete g --force").await?.ok()?;
    run(&cluster, "group update g --fifo").await?.assert_fails(1, "group_not_found");
    Ok(())
}

#[tokio::test]
async fn a_released_message_comes_back_on_the_same_attempt() -> Result<()> {
    let cluster = start().await?;
    run(&cluster, "group create g --max-attempts 1").await?.ok()?;
    pipe(&cluster, "produce t", lines(0..2)).await?.ok()?;
    let leased = json(&cluster, "group receive g t --lease 1h").await?;
    let receipt = |n: usize| text(&leased, &format!("/messages/{n}/receipt"));
    run(&cluster, &format!("group release g {} --delay 1h", receipt(0)?)).await?.ok()?;
    run(&cluster, &format!("group release g {}", receipt(1)?)).await?.ok()?;

    let again = json(&cluster, "group receive g t --wait 1m").await?;
    assert_eq!((text(&again, "/messages/0/body")?, &again["messages"][1]), ("1", &json!(null)));
    assert_eq!(again["messages"][0]["attempt"], 1);
    Ok(())
}

#[tokio::test]
async fn leases_fail_into_dead_letters_which_are_replayed_at_a_rate() -> Result<()> {
    let cluster = start().await?;
    let group = json(&cluster, "group create g --max-attempts 1 --retry-delays 1.5s,2m").await?;
    assert_eq!(
        group,
        json!({"name": "g", "fifo": false, "max_attempts": 1, "retry_delays_ms": [1500, 120_000], "max_rate": 0, "paused": false})
    );
    pipe(&cluster, "produce t", lines(0..6)).await?.ok()?;
    let leased = json(&cluster, "group receive g t --lease 1h").await?;
    let receipts = (0..6)
        .map(|n| text(&leased, &format!("/messages/{n}/receipt")))
        .collect::<Result<Vec<_>>>()?;
    run(&cluster, &format!("group extend g {} --lease 2h", receipts[0])).await?.ok()?;
    run(&cluster, &format!("group ack g {} nonsense", receipts[0]))
        .await?
        .assert_fails(1, "1 of 2 receipts");
    run(&cluster, &format!("group nack g {}", receipts[1..].join(" "))).await?.ok()?;

    let letters = json(&cluster, "group dlq list g").await?;
    assert_eq!(
        (text(&letters, "/messages/4/topic")?, text(&letters, "/messages/4/body")?),
        ("t", "5")
    );
    assert_eq!(
        json(&cluster, "group dlq replay g --count 1").await?,
        json!({"replayed": 1, "remaining": 4})
    );
    let start = std::time::Instant::now();
    assert_eq!(
        json(&cluster, "group dlq replay g --rate 10").await?,
        json!({"replayed": 4, "remaining": 0})
    );
    assert!(start.elapsed().as_millis() >= 300, "the replay ran ahead of its rate");
    let mut replayed: Vec<_> = run(&cluster, "consume t --group g --count 5")
        .await?
        .ok()?
        .lines()
        .map(str::to_owned)
        .collect();
    replayed.sort();
    assert_eq!(replayed, ["1", "2", "3", "4", "5"]);
    Ok(())
}
