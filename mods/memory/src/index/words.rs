//! What one word says about a failure.

use std::collections::HashMap;
use std::sync::LazyLock;

/// Ordered by how much a shared term proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// A word of many unrelated messages, such as "cannot".
    Common,
    /// Something that the program's author chose: a variable, a file, a module.
    Name,
    Word,
    /// `E0382`, `ECONNRESET`, `ERR_INVALID_URL`.
    Code,
}

const EMPTY: &str = "a about after again all also am an and any are as at be because been being but by did do \
    does each for from had has have he her here his how i if in into is it its just let me my of on or our \
    please she should so some than that the their them then there these they this those to us very was we were \
    what when where which while who why will with would you your \
    error err exception fail failure fatal warning note help traceback panicked thread main line occurred \
    caused went wrong something";

const COMMON: &str = "not no cannot can could don doesn didn isn must may might only one two more many too \
    never always before without out up new old first last other same such use using make get set add change \
    fix run try need want work write find found expected unexpected invalid unknown unable missing type value \
    object file name function call code exit status command process test build time typeerror valueerror \
    syntaxerror runtimeerror runtimeexception";

/// The term for a word of letters, digits and underscores, unless it says nothing.
pub(super) fn term(word: &str, named: bool) -> Option<(String, Kind)> {
    static LISTED: LazyLock<HashMap<String, Option<Kind>>> = LazyLock::new(|| {
        let empty = EMPTY.split(' ').map(|word| (stem(word), None));
        COMMON.split(' ').map(|word| (stem(word), Some(Kind::Common))).chain(empty).collect()
    });

    if word.len() < 2 {
        return None;
    }
    let term = stem(word);
    let kind = match LISTED.get(&term) {
        Some(&kind) => kind?,
        None if term.is_empty() => return None,
        None if is_code(word) => Kind::Code,
        None if word.ends_with("Error") || word.ends_with("Exception") => Kind::Word,
        None if named || is_identifier(word) => Kind::Name,
        None => Kind::Word,
    };
    Some((term, kind))
}

/// Scripts that are written without spaces, and so are indexed by pairs of characters.
pub(super) fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

fn is_code(word: &str) -> bool {
    let letters = word.bytes().take_while(u8::is_ascii_uppercase).count();
    let rest = &word[letters..];
    let numbered = (1..=3).contains(&letters) && rest.len() >= 3 && rest.bytes().all(|b| b.is_ascii_digit());
    let errno = rest.is_empty() && letters >= 5 && (word.starts_with('E') || word.starts_with("SIG"));
    numbered || errno || word.starts_with("ERR_")
}

fn is_identifier(word: &str) -> bool {
    word.bytes().any(|byte| byte == b'_' || byte.is_ascii_digit())
        || word.as_bytes().windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
}

/// Folds case, plurals and tenses. A stem need not be a word, only equal for the forms of one.
fn stem(word: &str) -> String {
    let mut stem = word.to_lowercase();
    stem.retain(char::is_alphanumeric);
    for (suffix, to) in [("ies", "y"), ("ied", "y"), ("s", ""), ("ing", ""), ("ed", ""), ("e", "")] {
        // "note" must not become "not".
        if stem.len() >= suffix.len() + 3 && stem.ends_with(suffix) && !stem.ends_with("ss") && stem != "note"
        {
            stem.truncate(stem.len() - suffix.len());
            stem.push_str(to);
        }
    }
    if let [_, _, .., a, b @ (b'b' | b'g' | b'm' | b'n' | b'p' | b't')] = stem.as_bytes()
        && a == b
    {
        stem.pop();
    }
    stem
}
