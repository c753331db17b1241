//! Reads and writes files that people edit, in the encoding that they were saved in.

use anyhow::{Context, Result};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use jsonc_parser::ParseOptions;

/// JSON with comments and trailing commas. Anything looser is more likely a mistake than intended.
pub fn json_syntax() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    }
}

pub fn decode(bytes: &[u8]) -> Result<String> {
    crate::text::decode(bytes).context("it is not text in UTF-8 or UTF-16")
}

/// Encodes `text` as `model` is encoded, with a byte-order mark if `model` has one.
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
    let head = text.floor_char_boundary(END);
    let tail = text.ceil_char_boundary(text.len() - END);
    format!("{}\n…\n{}", &text[..head], &text[tail..])
}
