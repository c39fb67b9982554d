//! Keeps one group up with its source.

use anyhow::{Context, Result, bail};
use holdfast_client::proto::{
    FollowGroupRequest, GroupCopy, Progress,
    copy_request::{To, ToLeases},
};

use crate::{
    source::{Source, group_obstacle, holdfast::fetch_some},
    writes::Writer,
};

/// Returns whether the group now stands as `copy` says, as far as its topics have been copied.
pub(crate) async fn follow(
    source: &Source,
    writer: &Writer,
    copy: &GroupCopy,
    only_enters: bool,
) -> Result<bool> {
    let name = copy.settings.as_ref().map_or("", |it| &it.name);
    if let Some(obstacle) = group_obstacle(name) {
        bail!("{obstacle}");
    }
    let request =
        FollowGroupRequest { source: writer.source.clone(), copy: Some(copy.clone()), only_enters };
    let missing = writer.client.follow_group(request.clone()).await?.missing;
    if missing.is_empty() {
        return Ok(!only_enters);
    }
    for progress in missing {
        bring(source, writer, name, progress).await?;
    }
    Ok(writer.client.follow_group(request).await?.missing.is_empty())
}

/// Copies the messages of leases that have outlived their place in a queue.
async fn bring(
    source: &Source,
    writer: &Writer,
    group: &str,
    Progress { topic, leases, .. }: Progress,
) -> Result<()> {
    let (source, mut left) =
        (source.as_holdfast().context("only Holdfast lists leases")?, &leases[..]);
    while !left.is_empty() {
        let fetched = fetch_some(source, &topic, &mut left, |lease| lease.key).await?;
        let (mut leases, mut messages): (Vec<_>, Vec<_>) =
            fetched.into_iter().map(|(lease, it)| (*lease, it)).unzip();
        while !messages.is_empty() {
            let some = ..writer.fitting(&messages);
            let to =
                To::Leases(ToLeases { group: group.into(), leases: leases.drain(some).collect() });
            writer.copy(&topic, to, messages.drain(some).collect()).await?;
        }
    }
    Ok(())
}
