//! Writes the history while a run goes on.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{
    Call, Event, FILE_NAME, History, Incident, Micros, Mishap, NodeId, OpId, Outcome, Setup,
};

/// Stamps an invocation before the request leaves and a completion after the reply has come, so that an
/// operation's true interval always lies inside the recorded one.
pub(crate) struct Recorder {
    began: Instant,
    state: Mutex<State>,
}

struct State {
    file: Box<dyn Write + Send>,
    /// Kept for `finish`, so that no workload has to handle a full disk.
    write_error: Option<io::Error>,
    history: History,
    last_stamp: Micros,
}

impl Recorder {
    pub(crate) fn create(directory: &Path, setup: Setup) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        let file =
            File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self::writing_to(Box::new(BufWriter::new(file)), setup))
    }

    pub(crate) fn writing_to(file: Box<dyn Write + Send>, setup: Setup) -> Self {
        let mut state =
            State { file, write_error: None, history: History::default(), last_stamp: 0 };
        state.append(Event::Start(setup));
        Self { began: Instant::now(), state: Mutex::new(state) }
    }

    pub(crate) fn now(&self) -> Micros {
        self.began.elapsed().as_micros().try_into().unwrap_or(Micros::MAX)
    }

    pub(crate) fn record(&self, event: Event) {
        self.state.lock().append(event);
    }

    pub(crate) fn incident(&self, node: NodeId, what: Mishap) {
        self.record(Event::Incident(Incident { time: self.now(), node, what }));
    }

    pub(crate) fn invoke(&self, process: &str, node: Option<NodeId>, call: Call) -> OpId {
        let mut state = self.state.lock();
        let (id, time) = (state.history.ops.len(), state.stamp(self.now()));
        state.append(Event::Invoke { id, time, process: process.to_owned(), node, call });
        id
    }

    pub(crate) fn complete(&self, id: OpId, outcome: Outcome) {
        let mut state = self.state.lock();
        let time = state.stamp(self.now());
        state.append(Event::Complete { id, time, outcome });
    }

    /// Looks at the history so far.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&self.state.lock().history)
    }

    /// Marks the history as whole, and writes it out.
    pub(crate) fn finish(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.append(Event::End);
        state
            .write_error
            .take()
            .map_or_else(|| state.file.flush(), Err)
            .context("cannot write the history")
    }
}

impl State {
    /// No two are equal, so that they give the order also where time stands still, as in the simulator.
    fn stamp(&mut self, now: Micros) -> Micros {
        self.last_stamp = now.max(self.last_stamp + 1);
        self.last_stamp
    }

    fn append(&mut self, event: Event) {
        let written = serde_json::to_writer(&mut self.file, &event).map_err(io::Error::from);
        if let Err(error) = written.and_then(|()| self.file.write_all(b"\n")) {
            self.write_error.get_or_insert(error);
        }
        self.history.add(event).expect("the recorder numbers and stamps operations itself");
    }
}
