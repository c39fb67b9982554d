//! The figures of a run, for people or as JSON.

use std::{
    io::{Write, stdout},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

#[derive(Default)]
pub(super) struct Report {
    figures: Vec<(&'static str, Value)>,
    warnings: Vec<String>,
    missing: u64,
}

impl Report {
    pub(super) fn add(&mut self, name: &'static str, value: f64) {
        self.figures.push((name, ((value * 1e3).round() / 1e3).into()));
    }

    pub(super) fn count(&mut self, name: &'static str, count: u64) {
        self.figures.push((name, count.into()));
    }

    pub(super) fn millis(&mut self, name: &'static str, time: Duration) {
        self.add(name, time.as_secs_f64() * 1e3);
    }

    pub(super) fn rate(&mut self, name: &'static str, count: u64, time: Duration) {
        let rate = if time.is_zero() { 0.0 } else { count as f64 / time.as_secs_f64() };
        self.add(name, rate.round());
    }

    /// Messages that should have been read, and were not. Any at all fail the command.
    pub(super) fn missing(&mut self, count: u64) {
        self.missing = count;
        self.count("missing", count);
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub(super) fn print(self, json: bool) -> Result<()> {
        self.warnings.iter().for_each(|warning| eprintln!("{}", warning.escape_debug()));
        let mut out = stdout().lock();
        if json {
            let figures = self.figures.into_iter().map(|(name, value)| (name.to_owned(), value));
            writeln!(out, "{}", Value::Object(figures.collect::<Map<_, _>>()))?;
        } else {
            for (name, value) in self.figures {
                let value = value.to_string();
                writeln!(
                    out,
                    "{:<24}{:>12}",
                    name.replace('_', " "),
                    value.trim_end_matches(".0")
                )?;
            }
        }
        ensure!(self.missing == 0, "{} acknowledged messages were never read", self.missing);
        Ok(())
    }
}
