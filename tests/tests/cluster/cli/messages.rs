//! `produce`, `pull`, `consume` and `message`.

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

#[tokio::test]
async fn a_message_keeps_all_of_its_parts_and_prints_as_it_does_over_http() -> Result<()> {
    let cluster = start().await?;
    let sent =
        json(&cluster, "produce t héllo --queue 0 --tag A --key k1 --key k2 --property total=1=2")
            .await?;
    let pulled = json(&cluster, "pull t --queue 0 --offset 0").await?;
    assert_eq!(
        pulled,
        cluster.node(1).http().get("/v1/topics/t/queues/0/messages?offset=0").await?.ok()?
    );
    let message = &pulled["messages"][0];
    let want = json!({
        "id": sent["id"], "queue": 0, "offset": 0, "stored_at": message["stored_at"],
        "body": "héllo", "tag": "A", "keys": ["k1", "k2"], "properties": {"total": "1=2"},
    });
    assert_eq!(*message, want);
    assert_eq!(json(&cluster, "consume t --count 1").await?, want);
    assert_eq!(json(&cluster, "message find t --key k2").await?["messages"], json!([want]));
    assert_eq!(json(&cluster, "pull t --tag B --wait 0").await?["status"], "no_matched_message");
    assert_eq!(run(&cluster, "message offset t --at 2100-01-01").await?.ok()?, "1\n");
    run(&cluster, "message find t --id nobody").await?.assert_fails(1, "no such message");
    Ok(())
}

#[tokio::test]
async fn untidy_input_gives_the_clean_result() -> Result<()> {
    let cluster = start().await?;
    assert_eq!(
        pipe(&cluster, "produce t", "\u{feff}one\r\n\r\ntwo").await?.ok()?,
        "sent 2 messages to t\n"
    );
    let jsonl =
        "\u{feff}{\"body\": \"three\"}\r\n \n{\"body_base64\": \"Zm91cg==\", \"tag\": \"own\"}";
    pipe(&cluster, "produce t --format jsonl --tag given", jsonl).await?.ok()?;
    assert_eq!(run(&cluster, "consume t --count 4").await?.ok()?, "one\ntwo\nthree\nfour\n");
    assert_eq!(run(&cluster, "consume t --count 1 --tag given").await?.ok()?, "three\n");

    let exported = run(&cluster, "consume t --count 4 --json").await?.ok()?;
    pipe(&cluster, "produce copy --format jsonl", exported).await?.ok()?;
    assert_eq!(
        run(&cluster, "consume copy --count 1 --tag own --from 2020-01-01").await?.ok()?,
        "four\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_bad_line_is_named_with_how_many_were_sent() -> Result<()> {
    let cluster = start().await?;
    let good = "{\"body\": \"x\"}\n";
    let misspelt = pipe(
        &cluster,
        "produce t --format jsonl",
        [good, "\n", good, "{\"bdy\": 1}\n", good].concat(),
    )
    .await?;
    for reason in ["line 4", "did you mean \"body\"", "2 messages sent before it"] {
        misspelt.assert_fails(1, reason);
    }
    assert_eq!(json(&cluster, "topic info t").await?["queues"][0]["max_offset"], 2);

    let refused = pipe(
        &cluster,
        "produce t --format jsonl",
        [good, "{\"body\": \"\", \"queue\": 5}"].concat(),
    )
    .await?;
    for reason in ["line 2", "queue_not_found", "1 message sent before it"] {
        refused.assert_fails(1, reason);
    }
    Ok(())
}

#[tokio::test]
async fn lines_flow_as_they_come_and_a_closed_pipe_ends_the_reader_quietly() -> Result<()> {
    let cluster = start().await?;
    let mut producer =
        command(&cluster, "produce t").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let mut input = producer.stdin.take().context("it is piped")?;
    let mut consumer =
        command(&cluster, "consume t").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(consumer.stdout.take().context("it is piped")?).lines();
    for line in ["one", "two"] {
        input.write_all(format!("{line}\n").as_bytes()).await?;
        assert_eq!(in_time("the line arrives", output.next_line()).await??.as_deref(), Some(line));
    }
    drop(output);
    // A process that another test is starting may hold the pipe open a moment longer.
    let feed = async {
        while input.write_all(b"more\n").await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let ended = tokio::select! {
        ended = in_time("the consumer ends", consumer.wait_with_output()) => ended??,
        () = feed => anyhow::bail!("the producer ended"),
    };
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    drop(input);
    assert!(in_time("the producer ends", producer.wait()).await??.success());
    Ok(())
}

#[tokio::test]
async fn a_table_spells_out_control_characters_and_a_pipe_gets_them_as_they_are() -> Result<()> {
    let cluster = start().await?;
    run(&cluster, "produce t \x1b[2J\nforged --key \x1b]0;title\x07").await?.ok()?;
    let table = run(&cluster, "pull t").await?.ok()?;
    assert!(table.contains(r"\u{1b}[2J\nforged") && !table.contains(['\x1b', '\x07']), "{table:?}");
    assert_eq!(run(&cluster, "consume t --count 1").await?.ok()?, "\x1b[2J\nforged\n");
    Ok(())
}

#[tokio::test]
async fn hidden_messages_are_recalled_committed_and_rolled_back() -> Result<()> {
    let cluster = start().await?;
    let delayed = json(&cluster, "produce t recalled --delay 1h").await?;
    assert_eq!(delayed["offset"], Value::Null);
    let recall = format!("message recall t {}", text(&delayed, "/recall_handle")?);
    assert_eq!(json(&cluster, &recall).await?["id"], delayed["id"]);
    for verdict in ["rollback", "commit"] {
        let half = json(&cluster, &format!("produce t {verdict} --transactional")).await?;
        run(&cluster, &format!("message {verdict} {}", text(&half, "/transaction_id")?))
            .await?
            .ok()?;
    }
    run(&cluster, "produce t due --delay 0.05s").await?.ok()?;
    assert_eq!(run(&cluster, "consume t --count 2").await?.ok()?, "commit\ndue\n");
    Ok(())
}
