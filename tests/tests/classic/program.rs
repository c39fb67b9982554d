//! Runs a stock client's program against a cluster.

use std::{
    fs::{self, File},
    io::{self, PipeWriter},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Process, eventually_within, in_own_network, stock::classic, tail};

/// The programs give each of their own steps 90 s.
const PATIENCE: Duration = Duration::from_secs(600);
const LOG_LINES_SHOWN: usize = 40;

/// Installs the clients if need be, and runs a test [`in_own_network`].
pub(crate) fn with_clients(
    path: &str,
    name: &str,
    test: impl Future<Output = Result<()>>,
) -> Result<()> {
    classic::install()?;
    in_own_network(path, name, test)
}

pub(crate) async fn three_nodes() -> Result<Cluster> {
    let cluster = Cluster::start(3).await?;
    cluster.healthy().await.map(|()| cluster)
}

pub(crate) struct Program {
    process: Process,
    log: PathBuf,
    input: PipeWriter,
}

impl Program {
    /// `line` is what `tests/stock/classic/run` takes.
    pub(crate) async fn start(cluster: &Cluster, line: &str, env: &[(&str, &str)]) -> Result<Self> {
        Self::start_on(cluster, &cluster.servers(), line, env).await
    }

    /// With only these name servers.
    pub(crate) async fn start_on(
        cluster: &Cluster,
        servers: &[String],
        line: &str,
        env: &[(&str, &str)],
    ) -> Result<Self> {
        let client = line.split(' ').next().context("no client is named")?;
        let home = cluster.dir().join(client);
        fs::create_dir_all(&home)?;
        let log = home.join("output");
        let (output, (stdin, input)) = (File::create(&log)?, io::pipe()?);
        let mut command = classic::program(line, servers, &home);
        command.stdin(stdin).stdout(output.try_clone()?).stderr(output).envs(env.iter().copied());
        Ok(Self { process: Process::spawn(command)?, log, input })
    }

    pub(crate) async fn run(cluster: &Cluster, line: &str, env: &[(&str, &str)]) -> Result<()> {
        Self::start(cluster, line, env).await?.passes().await
    }

    pub(crate) async fn prints(&self, text: &str) -> Result<()> {
        let printed = || fs::read_to_string(&self.log).unwrap_or_default();
        eventually_within(PATIENCE, text, || async {
            ensure!(
                printed().contains(text) || self.process.exit_status().is_some(),
                "{}",
                printed()
            );
            Ok(())
        })
        .await?;
        ensure!(printed().contains(text), "the program ended early:\n{}", printed());
        Ok(())
    }

    /// Ends the program's input, and waits for it to succeed.
    pub(crate) async fn passes(self) -> Result<()> {
        drop(self.input);
        let ended = || async { self.process.exit_status().context("it still runs") };
        let status = eventually_within(PATIENCE, "the program ends", ended).await;
        let printed = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let passed = status.as_ref().is_ok_and(|status| status.success());
        let faults = Vec::from_iter(printed.lines().filter(|it| !it.starts_with("ok "))).join("\n");
        ensure!(passed, "{status:?}:\n{faults}\n{}", log_tails(&self.log.with_file_name("logs")));
        eprintln!("{printed}");
        Ok(())
    }
}

/// The end of each file at or below `path`. A client's exception often hides the cause that its log names.
fn log_tails(path: &Path) -> String {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flatten().map(|entry| log_tails(&entry.path())).collect();
    }
    let Ok(bytes) = fs::read(path) else { return String::new() };
    let tail = tail(&String::from_utf8_lossy(&bytes), LOG_LINES_SHOWN);
    format!("---- {} ends ----\n{tail}\n", path.display())
}

/// `mqadmin` writes to `/tmp/rocketmq` whatever it is told, and fails if another user's run made that folder.
#[test]
fn a_program_sees_nothing_that_others_left_in_tmp() -> Result<()> {
    const PREFIX: &str = "holdfast-left-";
    // One is made outside the namespaces, and one more inside.
    let left = tempfile::TempDir::with_prefix_in(PREFIX, "/tmp")?;
    in_own_network(module_path!(), "a_program_sees_nothing_that_others_left_in_tmp", async {
        let mut seen = Vec::new();
        for entry in fs::read_dir("/tmp")? {
            seen.push(entry?.path());
        }
        seen.retain(|path| path.to_string_lossy().contains(PREFIX));
        assert_eq!(seen, [left.path()]);
        Ok(())
    })
}
