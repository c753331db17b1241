//! The search index of one mod's tools, built from the stems of their names and descriptions.

use std::collections::{BTreeMap, HashMap};

use modhost_engine::instance::CheckedRegistrations;
use rust_stemmers::{Algorithm, Stemmer};

/// A word in a tool's name counts as this many in its description.
const NAME_WEIGHT: f32 = 4.0;
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.5;
const USUAL_LENGTH: f32 = 30.0;
const MAX_INDEXED_WORDS: usize = 500;

/// For each stem, the tools that have it, and how strongly.
pub struct Index(pub BTreeMap<String, Vec<(usize, f32)>>);

impl Index {
    pub fn of(id: &str, registered: &CheckedRegistrations) -> Self {
        let mut stems = BTreeMap::<_, Vec<_>>::new();
        let mut known = HashMap::new();
        let stemmer = Stemmer::create(Algorithm::English);
        for (position, tool) in registered.registrations.tools.iter().enumerate() {
            let mut counts = HashMap::<String, f32>::new();
            for (text, weight) in [(tool.name.as_str(), NAME_WEIGHT), (&tool.description, 1.0), (id, 1.0)] {
                for word in words(text).take(MAX_INDEXED_WORDS) {
                    let stem = known.entry(word).or_insert_with_key(|word| stemmer.stem(word).into_owned());
                    *counts.entry(stem.clone()).or_default() += weight;
                }
            }
            let damping = SATURATION
                * (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * counts.values().sum::<f32>() / USUAL_LENGTH);
            for (stem, count) in counts {
                stems.entry(stem).or_default().push((position, count / (count + damping)));
            }
        }
        Self(stems)
    }
}

/// Splits text into lowercase words, also within `camelCase` and `snake_case`. In scripts without spaces, each
/// character is a word.
pub fn words(text: &str) -> impl Iterator<Item = String> {
    let stands_alone = |c: char| ('\u{2E80}'..'\u{A000}').contains(&c);
    let mut characters = text.chars().peekable();
    std::iter::from_fn(move || {
        let mut last = characters.find(|c| c.is_alphanumeric())?;
        let mut word: String = last.to_lowercase().collect();
        while let Some(next) = characters.next_if(|&c| {
            let begins_word =
                (c.is_uppercase() && last.is_lowercase()) || stands_alone(c) || stands_alone(last);
            c.is_alphanumeric() && !begins_word
        }) {
            word.extend(next.to_lowercase());
            last = next;
        }
        Some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_taken_apart_into_words() {
        assert_eq!(
            words("listPullRequests_v2.Öffnen 天气").collect::<Vec<_>>(),
            ["list", "pull", "requests", "v2", "öffnen", "天", "气"]
        );
    }
}
