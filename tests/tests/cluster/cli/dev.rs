//! `holdfast dev`

use std::{net::TcpListener, os::unix::process::CommandExt};

use holdfast_client::{Client, Message};
use holdfast_tests::{Port, Process, eventually, holdfast};
use rustix::process::{Pid, Signal, kill_process_group};

use super::*;

/// `dev` stops its nodes on SIGTERM, but cannot on the SIGKILL that a dropped [`Process`] sends.
struct Dev(Process);

impl Drop for Dev {
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
        while self.0.exit_status().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

#[tokio::test]
async fn dev_runs_three_nodes_until_it_is_stopped_and_leaves_none_behind() -> Result<()> {
    let ports: Vec<Port> = eventually("six ports are free", || async {
        let first = Port::reserve()?.address().port();
        [0, 1, 10, 11, 20, 21].into_iter().map(|above| Ok(Port::take(first + above)?)).collect()
    })
    .await?;
    let dir = tempfile::tempdir()?;
    let log = dir.path().join("log");
    let start = || {
        let mut command = holdfast()?;
        command.current_dir(&dir).args(["dev", "--port", &ports[0].address().port().to_string()]);
        command.process_group(0);
        Process::spawn_logged(command, &log).map(Dev)
    };
    let logs = async |text: &str| {
        eventually("dev reports", || async {
            let log = std::fs::read_to_string(&log)?;
            ensure!(log.contains(text), "no {text:?} in {log}");
            Ok(())
        })
        .await
    };

    let squatter = TcpListener::bind(ports[2].address())?;
    assert_eq!(start()?.0.exited().await?.code(), Some(1));
    logs("node 2 ended").await?;
    drop(squatter);

    let dev = start()?;
    logs("The cluster is ready").await?;
    let client = Client::connect([ports[4].address()]).await?;
    client.producer("t").send(Message::new("hello")).await?;
    assert_eq!(client.cluster().await?.nodes.len(), 3);
    dev.0.signal(Signal::INT);
    assert!(dev.0.exited().await?.success());
    for port in &ports {
        TcpListener::bind(port.address()).context("a node was left running")?;
    }

    // A terminal sends Ctrl-C to the nodes too.
    std::fs::remove_file(&log)?;
    let dev = start()?;
    logs("The cluster is ready").await?;
    let group = Pid::from_raw(dev.0.id().try_into()?).context("it has no process id")?;
    kill_process_group(group, Signal::INT)?;
    assert!(dev.0.exited().await?.success());
    let log = std::fs::read_to_string(&log)?;
    assert_eq!(log.lines().filter(|line| line.ends_with(" stopped")).count(), 3, "{log}");
    Ok(())
}
