//! One SVG in which the faults, the leader, latency and throughput share a time axis.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use super::page::Text;
use crate::check::Anomaly;
use crate::history::{Call, History, MILLISECOND, Micros, Op, Outcome, SECOND, seconds};

const LEFT: f64 = 96.0;
const WIDTH: f64 = 1_000.0;
const ROW: f64 = 18.0;
const PANEL: f64 = 170.0;
/// Between panels, for a title.
const GAP: f64 = 36.0;
/// Latency runs from 0.1 ms, over this many powers of ten.
const DECADES: u8 = 5;
const MOST_BUCKETS: u64 = 300;

pub(super) struct Timeline<'a> {
    history: &'a History,
    anomalies: &'a [Anomaly],
    duration: Micros,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(history: &'a History, anomalies: &'a [Anomaly]) -> Self {
        Self { history, anomalies, duration: history.duration().max(SECOND) }
    }

    fn x(&self, time: Micros) -> f64 {
        LEFT + WIDTH * seconds(time.min(self.duration)) / seconds(self.duration)
    }

    fn band(
        &self,
        f: &mut Formatter<'_>,
        class: &str,
        during: (Micros, Micros),
        top: f64,
        height: f64,
        title: &str,
    ) -> fmt::Result {
        let (x, width) = (self.x(during.0), (self.x(during.1) - self.x(during.0)).max(1.5));
        write!(
            f,
            r#"<rect class="{class}" x="{x:.1}" y="{top}" width="{width:.1}" height="{height}">"#
        )?;
        writeln!(f, "<title>{}</title></rect>", Text(title))
    }

    fn leaders(&self, f: &mut Formatter<'_>, top: f64) -> fmt::Result {
        label(f, top + ROW / 2.0, "leader")?;
        let leaders = &self.history.leaders;
        let ends = leaders.iter().skip(1).map(|next| next.time).chain([self.duration]);
        for (leader, end) in leaders.iter().zip(ends) {
            let (class, title) = (
                format!("node{}", leader.node % 5),
                format!("node {}, term {}", leader.node, leader.term),
            );
            self.band(f, &class, (leader.time, end), top, ROW - 3.0, &title)?;
            if self.x(end) - self.x(leader.time) > 12.0 {
                writeln!(
                    f,
                    r#"<text x="{:.1}" y="{}">{}</text>"#,
                    self.x(leader.time) + 3.0,
                    top + 12.0,
                    leader.node
                )?;
            }
        }
        Ok(())
    }

    fn latency(&self, f: &mut Formatter<'_>, top: f64) -> fmt::Result {
        title(
            f,
            top,
            "Latency of sends",
            &[("ok", "ok"), ("failed", "failed"), ("unknown", "unknown")],
        )?;
        for (decade, name) in
            (0..=DECADES).zip(["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s"])
        {
            grid_line(f, top + PANEL * (1.0 - f64::from(decade) / f64::from(DECADES)), name)?;
        }
        // Dots that fall on one pixel are drawn once, which bounds the page however long the run.
        let mut dots = BTreeSet::new();
        for op in self.sends().filter(|op| op.start < op.end) {
            let class = match op.outcome {
                Outcome::Ok(_) => "ok",
                Outcome::Failed(_) => "failed",
                Outcome::Unknown(_) => "unknown",
            };
            let decades = (seconds(op.end - op.start) / seconds(MILLISECOND / 10)).log10();
            let y = top + PANEL * (1.0 - (decades / f64::from(DECADES)).clamp(0.0, 1.0));
            dots.insert((class, format!("M{:.0} {y:.0}h0", self.x(op.start))));
        }
        for class in ["ok", "failed", "unknown"] {
            let path: String =
                dots.iter().filter(|dot| dot.0 == class).map(|dot| dot.1.as_str()).collect();
            writeln!(f, r#"<path class="dots {class}" d="{path}"/>"#)?;
        }
        Ok(())
    }

    fn throughput(&self, f: &mut Formatter<'_>, top: f64) -> fmt::Result {
        title(
            f,
            top,
            "Successes per second",
            &[("ok", "sends"), ("other", "all other operations")],
        )?;
        let bucket = (self.duration / MOST_BUCKETS).max(SECOND / 2);
        let rates = |sends: bool| {
            let mut rates =
                vec![0.0; usize::try_from(self.duration / bucket).unwrap_or_default() + 1];
            for op in self.history.ops.iter().filter(|op| op.is_ok() && is_send(op) == sends) {
                rates[usize::try_from(op.end / bucket).unwrap_or_default()] +=
                    1.0 / seconds(bucket);
            }
            rates
        };
        let series = [("ok", rates(true)), ("other", rates(false))];
        let highest = series.iter().flat_map(|(_, rates)| rates).copied().fold(1.0, f64::max);
        let ceiling = (highest / 20.0).ceil() * 20.0;
        for share in [0.0, 0.5, 1.0] {
            grid_line(f, top + PANEL * (1.0 - share), &format!("{:.0}", ceiling * share))?;
        }
        for (class, rates) in series {
            let point = |(index, rate): (u64, f64)| {
                format!(
                    "{:.1},{:.1} ",
                    self.x(index * bucket + bucket / 2),
                    top + PANEL * (1.0 - rate / ceiling)
                )
            };
            writeln!(
                f,
                r#"<polyline class="{class}" points="{}"/>"#,
                (0..).zip(rates).map(point).collect::<String>()
            )?;
        }
        Ok(())
    }

    fn time_axis(&self, f: &mut Formatter<'_>, y: f64) -> fmt::Result {
        let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
        let step = steps.find(|step| self.duration / SECOND / step <= 12).unwrap_or(u64::MAX);
        for tick in (0..=self.duration / SECOND / step).map(|index| index * step) {
            writeln!(
                f,
                r#"<text x="{:.1}" y="{y}" text-anchor="middle">{tick} s</text>"#,
                self.x(tick * SECOND)
            )?;
        }
        Ok(())
    }

    fn sends(&self) -> impl Iterator<Item = &Op> {
        self.history.ops.iter().filter(|op| is_send(op))
    }
}

impl Display for Timeline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kinds: BTreeSet<_> = self.history.faults.iter().map(|fault| fault.kind).collect();
        let leader_top = ROW * kinds.len() as f64;
        let latency_top = leader_top + 2.0 * ROW + GAP;
        let throughput_top = latency_top + PANEL + GAP;
        let bottom = throughput_top + PANEL;
        write!(f, r#"<svg viewBox="0 0 {} {}" role="img" "#, LEFT + WIDTH + 24.0, bottom + 24.0)?;
        writeln!(f, r#"aria-label="Faults, leaders, latency and throughput over time">"#)?;

        for (row, &kind) in (0..).zip(&kinds) {
            let top = ROW * f64::from(row);
            label(f, top + ROW / 2.0, &kind.to_string())?;
            for fault in self.history.faults.iter().filter(|fault| fault.kind == kind) {
                let during = (fault.start, fault.end);
                let class = if fault.evidence.is_some() { "fault" } else { "fault idle" };
                self.band(f, class, during, top, ROW - 3.0, &fault.detail)?;
                for panel in [latency_top, throughput_top] {
                    self.band(
                        f,
                        "shade",
                        during,
                        panel,
                        PANEL,
                        &format!("{kind}: {}", fault.detail),
                    )?;
                }
            }
        }
        self.leaders(f, leader_top)?;
        label(f, leader_top + 1.5 * ROW, "anomalies")?;
        for time in self
            .anomalies
            .iter()
            .map(|anomaly| anomaly.time / (SECOND / 10))
            .collect::<BTreeSet<_>>()
        {
            self.band(
                f,
                "anomaly",
                (time * (SECOND / 10), time * (SECOND / 10)),
                leader_top + ROW,
                ROW - 3.0,
                "anomaly",
            )?;
        }
        self.latency(f, latency_top)?;
        self.throughput(f, throughput_top)?;
        self.time_axis(f, bottom + 18.0)?;
        writeln!(f, "</svg>")
    }
}

fn is_send(op: &Op) -> bool {
    matches!(op.call, Call::Send { .. })
}

fn label(f: &mut Formatter<'_>, y: f64, text: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{}" y="{:.1}" text-anchor="end">{text}</text>"#, LEFT - 8.0, y + 3.0)
}

fn grid_line(f: &mut Formatter<'_>, y: f64, text: &str) -> fmt::Result {
    writeln!(f, r#"<path class="grid" d="M{LEFT} {y:.1}h{WIDTH}"/>"#)?;
    label(f, y, text)
}

fn title(f: &mut Formatter<'_>, top: f64, text: &str, legend: &[(&str, &str)]) -> fmt::Result {
    write!(f, r#"<text x="{LEFT}" y="{}"><tspan class="title">{text}</tspan>"#, top - 10.0)?;
    for (class, name) in legend {
        write!(f, r#"<tspan dx="14" class="key {class}">●</tspan> {name}"#)?;
    }
    writeln!(f, "</text>")
}
