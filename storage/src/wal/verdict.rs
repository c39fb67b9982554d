//! Tells a tail that a power cut tore from damage to what was synced.
//!
//! The WALs are good up to the first write that is missing. Whatever follows may go, unless something shows that
//! the missing write was synced: the store's marks, the manifest, or the stamp of a write beyond it.

use super::{
    manifest::Manifest,
    writes::{self, Write},
};

/// A WAL that the store still needs.
#[derive(Debug)]
pub(crate) struct Wal {
    pub(crate) number: u64,
    pub(crate) size: usize,
    pub(crate) writes: Vec<Write>,
}

impl Wal {
    /// Given a `disk`, only writes with its stamp count.
    pub(crate) fn read(number: u64, file: &[u8], disk: Option<u64>) -> Self {
        Self {
            number,
            size: file.len(),
            writes: writes::read(file, disk).map(|(write, _)| write).collect(),
        }
    }
}

/// How many bytes of each WAL can be replayed without passing a hole, and the sequence number that they reach.
fn unbroken(manifest: &Manifest, wals: &[Wal]) -> (Vec<usize>, u64) {
    let mut next = None;
    let lengths = wals.iter().map(|wal| {
        let follows = |write: &&Write| {
            // An installed snapshot takes sequence numbers that no WAL has.
            let leaps = write.first <= manifest.flushed + 1 && Some(write.first) > next;
            // A file system may fill a torn file with the blocks of a deleted one.
            let is_stale = write.stamp.is_some()
                && wal.number >= manifest.unflushed_wal
                && write.first <= manifest.flushed;
            let follows = write.adjoins && !is_stale && (Some(write.first) == next || leaps);
            next = if follows { Some(write.next) } else { next };
            follows
        };
        wal.writes.iter().take_while(follows).last().map_or(0, |write| write.end)
    });
    (lengths.collect(), manifest.flushed.max(next.unwrap_or(0).saturating_sub(1)))
}

/// How many bytes of each WAL to keep, or why the store is damaged. `marked` is known to be synced.
pub(crate) fn judge(manifest: &Manifest, wals: &[Wal], marked: u64) -> Result<Vec<usize>, String> {
    let (lengths, reached) = unbroken(manifest, wals);
    for (number, synced) in &manifest.synced_wals {
        let whole = wals.iter().position(|wal| wal.number == *number).map_or(0, |at| lengths[at]);
        if (whole as u64) < *synced {
            return Err(format!(
                "{number:06}.log is whole up to byte {whole}, but was synced up to byte {synced}"
            ));
        }
    }
    let stamps = wals.iter().flat_map(|wal| &wal.writes).filter_map(|write| write.stamp);
    let synced = stamps.map(|stamp| stamp.synced).fold(marked, u64::max);
    if reached < synced {
        return Err(format!(
            "the write-ahead log is whole up to write {reached}, but was synced up to write {synced}"
        ));
    }
    Ok(lengths)
}

#[cfg(test)]
mod tests {
    use super::{super::writes::Stamp, *};

    /// Files are parted by `|`. A write is its sequence number, and `:n` if `n` was synced before it. `_` is a
    /// hole. Each of them takes one byte.
    fn wals(sketch: &str) -> Vec<Wal> {
        let files = sketch.split('|').zip(5..).map(|(file, number)| {
            let words: Vec<_> = file.split_whitespace().collect();
            let writes = words.iter().enumerate().filter_map(|(at, word)| {
                let (first, synced) = word.split_once(':').unwrap_or((word, "0"));
                let first = first.parse().ok()?;
                let stamp = Some(Stamp { synced: synced.parse().unwrap(), state: 0 });
                let adjoins = at == 0 || words[at - 1] != "_";
                Some(Write { first, next: first + 1, stamp, adjoins, end: at + 1 })
            });
            Wal { number, size: words.len(), writes: writes.collect() }
        });
        files.collect()
    }

    #[test]
    fn only_what_nothing_shows_to_be_synced_is_dropped() {
        let manifest = Manifest { flushed: 10, unflushed_wal: 5, ..Manifest::default() };
        for (case, sketch, marked, want) in [
            ("whole", "11 12 | 13", 13, Some(vec![2, 1])),
            ("all in tables", "", 10, Some(vec![0])),
            ("a torn end", "11 12 _", 12, Some(vec![2])),
            ("a marked end is torn", "11 12 _", 13, None),
            ("a marked end is cut off", "11 12", 13, None),
            ("a hole with unsynced writes behind", "11 _ 13:11 14:11", 0, Some(vec![1])),
            ("a hole that a later write knew as synced", "11 _ 13:11 14:12", 0, None),
            ("a hole between files", "11 | 13:11 | 14:11", 11, Some(vec![1, 0, 0])),
            ("a synced hole between files", "11 | 13:12", 0, None),
            ("litter between files", "11 _ | 12:11", 12, Some(vec![1, 1])),
            ("the first file is lost", "13:10", 10, Some(vec![0])),
            ("writes out of order", "11 13 12", 11, Some(vec![1])),
            ("a write twice", "11 12 12", 12, Some(vec![2])),
            ("the blocks of a spent file", "3 4", 10, Some(vec![0])),
        ] {
            assert_eq!(judge(&manifest, &wals(sketch), marked).ok(), want, "{case}");
        }
    }

    #[test]
    fn a_file_that_was_closed_and_synced_must_be_whole() {
        let synced_wals = [(5, 2)].into();
        let manifest =
            Manifest { flushed: 10, unflushed_wal: 6, synced_wals, ..Manifest::default() };
        for (case, sketch, want) in [
            ("a snapshot was installed after it", "7 8 | 11", Some(vec![2, 1])),
            ("harmed", "7 _ | 11", None),
            ("cut short", "7 | 11", None),
        ] {
            assert_eq!(judge(&manifest, &wals(sketch), 0).ok(), want, "{case}");
        }
    }
}
