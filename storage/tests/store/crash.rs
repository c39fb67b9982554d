//! What a killed process leaves of the state, whose latest rows wait in memory.

use holdfast_storage::{Expiry, Read, Store};

use crate::{Notes, copy_of, entry, open};

#[test]
fn whatever_relies_on_the_state_has_it_written_first() {
    let relying: [(_, fn(&Store)); 5] = [
        ("a purge's pointer", |store| store.put_meta("purged", &[1]).unwrap()),
        ("expiry", |store| store.set_expiry(Expiry::default()).unwrap()),
        ("reclaiming", |store| store.reclaim(0).unwrap()),
        ("an export", |store| drop(store.export(0).unwrap())),
        ("a reader", |store| assert!(store.read().is_pinned(0).unwrap())),
    ];
    for (case, rely) in relying {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path());
        store.append(vec![entry(0, 7, 10)], Result::unwrap);
        let mut txn = store.txn();
        txn.pin_new(0, 10, 1);
        txn.put::<Notes>(&(1, 1), &5);
        txn.commit().unwrap();
        rely(&store);

        let left = copy_of(dir.path());
        let restarted = open(left.path());
        assert_eq!(restarted.read().get::<Notes>(&(1, 1)).unwrap(), Some(5), "{case}");
        assert_eq!(restarted.payload(0).unwrap(), Some(vec![7; 10].into()), "{case}");
    }
}

#[test]
fn a_row_that_comes_and_goes_within_a_transaction_is_no_change() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    let mut txn = store.txn();
    txn.insert::<Notes>(&(1, 1), &5);
    txn.put::<Notes>(&(1, 2), &6);
    [(1, 1), (1, 2)].iter().for_each(|key| txn.delete::<Notes>(key));
    let changed: Result<Vec<_>, _> = txn.commit().unwrap().rows::<Notes>().collect();
    assert_eq!(changed.unwrap(), [((1, 2), None)], "a row that was put may have existed before");
}
