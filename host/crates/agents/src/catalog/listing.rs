//! The aliases and MCP descriptions of a mod's tools, computed once for each set of registrations.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::OnceLock,
};

use modhost_common::json::Fields;
use modhost_engine::instance::CheckedRegistrations;
use modhost_protocol::{ModId, registrations::Tool};
use sha2::{Digest, Sha256};

use super::{hooks::warnings, search_index::Index};
use crate::{client::Inventory, wire::List};

/// Model providers allow 64 characters, and a client adds a prefix of its own, such as `mcp__modhost__`.
const MAX_NAME: usize = 48;
const SEPARATOR: &str = "__";
const HASH_DIGITS: usize = 8;
/// In a name that is shortened, an id has at most this many characters.
const MAX_PREFIX: usize = 20;

pub struct Listing {
    /// Each tool's alias and its MCP description, in registration order. The description has the tool's own name.
    pub tools: Vec<(String, Fields)>,
    /// In the order of the inventory.
    pub prompt_aliases: Vec<String>,
    /// A digest of each list, indexed by [`List`], for detecting changes.
    pub digests: [u64; 3],
    pub(super) index: OnceLock<Index>,
    tool_by_alias: HashMap<String, usize>,
}

impl Listing {
    pub(super) fn of(id: &ModId, registered: &CheckedRegistrations) -> Self {
        let tools = &registered.registrations.tools;
        let inventory = registered.detail::<Inventory>();
        let described: Vec<_> = inventory
            .map_or_else(|| tools.iter().map(describe).collect(), |inventory| inventory.tools.clone());
        let aliases = aliases(id, tools.iter().map(|tool| tool.name.clone()).collect());
        let tool_by_alias = aliases.iter().cloned().zip(0..).collect();
        let described = described.into_iter().map(with_object_schema).map(warnings::allow_in_output);
        let tools: Vec<_> = aliases.into_iter().zip(described).collect();
        let prompts = inventory.map(|inventory| inventory.prompts.as_slice()).unwrap_or_default();
        let resources = inventory
            .into_iter()
            .flat_map(|inventory| inventory.resources.iter().chain(&inventory.templates));
        let mut digests = [0; 3];
        digests[List::Tools as usize] = digest(tools.iter().map(|(_, fields)| fields));
        digests[List::Prompts as usize] = digest(prompts.iter());
        digests[List::Resources as usize] = digest(resources);
        let prompt_aliases =
            self::aliases(id, prompts.iter().map(|prompt| prompt.text("name").unwrap_or_default()).collect());
        Self { tools, prompt_aliases, digests, index: OnceLock::new(), tool_by_alias }
    }

    pub fn position_of(&self, alias: &str) -> Option<usize> {
        self.tool_by_alias.get(alias).copied()
    }
}

/// Returns `<id>__<name>` if that is legal and short enough, and otherwise a sanitized form with a hash of the
/// original.
///
/// An alias does not depend on what else is installed, so it is stable.
pub fn alias(id: &ModId, name: &str) -> String {
    let plain = format!("{id}{SEPARATOR}{name}");
    if plain.len() <= MAX_NAME && name.chars().all(is_legal) { plain } else { hashed_alias(id, name, 0) }
}

fn hashed_alias(id: &ModId, name: &str, attempt: u32) -> String {
    let hash = |text: &str| hex::encode(Sha256::digest(text))[..HASH_DIGITS].to_owned();
    let prefix = match id.as_str() {
        id if id.len() <= MAX_PREFIX => id.to_owned(),
        id => format!("{}_{}", &id[..MAX_PREFIX - HASH_DIGITS - 1], hash(id)),
    };
    let room = MAX_NAME - prefix.len() - SEPARATOR.len() - HASH_DIGITS - 1;
    let sanitized: String = name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(room).collect();
    format!("{prefix}{SEPARATOR}{sanitized}_{}", hash(&format!("{attempt} {name}")))
}

/// Gives each name a distinct alias. If one tool's plain alias equals another's hashed alias, the first keeps it and
/// the second is hashed again.
fn aliases(id: &ModId, names: Vec<String>) -> Vec<String> {
    let is_plain = |alias: &str, name: &str| {
        alias.strip_prefix(id.as_str()).and_then(|rest| rest.strip_prefix(SEPARATOR)) == Some(name)
    };
    let mut aliases: Vec<_> = names.iter().map(|name| alias(id, name)).collect();
    let mut taken: HashSet<_> = aliases
        .iter()
        .zip(&names)
        .filter(|(alias, name)| is_plain(alias, name))
        .map(|(alias, _)| alias.clone())
        .collect();
    for (alias, name) in aliases.iter_mut().zip(&names).filter(|(alias, name)| !is_plain(alias, name)) {
        let mut attempts = (0..).map(|attempt| hashed_alias(id, name, attempt));
        *alias = attempts.find(|alias| taken.insert(alias.clone())).unwrap_or_default();
    }
    aliases
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn describe(tool: &Tool) -> Fields {
    let mut fields = Fields::default()
        .with("name", &tool.name)
        .with("description", &tool.description)
        .with("inputSchema", &tool.input_schema);
    // Only an object reaches an agent as `structuredContent`, and clients validate results against `outputSchema`.
    if let Some(schema) = tool.output_schema.as_ref().filter(|schema| schema["type"] == "object") {
        fields.set("outputSchema", schema);
    }
    if !tool.annotations.is_empty() {
        fields.set("annotations", &tool.annotations);
    }
    fields
}

/// A client refuses the whole list for one tool whose schema does not say that it takes an object.
fn with_object_schema(tool: Fields) -> Fields {
    match tool.object("inputSchema") {
        schema if schema.get("type") == Some("object") => tool,
        schema => tool.with("inputSchema", &schema.with("type", "object")),
    }
}

fn digest<'a>(items: impl Iterator<Item = &'a Fields>) -> u64 {
    let mut hasher = DefaultHasher::new();
    let count = items.inspect(|item| item.to_bytes().hash(&mut hasher)).count();
    if count == 0 { 0 } else { hasher.finish() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_legal_distinct_and_stay_with_their_tools() {
        let long = "x".repeat(100);
        let names = ["a.b", "a:b", "a b", "a_b", "", "漢", "字", &format!("{long}1"), &format!("{long}2")]
            .map(String::from);
        let ids = ["m".to_owned(), "i".repeat(63) + "1", "i".repeat(63) + "2"]
            .map(|id| id.parse::<ModId>().unwrap());
        let all: Vec<_> = ids.iter().flat_map(|id| aliases(id, names.to_vec())).collect();
        assert!(all.iter().all(|alias| alias.len() <= MAX_NAME && alias.chars().all(is_legal)), "{all:?}");
        assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len());
        // Clients keep their users' approvals by name, so these may never change.
        assert_eq!([&all[0], &all[3]], ["m__a_b_ab888c88", "m__a_b"]);
        assert_eq!(aliases(&ids[0], vec!["a:b".into()]), [all[1].clone()]);
    }

    #[test]
    fn a_tool_that_is_named_as_an_alias_keeps_its_name() {
        let id = "m".parse().unwrap();
        let taken = alias(&id, "a.b");
        let both = aliases(&id, vec!["a.b".into(), taken["m__".len()..].into()]);
        assert!(both[0] != taken && both[1] == taken);
    }
}
