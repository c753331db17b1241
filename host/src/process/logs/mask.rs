//! Replaces known secrets in text.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use aho_corasick::AhoCorasick;
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(super) const MASK: &str = "[secret]";
/// The automaton holds only this much of each form, and the rest is compared, so that it stays small.
const PREFIX_BYTES: usize = 16;
/// A shorter piece of a secret, such as a lone brace, is in every log.
const MIN_PIECE_BYTES: usize = 8;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default)]
pub(super) struct Masks(Mutex<State>);

#[derive(Default)]
struct State {
    forms: BTreeSet<Arc<[u8]>>,
    longest: usize,
    /// Built when text next comes.
    finder: Option<Arc<Finder>>,
}

struct Finder {
    prefixes: Option<AhoCorasick>,
    forms_by_prefix: Vec<Vec<Arc<[u8]>>>,
}

impl Masks {
    pub fn add(&self, secret: &str) {
        let mut state = self.0.lock();
        for form in forms(secret) {
            state.longest = state.longest.max(form.len());
            if state.forms.insert(form.as_bytes().into()) {
                state.finder = None;
            }
        }
    }

    /// How far past a cut a secret that starts before it can reach.
    pub fn longest(&self) -> usize {
        self.0.lock().longest
    }

    /// The first `keep` bytes of `text`, masked. A secret that the cut would halve is masked whole.
    pub fn apply(&self, text: &[u8], keep: usize) -> String {
        let (finder, longest) = {
            let State { forms, longest, finder } = &mut *self.0.lock();
            (Arc::clone(finder.get_or_insert_with(|| Arc::new(Finder::new(forms)))), *longest)
        };
        let keep = keep.min(text.len());
        let (mut masked, mut done) = (String::new(), 0);
        for secret in
            finder.find(&text[..text.len().min(keep + longest)]).take_while(|secret| secret.start < keep)
        {
            if secret.start >= done {
                masked += &String::from_utf8_lossy(&text[done..secret.start]);
                masked += MASK;
            }
            done = done.max(secret.end);
        }
        masked += &String::from_utf8_lossy(&text[done.min(keep)..keep]);
        if done.max(keep) < text.len() {
            masked.push('…');
        }
        masked
    }
}

impl Finder {
    fn new(forms: &BTreeSet<Arc<[u8]>>) -> Self {
        let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
        for form in forms {
            by_prefix.entry(&form[..form.len().min(PREFIX_BYTES)]).or_default().push(Arc::clone(form));
        }
        // Building fails only past billions of states, which the limit on keys rules out.
        let prefixes = (!forms.is_empty()).then(|| AhoCorasick::new(by_prefix.keys()).ok()).flatten();
        Self { prefixes, forms_by_prefix: by_prefix.into_values().collect() }
    }

    /// In the order of their starts; they may overlap.
    fn find(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut found = Vec::new();
        for prefix in self.prefixes.iter().flat_map(|prefixes| prefixes.find_overlapping_iter(text)) {
            let forms = self.forms_by_prefix[prefix.pattern().as_usize()].iter();
            let whole = forms.filter(|form| text[prefix.start()..].starts_with(form));
            found.extend(whole.map(|form| prefix.start()..prefix.start() + form.len()));
        }
        found.sort_by_key(|range| range.start);
        found.into_iter()
    }
}

/// The ways in which programs commonly print a value.
fn forms(secret: &str) -> Vec<String> {
    let secret = secret.trim();
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let ascii_json = json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    });
    let whole = [
        secret.into(),
        json.into(),
        ascii_json.collect(),
        utf8_percent_encode(secret, URL_ESCAPED).collect(),
    ];
    // Output is masked a line at a time.
    let pieces = secret.lines().map(|line| line.trim().into()).chain([STANDARD_NO_PAD.encode(secret)]);
    let pieces = pieces.filter(|piece| piece.len() >= MIN_PIECE_BYTES);
    whole.into_iter().chain(pieces).filter(|form| !form.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secrets: &[&str], text: &str, keep: usize) -> String {
        let masks = Masks::default();
        secrets.iter().for_each(|secret| masks.add(secret));
        masks.apply(text.as_bytes(), keep)
    }

    #[test]
    fn a_secret_is_masked_however_it_is_escaped() {
        let printed = r#"p"ss wörd, p\"ss wörd, p\"ss w\u00f6rd, p%22ss%20w%C3%B6rd, cCJzcyB3w7ZyZA=="#;
        assert_eq!(
            masked(&["p\"ss wörd"], printed, 999),
            "[secret], [secret], [secret], [secret], [secret]=="
        );
    }

    #[test]
    fn each_line_of_a_long_secret_is_masked() {
        let key = "{\n  first-line-of-key\r\n  second-line-of-key\n}";
        assert_eq!(masked(&[key], "{ second-line-of-key", 999), "{ [secret]");
    }

    #[test]
    fn secrets_that_overlap_leave_nothing() {
        assert_eq!(masked(&["abcdef", "defghi", "cd"], "<abcdefghi>", 999), "<[secret]>");
    }

    #[test]
    fn a_cut_shows_no_half_of_a_secret() {
        let secret = "0123456789abcdef-and-more";
        assert_eq!(masked(&[secret], &format!("key {secret} end"), 10), "key [secret]…");
        assert_eq!(masked(&[secret], "0123456789abcdef-and-less", 999), "0123456789abcdef-and-less");
        assert_eq!(masked(&["", " "], "a b c", 3), "a b…");
    }
}
