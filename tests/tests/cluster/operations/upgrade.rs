//! A directory of release 0.1 stays one until a node runs on it.

use anyhow::Result;

use super::*;

#[tokio::test]
async fn commands_that_change_nothing_leave_the_way_back_open() -> Result<()> {
    let cluster = cluster_of(1).build()?;
    let (node, dir) = (cluster.node(1), data_dir(cluster.node(1)));
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("../broker/testdata/format-1");
    copy_files(&released, &node.spec().data_dir)?;
    // Release 0.1 goes by these two, and takes a mark beyond its own count for damage.
    let marks = |dir: &Path| {
        ["identity", "synced"].map(|name| fs::read(dir.join("shard-0").join(name)).ok())
    };

    assert!(cli(&cluster, &["inspect", &dir]).await?.contains("directory 1"));
    assert!(cli(&cluster, &["salvage", "--data-dir", &dir]).await?.contains("nothing was changed"));
    assert_refused(&cluster, &["recover", "--data-dir", &dir], "--force").await;
    let listen = node.address().to_string();
    let pinned =
        ["serve", "--data-dir", &dir, "--listen", &listen, "--cluster-id", "0000000000000001"];
    assert_refused(&cluster, &pinned, "belongs to cluster").await;
    assert_eq!(marks(&node.spec().data_dir), marks(&released));

    node.start()?;
    node.logs("upgraded the data directory").await?;
    node.kill();
    assert!(cli(&cluster, &["inspect", &dir]).await?.contains("directory 2"));
    Ok(())
}
