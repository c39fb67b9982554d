//! `holdfast dev`

use std::{
    ffi::OsString,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use holdfast_client::{CancellationToken, Client};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
    time::timeout,
};

use crate::{
    cluster::await_health,
    output::{self, row},
    shell::stop_signal,
};

const NODES: [u16; 3] = [1, 2, 3];
const PORT_STEP: u16 = 10;
const START_LIMIT: Duration = Duration::from_secs(60);
/// A node that has not stopped by then is killed.
const STOP_LIMIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the nodes keep their data, which outlives the run
    #[arg(long, default_value = "holdfast-dev", value_name = "DIR")]
    data_dir: PathBuf,
    /// The first node's port. The others' are 10 and 20 higher, and each peer port is one higher
    #[arg(long, default_value_t = 9876, value_parser = clap::value_parser!(u16).range(1..=65514))]
    port: u16,
    /// Flags for each `holdfast serve`
    #[arg(last = true, value_name = "SERVE_FLAGS")]
    serve_flags: Vec<OsString>,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let stop = stop_signal()?;
        let mut nodes = JoinSet::new();
        let mut rows = Vec::new();
        for id in NODES {
            let child = self.spawn(id)?;
            rows.push(row![id, self.address(id, 0), output::optional(child.id())]);
            nodes.spawn(supervise(id, child, stop.clone()));
        }
        let result = stop.run_until_cancelled(self.watch(&mut nodes, rows)).await;
        stop.cancel();
        nodes.join_all().await;
        result.unwrap_or(Ok(()))
    }

    async fn watch(&self, nodes: &mut JoinSet<String>, rows: Vec<Vec<String>>) -> Result<()> {
        let client = Client::builder(NODES.map(|id| self.address(id, 0)));
        tokio::select! {
            biased;
            Some(ended) = nodes.join_next() => bail!("{} at its start", ended?),
            health = await_health(client, START_LIMIT) => health.problems.iter().for_each(output::note),
        }
        let (table, console) = (output::table("NODE ADDRESS PID", rows), self.address(1, 0));
        output::write(format!("\n{table}\nThe cluster is ready. Its console is at http://{console}/. Ctrl-C stops it.\n").as_bytes())?;
        // Killing a node is a fair experiment, so the others keep running.
        while let Some(ended) = nodes.join_next().await {
            output::note(ended?);
        }
        bail!("every node has ended")
    }

    fn address(&self, id: u16, above: u16) -> String {
        format!("127.0.0.1:{}", self.port + (id - 1) * PORT_STEP + above)
    }

    fn spawn(&self, id: u16) -> Result<Child> {
        let peers = NODES.map(|id| format!("{id}={}", self.address(id, 1))).join(",");
        Command::new(std::env::current_exe()?)
            .args([
                "serve",
                "--id",
                &id.to_string(),
                "--listen",
                &self.address(id, 0),
                "--peers",
                &peers,
            ])
            .arg("--data-dir")
            .arg(self.data_dir.join(format!("node-{id}")))
            .args(&self.serve_flags)
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start node {id}"))
    }
}

/// Relays a node's log until it ends or is to be stopped, and tells how it ended.
async fn supervise(id: u16, mut child: Child, stop: CancellationToken) -> String {
    let mut log = BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n');
    let relay = async {
        while let Ok(Some(line)) = log.next_segment().await {
            output::note(format_args!("node {id} | {}", String::from_utf8_lossy(&line)));
        }
    };
    match tokio::join!(relay, wait_or_stop(&mut child, &stop)).1 {
        Ok(status) => format!("node {id} ended ({status})"),
        Err(error) => format!("node {id} was lost ({error})"),
    }
}

async fn wait_or_stop(child: &mut Child, stop: &CancellationToken) -> std::io::Result<ExitStatus> {
    if let Some(ended) = stop.run_until_cancelled(child.wait()).await {
        return ended;
    }
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        kill_process(pid, Signal::TERM)?;
    }
    if timeout(STOP_LIMIT, child.wait()).await.is_err() {
        child.start_kill()?;
    }
    child.wait().await
}
