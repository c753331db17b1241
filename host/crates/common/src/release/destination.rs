//! Where a mod's secrets go. A secret is stored for the origin or the program that it was set for, so an MCP server that
//! takes over an id gets none of its predecessor's, and a rollback finds them again.
//!
//! Destinations are part of the names in the store, so the way in which one is written must never change.

use std::{collections::BTreeMap, ops::Range};

use modhost_protocol::{
    manifest::{Manifest, McpServer, PACKAGE, references},
    messages::ValueKind,
};
use reqwest::Url;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The secret in which the host keeps the tokens of a sign-in to a remote server.
pub const SIGN_IN_SECRET: &str = "oauth";
/// Separates the key from the destination. No key can contain a control character.
const SEPARATOR: char = '\n';
/// The destination of secrets that an uninstalled server left before secrets had destinations. No release has it.
pub const UNKNOWN: &str = "an uninstalled server";
const PROGRAM: &str = "program ";
/// The endings of the names of variables that hold a command's upstream address.
const ADDRESS_ENDINGS: [&str; 7] = ["ADDR", "DOMAIN", "ENDPOINT", "HOST", "HOSTNAME", "URI", "URL"];
/// Words that mark a flag whose value does not affect where a secret goes.
const TUNING: [&str; 8] = ["format", "level", "limit", "locale", "max", "mode", "timeout", "timezone"];

/// The destination of a manifest's secrets. `None` for a package's own code, which keeps its secrets through upgrades.
pub fn of(manifest: &Manifest) -> Option<String> {
    let addresses = addresses(manifest);
    let referred = addresses.iter().flat_map(|address| references(address));
    // A release that changes such a default changes where the secrets go.
    let settings = referred.filter(|(_, kind, _)| *kind == ValueKind::Setting);
    let defaults = settings.filter_map(|(.., key)| manifest.settings.get(key)?.default_value());
    let defaults: Vec<_> =
        defaults.map(|default| default.as_str().map_or(default.to_string(), Into::into)).collect();
    match manifest.mcp_server()? {
        McpServer::Remote { .. } => {
            let address = addresses.concat();
            let literal = origin_of(&address).filter(|_| references(&address).next().is_none());
            Some(literal.unwrap_or_else(|| [&[address], &defaults[..]].concat().join(" ")))
        }
        McpServer::Command { words, cwd, .. } if is_connected(manifest) => {
            // Any other argument may name the package, the script or the upstream that the command runs.
            let is_tuning = |index: usize| {
                index > 0 && is_flag(&words[index - 1]) && has_word(&words[index - 1], &TUNING)
            };
            let named = words.iter().enumerate().filter(|(index, word)| !is_flag(word) && !is_tuning(*index));
            let named = named.filter(|(_, word)| {
                !word.split_once('=').is_some_and(|(flag, _)| is_flag(flag) && has_word(flag, &TUNING))
            });
            let named: Vec<_> = named.map(|(_, word)| unpinned(word)).collect();
            let folder = cwd.as_ref().map(|cwd| cwd.to_string_lossy());
            let upstreams: Vec<_> = defaults.iter().map(|default| host_in(default)).collect();
            Some(program(&json!([named, folder, upstreams])))
        }
        McpServer::Command { .. } => None,
    }
}

/// The texts that say where a server sends its secrets, with their references: the scheme, host and port of its URL, or a
/// connected command's variables that name an upstream.
pub fn addresses(manifest: &Manifest) -> Vec<String> {
    match manifest.mcp_server() {
        Some(McpServer::Remote { url, .. }) => vec![address_in(url)],
        Some(McpServer::Command { env, .. }) if is_connected(manifest) => {
            let settings = manifest
                .settings
                .iter()
                .map(|(key, setting)| (setting.env.as_ref(), format!("${{settings.{key}}}")));
            let secrets = manifest
                .secrets
                .iter()
                .map(|(key, secret)| (secret.env.as_ref(), format!("${{secrets.{key}}}")));
            let composed = env.iter().map(|(name, text)| (Some(name), text.clone()));
            let is_address =
                |name: &str| ADDRESS_ENDINGS.iter().any(|ending| name.to_ascii_uppercase().ends_with(ending));
            let variables = settings
                .chain(secrets)
                .chain(composed)
                .filter(|(name, _)| name.is_some_and(|name| is_address(name)));
            BTreeMap::from_iter(variables).into_values().collect()
        }
        _ => Vec::new(),
    }
}

/// The destination that the [`addresses`] name once their values are in place.
pub fn named_by(manifest: &Manifest, addresses: &[String]) -> Option<String> {
    match manifest.mcp_server()? {
        McpServer::Remote { .. } => origin_of(addresses.first()?),
        McpServer::Command { .. } => {
            let upstreams: Vec<_> = addresses.iter().map(|address| host_in(address)).collect();
            Some(program(&json!([of(manifest)?, upstreams])))
        }
    }
}

/// Names a program by a digest, since a command may be long, and its upstream addresses are secret.
fn program(identity: &Value) -> String {
    format!("{PROGRAM}{}", hex::encode(&Sha256::digest(identity.to_string())[..16]))
}

/// The host and port of a URL of any scheme. Any other text is assumed to be a host already.
fn host_in(address: &str) -> String {
    let url = Url::parse(address).ok().filter(Url::has_host);
    url.map_or(address.into(), |url| {
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0))
    })
}

fn has_word(flag: &str, words: &[&str]) -> bool {
    flag.split(['-', '_']).any(|word| words.contains(&word))
}

/// Whether it is a server that `connect`, `import` or `apply` has defined, and not a package.
pub fn is_connected(manifest: &Manifest) -> bool {
    let has_no_files = |server: &McpServer| match server {
        McpServer::Command { words, .. } => !words.iter().any(|word| word.contains(PACKAGE)),
        McpServer::Remote { .. } => true,
    };
    manifest.version.is_none()
        && manifest.name == manifest.id.as_str()
        && manifest.mcp_server().is_some_and(has_no_files)
}

/// Whether the two would send a secret to different places.
pub fn differ(one: &Manifest, other: &Manifest) -> bool {
    of(one) != of(other) || described_origin(one) != described_origin(other)
}

/// A connected server's URL may be in the vault, and its description then still has the origin.
pub fn described_origin(manifest: &Manifest) -> Option<String> {
    origin_of(manifest.description.as_ref().filter(|_| is_connected(manifest))?)
}

/// The name under which the store has a secret.
pub fn name(key: &str, destination: Option<&str>) -> String {
    destination.map_or_else(|| key.into(), |destination| format!("{key}{SEPARATOR}{destination}"))
}

/// The key and the destination in such a name.
pub fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once(SEPARATOR).map_or((name, None), |(key, destination)| (key, Some(destination)))
}

/// Describes a destination for messages.
pub fn describe(destination: Option<&str>) -> &str {
    match destination {
        None => "a package",
        Some(program) if program.starts_with(PROGRAM) => "another command",
        Some(address) if references(address).next().is_some() => "another URL",
        Some(origin) => origin,
    }
}

/// The scheme, host and port of a manifest's URL, with any references that stand in them.
pub fn address_in(url: &str) -> String {
    let places: Vec<Range<usize>> = references(url).map(|(place, ..)| place).collect();
    let is_literal = |at: &usize| !places.iter().any(|place| place.contains(at));
    let delimiters = |from: usize| {
        let found = url.match_indices(['/', '\\', '?', '#']).map(|(at, _)| at);
        found.filter(move |at| *at >= from).filter(is_literal)
    };
    let first = delimiters(0).next().unwrap_or(url.len());
    let has_scheme = url[..first].ends_with(':') && url[first..].starts_with("//");
    let start = if has_scheme { first + 2 } else { 0 };
    let end = delimiters(start).next().unwrap_or(url.len());
    let after_login = (start..end).rev().filter(is_literal).find(|at| url.as_bytes()[*at] == b'@');
    format!("{}{}", &url[..start], &url[after_login.map_or(start, |at| at + 1)..end])
}

pub fn origin_of(url: &str) -> Option<String> {
    let origin = Url::parse(url).ok()?.origin();
    origin.is_tuple().then(|| origin.ascii_serialization())
}

/// `-x` or `--name`, with no value in the same word.
pub fn is_flag(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    match word.strip_prefix("--") {
        Some(name) => is_name(name),
        None => word.len() == 2 && word.starts_with('-') && is_name(word),
    }
}

/// A package or an image without its version.
fn unpinned(word: &str) -> &str {
    let is_version = |text: &str| {
        let release = text.trim_start_matches(['^', '~', 'v']).split('-').next().unwrap_or_default();
        // Four numbers would be an address, as in `user@10.0.0.1`.
        let is_numbered =
            release.split('.').count() <= 3 && release.split('.').all(|n| n.parse::<u32>().is_ok());
        is_numbered || text == "latest"
    };
    let package =
        word.rsplit_once("==").or_else(|| word.rsplit_once('@')).filter(|(_, version)| is_version(version));
    // A bare number after a colon would be a port.
    let image = word.rsplit_once(':').filter(|(_, tag)| tag.parse::<u16>().is_err() && is_version(tag));
    package.or(image).map_or(word, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use modhost_protocol::manifest::Trusting;
    use serde_json::Value;

    use super::*;

    fn of_server(mcp: Value) -> Option<String> {
        let manifest = json!({"id": "s", "name": "s", "mcp": mcp, "secrets": {"a": {}},
                              "settings": {"host": {"default": "one.example"}}});
        of(&Manifest::read("mod.json", manifest.to_string().as_bytes(), &Trusting).manifest.unwrap())
    }

    #[test]
    fn a_url_stands_for_its_origin() {
        for (url, destination) in [
            ("https://Example.com:443/mcp?key=${secrets.a}", "https://example.com"),
            ("https://me:${secrets.a}@example.com:8443/a@b", "https://example.com:8443"),
            ("http://example.com", "http://example.com"),
            ("${secrets.a}", "${secrets.a}"),
            ("${secrets.a}/mcp?next=https://b", "${secrets.a}"),
            ("https://${settings.host}/mcp", "https://${settings.host} one.example"),
        ] {
            assert_eq!(of_server(json!({"url": url})).unwrap(), destination);
        }
    }

    #[test]
    fn a_command_stays_the_same_through_versions_and_switches_alone() {
        let of_line = |line: &str| of_server(json!({"command": line.split(' ').collect::<Vec<_>>()}));
        let first = of_line("npx -y @a/server@1.0.0 https://a me@10.0.0.1");
        assert_eq!(first.as_deref(), Some("program b8f003ee5bc7efd3bbc4487200898447"));
        assert_eq!(of_line("npx @a/server@latest --log-level debug --verbose https://a me@10.0.0.1"), first);
        for other in [
            "npx -y @b/server@1.0.0 https://a me@10.0.0.1",
            "npx -y @a/server@1.0.0 https://b me@10.0.0.1",
            "npx -y @a/server@1.0.0 https://a me@10.0.0.2",
            "npx -y --package=b @a/server@1.0.0 https://a me@10.0.0.1",
        ] {
            assert_ne!(of_line(other), first, "{other}");
        }
        assert_eq!(of_line("docker run a/b:v0.5"), of_line("docker run a/b:0.6.1"));
        assert_ne!(of_line("db a:5432"), of_line("db a:5433"));
        assert_eq!(of_line("node ${package}/server.js"), None);
    }
}
