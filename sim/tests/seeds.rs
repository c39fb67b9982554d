//! The fixed seeds, and what the simulator promises of any seed.

use std::process::{Command, Output};

fn simulator(words: &str) -> Output {
    let program = std::env::var_os("CARGO_BIN_EXE_holdfast-sim").unwrap();
    Command::new(program).args(words.split(' ')).output().unwrap()
}

fn assert_clean(words: &str) -> String {
    let output = simulator(words);
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

#[test]
fn the_first_seeds_are_clean_and_run_the_same_twice() {
    let summary = assert_clean("seeds 6 --twice");
    for done in [
        "operations checked",
        "states compared",
        "snapshots installed",
        "torn tails",
        "replicas deleted",
        "dead letters checked across shards",
    ] {
        let mut lines = summary.lines().filter(|line| line.contains(done));
        assert!(lines.any(|it| !it.trim_start().starts_with("0 ")), "no {done} in:\n{summary}");
    }
}

#[test]
fn weeks_pass() {
    assert!(assert_clean("seeds 1 --from 49").contains("days lived"));
}

#[test]
fn a_replay_is_the_same_run_with_its_trace_and_another_seed_is_not() {
    let replay = simulator("run --seed 3");
    let trace = String::from_utf8_lossy(&replay.stderr);
    assert!(["FAULT", "node 1", "invoke"].iter().all(|it| trace.contains(it)), "{trace}");
    let [same, other] = [3, 7].map(|seed| {
        let report = assert_clean(&format!("run --seed {seed} --json"));
        serde_json::from_str::<serde_json::Value>(&report).unwrap()
    });
    assert!(same["valid"] == true && same["simulated_seconds"].as_f64() > Some(4.0), "{same}");
    assert!(String::from_utf8_lossy(&replay.stdout).contains(same["trace"].as_str().unwrap()));
    assert_ne!(same["trace"], other["trace"]);
}
