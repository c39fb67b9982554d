//! Holdfast's commit log and state in RocksDB.
