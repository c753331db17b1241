//! Ranks tools for a query: BM25 over the stems of their names and descriptions, with an index for each offer.

use std::collections::{BTreeMap, HashMap};

use modhost_engine::instance::CheckedRegistrations;
use rust_stemmers::{Algorithm, Stemmer};

use super::providers::Provider;

/// A word in a tool's name counts as this many in its description.
const NAME_WEIGHT: f32 = 4.0;
/// For a word that the query's only begins.
const PREFIX_WEIGHT: f32 = 0.4;
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.5;
const USUAL_LENGTH: f32 = 30.0;
const FILLER: [&str; 14] =
    ["a", "an", "and", "for", "from", "i", "in", "is", "my", "of", "on", "the", "to", "with"];
const MAX_QUERY_WORDS: usize = 32;
const MAX_INDEXED_WORDS: usize = 500;

/// For each stem, the tools that have it, and how strongly.
pub struct Index(BTreeMap<String, Vec<(usize, f32)>>);

impl Index {
    fn of(id: &str, registered: &CheckedRegistrations) -> Self {
        let (mut stems, mut known) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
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
            counts.into_iter().for_each(|(stem, count)| {
                stems.entry(stem).or_default().push((position, count / (count + damping)))
            });
        }
        Self(stems)
    }
}

/// The tools that match any word, best first, each as its provider's position and its own. It blocks.
pub fn rank(providers: &[Provider], query: &str) -> Vec<(usize, usize)> {
    let (stemmer, listings) =
        (Stemmer::create(Algorithm::English), providers.iter().map(Provider::listing).collect::<Vec<_>>());
    let total = listings.iter().map(|listing| listing.tools.len()).sum::<usize>() as f32;
    // With how many of the words each has: one that has them all beats one that repeats the rarest.
    let mut scores = HashMap::<(usize, usize), (f32, f32)>::new();
    for word in words(query).filter(|word| !FILLER.contains(&word.as_str())).take(MAX_QUERY_WORDS) {
        let (stem, mut matches) = (stemmer.stem(&word).into_owned(), HashMap::<_, f32>::new());
        for (number, (provider, listing)) in providers.iter().zip(&listings).enumerate() {
            let Index(stems) = listing
                .index
                .get_or_init(|| Index::of(provider.mod_dispatcher.id.as_str(), &provider.registered));
            let is_match = |found: &String| *found == stem || (stem.len() > 2 && found.starts_with(&stem));
            for (found, tools) in stems.range(stem.clone()..).take_while(|(found, _)| is_match(found)) {
                for (position, strength) in tools {
                    let best = matches.entry((number, *position)).or_default();
                    *best = best.max(strength * if *found == stem { 1.0 } else { PREFIX_WEIGHT });
                }
            }
        }
        let rarity = (1.0 + (total - matches.len() as f32 + 0.5) / (matches.len() as f32 + 0.5)).ln();
        for (tool, strength) in matches {
            let (score, words_matched) = scores.entry(tool).or_default();
            *score += rarity * strength;
            *words_matched += 1.0;
        }
    }
    let is_named = |(number, position): (usize, usize)| {
        providers[number].registered.registrations.tools[position].name.eq_ignore_ascii_case(query.trim())
    };
    let mut ranked: Vec<_> = scores
        .into_iter()
        .map(|(tool, (score, words_matched))| {
            (tool, if is_named(tool) { f32::MAX } else { score * words_matched })
        })
        .collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    ranked.into_iter().map(|(tool, _)| tool).collect()
}

/// In lowercase, with `camelCase` and `snake_case` taken apart. In scripts without spaces, each character is a word.
fn words(text: &str) -> impl Iterator<Item = String> {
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
