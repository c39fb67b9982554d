//! Medians and spreads over runs.

use crate::{results::Record, system::System, workload::Workload};

#[derive(Clone, Copy)]
pub(crate) struct Table<'a>(pub(crate) &'a [Record]);

impl Table<'_> {
    /// One figure from every run, in rising order.
    pub(super) fn values(self, system: System, workload: Workload, name: &str) -> Vec<f64> {
        let runs = self.0.iter().filter(|it| it.system == system && it.workload == Some(workload));
        let mut values: Vec<_> = runs.filter_map(|run| run.figures.get(name).copied()).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub(crate) fn median(self, system: System, workload: Workload, name: &str) -> Option<f64> {
        let values = self.values(system, workload, name);
        Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
    }

    /// The median and, of several runs, the lowest and the highest.
    pub(super) fn spread(self, system: System, workload: Workload, name: &str) -> Option<String> {
        let median = number(self.median(system, workload, name)?);
        Some(match self.values(system, workload, name)[..] {
            [low, .., high] => format!("{median} ({}–{})", number(low), number(high)),
            _ => median,
        })
    }
}

/// Three significant digits, or two below 1, which is as much as repeats.
pub(super) fn number(value: f64) -> String {
    if value < 99.95 {
        let decimals = if value.fract() == 0.0 { 0 } else { 1 + usize::from(value < 9.995) };
        return format!("{value:.decimals$}");
    }
    let unit = 10_f64.powf(value.log10().floor() - 2.0);
    let mut digits = format!("{:.0}", (value / unit).round() * unit);
    for comma in (1..=digits.len().saturating_sub(3)).rev().step_by(3) {
        digits.insert(comma, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::figures;

    #[test]
    fn numbers_keep_three_digits() {
        for (value, want) in [
            (0.0, "0"),
            (0.456, "0.46"),
            (9.996, "10.0"),
            (99.96, "100"),
            (999.6, "1,000"),
            (123_456.0, "123,000"),
            (1_235_000.1, "1,240,000"),
        ] {
            assert_eq!(number(value), want);
        }
    }

    #[test]
    fn a_spread_is_the_median_and_both_ends() {
        let run = |value| Record {
            system: System::Nats,
            workload: Some(Workload::Small),
            figures: figures([("it", value)]),
            error: None,
        };
        let spread = |runs: &[Record]| Table(runs).spread(System::Nats, Workload::Small, "it");
        assert_eq!(spread(&[]), None);
        assert_eq!(spread(&[5.0].map(run)).unwrap(), "5");
        assert_eq!(spread(&[9.0, 1.0, 2.0].map(run)).unwrap(), "2 (1–9)");
        assert_eq!(spread(&[9.0, 1.0, 4.0, 2.0].map(run)).unwrap(), "3 (1–9)");
    }
}
