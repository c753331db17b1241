//! Extension points: the places in an application where mods may pass, replace or reject a value.

mod typed;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::typed::{All, Chain, First, Kind, Point, kind};
use crate::{Caller, RawJson, json::present, text::excerpt};

pub const CALL: &str = "point.call";
pub const DEFAULT_TIMEOUT_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Chain,
    First,
    All,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chain => "chain",
            Self::First => "first",
            Self::All => "all",
        }
    }
}

/// What a run does about a mod that is down, late or wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    #[default]
    Reject,
    Skip,
}

/// A point as its application has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Declaration {
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(default, deserialize_with = "crate::registrations::null_as_default")]
    pub on_failure: OnFailure,
}

/// A point as a mod expects it, in its registrations. The host compares it with the declaration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extension {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PointCall<'a> {
    #[serde(borrow)]
    pub point: Cow<'a, str>,
    pub input: Cow<'a, RawJson>,
    pub caller: Cow<'a, Caller>,
    pub timeout_ms: u64,
    #[serde(default)]
    pub request_id: Cow<'a, str>,
}

/// A mod's answer, unless it passes with `null`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "ReplyFields")]
pub enum PointReply {
    Output(RawJson),
    Reject(String),
}

#[derive(Deserialize)]
#[serde(expecting = "null, or an object with `output` or `reject`")]
struct ReplyFields {
    #[serde(default, deserialize_with = "present")]
    output: Option<RawJson>,
    reject: Option<String>,
}

impl TryFrom<ReplyFields> for PointReply {
    type Error = &'static str;

    fn try_from(ReplyFields { output, reject }: ReplyFields) -> Result<Self, Self::Error> {
        reject.map(Self::Reject).or(output.map(Self::Output)).ok_or("it has neither `output` nor `reject`")
    }
}

/// What differs between the points that a mod's code handles and those in its manifest's `extends`.
pub fn check_extensions<T>(handled: &[Extension], extends: &BTreeMap<String, T>) -> Vec<String> {
    let mut names = HashSet::new();
    let mut problems = Vec::new();
    for (index, Extension { name, .. }) in handled.iter().enumerate() {
        let shown = excerpt(name);
        if !names.insert(name) {
            problems.push(format!("points[{index}] ({shown}): another has this name; keep one"));
        } else if !extends.contains_key(name) {
            problems.push(format!(
                "points[{index}] ({shown}): it would never be called; add \"extends\": {{\"{shown}\": {{}}}} to the manifest"
            ));
        }
    }
    problems.extend(extends.keys().filter(|name| !names.contains(name)).map(|name| {
        format!("points: the manifest extends `{name}`, and the mod has no handler for it; add one, or remove that entry")
    }));
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_passes_only_as_null() {
        let read = |json| serde_json::from_str::<Option<PointReply>>(json).map(|reply| format!("{reply:?}"));
        assert_eq!(read("null").unwrap(), "None");
        assert!(read(r#"{"output": null}"#).unwrap().contains("Output"));
        assert!(read(r#"{"output": 1, "reject": "no"}"#).unwrap().contains("Reject"));
        for wrong in ["{}", "true", r#"{"rejected": "no"}"#, r#"{"reject": true}"#] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
