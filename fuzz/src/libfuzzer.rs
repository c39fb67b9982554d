//! Runs libFuzzer inside a test, and does for it what it expects of a sanitizer and of a main thread.

#![expect(unsafe_code, reason = "libFuzzer has a C interface")]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    env,
    ffi::{CString, c_char, c_int},
    fs, panic,
    path::Path,
    process, ptr, slice,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use libfuzzer_sys as _;

const PATIENCE: Duration = Duration::from_secs(10);

type Target<'a> = &'a dyn Fn(&[u8]) -> Option<()>;
type AllocationHook = extern "C" fn(*const u8, usize);

static HAS_RUN: AtomicBool = AtomicBool::new(false);
static ON_ALLOCATION: OnceLock<AllocationHook> = OnceLock::new();
thread_local!(static TARGET: Cell<Option<Target<'static>>> = const { Cell::new(None) });

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: &mut c_int,
        arguments: &mut *const *const c_char,
        run: extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// Does not return if `FUZZ_CORPUS` names a folder. `FUZZ_FLAGS` has libFuzzer's flags, one on each line.
pub(crate) fn run_if_asked(seeds: &[Vec<u8>], target: Target<'_>) {
    let Ok(corpus) = env::var("FUZZ_CORPUS") else { return };
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("a corpus");
    }
    // libFuzzer saves the input on an abort.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort()
    }));
    watch_for_hangs();

    let flags = env::var("FUZZ_FLAGS").unwrap_or_default();
    let words = ["fuzz", &corpus].into_iter().chain(flags.lines());
    let words: Vec<_> = words.map(|word| CString::new(word).expect("no NUL")).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    let mut count = words.len().try_into().expect("a few flags");
    // SAFETY: the process ends in this function, so the target and the words outlive every use.
    process::exit(unsafe {
        TARGET.set(Some(std::mem::transmute::<Target<'_>, Target<'static>>(target)));
        LLVMFuzzerRunDriver(&mut count, &mut pointers.as_ptr(), run_one)
    })
}

extern "C" fn run_one(start: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer passes a buffer of that length, which is never null.
    let input = unsafe { slice::from_raw_parts(start, length) };
    TARGET.get().expect("the driver calls back on its own thread")(input);
    HAS_RUN.store(true, Relaxed);
    0
}

/// libFuzzer's own alarm goes to the main thread, where it is ignored.
#[expect(clippy::disallowed_methods, reason = "nothing here is simulated")]
fn watch_for_hangs() {
    thread::spawn(|| {
        loop {
            thread::sleep(PATIENCE);
            assert!(HAS_RUN.swap(false, Relaxed), "an input has taken more than {PATIENCE:?}");
        }
    });
}

/// Without this, `-malloc_limit_mb` does nothing.
#[unsafe(no_mangle)]
extern "C" fn __sanitizer_install_malloc_and_free_hooks(
    on_allocation: AllocationHook,
    _on_free: extern "C" fn(*const u8),
) -> c_int {
    ON_ALLOCATION.set(on_allocation).is_ok().into()
}

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

struct Reporting;

fn report(bytes: usize) {
    ON_ALLOCATION.get().inspect(|hook| hook(ptr::null(), bytes));
}

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        report(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        report(layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        report(bytes);
        unsafe { System.realloc(start, layout, bytes) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        unsafe { System.dealloc(start, layout) }
    }
}
