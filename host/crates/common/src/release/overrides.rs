//! An operator's overrides of a mod's manifest, set with `modhost policy` or in `modhost.toml`.

use std::collections::BTreeMap;

use modhost_protocol::{
    ModId,
    manifest::Policy,
    shell,
    text::{excerpt, nearest},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Code, Result};

/// The only key that is not a manifest field, since a mod may not choose its own sandbox mode.
pub const SANDBOX: &str = "sandbox";
pub const INSTANCES: &str = "instances";
pub const SANDBOX_CHOICES: &str = r#""auto", "required" or "off""#;
/// The names in these are the mod's own, and may have dots. An override changes the manifest's entries that it names,
/// and `false` removes one. So a guard stays on its other points, and on those of later releases.
pub const BY_NAME: [&str; 2] = ["extends", "dependsOn"];

/// How strictly a mod is confined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sandbox {
    /// The mod is confined, and does not start on a machine that cannot confine it.
    #[default]
    Auto,
    /// The same as `Auto`.
    Required,
    /// The mod is not confined.
    Off,
}

impl Sandbox {
    pub fn is_weaker_than(self, other: Self) -> bool {
        self == Self::Off && other != Self::Off
    }
}

/// Values by dotted key, such as `timeouts.callMs`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Overrides(pub BTreeMap<String, Value>);

impl Overrides {
    /// Takes a value for one key. An object stands for the keys below it, and the empty key for all.
    pub fn of(key: &str, value: Value) -> Self {
        let table = match value {
            Value::Object(table) if !BY_NAME.contains(&key) => table,
            value => return Self([(key.to_owned(), value)].into()),
        };
        let inner = table.into_iter().flat_map(|(name, value)| {
            let key = if key.is_empty() { name } else { format!("{key}.{name}") };
            Self::of(&key, value).0
        });
        Self(inner.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply_to(&self, policy: &mut Policy) {
        for (key, value) in self.0.iter().filter(|(key, _)| *key != SANDBOX) {
            let value = match value.as_object() {
                Some(changes) => &changed(entries_of(policy, key), changes),
                None => value,
            };
            // Each value was checked when it was set.
            policy.apply("", &nested(key, value));
        }
    }

    /// The names under a key of [`BY_NAME`] that the manifest lacks.
    pub fn unknown_names(&self, key: &str, manifest: &Policy) -> impl Iterator<Item = &String> {
        let known = entries_of(manifest, key);
        let names = self.0.get(key).and_then(Value::as_object).into_iter().flat_map(Map::keys);
        names.filter(move |name| !known.contains_key(*name))
    }

    pub fn sandbox(&self) -> Option<Sandbox> {
        Sandbox::deserialize(self.0.get(SANDBOX)?).ok()
    }
}

/// The keys that `key` stands for: itself, or all of a section such as `timeouts`.
pub fn keys_below(key: &str) -> Result<Vec<&'static str>> {
    let all: Vec<_> = Policy::default().fields().into_iter().map(|(key, _)| key).chain([SANDBOX]).collect();
    let is_below =
        |known: &&str| known.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let below: Vec<_> = all.iter().copied().filter(is_below).collect();
    if !below.is_empty() {
        return Ok(below);
    }
    let lacks_its_section = all.iter().copied().find(|known| known.rsplit('.').next() == Some(key));
    let fix = match lacks_its_section.or_else(|| nearest(key, all.iter().copied())) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the keys are {}", all.join(", ")),
    };
    Err(Code::InvalidArguments.because(format!("a policy has no key {:?}", excerpt(key))).fix(fix))
}

/// Fails unless a manifest could have this value under this key.
pub fn check(key: &str, value: &Value) -> Result<()> {
    let refuse = |why: &str, fix: &str| Err(Code::InvalidArguments.because(format!("{key}: {why}")).fix(fix));
    if let [first, _, ..] = keys_below(key)?[..] {
        return refuse("it is a group of keys", &format!("name one of them, such as `{first}`"));
    }
    if value.is_null() {
        return refuse("it cannot be null", "`modhost policy unset` returns to the manifest's value");
    }
    if key == SANDBOX {
        let unknown = |_| refuse("there is no such mode", &format!("write {SANDBOX_CHOICES}"));
        return Sandbox::deserialize(value).map_or_else(unknown, |_| Ok(()));
    }
    let value = &value.as_object().map_or_else(|| value.clone(), |entries| changed(entries.clone(), entries));
    match Policy::default().apply("", &nested(key, value)).first() {
        Some(fault) => refuse(&fault.message, &fault.fix),
        None => Ok(()),
    }
}

/// The command that sets an override, for hints.
pub fn command(id: &ModId, key: &str, value: &Value) -> String {
    let typed = value.as_str().map_or_else(|| value.to_string(), Into::into);
    format!("modhost policy set {id} {key} {}", shell::quote(&typed))
}

fn entries_of(policy: &Policy, key: &str) -> Map<String, Value> {
    let field = policy.fields().into_iter().find(|(known, _)| *known == key);
    field.and_then(|(_, value)| value.as_object().cloned()).unwrap_or_default()
}

fn changed(entries: Map<String, Value>, changes: &Map<String, Value>) -> Value {
    let change = |(name, entry)| {
        let entry = changes.get(&name).cloned().unwrap_or(entry);
        (entry != false).then_some((name, entry))
    };
    Value::Object(entries.into_iter().filter_map(change).collect())
}

fn nested(key: &str, value: &Value) -> Value {
    key.rsplit('.').fold(value.clone(), |inner, name| json!({name: inner}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_read_back_as_it_was_set() {
        let table = json!({
            "permissions": {"network": [443, "a.example:*"], "read": ["/a"], "write": ["/b"], "services": ["models"],
                            "mods": ["notes"], "publicRoutes": true, "site": true, "ungrantedTools": true},
            "extends": {"issue.saved": {"order": -1}}, "dependsOn": {"notes": "^1"},
            "restart": {"policy": "never", "maxRestarts": 1, "windowMs": 2, "minDelayMs": 3, "maxDelayMs": 4},
            "timeouts": {"activateMs": 5, "callMs": 6, "holdMs": 7, "pingMs": 8, "stopMs": 9, "probationMs": 11, "idleMs": 10},
            "instances": "per-agent", "replicas": 11, "exclusive": true, "singleton": true, "dataFolder": "per-host", "dataVersion": 12, "memoryMb": 13,
            "processes": 14, "cpus": 1.5, "diskMb": 16,
        });
        let overrides = Overrides::of("", table);
        overrides.0.iter().for_each(|(key, value)| check(key, value).unwrap());
        let mut policy = Policy::default();
        policy.apply("", &json!({"extends": {"issue.saved": {}}, "dependsOn": {"notes": "*"}}));
        overrides.apply_to(&mut policy);
        let fields = policy.fields().into_iter().map(|(key, value)| (key.to_owned(), value));
        assert_eq!(Overrides(fields.collect()), overrides);
    }

    #[test]
    fn an_override_of_points_changes_only_the_manifests_entries_that_it_names() {
        let mut policy = Policy::default();
        policy.apply("", &json!({"extends": {"p.a": {}, "p.b": {"order": 2}, "p.c": {}}}));
        let value = json!({"p.a": {"order": 9}, "p.c": false, "p.x": {}});
        check("extends", &value).unwrap();
        let overrides = Overrides::of("extends", value);
        assert_eq!(Vec::from_iter(overrides.unknown_names("extends", &policy)), ["p.x"]);
        overrides.apply_to(&mut policy);
        assert_eq!(
            Value::from(entries_of(&policy, "extends")),
            json!({"p.a": {"order": 9}, "p.b": {"order": 2}})
        );
    }

    #[test]
    fn a_refusal_names_the_fix() {
        for (key, value, fix) in [
            ("network", json!(false), "`permissions.network`"),
            ("timeouts.calMs", json!(1), "`timeouts.callMs`"),
            ("timeouts", json!(1), "`timeouts.activateMs`"),
            ("timeouts.callMs", json!("5s"), "without quotes or a unit"),
            ("timeouts.callMs.x", json!(1), "`timeouts.callMs`"),
            ("permissions.read", json!(["notes"]), "in full from `/`"),
            ("memoryMb", json!(null), "policy unset"),
            ("sandbox", json!("of"), SANDBOX_CHOICES),
            ("", json!(1), "the keys are"),
        ] {
            let error = check(key, &value).unwrap_err();
            assert!(error.hint().unwrap().contains(fix), "{key}: {error:?}");
        }
    }
}
