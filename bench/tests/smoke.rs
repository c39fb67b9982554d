//! A short run of the benchmark on Holdfast alone. It checks that there are figures, never what they are.

use std::{env, fs, process::Command};

use anyhow::{Result, ensure};
use holdfast_tests::Cluster;
use serde_json::{Value, json};

#[test]
fn a_short_run_writes_results_tables_and_charts() -> Result<()> {
    let out = tempfile::tempdir()?;
    let run = Command::new(env::var("CARGO_BIN_EXE_holdfast-bench")?)
        .args(["--systems", "holdfast", "--workloads", "latency-low,senders,kill,cut-off"])
        .args(["--sustained", "1s", "--sustained-runs", "1"])
        .args(["--duration", "1s", "--runs", "1", "--faults", "1", "--out"])
        .arg(out.path())
        .env("HOLDFAST_BIN", holdfast_tests::binary()?)
        .output()?;
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));

    let results = fs::read_to_string(out.path().join("results.jsonl"))?;
    assert_eq!(results.lines().count(), 4);
    for line in results.lines() {
        let figures = &serde_json::from_str::<Value>(line)?["figures"];
        assert!(figures["acked"].as_f64() > Some(0.0), "{line}");
        assert_eq!((&figures["missing"], &figures["duplicates"]), (&json!(0.0), &json!(0.0)));
    }
    assert!(fs::read_to_string(out.path().join("summary.md"))?.contains("\n| Holdfast | "));
    assert!(out.path().join("failover.svg").is_file());
    assert!(!out.path().join("data").exists(), "the nodes' data was left behind");
    Ok(())
}

#[test]
fn every_shape_has_its_costs() -> Result<()> {
    let out = tempfile::tempdir()?;
    let run = Command::new(env::var("CARGO_BIN_EXE_holdfast-bench")?)
        .args(["--systems", "holdfast", "--workloads", "shapes", "--duration", "100ms", "--out"])
        .arg(out.path())
        .env("HOLDFAST_BIN", holdfast_tests::binary()?)
        .output()?;
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));

    let summary = fs::read_to_string(out.path().join("summary.md"))?;
    let rows: Vec<_> = summary.lines().filter(|it| it.starts_with("| CPU of `")).collect();
    assert!(rows.len() == 33 && rows.iter().all(|it| !it.contains("not measured")), "{summary}");
    Ok(())
}

#[test]
fn a_memory_load_gets_its_row() -> Result<()> {
    let out = tempfile::tempdir()?;
    let run = Command::new(env::var("CARGO_BIN_EXE_holdfast-bench")?)
        .args(["--systems", "holdfast", "--workloads", "memory", "--loads", "stalled"])
        .args(["--runs", "1", "--out"])
        .arg(out.path())
        .env("HOLDFAST_BIN", holdfast_tests::binary()?)
        .output()?;
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));

    let result: Value = serde_json::from_slice(&fs::read(out.path().join("results.jsonl"))?)?;
    let figure = |name| result["figures"][format!("stalled.{name}")].as_f64();
    assert!(figure("peak_mib") > Some(0.0), "{result}");
    assert!(figure("small_sends") > figure("small_failed"), "{result}");
    assert!(fs::read_to_string(out.path().join("summary.md"))?.contains("\n| `stalled` | "));
    Ok(())
}

#[tokio::test]
async fn the_load_generator_accounts_for_every_message() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let bench = async |line: &str| {
        let run = cluster.cli(&["bench", "--json"]).args(line.split(' ')).output().await?;
        ensure!(run.status.success(), "{line}: {}", String::from_utf8_lossy(&run.stderr));
        anyhow::Ok(serde_json::from_slice::<Value>(&run.stdout)?)
    };

    // The second run must neither count nor be confused by the messages of the first.
    for _ in 0..2 {
        let sent = bench("produce --topic kept --queues 3 --messages 500 --duration 1m").await?;
        assert_eq!([&sent["acked"], &sent["missing"], &sent["duplicates"]], [500, 0, 0]);
    }
    assert_eq!(bench("consume --topic kept").await?["read"], 1000);
    assert_eq!(bench("consume --topic kept --lease workers").await?["read"], 1000);
    assert_eq!(bench("consume --topic kept --lease clumsy --retry").await?["read"], 1000);
    let held = bench("holds --pulls 1001 --connections 2 --duration 0s").await?;
    assert_eq!([&held["woken"], &held["woken_elsewhere"]], [2, 0]);

    let topics = cluster.node(1).http().get("/v1/topics").await?.ok()?;
    assert_eq!(topics["topics"].as_array().map(Vec::len), Some(1), "only `kept` stays: {topics}");
    Ok(())
}
