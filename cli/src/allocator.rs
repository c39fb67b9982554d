//! Gives freed memory back to the system. By default glibc keeps what a burst of large messages has freed, in each
//! thread's arena, far beyond the memory budget.
//!
//! Rust's allocations go to jemalloc. RocksDB's stay with `malloc`: jemalloc reads the clock as it starts, so in
//! that place it hangs under any preloaded library that intercepts clocks and allocates, such as libfaketime.

use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

/// Freed pages go back to the system within a second, and those of the largest messages at once.
#[expect(unsafe_code, reason = "jemalloc reads its settings from this symbol, as a C string")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS: &u8 =
    &c"narenas:2,dirty_decay_ms:1000,muzzy_decay_ms:0,oversize_threshold:4194304"
        .to_bytes_with_nul()[0];

/// Has `malloc` map each large block by itself, and share two arenas among all threads. The block of a merged
/// log entry is not large, or each read of one would fault its pages in anew.
pub(crate) fn tune_malloc() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "`mallopt` takes two numbers, and has no safe wrapper")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}
