//! `extends`, `dependsOn` and `permissions.mods`: how a mod relates to its application and to other mods.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use semver::{Version, VersionReq};

use super::{
    Policy,
    fields::{Field, Object},
    schema::nothing_required,
    version_order,
};
use crate::{ModId, services::check_name};

const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields, transform = nothing_required)]
pub struct Extends {
    /// Lower goes first, and then the ids decide.
    pub order: i32,
}

/// Versions, as Cargo writes them. Comparisons may also be joined by spaces, and ranges by `||`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VersionRange {
    text: String,
    alternatives: Vec<VersionReq>,
}

impl VersionRange {
    /// Only `*` admits a mod that has no version.
    pub fn admits(&self, version: Option<&str>) -> bool {
        let version = version
            .and_then(version_order)
            .map(|([major, minor, patch, _], pre)| Version { pre, ..Version::new(major, minor, patch) });
        self.alternatives.iter().any(|range| {
            *range == VersionReq::STAR || version.as_ref().is_some_and(|version| range.matches(version))
        })
    }
}

impl FromStr for VersionRange {
    type Err = semver::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let alternatives = text.split("||").map(|range| as_cargo_writes(range).parse());
        Ok(Self { text: text.into(), alternatives: alternatives.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Joins comparisons by commas, and drops the zeros of a date such as `2026.01.05`.
fn as_cargo_writes(range: &str) -> String {
    let mut written = String::new();
    for word in range.split([' ', ',']).filter(|word| !word.is_empty()) {
        if written.ends_with(|last: char| !"<>=^~".contains(last)) {
            written.push(',');
        }
        let number =
            |part: &str| part.parse::<u64>().map_or_else(|_| part.to_owned(), |number| number.to_string());
        written += &word.split('.').map(number).collect::<Vec<_>>().join(".");
    }
    written
}

pub(super) fn read_extends(field: &Field<'_>) -> Option<BTreeMap<String, Extends>> {
    read_entries(field, r#"write it like {"issue.before_save": {}}"#, |name, field| {
        check_name(name).map_err(|rule| field.error("this cannot name a point", rule)).ok()?;
        let mut entry = field.object()?;
        let mut extends = Extends::default();
        entry.update("order", &mut extends.order, |field| {
            let whole = field.value().as_f64().filter(|order| f64::from(*order as i32) == *order);
            field.expect(
                whole.map(|order| order as i32),
                "a whole number",
                "write one such as 10 or -1, without quotes",
            )
        });
        entry.finish();
        Some((name.into(), extends))
    })
}

pub(super) fn read_depends_on(field: &Field<'_>) -> Option<BTreeMap<ModId, VersionRange>> {
    read_entries(field, r#"write it like {"notes": "^1.2"}"#, |name, field| {
        let id =
            name.parse().map_err(|why| field.error(format!("this cannot name a mod: {why}"), "write its id"));
        let range = field.string()?.parse().ok();
        let range = field.expect(range, "a range of versions", r#"write it like "^1.2", ">=1.2, <3" or "*""#);
        id.ok().zip(range)
    })
}

pub(super) fn read_callees(field: &Field<'_>) -> Option<Vec<String>> {
    field.once_ignored().list(|item| {
        let id = Some(item.string()?).filter(|id| id.parse::<ModId>().is_ok());
        item.expect(id, "a mod's id", "name each mod that it calls")
    })
}

/// The rules that need the rest of the manifest.
pub(super) fn check(top: &mut Object<'_>, policy: &mut Policy, id: Option<&ModId>) {
    let speaks_protocol = top.get("server").or(top.get("command")).is_some();
    if let Some(field) = top.get("extends").filter(|_| !speaks_protocol && !policy.extends.is_empty()) {
        field.once_ignored().error(
            "only a mod with `server` or `command` can answer a point",
            "add one, or remove `extends`",
        );
        policy.extends.clear();
    }
    if let Some(field) =
        top.get("dependsOn").filter(|_| id.and_then(|id| policy.depends_on.remove(id)).is_some())
    {
        field.once_ignored().error("a mod cannot depend on itself", "remove that entry");
    }
}

fn read_entries<K: Ord, V>(
    field: &Field<'_>,
    fix: &str,
    read: impl Fn(&str, &Field<'_>) -> Option<(K, V)>,
) -> Option<BTreeMap<K, V>> {
    let field = field.once_ignored();
    let entries = field.expect(field.value().as_object(), "an object", fix)?;
    field.expect(
        (entries.len() <= MAX_ENTRIES).then_some(()),
        &format!("at most {MAX_ENTRIES} entries"),
        "remove some",
    )?;
    let object = field.object()?;
    // A point whose entry is `null` must not be left out in silence.
    let entries = object.entries().filter(|(name, _)| !name.starts_with("//"));
    Some(entries.filter_map(|(name, field)| read(name, &field)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_reads_as_cargo_or_npm_would_write_it() {
        let cases = [
            ("^1.2", "1.9.0", "2.0.0"),
            ("1.2.3", "1.3.0", "1.2.2"),
            ("=1.2.3", "1.2.3", "1.2.4"),
            (">=1.0 <2.0", "1.5.0", "2.0.0"),
            (">= 1.0, < 2", "1.5.0", "0.9.0"),
            ("1.x || ~3.1", "3.1.4", "3.2.0"),
            (">=2026.01.05", "2026.02.01.2", "2026.01.04"),
        ];
        for (text, inside, outside) in cases {
            let range: VersionRange = text.parse().unwrap();
            assert_eq!(
                [Some(inside), Some(outside), None].map(|version| range.admits(version)),
                [true, false, false],
                "{text}"
            );
        }
        let any: VersionRange = "*".parse().unwrap();
        assert!(any.admits(None) && any.admits(Some("1.0.0-rc.1")));
        for bad in ["", "latest", "1 - 2", ">=", "1 ||"] {
            assert!(bad.parse::<VersionRange>().is_err(), "{bad}");
        }
    }
}
