//! Text helpers that the whole crate uses.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

const CUT: &str = "\n[…]\n";

/// Compiles a pattern of ours, once.
macro_rules! pattern {
    ($source:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("the pattern is a constant"));
        &*COMPILED
    }};
}
pub(crate) use pattern;

pub fn digest(parts: &[&str]) -> String {
    let hasher = parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0]));
    hex::encode(&hasher.finalize()[..12])
}

/// Keeps the start and the end: a compiler puts the cause first, and an interpreter last.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let half = max_bytes.saturating_sub(CUT.len()) / 2;
    [&text[..text.floor_char_boundary(half)], CUT, &text[text.ceil_char_boundary(text.len() - half)..]]
        .concat()
}

pub fn one_line(text: &str, max_bytes: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.len() <= max_bytes {
        line
    } else {
        format!("{}…", &line[..line.floor_char_boundary(max_bytes - "…".len())])
    }
}

/// Strips colours and other control characters, and converts line breaks to `\n`.
pub fn plain(text: &str) -> String {
    let text = pattern!(r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))").replace_all(text, "");
    text.replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}

pub fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// The share of their words that two texts have in common.
pub fn likeness(a: &str, b: &str) -> f64 {
    let (a, b): (HashSet<_>, HashSet<_>) = (words(a).collect(), words(b).collect());
    a.intersection(&b).count() as f64 / a.union(&b).count().max(1) as f64
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. Returns `None` for anything else.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}
