//! Turns results into `summary.md` and charts.

mod chart;
mod table;
mod targets;

use std::{fmt::Write, fs, path::Path};

use anyhow::Result;
use clap::ValueEnum;

pub(crate) use self::table::Table;
use self::table::number;
use crate::{
    memory::{self, Load},
    results::Record,
    stock_cases::{self, Mishap, Stock},
    system::System,
    workload::{Kind, Workload, Workload::*},
};

/// One figure of one workload, under a heading.
type Column = (&'static str, Workload, &'static str);

const RATE: &str = "messages_per_second";
const ACK_GAP: &str = "longest_ack_gap_ms";
const DELIVERY_GAP: &str = "longest_delivery_gap_ms";

/// Each is a table and a chart: its file name, title and columns.
const COMPARISONS: &[(&str, &str, &[Column])] = &[
    (
        "throughput",
        "Acknowledged messages per second",
        &[
            ("1 KiB, 1 queue", OneQueue, RATE),
            ("1 KiB, 8 queues", EightQueues, RATE),
            ("100 B", Small, RATE),
            ("256 waiting senders", Senders, RATE),
        ],
    ),
    (
        "latency",
        "Send to receive, in milliseconds",
        &[
            ("200/s, p50", LatencyLow, "p50_ms"),
            ("200/s, p99", LatencyLow, "p99_ms"),
            ("5,000/s, p50", LatencyHigh, "p50_ms"),
            ("5,000/s, p99", LatencyHigh, "p99_ms"),
        ],
    ),
    (
        "failover",
        "Longest gap at the client when the leader fails, in milliseconds",
        &[
            ("Killed, acks", Kill, ACK_GAP),
            ("Killed, deliveries", Kill, DELIVERY_GAP),
            ("Frozen, acks", Freeze, ACK_GAP),
            ("Frozen, deliveries", Freeze, DELIVERY_GAP),
            ("SIGTERM, acks", Terminate, ACK_GAP),
            ("SIGTERM, deliveries", Terminate, DELIVERY_GAP),
        ],
    ),
    (
        "costs",
        "Reading, and the cost of a 1 KiB message",
        &[
            ("Backlog read per second", OneQueue, "read_per_second"),
            ("The same, uncached", ColdBacklog, "read_per_second"),
            ("KiB that a node writes", OneQueue, "written_kib"),
            ("CPU of the nodes, µs", OneQueue, "nodes_cpu_us"),
            ("CPU of the client, µs", OneQueue, "client_cpu_us"),
            ("Peak memory of a node, MiB", OneQueue, "peak_mib"),
        ],
    ),
    ("receive", "Received and acknowledged per second", &[("1 KiB", Receive, "read_per_second")]),
    (
        "cut-off",
        "Longest gap when the leader is cut off, in milliseconds",
        &[("Acks", CutOff, ACK_GAP), ("Deliveries", CutOff, DELIVERY_GAP)],
    ),
    ("classic", "RocketMQ's Java clients, messages per second", &[("64 threads", Threads, RATE)]),
];

/// Writes the files, and returns the summary.
pub(crate) fn write(records: &[Record], folder: &Path) -> Result<String> {
    let table = Table(records);
    let mut text = String::new();
    for (name, title, columns) in COMPARISONS {
        if let Some(rows) = compare(table, columns) {
            writeln!(text, "### {title}\n\n{rows}")?;
            fs::write(folder.join(format!("{name}.svg")), chart::draw(table, title, columns)?)?;
        }
    }
    if let Some(rows) = memory_loads(table) {
        writeln!(text, "### Memory\n\n{rows}")?;
    }
    if let Some(rows) = stock_clients(table) {
        writeln!(text, "### Stock clients\n\n{rows}")?;
    }
    writeln!(text, "### Holdfast alone\n\n| Workload | Figures |\n|---|---|")?;
    for record in records.iter().filter(|record| record.error.is_none()) {
        if let Some(workload) = record.workload.filter(|it| ![Memory, StockClients].contains(it))
            && matches!(workload.kind(), Kind::Scenario(_))
        {
            let named = record.figures.iter().map(|(name, it)| format!("{name} {}", number(*it)));
            writeln!(text, "| `{workload}` | {} |", named.collect::<Vec<_>>().join("; "))?;
        }
    }
    writeln!(text, "\n### Targets\n\n{}", targets::judge(table))?;
    for Record { system, workload, error, .. } in records {
        if let Some(error) = error {
            let workload = workload.map_or("every workload".to_owned(), |it| format!("`{it}`"));
            writeln!(text, "- {} failed {workload}: {error}", system.label())?;
        }
    }
    fs::write(folder.join("summary.md"), &text)?;
    Ok(text)
}

/// A row for each system that has any of these figures, or `None` if none has.
fn compare(table: Table, columns: &[Column]) -> Option<String> {
    let mut rows = String::new();
    for &system in System::value_variants() {
        let cells: Vec<_> = columns
            .iter()
            .map(|&(_, workload, name)| table.spread(system, workload, name))
            .collect();
        if cells.iter().any(Option::is_some) {
            let cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
            rows += &format!("| {} | {} |\n", system.label(), cells.join(" | "));
        }
    }
    tabulate("System", &columns.iter().map(|column| column.0).collect::<Vec<_>>(), &rows)
}

/// A row for each load of `memory` that was run.
fn memory_loads(table: Table) -> Option<String> {
    const COLUMNS: [(&str, &str); 11] = [
        ("Nodes under a limit", "limited_nodes"),
        ("Peak, MiB", "peak_mib"),
        ("After, MiB", "after_mib"),
        ("Kills", "kills"),
        ("Elections", "elections"),
        ("Small sends", "small_sends"),
        ("Failed", "small_failed"),
        ("Slowest, ms", "small_slowest_ms"),
        ("Load served", "served"),
        ("Not served", "not_served"),
        ("Seconds", "seconds"),
    ];
    let row = |&load: &Load| {
        let cell = |(_, name)| table.spread(System::Holdfast, Memory, &memory::figure(load, name));
        let cells = COLUMNS.map(cell);
        cells[0].is_some().then(|| {
            format!("| `{load}` | {} |\n", cells.map(Option::unwrap_or_default).join(" | "))
        })
    };
    let rows: String = Load::value_variants().iter().filter_map(row).collect();
    tabulate("Load", &COLUMNS.map(|column| column.0), &rows)
}

/// A row for each client and mishap that was run.
fn stock_clients(table: Table) -> Option<String> {
    const COLUMNS: [(&str, &str); 9] = [
        ("Plain sends", "plain_sent"),
        ("Failed", "plain_failed"),
        ("Pause, s", "plain_pause_s"),
        ("Keyed sends", "keyed_sent"),
        ("Failed", "keyed_failed"),
        ("Pause, s", "keyed_pause_s"),
        ("Consumer's pause, s", "consumer_pause_s"),
        ("Longest wait of a message, s", "longest_wait_s"),
        ("Undelivered", "undelivered"),
    ];
    let mut rows = String::new();
    for &mishap in Mishap::value_variants() {
        for &client in Stock::value_variants() {
            let named = COLUMNS.map(|(_, name)| stock_cases::figure(client, mishap, name));
            let cells = named.map(|it| table.spread(System::HoldfastClassic, StockClients, &it));
            if cells[0].is_some() {
                let cells = cells.map(Option::unwrap_or_default).join(" | ");
                rows += &format!("| `{client}`, {mishap} | {cells} |\n");
            }
        }
    }
    tabulate("Client", &COLUMNS.map(|column| column.0), &rows)
}

fn tabulate(corner: &str, headings: &[&str], rows: &str) -> Option<String> {
    let (rule, headings) = ("---:|".repeat(headings.len()), headings.join(" | "));
    (!rows.is_empty()).then(|| format!("| {corner} | {headings} |\n|---|{rule}\n{rows}"))
}
