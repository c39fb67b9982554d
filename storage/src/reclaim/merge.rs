//! Decides which of the log's small files to merge.
//!
//! Reclaiming leaves a file for each memtable that held anything long-lived, however little. Merging them has
//! to be paid for by something other than freed bytes, so no file may be more than half of its run: each
//! rewrite of a byte then doubles the file that it is in, until that file is no longer small.

use std::ops::Range;

/// A file of this size is never merged.
const LARGE_BYTES: u64 = 2 << 20;
/// Fewer files than this are not worth a compaction.
const MIN_RUN_FILES: usize = 8;
/// Well below the 64 MiB at which RocksDB would split the output again.
const MAX_RUN_BYTES: u64 = LARGE_BYTES * MIN_RUN_FILES as u64;

/// Given the sizes of files in the order of their entries, the positions of each run to make one file of.
pub(crate) fn runs(sizes: &[u64]) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    while start < sizes.len() {
        match longest_leading_run(&sizes[start..]) {
            Some(files) => {
                runs.push(start..start + files);
                start += files;
            }
            None => start += 1,
        }
    }
    runs
}

fn longest_leading_run(sizes: &[u64]) -> Option<usize> {
    let (mut total, mut largest, mut longest) = (0u64, 0u64, None);
    for (files, &size) in (1usize..).zip(sizes) {
        total += size;
        largest = largest.max(size);
        if size >= LARGE_BYTES || total > MAX_RUN_BYTES {
            break;
        }
        if files >= MIN_RUN_FILES && largest <= total / 2 {
            longest = Some(files);
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_neighbours_are_merged_when_each_of_them_doubles() {
        const LARGE: u64 = LARGE_BYTES;
        // Files are given as (how many, size), and runs as (start, end).
        for (case, files, want) in [
            ("too few", vec![(7, 10)], vec![]),
            ("just enough", vec![(8, 10)], vec![(0, 8)]),
            ("one is half of the run", vec![(1, 70), (7, 10)], vec![(0, 8)]),
            ("one is more than half", vec![(1, 71), (7, 10)], vec![]),
            ("bigger ones on both sides", vec![(1, 900), (8, 10), (1, 9_000)], vec![(1, 9)]),
            ("two bigger ones carry each other", vec![(1, 900), (7, 10), (1, 900)], vec![(0, 9)]),
            ("a large one between", vec![(7, 10), (1, LARGE), (8, 10)], vec![(8, 16)]),
            ("all large", vec![(8, LARGE)], vec![]),
            ("more than one run holds", vec![(17, LARGE - 1)], vec![(0, 8), (8, 16)]),
        ] {
            let sizes: Vec<u64> =
                files.into_iter().flat_map(|(count, size)| vec![size; count]).collect();
            let got: Vec<_> = runs(&sizes).into_iter().map(|run| (run.start, run.end)).collect();
            assert_eq!(got, want, "{case}");
        }
    }

    #[test]
    fn a_long_trickle_leaves_few_files_and_is_rewritten_few_times() {
        let (mut sizes, mut written, mut rewritten) = (Vec::<u64>::new(), 0u64, 0u64);
        for step in 0..20_000u64 {
            let size = 1_000 + step * 7_919 % 3_000;
            sizes.push(size);
            written += size;
            for run in runs(&sizes).into_iter().rev() {
                let merged: u64 = sizes.drain(run.clone()).sum();
                sizes.insert(run.start, merged);
                rewritten += merged;
            }
            assert!(sizes.len() < 100, "{sizes:?}");
        }
        assert!(rewritten <= 12 * written, "{rewritten} bytes rewritten for {written}");
    }
}
