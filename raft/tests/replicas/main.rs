//! Whole clusters of replicas, through the crate's public interface.

mod calls;
mod fleet;
mod rig;
mod shards;

use futures::future::join_all;
use holdfast_raft::{
    BackupError, BackupReader, MembershipError, NEWEST_FORMAT, ProposeError, offline,
};
use rig::{Rig, eventually};
use tokio::runtime::{Builder, Runtime};

#[test]
fn replicas_on_their_own_runtime_go_on_while_their_callers_is_stuck() {
    let own = Runtime::new().unwrap();
    // Its tasks run only during `block_on`.
    let callers = Builder::new_current_thread().enable_all().build().unwrap();
    let mut rig = Rig::lay_out(3);
    for id in 1..=3 {
        let starting = rig.run_with(id, |config| config.runtime = Some(own.handle().clone()));
        callers.block_on(starting).unwrap();
    }
    own.block_on(async {
        let follower = rig.follower().await;
        assert_eq!(rig.nodes[&follower].propose("meanwhile").await, Ok(0));
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn proposals_run_once_and_in_order_through_failovers() {
    let mut rig = Rig::start(3).await;
    let mut want = Vec::new();
    for round in 0..4 {
        let (leader, origin) = (rig.settled().await, rig.follower().await);
        let mut replies = Vec::new();
        for n in 0..300 {
            want.push(format!("{round}/{n}"));
            replies.push(rig.nodes[&origin].propose(format!("{round}/{n}")));
            match n {
                150 if round % 2 == 0 => rig.stop(leader).await,
                150 => rig.nodes[&leader].replica.transfer_leader(Some(origin)).await.unwrap(),
                _ => tokio::task::yield_now().await,
            }
        }
        let positions: Vec<_> = (round * 300..).take(300).map(Ok).collect();
        assert_eq!(join_all(replies).await, positions);
        if round % 2 == 0 {
            rig.run(leader).await;
        }
    }
    rig.assert_all_list(&want).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minority_sends_nothing_and_a_full_restart_loses_nothing() {
    let mut rig = Rig::start(3).await;
    rig.nodes[&1].propose("kept").await.unwrap();
    rig.nodes[&rig.follower().await].propose(vec![0; 17 << 20]).await.unwrap();
    rig.stop(2).await;
    rig.stop(3).await;
    rig.nodes[&1].replica.serving().wait_for(|serving| !serving).await.unwrap();
    assert_eq!(rig.nodes[&1].propose_briefly("refused").await, Err(ProposeError::Unavailable));

    rig.stop(1).await;
    rig.run_all().await;
    rig.assert_all_list(&["kept"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_behind_the_purge_is_refilled_by_snapshot() {
    let mut rig = Rig::start(3).await;
    rig.nodes[&3].propose("before").await.unwrap();
    rig.stop(3).await;
    rig.nodes[&1].propose("meanwhile").await.unwrap();
    for _ in 0..40 {
        rig.nodes[&1].propose(vec![0; 200 << 10]).await.unwrap();
    }
    eventually("a purge", || {
        rig.nodes.values().all(|node| node.metric("raft_purged_index") > 20).then_some(())
    })
    .await;

    rig.run(3).await;
    rig.nodes[&3].replica.barrier(rig::deadline()).await.unwrap();
    rig.nodes[&3].propose("after").await.unwrap();
    assert_eq!(rig.nodes[&3].metric("raft_snapshots_installed_total"), 1);

    rig.wipe(1).await;
    rig.run(1).await;
    let healthy =
        || Some(rig.nodes[&1].replica.status()).filter(|status| status.problems.is_empty());
    let status = eventually("health", healthy).await;
    let votes =
        status.nodes.iter().filter(|node| node.role != holdfast_raft::Role::Learner).count();
    assert_eq!(votes, 3, "healthy before the wiped node had its vote back");
    rig.settled().await;
    rig.stop(3).await;
    rig.run(3).await;
    rig.assert_all_list(&["before", "meanwhile", "after"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn wiped_nodes_are_no_quorum_until_the_survivor_refounds() {
    let mut rig = Rig::start(3).await;
    rig.nodes[&3].propose("kept").await.unwrap();
    rig.wipe(1).await;
    rig.wipe(2).await;
    // While it takes itself for the leader, the survivor would start to refill them.
    eventually("no leader", || rig.nodes[&3].replica.status().leader.is_none().then_some(())).await;
    rig.run(1).await;
    rig.run(2).await;
    let waits = |id| {
        rig.nodes[&id].replica.status().problems.iter().any(|problem| problem.contains("is empty"))
    };
    eventually("both to say why they wait", || (waits(1) && waits(2)).then_some(())).await;
    assert_eq!(rig.nodes[&1].propose_briefly("refused").await, Err(ProposeError::Unavailable));

    rig.stop(3).await;
    offline::refound(&rig.store(3).await, &rig.peers(), |_| rig::Lister).unwrap();
    rig.run(3).await;
    rig.settled().await;
    rig.assert_all_list(&["kept"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_whose_recovery_broke_off_does_not_start() {
    let mut rig = Rig::start(1).await;
    rig.nodes[&1].propose("kept").await.unwrap();
    rig.stop(1).await;
    let empty = rig.store(2).await.open_shard(holdfast_model::ShardId(1), 7).unwrap();
    offline::take_over(&rig.store(1).await, &empty).unwrap_err();
    assert!(rig.run_with(1, |_| {}).await.unwrap_err().contains("was interrupted"));
    offline::refound(&rig.store(1).await, &rig.peers(), |_| rig::Lister).unwrap();
    rig.run_all().await;
    rig.assert_all_list(&["kept"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bug_that_every_replica_hits_halts_them_and_costs_no_store() {
    let mut rig = Rig::start(3).await;
    rig.nodes[&1].propose("kept").await.unwrap();
    let leader = rig.settled().await;
    assert!(rig.nodes[&leader].propose("poison").await.is_err());
    assert!(rig.nodes[&leader].replica.failed().await.contains("does not decode"));
    for id in 1..=3 {
        rig.stop(id).await;
        // A damaged store would not open.
        offline::verify(&rig.store(id).await).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_starts_a_new_cluster_and_any_damage_to_it_is_noticed() {
    let mut old = Rig::start(1).await;
    old.nodes[&1].propose("kept").await.unwrap();
    let mut backup = old.nodes[&1].replica.backup(rig::deadline()).await.unwrap();
    assert_eq!(old.nodes[&1].replica.backup(rig::deadline()).await.err(), Some(BackupError::Busy));
    old.nodes[&1].propose("too late").await.unwrap();
    let mut file = Vec::new();
    while let Some(bytes) = backup.next_bytes().await.unwrap() {
        file.extend(bytes);
    }
    old.stop(1).await;

    let verify = |file: &[u8]| BackupReader::new(file)?.verify();
    for position in 0..file.len() {
        assert!(verify(&file[..position]).is_err(), "cut at {position}");
        let mut flipped = file.clone();
        flipped[position] ^= 4;
        assert!(verify(&flipped).is_err(), "flipped at {position}");
    }

    let mut new = Rig::lay_out(3);
    let store = new.store(2).await;
    offline::restore(&store, BackupReader::new(&file[..]).unwrap(), &new.peers(), |_| rig::Lister)
        .unwrap();
    offline::verify(&store).unwrap();
    drop(store);
    new.run_all().await;
    new.nodes[&1].propose("new").await.unwrap();
    new.assert_all_list(&["kept", "new"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_grows_moves_and_shrinks() {
    let mut rig = Rig::start(1).await;
    rig.nodes[&1].propose("kept").await.unwrap();
    for id in [2, 3] {
        let address = rig.new_address(id);
        rig.run(id).await;
        rig.nodes[&(id - 1)].replica.add_node(id, address).await.unwrap();
        rig.settled().await;
    }

    rig.stop(3).await;
    let refused = rig.nodes[&1].replica.remove_node(2).await;
    assert!(
        matches!(&refused, Err(MembershipError::Refused(why)) if why.contains("quorum")),
        "{refused:?}"
    );
    let moved = rig.new_address(3);
    rig.run(3).await;
    let leader = rig.settled().await;
    eventually("the new address", || {
        (rig.nodes[&1].replica.status().nodes[2].peer_address == moved).then_some(())
    })
    .await;

    rig.nodes[&leader].replica.remove_node(leader).await.unwrap();
    rig.stop(leader).await;
    rig.assert_all_list(&["kept"]).await;
    assert!(rig.nodes.values().all(|node| node.replica.status().nodes.len() == 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_founder_that_knows_no_peers_does_not_start_over() {
    let mut rig = Rig::start(3).await;
    rig.wipe(1).await;
    rig.settled().await;
    let alone = |config: &mut holdfast_raft::Config| {
        config.peers.retain(|node, _| *node == 1);
        // It listens for eight of these, which is ample on a busy machine too.
        config.heartbeat *= 10;
    };
    rig.run_with(1, alone).await.unwrap();
    let says_why =
        || rig.nodes[&1].replica.status().problems.into_iter().find(|it| it.contains("--peers"));
    eventually("it to ask for its peers", says_why).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_format_waits_for_every_member_and_then_shuts_older_ones_out() {
    let mut rig = Rig::start(3).await;
    for id in 1..=3 {
        rig.nodes[&id].propose("under the old format").await.unwrap();
        assert_eq!(rig.nodes[&id].metric("cluster_format"), u64::from(NEWEST_FORMAT));
        rig.stop(id).await;
        rig.run_with(id, |config| config.newest_format += 1).await.unwrap();
        rig.settled().await;
    }
    let next = u64::from(NEWEST_FORMAT) + 1;
    eventually("the next format", || {
        rig.nodes.values().all(|node| node.metric("cluster_format") == next).then_some(())
    })
    .await;

    rig.stop(3).await;
    assert!(rig.run_with(3, |_| {}).await.unwrap_err().contains("upgrade this node"));
    rig.wipe(2).await;
    rig.run(2).await;
    assert!(rig.nodes[&2].replica.failed().await.contains("upgrade this node"));
}

async fn with_slow_handshakes() -> Rig {
    let mut rig = Rig::lay_out(3);
    let (direct, mut relayed) = (rig.peers(), rig.peers());
    for address in relayed.values_mut() {
        *address =
            rig::slow_to_connect(address.clone(), std::time::Duration::from_millis(400)).await;
    }
    for (id, address) in direct {
        let peers = (relayed.clone(), Some(address));
        rig.run_with(id, |config| (config.peers, config.peer_listen) = peers).await.unwrap();
    }
    rig
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_is_elected_although_a_handshake_outlasts_the_election_timeout() {
    let rig = with_slow_handshakes().await;
    eventually("an election", || rig.nodes.values().find(|node| node.replica.is_leader())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_barrier_that_outlasts_a_heartbeat_passes() {
    let rig = with_slow_handshakes().await;
    for node in rig.nodes.values() {
        node.replica.barrier(rig::deadline()).await.unwrap();
    }
}
