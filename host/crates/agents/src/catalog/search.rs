//! Ranks tools for a query, by BM25 over each mod's search index.

use std::collections::HashMap;

use rust_stemmers::{Algorithm, Stemmer};

use super::{
    providers::Provider,
    search_index::{Index, words},
};

/// The weight of a match in which the query's word is only a prefix.
const PREFIX_WEIGHT: f32 = 0.4;
const STOP_WORDS: [&str; 14] =
    ["a", "an", "and", "for", "from", "i", "in", "is", "my", "of", "on", "the", "to", "with"];
const MAX_QUERY_WORDS: usize = 32;

/// Returns the tools that match any word, best first, as (provider index, tool index). It blocks.
pub fn rank(providers: &[Provider], query: &str) -> Vec<(usize, usize)> {
    let stemmer = Stemmer::create(Algorithm::English);
    let listings = providers.iter().map(Provider::listing).collect::<Vec<_>>();
    let total = listings.iter().map(|listing| listing.tools.len()).sum::<usize>() as f32;
    // Each tool's score and number of matched words. A tool that has all the words beats one that repeats the rarest.
    let mut scores = HashMap::<(usize, usize), (f32, f32)>::new();
    for word in words(query).filter(|word| !STOP_WORDS.contains(&word.as_str())).take(MAX_QUERY_WORDS) {
        let stem = stemmer.stem(&word).into_owned();
        let mut matches = HashMap::<_, f32>::new();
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
