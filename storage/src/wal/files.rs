//! Finds RocksDB's files in its folder.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use super::verdict::Wal;
use crate::error::{Error, Result};

/// The path and the bytes of the manifest in use.
pub(crate) fn manifest(folder: &Path) -> Result<(PathBuf, Vec<u8>)> {
    let current = needed(&folder.join("CURRENT"))?;
    let name = str::from_utf8(&current).ok().and_then(|line| line.strip_suffix('\n'));
    let name = name
        .filter(|name| name.strip_prefix("MANIFEST-").is_some_and(|it| it.parse::<u64>().is_ok()))
        .ok_or_else(|| Error::Damaged("CURRENT names no manifest".into()))?;
    Ok((folder.join(name), needed(&folder.join(name))?))
}

/// The WALs from number `oldest` on. Given a `disk`, only writes with its stamp count.
pub(crate) fn wals(folder: &Path, oldest: u64, disk: Option<u64>) -> io::Result<Vec<Wal>> {
    let read = |(number, path)| Ok(Wal::read(number, &fs::read(path)?, disk));
    numbered(folder, "log")?.split_off(&oldest).into_iter().map(read).collect()
}

pub(crate) fn wal_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:06}.log"))
}

/// The files with this extension, by number.
pub(crate) fn numbered(folder: &Path, extension: &str) -> io::Result<BTreeMap<u64, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        if let Some(number) = number.filter(|_| path.extension().is_some_and(|it| it == extension))
        {
            files.insert(number, path);
        }
    }
    Ok(files)
}

fn needed(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::Damaged(format!("{} is missing", path.display())),
        _ => error.into(),
    })
}
