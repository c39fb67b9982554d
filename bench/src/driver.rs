//! A running load generator: `holdfast bench` for one command, or its Java twin for many.

use std::{
    io::{self, PipeWriter, Write},
    process::Command,
};

use anyhow::{Result, bail, ensure};
use holdfast_tests::Process;
use rustix::process::Signal;
use serde_json::{Map, Value};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::unix::pipe::Receiver,
};

use crate::results::Figures;

pub(crate) struct Driver {
    process: Process,
    /// The Java twin takes its commands here.
    commands: Option<PipeWriter>,
    output: Lines<BufReader<Receiver>>,
}

impl Driver {
    pub(crate) fn holdfast(line: &str) -> Result<Self> {
        let mut command = holdfast_tests::holdfast()?;
        command.arg("bench").args(line.split(' ')).arg("--json");
        Self::spawn(command, None)
    }

    /// `system` is one of the names in `Main.java`.
    pub(crate) fn java(mut command: Command, system: &str) -> Result<Self> {
        let (input, commands) = io::pipe()?;
        command.args(["Main", system]).stdin(input);
        Self::spawn(command, Some(commands))
    }

    fn spawn(mut command: Command, commands: Option<PipeWriter>) -> Result<Self> {
        let (output, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let output = BufReader::new(Receiver::from_owned_fd(output.into())?).lines();
        Ok(Self { process: Process::spawn(command)?, commands, output })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.commands.is_some()
    }

    /// Gives the Java twin its next command.
    pub(crate) fn tell(&mut self, line: &str) -> Result<()> {
        Ok(self.commands.iter_mut().try_for_each(|commands| writeln!(commands, "{line}"))?)
    }

    /// Ends the sending early. The driver still waits for what is under way, and reports.
    pub(crate) fn stop(&mut self) -> Result<()> {
        if !self.is_reusable() {
            self.process.signal(Signal::INT);
        }
        self.tell("stop")
    }

    /// Waits for the end of the warm-up, and returns the leader's address.
    pub(crate) async fn measuring(&mut self) -> Result<String> {
        self.after("measuring; the leader is ").await
    }

    /// Waits for the end of the sending. Safe to cancel.
    pub(crate) async fn draining(&mut self) -> Result<()> {
        self.after("draining").await.map(drop)
    }

    /// Waits for the report. A run that lost a message has no figures worth having.
    pub(crate) async fn report(&mut self) -> Result<Figures> {
        let report: Map<String, Value> =
            serde_json::from_str(&format!("{{{}", self.after("{").await?))?;
        let figures: Figures =
            report.into_iter().filter_map(|(name, value)| Some((name, value.as_f64()?))).collect();
        let missing = figures.get("missing").copied().unwrap_or_default();
        ensure!(missing == 0.0, "{missing} acknowledged messages were never read");
        Ok(figures)
    }

    async fn after(&mut self, prefix: &str) -> Result<String> {
        let mut said = Vec::new();
        while let Some(line) = self.output.next_line().await? {
            match line.strip_prefix(prefix) {
                Some(rest) => return Ok(rest.to_owned()),
                None if said.len() < 6 => said.push(line.trim().to_owned()),
                None => {}
            }
        }
        bail!("the driver ended: {}", said.join(" "))
    }
}
