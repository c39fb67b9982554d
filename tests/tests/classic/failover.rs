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
