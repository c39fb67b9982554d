//! A node goes away under load. The program fails if a send does, if an acked message is missed or stored
//! twice, or if a group gets any message again. It prints how long each group waited.

use anyhow::Result;
use holdfast_tests::Cluster;

use crate::program::{Program, three_nodes, with_clients};

async fn under_load(cluster: &Cluster, client: &str) -> Result<Program> {
    let program = Program::start(cluster, &format!("{client} Failover"), &[]).await?;
    program.prints("under load").await?;
    Ok(program)
}

#[test]
fn the_leader_is_killed() -> Result<()> {
    with_clients(module_path!(), "the_leader_is_killed", async {
        let cluster = three_nodes().await?;
        let (old, new) =
            tokio::try_join!(under_load(&cluster, "java4"), under_load(&cluster, "java5"))?;
        cluster.leader().await?.kill();
        tokio::try_join!(old.passes(), new.passes())?;
        Ok(())
    })
}

#[test]
fn the_leader_is_stopped() -> Result<()> {
    with_clients(module_path!(), "the_leader_is_stopped", async {
        let cluster = three_nodes().await?;
        let program = under_load(&cluster, "java4").await?;
        assert!(cluster.leader().await?.stop().await?.success());
        program.passes().await
    })
}

#[test]
fn the_cluster_grows_and_a_founder_is_drained() -> Result<()> {
    with_clients(module_path!(), "the_cluster_grows_and_a_founder_is_drained", async {
        let cluster =
            Cluster::builder(5).founders(3).shards(6).args(["--replicas", "3"]).start().await?;
        let program =
            Program::start_on(&cluster, &cluster.servers()[..2], "java5 Failover", &[]).await?;
        program.prints("under load").await?;
        for node in &cluster.nodes()[3..] {
            cluster.add(node).await?;
        }
        cluster.balanced(&[1, 2, 3, 4, 5]).await?;
        cluster.node(1).http().delete("/v1/cluster/nodes/3").await?.ok()?;
        cluster.balanced(&[1, 2, 4, 5]).await?;
        program.passes().await
    })
}
