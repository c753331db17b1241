//! Replaces known secrets in text.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use aho_corasick::AhoCorasick;
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

pub(super) const MASK: &str = "[secret]";
/// The automaton holds only this much of each form, and the rest is compared, so that it stays small.
const PREFIX_BYTES: usize = 16;
/// Every variable of an MCP server is a secret, and masking a `1` or an `eu` would garble the log and hide nothing.
const MIN_SECRET_BYTES: usize = 3;
/// Shorter pieces of a secret, such as a lone brace, are not masked, since they occur in every log.
const MIN_PIECE_BYTES: usize = 8;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// How many values stay masked after they are no longer stored, since the mod may still have them.
const RECENT_VALUES: usize = 64;

#[derive(Default)]
pub struct Masks(Mutex<State>);

#[derive(Default)]
struct State {
    /// The stored secrets, by key.
    stored: HashMap<String, Zeroizing<String>>,
    recent: VecDeque<Zeroizing<String>>,
    /// Built lazily, when text is next masked.
    finder: Option<Arc<Finder>>,
}

struct Finder {
    prefixes: Option<AhoCorasick>,
    forms_by_prefix: Vec<Vec<Zeroizing<Vec<u8>>>>,
    longest: usize,
}

impl Masks {
    /// Masks a key's value for as long as it is stored, and the one before it for a while.
    pub fn hold(&self, key: &str, secret: Option<&str>) {
        let mut state = self.0.lock();
        if state.stored.get(key).map(|stored| stored.as_str()) != secret {
            let earlier = state.stored.remove(key);
            state.recent.retain(|recent| Some(recent.as_str()) != secret);
            state.stored.extend(secret.map(|secret| (key.into(), secret.to_owned().into())));
            state.remember(earlier);
        }
    }

    /// Temporarily masks a value that is about to be stored.
    pub fn add_for_a_while(&self, secret: &str) {
        self.0.lock().remember(Some(secret.to_owned().into()));
    }

    pub(super) fn forget_all(&self) {
        *self.0.lock() = State::default();
    }

    /// How far past a cut a secret that starts before it can reach.
    pub(super) fn longest(&self) -> usize {
        self.finder().longest
    }

    fn finder(&self) -> Arc<Finder> {
        let State { stored, recent, finder } = &mut *self.0.lock();
        Arc::clone(finder.get_or_insert_with(|| Arc::new(Finder::new(stored.values().chain(&*recent)))))
    }

    /// The first `keep` bytes of `text`, masked. A secret that the cut would halve is masked whole.
    pub(super) fn apply(&self, text: &[u8], keep: usize) -> String {
        let finder = self.finder();
        let keep = keep.min(text.len());
        let mut masked = String::new();
        let mut done = 0;
        for secret in finder
            .find(&text[..text.len().min(keep + finder.longest)])
            .take_while(|secret| secret.start < keep)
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

impl State {
    fn remember(&mut self, secret: Option<Zeroizing<String>>) {
        self.recent.extend(secret);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_VALUES));
        self.finder = None;
    }
}

impl Finder {
    fn new<'a>(secrets: impl Iterator<Item = &'a Zeroizing<String>>) -> Self {
        let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
        let mut longest = 0;
        for form in secrets.flat_map(|secret| forms(secret)).map(String::into_bytes) {
            longest = form.len().max(longest);
            by_prefix.entry(form[..form.len().min(PREFIX_BYTES)].to_vec()).or_default().push(form.into());
        }
        // Building fails only past billions of states, which the limit on keys rules out.
        let prefixes = (longest > 0).then(|| AhoCorasick::new(by_prefix.keys()).ok()).flatten();
        Self { prefixes, forms_by_prefix: by_prefix.into_values().collect(), longest }
    }

    /// Returns the matches in the order of their starts. They may overlap.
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
fn forms(secret: &str) -> BTreeSet<String> {
    let secret = secret.trim();
    if secret.len() < MIN_SECRET_BYTES {
        return BTreeSet::new();
    }
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let ascii_json = json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    });
    let url = utf8_percent_encode(secret, URL_ESCAPED).to_string();
    let whole = [
        secret.into(),
        json.into(),
        json.replace('/', "\\/"),
        ascii_json.collect(),
        url.replace("%2F", "/"),
        url.replace("%20", "+"),
        url,
    ];
    // Within longer data, as in Basic authentication, a value starts at any of three offsets in base64's groups.
    let within_base64 = (0..3)
        .filter_map(|skipped| secret.as_bytes().get(skipped..))
        .map(|rest| STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]));
    // Output is masked a line at a time.
    let pieces = secret
        .lines()
        .map(|line| line.trim().into())
        .chain([STANDARD_NO_PAD.encode(secret)])
        .chain(within_base64);
    let pieces = pieces.filter(|piece| piece.len() >= MIN_PIECE_BYTES);
    whole.into_iter().chain(pieces).filter(|form| !form.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secrets: &[&str], text: &str, keep: usize) -> String {
        let masks = Masks::default();
        secrets.iter().for_each(|secret| masks.hold(secret, Some(secret)));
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
    fn a_secret_is_masked_in_forms_and_in_basic_authentication() {
        let secret = "abc/def+ghi jkl=";
        let printed = r"abc/def%2Bghi%20jkl%3D abc%2Fdef%2Bghi+jkl%3D abc\/def+ghi jkl=";
        assert_eq!(masked(&[secret], printed, 999), "[secret] [secret] [secret]");
        for user in ["a:", "ab:", "abc:"] {
            let shown = masked(&[secret], &STANDARD_NO_PAD.encode(format!("{user}{secret}")), 999);
            assert!(shown.contains(MASK) && shown.len() <= MASK.len() + 12, "{shown}");
        }
    }

    #[test]
    fn replaced_values_are_let_go_and_stored_ones_never() {
        let masks = Masks::default();
        masks.hold("fixed", Some("always-stored"));
        (0..1000).for_each(|n| masks.hold("token", Some(&format!("token-{n:04}"))));
        assert_eq!(masks.apply(b"always-stored token-0000 token-0990", 99), "[secret] token-0000 [secret]");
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
