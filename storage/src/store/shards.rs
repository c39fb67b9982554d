//! The replicas of shards that a node holds beside its root.
//!
//! One synced write makes a replica, and one removes it with all its rows. Its folder and its log's family are made
//! before the first, and cleared after the second or by the next start. A family is emptied but never dropped, so
//! the manifest and the write-ahead logs never speak of one that is gone.

use std::{collections::BTreeMap, sync::Arc};

use holdfast_model::ShardId;
use parking_lot::Mutex;

use super::Store;
use crate::{
    db::SHARDS_FOLDER,
    engine::{Doomed, Family, Scope},
    error::{Error, Result},
    roster,
};

#[derive(Default)]
pub(super) struct Held {
    stores: Mutex<BTreeMap<ShardId, Arc<Store>>>,
    /// Held while a replica is made or removed.
    changing: Mutex<()>,
}

impl Store {
    /// The shard that this is a replica of. `None` on the root.
    pub fn shard(&self) -> Option<ShardId> {
        self.state.db.scope.0
    }

    /// On the root: the replicas on disk, with their ids.
    pub fn shards(&self) -> Result<Vec<(ShardId, u64)>> {
        roster::read(&*self.state.db)
    }

    /// On the root: the store of each replica. All are open for as long as the root is. Does not block.
    pub fn open_shards(&self) -> Vec<(ShardId, Arc<Self>)> {
        self.held.stores.lock().clone().into_iter().collect()
    }

    /// On the root: the store of a replica, created durably if need be. Fails, without a fault, if the shard is stored
    /// under another id.
    pub fn open_shard(&self, shard: ShardId, replica: u64) -> Result<Arc<Self>> {
        let (db, _alone) = (&self.state.db, self.held.changing.lock());
        db.healthy()?;
        if self.shard().is_some() || shard.0 >= ShardId::LIMIT {
            return Err(Error::Bug(format!("this store cannot hold a shard {shard}")));
        }
        if let Some(held) = self.held.stores.lock().get(&shard) {
            let stored = held.identity().disk;
            let other = || format!("shard {shard} is stored as replica {stored}, not {replica}");
            return if stored == replica { Ok(Arc::clone(held)) } else { Err(Error::Bug(other())) };
        }
        // Release 0.1 must refuse the folder before it has a family which that would take for damage.
        self.commons.spool.journal.mark()?;
        db.check(db.engine.add_log(shard))?;
        self.state.log.write_synced(|batch| roster::enter(batch, shard, replica))?;
        db.check(self.take_in(shard, replica))
    }

    /// On the root: deletes a replica, if it is there. A kill leaves it whole or gone. Its store fails from now on
    /// with [`Error::Removed`], which is no fault.
    pub fn remove_shard(&self, shard: ShardId) -> Result<()> {
        let (db, _alone) = (&self.state.db, self.held.changing.lock());
        let Some(store) = self.held.stores.lock().remove(&shard) else { return db.healthy() };
        let (gone, spool) = (&store.state.db, &self.commons.spool);
        let last = store.retire()?;
        self.state.log.write_synced(|batch| {
            roster::strike(batch, shard);
            Family::SHARED.into_iter().for_each(|family| gone.scope.clear(family, batch));
            if let Some(last) = last {
                let [start, end] = [0, last + 1].map(u64::to_be_bytes);
                batch.delete_range(gone.scope.log(), &start..&end);
            }
        })?;
        db.engine.set_expiry(gone.scope, Default::default());
        let files = spool.bodies.files_of(gone.scope).into_iter().map(|file| file.number);
        for file in files {
            spool.close_file(file);
            db.check(spool.bodies.release(gone.scope, file))?;
        }
        db.check(db.files.remove_dir_all(&gone.shard_dir))?;
        db.check(db.files.sync_parent(&gone.shard_dir))?;
        db.check(db.engine.flush(gone.scope).and_then(|()| self.empty_log(gone.scope)))
    }

    /// Waits for what is under way, and lets nothing more begin. Returns the index of the last entry.
    fn retire(&self) -> Result<Option<u64>> {
        let (db, log) = (&self.state.db, &self.state.log);
        let _no_reclaim = self.reclaimer.reprieve();
        let _no_install = self.state.install_gate.write();
        log.spool.tails().seal(db.tenant);
        log.write_queued()?;
        let last = log.shelf.last_index()?;
        db.retire();
        log.spool.tails().remove(db.tenant);
        Ok(last)
    }

    /// Opens the replicas on disk, and clears away what a kill has left of others.
    pub(super) fn take_stock_of_shards(&self) -> Result<()> {
        let (db, listed) = (&self.state.db, BTreeMap::from_iter(self.shards()?));
        let logs = db.engine.shard_logs();
        if let Some(lost) = listed.keys().find(|shard| !logs.contains(shard)) {
            return Err(Error::Damaged(format!("the log of shard {lost} is missing")));
        }
        for shard in logs {
            let folder = db.shard_dir.join(SHARDS_FOLDER).join(shard.to_string());
            match listed.get(&shard) {
                Some(replica) => drop(self.take_in(shard, *replica)?),
                None => {
                    if db.files.exists(&folder) {
                        db.files.remove_dir_all(&folder)?;
                        db.files.sync_parent(&folder)?;
                    }
                    self.empty_log(Scope(Some(shard)))?;
                }
            }
        }
        Ok(())
    }

    fn take_in(&self, shard: ShardId, replica: u64) -> Result<Arc<Self>> {
        let db = Arc::new(self.state.db.of_shard(shard));
        db.files.create_dirs_durably(&db.shard_dir)?;
        let store = Arc::new(Self::on(db, Arc::clone(&self.commons), Some(replica))?);
        self.held.stores.lock().insert(shard, Arc::clone(&store));
        Ok(store)
    }

    /// Gives back the table files of a log whose entries are deleted.
    fn empty_log(&self, scope: Scope) -> Result<()> {
        let engine = &self.state.db.engine;
        if engine.log_files(scope)?.is_empty() {
            return Ok(());
        }
        engine.rewrite(scope, Doomed { indexes: 0..=u64::MAX, pinned: Vec::new() })
    }
}
