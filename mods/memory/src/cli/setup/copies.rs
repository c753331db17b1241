//! A file of ours ends with the digest of the rest, so that any version can tell an edited copy, on any machine.

use crate::cli::{digest, text};

const STAMP: &str = " modhost-memory refreshes this file unless it is edited: ";

pub fn stamp(body: &str, open: &str, close: &str) -> String {
    format!("{body}{open}{STAMP}{}{close}\n", digest(body))
}

pub fn is_unedited(bytes: &[u8]) -> bool {
    let text = plain(bytes);
    let Some((body, last)) = text.trim_end().rsplit_once('\n') else { return false };
    last.trim_end_matches(" -->").ends_with(&format!("{STAMP}{}", digest(format!("{body}\n"))))
}

pub fn is_outdated(bytes: &[u8], new: &str) -> bool {
    is_unedited(bytes) && plain(bytes) != new
}

/// The line endings that git gives a checkout are no edit.
fn plain(bytes: &[u8]) -> String {
    text::decode(bytes).unwrap_or_default().replace("\r\n", "\n")
}
