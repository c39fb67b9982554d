//! Remembers roughly which ids were stored lately, so that apply seldom asks the disk for one that is new.
//!
//! It changes no result: it rules out only what is sure not to be there.

use std::collections::BTreeMap;

/// A period of 131 s holds the default window.
pub(crate) const PERIOD_BITS: u32 = 17;
const FIRST_WORDS: usize = 1 << 13;
const GROWTH: usize = 8;
/// Up to here, about one new id in 200 passes for a known one.
const IDS_IN_A_WORD: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) period: u64,
    pub(crate) hash: u64,
}

pub(crate) struct Sightings {
    /// The first period of which it has seen every entry, once it has seen any.
    first_whole: Option<u64>,
    /// The latest two.
    periods: BTreeMap<u64, Filter>,
    largest_words: usize,
}

/// Bloom filters that set four bits of one word. Each is larger than the last, and the largest takes all the rest.
#[derive(Default)]
struct Filter {
    parts: Vec<Vec<u64>>,
    in_last_part: usize,
}

fn position(hash: u64, part: &[u64]) -> (usize, u64) {
    let word =
        usize::try_from(((hash >> 32) * part.len() as u64) >> 32).expect("it is below the length");
    (word, (0..4).fold(0, |bits, turn| bits | 1 << (hash >> (6 * turn) & 63)))
}

impl Sightings {
    /// It takes a little more than `bytes` when it is full.
    pub(crate) fn new(bytes: usize) -> Self {
        let largest_words = (bytes / 2 / size_of::<u64>()).max(FIRST_WORDS);
        Self { first_whole: None, periods: BTreeMap::new(), largest_words }
    }

    /// Must come before each entry.
    pub(crate) fn advance(&mut self, previous_time_ms: u64, time_ms: u64) {
        // Not by the previous entry's time: a salvaged store may have rows of entries that it has lost.
        let first_whole = if previous_time_ms == 0 { 0 } else { (time_ms >> PERIOD_BITS) + 1 };
        self.first_whole.get_or_insert(first_whole);
        self.periods.retain(|period, _| period + 1 >= time_ms >> PERIOD_BITS);
    }

    pub(crate) fn note(&mut self, Sighting { period, hash }: Sighting) {
        let Filter { parts, in_last_part } = self.periods.entry(period).or_default();
        let words = parts.last().map_or(0, Vec::len);
        if words < self.largest_words && *in_last_part == words * IDS_IN_A_WORD {
            parts.push(vec![0; (words * GROWTH).clamp(FIRST_WORDS, self.largest_words)]);
            *in_last_part = 0;
        }
        let part = parts.last_mut().expect("an empty filter has just grown");
        let (word, bits) = position(hash, part);
        part[word] |= bits;
        *in_last_part += 1;
    }

    /// The period must be the present one or the last.
    pub(crate) fn rules_out(&self, Sighting { period, hash }: Sighting) -> bool {
        let lacks = |part: &Vec<u64>| {
            let (word, bits) = position(hash, part);
            part[word] & bits != bits
        };
        self.first_whole.is_some_and(|first| period >= first)
            && self.periods.get(&period).is_none_or(|filter| filter.parts.iter().all(lacks))
    }
}

#[cfg(test)]
mod tests {
    use holdfast_model::text_hash;

    use super::*;

    const PERIOD_MS: u64 = 1 << PERIOD_BITS;

    fn of(period: u64, id: u32) -> Sighting {
        Sighting { period, hash: text_hash(&id.to_string()) }
    }

    #[test]
    fn nothing_is_ruled_out_in_a_period_that_began_before_the_start() {
        let mut sightings = Sightings::new(0);
        sightings.advance(4 * PERIOD_MS, 5 * PERIOD_MS + 1);
        assert!(!sightings.rules_out(of(4, 1)) && !sightings.rules_out(of(5, 1)));
        sightings.advance(5 * PERIOD_MS + 1, 6 * PERIOD_MS);
        assert!(!sightings.rules_out(of(5, 1)) && sightings.rules_out(of(6, 1)));
    }

    #[test]
    fn what_was_noted_is_never_ruled_out_and_the_rest_nearly_always() {
        for (bytes, least_ruled_out) in [(8 << 20, 9800), (0, 1)] {
            let mut sightings = Sightings::new(bytes);
            sightings.advance(0, PERIOD_MS);
            (0..300_000).for_each(|id| sightings.note(of(1, id)));
            sightings.advance(PERIOD_MS, 3 * PERIOD_MS - 1);
            assert!((0..300_000).all(|id| !sightings.rules_out(of(1, id))));
            let ruled_out = (300_000..310_000).filter(|id| sightings.rules_out(of(1, *id))).count();
            assert!(ruled_out >= least_ruled_out, "{ruled_out}");
            sightings.advance(3 * PERIOD_MS - 1, 3 * PERIOD_MS);
            assert!(sightings.periods.is_empty());
        }
    }
}
