//! Stands in for the keyring in a build without it.

use modhost_common::error::{Error, Result};
use zeroize::Zeroizing;

pub fn read(_: &str) -> Result<Option<Zeroizing<String>>> {
    Err(left_out())
}

pub fn write(_: &str, _: &str) -> Result<()> {
    Err(left_out())
}

pub fn remove(_: &str) -> Result<()> {
    Err(left_out())
}

fn left_out() -> Error {
    Error::left_out(r#"`master_key_source = "keyring"`"#, "keyring")
}
