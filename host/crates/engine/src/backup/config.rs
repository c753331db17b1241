//! `modhost.toml`, as it travels in a backup.

use std::fs;

use modhost_common::{
    error::{IoContext, Result},
    root::{CONFIG_FILE, Root},
    util::files,
};
use modhost_protocol::text;
use toml_edit::DocumentMut;

use super::write::Writer;

/// These would tie a restored root to the original's database or key, and the first may hold a password.
const LEFT_OUT: [&str; 2] = ["database_url", "master_key_source"];

pub fn add(writer: &mut Writer, root: &Root) -> Result<()> {
    let path = root.path().join(CONFIG_FILE);
    let Some(written) = files::unless_missing(fs::read(&path)).cannot("read", &path)? else { return Ok(()) };
    match portable(written) {
        Some(contents) => writer.text(CONFIG_FILE, &contents),
        None => {
            writer.warn(format!("{CONFIG_FILE} is left out, since it is not valid TOML"));
            Ok(())
        }
    }
}

/// Removes what ties the file to one root. Returns `None` if it is not TOML, since it could then hide a password.
pub(super) fn portable(written: Vec<u8>) -> Option<Vec<u8>> {
    let mut document: DocumentMut = text::decode(&written).ok()?.parse().ok()?;
    let removed = LEFT_OUT.into_iter().filter_map(|key| document.remove(key)).count();
    let text = document.to_string();
    let kept: String = text.split_inclusive('\n').filter(|line| !is_commented_database_url(line)).collect();
    Some(if removed == 0 && kept == text { written } else { kept.into() })
}

fn is_commented_database_url(line: &str) -> bool {
    line.trim_start().starts_with('#') && line.contains("postgres") && line.contains("://")
}
