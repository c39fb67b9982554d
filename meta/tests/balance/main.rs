//! The balancer, against a model of a cluster.

mod world;

use std::collections::{BTreeMap, BTreeSet};

use holdfast_meta::{
    Liveness, Standing, Willingness, evacuate, expects_leaders, moves, problems, root_heir,
    warnings,
};
use holdfast_model::ShardId;
use rand::{RngExt, seq::IteratorRandom};
use world::{LARGE, World};

fn assert_even(world: &World) {
    assert!(world.gap(World::replicas, |_| true) <= 1, "{:#?}", world.picture);
    assert!(world.gap(World::leads, |_| true) <= 1, "{:#?}", world.picture);
}

#[test]
fn shards_are_founded_evenly_and_nothing_moves_afterwards() {
    for nodes in 1..=13 {
        for (shards, replicas) in
            [(1, None), (12, None), (12, Some(3)), (50, Some(2)), (7, Some(9))]
        {
            let mut world = World::new(0, nodes, 1, shards, replicas);
            assert_even(&world);
            let default = if nodes < 5 { 3 } else { 5 };
            let copies = replicas.map_or(default, u32::from).min(nodes) as usize;
            assert!(world.picture.shards.values().all(|shard| shard.row.seats.len() == copies));
            world.settle();
            assert_eq!(world.copied, 0);
        }
    }
}

#[test]
fn no_shard_is_founded_on_nodes_that_still_copy_the_topics_of_the_root() {
    let mut world = World::new(0, 3, 1, 0, Some(3));
    world.grow(3);
    for id in 4..=6 {
        (world.node(id).votes, world.node(id).willingness) = (false, Willingness::Warming);
    }
    (world.picture.plan.shards, world.picture.plan.has_own_topics) = (7, true);
    let rows = holdfast_meta::found(&world.picture, || 1);
    let seats = Vec::from_iter(rows.iter().flat_map(|(_, row)| &row.seats).map(|it| it.node));
    assert_eq!((seats.len(), seats.iter().max()), (18, Some(&3)));
}

fn grown_from_three_to_six(zones: u32) -> World {
    let mut world = World::new(0, 3, zones, 12, Some(3));
    world.settle();
    world.grow(3);
    world.settle();
    world
}

#[test]
fn new_nodes_fill_with_no_more_copying_than_that_takes() {
    for zones in [1, 3] {
        let world = grown_from_three_to_six(zones);
        assert_even(&world);
        assert_eq!(world.copied, 18);
    }
}

#[test]
fn a_run_of_shards_that_a_topic_is_spread_over_is_shared_by_old_and_new_nodes() {
    for zones in [1, 3] {
        let world = grown_from_three_to_six(zones);
        for first in 0..=6 {
            let run = world.picture.shards.values().skip(first).take(6);
            let nodes = Vec::from_iter(run.flat_map(|it| &it.row.seats).map(|seat| seat.node));
            let shares = [1, 2, 3, 4, 5, 6].map(|id| nodes.iter().filter(|it| **it == id).count());
            assert!(shares.iter().all(|it| (2..=4).contains(it)), "from {first}: {shares:?}");
        }
    }
}

#[test]
fn a_shard_with_a_replica_that_cannot_catch_up_is_not_moved_for_balance() {
    let mut world = World::new(0, 3, 1, 12, Some(3));
    world.settle();
    world.node(1).behind = (0..12).map(ShardId).collect();
    world.grow(3);
    world.settle();
    assert_eq!(world.copied, 0);
}

#[test]
fn a_node_copies_one_large_shard_at_a_time() {
    let mut world = World::new(0, 3, 1, 24, Some(3));
    world.settle();
    world.picture.shards.values_mut().for_each(|shard| shard.bytes = LARGE);
    world.grow(5);
    for _ in 0..3 {
        world.round(0.0);
    }
    let moving = world.picture.shards.values().filter(|shard| shard.row.is_moving());
    let busy: Vec<u32> =
        moving.flat_map(|it| it.row.nodes(Standing::Joining).chain(it.leader)).collect();
    assert_eq!((busy.len(), BTreeSet::from_iter(&busy).len()), (6, 6), "{busy:?}");
}

#[test]
fn among_equal_choices_bytes_are_evened_out() {
    let mut world = World::new(0, 1, 1, 8, Some(1));
    world.settle();
    for (id, shard) in &mut world.picture.shards {
        shard.bytes = if id.0 < 4 { LARGE } else { LARGE / 10 };
    }
    world.grow(1);
    world.settle();
    let large = world.picture.shards.values().filter(|shard| shard.bytes == LARGE);
    assert_eq!(large.filter(|shard| shard.row.seats[0].node == 2).count(), 2);
}

#[test]
fn a_silent_node_keeps_its_seats_until_it_is_lost_and_a_spare_exists() {
    let mut world = World::new(0, 3, 1, 12, None);
    world.node(3).liveness = Liveness::Lost;
    world.settle();
    assert_eq!(world.replicas(3), 12);

    world.node(3).liveness = Liveness::Down;
    world.grow(1);
    world.settle();
    assert_eq!(world.replicas(3), 12);

    world.node(3).liveness = Liveness::Lost;
    world.settle();
    assert_eq!((world.replicas(3), world.replicas(4)), (0, 12));
}

#[test]
fn a_new_disk_is_refilled_at_once() {
    let mut world = World::new(0, 3, 1, 12, None);
    world.settle();
    world.node(2).disk = 7;
    world.settle();
    let mut seats = world.picture.shards.values().flat_map(|shard| &shard.row.seats);
    assert!(seats.all(|seat| world.picture.is_up(seat)));
    assert_eq!((world.replicas(2), world.copied), (12, 12));
}

#[test]
fn a_move_to_a_node_that_dies_is_undone() {
    let mut world = World::new(0, 3, 1, 12, None);
    world.settle();
    world.grow(1);
    world.round(0.0);
    world.node(4).liveness = Liveness::Silent;
    assert_eq!((world.replicas(4), moves(&world.picture, || 0)), (4, Vec::new()));
    world.node(4).liveness = Liveness::Down;
    world.settle();
    assert_eq!([1, 2, 3, 4].map(|node| world.replicas(node)), [12, 12, 12, 0]);
    assert_eq!(world.copied, 4);
}

#[test]
fn a_move_that_is_called_off_does_not_wait_for_the_lost_node_that_it_was_to_replace() {
    let mut world = World::new(0, 3, 1, 1, Some(3));
    world.settle();
    world.grow(1);
    world.node(1).liveness = Liveness::Lost;
    world.round(0.0);
    world.node(4).is_full = true;
    (0..3).for_each(|_| _ = world.round(0.0));
    let row = &world.picture.shards[&ShardId(0)].row;
    assert_eq!(BTreeSet::from_iter(row.staying().map(|seat| seat.node)), [2, 3].into());
    world.node(4).is_full = false;
    world.settle();
    assert_eq!([1, 2, 3, 4].map(|node| world.replicas(node)), [0, 1, 1, 1]);
}

#[test]
fn a_resting_node_leads_nothing_and_a_warming_one_gets_nothing() {
    let mut world = World::new(0, 3, 1, 12, None);
    world.node(1).willingness = Willingness::Resting;
    world.node(2).willingness = Willingness::Warming;
    let heirs = |to| BTreeSet::from_iter(evacuate(&world.picture, 1, to).iter().map(|it| it.to));
    assert_eq!((heirs(None), heirs(Some(2))), ([3].into(), [2].into()));
    world.settle();
    assert_eq!([1, 2, 3].map(|node| world.leads(node)), [0, 4, 8]);
}

#[test]
fn the_root_is_not_handed_to_a_resting_node_unless_it_is_named() {
    let mut world = World::new(0, 3, 1, 1, None);
    world.settle();
    assert_eq!(root_heir(&world.picture, 2, None), None);
    world.node(1).willingness = Willingness::Resting;
    assert_eq!([None, Some(1)].map(|to| root_heir(&world.picture, 2, to)), [Some(3), Some(1)]);
}

#[test]
fn the_root_has_five_voters_over_all_zones_and_replaces_a_lost_one() {
    let mut world = World::new(0, 9, 1, 1, None);
    world.settle();
    assert_eq!(world.voters().len(), 5);
    let spares: Vec<u32> = (1..=9).filter(|id| !world.voters().contains(id)).collect();
    spares.iter().for_each(|id| world.node(*id).zone = (id % 2 + 1).to_string());
    world.settle();
    let mut zones = BTreeMap::<_, usize>::new();
    world
        .voters()
        .iter()
        .for_each(|id| *zones.entry(world.node(*id).zone.clone()).or_default() += 1);
    assert_eq!((zones.len(), zones.values().max()), (3, Some(&2)));

    let last = world.voters().pop_last().unwrap();
    for (liveness, votes) in [(Liveness::Down, true), (Liveness::Lost, false)] {
        world.node(last).liveness = liveness;
        world.settle();
        assert_eq!((world.voters().len(), world.voters().contains(&last)), (5, votes));
    }
}

#[test]
fn the_largest_cluster_is_balanced_in_a_few_rounds() {
    let mut world = World::new(0, 50, 5, 512, Some(3));
    world.grow(50);
    // The founders give up their votes in the root one in each round.
    assert!((0..50).any(|_| !world.round(1.0)));
    assert_even(&world);
}

#[test]
fn a_move_is_healthy_and_a_copy_that_lags_or_is_lost_is_not() {
    let mut world = World::new(0, 3, 1, 12, None);
    world.settle();
    world.grow(1);
    world.round(0.0);
    world.node(4).behind = (0..12).map(ShardId).collect();
    assert_eq!(problems(&world.picture), [""; 0]);

    world.node(4).behind.clear();
    world.settle();
    let held = world.picture.shards.iter().find(|(_, it)| it.row.seat_of(4, 0).is_some());
    let shard = *held.unwrap().0;
    world.node(4).behind = vec![shard];
    assert_eq!(problems(&world.picture), [format!("node 4 is catching up on shard {shard}")]);

    let mut world = World::new(0, 3, 1, 12, None);
    world.node(2).disk = 7;
    let lost =
        "not all 3 copies of shards 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 2 more have been made yet";
    assert_eq!(problems(&world.picture), [lost]);
}

#[test]
fn a_leader_is_expected_only_where_one_can_be_elected() {
    let mut world = World::new(0, 3, 1, 1, None);
    world.settle();
    assert!(!expects_leaders(&world.picture));
    world.picture.shards.values_mut().for_each(|shard| shard.leader = None);
    for (down, expected) in [(1, true), (2, false)] {
        world.node(down).liveness = Liveness::Silent;
        assert_eq!(expects_leaders(&world.picture), expected);
    }
    world.picture.plan.shards += 1;
    assert!(expects_leaders(&world.picture));
}

#[test]
fn too_few_nodes_or_zones_are_warned_of() {
    for (nodes, zones, replicas, want) in [
        (3, 1, 3, &[][..]),
        (6, 3, 3, &[]),
        (3, 2, 3, &["the metadata group and shard 0 would have no majority without zone 1"]),
        (4, 3, 3, &["the metadata group would have no majority without zone 1"]),
        (2, 1, 3, &["3 copies of each shard were asked for, and there are nodes for 2"]),
    ] {
        assert_eq!(warnings(&World::new(0, nodes, zones, 1, Some(replicas)).picture), want);
    }
}

fn disturb(world: &mut World) {
    let id = *world.picture.nodes.keys().choose(&mut world.random).unwrap();
    let staying = world.picture.nodes.values().filter(|node| !node.is_draining).count();
    match world.random.random_range(0..10) {
        0 => world.grow(1),
        1 => world.node(id).liveness = Liveness::Down,
        2 => world.node(id).liveness = Liveness::Lost,
        3 => world.node(id).liveness = Liveness::Up,
        4 => world.node(id).is_full ^= true,
        5 => world.node(id).disk += 1,
        6 if staying > 1 => world.node(id).is_draining = true,
        7 => world.picture.plan.shards += 3,
        8 => {
            world.picture.plan.replicas =
                [None, Some(1), Some(3), Some(4)].into_iter().choose(&mut world.random).unwrap()
        }
        _ => {
            let shard = world.picture.shards.values_mut().choose(&mut world.random).unwrap();
            shard.bytes = world.random.random_range(0..LARGE);
        }
    }
}

#[test]
fn after_any_history_the_cluster_comes_to_rest_in_good_order() {
    for seed in 0..300 {
        let zones = 1 + seed % 4;
        let mut world = World::new(seed.into(), 1 + seed % 9, zones, 12, None);
        for _ in 0..30 {
            disturb(&mut world);
            (0..world.random.random_range(0..4)).for_each(|_| _ = world.round(0.5));
        }
        world.settle();
        for node in world.picture.nodes.values_mut() {
            (node.liveness, node.is_full) = (Liveness::Up, false);
        }
        world.settle();

        // Wiped disks can cost a shard its majority for good, and then it stays as it is.
        let picture = &world.picture;
        let led = picture.shards.values().filter(|shard| shard.leader.is_some());
        for shard in led.clone() {
            let holders: Vec<_> =
                shard.row.seats.iter().flat_map(|it| picture.holder(it)).collect();
            assert!(shard.row.is_settled(), "seed {seed}: {shard:?}");
            assert_eq!(
                [holders.len(), shard.row.seats.len()],
                [picture.copies(); 2],
                "seed {seed}"
            );
            assert!(holders.iter().all(|node| !node.is_draining), "seed {seed}");
            let copies_in = |zone: &str| holders.iter().filter(|node| node.zone == zone).count();
            let most = holders.iter().map(|node| copies_in(&node.zone)).max().unwrap();
            let holds = |id: &u32| shard.row.seats.iter().any(|seat| seat.node == *id);
            let mut spares = picture.nodes.iter().filter(|(id, it)| !it.is_draining && !holds(id));
            assert!(spares.all(|(_, node)| copies_in(&node.zone) + 1 >= most), "seed {seed}");
        }
        if led.count() == picture.shards.len() {
            for zone in (0..zones).map(|zone| zone.to_string()) {
                let gap = world.gap(World::replicas, |node| node.zone == zone && !node.is_draining);
                assert!(gap <= 1, "seed {seed}: zone {zone}");
            }
        }
    }
}
