//! Files that people write, however they were saved.

use anyhow::{Context, Result};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use jsonc_parser::ParseOptions;

/// JSON with comments and trailing commas. Anything looser is more likely a slip than a habit.
pub fn json_syntax() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    }
}

pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned()).context("it is not text in UTF-8 or UTF-16")
}

/// The text in the encoding of `model`, with its byte-order mark.
pub fn encode_like(model: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match Encoding::for_bom(model) {
        Some((found, _)) if found == UTF_16LE => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        Some((found, _)) if found == UTF_16BE => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        Some(_) => marked.into(),
        None => text.into(),
    }
}

/// Keeps both ends of a long text: compilers put the error first, and interpreters last.
pub fn clip(text: &str) -> String {
    const END: usize = 8 * 1024;
    if text.len() <= 2 * END {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(END), text.ceil_char_boundary(text.len() - END));
    format!("{}\n…\n{}", &text[..head], &text[tail..])
}
