//! Short seeded runs against the real binary. Between them they inject every kind of fault.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use holdfast_tests::say_skipped;
use serde_json::Value;

fn harness(words: &str, folder: &Path) -> Output {
    let mut command = Command::new(std::env::var_os("CARGO_BIN_EXE_holdfast-jepsen").unwrap());
    command
        .env("HOLDFAST_BIN", holdfast_tests::binary().unwrap())
        .args(words.split(' '))
        .arg(folder);
    command.output().unwrap()
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stderr[..], &output.stdout[..]].concat()).into_owned()
}

/// Returns the folder of a run that was valid. One that was not keeps its folder, for its report.
///
/// The slow heartbeat lets a dozen nodes on two busy cores hold their elections.
fn assert_valid(flags: &str) -> Option<tempfile::TempDir> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let output = harness(&format!("run {flags} --heartbeat 150ms --out"), folder.path());
    let report = fs::read(folder.path().join("report.json")).unwrap_or_default();
    let report: Value = serde_json::from_slice(&report).unwrap_or_default();
    if report["not_run"].as_array().is_some_and(|faults| !faults.is_empty()) {
        say_skipped(&report["not_run"].to_string(), "this machine cannot inject them");
        if report["faults"] == serde_json::json!([]) && report["anomalies"] == serde_json::json!([])
        {
            return None;
        }
    }
    assert!(output.status.success(), "{}\nKept in {}", text(&output), folder.keep().display());
    Some(folder)
}

#[test]
fn process_faults_pass_and_a_tampered_history_does_not() {
    let folder = assert_valid("--faults kill,pause,restart --duration 20s --seed 1").unwrap();
    assert_eq!(harness("check", folder.path()).status.code(), Some(0));

    let path = folder.path().join("history.jsonl");
    let history = fs::read_to_string(&path).unwrap();
    let (before, after) = history.rsplit_once(r#""value":"#).unwrap();
    fs::write(&path, format!(r#"{before}"value":999{after}"#)).unwrap();
    let tampered = harness("check", folder.path());
    assert_eq!(tampered.status.code(), Some(1), "{}", text(&tampered));
    assert!(text(&tampered).contains(
        "Repeat: holdfast-jepsen run --faults kill,pause,restart --duration 20s --seed 1"
    ));
}

#[test]
fn network_and_clock_faults_pass() {
    assert_valid("--faults partition,loss,delay,clock --duration 18s --seed 2");
}

#[test]
fn disk_faults_pass() {
    assert_valid(
        "--faults power,torn-tail,garbled-tail,slow-fsync,failed-fsync,quick-reboot,disk-full --duration 23s --seed 3",
    );
}

#[test]
fn a_power_cut_takes_effect_though_the_nodes_have_synced_everything() {
    let Some(folder) = assert_valid("--faults power --workloads log --duration 8s --seed 6") else {
        return;
    };
    let report = fs::read(folder.path().join("report.json")).unwrap();
    let report: Value = serde_json::from_slice(&report).unwrap();
    let cuts = report["faults"].as_array().unwrap();
    assert!(cuts.iter().all(|cut| cut["evidence"].is_string()), "{cuts:?}");
}

#[test]
fn a_replica_is_rebuilt() {
    assert_valid("--faults wipe,bit-flip,truncate,snapshot,membership --duration 18s --seed 4");
}

#[test]
fn five_nodes_with_three_copies_pass() {
    assert_valid(
        "--nodes 5 --replicas 3 --shards 4 --spread 2 --faults kill,pause,wipe,membership --duration 14s --seed 9",
    );
}

#[test]
fn a_cluster_with_tls_and_users_passes() {
    assert_valid("--secure --faults kill,wipe,pause --duration 12s --seed 8");
}

#[test]
fn old_copies_and_clones_are_found_out() {
    assert_valid("--faults cut-wal,old-copy,clone --workloads log --duration 10s --seed 7");
}

#[test]
fn a_missing_history_is_the_harness_breaking() {
    let output = harness("check", Path::new("no-such-run"));
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output).contains("cannot open no-such-run/history.jsonl"), "{}", text(&output));
}
