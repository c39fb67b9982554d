//! Plays the same random steps on RocksDB and on its twin, and demands the same answers.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{rocks::RocksDriver, twin::TwinDriver, *};
use crate::{
    error::Error,
    files::{Files, MemoryFiles, Os, SHARED},
    wal::files::numbered,
};

const DISK: u64 = 7;

/// An engine, with what it takes to cut its power.
struct Subject {
    root: PathBuf,
    /// The twin's.
    memory: Option<MemoryFiles>,
    engine: Option<Box<dyn Engine>>,
    synced: u64,
    /// RocksDB's newest WAL, and its length, at the last sync.
    synced_wal: (PathBuf, u64),
}

impl Subject {
    fn pair(real: &Path) -> [Self; 2] {
        [(real, None), (Path::new("/"), Some(MemoryFiles::default()))].map(|(root, memory)| {
            let (engine, synced, synced_wal) = Default::default();
            let mut subject = Self { root: root.into(), memory, engine, synced, synced_wal };
            subject.driver().create(&subject.folder(), &Options::default()).unwrap();
            subject.files().sync_dir(root).unwrap();
            subject.open().unwrap();
            subject
        })
    }

    fn folder(&self) -> PathBuf {
        self.root.join(FOLDER)
    }

    fn files(&self) -> Arc<dyn Files> {
        self.memory.clone().map_or(Arc::new(Os), |files| Arc::new(files))
    }

    fn driver(&self) -> Box<dyn Driver> {
        match self.memory {
            Some(_) => Box::new(TwinDriver { files: self.files(), table_bytes: u64::MAX }),
            None => Box::new(RocksDriver),
        }
    }

    fn engine(&self) -> &dyn Engine {
        self.engine.as_deref().unwrap()
    }

    fn open(&mut self) -> Result<()> {
        self.engine = None;
        let survey = self.driver().survey(&self.folder(), Some(DISK), self.synced)?;
        survey.drop_tails(&*self.files(), &self.root)?;
        self.engine = Some(self.driver().open(&self.folder(), DISK, &Options::default())?);
        self.note_synced();
        Ok(())
    }

    fn sync(&mut self) {
        self.engine().sync().unwrap();
        self.note_synced();
    }

    fn note_synced(&mut self) {
        self.synced = self.engine().sequence();
        if self.memory.is_none() {
            let (_, wal) = numbered(&self.folder(), "log").unwrap().pop_last().unwrap();
            self.synced_wal = (wal.clone(), wal.metadata().unwrap().len());
        }
    }

    /// Loses what was not synced, and `more` bytes. Then leaves `litter` in their place.
    fn cut_power(&mut self, more: usize, litter: &[u8]) -> Result<()> {
        self.engine = None;
        let harm = |wal: &mut Vec<u8>| {
            wal.truncate(wal.len() - more);
            wal.extend(litter);
        };
        if let Some(files) = &mut self.memory {
            files.cut_power();
            files.damage(&self.root.join("db/000001.log"), harm).unwrap();
        } else {
            let (path, length) = &self.synced_wal;
            let mut wal = fs::read(path).unwrap();
            wal.truncate(usize::try_from(*length).unwrap());
            harm(&mut wal);
            fs::write(path, wal).unwrap();
        }
        self.open()
    }

    fn write(&self, random: &mut StdRng) {
        let stamp = Stamp { synced: self.synced, state: 0 };
        let written = self.engine().write(stamp, 0, &mut |batch| {
            for _ in 0..random.random_range(1..5) {
                let (family, mut keys) = (any_family(random), [any_key(random), any_key(random)]);
                let length =
                    if random.random_bool(0.05) { 40_000 } else { random.random_range(0..9) };
                match random.random_range(0..10) {
                    0 if keys[0] != keys[1] => {
                        keys.sort();
                        batch.delete_range(family, &keys[0]..&keys[1]);
                    }
                    1 | 2 => batch.delete(family, &keys[0]),
                    _ => batch.put(family, &keys[0], &vec![random.random(); length]),
                }
            }
        });
        written.unwrap();
    }

    /// Does one thing, and returns what could be read meanwhile.
    fn step(&mut self, number: u32, random: &mut StdRng) -> Vec<Row> {
        match random.random_range(0..40) {
            0..4 => self.sync(),
            4 => self.open().unwrap(),
            5 | 6 => self.cut_power(0, &vec![random.random(); random.random_range(0..99)]).unwrap(),
            7 | 8 => {
                let frozen = self.engine().freeze();
                self.write(random);
                return look(&*frozen, random);
            }
            9 => {
                self.sync();
                self.engine().flush(Scope::ROOT).unwrap();
                assert!(
                    self.engine().stats(Scope::ROOT).table_bytes > 0 || self.entries().is_empty()
                );
                let files = self.engine().log_files(Scope::ROOT).unwrap();
                let is_filed = |index| files.iter().any(|file| file.indexes.contains(&index));
                assert!(self.entries().into_iter().all(is_filed));
                let pinned = (0..16).filter(|_| random.random_bool(0.3)).collect();
                self.engine()
                    .rewrite(
                        Scope::ROOT,
                        Doomed { indexes: 0..=random.random_range(0..16), pinned },
                    )
                    .unwrap();
                self.sync();
            }
            10 => {
                let folder = self.root.join(format!("tables-{number}"));
                self.files().create_dir(&folder, SHARED).unwrap();
                let mut tables = self.engine().table_writer(&folder);
                for family in [Family::State, Family::Expiring, Family::Log] {
                    tables.put(family, &any_key(random), b"ingested").unwrap();
                }
                tables.finish().unwrap();
                // As an install does, which clears the state first.
                let mut clear =
                    |batch: &mut dyn Batch| batch.delete_range(Family::State, &[0]..&[1]);
                self.engine().write(Stamp::default(), 0, &mut clear).unwrap();
                self.sync();
                self.engine().ingest(Scope::ROOT, &folder).unwrap();
                self.sync();
            }
            _ => self.write(random),
        }
        look(self.engine(), random)
    }

    fn entries(&self) -> Vec<u64> {
        let rows = self.engine().first(Family::Log, Span::default(), usize::MAX).unwrap();
        rows.iter().filter_map(|(key, _)| index_of(key)).collect()
    }
}

fn any_family(random: &mut StdRng) -> Family {
    Family::ALL[random.random_range(0..4)]
}

fn any_key(random: &mut StdRng) -> Vec<u8> {
    random.random_range(0..16u64).to_be_bytes().into()
}

/// Every row, and then a few by each way of reading.
fn look(rows: &dyn Rows, random: &mut StdRng) -> Vec<Row> {
    let all = Family::ALL.map(|family| rows.first(family, Span::default(), usize::MAX).unwrap());
    let (family, key) = (any_family(random), any_key(random));
    let end = random.random::<bool>().then(|| any_key(random).max(key.clone()));
    let span = Span { start: key.clone(), end, backwards: random.random(), once: random.random() };
    let some = rows.first(family, span, random.random_range(0..4)).unwrap();
    let one = rows.get(family, &key).unwrap().map(|value| (key, value));
    all.into_iter().flatten().chain(some).chain(one).collect()
}

#[test]
fn both_give_the_same_rows_through_writes_reclaiming_ingesting_and_power_cuts() {
    for seed in 0..6 {
        let dir = tempfile::tempdir().unwrap();
        let mut subjects = Subject::pair(dir.path()).map(|it| (it, StdRng::seed_from_u64(seed)));
        for number in 0..200 {
            let [real, twin] = subjects.each_mut().map(|(it, random)| it.step(number, random));
            assert!(real == twin, "seed {seed}, step {number}");
        }
    }
}

#[test]
fn both_forget_what_was_not_synced_and_miss_what_was() {
    let dir = tempfile::tempdir().unwrap();
    for mut subject in Subject::pair(dir.path()) {
        let put = |subject: &Subject, index: u64| {
            let mut fill =
                |batch: &mut dyn Batch| batch.put(Family::Log, &index.to_be_bytes(), b"x");
            subject.engine().write(Stamp::default(), 0, &mut fill).unwrap();
        };
        put(&subject, 1);
        subject.sync();
        put(&subject, 2);
        subject.cut_power(0, &[]).unwrap();
        assert_eq!((subject.entries(), subject.engine().sequence()), (vec![1], 1));
        put(&subject, 3);
        subject.sync();
        assert!(matches!(subject.cut_power(1, &[]), Err(Error::Damaged(_))));
    }
}

#[test]
fn both_drop_expired_rows_and_no_others() {
    let dir = tempfile::tempdir().unwrap();
    let real =
        rocks::Rocks::open(&dir.path().join("real"), DISK, &Options::default(), true).unwrap();
    let [_, twin] = Subject::pair(dir.path());
    let key = |scope: u64| [&[40][..], &scope.to_be_bytes()].concat();
    for engine in [&real, twin.engine()] {
        let mut fill = |batch: &mut dyn Batch| {
            (1..=2).for_each(|scope| batch.put(Family::Expiring, &key(scope), &[5]));
        };
        engine.write(Stamp::default(), 0, &mut fill).unwrap();
        engine.set_expiry(Scope::ROOT, Expiry { horizons: [(1, 6), (2, 5)].into(), next_scope: 3 });
        engine.flush(Scope::ROOT).unwrap();
        let family = rocks::handle(&real.db, Family::Expiring);
        real.db.compact_range_cf(&family, None::<&[u8]>, None::<&[u8]>);
        assert_eq!(
            engine.first(Family::Expiring, Span::default(), 9).unwrap(),
            [(key(2), vec![5])]
        );
    }
}
