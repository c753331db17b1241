//! The rule for the short texts that name things.

use modhost_common::error::{Code, Result};
use modhost_protocol::text::excerpt;

pub const MAX_LABEL_BYTES: usize = 256;

pub fn check_label(what: &str, label: &str) -> Result<()> {
    if label.trim().is_empty() || label.len() > MAX_LABEL_BYTES || label.contains(char::is_control) {
        return Err(Code::InvalidArguments
            .because(format!("{what} cannot be `{}`", excerpt(label)))
            .fix(format!("use one line of 1 to {MAX_LABEL_BYTES} bytes")));
    }
    Ok(())
}
