//! Converts other hosts' manifests to ours, so that other crates need to know only one format.

mod biorouter;
mod bundle;
mod compatibility;

use cap_std::fs::Dir;
use modhost_protocol::{
    ModId,
    manifest::{Diagnostic, Severity, Source},
    text::excerpt,
};
use serde_json::{Value, json};

pub use self::compatibility::Requirement;
use crate::{
    Format,
    servers::{blank_manifest, scalar},
};

pub(crate) const FILE_NAME: &str = "manifest.json";

/// The manifest that is being built, and the problems found so far in the foreign one.
pub(super) struct Conversion<'a> {
    source: &'a Source,
    /// `None` if the package's files may not have been built yet.
    package: Option<&'a Dir>,
    pub manifest: Value,
    pub diagnostics: Vec<Diagnostic>,
    /// Violations of the foreign format that its own host tolerates.
    pub check_errors: Vec<Diagnostic>,
    pub requirements: Vec<Requirement>,
}

/// Returns `None` if this is neither a bundle nor a Biorouter extension. Many other tools have a manifest.json.
pub(super) fn convert<'a>(source: &'a Source, package: Option<&'a Dir>) -> Option<(Format, Conversion<'a>)> {
    let has_any = |fields: &[&str]| fields.iter().any(|field| source.value().get(field).is_some());
    let manifest = blank_manifest();
    let (diagnostics, check_errors, requirements) = Default::default();
    let mut conversion = Conversion { source, package, manifest, diagnostics, check_errors, requirements };
    if has_any(&["server", "dxt_version", "user_config"]) || source.value()["manifest_version"].is_string() {
        bundle::convert(&mut conversion);
        Some((Format::Bundle, conversion))
    } else if has_any(&["entry_point", "env_vars", "display_name"]) {
        biorouter::convert(&mut conversion);
        Some((Format::Biorouter, conversion))
    } else {
        None
    }
}

/// The text of a `burrow.mod.json`, with what BURROW allows all its mods if it states no permissions of its own.
pub(super) fn with_burrow_permissions(source: &Source) -> Option<String> {
    let mut manifest = source.value().as_object().filter(|top| !top.contains_key("permissions"))?.clone();
    manifest.insert(
        "permissions".into(),
        json!({"network": true, "services": ["agents", "operator", "scheduler"]}),
    );
    Some(Value::from(manifest).to_string())
}

impl<'a> Conversion<'a> {
    fn at(&self, pointer: &str) -> &'a Value {
        self.source.value().pointer(pointer).unwrap_or(&Value::Null)
    }

    /// Returns the string at `pointer`, unless it is blank.
    fn text(&self, pointer: &str) -> Option<&'a str> {
        self.at(pointer).as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    fn required_text(&mut self, pointer: &str) -> Option<&'a str> {
        let text = self.text(pointer);
        if text.is_none() {
            self.error(pointer, "it is missing, blank or not text", "fill it in");
        }
        text
    }

    fn expect_texts(&mut self, pointers: &[&str]) {
        for pointer in pointers {
            if self.text(pointer).is_none() {
                self.lapse(pointer, "it is missing, blank or not text", "fill it in");
            }
        }
    }

    /// Reads a boolean. Authors also write it as a string, such as `"true"`.
    fn flag(&mut self, pointer: &str) -> bool {
        match self.at(pointer) {
            Value::Null => false,
            Value::Bool(flag) => *flag,
            other => {
                self.lapse(pointer, "it is not true or false", "write one of them, without quotes");
                scalar(other).is_some_and(|text| ["true", "yes", "1"].contains(&&*text.to_lowercase()))
            }
        }
    }

    /// Copies the id, name, version and description, which both formats write alike.
    fn copy_identity(&mut self) {
        let name = self.required_text("/name");
        let id = name.and_then(ModId::from_name);
        if let Some(name) = name.filter(|_| id.is_none()) {
            let fix = format!("use Latin letters or digits, at most {} of them", ModId::MAX_LENGTH);
            self.error("/name", format!("no id can be made of `{}`", excerpt(name)), fix);
        }
        self.manifest["id"] = json!(id);
        self.manifest["name"] = json!(self.text("/display_name").or(name));
        self.manifest["version"] =
            json!(scalar(self.at("/version")).filter(|version| !version.trim().is_empty()));
        self.manifest["description"] = json!(self.text("/description"));
    }

    fn lacks(&self, path: &str) -> bool {
        self.package.is_some_and(|package| !package.exists(path))
    }

    fn error(&mut self, pointer: &str, message: impl Into<String>, fix: impl Into<String>) {
        self.diagnostics.push(self.source.diagnostic(Severity::Error, pointer, message.into(), fix.into()));
    }

    fn warn(&mut self, pointer: &str, message: impl Into<String>, fix: impl Into<String>) {
        self.diagnostics.push(self.source.diagnostic(Severity::Warning, pointer, message.into(), fix.into()));
    }

    fn lapse(&mut self, pointer: &str, message: &str, fix: &str) {
        self.check_errors.push(self.source.diagnostic(
            Severity::Warning,
            pointer,
            message.into(),
            fix.into(),
        ));
    }
}

/// Leaves out the fields that are null.
fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
