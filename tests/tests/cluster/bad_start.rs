//! A node that is started wrongly says why, and damages nothing.

use std::{fs, net::TcpListener};

use anyhow::Result;
use holdfast_client::Client;
use holdfast_tests::{Cluster, Node, Port, Process};

use crate::support::{assert_all_store, assert_stores, client, send};

async fn assert_refuses(node: &Node, causes: &[&str]) -> Result<()> {
    let earlier = node.log().len();
    node.start()?;
    assert_eq!(node.exited().await?.code(), Some(1));
    let said = node.log().split_off(earlier);
    assert!(
        causes.iter().all(|cause| said.contains(cause)),
        "not all of {causes:?} are in: {said}"
    );
    Ok(())
}

#[tokio::test]
async fn a_port_in_use_is_named() -> Result<()> {
    let cluster = Cluster::builder(3).build()?;
    let node = cluster.node(1);
    for address in [node.spec().listen, node.spec().peer] {
        let _squatter = TcpListener::bind(address)?;
        assert_refuses(node, &[&address.to_string(), "in use"]).await?;
    }
    cluster.start_all().await
}

#[tokio::test]
async fn a_data_directory_in_use_is_left_to_its_owner() -> Result<()> {
    let owner = Cluster::start(1).await?;
    send(&client(&owner).await?, "t", &["kept"]).await?;
    let data_dir = owner.node(1).spec().data_dir;

    let second = Cluster::builder(1).build()?;
    second.node(1).reconfigure(|spec| spec.data_dir = data_dir.clone());
    assert_refuses(second.node(1), &[&data_dir.display().to_string(), "locked"]).await?;
    assert_all_store(&owner, "t", &["kept"]).await
}

#[tokio::test]
async fn another_nodes_data_directory_is_refused() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    send(&client(&cluster).await?, "t", &["kept"]).await?;
    cluster.kill_all();

    let (node, own) = (cluster.node(2), cluster.node(2).spec().data_dir);
    node.reconfigure(|spec| spec.data_dir = cluster.node(1).spec().data_dir);
    assert_refuses(node, &["node 1"]).await?;

    node.reconfigure(|spec| spec.data_dir = own);
    cluster.start_all().await?;
    assert_all_store(&cluster, "t", &["kept"]).await
}

#[tokio::test]
async fn a_path_that_holds_something_else_is_refused_and_left_alone() -> Result<()> {
    let cluster = Cluster::builder(1).build()?;
    let node = cluster.node(1);
    let folder = node.spec().data_dir;
    let file = folder.join("thesis.txt");
    fs::create_dir(&folder)?;
    fs::write(&file, "years of work")?;

    for path in [&folder, &file] {
        node.reconfigure(|spec| spec.data_dir = path.clone());
        assert_refuses(node, &[&path.display().to_string()]).await?;
        assert_eq!(
            (fs::read_dir(&folder)?.count(), fs::read_to_string(&file)?),
            (1, "years of work".to_owned())
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_node_of_another_cluster_is_kept_out() -> Result<()> {
    let (ours, theirs) = tokio::try_join!(Cluster::start(3), Cluster::start(3))?;
    send(&client(&ours).await?, "t", &["ours"]).await?;
    send(&client(&theirs).await?, "t", &["theirs", "which is", "longer"]).await?;
    theirs.kill_all();

    // Their node 3 takes the place of ours.
    let (node, own) = (ours.node(3), ours.node(3).spec().data_dir);
    node.kill();
    node.reconfigure(|spec| spec.data_dir = theirs.node(3).spec().data_dir);
    node.start()?;
    node.logs("another cluster").await?;
    let id = ours.node(1).status().await?["cluster_id"].as_str().unwrap_or_default().to_owned();
    let pinned = Client::builder(ours.servers()).cluster_id(id).connect().await?;
    send(&pinned, "t", &["still ours"]).await?;
    assert_eq!(node.http().get("/readyz").await?.status, 503);
    assert_stores(ours.node(1), "t", &["ours", "still ours"]).await?;

    node.kill();
    node.reconfigure(|spec| spec.data_dir = own);
    tokio::try_join!(ours.start_all(), theirs.start_all())?;
    assert_all_store(&ours, "t", &["ours", "still ours"]).await?;
    assert_all_store(&theirs, "t", &["theirs", "which is", "longer"]).await
}

#[tokio::test]
async fn a_peer_list_that_lacks_the_node_is_refused() -> Result<()> {
    let (folder, port) = (tempfile::tempdir()?, Port::reserve()?);
    let (address, log) = (port.address().to_string(), folder.path().join("log"));
    let mut command = holdfast_tests::holdfast()?;
    command.args(["serve", "--id", "4", "--listen", &address, "--peers", &format!("1={address}")]);
    command.current_dir(folder.path());
    assert!(!Process::spawn_logged(command, &log)?.exited().await?.success());
    let said = fs::read_to_string(log)?;
    assert!(said.contains("peers") && said.contains('4'), "{said}");
    Ok(())
}
