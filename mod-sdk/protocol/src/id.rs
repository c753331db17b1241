use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// A mod's id: lowercase letters and digits in hyphen-joined segments. Safe as a file name and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ModId(Arc<str>);

/// Why a text is no [`ModId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidModId {
    #[error("an id is lowercase letters and digits, in segments joined by single hyphens")]
    Shape,
    #[error("an id has at most {} characters", ModId::MAX_LENGTH)]
    TooLong,
    #[error("`{}` is the folder of the mods' data", ModId::RESERVED)]
    Reserved,
}

impl ModId {
    pub const MAX_LENGTH: usize = 64;
    pub const RESERVED: &str = "mod-data";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The id closest to a free-form name (`Plain Server` gives `plain-server`), if there is one.
    pub fn from_name(name: &str) -> Option<Self> {
        let words: Vec<_> =
            name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
        words.join("-").to_ascii_lowercase().parse().ok()
    }
}

impl FromStr for ModId {
    type Err = InvalidModId;

    fn from_str(text: &str) -> Result<Self, InvalidModId> {
        let is_segment = |s: &str| !s.is_empty() && s.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
        if !text.split('-').all(is_segment) {
            Err(InvalidModId::Shape)
        } else if text.len() > Self::MAX_LENGTH {
            Err(InvalidModId::TooLong)
        } else if text == Self::RESERVED {
            Err(InvalidModId::Reserved)
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl TryFrom<String> for ModId {
    type Error = InvalidModId;

    fn try_from(text: String) -> Result<Self, InvalidModId> {
        text.parse()
    }
}

impl From<ModId> for String {
    fn from(id: ModId) -> Self {
        id.as_str().into()
    }
}

impl Borrow<str> for ModId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ModId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hyphen_joined_lowercase_segments_are_ids() {
        for good in ["a", "notes", "a-1-b", "7", &"x".repeat(64)] {
            assert_eq!(good.parse::<ModId>().unwrap().as_str(), good);
        }
        for bad in ["", "-a", "a-", "a--b", "A", "a_b", "a.b", "..", "a/b", "é", "a\n"] {
            assert_eq!(bad.parse::<ModId>(), Err(InvalidModId::Shape), "{bad:?}");
        }
        assert_eq!("x".repeat(65).parse::<ModId>(), Err(InvalidModId::TooLong));
        assert_eq!("mod-data".parse::<ModId>(), Err(InvalidModId::Reserved));
    }

    #[test]
    fn a_name_suggests_an_id() {
        assert_eq!(ModId::from_name(" Plain_Server! ").unwrap().as_str(), "plain-server");
        assert_eq!(ModId::from_name("漢"), None);
    }
}
