//! Decodes text files, suggests corrections for misspelt names, and makes text safe to print.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// A text file that is neither UTF-8 nor UTF-16.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not UTF-8 or UTF-16 text")]
pub struct NotText {
    pub line: usize,
}

/// Decodes a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, and any line ending.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    // A byte-order mark overrides this. Without one, UTF-16 shows by the zero byte in an ASCII first character.
    let encoding = match bytes {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = encoding.decode(bytes);
    if is_malformed {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(NotText { line: 1 + valid.matches('\n').count() });
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The candidate that `typed` most likely misspells.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const SIMILAR: f64 = 0.8;
    let typed = fold(&excerpt(typed));
    let score = |candidate: String| {
        let one_typo = typed.len() > 1 && strsim::osa_distance(&typed, &candidate) == 1;
        strsim::jaro_winkler(&typed, &candidate).max(if one_typo { SIMILAR } else { 0.0 })
    };
    candidates
        .into_iter()
        .map(|candidate| (score(fold(candidate)), candidate))
        .filter(|(score, _)| *score >= SIMILAR)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// The known name that `typed` differs from by a single typo.
///
/// It is stricter than [`nearest`], for where an unknown name is allowed and may well be meant: names that only share a
/// prefix, or that differ in a number, are not typos.
pub fn misspelling_of<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let known = Vec::from_iter(known);
    if known.contains(&typed) {
        return None;
    }
    // A last part of one letter, as in `KEY_A`, tells names apart as a number does.
    let letter = |name: &str| {
        name.rsplit_once(['_', '-']).map(|(_, last)| last.to_lowercase()).filter(|last| last.len() == 1)
    };
    let known: Vec<_> = known.into_iter().filter(|name| letter(name) == letter(typed)).collect();
    let typed = fold(&excerpt(typed));
    let digits = |name: &str| String::from_iter(name.chars().filter(char::is_ascii_digit));
    let allowed_typos = usize::from(typed.len() > 3);
    let is_typo =
        |name: &String| digits(name) == digits(&typed) && strsim::osa_distance(&typed, name) <= allowed_typos;
    known.into_iter().find(|name| is_typo(&fold(name)))
}

/// A name without its case and separators.
fn fold(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

/// Enough of `text` to recognise it in a message, on one line.
pub fn excerpt(text: &str) -> String {
    one_line(&shorten(text, 140))
}

/// Whether a terminal or a log viewer would act on the character: a control, a line separator or a bidi control.
pub fn is_control(c: char) -> bool {
    let is_bidi =
        matches!(c, '\u{061C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_bidi || matches!(c, '\u{2028}' | '\u{2029}')
}

/// `text` with each [control](is_control) shown as an escape, such as `\n`.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// The same JSON, with the [controls](is_control) in its strings as escapes.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        // In valid JSON, these three occur unescaped only as whitespace between values.
        if is_control(c) && !matches!(c, '\n' | '\r' | '\t') {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// At most `max_bytes` of `text`, with an ellipsis if some is missing.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_encoding_reads_the_same() {
        for source in ["a\r\né漢\r\n", "\u{feff}a\né漢\r"] {
            let utf16 = |unit: fn(u16) -> [u8; 2]| source.encode_utf16().flat_map(unit).collect::<Vec<_>>();
            for bytes in [source.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                assert_eq!(decode(&bytes).unwrap(), "a\né漢\n");
            }
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a\ncaf\xe9"), Err(NotText { line: 2 }));
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        let names = ["id", "maxRestarts", "windowMs"];
        assert_eq!(nearest("max_restarts", names), Some("maxRestarts"));
        assert_eq!(nearest("di", names), Some("id"));
        assert_eq!(nearest("colour", names), None);
    }

    #[test]
    fn a_name_that_may_be_meant_is_not_called_a_misspelling() {
        let known = ["SERVICE_USERNAME", "SERVICE_PASSWORD", "KEY_1", "min_x", "size", "side", "min"];
        assert_eq!(misspelling_of("SERVICE_PASWORD", known), Some("SERVICE_PASSWORD"));
        assert_eq!(misspelling_of("serviceUsername", known), Some("SERVICE_USERNAME"));
        for meant in
            ["size", "SERVICE_USERNAME", "SERVICE_HOSTNAME", "KEY_2", "min_y", "SERVICE_PASSWORD2", "bin"]
        {
            assert_eq!(misspelling_of(meant, known), None, "{meant}");
        }
    }

    #[test]
    fn an_excerpt_holds_no_control() {
        assert_eq!(excerpt("a\n\u{1b}[2J\u{202e}\u{2028}漢"), r"a\n\u{1b}[2J\u{202e}\u{2028}漢");
    }
}
