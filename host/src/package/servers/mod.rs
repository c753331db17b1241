//! Turns an MCP server's command line or URL into a package, with what looks secret taken out of it.

pub mod client_config;
mod env_file;
mod needs;
mod recall;
mod secrecy;

use std::{collections::BTreeMap, path::PathBuf};

use modhost_protocol::{
    ModId,
    manifest::{McpServer, check_variable_name, references},
    messages::ValueKind,
    text::{excerpt, shorten},
};
pub use needs::anchored;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use self::secrecy::Vault;
use crate::{
    error::{Code, Result},
    shell,
};

/// The secret that a remote server is sent as its bearer token.
const TOKEN: &str = "token";

/// An MCP server. In its texts, `${secrets.KEY}` stands for one of `secrets`, or for one that is set later.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ServerSpec {
    /// A program and its arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Its working folder, which it may read.
    #[schema(value_type = Option<String>)]
    pub cwd: Option<PathBuf>,
    #[schema(value_type = Vec<String>)]
    pub read: Vec<PathBuf>,
    #[schema(value_type = Vec<String>)]
    pub write: Vec<PathBuf>,
    /// Also lets it write the folders, and read the files, that its command and variables name.
    pub allow_named_paths: bool,
    /// In place of `command`: a Streamable HTTP endpoint.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
}

pub struct Definition {
    pub manifest: Value,
    pub secrets: BTreeMap<String, String>,
    /// What it will lack under confinement, and the table in modhost.toml that allows it all.
    pub lacks: Vec<String>,
    pub allowed_by: Option<String>,
    pub warnings: Vec<String>,
}

/// For a server that was not written for a host, and so starts and works slower than a mod.
pub(super) fn blank_manifest() -> Value {
    json!({"settings": {}, "secrets": {}, "timeouts": {"callMs": 120_000, "holdMs": 60_000}})
}

pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

impl ServerSpec {
    /// `private` are the paths that no mod is granted. It blocks.
    pub fn define(self, id: &ModId, private: &[PathBuf]) -> Result<Definition> {
        let mut manifest = blank_manifest();
        (manifest["id"], manifest["name"]) = (json!(id), json!(id));
        let (secrets, lacks, allowed_by, warnings) = Default::default();
        let (mut definition, mut vault) =
            (Definition { manifest, secrets, lacks, allowed_by, warnings }, Vault(self.secrets.clone()));
        let misuse = |why: &str, fix: &str| Err(Code::InvalidArguments.because(why).fix(fix));
        let server = match (&self.url, self.command.is_empty()) {
            (None, false) if self.headers.is_empty() => {
                self.define_command(id, private, &mut definition, &mut vault)
            }
            (None, false) => {
                return misuse(
                    "headers are for a server with a URL",
                    "give a command its values as variables",
                );
            }
            (Some(url), true)
                if self.env.is_empty()
                    && self.cwd.is_none()
                    && self.read.is_empty()
                    && self.write.is_empty() =>
            {
                self.define_remote(url, &mut definition, &mut vault)?
            }
            (Some(_), true) => {
                return misuse(
                    "a server with a URL has no variables or folders",
                    "give it its values as headers",
                );
            }
            _ => return misuse("a server has either a command or a URL", "give one of them"),
        };
        for (_, key) in server.references().filter(|(kind, _)| *kind == ValueKind::Secret) {
            let declaration = &mut definition.manifest["secrets"][key];
            *declaration = if declaration.is_null() { json!({"required": true}) } else { declaration.take() };
        }
        vault.0.retain(|key, _| definition.manifest["secrets"].get(key).is_some());
        Ok(Definition { secrets: vault.0, ..definition })
    }

    fn define_command(
        &self,
        id: &ModId,
        private: &[PathBuf],
        definition: &mut Definition,
        vault: &mut Vault,
    ) -> McpServer {
        let Definition { manifest, warnings, .. } = definition;
        let mut env = BTreeMap::new();
        for (name, value) in &self.env {
            match check_variable_name(name) {
                Err(problem) => {
                    warnings.push(format!("the variable `{}` is left out: it {problem}", excerpt(name)))
                }
                Ok(()) if references(value).next().is_some() => {
                    _ = env.insert(name.clone(), vault.take_if_secret(name, value))
                }
                Ok(()) if secrecy::looks_secret(name, value) => {
                    manifest["secrets"][vault.keep(name, value)] = json!({"required": true, "env": name})
                }
                Ok(()) => {
                    manifest["settings"][name] = json!({"type": "string", "default": value, "env": name})
                }
            }
        }
        let words = vault.take_from_arguments(&self.command);
        if words.iter().any(|word| references(word).next().is_some()) {
            warnings.push(
                "a secret is one of its arguments, which other users of this machine can see while it runs"
                    .into(),
            );
        }
        let needs = needs::of(self, private);
        manifest["description"] =
            shorten(&words.iter().map(|word| shell::quote(word)).collect::<Vec<_>>().join(" "), 200).into();
        manifest["mcp"] = json!({"command": words, "env": env, "cwd": self.cwd});
        manifest["permissions"] = json!({"network": true, "read": needs.read, "write": needs.write});
        definition.allowed_by = needs.setting(id);
        definition.lacks = needs.lacks;
        McpServer::Command { words, env, cwd: None }
    }

    fn define_remote(
        &self,
        written: &str,
        definition: &mut Definition,
        vault: &mut Vault,
    ) -> Result<McpServer> {
        let parsed = reqwest::Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        if parsed.is_none() && references(written).next().is_none() {
            let error = Code::InvalidArguments.because(format!(
                "`{}` is not an HTTP URL",
                excerpt(written.split('?').next().unwrap_or_default())
            ));
            return Err(error.fix("write it like https://example.com/mcp; a command goes after `--`"));
        }
        let url = vault.take_if_secret("url", written);
        let mut headers = BTreeMap::new();
        for (name, value) in &self.headers {
            let value = match value
                .trim()
                .strip_prefix("Bearer ")
                .filter(|_| name.eq_ignore_ascii_case("authorization"))
            {
                Some(token) => format!("Bearer {}", vault.take_if_secret(TOKEN, token.trim())),
                None => vault.take_if_secret(name, value),
            };
            headers.insert(name.clone(), value);
        }
        let manifest = &mut definition.manifest;
        if !headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
            && !vault.0.contains_key(TOKEN)
        {
            headers.insert("Authorization".into(), format!("Bearer ${{secrets.{TOKEN}}}"));
            manifest["secrets"][TOKEN] = json!({"description": "A bearer token, if the server takes one"});
        }
        manifest["description"] = parsed
            .filter(|_| url != written)
            .map_or(written.into(), |url| url.origin().ascii_serialization())
            .into();
        manifest["mcp"] = json!({"url": url, "headers": headers});
        // An outage of any length is waited out, and a stranger's server is not pinged every few seconds.
        (manifest["restart"], manifest["timeouts"]["pingMs"]) = (json!({"maxRestarts": 1000}), 60_000.into());
        manifest["timeouts"]["holdMs"] = 10_000.into();
        Ok(McpServer::Remote { url, headers })
    }
}
