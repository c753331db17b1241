//! The settings and secrets that a manifest declares.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde_json::Value;

use super::{
    Inspector,
    fields::{Field, Object},
};

const MAX_KEY_BYTES: usize = 512;
/// The host sets these itself, and a mod could not work with another value.
const RESERVED_VARIABLES: [&str; 4] = [crate::SOCKET_VARIABLE, crate::TOKEN_VARIABLE, "HOME", "TMPDIR"];

#[derive(Clone, Debug, PartialEq)]
pub struct SettingDeclaration {
    /// Plain JSON Schema: `env`, `grants` and a boolean `required` are taken out.
    pub schema: Value,
    pub required: bool,
    pub env: Option<String>,
    /// Its value is a path, or a list of them, that the mod may use in this way.
    pub grants: Option<PathAccess>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathAccess {
    Read,
    Write,
}

impl SettingDeclaration {
    pub fn default_value(&self) -> Option<&Value> {
        self.schema.get("default")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
pub struct SecretDeclaration {
    /// What it is for, and where to get it.
    pub description: Option<String>,
    /// If true, the mod does not start without a value.
    #[schemars(default)]
    pub required: bool,
    /// Also hands the value over as this variable.
    pub env: Option<String>,
    /// What `env` and `mcp` hand over while it has no value. It is not secret.
    pub default: Option<String>,
}

/// Fails, with the rule, unless `key` can name a setting or secret in a URL and in either database.
pub fn check_key(key: &str) -> Result<(), String> {
    if matches!(key, "" | "." | "..") || key.len() > MAX_KEY_BYTES || key.contains(char::is_control) {
        return Err(format!(
            "a key has 1 to {MAX_KEY_BYTES} bytes, no control characters, and is not `.` or `..`"
        ));
    }
    Ok(())
}

/// Fails, with what is wrong, unless a mod can be handed a variable of this name.
pub fn check_variable_name(name: &str) -> Result<(), &'static str> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match name {
        _ if !is_name => Err("is not a variable's name"),
        _ if RESERVED_VARIABLES.contains(&name) => Err("is set by the host"),
        _ => Ok(()),
    }
}

pub(super) fn read(
    top: &mut Object<'_>,
    inspector: &dyn Inspector,
) -> (BTreeMap<String, SettingDeclaration>, BTreeMap<String, SecretDeclaration>) {
    let mut variables = HashSet::new();
    let settings = read_each(top.get("settings"), |field| read_setting(field, &mut variables, inspector));
    let secrets = read_each(top.get("secrets"), |field| read_secret(field, &mut variables));
    (settings, secrets)
}

fn read_each<T>(
    section: Option<Field<'_>>,
    mut read: impl FnMut(&Field<'_>) -> Option<T>,
) -> BTreeMap<String, T> {
    let Some(object) = section.and_then(|field| field.object()) else { return BTreeMap::new() };
    let entry = |(key, field): (&String, Field<'_>)| {
        check_key(key).map_err(|rule| field.error(rule, "rename the key")).ok()?;
        Some((key.clone(), read(&field)?))
    };
    object.entries().filter_map(entry).collect()
}

fn read_setting(
    field: &Field<'_>,
    variables: &mut HashSet<String>,
    inspector: &dyn Inspector,
) -> Option<SettingDeclaration> {
    let fix = r#"write a schema such as {"type": "string", "default": "Hello"}"#;
    let mut schema = field.expect(field.value().as_object(), "a JSON Schema", fix)?.clone();
    let env = field.object()?.get("env").and_then(|env| read_variable(&env, variables));
    let access = [("read", PathAccess::Read), ("write", PathAccess::Write)];
    let grants = field.object()?.get("grants").and_then(|grants| grants.choice(&access));
    schema.remove("env");
    schema.remove("grants");
    // As a list, `required` is JSON Schema's own keyword.
    let required = schema.get("required").and_then(Value::as_bool);
    if required.is_some() {
        schema.remove("required");
    }
    let schema = Value::Object(schema);
    inspector.schema(&schema).map_err(|why| field.error(why, fix)).ok()?;
    Some(SettingDeclaration { schema, required: required.unwrap_or(false), env, grants })
}

fn read_secret(field: &Field<'_>, variables: &mut HashSet<String>) -> Option<SecretDeclaration> {
    if !field.value().is_object() {
        // Not quoted: it may be the secret itself.
        field.error(
            "expected an object",
            r#"write {"required": true}, and give the value with `modhost secrets set`"#,
        );
        return None;
    }
    let mut object = field.object()?;
    let mut secret = SecretDeclaration::default();
    object.update("required", &mut secret.required, Field::boolean);
    object.update("description", &mut secret.description, |field| field.string().map(Some));
    object.update("env", &mut secret.env, |field| read_variable(field, variables).map(Some));
    object.update("default", &mut secret.default, |field| field.string().map(Some));
    object.allow(&["title"]);
    object.finish();
    Some(secret)
}

fn read_variable(field: &Field<'_>, taken: &mut HashSet<String>) -> Option<String> {
    let name = field.string()?;
    let problem = match check_variable_name(&name) {
        Ok(()) if taken.insert(name.clone()) => return Some(name),
        Ok(()) => "is already used by another setting or secret",
        Err(problem) => problem,
    };
    field.error(format!("{} {problem}", field.quoted()), "choose a name of its own, such as \"API_KEY\"");
    None
}
