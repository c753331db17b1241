//! Where a memory applies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{redaction, text};

const MAX_VALUE_BYTES: usize = 200;

/// Where it applies. A memory is left out only if both sides state a value, and the two differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    /// The project's name.
    #[serde(skip_serializing_if = "Option::is_none", alias = "repo")]
    pub repository: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub framework: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// The package's or the framework's. `18` matches `18.2.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
}

impl Scope {
    pub const NAMES: [&str; 6] = ["repository", "language", "framework", "package", "version", "tool"];

    pub fn values(&self) -> [&Option<String>; 6] {
        [&self.repository, &self.language, &self.framework, &self.package, &self.version, &self.tool]
    }

    pub fn from_names(value_of: impl FnMut(&str) -> Option<String>) -> Self {
        let [repository, language, framework, package, version, tool] = Self::NAMES.map(value_of);
        Self { repository, language, framework, package, version, tool }
    }

    /// Redacted, bounded, and with what is blank absent.
    pub fn cleaned(&self) -> Self {
        let mut values = self.values().into_iter();
        let clean =
            |value: &String| text::one_line(&redaction::clean(value, MAX_VALUE_BYTES), MAX_VALUE_BYTES);
        Self::from_names(|_| values.next()?.as_ref().map(clean).filter(|value| !value.is_empty()))
    }

    /// With `other`'s values where it has none.
    pub fn or(&self, other: &Self) -> Self {
        let mut pairs = self.values().into_iter().zip(other.values());
        Self::from_names(|_| pairs.next().and_then(|(own, other)| own.clone().or(other.clone())))
    }

    pub fn admits(&self, other: &Self) -> bool {
        let mut pairs = Self::NAMES.into_iter().zip(self.values().into_iter().zip(other.values()));
        pairs.all(|(name, values)| match values {
            (Some(a), Some(b)) if name == "version" => segments(a).zip(segments(b)).all(|(a, b)| a == b),
            (Some(a), Some(b)) => a.eq_ignore_ascii_case(b),
            _ => true,
        })
    }

    /// Whether it applies wherever `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.admits(other)
            && self
                .values()
                .into_iter()
                .zip(other.values())
                .all(|(own, other)| own.is_none() || other.is_some())
    }
}

fn segments(version: &str) -> impl Iterator<Item = &str> {
    version.trim_start_matches(['v', '^', '~', '=']).split('.').take_while(|part| !matches!(*part, "x" | "*"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stated_mismatch_excludes_and_a_missing_value_does_not() {
        let scope = |value| Scope::deserialize(value).unwrap().cleaned();
        let kept = scope(json!({"language": "Rust", "version": "1.8"}));
        for (asked, is_admitted) in [
            (json!({}), true),
            (json!({"language": " rust", "repository": "other"}), true),
            (json!({"language": ""}), true),
            (json!({"version": "v1.8.3"}), true),
            (json!({"version": "1.x"}), true),
            (json!({"version": "1.80"}), false),
            (json!({"language": "go"}), false),
        ] {
            assert_eq!(kept.admits(&scope(asked.clone())), is_admitted, "{asked}");
        }
    }
}
