//! What the clients asked and were told, and what was done to the cluster meanwhile.
//!
//! A run appends [`Event`]s to `history.jsonl` as they happen. The checks and the report read that file
//! alone, so a stored run is judged exactly as a fresh one.

mod operation;
mod recorder;
mod workload;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub(crate) use self::operation::{
    Call, Message, Mode, Op, OpId, Outcome, Place, PollStatus, Reply, Topic, Value,
};
pub(crate) use self::recorder::Recorder;
pub use self::workload::Workload;
use crate::schedule::FaultKind;

const FILE_NAME: &str = "history.jsonl";

/// Time since the run began, on the harness's monotonic clock.
pub(crate) type Micros = u64;
pub(crate) const MILLISECOND: Micros = 1_000;
pub(crate) const SECOND: Micros = 1_000_000;

pub(crate) type NodeId = u32;

/// One line of the history file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    Start(Setup),
    Invoke {
        id: OpId,
        time: Micros,
        process: String,
        node: Option<NodeId>,
        call: Call,
    },
    Complete {
        id: OpId,
        time: Micros,
        outcome: Outcome,
    },
    Fault(FaultWindow),
    Leader(Leadership),
    Incident(Incident),
    /// The harness did all that it meant to. A history without it proves no absence of anomalies.
    End,
}

/// What was asked of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// The command line that repeats the schedule.
    pub(crate) command: String,
    pub(crate) workloads: Vec<Workload>,
    /// Faults that were asked for and that this machine cannot inject, each with the reason.
    pub(crate) not_run: Vec<(FaultKind, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FaultWindow {
    pub(crate) kind: FaultKind,
    pub(crate) detail: String,
    pub(crate) start: Micros,
    pub(crate) end: Micros,
    /// What shows that the fault took effect, such as a count of dropped packets.
    pub(crate) evidence: Option<String>,
}

/// A node said that it leads.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Leadership {
    pub(crate) time: Micros,
    pub(crate) node: NodeId,
    pub(crate) term: u64,
}

/// Something that a node did which no client's reply shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Incident {
    pub(crate) time: Micros,
    pub(crate) node: NodeId,
    pub(crate) what: Mishap,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mishap {
    /// The process ended although no fault gave it a reason to.
    Exited { log: String },
    /// The process was still there a minute after SIGTERM.
    IgnoredSigterm,
    /// It gave up a store that no fault had harmed, or found that a leader lacked a committed entry.
    FalseAlarm { log: String },
    /// It ran on a store that had forgotten what it confirmed, or beside its original, and nobody objected.
    Unnoticed { what: String },
    /// The hold service's safety net had to wake this many pulls.
    Swept { pulls: f64 },
}

/// A whole run. Operations are in the order of their invocation, which is the order of their ids.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) setup: Setup,
    pub(crate) ops: Vec<Op>,
    pub(crate) faults: Vec<FaultWindow>,
    pub(crate) leaders: Vec<Leadership>,
    pub(crate) incidents: Vec<Incident>,
    pub(crate) ended: bool,
}

impl History {
    pub(crate) fn load(directory: &Path) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let mut history = Self::default();
        for (line, number) in BufReader::new(file).lines().zip(1..) {
            let add = || history.add(serde_json::from_str(&line?)?);
            add().with_context(|| format!("{}, line {number}", path.display()))?;
        }
        Ok(history)
    }

    pub(crate) fn add(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Start(setup) => self.setup = setup,
            Event::Invoke { id, time, process, node, call } => {
                ensure!(id == self.ops.len(), "operation {id} is invoked out of turn");
                let outcome = Outcome::Unknown("never completed".to_owned());
                self.ops.push(Op { id, process, node, call, start: time, end: time, outcome });
            }
            Event::Complete { id, time, outcome } => match self.ops.get_mut(id) {
                Some(op) if op.start <= time => (op.end, op.outcome) = (time, outcome),
                _ => bail!("operation {id} completes before it is invoked"),
            },
            Event::Fault(window) => self.faults.push(window),
            Event::Leader(leadership) => self.leaders.push(leadership),
            Event::Incident(incident) => self.incidents.push(incident),
            Event::End => self.ended = true,
        }
        Ok(())
    }

    /// When the last operation completed or the last fault was healed.
    pub(crate) fn duration(&self) -> Micros {
        let ends =
            self.ops.iter().map(|op| op.end).chain(self.faults.iter().map(|fault| fault.end));
        ends.max().unwrap_or(0)
    }
}

/// Seconds, for people.
pub(crate) fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_run_loads_again_and_an_open_operation_is_unknown() {
        let directory = tempfile::tempdir().unwrap();
        let recorder = Recorder::create(directory.path(), Setup::default()).unwrap();
        let first = recorder.invoke("a", Some(1), Call::Recover);
        recorder.invoke("b", None, Call::Recover);
        recorder.complete(first, Outcome::Ok(Reply::Done));
        recorder.finish().unwrap();

        let history = History::load(directory.path()).unwrap();
        assert!(history.ended);
        assert!(matches!(history.ops[0].outcome, Outcome::Ok(Reply::Done)));
        assert!(matches!(history.ops[1].outcome, Outcome::Unknown(_)));
    }

    #[test]
    fn a_damaged_history_is_refused_with_its_line() {
        let directory = tempfile::tempdir().unwrap();
        let lines = "\"end\"\n{\"complete\":{\"id\":3,\"time\":0,\"outcome\":{\"ok\":\"done\"}}}\n";
        std::fs::write(directory.path().join(FILE_NAME), lines).unwrap();
        let error = format!("{:#}", History::load(directory.path()).unwrap_err());
        assert!(error.ends_with("line 2: operation 3 completes before it is invoked"), "{error}");
    }
}
