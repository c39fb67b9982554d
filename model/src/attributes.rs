//! The names and values that describe a message's sending.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
    ser::SerializeMap,
};
use smallvec::SmallVec;

/// Room for the sender's clock and address.
const USUAL_BYTES: usize = 64;

/// A small map of text, in the order of its names. Every message of a RocketMQ client has a few, and most readers
/// ignore them, so they share one allocation.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Attributes {
    text: String,
    /// Of each name and its value.
    lengths: SmallVec<[(u32, u32); 3]>,
}

impl Attributes {
    /// Each name and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lengths.iter().scan(&self.text[..], |rest, &(name, value)| {
            let pair;
            (pair, *rest) = rest.split_at((name + value) as usize);
            Some(pair.split_at(name as usize))
        })
    }

    /// The value of one name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find_map(|(own, value)| (own == name).then_some(value))
    }

    /// Whether the name has a value.
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// How many names there are.
    pub fn count(&self) -> usize {
        self.lengths.len()
    }

    /// The length of all names and values.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Replaces the value that the name had.
    pub fn set(&mut self, name: &str, value: &str) {
        self.remove(name);
        self.insert_at(self.place_of(name), name, value);
    }

    /// Does nothing if the name has no value.
    pub fn remove(&mut self, name: &str) {
        if let Some(value) = self.get(name) {
            let (bytes, (place, start)) = (name.len() + value.len(), self.place_of(name));
            self.text.drain(start..start + bytes);
            self.lengths.remove(place);
        }
    }

    /// How many pairs and bytes come before a name.
    fn place_of(&self, name: &str) -> (usize, usize) {
        let before = self.iter().take_while(|(own, _)| *own < name);
        before.fold((0, 0), |(pairs, bytes), (own, value)| {
            (pairs + 1, bytes + own.len() + value.len())
        })
    }

    fn insert_at(&mut self, (place, start): (usize, usize), name: &str, value: &str) {
        let length = |text: &str| u32::try_from(text.len()).expect("a request is far below 4 GiB");
        self.text.reserve(USUAL_BYTES.saturating_sub(self.text.len()));
        self.text.insert_str(start, name);
        self.text.insert_str(start + name.len(), value);
        self.lengths.insert(place, (length(name), length(value)));
    }

    /// For a name that follows all others.
    fn push(&mut self, name: &str, value: &str) {
        self.insert_at((self.count(), self.bytes()), name, value);
    }
}

impl<N: AsRef<str>, V: AsRef<str>> Extend<(N, V)> for Attributes {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(name, value)| self.set(name.as_ref(), value.as_ref()));
    }
}

impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut all = Self::default();
        all.extend(pairs);
        all
    }
}

/// Takes linear time, so it suits a map whose size is yet to be checked.
impl From<BTreeMap<String, String>> for Attributes {
    fn from(map: BTreeMap<String, String>) -> Self {
        let mut all = Self::default();
        map.iter().for_each(|(name, value)| all.push(name, value));
        all
    }
}

impl From<&Attributes> for BTreeMap<String, String> {
    fn from(all: &Attributes) -> Self {
        let mut map = Self::new();
        map.extend(all.iter().map(|(name, value)| (name.into(), value.into())));
        map
    }
}

impl fmt::Debug for Attributes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.count()))?;
        self.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

/// For the log, which has them in order.
impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Pairs)
    }
}

struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Attributes;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a map of text")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Attributes, A::Error> {
        let mut all = Attributes::default();
        while let Some((name, value)) = map.next_entry()? {
            all.push(name, value);
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        option,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn they_change_and_are_stored_as_a_map_is(changes in vec(("[abé]{0,2}", option::of("[x名]{0,3}")), 0..12)) {
            let (mut all, mut map) = (Attributes::default(), BTreeMap::new());
            for (name, value) in changes {
                match value {
                    Some(value) => (all.set(&name, &value), map.insert(name, value)),
                    None => (all.remove(&name), map.remove(&name)),
                };
                prop_assert_eq!(&BTreeMap::from(&all), &map);
            }
            let stored = postcard::to_stdvec(&map)?;
            prop_assert_eq!(&postcard::to_stdvec(&all)?, &stored);
            prop_assert_eq!(&postcard::from_bytes::<Attributes>(&stored)?, &all);
            prop_assert_eq!(Attributes::from(map), all);
        }
    }
}
