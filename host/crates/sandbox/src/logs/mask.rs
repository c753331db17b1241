//! Replaces known secrets in text.

use std::collections::{BTreeSet, HashMap, VecDeque};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

use super::finder::Finder;

pub(super) const MASK: &str = "[secret]";
/// Every variable of an MCP server is a secret, and masking a `1` or an `eu` would garble the log and hide nothing.
const MIN_SECRET_BYTES: usize = 3;
/// Shorter pieces of a secret, such as a lone brace, are not masked, since they occur in every log.
const MIN_PIECE_BYTES: usize = 8;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// How many values stay masked after they are no longer stored, since the mod may still have them.
const RECENT_VALUES: usize = 64;

#[derive(Default)]
pub struct Masks(RwLock<State>);

#[derive(Default)]
struct State {
    /// The stored secrets, by key.
    stored: HashMap<String, Zeroizing<String>>,
    stored_bytes: usize,
    recent: VecDeque<Zeroizing<String>>,
    finder: Finder,
}

impl Masks {
    /// Masks a key's value for as long as it is stored, and the one before it for a while.
    pub fn hold(&self, key: &str, secret: Option<&str>) {
        let mut state = self.0.write();
        if state.stored.get(key).map(|stored| stored.as_str()) == secret {
            return;
        }
        let earlier = state.stored.remove(key);
        if let Some(secret) = secret {
            let known = state.recent.iter().position(|recent| recent.as_str() == secret);
            let secret =
                known.and_then(|position| state.recent.remove(position)).unwrap_or_else(|| state.add(secret));
            state.stored_bytes += secret.len();
            state.stored.insert(key.into(), secret);
        }
        if let Some(earlier) = earlier {
            state.stored_bytes -= earlier.len();
            state.remember(earlier);
        }
    }

    /// Temporarily masks a value that is about to be stored.
    pub fn add_for_a_while(&self, secret: &str) {
        let mut state = self.0.write();
        let secret = state.add(secret);
        state.remember(secret);
    }

    /// The length of all stored secrets but this key's.
    pub fn bytes_beside(&self, key: &str) -> usize {
        let state = self.0.read();
        state.stored_bytes - state.stored.get(key).map_or(0, |secret| secret.len())
    }

    pub(super) fn forget_all(&self) {
        *self.0.write() = State::default();
    }

    /// How far past a cut a secret that starts before it can reach.
    pub(super) fn longest(&self) -> usize {
        self.0.read().finder.longest()
    }

    pub(super) fn apply(&self, text: &[u8], keep: usize) -> String {
        apply_all(&[self], text, keep)
    }
}

/// The first `keep` bytes of `text`, masked. A secret that the cut would halve is masked whole.
pub(super) fn apply_all(all: &[&Masks], text: &[u8], keep: usize) -> String {
    let keep = keep.min(text.len());
    let mut secrets = Vec::new();
    all.iter().for_each(|masks| secrets.extend(masks.0.read().finder.find(text, keep)));
    secrets.sort_by_key(|secret| secret.start);
    let mut masked = String::new();
    let mut done = 0;
    for secret in secrets {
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

impl State {
    fn add(&mut self, secret: &str) -> Zeroizing<String> {
        forms(secret).into_iter().for_each(|form| self.finder.add(form));
        secret.to_owned().into()
    }

    /// Takes a value that has been added.
    fn remember(&mut self, secret: Zeroizing<String>) {
        self.recent.push_back(secret);
        if self.recent.len() > RECENT_VALUES
            && let Some(oldest) = self.recent.pop_front()
        {
            forms(&oldest).into_iter().for_each(|form| self.finder.remove(form));
        }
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
