//! The manifest's JSON Schema, for editors. The types derive it; those that are written another way say how here.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use super::{ALLOWED_UNREAD, Cpus, Manifest, Network, Program, SettingDeclaration};
use crate::{ModId, PackagePath, Slot, registrations::MAX_MILLISECONDS};

impl Manifest {
    /// Stricter than [`Manifest::read`] in one way: an unknown field is an error, so that an editor marks it.
    pub fn json_schema() -> Value {
        let mut settings = SchemaSettings::draft07();
        settings.inline_subschemas = true;
        let mut schema = settings.into_generator().into_root_schema_for::<Self>().to_value();
        ALLOWED_UNREAD.iter().for_each(|name| schema["properties"][name] = json!({}));
        schema["additionalProperties"] = false.into();
        schema
    }
}

macro_rules! written_as {
    ($($type:ident($generator:pat) => $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

written_as! {
    ModId(_) => {
        "type": "string", "pattern": "^[a-z0-9]+(-[a-z0-9]+)*$", "maxLength": ModId::MAX_LENGTH,
        "not": {"const": ModId::RESERVED}
    }
    PackagePath(_) => {"type": "string", "pattern": r"^[^/\\]+(/[^/\\]+)*$", "not": {"pattern": r"(^|/)\.\.?(/|$)"}}
    Network(_) => {"type": ["boolean", "array"], "items": {
        "type": ["integer", "string"], "minimum": 1, "maximum": u16::MAX, "pattern": r"^[^\s]+:(\*|[1-9][0-9]*)$"
    }}
    Cpus(_) => {"type": "number", "minimum": Cpus::RANGE.start(), "maximum": Cpus::RANGE.end()}
    Program(_) => {
        "type": "object",
        "properties": {
            "server": described(PackagePath::json_schema(&mut SchemaGenerator::default()), "An executable file, or a JavaScript module, in the package."),
            "command": {
                "description": "In place of `server`: a program and its arguments.",
                "type": "array", "items": {"type": "string"}, "minItems": 1
            },
            "mcp": {
                "description": "In place of `server`: an MCP server, as a `command` or a `url`.",
                "type": "object",
                "properties": {
                    "command": {"type": "array", "items": {"type": "string"}, "minItems": 1},
                    "env": {"type": "object", "additionalProperties": {"type": "string"}},
                    "cwd": {"type": "string", "pattern": "^/"},
                    "url": {"type": "string"},
                    "headers": {"type": "object", "additionalProperties": {"type": "string"}}
                },
                "additionalProperties": false,
                "oneOf": [{"required": ["command"]}, {"required": ["url"]}]
            }
        },
        "not": {"anyOf": [{"required": ["server", "command"]}, {"required": ["server", "mcp"]}, {"required": ["command", "mcp"]}]}
    }
    SettingDeclaration(_) => {
        "description": "A JSON Schema for the value.",
        "type": "object",
        "properties": {
            "type": {}, "default": {}, "title": {"type": "string"}, "description": {"type": "string"},
            "required": {"description": "If true, the mod does not start without a value.", "type": ["boolean", "array"]},
            "grants": {"description": "The value is a path, or a list of them, that it may use so.", "enum": ["read", "write"]},
            "env": {"description": "Also hands the value over as this variable.", "type": "string"}
        }
    }
}

/// How a `Duration` is written.
pub(super) struct Milliseconds<const LEAST: u64>;

impl<const LEAST: u64> JsonSchema for Milliseconds<LEAST> {
    fn schema_name() -> Cow<'static, str> {
        format!("MillisecondsFrom{LEAST}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": LEAST, "maximum": MAX_MILLISECONDS})
    }
}

/// For a section whose every field has a default.
pub(super) fn nothing_required(schema: &mut Schema) {
    schema.remove("required");
}

pub(super) fn ui(generator: &mut SchemaGenerator) -> Schema {
    let file = generator.subschema_for::<PackagePath>();
    let slots = Slot::OF_CONSOLE.map(|slot| (slot.to_string(), file.clone().to_value()));
    json_schema!({"type": "object", "properties": serde_json::Map::from_iter(slots), "additionalProperties": file})
}

pub(super) fn contributions(_: &mut SchemaGenerator) -> Schema {
    let title = json!({"type": "string", "pattern": r"\S", "maxLength": 240});
    let pane = json!({
        "type": "object", "required": ["title", "capability"], "additionalProperties": false,
        "properties": {
            "title": title, "description": {"type": "string", "maxLength": 1200},
            "capability": {"enum": ["settingsUi", "apiTargets"]}
        }
    });
    let entry = json!({
        "type": "object", "required": ["id", "navigation", "primary"], "additionalProperties": false,
        "properties": {
            "id": {"type": "string", "pattern": "^[a-z0-9]+(-[a-z0-9]+)*$"},
            "navigation": {
                "type": "object", "required": ["title"], "additionalProperties": false,
                "properties": {"title": title, "description": {"type": "string", "maxLength": 600}}
            },
            "primary": pane, "inventory": pane
        }
    });
    json_schema!({
        "type": "object", "additionalProperties": false,
        "properties": {
            "settings": {"type": "array", "items": entry, "minItems": 1, "maxItems": 12},
            "apiTargets": {"type": "string", "pattern": "^/api/mods/"}
        }
    })
}

fn described(mut schema: Schema, description: &str) -> Schema {
    schema.insert("description".into(), description.into());
    schema
}
