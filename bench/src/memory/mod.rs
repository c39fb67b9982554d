//! Whether the memory budget is a limit: heavy loads on three nodes that have 256 MiB each, beside small sends.

mod loads;
mod small;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use holdfast_tests::{Cluster, Node};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use self::loads::Load;
use self::loads::Served;
use crate::{
    cgroup::Cgroup,
    nodes::{balanced, elections},
    results::{Figures, figures},
    usage,
};

const BUDGET: [&str; 2] = ["--memory", "128MiB"];
pub(crate) const LIMIT_MIB: usize = 256;
/// How long after a load the memory that stays is taken.
const SETTLE: Duration = Duration::from_secs(3);

/// The name under which one load's figure is recorded.
pub(crate) fn figure(load: Load, name: &str) -> String {
    format!("{load}.{name}")
}

pub(crate) async fn measure(load: Load, dir: &Path) -> Result<Figures> {
    let groups = (1..=3).map(|id| Cgroup::with_memory(&id.to_string(), LIMIT_MIB << 20));
    let groups = groups.collect::<Result<Vec<_>>>().unwrap_or_else(|error| {
        eprintln!("the nodes run without a limit: {error:#}");
        Vec::new()
    });
    let cluster = Cluster::builder(3).args(BUDGET).dir(dir).build()?;
    for (node, group) in cluster.nodes().iter().zip(&groups) {
        node.reconfigure(|spec| spec.prefix = group.prefix());
    }
    cluster.start_all().await?;
    balanced(&cluster).await?;
    loads::prepare(load, cluster.leader().await?.address()).await?;
    let leader = cluster.leader_of("sink", 0).await?;
    let nodes: Vec<_> =
        [leader].into_iter().chain(cluster.others(leader)).map(Node::address).collect();
    let elections_before = elections(&cluster).await;

    // On a runtime of their own, so that they do not wait behind the load's clients.
    let (stop, addresses) = (CancellationToken::new(), nodes.clone());
    let small = small::keep_sending(addresses, stop.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let small = tokio::task::spawn_blocking(move || runtime.block_on(small));
    let (stop, began) = (stop.drop_guard(), Instant::now());
    let Served(served, asked) = load.run(&nodes).await;
    let seconds = began.elapsed().as_secs_f64();
    sleep(SETTLE).await;
    drop(stop);
    let small = small.await?;

    let pids: Vec<_> = cluster.nodes().iter().filter_map(Node::pid).collect();
    Ok(figures([
        ("limited_nodes", groups.len() as f64),
        ("peak_mib", usage::peak_mib(&pids)),
        ("after_mib", usage::resident_mib(&pids)),
        ("kills", (nodes.len() - pids.len()) as f64),
        ("elections", elections(&cluster).await - elections_before),
        ("small_sends", small.sent.into()),
        ("small_failed", small.failed.into()),
        ("small_slowest_ms", small.slowest.as_secs_f64() * 1e3),
        ("served", served as f64),
        ("not_served", (asked - served) as f64),
        ("seconds", seconds),
    ]))
}
