//! Biorouter's extensions: a Python project whose script is an MCP server.

use modhost_protocol::{manifest::check_variable_name, text, text::excerpt};
use serde_json::{Map, Value, json};

use super::{Conversion, compact};
use crate::{manifest, servers::scalar};

const ENTRIES: [&str; 3] = ["README.md", "pyproject.toml", "src/"];
const MAX_PROJECT_BYTES: usize = 1024 * 1024;

pub(super) fn convert(c: &mut Conversion<'_>) {
    c.copy_identity();
    c.expect_texts(&["/display_name", "/description", "/version", "/repository"]);
    for entry in ENTRIES {
        if c.lacks(entry) {
            c.error(
                "",
                format!("there is no {entry} beside it"),
                "a .brxt holds manifest.json, README.md, pyproject.toml and src/",
            );
        }
    }
    let entry_point = c.required_text("/entry_point");
    if let Some(name) = entry_point {
        check_entry_point(c, name);
    }
    let mut env = Map::new();
    match c.at("/env_vars") {
        Value::Array(variables) => {
            (0..variables.len()).for_each(|n| declare(c, &format!("/env_vars/{n}"), &mut env))
        }
        Value::Null => c.lapse("/env_vars", "it is missing", "add it, as [] if there are none"),
        _ => {
            c.error("/env_vars", "it is not a list", r#"write it like [{"key": "API_KEY", "secret": true}]"#)
        }
    }
    c.manifest["dependencies"] = "uv".into();
    c.manifest["mcp"] = json!({"command": [entry_point], "env": env});
}

fn check_entry_point(c: &mut Conversion<'_>, name: &str) {
    let Some(package) = c.package.filter(|_| !c.lacks("pyproject.toml")) else { return };
    let written = manifest::read(package, "pyproject.toml", MAX_PROJECT_BYTES)
        .and_then(|bytes| text::decode(&bytes).map_err(|why| why.to_string()));
    let top = match written.and_then(|text| toml::from_str::<Value>(&text).map_err(|why| why.to_string())) {
        Ok(top) => top,
        Err(why) => {
            return c.error("", format!("pyproject.toml: {}", why.trim_end()), "correct the TOML there");
        }
    };
    if top["build-system"].is_null() && top["tool"]["uv"]["package"] != true {
        c.error(
            "/entry_point",
            "pyproject.toml has no [build-system], so uv would install none of its scripts",
            "add one, as `uv init --package` writes it",
        );
    }
    let project = &top["project"];
    // Dynamic fields are known only after the build.
    let is_dynamic = project["dynamic"].as_array().is_some_and(|fields| fields.contains(&"scripts".into()));
    if project["scripts"].get(name).is_none() && !is_dynamic {
        let scripts: Vec<_> =
            project["scripts"].as_object().into_iter().flat_map(Map::keys).cloned().collect();
        let fix = match scripts.as_slice() {
            [] => r#"add that table, with a line like my-server = "my_package:main""#.into(),
            scripts => format!("name one of {}, not a module", excerpt(&scripts.join(", "))),
        };
        c.error(
            "/entry_point",
            format!("`{}` is not in pyproject.toml's [project.scripts]", excerpt(name)),
            fix,
        );
    }
}

fn declare(c: &mut Conversion<'_>, at: &str, env: &mut Map<String, Value>) {
    let Some(key) = c.text(&format!("{at}/key")) else {
        return c.lapse(
            &format!("{at}/key"),
            "it is missing, so this entry is left out",
            "name the variable",
        );
    };
    if let Some(problem) =
        check_variable_name(key).err().or(env.contains_key(key).then_some("is given twice"))
    {
        return c.warn(
            at,
            format!("`{}` {problem}, so this entry is left out", excerpt(key)),
            "rename or remove it",
        );
    }
    let default = scalar(c.at(&format!("{at}/default"))).filter(|default| !default.trim().is_empty());
    let is_required = c.flag(&format!("{at}/required"));
    let is_secret = c.flag(&format!("{at}/secret"));
    let section = if is_secret { "secrets" } else { "settings" };
    c.manifest[section][key] = compact(json!({
        "type": (!is_secret).then_some("string"),
        "required": is_required && default.is_none(),
        "minLength": (is_required && !is_secret).then_some(1),
        "default": default,
        "description": c.text(&format!("{at}/description")),
    }));
    env.insert(key.into(), format!("${{{section}.{key}}}").into());
}
