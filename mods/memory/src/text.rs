//! Small things that are done to text everywhere.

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

/// Without colours and other control characters, and with Unix line breaks.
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

/// A file's text, however an editor has saved it.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    }
}
