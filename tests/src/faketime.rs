//! Finds libfaketime, which gives a process clocks of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The library to preload.
pub fn faketime_library() -> Result<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [multiarch.as_str(), "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    let candidates = folders.map(|folder| Path::new(folder).join("faketime/libfaketimeMT.so.1"));
    candidates.into_iter().find(|path| path.is_file()).context("needs libfaketime")
}
