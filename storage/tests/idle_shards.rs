//! Alone in its process, since it measures that.

#![cfg(target_os = "linux")]

use std::fs;

use holdfast_model::ShardId;
use holdfast_storage::{DataDir, LogEntry, Options, Read, Store, Table};

struct Notes;

impl Table for Notes {
    const ID: u8 = 100;
    type Key = u8;
    type Value = u8;
}

/// Memory in KiB, threads and open files.
fn usage() -> [usize; 3] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let [memory, threads] = ["RssAnon:", "Threads:"].map(|name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    });
    [memory, threads, fs::read_dir("/proc/self/fd").unwrap().count()]
}

fn add_shard(root: &Store, shard: u16) {
    let (store, index) =
        (root.open_shard(ShardId(shard), 1).unwrap(), ShardId(shard).first_index());
    store.append(vec![LogEntry { index, header: "h".into(), payload: vec![1; 3000].into() }], drop);
    let mut txn = store.txn();
    assert_eq!(txn.get::<Notes>(&1), Ok(None));
    txn.put::<Notes>(&1, &1);
    txn.commit().unwrap();
    store.sync().unwrap();
    assert_eq!(store.reclaimable_through(index), Ok(None));
}

#[test]
fn a_hundred_idle_shards_take_little_memory_no_thread_and_one_descriptor_each() {
    let dir = tempfile::tempdir().unwrap();
    let root = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
    add_shard(&root, 0);
    let [memory, threads, files] = usage();
    (1..=100).for_each(|shard| add_shard(&root, shard));
    let after = usage();
    assert!(after[0] < memory + 100 * 200, "from {memory} to {} KiB", after[0]);
    // RocksDB opens its folder once for each family.
    assert_eq!(after[1..], [threads, files + 100]);
}
