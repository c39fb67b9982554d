//! Bar charts in SVG: one panel for each column of a table, two panels to a row.

use std::fmt::Write;

use anyhow::Result;
use clap::ValueEnum;

use super::{Column, Table, number};
use crate::system::System;

const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 140;
const LONGEST_BAR: f64 = 220.0;
const LINE: usize = 20;

pub(super) fn draw(table: Table, title: &str, columns: &[Column]) -> Result<String> {
    let mut body =
        format!(r#"<text x="10" y="24" font-size="16" font-weight="bold">{title}</text>"#);
    let mut top = 2 * LINE;
    for row in columns.chunks(2) {
        let mut lines = 0;
        for (place, &column) in row.iter().enumerate() {
            write!(body, "\n<g transform=\"translate({},{top})\">", place * PANEL_WIDTH)?;
            lines = lines.max(panel(&mut body, table, column)?);
            body += "</g>";
        }
        top += (lines + 1) * LINE;
    }
    let width = columns.len().min(2) * PANEL_WIDTH;
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{body}
</svg>
"#
    ))
}

/// Returns how many lines it took.
fn panel(out: &mut String, table: Table, (heading, workload, name): Column) -> Result<usize> {
    let bar = |&system| Some((system, table.median(system, workload, name)?));
    let bars: Vec<_> = System::value_variants().iter().filter_map(bar).collect();
    let most = bars.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
    write!(out, r#"<text x="{LABEL_WIDTH}" y="14" font-weight="bold">{heading}</text>"#)?;
    for (line, (system, value)) in (1..).zip(&bars) {
        let (y, length) = (line * LINE, (value / most * LONGEST_BAR).max(1.0));
        let (text_y, label_x, value_x) =
            (y + 12, LABEL_WIDTH - 6, LABEL_WIDTH as f64 + length + 5.0);
        let (label, value, fill) = (system.label(), number(*value), colour(*system));
        write!(
            out,
            r#"
<text x="{label_x}" y="{text_y}" text-anchor="end">{label}</text><rect x="{LABEL_WIDTH}" y="{y}" width="{length:.0}" height="15" fill="{fill}"/><text x="{value_x:.0}" y="{text_y}">{value}</text>"#
        )?;
    }
    Ok(bars.len() + 1)
}

/// Pale bars promise less than Holdfast does: no fsync, or no broker.
fn colour(system: System) -> &'static str {
    match system {
        _ if system.is_holdfast() => "#0b6bcb",
        _ if System::FSYNC_PEERS.contains(&system) => "#66707a",
        _ => "#c9ced4",
    }
}
