//! MCP bundles: `.mcpb`, and `.dxt` before it.

use std::{
    collections::BTreeSet,
    env,
    path::{Component, Path},
};

use modhost_common::json::{Refusal, Schema};
use modhost_protocol::{
    manifest::{PACKAGE, check_key, check_variable_name},
    text::excerpt,
};
use modhost_sandbox::program;
use serde_json::{Map, Value, json};

use super::{Conversion, compact, compatibility};
use crate::servers::scalar;

const CONFIG: &str = "/server/mcp_config";
const USER_FOLDERS: [(&str, &str); 4] =
    [("HOME", ""), ("DESKTOP", "/Desktop"), ("DOCUMENTS", "/Documents"), ("DOWNLOADS", "/Downloads")];

pub(super) fn convert(c: &mut Conversion<'_>) {
    c.copy_identity();
    c.expect_texts(&["/version", "/description", "/author/name"]);
    if c.at("/dxt_version").is_null() {
        c.expect_texts(&["/manifest_version"]);
    }
    match c.at("/user_config") {
        Value::Object(options) => options.keys().for_each(|key| declare(c, key)),
        Value::Null => {}
        _ => {
            c.error("/user_config", "it is not an object", r#"write it like {"api_key": {"type": "string"}}"#)
        }
    }
    let mut named_paths = BTreeSet::new();
    let command = command(c, &mut named_paths);
    let env = variables(c, &mut named_paths);
    // `uv run` could not make its environment in a release, which is read-only.
    let runs_uv =
        command.first().is_some_and(|program| program == "uv") && command.iter().any(|word| word == "run");
    let uses_uv = c.text("/server/type") == Some("uv") || (runs_uv && !c.lacks("pyproject.toml"));
    if uses_uv && c.lacks("pyproject.toml") {
        c.error(
            "/server/type",
            "there is no pyproject.toml beside it",
            "add one, with the server's dependencies",
        );
    }
    compatibility::check(c, uses_uv);
    c.manifest["dependencies"] = json!(uses_uv.then_some("uv"));
    c.manifest["mcp"] = json!({"command": command, "env": env});
    c.manifest["permissions"] = json!({"network": true, "write": named_paths});
}

fn command(c: &mut Conversion<'_>, named_paths: &mut BTreeSet<String>) -> Vec<String> {
    let interpreter = match c.text("/server/type") {
        Some("node") => Some("node"),
        Some("python" | "uv") => Some("python"),
        Some("binary") => None,
        _ => {
            c.error("/server/type", "it is not a server's type", "write node, python, binary or uv");
            return Vec::new();
        }
    };
    let program_at = effective(c, "command");
    let arguments_at = effective(c, "args");
    let mut words = Vec::new();
    if let Some(program) = c.text(&program_at) {
        words.push(translate(c, &program_at, program, named_paths));
        match c.at(&arguments_at) {
            Value::Array(arguments) if arguments.iter().all(|argument| scalar(argument).is_some()) => {
                for argument in arguments.iter().filter_map(scalar) {
                    words.push(translate(c, &arguments_at, &argument, named_paths));
                }
            }
            Value::Null => {}
            _ => c.error(
                &arguments_at,
                "it is not a list of texts",
                r#"write it like ["${__dirname}/server/index.js"]"#,
            ),
        }
    } else if let Some(entry_point) = c.required_text("/server/entry_point") {
        words.extend(interpreter.map(String::from).into_iter().chain([format!("{PACKAGE}/{entry_point}")]));
    }
    if let Some(program) = words.first_mut() {
        match program.as_str() {
            // Many systems have no `python`.
            "python" => *program = "python3".into(),
            name if interpreter.is_none() && !name.contains('/') && !c.lacks(name) => {
                *program = format!("./{name}")
            }
            _ => {}
        }
    }
    let script = words.iter().take(2).find_map(|word| word.strip_prefix(PACKAGE)?.strip_prefix('/'));
    if let Some(script) = script.filter(|script| !script.contains("${") && c.lacks(script)) {
        c.error(
            "/server",
            format!("it runs {}, which is not in the bundle", excerpt(script)),
            "build the server before packing it",
        );
    }
    words
}

fn variables(c: &mut Conversion<'_>, named_paths: &mut BTreeSet<String>) -> Map<String, Value> {
    let at = effective(c, "env");
    let mut env = Map::new();
    if !c.at(&at).is_null() && !c.at(&at).is_object() {
        c.error(&at, "it is not an object", r#"write it like {"NAME": "value"}"#);
    }
    for (name, value) in c.at(&at).as_object().into_iter().flatten() {
        let Some(value) = scalar(value) else { continue };
        let translated = translate(c, &at, &value, named_paths);
        match check_variable_name(name) {
            Ok(()) => _ = env.insert(name.clone(), translated.into()),
            // A server that may write the real home gets it as `HOME`.
            Err(_) if name == "HOME" && value == "${HOME}" => {}
            Err(problem) => c.warn(
                &at,
                format!("`{}` {problem}, so it is left out", excerpt(name)),
                "rename or remove it",
            ),
        }
    }
    env
}

/// Where a field of `mcp_config` is written for this platform.
fn effective(c: &Conversion<'_>, field: &str) -> String {
    let own = format!("{CONFIG}/platform_overrides/{}/{field}", compatibility::PLATFORM);
    if c.at(&own).is_null() { format!("{CONFIG}/{field}") } else { own }
}

/// Translates a bundle's variables into our references. Paths in the user's folders are added to `named_paths`.
fn translate(c: &mut Conversion<'_>, at: &str, written: &str, named_paths: &mut BTreeSet<String>) -> String {
    let mut text = with_folders(written).replace("${PATH}", &program::search_path().to_string_lossy());
    let mut names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    if let Some(name) = names.find(|name| *name != "package" && !name.starts_with("user_config.")) {
        c.warn(
            at,
            format!("`${{{}}}` is no variable of a bundle, so it stays as it is written", excerpt(name)),
            "make it an option in `user_config`",
        );
    }
    let in_user_folder =
        USER_FOLDERS.iter().filter_map(|(name, _)| written.find(&format!("${{{name}}}"))).min();
    let path = in_user_folder
        .map(|start| with_folders(written[start..].split([':', ',']).next().unwrap_or_default()));
    let is_plain = |path: &String| {
        !path.contains("${") && !Path::new(path).components().any(|part| part == Component::ParentDir)
    };
    named_paths.extend(path.filter(is_plain));
    for key in written.split("${user_config.").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
        let section = if c.manifest["secrets"].get(key).is_some() { "secrets" } else { "settings" };
        if c.manifest[section].get(key).is_none() && check_key(key).is_ok() {
            c.warn(
                at,
                format!("`{}` is not in `user_config`, so it is an optional setting", excerpt(key)),
                "declare it there",
            );
            c.manifest[section][key] = json!({"type": "string"});
        }
        text = text.replace(&format!("${{user_config.{key}}}"), &format!("${{{section}.{key}}}"));
    }
    text
}

fn with_folders(written: &str) -> String {
    let home = env::home_dir().unwrap_or_default();
    let text = written.replace("${__dirname}", PACKAGE).replace("${pathSeparator}", "/").replace("${/}", "/");
    USER_FOLDERS.iter().fold(text, |text, (name, below)| {
        text.replace(&format!("${{{name}}}"), &format!("{}{below}", home.display()))
    })
}

fn declare(c: &mut Conversion<'_>, key: &str) {
    let at = format!("/user_config/{}", key.replace('~', "~0").replace('/', "~1"));
    let option = c.at(&at);
    let field = |name: &str| format!("{at}/{name}");
    let (kind, is_path) = match c.text(&field("type")) {
        Some(kind @ ("string" | "number" | "boolean")) => (kind, false),
        Some("directory" | "file") => ("string", true),
        _ => {
            return c.error(
                &field("type"),
                "it is not an option's type",
                "write string, number, boolean, directory or file",
            );
        }
    };
    let is_required = c.flag(&field("required"));
    let is_list = c.flag(&field("multiple"));
    let written =
        option["default"].as_array().map_or(std::slice::from_ref(&option["default"]), Vec::as_slice);
    let defaults: Vec<_> = written
        .iter()
        .filter_map(scalar)
        .filter(|text| !text.is_empty())
        .map(|text| with_folders(&text))
        .collect();
    let names_user_folder = written
        .iter()
        .filter_map(Value::as_str)
        .any(|default| USER_FOLDERS.iter().any(|(name, _)| default.starts_with(&format!("${{{name}}}"))));
    let title = c.text(&field("title"));
    let description = c.text(&field("description"));
    if c.flag(&field("sensitive")) && !is_path {
        let required = is_required && defaults.is_empty();
        let secret = json!({"required": required, "default": (!defaults.is_empty()).then(|| defaults.join(",")), "description": description.or(title)});
        return c.manifest["secrets"][key] = compact(secret);
    }
    let bound = |name: &str| option[name].as_number().filter(|_| kind == "number");
    let one = compact(json!({
        "type": kind,
        "minimum": bound("min"),
        "maximum": bound("max"),
        "minLength": (is_required && kind == "string").then_some(1),
        "pattern": is_path.then_some(r"^(/|\$\{package\}|$)"),
    }));
    let typed = |text: String| {
        if kind == "string" { Some(text.into()) } else { serde_json::from_str::<Value>(&text).ok() }
    };
    let mut defaults: Vec<_> = defaults
        .into_iter()
        .map(|text| typed(if is_path { anchored(text) } else { text }).unwrap_or_default())
        .collect();
    let schema = Schema::new(&one);
    if defaults.iter().any(|default| matches!(schema.check_blocking(default), Err(Refusal::BadValue(_)))) {
        c.warn(&field("default"), "it does not fit the option, so it is left out", "correct it");
        defaults.clear();
    }
    let mut setting = if is_list {
        json!({"type": "array", "items": one, "minItems": usize::from(is_required)})
    } else {
        one
    };
    setting["default"] =
        if is_list && !defaults.is_empty() { defaults.into() } else { json!(defaults.first()) };
    setting["title"] = json!(title);
    setting["description"] = json!(description);
    setting["required"] = is_required.into();
    setting["grants"] = json!((is_path || names_user_folder).then_some("write"));
    c.manifest["settings"][key] = compact(setting);
}

fn anchored(path: String) -> String {
    match path.strip_prefix('~') {
        Some(rest) => with_folders(&format!("${{HOME}}{rest}")),
        None if path.starts_with('/') || path.starts_with(PACKAGE) => path,
        None => format!("{PACKAGE}/{path}"),
    }
}
