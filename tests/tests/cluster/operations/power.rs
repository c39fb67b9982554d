//! Whatever a power cut leaves beyond the last fsync, every node starts by itself with all that it confirmed.

use anyhow::Result;

use super::*;

type Tail = fn(&mut Vec<u8>);

const TAILS: [(&str, &str, Tail); 4] = [
    ("half a record, then zeros", ".log", |file| {
        file.extend_from_within(..20);
        file.extend([0; 4096]);
    }),
    ("garbage", ".log", |file| file.extend((0..5000_u32).map(|at| (at * at).to_le_bytes()[1]))),
    ("a hole with records behind it", ".log", |file| {
        let whole = file.len();
        file.resize(whole.next_multiple_of(32 << 10), 0);
        file.extend_from_within(..whole);
    }),
    ("half an edit of the manifest", "MANIFEST", |file| {
        file.extend_from_within(..20);
        file.extend([0; 4096]);
    }),
];

async fn survives_every_tail(size: u32) -> Result<()> {
    let cluster = cluster_of(size).start().await?;
    for (round, (case, file, tail)) in (1..).zip(TAILS) {
        send_numbers(&client(cluster.servers())?, 10, 1000).await?;
        cluster.kill_all();
        cluster.nodes().iter().try_for_each(|node| edit(&newest(node, file)?, tail))?;
        cluster.start_all().await.context(case)?;
        assert_numbers(cluster.nodes(), round * 10).await.context(case)?;
        for node in cluster.nodes() {
            let kept = node.spec().data_dir.join(format!("shard-0/torn-{round}"));
            assert!(files(&kept).iter().any(|(_, size)| *size > 4000), "{case}: nothing is kept");
            assert!(node.log().contains(&*kept.to_string_lossy()), "{case}: it is not logged");
            assert!(!has_set_aside(node), "{case}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_lone_node_survives_every_torn_tail() -> Result<()> {
    survives_every_tail(1).await
}

#[tokio::test]
async fn three_nodes_survive_every_torn_tail_at_once() -> Result<()> {
    survives_every_tail(3).await
}
