//! Which shards should get no new topics.

use std::collections::BTreeMap;

use holdfast_model::ShardId;
use serde::{Deserialize, Serialize};

/// Below these, a difference between shards is noise.
const NOTABLE: Load = Load { bytes: 64 << 20, bytes_per_second: 256 << 10 };

/// What a shard's leader says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The size of its messages.
    pub bytes: u64,
    /// What has lately been sent to it.
    pub bytes_per_second: u64,
}

/// The shards that have no leader, and so no load, or half as much again as the mean. None, if that would be all.
pub fn avoided(loads: &BTreeMap<ShardId, Option<Load>>) -> Vec<ShardId> {
    let led = loads.values().flatten();
    let limit = |measure: fn(&Load) -> u64| {
        let mean = led.clone().map(measure).sum::<u64>() / led.clone().count().max(1) as u64;
        (mean + mean / 2).max(measure(&NOTABLE))
    };
    let (bytes, rate) = (limit(|load| load.bytes), limit(|load| load.bytes_per_second));
    let those = |avoids: &dyn Fn(&Load) -> bool| {
        let shards = loads.iter().filter(|(_, load)| load.as_ref().is_none_or(avoids));
        Some(shards.map(|(id, _)| *id).collect::<Vec<_>>()).filter(|it| it.len() < loads.len())
    };
    those(&|load| load.bytes > bytes || load.bytes_per_second > rate)
        .or_else(|| those(&|_| false))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_without_a_leader_or_with_a_marked_load_are_avoided() {
        let mib =
            |bytes: u64, rate: u64| Some(Load { bytes: bytes << 20, bytes_per_second: rate << 20 });
        for (case, loads, want) in [
            ("all are small", vec![mib(50, 0), mib(0, 0), mib(0, 0)], vec![]),
            ("all are alike", vec![mib(900, 9), mib(800, 8), mib(700, 7)], vec![]),
            ("one is large", vec![mib(100, 0), mib(900, 0), mib(100, 0)], vec![1]),
            ("one is busy", vec![mib(0, 1), mib(0, 1), mib(0, 9)], vec![2]),
            ("one has no leader", vec![None, mib(0, 0)], vec![0]),
            ("each has its burden", vec![None, mib(900, 0), mib(0, 9)], vec![0]),
            ("none has a leader", vec![None, None], vec![]),
        ] {
            let loads = (0..).map(ShardId).zip(loads).collect();
            assert_eq!(
                avoided(&loads),
                want.into_iter().map(ShardId).collect::<Vec<_>>(),
                "{case}"
            );
        }
    }
}
