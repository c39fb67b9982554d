//! The results file: one line of JSON for each run.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{system::System, workload::Workload};

/// What one run measured, by name.
pub(crate) type Figures = BTreeMap<String, f64>;

pub(crate) fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) system: System,
    /// Absent when the system as a whole failed.
    pub(crate) workload: Option<Workload>,
    pub(crate) figures: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

pub(crate) struct Results(PathBuf);

impl Results {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self(folder.join("results.jsonl"))
    }

    pub(crate) fn append(
        &self,
        system: System,
        workload: Option<Workload>,
        outcome: Result<Figures>,
    ) -> Result<()> {
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let mut figures = outcome.unwrap_or_default();
        figures.retain(|_, value| value.is_finite());
        figures.values_mut().for_each(|value| *value = (*value * 1e3).round() / 1e3);
        let line = serde_json::to_string(&Record { system, workload, figures, error })?;
        eprintln!("{line}");
        Ok(writeln!(File::options().create(true).append(true).open(&self.0)?, "{line}")?)
    }

    pub(crate) fn read(&self) -> Result<Vec<Record>> {
        let text = match fs::read_to_string(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read?,
        };
        let records: Result<_, _> = text.lines().map(serde_json::from_str).collect();
        records.with_context(|| format!("cannot read {}", self.0.display()))
    }
}
