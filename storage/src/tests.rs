//! Tests of a whole store that need its insides.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use crate::{
    dir::DataDir,
    disk::Disk,
    engine::{Expiry, Scope},
    entry::LogEntry,
    options::Options,
    table::{Expiring, Read, Table},
};

const PATIENCE: Duration = Duration::from_secs(60);

fn wait_until(what: &str, reached: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !reached() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::yield_now();
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "it is about threads")]
fn an_install_and_a_survey_do_not_wait_for_each_other() {
    let dir = tempfile::tempdir().unwrap();
    let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
    store.append(vec![LogEntry { index: 0, header: "h".into(), payload: "p".into() }], drop);
    store.state.log.sync().unwrap();
    store.state.db.engine.flush(Scope::ROOT).unwrap();
    let staged = store.stage().unwrap().finish().unwrap();

    // The reader holds the install at its gate until the survey has queued up behind it.
    let reader = store.read();
    let (done, installed) = mpsc::channel();
    let installer = Arc::clone(&store);
    let install = thread::spawn(move || done.send(installer.install(staged, &[])).unwrap());
    wait_until("the install is at the gate", || store.state.install_gate.try_read().is_none());
    let surveyor = Arc::clone(&store);
    let survey = thread::spawn(move || surveyor.reclaimable_through(0));
    wait_until("the survey has begun", || store.reclaimer.surveyed.is_locked());
    drop(reader);

    assert_eq!(installed.recv_timeout(PATIENCE), Ok(Ok(())));
    assert_eq!(survey.join().unwrap(), Ok(Some(0)));
    install.join().unwrap();
}

#[test]
fn the_files_of_a_sparse_topic_beside_a_busy_one_are_merged() {
    let dir = tempfile::tempdir().unwrap();
    let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
    let entry = |index: u64, bytes: usize| LogEntry {
        index,
        header: "h".into(),
        payload: vec![index.to_le_bytes()[0]; bytes].into(),
    };
    let write_file = |kept: u64| {
        store.append(vec![entry(kept, 100), entry(kept + 1, 30_000)], drop);
        let mut txn = store.txn();
        txn.pin_new(kept, 100, 1);
        txn.commit().unwrap();
        store.state.log.sync().unwrap();
        store.state.db.engine.flush(Scope::ROOT).unwrap();
    };
    let stored = || {
        store.state.log.forget_tail();
        store.entries(0..u64::MAX, usize::MAX).unwrap()
    };

    let mut want = Vec::new();
    for kept in (0..80).step_by(2) {
        write_file(kept);
        store.reclaim(kept + 1).unwrap();
        want.push(entry(kept, 100));
        let files = store.state.db.engine.log_files(store.state.db.scope).unwrap().len();
        assert!(files <= 10, "{files} files after entry {kept}");
    }
    assert_eq!(stored(), want);
    assert_eq!(store.reclaimable_through(79), Ok(None));

    // These files are small too, but Raft still needs their unpinned entries.
    for kept in (80..100).step_by(2) {
        write_file(kept);
        want.extend([entry(kept, 100), entry(kept + 1, 30_000)]);
    }
    store.reclaim(79).unwrap();
    assert!(stored() == want, "an entry that was not purged is gone");
}

struct Recent;

impl Table for Recent {
    const ID: u8 = 100;
    const EXPIRING: bool = true;
    type Key = u64;
    type Value = Expiring<()>;
}

#[test]
fn rows_do_not_expire_from_under_an_export() {
    // The twin, since it drops expired rows at each flush.
    let disk = Disk::in_memory(Default::default(), u64::MAX, drop);
    let store =
        DataDir::lock_on(disk, "/data".as_ref()).unwrap().open(1, &Options::default()).unwrap();
    let row = Expiring { written_ms: 5, value: () };
    let mut txn = store.txn();
    txn.put::<Recent>(&1, &row);
    txn.commit().unwrap();
    let expire = || {
        store.set_expiry(Expiry { horizons: [(1, 9)].into(), next_scope: 2 }).unwrap();
        store.state.db.engine.flush(Scope::ROOT).unwrap();
    };

    let export = store.export(0).unwrap();
    expire();
    assert_eq!(export.get::<Recent>(&1).unwrap(), Some(row));
    drop(export);
    expire();
    assert_eq!(store.read().get::<Recent>(&1).unwrap(), None);
}
