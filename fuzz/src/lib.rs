//! Runs fuzz targets. A target is a unit test whose name begins with `fuzz_`, so it can reach what is private.
//!
//! As an ordinary test it tries its seeds and a few damaged copies of them, the same ones each time. Under
//! `scripts/fuzz` it hands itself to libFuzzer.

#[cfg(feature = "libfuzzer")]
mod libfuzzer;

use rand::{RngExt, SeedableRng, rngs::SmallRng};

const DAMAGED_COPIES: usize = 100;
const SEPARATOR: &[u8] = b"<|>";

/// Gives bytes to a parser, and panics if that breaks a promise. `None` if the parser refuses them.
pub type Check = fn(&[u8]) -> Option<()>;

/// Takes each check with its seeds, which it must accept. The first byte of an input picks the check.
pub fn run(checks: &[(Check, Vec<Vec<u8>>)]) {
    let target = |input: &[u8]| {
        let (pick, input) = input.split_first()?;
        checks.get(usize::from(*pick))?.0(input)
    };
    let mut seeds = Vec::new();
    for (pick, (_, own)) in (0..).zip(checks) {
        seeds.extend(own.iter().map(|seed| [&[pick], &seed[..]].concat()));
    }
    for seed in &seeds {
        assert!(target(seed).is_some(), "a seed is refused: {}", seed.escape_ascii());
    }
    #[cfg(feature = "libfuzzer")]
    libfuzzer::run_if_asked(&seeds, &target);

    let mut random = SmallRng::seed_from_u64(1);
    for mut input in seeds.iter().cycle().take(DAMAGED_COPIES).cloned() {
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(1..input.len());
            input[at] = random.random();
        }
        let outcome = std::panic::catch_unwind(|| target(&input));
        assert!(outcome.is_ok(), "the input was {}", input.escape_ascii());
    }
}

/// Makes one input of several parts. Unlike lengths, a separator survives a part's growing or shrinking.
pub fn join(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    Vec::from_iter(parts.iter().map(AsRef::as_ref)).join(SEPARATOR)
}

/// The inverse of [`join`].
pub fn split(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let all = rest?;
        let end = all.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &all[end + SEPARATOR.len()..]);
        Some(&all[..end.unwrap_or(all.len())])
    })
}
