//! Shards: their founding, failovers and moves.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use holdfast_model::ShardId;
use holdfast_raft::{MembershipError, ProposeError, Role};
use tokio::time::{Instant, sleep};

use crate::fleet::{Fleet, seating};
use crate::rig::{Dawdler, deadline, eventually};

const THREE: &[u64] = &[1, 2, 3];

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_begins_at_its_own_index_and_a_late_founder_is_filled() {
    let mut fleet = Fleet::start(4).await;
    for shard in [0, 5] {
        // The first founder is late, and by then nobody is a founder.
        for replica in [2, 3] {
            fleet.hold(shard, replica, &seating(1, THREE, THREE)).await;
        }
        assert_eq!(fleet.at(shard, 2).propose(format!("in {shard}")).await, Ok(0));
        fleet.hold(shard, 1, &seating(2, THREE, &[])).await;
        let leader = fleet.leader(shard).await;
        fleet.assert_all_list(shard, &[format!("in {shard}")]).await;
        assert_eq!(ShardId::of_index(fleet.at(shard, 1).replica.applied()), ShardId(shard));
        let told = || (fleet.root(4).shard_leader(ShardId(shard)) == Some(leader)).then_some(());
        eventually("a node without a replica to know the leader", told).await;
    }
    assert_eq!(fleet.root(4).shard_leader(ShardId(1)), None);
    fleet.rig.assert_all_list(&[""; 0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_alone_runs_a_shard_across_restarts() {
    let mut fleet = Fleet::start(1).await;
    fleet.found(0..1, &[1]).await;
    fleet.write(0..1, 1, "kept").await;
    fleet.kill(1).await;
    fleet.run(1).await;
    // It has not been told that the founding is over.
    fleet.hold(0, 1, &seating(1, &[1], &[1])).await;
    fleet.write(0..1, 1, "new").await;
    fleet.assert_all_list(0, &["kept", "new"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shards_of_a_killed_node_elect_and_it_catches_up_without_a_write() {
    let mut fleet = Fleet::start(3).await;
    fleet.found(0..30, THREE).await;
    fleet.write(0..30, 2, "before").await;
    fleet.kill(1).await;
    fleet.write(0..30, 2, "after").await;

    fleet.run(1).await;
    for shard in 0..30 {
        fleet.hold(shard, 1, &seating(1, THREE, &[])).await;
    }
    for shard in 0..30 {
        fleet.leader(shard).await;
        fleet.assert_all_list(shard, &["before", "after"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shards_of_a_frozen_node_elect_and_it_reads_nothing_stale_when_it_wakes() {
    let mut fleet = Fleet::start(3).await;
    fleet.found(0..30, THREE).await;
    let frozen = fleet.freeze(1);
    fleet.write(0..30, 2, "meanwhile").await;
    assert!(!fleet.root(2).is_alive(1));
    assert!(fleet.root(2).silence_of(1) >= fleet.root(2).heartbeat() * 5);
    let writes: Vec<_> = (0..30).map(|shard| fleet.at(shard, 1).propose("woken")).collect();
    drop(frozen);
    for shard in 0..30 {
        assert_eq!(fleet.at(shard, 1).list().await[0], "meanwhile");
    }
    assert_eq!(join_all(writes).await, [Ok(1); 30]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_stops_hands_over_every_shard() {
    let mut fleet = Fleet::start(3).await;
    fleet.found(0..10, THREE).await;
    fleet.root(1).hand_over().await;
    for shard in 0..10 {
        assert_ne!(fleet.leader(shard).await, 1);
        let back = fleet.at(shard, 2).replica.transfer_leader(Some(1)).await;
        assert!(matches!(back, Err(MembershipError::Refused(_))), "{back:?}");
    }
    fleet.write(0..10, 1, "still forwarded").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn proposals_run_once_and_in_order_through_a_shards_failovers() {
    let (mut fleet, mut want) = (Fleet::start(3).await, Vec::new());
    fleet.found(0..1, THREE).await;
    for round in 0..4 {
        let leader = fleet.leader(0).await;
        let (origin, mut replies) = (leader % 3 + 1, Vec::new());
        for n in 0..300 {
            want.push(format!("{round}/{n}"));
            replies.push(fleet.at(0, origin).propose(format!("{round}/{n}")));
            match n {
                150 if round % 2 == 0 => fleet.release(0, leader).await,
                150 => fleet.at(0, origin).replica.transfer_leader(Some(origin)).await.unwrap(),
                _ => tokio::task::yield_now().await,
            }
        }
        let positions: Vec<_> = (round * 300..).take(300).map(Ok).collect();
        assert_eq!(join_all(replies).await, positions);
        if round % 2 == 0 {
            fleet.hold(0, leader.into(), &seating(1, THREE, &[])).await;
        }
    }
    fleet.assert_all_list(0, &want).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_moves_away_from_all_its_nodes_and_no_write_fails() {
    let mut fleet = Fleet::start(6).await;
    fleet.found(0..1, THREE).await;
    let mut want = Vec::new();
    for (version, leaver, voters) in [(2, 3, [1, 2, 4]), (3, 1, [2, 4, 5]), (4, 2, [4, 5, 6])] {
        let next = seating(version, &voters, &[]);
        fleet.hold(0, voters[2], &next).await;
        fleet.reseat(0, &next);
        // The last of these are under way while it loses its vote.
        while *fleet.at(0, leaver).replica.serving().borrow() {
            want.push(want.len().to_string());
            fleet.write(0..1, leaver, &want[want.len() - 1]).await;
        }
        assert_ne!(fleet.settled(0, version).await, leaver);
        fleet.delete(0, leaver).await;
        fleet.leader(0).await;
    }
    fleet.assert_all_list(0, &want).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_added_again_has_no_vote_in_its_former_name() {
    let mut fleet = Fleet::start(3).await;
    fleet.found(0..1, THREE).await;
    fleet.release(0, 2).await;
    fleet.write(0..1, 1, "only on 1 and 3").await;
    fleet.release(0, 1).await;
    fleet.delete(0, 3).await;

    // With the empty replica's vote, node 2 would lead and the write be lost.
    let again = seating(2, &[1, 2, 13], &[]);
    fleet.hold(0, 13, &again).await;
    fleet.hold(0, 2, &again).await;
    let patience = Instant::now() + fleet.root(2).heartbeat() * 30;
    assert!(fleet.at(0, 2).replica.barrier(patience).await.is_err());

    fleet.hold(0, 1, &again).await;
    fleet.settled(0, 2).await;
    fleet.release(0, 1).await;
    fleet.assert_all_list(0, &["only on 1 and 3"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_with_a_stale_seating_undoes_nothing() {
    let mut fleet = Fleet::start(4).await;
    fleet.found(0..1, THREE).await;
    let moved = seating(2, &[1, 2, 4], &[]);
    fleet.hold(0, 4, &moved).await;
    fleet.at(0, 1).replica.reseat(moved.clone());
    fleet.settled(0, 2).await;

    // Node 2 still knows the first seating, and the replica that it wants back is running.
    fleet.at(0, 2).replica.transfer_leader(Some(2)).await.unwrap();
    fleet.write(0..1, 2, "after the move").await;
    let applied = fleet.at(0, 2).replica.applied();
    sleep(fleet.root(2).heartbeat() * 10).await;
    assert_eq!(fleet.at(0, 2).replica.settled(), None);
    assert!(fleet.at(0, 3).replica.applied() < applied, "the former replica was added again");

    fleet.reseat(0, &moved);
    fleet.reseat(0, &seating(1, THREE, &[]));
    fleet.settled(0, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_without_a_majority_harms_no_other_and_neither_does_the_root() {
    let mut fleet = Fleet::start(5).await;
    fleet.found(0..1, &[1, 4, 5]).await;
    fleet.found(1..2, THREE).await;
    fleet.write(0..2, 1, "before").await;
    for node in [3, 4, 5] {
        fleet.kill(node).await;
    }
    for lost in [&fleet.at(0, 1).replica, fleet.root(1)] {
        lost.serving().wait_for(|serving| !serving).await.unwrap();
    }
    assert_eq!(fleet.at(0, 1).propose_briefly("refused").await, Err(ProposeError::Unavailable));
    assert_eq!(fleet.root(2).shard_leader(ShardId(0)), None);

    // The healthy one even comes through a restart.
    fleet.kill(2).await;
    fleet.run(2).await;
    fleet.hold(1, 2, &seating(1, THREE, &[])).await;
    fleet.write(1..2, 2, "after").await;
    fleet.assert_all_list(1, &["before", "after"]).await;

    fleet.run(4).await;
    fleet.hold(0, 4, &seating(1, &[1, 4, 5], &[])).await;
    fleet.assert_all_list(0, &["before"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_copy_of_a_store_is_found_out_by_a_node_that_holds_none_of_its_shards() {
    let mut fleet = Fleet::start(4).await;
    fleet.found(0..1, THREE).await;
    fleet.release(0, 2).await;
    fleet.write(0..1, 3, "in the copy").await;
    // Within one run, and while the root writes nothing: only the journal's sequence can tell.
    let frozen = fleet.freeze(3);
    let copy = fleet.rig.copy_of(3);
    drop(frozen);
    fleet.write(0..1, 3, "only on 1 and 3").await;
    let written = Instant::now() + fleet.root(4).heartbeat() * 4;
    let pulsed = || (Instant::now() - fleet.root(4).silence_of(3) > written).then_some(());
    eventually("a later pulse", pulsed).await;
    fleet.kill(1).await;
    fleet.kill(3).await;

    fleet.rig.put_back(3, copy);
    fleet.run(3).await;
    for replica in [2, 3] {
        fleet.hold(0, replica, &seating(1, THREE, &[])).await;
    }
    let is_why = |problem: &String| problem.contains("it had synced its store up to");
    eventually("it to withdraw", || fleet.root(3).status().problems.into_iter().find(is_why)).await;
    let patience = Instant::now() + fleet.root(2).heartbeat() * 30;
    assert!(fleet.at(0, 2).replica.barrier(patience).await.is_err());

    fleet.run(1).await;
    fleet.hold(0, 1, &seating(1, THREE, &[])).await;
    assert_eq!(fleet.at(0, 2).list().await, ["in the copy", "only on 1 and 3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_shards_send_nothing_and_stay_in_contact() {
    let bytes = Arc::default();
    let mut fleet = Fleet::metered(3, &bytes).await;
    let heartbeat = fleet.root(1).heartbeat();
    let bytes_a_beat = async || {
        let (began, before) = (Instant::now(), bytes.load(Relaxed));
        sleep(heartbeat * 20).await;
        (bytes.load(Relaxed) - before) as f64 / began.elapsed().div_duration_f64(heartbeat)
    };
    let root_alone = bytes_a_beat().await;
    fleet.found(0..40, THREE).await;
    fleet.write(0..40, 2, "once").await;
    // A heartbeat for each shard, or only its row in each pulse, would be several times as much.
    let give_up = deadline();
    while bytes_a_beat().await > root_alone * 1.5 {
        assert!(Instant::now() < give_up, "the shards never fell quiet");
    }
    sleep(heartbeat * 20).await;
    for shard in 0..40 {
        assert!(fleet.at(shard, 2).replica.contact_age().unwrap() < heartbeat * 20);
    }
    fleet.write(0..40, 3, "long after any lease").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_root_has_a_limit_of_voters_and_its_learners_are_healthy() {
    let mut fleet = Fleet::start(3).await;
    let address = fleet.rig.new_address(4);
    fleet.run(4).await;
    (1..=4).for_each(|node| fleet.root(node).limit_voters(3));
    fleet.root(1).add_node(4, address).await.unwrap();
    let learners = async |want: &[u32]| {
        let healthy = |node| {
            let status = fleet.root(node).status();
            let learners = status.nodes.iter().filter(|it| it.role == Role::Learner);
            status.problems.is_empty() && learners.map(|it| it.id).eq(want.iter().copied())
        };
        eventually("the learners", || (1..=4).all(healthy).then_some(())).await;
    };
    learners(&[4]).await;

    let leader = fleet.root(4).leader().unwrap();
    let others = (1..=4).filter(|node| *node != leader).collect();
    fleet.root(4).set_voters(others).await.unwrap();
    learners(&[leader]).await;
    fleet.rig.nodes[&leader].propose("through a learner").await.unwrap();
    let stranger = fleet.root(4).set_voters([1, 9].into()).await;
    assert!(matches!(stranger, Err(MembershipError::Refused(_))), "{stranger:?}");

    (1..=4).for_each(|node| fleet.root(node).limit_voters(5));
    learners(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_serves_and_falls_behind_is_a_straggler_until_it_has_caught_up() {
    let (mut fleet, founding) = (Fleet::start(3).await, seating(1, THREE, THREE));
    let (leave, given) = std::sync::mpsc::channel();
    fleet.hold(0, 1, &founding).await;
    fleet.hold(0, 2, &founding).await;
    fleet.hold_with(0, 3, &founding, Dawdler(given)).await;
    fleet.leader(0).await;
    fleet.write(0..1, 1, "slow").await;
    let finds = |want| (fleet.at(0, 1).replica.has_straggler() == Some(want)).then_some(());
    eventually("a straggler", || finds(true)).await;
    drop(leave);
    eventually("no straggler", || finds(false)).await;
}
