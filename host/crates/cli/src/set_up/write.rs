//! Writes a set-up as TOML: the same text for the same set-up.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use modhost_package::servers::ServerSpec;
use modhost_protocol::RawJson;
use modhost_set_up::{AgentSetUp, ModSetUp, SetUp};

use super::{
    FIRST_LINE, LAST_LINE, VERSION,
    values::{key, list, quoted, to_toml, verbatim},
};

pub fn toml(set_up: &SetUp) -> String {
    let mut text = format!("{FIRST_LINE}\nversion = {VERSION}\n");
    let mut variables = BTreeSet::new();
    if set_up.require_signatures {
        text += "require_signatures = true\n";
    }
    if let Some(skills) =
        list_unless_empty(set_up.disabled_skills.iter().map(|skill| quoted(skill)).collect())
    {
        text += &format!("disabled_skills = {skills}\n");
    }
    if set_up.mods.is_empty() {
        text += "\n[mods]\n";
    }
    for (id, entry) in &set_up.mods {
        let name = format!("mods.{}", key(id));
        text += &table(&name, head(entry));
        let mut part = |part: &str, lines: Vec<(&str, String)>| {
            text.extend((!lines.is_empty()).then(|| table(&format!("{name}.{part}"), lines)));
        };
        for (name, texts) in
            entry.server.iter().flat_map(|server| [("env", &server.env), ("headers", &server.headers)])
        {
            part(name, texts.iter().map(|(name, value)| (name.as_str(), quoted(value))).collect());
        }
        let mut in_toml = Vec::new();
        let mut in_json = Vec::new();
        for (name, value) in &entry.settings {
            match to_toml(value) {
                Some(value) => in_toml.push((name.as_str(), value)),
                None => in_json.push((name.as_str(), verbatim(value.as_str()))),
            }
        }
        part("settings", in_toml);
        part("settings_json", in_json);
        for (table, referred) in [("secrets", &entry.secrets), ("secret_settings", &entry.secret_settings)] {
            let reference =
                |name: &str| format!("{{ env = \"{}\" }}", variable_for(id, name, &mut variables));
            let names = referred.keys().map(String::as_str);
            part(table, names.clone().zip(names.map(reference)).collect());
        }
        if let Some(pins) = &entry.pins {
            let lines = pins.iter().map(|(tool, digests)| (tool.as_str(), quoted_list(digests)));
            text += &table(&format!("{name}.pins"), lines.collect());
        }
        if !entry.policy.is_empty() {
            // Its keys are TOML's dotted keys as they are. A number too large for TOML is left for `apply` to refuse.
            let lines = entry.policy.0.iter().map(|(key, value)| {
                let written = RawJson::from_value(value).ok().and_then(|json| to_toml(&json));
                format!("{key} = {}\n", written.unwrap_or_else(|| value.to_string()))
            });
            text += &format!("\n[{name}.policy]\n{}", lines.collect::<String>());
        }
    }
    for (name, agent) in &set_up.agents {
        text += &agent_tables(&format!("agents.{}", key(name)), agent);
    }
    format!("{text}\n{LAST_LINE}\n")
}

fn agent_tables(name: &str, agent: &AgentSetUp) -> String {
    fn by_mod(tools: &BTreeMap<String, Option<BTreeSet<String>>>) -> Vec<(&str, String)> {
        tools
            .iter()
            .map(|(id, tools)| (id.as_str(), tools.as_ref().map_or("true".into(), quoted_list)))
            .collect()
    }
    let unless_empty =
        |name: &str, lines: Vec<_>| if lines.is_empty() { String::new() } else { table(name, lines) };
    let pinned = (!agent.pinned.is_empty()).then(|| ("pinned", quoted_list(&agent.pinned)));
    let calls = agent.calls_per_minute.map(|calls| ("calls_per_minute", calls.to_string()));
    let calls_by_mod = agent.mod_calls_per_minute.iter().map(|(id, calls)| (id.as_str(), calls.to_string()));
    [
        unless_empty(name, pinned.into_iter().chain(calls).collect()),
        table(&format!("{name}.grants"), by_mod(&agent.grants)),
        unless_empty(&format!("{name}.ask"), by_mod(&agent.ask)),
        unless_empty(&format!("{name}.mod_calls_per_minute"), calls_by_mod.collect()),
    ]
    .concat()
}

fn quoted_list<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    list(texts.into_iter().map(|text| quoted(text)).collect())
}

fn head(entry: &ModSetUp) -> Vec<(&'static str, String)> {
    let ServerSpec { command, cwd, read, write, network, url, plain, .. } =
        entry.server.clone().unwrap_or_default();
    let path = |path: &PathBuf| quoted(&path.to_string_lossy());
    let lines = [
        ("source", entry.source.as_deref().map(quoted)),
        ("digest", entry.digest.as_deref().map(quoted)),
        ("command", list_unless_empty(command.iter().map(|word| quoted(word)).collect())),
        ("url", url.as_deref().map(quoted)),
        ("cwd", cwd.as_ref().map(path)),
        ("read", list_unless_empty(read.iter().map(path).collect())),
        ("write", list_unless_empty(write.iter().map(path).collect())),
        (
            "network",
            list_unless_empty(
                network.into_iter().map(|rule| serde_json::Value::from(rule).to_string()).collect(),
            ),
        ),
        ("plain", list_unless_empty(plain.iter().map(|mark| quoted(mark)).collect())),
        ("daily_tokens", entry.daily_tokens.map(|tokens| tokens.to_string())),
        ("enabled", Some(entry.enabled.to_string())),
    ];
    lines.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn list_unless_empty(items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| list(items))
}

fn table(name: &str, lines: Vec<(&str, String)>) -> String {
    let lines: String = lines.iter().map(|(name, value)| format!("{} = {value}\n", key(name))).collect();
    format!("\n[{name}]\n{lines}")
}

/// Names the variable for a secret. Without the prefix, a `GITHUB_TOKEN` that happens to be set would
/// replace the token of the mod `github`.
fn variable_for(id: &str, key: &str, taken: &mut BTreeSet<String>) -> String {
    let name = format!("SECRET_{id}_{key}").replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
    let mut names = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name}_{n}") });
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}
