//! Many shards in one store.

use std::{collections::BTreeSet, ops::Range, sync::Mutex};

use holdfast_model::ShardId;
use holdfast_storage::{
    Disk, Error, Expiring, Expiry, Flusher, MemoryFiles, Read, Result, ScrubCursor,
};
use rand::{SeedableRng, rngs::StdRng};

use super::*;

/// Shard 0 has the root's indexes, and 255 and 256 differ in both bytes of their prefix.
const SHARDS: [ShardId; 4] = [ShardId(0), ShardId(255), ShardId(256), ShardId(511)];

/// The twin, with its flusher in the test's hand.
struct Twin {
    root: Arc<Store>,
    flusher: Flusher,
}

impl Twin {
    fn on(files: &MemoryFiles) -> Self {
        let handed = Arc::new(Mutex::new(None));
        let hand = Arc::clone(&handed);
        let disk =
            Disk::in_memory(files.clone(), 1 << 20, move |it| *hand.lock().unwrap() = Some(it));
        let dir = DataDir::lock_on(disk, "/data".as_ref()).unwrap();
        let root = dir.open(1, &Options::default()).unwrap();
        Self { root, flusher: handed.lock().unwrap().take().unwrap() }
    }
}

/// Runs a test on RocksDB and on its twin. It is given the means to open the store.
fn on_both(test: impl Fn(&dyn Fn() -> Arc<Store>)) {
    let (dir, files) = (tempfile::tempdir().unwrap(), MemoryFiles::default());
    test(&|| open(dir.path()));
    test(&|| Twin::on(&files).root);
}

fn with_shards(root: &Arc<Store>) -> Vec<Arc<Store>> {
    let shards = SHARDS.map(|shard| root.open_shard(shard, 7 + u64::from(shard.0)).unwrap());
    [Arc::clone(root)].into_iter().chain(shards).collect()
}

fn first(store: &Store) -> u64 {
    store.shard().map_or(0, ShardId::first_index)
}

fn entries_of(store: &Store, fill: u8, numbers: Range<u64>) -> Vec<LogEntry> {
    numbers
        .map(|it| entry(first(store) + it, fill, if it % 2 == 0 { 100 } else { LARGE }))
        .collect()
}

/// Gives it pinned entries, a row and a meta value that all tell of `fill`.
fn furnish(store: &Store, fill: u8, count: u64) {
    let (entries, mut txn) = (entries_of(store, fill, 0..count), store.txn());
    entries.iter().for_each(|it| txn.pin_new(it.index, it.payload.len(), 1));
    store.append(entries, drop);
    txn.put::<Notes>(&(fill, 0), &fill.into());
    txn.commit().unwrap();
    store.put_meta("vote", &[fill]).unwrap();
}

#[track_caller]
fn assert_furnished(store: &Store, fill: u8, count: u64) {
    let want = entries_of(store, fill, 0..count);
    assert!(store.entries(0..u64::MAX, usize::MAX).unwrap() == want, "the entries of {fill}");
    assert!(store.last_entry().unwrap().as_ref() == want.last());
    assert!(want.iter().all(|it| store.payload(it.index).unwrap().as_ref() == Some(&it.payload)));
    let rows = [((fill, 0), fill.into())];
    assert_eq!(store.read().scan::<Notes>(.., 9).unwrap(), rows);
    assert_eq!(store.read().scan_back::<Notes>(.., 9).unwrap(), rows);
    assert_eq!(store.meta("vote").unwrap(), Some(vec![fill]));
}

#[track_caller]
fn assert_empty(store: &Store) {
    assert_eq!(store.entries(0..u64::MAX, usize::MAX).unwrap().len(), 0);
    assert_eq!(store.export(0).unwrap().next_chunk(), Ok(None));
    assert_eq!((store.meta("vote"), store.payload(first(store))), (Ok(None), Ok(None)));
    assert_eq!(store.note("tip").unwrap().found::<u8>(), None);
}

fn copy(from: &Store, to: &Store) -> std::io::Result<()> {
    let (mut export, mut staging) = (from.export(0)?, to.stage()?);
    while let Some(chunk) = export.next_chunk()? {
        staging.write(&chunk)?;
    }
    Ok(to.install(staging.finish()?, &[("vote", &from.meta("vote")?.unwrap())])?)
}

fn unpin(store: &Store, numbers: Range<u64>) {
    let mut txn = store.txn();
    numbers.for_each(|it| txn.unpin(first(store) + it).unwrap());
    txn.commit().unwrap();
}

fn scrub(store: &Store) -> Result<()> {
    let mut cursor = Some(ScrubCursor::default());
    while let Some(from) = cursor {
        cursor = store.scrub(from, 50_000)?;
    }
    Ok(())
}

#[test]
fn each_shard_sees_only_its_own_also_after_a_restart() {
    on_both(|open| {
        let stores = with_shards(&open());
        for (fill, store) in (1..).zip(&stores) {
            furnish(store, fill, 4);
            store.note("tip").unwrap().set(&fill);
            store.append(entries_of(store, fill, 4..6), drop);
        }
        for (fill, store) in (1..).zip(&stores) {
            assert_eq!(store.last_entry().unwrap().unwrap().index, first(store) + 5);
            store.truncate_from(first(store) + 4).unwrap();
            assert_furnished(store, fill, 4);
        }
        let synced = stores[2].synced_sequence();
        assert!(synced > stores[0].sequence_at_open());
        drop(stores);

        let root = open();
        assert!(root.sequence_at_open() >= synced && root.synced_sequence() >= synced);
        assert_eq!(root.shards().unwrap(), SHARDS.map(|it| (it, 7 + u64::from(it.0))));
        assert!(matches!(root.open_shard(SHARDS[0], 8), Err(Error::Bug(_))));
        assert!(matches!(root.open_shard(ShardId(ShardId::LIMIT), 8), Err(Error::Bug(_))));
        assert_eq!(root.open_shards()[1].1.identity().disk, 7 + 255);
        for (fill, store) in (1..).zip(with_shards(&root)) {
            assert_furnished(&store, fill, 4);
            assert_eq!(store.note("tip").unwrap().found(), Some(fill));
            scrub(&store).unwrap();
        }
    });
}

#[test]
fn a_round_over_all_shards_costs_the_fsyncs_of_one() {
    let files = MemoryFiles::default();
    let mut twin = Twin::on(&files);
    let (stores, (confirm, confirmed)) = (with_shards(&twin.root), mpsc::channel());
    let mut round = |numbers: Range<u64>| {
        for (store, confirm) in stores.iter().zip(std::iter::repeat(confirm.clone())) {
            store
                .append(entries_of(store, 1, numbers.clone()), move |it| confirm.send(it).unwrap());
        }
        let before = files.syncs();
        twin.flusher.begin();
        assert!(confirmed.try_recv().is_err());
        twin.flusher.finish();
        assert_eq!(confirmed.try_iter().collect::<Vec<_>>(), vec![Ok(()); stores.len()]);
        files.syncs() - before
    };
    round(0..2);
    assert_eq!((round(2..3), round(3..4)), (1, 2), "small entries, and large ones");
}

#[test]
fn what_was_confirmed_to_any_shard_outlives_a_torn_tail() {
    for seed in 0..20 {
        let mut files = MemoryFiles::default();
        let mut twin = Twin::on(&files);
        let stores = with_shards(&twin.root);
        for numbers in [0..2, 2..4] {
            twin.flusher.finish();
            stores.iter().for_each(|it| it.append(entries_of(it, 1, numbers.clone()), drop));
            twin.flusher.begin();
        }
        let synced = twin.root.synced_sequence();
        files.garble(&mut StdRng::seed_from_u64(seed));
        let root = Twin::on(&files).root;
        assert!(root.sequence_at_open() >= synced);
        for store in with_shards(&root) {
            let found = store.entries(0..u64::MAX, usize::MAX).unwrap();
            assert!([2, 4].map(|end| entries_of(&store, 1, 0..end)).contains(&found), "{seed}");
        }
    }
}

#[test]
fn a_removed_replica_fails_alone_and_leaves_nothing_to_the_next() {
    on_both(|open| {
        let stores = with_shards(&open());
        (1..).zip(&stores).for_each(|(fill, store)| furnish(store, fill, 4));
        let (root, old) = (&stores[0], &stores[2]);
        assert_furnished(old, 3, 4);
        old.note("tip").unwrap().set(&3_u8);
        let (mut export, staged) = (old.export(0).unwrap(), old.stage().unwrap().finish().unwrap());
        root.on_fault(|error| panic!("{error}"));
        root.remove_shard(SHARDS[1]).unwrap();
        root.remove_shard(SHARDS[1]).unwrap();
        assert_eq!(root.shards().unwrap().len(), 3);

        let new = root.open_shard(SHARDS[1], 99).unwrap();
        old.append(entries_of(old, 3, 4..5), drop);
        let (row, mut txn) = (old.read().get::<Notes>(&(3, 0)).map(drop), old.txn());
        txn.put::<Notes>(&(0, 0), &0);
        for (case, outcome) in [
            ("commit", txn.commit().map(drop)),
            ("vote", old.put_meta("vote", b"x")),
            ("unsynced", old.put_meta_unsynced("vote", b"x")),
            ("payload", old.payload(first(old)).map(drop)),
            ("row", row),
            ("export", export.next_chunk().map(drop)),
            ("install", old.install(staged, &[])),
            ("reclaim", old.reclaim(u64::MAX)),
            ("expiry", old.set_expiry(Expiry::default())),
            ("note", old.note("tip").map(drop)),
            ("a fault", Err(old.fail(Error::Damaged("it seems".into())))),
        ] {
            assert_eq!(outcome, Err(Error::Removed), "{case}");
        }
        assert_empty(&new);
        furnish(&new, 9, 2);
        assert_furnished(&new, 9, 2);
        drop((export, new, stores));

        let root = open();
        for (fill, (_, store)) in [2, 9, 4, 5].into_iter().zip(root.open_shards()) {
            assert_furnished(&store, fill, if fill == 9 { 2 } else { 4 });
        }
        assert_furnished(&root, 1, 4);
        SHARDS.into_iter().for_each(|shard| root.remove_shard(shard).unwrap());
        assert_eq!(root.open_shard(SHARDS[0], 1).unwrap().stats().table_bytes, 0);
    });
}

#[test]
fn an_append_to_a_removed_replica_is_not_confirmed() {
    let dir = tempfile::tempdir().unwrap();
    let (root, (confirm, confirmed)) = (open(dir.path()), mpsc::channel());
    let shard = root.open_shard(SHARDS[1], 1).unwrap();
    root.remove_shard(SHARDS[1]).unwrap();
    shard.append(entries_of(&shard, 1, 0..1), move |it| confirm.send(it).unwrap());
    assert_eq!(confirmed.recv().unwrap(), Err(Error::Removed));
}

/// Stops `change` at each of its writes in turn, by a kill and by a power cut, and has `check` look at what is left.
fn interrupt(
    change: impl Fn(&Arc<Store>) -> bool,
    check: impl Fn(&Arc<Store>, &MemoryFiles, bool),
) {
    let before = MemoryFiles::default();
    let stores = with_shards(&Twin::on(&before).root);
    (1..).zip(&stores).for_each(|(fill, store)| furnish(store, fill, 2));
    drop(stores);
    for (changes, end) in (0..).flat_map(|it| [(it, 0), (it, 1)]) {
        let mut files = before.copy();
        let root = Twin::on(&files).root;
        files.fail_after(changes);
        let is_done = change(&root);
        [MemoryFiles::kill, MemoryFiles::cut_power][end](&mut files);
        let root = Twin::on(&files).root;
        check(&root, &files, is_done);
        assert_furnished(&root, 1, 2);
        assert_furnished(&root.open_shard(SHARDS[2], 7 + 256).unwrap(), 4, 2);
        if is_done && end == 1 {
            return assert!(changes > 3);
        }
    }
}

#[test]
fn a_removal_that_is_interrupted_leaves_the_replica_whole_or_gone() {
    interrupt(
        |root| root.remove_shard(SHARDS[1]).is_ok(),
        |root, files, is_done| {
            let is_there = root.shards().unwrap().len() == SHARDS.len();
            let folders = files.names("/data/shard-0/shards".as_ref()).unwrap();
            assert_eq!(folders.contains(&"255".into()), is_there);
            assert!(!(is_done && is_there));
            let store = root.open_shard(SHARDS[1], 7 + 255).unwrap();
            if is_there { assert_furnished(&store, 3, 2) } else { assert_empty(&store) }
        },
    );
}

#[test]
fn a_replica_that_was_made_is_there_after_any_end() {
    interrupt(
        |root| root.open_shard(ShardId(9), 1).is_ok(),
        |root, _, is_done| {
            assert!(!is_done || root.shards().unwrap().contains(&(ShardId(9), 1)));
            assert_empty(&root.open_shard(ShardId(9), 1).unwrap());
        },
    );
}

#[test]
fn an_install_that_is_interrupted_leaves_the_old_state_or_the_new() {
    let sender = Twin::on(&MemoryFiles::default()).root.open_shard(SHARDS[1], 1).unwrap();
    furnish(&sender, 9, 4);
    interrupt(
        |root| copy(&sender, &root.open_shards()[1].1).is_ok(),
        |root, _, is_done| {
            let store = &root.open_shards()[1].1;
            let is_new = is_done || store.meta("vote").unwrap() == Some(vec![9]);
            if is_new { assert_furnished(store, 9, 4) } else { assert_furnished(store, 3, 2) }
        },
    );
}

#[test]
fn a_snapshot_carries_and_replaces_one_shard() {
    let senders = with_shards(&Twin::on(&MemoryFiles::default()).root);
    (11..).zip(&senders).for_each(|(fill, store)| furnish(store, fill, 4));
    on_both(|open| {
        let stores = with_shards(&open());
        (1..).zip(&stores).for_each(|(fill, store)| furnish(store, fill, 2));
        for replaced in [0, 2] {
            copy(&senders[replaced], &stores[replaced]).unwrap();
            let checksum = |store: &Store| store.export(0).unwrap().checksum().unwrap();
            assert_eq!(checksum(&senders[replaced]), checksum(&stores[replaced]));
        }
        drop(stores);
        for (fill, store) in [11, 2, 13, 4, 5].into_iter().zip(with_shards(&open())) {
            assert_furnished(&store, fill, if fill > 10 { 4 } else { 2 });
        }
    });
}

#[test]
fn rows_expire_by_their_own_shards_horizons() {
    struct Recent;

    impl Table for Recent {
        const ID: u8 = 101;
        const EXPIRING: bool = true;
        type Key = u64;
        type Value = Expiring<()>;
    }

    for expired in 0..3 {
        let stores = with_shards(&Twin::on(&MemoryFiles::default()).root);
        for store in &stores {
            let mut txn = store.txn();
            txn.put::<Recent>(&1, &Expiring { written_ms: 5, value: () });
            txn.write_at_commit();
            txn.commit().unwrap();
        }
        stores[expired].set_expiry(Expiry { horizons: [(1, 9)].into(), next_scope: 2 }).unwrap();
        // The twin drops expired rows when it makes a table file.
        furnish(&stores[4], 1, 2);
        stores[0].remove_shard(SHARDS[3]).unwrap();
        let is_gone = |at: &usize| stores[*at].read().get::<Recent>(&1).unwrap().is_none();
        assert_eq!((0..4).filter(is_gone).collect::<Vec<_>>(), [expired]);
    }
}

#[test]
fn a_shard_frees_its_space_and_none_keeps_a_file_that_is_mostly_others_garbage() {
    on_both(|open| {
        let stores = with_shards(&open());
        (1..).zip(&stores).for_each(|(fill, store)| furnish(store, fill, 6));
        drop(stores);
        let stores = with_shards(&open());
        let (root, kept) = (&stores[0], &stores[1]);
        let whole = root.stats().body_bytes;
        assert_eq!(kept.reclaimable_through(5), Ok(None));
        for store in stores.iter().filter(|it| it.shard() != kept.shard()) {
            assert_eq!(root.stats().body_bytes, whole);
            unpin(store, 0..6);
            store.reclaim(first(store) + 5).unwrap();
            assert_eq!(store.entries(0..u64::MAX, usize::MAX).unwrap().len(), 0);
        }
        assert_eq!(stores[2].stats().table_bytes, 0);
        assert_eq!(kept.reclaimable_through(5), Ok(Some(5)));
        kept.reclaim(5).unwrap();
        assert_eq!(root.stats().body_bytes, whole / 5);
        assert_eq!(kept.reclaimable_through(5), Ok(None));
        drop(stores);

        let stores = with_shards(&open());
        assert_furnished(&stores[1], 2, 6);
        stores[0].remove_shard(SHARDS[0]).unwrap();
        assert_eq!(stores[0].stats().body_bytes, 0);
    });
}

#[test]
fn damage_to_one_shard_is_a_fault_of_all() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path()).open_shard(SHARDS[1], 7 + 255).unwrap();
    store.append(vec![entry(first(&store), 1, SMALL)], drop);
    store.sync().unwrap();
    drop(store);
    let wal = copy_of(dir.path());
    edit(&largest(wal.path(), ".log"), |bytes| bytes[SMALL / 2] ^= 1);
    assert!(matches!(try_open(wal.path()), Err(OpenError::Damaged { .. })));

    drop(open(dir.path()));
    edit(&largest(dir.path(), ".sst"), |bytes| bytes[SMALL / 2] ^= 1);
    let (stores, (tell, told)) = (with_shards(&open(dir.path())), mpsc::channel());
    stores[3].on_fault(move |error| tell.send(error).unwrap());
    assert_eq!((scrub(&stores[0]), stores[0].fault()), (Ok(()), None));
    assert!(matches!(scrub(&stores[2]), Err(Error::Damaged(_))));
    assert!(matches!(stores[0].fault(), Some(Error::Damaged(_))));
    assert!(matches!(told.try_recv(), Ok(Error::Damaged(_))));
    assert!(stores.iter().all(|store| store.put_meta("vote", b"x").is_err()));
    drop(stores);
    assert!(matches!(try_open(dir.path()), Err(OpenError::Damaged { .. })));
}

#[test]
fn a_wreck_gives_each_shard_its_own_whatever_became_of_the_manifest() {
    let dir = tempfile::tempdir().unwrap();
    // Only this one gets table files, so a repair finds no other's family.
    furnish(&open(dir.path()).open_shard(SHARDS[3], 7 + 511).unwrap(), 5, 4);
    let root = open(dir.path());
    let early = newest(dir.path(), "MANIFEST").metadata().unwrap().len();
    for (fill, store) in (1..5).zip(with_shards(&root)) {
        store.append(entries_of(&store, fill, 4..6), drop);
        store.truncate_from(first(&store) + 4).unwrap();
        furnish(&store, fill, 4);
        store.note("tip").unwrap().set(&fill);
    }
    for kept in [None, Some(early), Some(0)] {
        let (left, to) = (copy_of(dir.path()), tempfile::tempdir().unwrap());
        let cut = |bytes: &mut Vec<u8>| {
            bytes.truncate(kept.map_or(usize::MAX, |it| it.try_into().unwrap()))
        };
        edit(&newest(left.path(), "MANIFEST"), cut);
        let wreck = DataDir::lock(left.path()).unwrap().wreck().unwrap();
        assert!(!wreck.has_gap() && !wreck.ends_early(), "{kept:?}");
        let shards = wreck.shards();
        let wrecks = [&wreck].into_iter().chain(shards.values());
        for ((fill, store), wreck) in (1..).zip(with_shards(&open(to.path()))).zip(wrecks) {
            assert_eq!((wreck.shard(), wreck.end_of_log()), (store.shard(), Ok(first(&store) + 4)));
            assert_eq!(wreck.copy_state(&store).unwrap().lost_entries, [0; 0], "{kept:?}");
            store.put_meta("vote", &wreck.meta("vote").unwrap().unwrap()).unwrap();
            assert_furnished(&store, fill, 4);
        }
        assert_eq!(shards.len(), SHARDS.len());
    }
    drop(root);
    let shards = DataDir::lock(dir.path()).unwrap().wreck().unwrap().shards();
    assert_eq!(shards[&SHARDS[1]].noted("tip"), Some(3_u8));
}

#[test]
fn a_wreck_tells_of_a_gap_that_no_log_shows() {
    let dir = tempfile::tempdir().unwrap();
    let stores = with_shards(&open(dir.path()));
    append_synced(&stores[2], vec![entry(first(&stores[2]), 1, SMALL)]);
    append_synced(&stores[3], vec![entry(first(&stores[3]), 1, 9)]);
    drop(stores);
    edit(&largest(dir.path(), ".log"), |bytes| bytes[SMALL / 2] ^= 1);
    let wreck = DataDir::lock(dir.path()).unwrap().wreck().unwrap();
    assert_eq!((wreck.has_gap(), wreck.ends_early()), (true, false));
    assert_eq!(wreck.shards()[&SHARDS[1]].end_of_log(), Ok(0));
}

#[test]
fn a_busy_log_pushes_only_its_own_entries_out_of_memory() {
    let dir = tempfile::tempdir().unwrap();
    let stores = with_shards(&open(dir.path()));
    let (quiet, busy) = (&stores[1], &stores[2]);
    append_synced(quiet, entries_of(quiet, 1, 0..2));
    append_synced(busy, entries_of(busy, 2, 0..100));
    let is_cached = |store: &Store, number| store.cached_payload(first(store) + number).is_some();
    assert!(is_cached(quiet, 0) && is_cached(busy, 99) && !is_cached(busy, 50));
}

#[test]
fn idle_shards_keep_no_write_ahead_log_and_make_no_files() {
    let dir = tempfile::tempdir().unwrap();
    let root = open(dir.path());
    let shards: Vec<_> = (0..20).map(|it| root.open_shard(ShardId(it), 1).unwrap()).collect();
    shards.iter().for_each(|store| furnish(store, 1, 1));
    let first_wals = BTreeSet::from_iter(named(dir.path(), ".log"));
    let mut numbers = 1..2000;
    while named(dir.path(), ".log").iter().any(|wal| first_wals.contains(wal)) {
        let index = first(&shards[0]) + numbers.next().expect("an early log is still there");
        append_synced(&shards[0], vec![entry(index, 1, SMALL)]);
    }
    let idle = shards[1].stats();
    append_pinned(&root, 0..300);
    assert!(idle.table_bytes > 0 && shards[1].stats().table_bytes == idle.table_bytes);
    shards[1..].iter().for_each(|store| assert_furnished(store, 1, 1));
}
