//! Tells the result of a run: in the terminal, as JSON, and as one page that needs nothing else.

mod chart;
mod page;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::check::{Anomaly, Findings, Kind, Verdict};
use crate::history::{FaultWindow, History, Leadership, Outcome, seconds};
use crate::schedule::FaultKind;

/// One bug can cause thousands of anomalies. The JSON has them all.
const SHOWN_OF_EACH_KIND: usize = 3;

/// Also the layout of `report.json`. Times in it are microseconds since the run began.
#[derive(Serialize)]
struct Summary<'a> {
    verdict: Verdict,
    command: &'a str,
    seconds: f64,
    operations: BTreeMap<&'static str, Tally>,
    faults: &'a [FaultWindow],
    not_run: &'a [(FaultKind, String)],
    leaders: &'a [Leadership],
    shortfalls: &'a [String],
    anomalies: &'a [Anomaly],
}

#[derive(Default, Serialize)]
struct Tally {
    ok: usize,
    failed: usize,
    unknown: usize,
}

impl<'a> Summary<'a> {
    fn new(history: &'a History, findings: &'a Findings) -> Self {
        let mut operations: BTreeMap<_, Tally> = BTreeMap::new();
        for op in &history.ops {
            let tally = operations.entry(op.call.name()).or_default();
            match op.outcome {
                Outcome::Ok(_) => tally.ok += 1,
                Outcome::Failed(_) => tally.failed += 1,
                Outcome::Unknown(_) => tally.unknown += 1,
            }
        }
        Self {
            verdict: findings.verdict(),
            command: &history.setup.command,
            seconds: seconds(history.duration()),
            operations,
            faults: &history.faults,
            not_run: &history.setup.not_run,
            leaders: &history.leaders,
            shortfalls: &findings.shortfalls,
            anomalies: &findings.anomalies,
        }
    }

    /// Each kind that was found, how often, and its first cases.
    fn by_kind(&self) -> impl Iterator<Item = (Kind, usize, &'a [Anomaly])> {
        let kinds = self.anomalies.chunk_by(|a, b| a.kind == b.kind);
        kinds.map(|cases| {
            (cases[0].kind, cases.len(), &cases[..cases.len().min(SHOWN_OF_EACH_KIND)])
        })
    }

    fn headline(&self) -> String {
        let effective = self.faults.iter().filter(|fault| fault.evidence.is_some()).count();
        let operations: usize = self.operations.values().map(|tally| tally.ok).sum();
        let (anomalies, faults) = (self.anomalies.len(), self.faults.len());
        format!(
            "{anomalies} anomalies in {:.0} s; {operations} operations succeeded; {effective} of {faults} faults took effect",
            self.seconds
        )
    }

    fn print(&self, to: &mut impl Write, page: &Path) -> io::Result<()> {
        writeln!(to, "\n{:16}{:>8}{:>8}{:>8}", "operation", "ok", "failed", "unknown")?;
        for (name, Tally { ok, failed, unknown }) in &self.operations {
            writeln!(to, "{name:16}{ok:8}{failed:8}{unknown:8}")?;
        }
        writeln!(to)?;
        for (kind, reason) in self.not_run {
            writeln!(to, "not run: {kind} {}", printable(reason))?;
        }
        for (kind, count, cases) in self.by_kind() {
            writeln!(to, "{kind} ({count})")?;
            for anomaly in cases {
                writeln!(
                    to,
                    "{:9.3} s  {}",
                    seconds(anomaly.time),
                    printable(&anomaly.explanation)
                )?;
            }
        }
        for shortfall in self.shortfalls {
            writeln!(to, "shortfall: {shortfall}")?;
        }
        writeln!(to, "{}: {}", self.verdict.to_string().to_uppercase(), self.headline())?;
        writeln!(to, "Report: {}", page.display())?;
        if self.verdict != Verdict::Valid {
            writeln!(to, "Repeat: {}", printable(self.command))?;
        }
        Ok(())
    }
}

/// A history quotes nodes' logs, and may come from someone else.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(crate) fn publish(history: &History, findings: &Findings, folder: &Path) -> Result<()> {
    let summary = Summary::new(history, findings);
    let page = folder.join("report.html");
    fs::write(folder.join("report.json"), serde_json::to_vec_pretty(&summary)?)
        .and_then(|()| fs::write(&page, page::Page { history, summary: &summary }.to_string()))
        .with_context(|| format!("cannot write the reports in {}", folder.display()))?;
    // The exit status still tells the verdict to a reader that has closed the pipe.
    let _ = summary.print(&mut io::stdout().lock(), &page);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::{check, example::*};
    use crate::history::Topic;

    #[test]
    fn the_reports_show_an_anomaly_and_keep_a_nodes_text_as_text() {
        let hostile = Outcome::Unknown("<script>".to_owned());
        let history =
            Example::new(Topic::Log).send(7, stored(0)).send(8, hostile).ends_with(&[]).history;
        let folder = tempfile::tempdir().unwrap();
        publish(&history, &check(&history), folder.path()).unwrap();

        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        let json: serde_json::Value = serde_json::from_str(&read("report.json")).unwrap();
        assert_eq!(
            (&json["verdict"], &json["anomalies"][0]["kind"]),
            (&"anomaly".into(), &"lost".into())
        );
        let page = read("report.html");
        assert!(page.contains("value 7 was acknowledged") && page.contains("&lt;script&gt;"));
        assert!(!page.contains("<script>"));
    }
}
