//! Finds any of a set of texts. Unlike an automaton, it takes one more without being built again.

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    ops::{Bound, Range},
};

use zeroize::{Zeroize, Zeroizing};

/// How many bytes a search may compare for each byte that it covers. Ordinary secrets need about one.
const WORK_PER_BYTE: usize = 32;

#[derive(Default)]
pub(super) struct Finder {
    /// Each with how often it was added.
    texts: BTreeMap<Text, usize>,
    /// A bit for each pair of bytes that a text has begun with. It spares most places the search.
    starts: Vec<u64>,
    longest: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Text(Box<[u8]>);

impl Finder {
    /// A text of one byte is never found.
    pub fn add(&mut self, text: String) {
        let Some((word, bit)) = start_of(text.as_bytes()) else { return };
        self.starts.resize(1 << 10, 0);
        self.starts[word] |= bit;
        self.longest = self.longest.max(text.len());
        *self.texts.entry(text.into()).or_default() += 1;
    }

    pub fn remove(&mut self, text: String) {
        if let Some((text, count @ 2..)) = self.texts.remove_entry(&Text::from(text)) {
            self.texts.insert(text, count - 1);
        }
    }

    /// No text is longer than this.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// The longest match at each place before `end`, in order. If texts that overlap make the search too costly, all the
    /// rest counts as a match.
    pub fn find(&self, text: &[u8], end: usize) -> impl Iterator<Item = Range<usize>> {
        let places = 0..if self.texts.is_empty() { 0 } else { end };
        let mut work_left = WORK_PER_BYTE * text.len().min(end + self.longest);
        places.filter_map(move |start| {
            start_of(&text[start..]).filter(|(word, bit)| self.starts[*word] & bit != 0)?;
            Some(start..start + self.longest_at_start(&text[start..], &mut work_left)?)
        })
    }

    /// A text that `all` begins with sorts before it, and so does every text in between, which begins with that too.
    fn longest_at_start(&self, all: &[u8], work_left: &mut usize) -> Option<usize> {
        let mut rest = all;
        while *work_left > 0 {
            let (Text(before), _) =
                self.texts.range::<[u8], _>((Bound::Unbounded, Bound::Included(rest))).next_back()?;
            let common = before.iter().zip(rest).take_while(|(a, b)| a == b).count();
            *work_left = work_left.saturating_sub(1 + common);
            if common == before.len() {
                return Some(common);
            }
            rest = &rest[..common];
        }
        Some(all.len())
    }
}

fn start_of(text: &[u8]) -> Option<(usize, u64)> {
    let pair = usize::from(u16::from_ne_bytes(*text.first_chunk()?));
    Some((pair / 64, 1 << (pair % 64)))
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(Zeroizing::new(text).as_bytes().into())
    }
}

impl Borrow<[u8]> for Text {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_search_that_is_too_costly_takes_the_rest_for_a_match() {
        let mut finder = Finder::default();
        (2..200).for_each(|length| finder.add("a".repeat(length) + "0"));
        let text = "b".repeat(10) + &"a".repeat(200) + "b";
        assert_eq!(finder.find(text.as_bytes(), text.len()).next(), Some(10..text.len()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_finds_what_a_search_for_each_text_finds(
            kept in collection::vec("[ab]{2,6}", 0..8),
            removed in collection::vec("[ab]{2,6}", 0..8),
            text in "[abc]{0,30}",
        ) {
            let mut finder = Finder::default();
            kept.iter().chain(&removed).for_each(|text| finder.add(text.clone()));
            removed.into_iter().for_each(|text| finder.remove(text));
            let longest_at = |start| kept.iter().filter(|one| text[start..].starts_with(*one)).map(|one| start..start + one.len()).max_by_key(Range::len);
            let expected = Vec::from_iter((0..text.len()).filter_map(longest_at));
            prop_assert_eq!(Vec::from_iter(finder.find(text.as_bytes(), text.len())), expected);
        }
    }
}
