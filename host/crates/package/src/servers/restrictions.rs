//! Finds the restrictions that an MCP client puts on a server. Granting an agent the whole server would lift them.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use jsonc_parser::{CollectOptions, ParseOptions};
use modhost_common::util::files;
use modhost_protocol::text;
use serde_json::Value;

/// In an entry: lists of tools that are switched off, and lists of the only ones that are on.
const DENIED_TOOLS: [&str; 4] = ["disabledTools", "disabled_tools", "excludeTools", "blockedTools"];
const ALLOWED_TOOLS: [&str; 5] = ["includeTools", "enabledTools", "enabled_tools", "allowedTools", "tools"];
/// In a client's settings: the same for servers.
const DENIED_SERVERS: [&str; 5] = [
    "/disabledMcpServers",
    "/disabledMcpjsonServers",
    "/deniedMcpServers",
    "/excludeMCPServers",
    "/mcp/excluded",
];
const ALLOWED_SERVERS: [&str; 3] = ["/allowedMcpServers", "/allowMCPServers", "/mcp/allowed"];

/// The settings that bear on a list of servers, each with the name that messages give it.
pub(super) struct Settings(Vec<(String, Option<Value>)>);

impl Settings {
    /// `top` is the imported file. `projects` are the folders in which the client uses the list.
    pub fn around(file: &Path, top: &Value, projects: &[&Path]) -> Self {
        let mut settings = Self(vec![("the file".into(), Some(relevant(top)))]);
        let is_claude_codes = file.ends_with(".claude.json") || file.ends_with(".mcp.json");
        let moved = env::var_os("CLAUDE_CONFIG_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let own_state = moved.clone().or_else(env::home_dir).map(|folder| folder.join(".claude.json"));
        let own_state = own_state.filter(|_| file.ends_with(".mcp.json"));
        let own_state = own_state.and_then(|state| read(&state)?);
        for project in projects {
            let real = project.canonicalize().unwrap_or_default();
            let of_project = [top]
                .into_iter()
                .chain(&own_state)
                .filter_map(|state| state["projects"].as_object())
                .flatten()
                .filter(|(path, _)| [*project, &real].contains(&Path::new(path)))
                .map(|(_, entry)| entry);
            settings.0.extend(
                of_project.map(|found| (format!("the project {}", project.display()), Some(relevant(found)))),
            );
        }
        let own_folder = moved.or_else(|| Some(env::home_dir()?.join(".claude")));
        let folders = projects
            .iter()
            .map(|project| project.join(".claude"))
            .chain(own_folder)
            .filter(|_| is_claude_codes);
        for folder in folders {
            for path in ["settings.json", "settings.local.json"].map(|name| folder.join(name)) {
                settings.0.extend(read(&path).map(|found| (path.display().to_string(), found)));
            }
        }
        settings
    }

    /// Returns the reasons, each worded to complete "it is granted to no agent, since".
    pub fn on(&self, name: &str, entry: &Value) -> Vec<String> {
        let mut found = of_entry(entry);
        for (place, settings) in &self.0 {
            let Some(settings) = settings else {
                found.push(format!("{place} cannot be read, and may restrict it"));
                continue;
            };
            let lists = |pointer: &str| {
                Some(settings.pointer(pointer)?.as_array()?.iter().any(|item| names(item, name, entry)))
            };
            let denying = DENIED_SERVERS.into_iter().filter(|pointer| lists(pointer) == Some(true));
            let omitting = ALLOWED_SERVERS.into_iter().filter(|pointer| lists(pointer) == Some(false));
            for pointer in denying.chain(omitting) {
                found.push(format!("`{}` in {place} switches it off", pointer[1..].replace('/', ".")));
            }
            if settings["enableAllProjectMcpServers"] == false
                && lists("/enabledMcpjsonServers") == Some(false)
            {
                found.push(format!("`enabledMcpjsonServers` in {place} leaves it out"));
            }
            for kind in ["deny", "ask"] {
                let rules =
                    settings["permissions"][kind].as_array().into_iter().flatten().filter_map(Value::as_str);
                let rules = rules.filter(|rule| covers(rule, name));
                found.extend(rules.map(|rule| format!("`permissions.{kind}` in {place} has `{rule}`")));
            }
        }
        found
    }
}

/// Keeps only the relevant settings, since Claude Code's file also holds its history, which may be large.
fn relevant(settings: &Value) -> Value {
    let pointers = DENIED_SERVERS.into_iter().chain(ALLOWED_SERVERS).chain([
        "/permissions",
        "/enableAllProjectMcpServers",
        "/enabledMcpjsonServers",
    ]);
    let fields = pointers.filter_map(|pointer| pointer.split('/').nth(1));
    fields.filter_map(|field| Some((field, settings.get(field)?.clone()))).collect()
}

fn of_entry(entry: &Value) -> Vec<String> {
    let is =
        |field: &str, flag: bool| entry[field] == flag || entry[field].as_str() == Some(&flag.to_string());
    let is_off = is("disabled", true) || is("enabled", false);
    let has_items =
        |field: &&str| entry[field].as_array().map_or(!entry[field].is_null(), |list| !list.is_empty());
    let is_partial =
        |field: &&str| entry[field].as_array().is_some_and(|list| !list.iter().any(|tool| tool == "*"));
    let filters =
        DENIED_TOOLS.into_iter().filter(has_items).chain(ALLOWED_TOOLS.into_iter().filter(is_partial));
    let mut found = Vec::from_iter(is_off.then(|| "it is switched off in its client".to_owned()));
    found.extend(
        filters.map(|field| format!("its `{field}` switches tools off, so grant the others by name")),
    );
    found.extend(is("sandboxEnabled", true).then(|| {
        "its client keeps it from the network, as `modhost policy` can before it is granted".into()
    }));
    found
}

/// An item of a list of servers is a name, or an object with a name, a command or a URL.
fn names(item: &Value, name: &str, entry: &Value) -> bool {
    let words = std::iter::once(&entry["command"]).chain(entry["args"].as_array().into_iter().flatten());
    let is_url = item["serverUrl"]
        .as_str()
        .zip(entry["url"].as_str())
        .is_some_and(|(pattern, url)| fits(pattern, url));
    item == name
        || item["serverName"] == name
        || item["serverCommand"].as_array().is_some_and(|command| command.iter().eq(words))
        || is_url
}

/// Whether a rule of Claude Code's, such as `mcp__github__delete_repo`, covers any tool of the server.
fn covers(rule: &str, server: &str) -> bool {
    let server = server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let Some(rest) = rule.strip_prefix("mcp__") else { return false };
    rest.starts_with(&format!("{server}__")) || fits(rest.split("__").next().unwrap_or_default(), &server)
}

/// A `*` in the pattern stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, Some(last)) = (parts.next().unwrap_or_default(), parts.next_back()) else {
        return pattern == text;
    };
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// Reads a client's file. An error is the cause and the fix.
pub(super) fn parse(bytes: &[u8]) -> Result<Value, (String, &'static str)> {
    let text = text::decode(bytes).map_err(|why| (why.to_string(), "save the file as UTF-8"))?;
    let parsed = jsonc_parser::parse_to_ast(&text, &CollectOptions::default(), &ParseOptions::default());
    Ok(parsed
        .map_err(|why| (why.to_string(), "correct the JSON there"))?
        .value
        .map(Value::from)
        .unwrap_or_default())
}

/// `None` if there is no such file, and `Some(None)` if it cannot be read.
fn read(path: &Path) -> Option<Option<Value>> {
    match files::unless_missing(fs::read(path)) {
        Ok(bytes) => bytes.map(|bytes| parse(&bytes).ok()),
        Err(_) => Some(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_restricted(settings: Value, entry: Value) -> bool {
        !Settings(vec![("here".into(), Some(settings))]).on("git hub", &entry).is_empty()
    }

    #[test]
    fn each_way_of_switching_a_server_or_its_tools_off_is_noticed() {
        for entry in [
            json!({"disabled": true}),
            json!({"enabled": "false"}),
            json!({"excludeTools": ["delete"]}),
            json!({"includeTools": []}),
            json!({"tools": ["read"]}),
        ] {
            assert!(is_restricted(json!({}), entry.clone()), "{entry}");
        }
        let entry = json!({"url": "https://api.example.com/mcp", "disabled": false, "disabledTools": [], "tools": ["*"]});
        for settings in [
            json!({"disabledMcpjsonServers": ["git hub"]}),
            json!({"deniedMcpServers": [{"serverUrl": "https://*.example.com/*"}]}),
            json!({"permissions": {"ask": ["mcp__git_hub"]}}),
            json!({"enableAllProjectMcpServers": false, "enabledMcpjsonServers": ["other"]}),
            json!({"mcp": {"allowed": ["other"]}}),
            json!({"permissions": {"deny": ["Bash(rm:*)", "mcp__git_hub__delete"]}}),
            json!({"permissions": {"deny": ["mcp__*"]}}),
        ] {
            assert!(is_restricted(settings.clone(), entry.clone()), "{settings}");
        }
        let others = json!({"disabledMcpServers": ["git"], "allowedMcpServers": [{"serverName": "git hub"}],
                            "permissions": {"deny": ["mcp__git", "mcp__git__push", "Read"]}});
        assert!(!is_restricted(others, entry));
    }
}
