//! How the shards are. Problems and warnings are of those with a leader: the others are named with their topics.

use std::{collections::BTreeSet, fmt::Display};

use crate::{
    picture::{Picture, Shard},
    rows::Standing,
};

const LISTED: usize = 10;

/// Such as `shard 1`, `shards 1, 2` or `shards 1, 2, … and 7 more`. `None` if there are none.
pub fn listed(noun: &str, items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let mut items = items.into_iter();
    let first: Vec<String> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    match (first.len(), items.count()) {
        (0, _) => None,
        (1, _) => Some(format!("{noun} {}", first[0])),
        (_, 0) => Some(format!("{noun}s {}", first.join(", "))),
        (_, more) => Some(format!("{noun}s {} and {more} more", first.join(", "))),
    }
}

/// Why it is not safe to stop a node, though all of them answer. A move is no such reason: it adds before it removes.
pub fn problems(picture: &Picture) -> Vec<String> {
    let mut problems = Vec::new();
    for (id, node) in picture.nodes.iter().filter(|(_, node)| node.is_up()) {
        let counts_on_it = |shard: &Shard| {
            let seat = shard.row.seat_of(*id, node.disk);
            shard.leader.is_some() && seat.is_some_and(|seat| seat.standing == Standing::Member)
        };
        let behind =
            node.behind.iter().filter(|it| picture.shards.get(it).is_some_and(counts_on_it));
        problems
            .extend(listed("shard", behind).map(|it| format!("node {id} is catching up on {it}")));
    }
    let copies = picture.copies();
    let lacking = those(picture, |shard| {
        let filled = shard.row.seats.iter().filter(|seat| seat.standing != Standing::Joining);
        filled.filter(|seat| picture.holder(seat).is_some()).count() < copies
    });
    problems
        .extend(lacking.map(|it| format!("not all {copies} copies of {it} have been made yet")));
    problems
}

/// Whether some shard has no leader, and is about to have one: it is new, or most of its replicas are up.
pub fn expects_leaders(picture: &Picture) -> bool {
    picture.plan.seated_shards().any(|id| {
        picture.shards.get(&id).is_none_or(|Shard { row, leader, .. }| {
            let up = row.staying().filter(|seat| picture.is_up(seat)).count();
            leader.is_none() && (!row.founders.is_empty() || 2 * up > row.staying().count())
        })
    })
}

/// Where the copies are fewer or closer together than the operator may think.
pub fn warnings(picture: &Picture) -> Vec<String> {
    let mut warnings = Vec::new();
    let copies = picture.copies();
    if let Some(asked) = picture.plan.replicas.filter(|asked| usize::from(*asked) > copies) {
        warnings.push(format!(
            "{asked} copies of each shard were asked for, and there are nodes for {copies}"
        ));
    }
    for (id, _) in picture.nodes.iter().filter(|(_, node)| node.is_draining) {
        warnings
            .push(format!("node {id} is draining, and is removed once its replicas have moved"));
    }
    let zones: BTreeSet<&str> = picture.nodes.values().map(|node| node.zone.as_str()).collect();
    let voters = || picture.nodes.values().filter(|node| node.votes);
    for zone in zones.iter().filter(|_| zones.len() > 1 && copies > 1) {
        let holds_metadata = 2 * voters().filter(|it| it.zone == *zone).count() >= voters().count();
        let shards = those(picture, |shard| {
            let holders = shard.row.staying().filter_map(|seat| picture.holder(seat));
            2 * holders.filter(|node| node.zone == *zone).count() >= shard.row.staying().count()
        });
        let relying = match (holds_metadata, shards) {
            (true, Some(shards)) => Some(format!("the metadata group and {shards}")),
            (true, None) => Some("the metadata group".to_owned()),
            (false, shards) => shards,
        };
        let place = match *zone {
            "" => "the nodes without a zone".to_owned(),
            name => format!("zone {name}"),
        };
        warnings.extend(relying.map(|it| format!("{it} would have no majority without {place}")));
    }
    warnings
}

fn those(picture: &Picture, test: impl Fn(&Shard) -> bool) -> Option<String> {
    let led = picture.shards.iter().filter(|(_, shard)| shard.leader.is_some() && test(shard));
    listed("shard", led.map(|(id, _)| id))
}
