//! `topic export` and `topic import`.

use super::*;

/// One node whose topic `t` has three queues, begins above offset 0, and has messages of each kind.
async fn filled() -> Result<Cluster> {
    let cluster = Cluster::start(1).await?;
    run(&cluster, "topic create t --queues 3 --retention 9d --dedup-window 0").await?.ok()?;
    pipe(&cluster, "produce t --queue 0", lines(0..4)).await?.ok()?;
    for words in [
        "topic purge t --force",
        "produce t one --queue 0 --id same --tag paid --key 4711 --property region=eu",
        "produce t two --queue 0 --id same",
        "produce t three --queue 2 --id same",
        "produce t keyed --order-key k",
        "produce t later --delay 1h",
        "produce t half --transactional",
    ] {
        run(&cluster, words).await?.ok()?;
    }
    pipe(&cluster, "produce t --format jsonl", r#"{"body_base64":"/wA="}"#).await?.ok()?;
    Ok(cluster)
}

fn header(first_offsets: &[u64]) -> String {
    json!({"holdfast_export": 1, "id": "a", "topic": "t", "first_offsets": first_offsets})
        .to_string()
}

const LINE: &str = r#"{"stored_at":"2020-03-01T09:30:00Z","id":"a1","body":"old"}"#;
const END: &str = r#"{"end_of_export":true}"#;

#[tokio::test]
async fn a_topic_arrives_whole_and_once_also_in_one_with_fewer_queues() -> Result<()> {
    let cluster = filled().await?;
    let file = run(&cluster, "topic export t").await?.ok()?;
    run(&cluster, "topic create narrow --queues 1").await?.ok()?;
    let (want, before) = (contents(&cluster, "t").await?, json(&cluster, "topic info t").await?);
    assert_eq!((want.len(), &want[0]["offset"]), (5, &json!(4)));
    for topic in ["new", "narrow"] {
        for (messages, pending, known) in [(5, 2, 0), (0, 0, 7)] {
            let imported =
                pipe(&cluster, &format!("topic import {topic} --json"), &file).await?.ok()?;
            assert_eq!(
                serde_json::from_str::<Value>(&imported)?,
                json!({"messages": messages, "pending": pending, "known": known, "appended": false})
            );
        }
        assert_eq!(contents(&cluster, topic).await?, want);
        let pending = json(&cluster, &format!("topic info {topic}")).await?["pending"].take();
        assert_eq!([&pending["delayed"], &pending["half"]], [1, 1]);
        let found = json(&cluster, &format!("message trace {topic} --key 4711")).await?;
        assert_eq!(found["messages"].as_array().map(Vec::len), Some(1));
        run(&cluster, &format!("produce {topic} open")).await?.ok()?;
    }
    assert_eq!(json(&cluster, "topic info new").await?["retention_ms"], before["retention_ms"]);
    Ok(())
}

#[tokio::test]
async fn a_span_has_what_was_stored_or_is_due_in_it() -> Result<()> {
    let cluster = start().await?;
    let days = ["01", "02", "03"]
        .map(|day| LINE.replace("03-01", &format!("03-{day}")).replace("old", day));
    let later = r#"{"deliver_at":"2020-03-02T12:00:00Z","id":"a2","body":"overdue"}"#;
    let file = [&header(&[0]), &days.join("\n"), later, END].join("\n");
    pipe(&cluster, "topic import t", file).await?.ok()?;
    assert_eq!(run(&cluster, "consume t --count 4").await?.ok()?, "01\n02\n03\noverdue\n");

    let span = "topic export t --from 2020-03-02T00:00:00Z --until 2020-03-03T00:00:00Z";
    pipe(&cluster, "topic import day", run(&cluster, span).await?.ok()?).await?.ok()?;
    assert_eq!(contents(&cluster, "day").await?, contents(&cluster, "t").await?[1..2]);
    Ok(())
}

#[tokio::test]
async fn an_import_that_broke_off_says_why_and_goes_on() -> Result<()> {
    let cluster = filled().await?;
    let file = run(&cluster, "topic export t").await?.ok()?;
    let whole: Vec<_> = file.lines().collect();
    let spoilt = [&whole[..5], &["{\"body\":\"no time\"}"], &whole[5..]].concat();
    for (input, reason) in [
        (&whole[..0], "is empty"),
        (&whole[1..], "line 1 is not the header"),
        (&whole[..4], "cut short"),
        (&spoilt[..], "line 6: a message has one of stored_at"),
    ] {
        pipe(&cluster, "topic import copy", input.join("\n")).await?.assert_fails(1, reason);
    }
    run(&cluster, "produce copy early").await?.assert_fails(1, "import has ended");
    run(&cluster, "mirror promote copy").await?.assert_fails(1, "the whole file again");
    let untidy = format!("\u{feff}{}\r\n\r\n", whole.join("\r\n\r\n"));
    pipe(&cluster, "topic import copy", untidy).await?.ok()?;
    assert_eq!(contents(&cluster, "copy").await?, contents(&cluster, "t").await?);
    Ok(())
}

#[tokio::test]
async fn a_topic_that_has_messages_gets_the_file_after_them() -> Result<()> {
    let cluster = start().await?;
    run(&cluster, "produce t first").await?.ok()?;
    let said =
        pipe(&cluster, "topic import t", [&header(&[70]), LINE, END].join("\n")).await?.ok()?;
    assert!(said.contains("new offsets"), "{said}");
    let all = Value::from(contents(&cluster, "t").await?);
    assert_eq!(column(&all, "body"), ["first", "old"]);
    assert_eq!([&all[1]["offset"], &all[1]["stored_at"]], [&json!(1), &all[0]["stored_at"]]);
    Ok(())
}

#[tokio::test]
async fn huge_offsets_are_refused_or_harmless() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let file = |first| [&header(&[first; 1024]), LINE, END].join("\n");
    pipe(&cluster, "topic import t", file(1 << 48)).await?.assert_fails(1, "is above");
    let first = (1 << 48) - 9;
    pipe(&cluster, "topic import t", file(first)).await?.ok()?;
    let http = cluster.node(1).http();
    for offset in [0, first, 0, first, 0] {
        let commit = json!({"offset": offset});
        http.put("/v1/groups/g/offsets/t/0", &commit).await?.ok()?;
    }
    assert_eq!(json(&cluster, "group info g").await?["lag"], 1);
    assert_eq!(run(&cluster, "consume t --group g --count 1").await?.ok()?, "old\n");
    Ok(())
}
