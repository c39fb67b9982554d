//! Answers the C library's calls for the time and for randomness, so that `std`, tokio, `rand`, every hash map and
//! every dependency get the simulator's without knowing it.
//!
//! The linker prefers a program's own definitions to the C library's. Until [`take_over`], they ask the kernel.

use std::{
    sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};

/// Since the run began.
pub(crate) type Micros = u64;
pub(crate) const MILLISECOND: Micros = 1_000;
pub(crate) const SECOND: Micros = 1_000_000;

/// When every run begins: January 2027.
const EPOCH: Micros = 1_800_000_000 * SECOND;

static TAKEN_OVER: AtomicBool = AtomicBool::new(false);
static NOW: AtomicU64 = AtomicU64::new(0);
static CLOCK_ERROR: AtomicI64 = AtomicI64::new(0);
static ENTROPY: Mutex<Option<Xoshiro256PlusPlus>> = Mutex::new(None);

/// Cannot be undone, and must come before any use of randomness: so each run has a process of its own.
pub(crate) fn take_over(seed: u64) -> Result<()> {
    *ENTROPY.lock() = Some(Xoshiro256PlusPlus::seed_from_u64(!seed));
    TAKEN_OVER.store(true, Relaxed);
    let before = ENTROPY.lock().clone();
    rand::random::<u8>();
    ensure!(
        *ENTROPY.lock() != before
            && SystemTime::UNIX_EPOCH.elapsed()? == Duration::from_micros(EPOCH),
        "the clock and randomness cannot be replaced here: the simulator needs Linux with glibc"
    );
    Ok(())
}

pub(crate) fn now() -> Micros {
    NOW.load(Relaxed)
}

pub(crate) fn advance_to(time: Micros) {
    NOW.fetch_max(time, Relaxed);
}

/// By how many microseconds the wall clock is wrong for the code that runs next.
pub(crate) fn set_clock_error(error: i64) {
    CLOCK_ERROR.store(error, Relaxed);
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "these take the place of C functions, and keep to their contracts")]
mod replaced {
    use libc::{c_int, c_long, c_uint, clockid_t, cpu_set_t, pid_t, syscall, timespec};
    use rand::Rng;

    use super::*;

    fn narrow(result: c_long) -> c_int {
        result.try_into().unwrap_or(-1)
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn clock_gettime(clock: clockid_t, into: *mut timespec) -> c_int {
        if !TAKEN_OVER.load(Relaxed) {
            return narrow(unsafe { syscall(libc::SYS_clock_gettime, clock, into) });
        }
        let error = if clock == libc::CLOCK_REALTIME { CLOCK_ERROR.load(Relaxed) } else { 0 };
        let time = (EPOCH + now()).cast_signed() + error;
        unsafe {
            into.write(timespec { tv_sec: time / 1_000_000, tv_nsec: time % 1_000_000 * 1000 })
        };
        0
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn getrandom(into: *mut u8, length: usize, flags: c_uint) -> c_long {
        match &mut *ENTROPY.lock() {
            None => return unsafe { syscall(libc::SYS_getrandom, into, length, flags) },
            // Callers probe for the function with no buffer.
            Some(_) if length == 0 => {}
            Some(entropy) => unsafe {
                into.write_bytes(0, length);
                entropy.fill_bytes(std::slice::from_raw_parts_mut(into, length));
            },
        }
        length.try_into().unwrap_or(-1)
    }

    /// One core on every machine. `dashmap` shards by their number, which decides the order of its entries.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn sched_getaffinity(pid: pid_t, size: usize, into: *mut cpu_set_t) -> c_int {
        unsafe { into.cast::<u8>().write_bytes(0, size) };
        if !TAKEN_OVER.load(Relaxed) {
            return narrow(unsafe { syscall(libc::SYS_sched_getaffinity, pid, size, into) }).min(0);
        }
        unsafe { into.cast::<u8>().write(1) };
        0
    }

    /// A consumer puts it into its name.
    #[unsafe(no_mangle)]
    extern "C" fn getpid() -> pid_t {
        if TAKEN_OVER.load(Relaxed) { 1000 } else { narrow(unsafe { syscall(libc::SYS_getpid) }) }
    }
}
