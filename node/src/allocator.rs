//! jemalloc, in place of `malloc` too, so that RocksDB uses it. glibc's keeps what a burst of large messages has
//! freed, in each thread's arena, far beyond the memory budget.

use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

/// Freed pages go back to the system within a second, and those of a message of a megabyte or more at once.
#[expect(unsafe_code, reason = "jemalloc reads its settings from this symbol, as a C string")]
#[cfg_attr(target_vendor = "apple", unsafe(export_name = "_rjem_malloc_conf"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(export_name = "malloc_conf"))]
static SETTINGS: &u8 =
    &c"narenas:2,dirty_decay_ms:1000,muzzy_decay_ms:0,oversize_threshold:1048576"
        .to_bytes_with_nul()[0];
