//! The HTML report.

use std::fmt::{self, Display, Formatter};

use super::chart::Timeline;
use super::{Summary, Tally};
use crate::check::Anomaly;
use crate::history::{History, Op, Outcome, seconds};

/// How many operations are shown on each side of one that shows an anomaly.
const CONTEXT: usize = 4;
const LONGEST_CELL: usize = 200;

pub(super) struct Page<'a> {
    pub(super) history: &'a History,
    pub(super) summary: &'a Summary<'a>,
}

/// Displays as text, whatever it holds.
pub(super) struct Text<T>(pub(super) T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self.0.to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        )
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Summary { verdict, command, .. } = self.summary;
        writeln!(f, r#"<!doctype html><html lang="en"><meta charset="utf-8">"#)?;
        writeln!(f, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
        writeln!(
            f,
            "<title>Holdfast fault run: {verdict}</title><style>{}</style>",
            include_str!("page.css")
        )?;
        writeln!(
            f,
            r#"<h1>Holdfast fault run <span class="verdict {verdict}">{verdict}</span></h1>"#
        )?;
        writeln!(f, "<p>{}.</p><pre>{}</pre>", self.summary.headline(), Text(command))?;
        for shortfall in self.summary.shortfalls {
            writeln!(f, r#"<p class="note">Shortfall: {}.</p>"#, Text(shortfall))?;
        }
        for (kind, reason) in self.summary.not_run {
            writeln!(f, r#"<p class="note">Not run: {kind} {}.</p>"#, Text(reason))?;
        }
        writeln!(f, "{}", Timeline::new(self.history, self.summary.anomalies))?;
        for (kind, count, cases) in self.summary.by_kind() {
            writeln!(f, "<h2>Anomaly: {kind} ({count})</h2>")?;
            cases
                .iter()
                .enumerate()
                .try_for_each(|(index, anomaly)| self.anomaly(f, anomaly, index == 0))?;
        }
        self.faults(f)?;
        self.operations(f)
    }
}

impl Page<'_> {
    fn anomaly(&self, f: &mut Formatter<'_>, anomaly: &Anomaly, open: bool) -> fmt::Result {
        let (open, time) = (if open { " open" } else { "" }, seconds(anomaly.time));
        writeln!(
            f,
            "<details{open}><summary>{time:.3} s: {}</summary>",
            Text(&anomaly.explanation)
        )?;
        if !anomaly.ops.is_empty() {
            writeln!(f, "<table><tr><th>From<th>To<th>Process<th>Node<th>Call<th>Outcome")?;
            let near = |op: &&Op| anomaly.ops.iter().any(|id| id.abs_diff(op.id) <= CONTEXT);
            for op in self.history.ops.iter().filter(near) {
                operation(f, op, anomaly.ops.contains(&op.id))?;
            }
            writeln!(f, "</table>")?;
        }
        writeln!(f, "</details>")
    }

    fn faults(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "<h2>Faults</h2><table><tr><th>From<th>To<th>Fault<th>Aimed at<th>Evidence")?;
        let mut faults: Vec<_> = self.summary.faults.iter().collect();
        faults.sort_by_key(|fault| fault.start);
        for fault in faults {
            let (start, end) = (seconds(fault.start), seconds(fault.end));
            let evidence = Text(fault.evidence.as_deref().unwrap_or("no effect seen"));
            writeln!(
                f,
                "<tr><td>{start:.1}<td>{end:.1}<td>{}<td>{}<td>{evidence}",
                fault.kind,
                Text(&fault.detail)
            )?;
        }
        writeln!(f, "</table>")
    }

    fn operations(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            r#"<h2>Operations</h2><table class="counts"><tr><th>Operation<th>Ok<th>Failed<th>Unknown"#
        )?;
        for (name, Tally { ok, failed, unknown }) in &self.summary.operations {
            writeln!(f, "<tr><td>{name}<td>{ok}<td>{failed}<td>{unknown}")?;
        }
        writeln!(f, "</table>")
    }
}

fn operation(f: &mut Formatter<'_>, op: &Op, marked: bool) -> fmt::Result {
    let class = if marked { r#" class="marked""# } else { "" };
    let node = op.node.map_or("any".to_owned(), |node| node.to_string());
    let outcome = match &op.outcome {
        Outcome::Ok(reply) => brief(reply),
        Outcome::Failed(why) => format!("failed: {why}"),
        Outcome::Unknown(why) => format!("unknown: {why}"),
    };
    write!(
        f,
        "<tr{class}><td>{:.3}<td>{:.3}<td>{}",
        seconds(op.start),
        seconds(op.end),
        Text(&op.process)
    )?;
    writeln!(
        f,
        "<td>{node}<td><code>{}</code><td><code>{}</code>",
        Text(brief(&op.call)),
        Text(outcome)
    )
}

/// As in the history file, without the quotes, and cut short.
fn brief(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default().replace('"', "").replace(',', ", ");
    let json = json.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(&json);
    json.char_indices()
        .nth(LONGEST_CELL)
        .map_or_else(|| json.to_owned(), |(end, _)| format!("{}…", &json[..end]))
}
