//! How Holdfast configures RocksDB.

use holdfast_model::ShardId;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, DBRecoveryMode, LogLevel,
};

use super::Family;
use crate::options::Options;

/// Tables go to the disk in steps of this size, each waiting for the last, so that the WAL's fsync never queues
/// behind a whole memtable.
const WRITE_STEP: u64 = 128 << 10;
/// The step in which a shard's memtable grows, and so what a single entry costs.
const SHARD_ARENA: usize = 64 << 10;

pub(super) fn db_options(options: &Options, create: bool) -> rocksdb::Options {
    let strict = rocksdb::Options::default().get_options_from_string("strict_bytes_per_sync=true");
    let mut db = strict.expect("RocksDB has this option, and its bindings no setter for it");
    db.create_if_missing(create);
    db.create_missing_column_families(create);
    // Torn tails are gone by now: see `wal`.
    db.set_wal_recovery_mode(DBRecoveryMode::AbsoluteConsistency);
    db.set_track_and_verify_wals_in_manifest(true);
    // WALs wait for the state's flush and are then deleted together, which stalls fsyncs where ext4 discards.
    db.set_max_total_wal_size(options.share(16) as u64 * 2);
    // While a flush lags, nothing else would bound the memtables of many busy logs.
    db.set_db_write_buffer_size(options.share(16) * 3 + usize::from(ShardId::LIMIT) * SHARD_ARENA);
    // The limit on the WALs and these keep the start time independent of the size of the log.
    db.set_max_open_files(256);
    db.set_skip_stats_update_on_db_open(true);
    db.set_max_file_opening_threads(1);
    db.set_max_background_jobs(2);
    db.set_bytes_per_sync(WRITE_STEP);
    db.set_writable_file_max_buffer_size(WRITE_STEP);
    // Waiting writers would spin on a core that the others need.
    db.set_enable_write_thread_adaptive_yield(false);
    db.set_allow_concurrent_memtable_write(false);
    db.set_max_manifest_file_size(16 << 20);
    db.set_manifest_preallocation_size(64 << 10);
    db.set_log_level(LogLevel::Warn);
    db.set_max_log_file_size(1 << 20);
    db.set_keep_log_file_num(2);
    db.set_stats_dump_period_sec(0);
    db
}

pub(super) fn family_options(family: Family, options: &Options, cache: &Cache) -> rocksdb::Options {
    let mut tuning = rocksdb::Options::default();
    if family == Family::Expiring {
        // A write has each table's rows in order, so the place of one is sought from that of the last.
        let hinted =
            tuning.get_options_from_string("memtable_insert_with_hint_prefix_extractor=fixed:3");
        tuning = hinted.expect("RocksDB has this option, and its bindings no setter for it");
        // Hashes spread over all of the next level, which each compaction therefore rewrites.
        tuning.set_level_zero_file_num_compaction_trigger(8);
    }
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    table.set_cache_index_and_filter_blocks(true);
    tuning.set_compression_type(DBCompressionType::None);
    match family {
        Family::Log | Family::ShardLog(_) => {
            // Keys only grow, so files never overlap and move to the last level without being rewritten.
            tuning.set_num_levels(2);
            tuning.set_periodic_compaction_seconds(0);
            tuning.set_ttl(0);
            tuning.set_write_buffer_size(options.share(16));
            tuning.set_max_write_buffer_number(3);
            table.set_block_size(8 << 10);
            if family != Family::Log {
                tuning.set_arena_block_size(SHARD_ARENA);
            }
        }
        Family::State | Family::Expiring => {
            tuning.set_write_buffer_size(options.share(32));
            tuning.set_target_file_size_base(8 << 20);
            tuning.set_max_bytes_for_level_base(64 << 20);
            tuning.set_periodic_compaction_seconds(24 * 60 * 60);
            table.set_bloom_filter(10.0, false);
            table.set_pin_l0_filter_and_index_blocks_in_cache(true);
            // A filter that has dropped out of the cache would otherwise be read whole for each key.
            table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
            table.set_partition_filters(true);
        }
        Family::Meta => {
            tuning.set_write_buffer_size(1 << 20);
            tuning.set_target_file_size_base(2 << 20);
            tuning.set_max_bytes_for_level_base(8 << 20);
        }
    }
    tuning.set_block_based_table_factory(&table);
    tuning
}
