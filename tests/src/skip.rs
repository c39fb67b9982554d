//! Says that a test did not run.

use std::io::{self, Write};

/// Writes past the test harness, which hides what a passing test prints.
pub fn say_skipped(what: &str, because: &str) {
    _ = writeln!(io::stderr(), "SKIPPED, because {because}: {what}");
}
