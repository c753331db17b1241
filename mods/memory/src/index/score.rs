//! How well one memory answers one query.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::CONFIDENT;
use super::terms::Terms;

/// Below this, two errors have some words in common and no more.
const RELATED_ERROR: f32 = 0.42;
/// The share of the query or of the notes that the other must hold. Prose repeats itself less than tools do.
const RELATED_TOPIC: f32 = 0.25;
/// The same for a failure, whose many words meet those of some notes by chance.
const RELATED_TOPIC_OF_FAILURE: f32 = 0.5;
/// Two telling words, or one error code.
const ENOUGH_EVIDENCE: f32 = 2.0;
/// More than one word, which any two errors may share.
const SOME_EVIDENCE: f32 = 1.25;
/// A short query cannot bring much evidence, so it is related if this much of it is in the error.
const ALL_BUT_NAMES: f32 = 0.85;
/// The same for the notes.
const MOST: f32 = 0.6;

pub(super) struct Query {
    terms: Bag,
    is_failure: bool,
}

pub(super) struct Memory {
    error: Bag,
    notes: Bag,
}

impl Memory {
    pub fn new(error: &Terms, notes: &Terms) -> Self {
        Self { error: Bag::new(error), notes: Bag::new(notes) }
    }
}

impl Query {
    pub fn new(terms: &Terms) -> Self {
        Self { terms: Bag::new(terms), is_failure: terms.is_failure }
    }

    /// `None` if the memory is unrelated.
    pub fn score(&self, memory: &Memory) -> Option<f64> {
        let (error, notes) = (self.terms.overlap(&memory.error), self.terms.overlap(&memory.notes));
        let topic = notes.as_topic(if self.is_failure { RELATED_TOPIC_OF_FAILURE } else { RELATED_TOPIC });
        let score = match (error.as_error(), topic) {
            (Some(score), _) if self.is_failure => score,
            // Keywords may be spread over both fields, and each that is found counts.
            (None, None) if !self.is_failure => self.spread(memory)?,
            (error, topic) => error.into_iter().chain(topic).reduce(f32::max)?,
        };
        Some(f64::from(score).min(1.0))
    }

    fn spread(&self, memory: &Memory) -> Option<f32> {
        let found = |entry: &Entry| memory.error.get(entry.key).or(memory.notes.get(entry.key)).is_some();
        self.terms.entries.iter().all(found).then_some(RELATED_ERROR)
    }
}

struct Entry {
    key: u64,
    /// The term's share of its text.
    share: f32,
    evidence: f32,
}

/// Hashed terms in order, because a search compares thousands of them.
struct Bag {
    entries: Vec<Entry>,
}

impl Bag {
    fn new(terms: &Terms) -> Self {
        let total: f32 = terms.all.iter().map(|term| term.weight).sum();
        let entries = terms.all.iter().map(|term| {
            let mut hasher = DefaultHasher::new();
            term.text.hash(&mut hasher);
            Entry { key: hasher.finish(), share: term.weight / total, evidence: term.kind.weight() }
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_unstable_by_key(|entry| entry.key);
        Self { entries }
    }

    fn get(&self, key: u64) -> Option<&Entry> {
        self.entries.get(self.entries.binary_search_by_key(&key, |entry| entry.key).ok()?)
    }

    fn overlap(&self, memory: &Self) -> Overlap {
        let mut overlap = Overlap::default();
        for theirs in &memory.entries {
            if let Some(ours) = self.get(theirs.key) {
                overlap.of_query += ours.share;
                overlap.of_memory += theirs.share;
                overlap.evidence += ours.evidence.max(theirs.evidence);
            }
        }
        overlap
    }
}

#[derive(Default)]
struct Overlap {
    of_query: f32,
    of_memory: f32,
    /// What the shared terms prove, whatever the length of the texts.
    evidence: f32,
}

impl Overlap {
    /// Either text may be a part of the other (a line of an error, an error in a log), so the better covered
    /// one leads, and the other separates a whole match from a partial one.
    fn as_error(&self) -> Option<f32> {
        let (more, less) = (self.of_query.max(self.of_memory), self.of_query.min(self.of_memory));
        let proven = (self.evidence / ENOUGH_EVIDENCE).min(1.0);
        let score = more * (0.65 + 0.35 * less) * (0.3 + 0.7 * proven);
        let enough = self.evidence >= SOME_EVIDENCE && score >= RELATED_ERROR;
        (enough || self.of_query >= ALL_BUT_NAMES).then_some(score)
    }

    /// A shared topic does not show that a fix applies, so this stays below `CONFIDENT`.
    fn as_topic(&self, least: f32) -> Option<f32> {
        let more = self.of_query.max(self.of_memory);
        let enough = self.evidence >= ENOUGH_EVIDENCE && more >= least;
        let score = CONFIDENT as f32 * (0.2 + 0.6 * more + 0.15 * self.of_query.min(self.of_memory));
        (enough || self.of_query >= MOST).then_some(score)
    }
}
