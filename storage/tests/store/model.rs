//! Random operations, reopening among them, on the store and on two maps.

use std::collections::BTreeMap;

use holdfast_storage::{LogEntry, Read};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::{Notes, SMALL, entry, open};

type Rows = Vec<((u8, u8), Option<u64>)>;

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<(u8, usize)>),
    TruncateLast(u64),
    /// Transactions with no reader between them, each with whether it commits.
    Write(Vec<(Rows, bool)>),
    SetMeta(u8),
    Reopen,
}

fn step() -> impl Strategy<Value = Step> {
    let part = || prop_oneof![0..3u8, Just(u8::MAX)];
    let rows = vec(((part(), part()), any::<Option<u64>>()), 0..6);
    prop_oneof![
        4 => vec((any::<u8>(), prop_oneof![0..100usize, Just(SMALL), Just(300_000)]), 1..4).prop_map(Step::Append),
        1 => (0..5u64).prop_map(Step::TruncateLast),
        4 => vec((rows, prop::bool::weighted(0.8)), 1..8).prop_map(Step::Write),
        1 => any::<u8>().prop_map(Step::SetMeta),
        1 => Just(Step::Reopen),
    ]
}

fn assert_rows(state: &impl Read, model: &BTreeMap<(u8, u8), u64>) {
    let rows = || model.iter().map(|(key, value)| (*key, *value));
    assert_eq!(state.scan::<Notes>(.., usize::MAX).unwrap(), rows().collect::<Vec<_>>());
    for first in [0, 1, 2, u8::MAX] {
        let from_first: Vec<_> = rows().filter(|(key, _)| *key >= (first, 1)).take(2).collect();
        assert_eq!(state.scan::<Notes>((first, 1).., 2).unwrap(), from_first);
        let prefixed: Vec<_> = rows().filter(|(key, _)| key.0 == first).collect();
        assert_eq!(state.scan_prefix::<Notes>(&first, usize::MAX).unwrap(), prefixed);
        assert_eq!(state.get::<Notes>(&(first, 0)).unwrap(), model.get(&(first, 0)).copied());
    }
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_store_behaves_like_its_model(steps in vec(step(), 1..40)) {
        let dir = tempfile::tempdir().unwrap();
        let mut store = open(dir.path());
        let (mut log, mut notes, mut meta) = (Vec::<LogEntry>::new(), BTreeMap::new(), None);
        for step in steps {
            match step {
                Step::Append(entries) => {
                    let numbered = (log.len() as u64..).zip(entries);
                    let entries: Vec<_> = numbered.map(|(index, (fill, bytes))| entry(index, fill, bytes)).collect();
                    log.extend(entries.clone());
                    store.append(entries, Result::unwrap);
                }
                Step::TruncateLast(count) => {
                    let from = (log.len() as u64).saturating_sub(count);
                    log.retain(|entry| entry.index < from);
                    store.truncate_from(from).unwrap();
                }
                Step::Write(transactions) => for (rows, commit) in transactions {
                    let (mut txn, mut changed) = (store.txn(), notes.clone());
                    for (key, value) in rows {
                        match value {
                            Some(value) if value % 2 == 0 && !changed.contains_key(&key) => {
                                (txn.insert::<Notes>(&key, &value), changed.insert(key, value))
                            }
                            Some(value) => (txn.put::<Notes>(&key, &value), changed.insert(key, value)),
                            None => (txn.delete::<Notes>(&key), changed.remove(&key)),
                        };
                    }
                    assert_rows(&txn, &changed);
                    if commit {
                        txn.commit().unwrap();
                        notes = changed;
                    }
                },
                Step::SetMeta(value) => {
                    store.put_meta("vote", &[value]).unwrap();
                    meta = Some(vec![value]);
                }
                Step::Reopen => {
                    drop(store);
                    store = open(dir.path());
                }
            }
            for from in [0, log.len().saturating_sub(2)] {
                prop_assert!(store.entries(from as u64..u64::MAX, usize::MAX).unwrap() == log[from..]);
            }
            prop_assert!(store.last_entry().unwrap().as_ref() == log.last());
            prop_assert_eq!(&store.meta("vote").unwrap(), &meta);
            assert_rows(&store.read(), &notes);
            let last = notes.range(..(2, 1)).rev().take(3).map(|(key, value)| (*key, *value));
            prop_assert_eq!(store.read().scan_back::<Notes>(..(2, 1), 3).unwrap(), last.collect::<Vec<_>>());
        }
    }
}
