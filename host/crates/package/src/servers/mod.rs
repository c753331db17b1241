//! Turns an MCP server's command line or URL into a package, with its secrets taken out of it.

pub mod client_config;
mod conceal;
mod doubt;
mod env_file;
pub mod launcher;
pub mod local_addresses;
mod needs;
mod recall;
mod restrictions;
mod secrecy;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use modhost_common::{
    error::{Code, Result},
    release::destination,
};
use modhost_protocol::{
    ModId,
    manifest::{Network, NetworkRule, Permissions, check_variable_name, references},
    messages::ValueKind,
    shell,
    text::{excerpt, shorten},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

pub use self::needs::anchored;
use self::{conceal::SecretSearch, recall::replace_references, secrecy::reference_to};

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
    /// `"HOST:PORT"` or a TCP port for each thing that it may reach. With none, it may reach any other machine.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Value>)]
    pub network: Vec<NetworkRule>,
    /// Also lets it write the folders, and read the files, that its command and variables name.
    pub allow_named_paths: bool,
    /// In place of `command`: a Streamable HTTP endpoint.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
    /// What is no secret: variables and headers by name, `url`, and arguments by their text or by their flag.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub plain: BTreeSet<String>,
    /// What is a secret whatever it looks like, named in the same way.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub secret: BTreeSet<String>,
}

/// What the host contributes to a server's definition.
pub struct DefinitionContext {
    pub id: ModId,
    /// The paths that no mod is granted.
    pub private: Vec<PathBuf>,
    /// What the operator's overrides allow it.
    pub allowed: Permissions,
}

pub struct Definition {
    pub manifest: Value,
    pub secrets: BTreeMap<String, String>,
    /// What it will lack under confinement, and the commands that allow it all, one a line.
    pub lacks: Vec<String>,
    pub allowed_by: Option<String>,
    pub warnings: Vec<String>,
}

/// The base manifest for a server, which was not written for a host and so starts and works more slowly than a mod.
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

/// Whether a setting's value could be a credential, by its key or by its form.
pub fn could_be_credential(key: &str, value: &Value) -> bool {
    // Under any other key, such as `maxTokens`, a number is a limit.
    let lowercase = key.to_ascii_lowercase();
    let is_pin = ["password", "passcode", "pass", "pin", "pw", "pwd", "secret"]
        .iter()
        .any(|end| lowercase.ends_with(end));
    match value {
        Value::String(text) => {
            // A name is tested again as one that is known to be secret, so that paths and counts still pass.
            let name = if doubt::is_password_name(key) { "secret" } else { key };
            let verdicts = doubt::of_command(&[String::new(), text.clone()]).concat();
            (is_pin && !text.is_empty())
                || secrecy::looks_secret(name, text)
                || verdicts.contains(&doubt::Verdict::Secret)
        }
        Value::Number(_) => is_pin,
        Value::Array(items) => items.iter().any(|item| could_be_credential(key, item)),
        Value::Object(fields) => fields.iter().any(|(field, value)| could_be_credential(field, value)),
        _ => false,
    }
}

impl ServerSpec {
    /// Takes its secrets out, as `connect` and `import` do. It blocks.
    pub fn define(&self, context: &DefinitionContext) -> Result<Definition> {
        self.check_marks()?;
        self.define_with(&self.concealed(SecretSearch::Stored), context)
    }

    /// Defines an entry of a set-up, whose secrets have already been taken out. It blocks.
    pub fn define_as_it_is(&self, context: &DefinitionContext) -> Result<Definition> {
        self.define_with(self, context)
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(self.env.values()).chain(&self.url).chain(self.headers.values())
    }

    /// `stored` is this server as its manifest is to have it.
    fn define_with(&self, stored: &Self, context: &DefinitionContext) -> Result<Definition> {
        let misuse = |why: &str, fix: &str| Err(Code::InvalidArguments.because(why).fix(fix));
        let has_folders = self.cwd.is_some() || !self.read.is_empty() || !self.write.is_empty();
        let mut definition = match (&self.url, self.command.is_empty()) {
            (None, false) if self.headers.is_empty() => self.define_command(stored, context),
            (None, false) => {
                return misuse(
                    "headers are for a server with a URL",
                    "give a command its values as variables",
                );
            }
            (Some(url), true) if self.env.is_empty() && self.network.is_empty() && !has_folders => {
                stored.define_remote(url)?
            }
            (Some(_), true) => {
                return misuse(
                    "a server with a URL has no variables, folders or network of its own",
                    "give it its values as headers",
                );
            }
            _ => return misuse("a server has either a command or a URL", "give one of them"),
        };
        let manifest = &mut definition.manifest;
        manifest["id"] = json!(context.id);
        manifest["name"] = json!(context.id);
        let mcp = manifest["mcp"].clone();
        let named = ["env", "headers"].into_iter().filter_map(|field| mcp[field].as_object()).flatten();
        let texts = named
            .filter_map(|(_, text)| text.as_str())
            .chain(stored.command.iter().chain(&stored.url).map(String::as_str));
        for (.., key) in texts.flat_map(references).filter(|(_, kind, _)| *kind == ValueKind::Secret) {
            if manifest["secrets"].get(key).is_none() {
                manifest["secrets"][key] = json!({"required": true});
            }
        }
        definition.secrets = stored.secrets.clone();
        definition.secrets.retain(|key, _| definition.manifest["secrets"].get(key).is_some());
        Ok(definition)
    }

    fn define_command(&self, stored: &Self, context: &DefinitionContext) -> Definition {
        let mut manifest = blank_manifest();
        let mut warnings = Vec::new();
        let mut env = BTreeMap::new();
        for (name, value) in &stored.env {
            if let Err(problem) = check_variable_name(name) {
                warnings.push(format!("the variable `{}` is left out: it {problem}", excerpt(name)));
            } else if *value == reference_to(name) && self.env.get(name) != Some(value) {
                manifest["secrets"][name] = json!({"required": true, "env": name});
            } else if references(value).next().is_some() {
                env.insert(name, value);
            } else {
                manifest["settings"][name] = json!({"type": "string", "default": value, "env": name});
            }
        }
        if stored.command.iter().any(|word| references(word).next().is_some()) {
            let warning =
                "a secret is one of its arguments, which other users of this machine can see while it runs";
            warnings.push(warning.into());
        }
        // Other matches may be a part of a password that only looks like an address.
        let variables = self.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let local =
            local_addresses::named_in(&self.command, variables).into_iter().map(|rule| rule.to_string());
        let local = BTreeSet::from_iter(
            local.filter(|rule| ["localhost:", "127.", "[::1]"].iter().any(|start| rule.starts_with(start))),
        );
        warnings.extend(local.iter().map(|address| format!("it may reach {address}, which its entry names")));
        // Lists of mods show the description, so it has no doubtful word.
        let shown = stored.concealed(SecretSearch::Printed).command.into_iter();
        let shown = shown.map(|word| shell::quote(&replace_references(&word, |_| Some("..."))).into_owned());
        manifest["description"] = shorten(&shown.collect::<Vec<_>>().join(" "), 200).into();
        manifest["mcp"] = json!({"command": stored.command, "env": env, "cwd": self.cwd});
        let needs = needs::of(self, context);
        let mut network =
            if self.network.is_empty() { Network::open() } else { Network(self.network.clone()) };
        // It could not download itself otherwise.
        for rule in launcher::registries_of(&self.command) {
            if !network.covers(&rule) {
                network.add(rule);
            }
        }
        manifest["permissions"] =
            json!({"network": network.to_json(), "read": needs.read, "write": needs.write});
        let allowed_by = needs.commands(&context.id);
        Definition { manifest, secrets: BTreeMap::new(), lacks: needs.lacks, allowed_by, warnings }
    }

    /// `written` is its URL before any secret was taken out.
    fn define_remote(&self, written: &str) -> Result<Definition> {
        let parsed = reqwest::Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        if parsed.is_none() && references(written).next().is_none() {
            let error = Code::InvalidArguments
                .because(format!("`{}` is not an HTTP URL", excerpt(&destination::address_in(written))));
            return Err(error.fix("write it like https://example.com/mcp; a command goes after `--`"));
        }
        let mut manifest = blank_manifest();
        let mut headers = self.headers.clone();
        let has_authorization = headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let uses_token = self.texts().flat_map(|text| references(text)).any(|(.., key)| key == TOKEN);
        if !has_authorization && !uses_token {
            headers.insert("Authorization".into(), format!("Bearer {}", reference_to(TOKEN)));
            manifest["secrets"][TOKEN] = json!({"description": "A bearer token, if the server takes one"});
        }
        let is_shown = self.url.as_deref() == Some(written) && doubt::is_plain_url(written);
        manifest["description"] =
            if is_shown { written.into() } else { destination::address_in(written).into() };
        manifest["mcp"] = json!({"url": self.url, "headers": headers});
        // Keep retrying through a long outage, and do not ping a third party's server every few seconds.
        manifest["restart"] = json!({"maxRestarts": 1000});
        manifest["timeouts"]["pingMs"] = 60_000.into();
        manifest["timeouts"]["holdMs"] = 10_000.into();
        let (secrets, lacks, allowed_by, warnings) = Default::default();
        Ok(Definition { manifest, secrets, lacks, allowed_by, warnings })
    }
}
