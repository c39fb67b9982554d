//! All that happens in a run, in order: as lines for people, and as a digest by which two runs are compared.
//!
//! The same lines are made whether or not they are printed, so that printing them cannot change a run.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, Write},
};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};
use xxhash_rust::xxh3::Xxh3Default;

use crate::system::{self, SECOND};

/// What came of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) valid: bool,
    /// The digest, in hex.
    pub(crate) trace: String,
    pub(crate) simulated_seconds: f64,
    /// Each begins with its kind and a colon.
    pub(crate) failures: Vec<String>,
    /// How often each thing happened that shows a run to have been worth making.
    pub(crate) counts: BTreeMap<String, u64>,
}

impl Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:10} {what}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "FAILURE {failure}"))?;
        let verdict = if self.valid { "Valid" } else { "Not valid" };
        write!(
            f,
            "{verdict}, after {:.1} simulated s, with the trace {}",
            self.simulated_seconds, self.trace
        )
    }
}

/// Lines of the nodes' logs that are counted, with the name of each count.
const NOTABLE: [(&str, &str); 4] = [
    ("received a snapshot", "snapshots installed"),
    ("dropped a torn tail", "torn tails dropped"),
    ("set it aside", "stores set aside"),
    ("It does not vote", "stores found old"),
];

#[derive(Default)]
struct Trace {
    is_printed: bool,
    /// The node whose code runs.
    speaker: Option<u32>,
    digest: Xxh3Default,
    report: Report,
    logs: BTreeMap<u32, Vec<String>>,
}

fn trace() -> MappedMutexGuard<'static, Trace> {
    static TRACE: Mutex<Option<Trace>> = Mutex::new(None);
    MutexGuard::map(TRACE.lock(), Option::get_or_insert_default)
}

pub(crate) fn start(is_printed: bool, log: Targets) {
    trace().is_printed = is_printed;
    let lines = fmt::layer().without_time().with_ansi(false).with_writer(Lines::default);
    tracing_subscriber::registry().with(lines).with(log).init();
}

pub(crate) fn set_speaker(node: Option<u32>) {
    trace().speaker = node;
}

pub(crate) fn say(what: impl Display) {
    let (what, now, mut trace) = (what.to_string(), system::now(), trace());
    trace.digest.update(&now.to_le_bytes());
    trace.digest.update(what.as_bytes());
    if trace.is_printed {
        let who = trace.speaker.map_or(String::new(), |node| format!("node {node}"));
        // A reader that has left, such as `head`, is no failure of the run.
        _ = writeln!(io::stderr(), "{:5}.{:06} {who:6} {what}", now / SECOND, now % SECOND);
    }
    if let Some(node) = trace.speaker {
        for (_, name) in NOTABLE.iter().filter(|(sign, _)| what.contains(sign)) {
            *trace.report.counts.entry((*name).into()).or_default() += 1;
        }
        trace.logs.entry(node).or_default().push(what);
    }
}

/// Adds to the digest alone.
pub(crate) fn absorb(bytes: &[u8]) {
    let digest = &mut trace().digest;
    digest.update(&system::now().to_le_bytes());
    digest.update(bytes);
}

pub(crate) fn count(what: &str, times: u64) {
    *trace().report.counts.entry(what.into()).or_default() += times;
}

pub(crate) fn fail(kind: &str, explanation: impl Display) {
    let failure = format!("{kind}: {explanation}");
    // In a node's log, a failure that quotes that log would be found again and again.
    let speaker = trace().speaker.take();
    say(format_args!("FAILURE {failure}"));
    set_speaker(speaker);
    trace().report.failures.push(failure);
}

/// What a node has logged since the last call.
pub(crate) fn take_log(node: u32) -> Vec<String> {
    trace().logs.remove(&node).unwrap_or_default()
}

pub(crate) fn report() -> Report {
    let trace = trace();
    Report {
        valid: trace.report.failures.is_empty(),
        trace: format!("{:016x}", trace.digest.digest()),
        simulated_seconds: system::now() as f64 / SECOND as f64,
        ..trace.report.clone()
    }
}

/// Says each line that is written to it.
#[derive(Default)]
pub(crate) struct Lines(Vec<u8>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(bytes);
        if bytes.ends_with(b"\n") {
            say(String::from_utf8_lossy(&std::mem::take(&mut self.0)).trim());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
