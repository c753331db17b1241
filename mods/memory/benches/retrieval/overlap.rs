//! The baseline, Burr's method: a memory scores one for each distinct word that it shares with the query.

use std::cmp::Reverse;
use std::collections::HashSet;

/// The words that Burr ignores.
const IGNORED: &str =
    "a an and are as at be by for from in is it no not of on or that the this to was were with yes";

pub struct Overlap<'a>(Vec<(&'a str, HashSet<String>)>);

impl<'a> Overlap<'a> {
    pub fn new(memories: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self(memories.map(|(id, text)| (id, words(text))).collect())
    }

    /// Ids, best first; ties stay in stored order.
    pub fn search(&self, query: &str) -> Vec<String> {
        let query = words(query);
        let scores = self.0.iter().map(|(id, words)| (words.intersection(&query).count(), *id));
        let mut scores: Vec<_> = scores.filter(|&(shared, _)| shared > 0).collect();
        scores.sort_by_key(|&(shared, _)| Reverse(shared));
        scores.into_iter().map(|(_, id)| id.to_owned()).collect()
    }
}

fn words(text: &str) -> HashSet<String> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .map(str::to_ascii_lowercase)
        .filter(|word| word.len() > 1 && !IGNORED.split(' ').any(|ignored| ignored == word))
        .collect()
}
