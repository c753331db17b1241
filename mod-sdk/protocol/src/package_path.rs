use std::{fmt, path::Path, str::FromStr};

/// A path that, read as text, stays inside its package. Whoever opens it must still check for symbolic links.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackagePath(String);

/// Why a text is not a valid [`PackagePath`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPackagePath {
    #[error("it is absolute")]
    Absolute,
    #[error("it has an empty, `.` or `..` segment")]
    Segment,
    #[error("it has a backslash or a control character")]
    Character,
}

impl PackagePath {
    pub const FIX: &str =
        "write it from the package's top folder, with forward slashes, as in `ui/control.js`";

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PackagePath {
    type Err = InvalidPackagePath;

    fn from_str(text: &str) -> Result<Self, InvalidPackagePath> {
        let has_drive =
            matches!(text.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic());
        if text.starts_with('/') || has_drive {
            Err(InvalidPackagePath::Absolute)
        } else if text.contains(|c: char| c == '\\' || c.is_control()) {
            Err(InvalidPackagePath::Character)
        } else if text.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            Err(InvalidPackagePath::Segment)
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl AsRef<Path> for PackagePath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for PackagePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
