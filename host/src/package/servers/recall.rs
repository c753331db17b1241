//! From a connected server's manifest back to the command or URL that defines it.

use std::path::PathBuf;

use modhost_protocol::{
    ModId,
    manifest::{Manifest, McpServer, references},
    messages::ValueKind,
};

use super::{Definition, ServerSpec, TOKEN};
use crate::error::{Code, Result};

/// Holds a secret's key while a server is defined. No argument, variable or header can be it.
const ELSEWHERE: &str = "\0";

impl ServerSpec {
    /// With references in place of its secrets. `None` for a manifest that `define` cannot have made.
    pub fn recall(manifest: &Manifest) -> Option<Self> {
        let is_defined = manifest.version.is_none() && manifest.name == manifest.id.as_str();
        Some(match manifest.mcp_server().filter(|_| is_defined)?.clone() {
            McpServer::Command { words, mut env, cwd } => {
                let settings = manifest.settings.values();
                env.extend(settings.filter_map(|setting| {
                    Some((setting.env.clone()?, setting.default_value()?.as_str()?.to_owned()))
                }));
                let secrets = manifest.secrets.iter();
                env.extend(
                    secrets.filter_map(|(key, secret)| Some((secret.env.clone()?, reference_to(key)))),
                );
                let permissions = &manifest.policy.permissions;
                let read =
                    permissions.read.iter().filter(|path| Some(*path) != cwd.as_ref()).cloned().collect();
                Self { command: words, env, cwd, read, write: permissions.write.clone(), ..Self::default() }
            }
            McpServer::Remote { url, mut headers } => {
                // `define` adds that header by itself.
                if manifest.secrets.get(TOKEN).is_some_and(|token| !token.required) {
                    headers.remove("Authorization");
                }
                Self { url: Some(url), headers, ..Self::default() }
            }
        })
    }

    /// For a server whose secrets are all set apart from it. It blocks.
    pub fn define_without_secrets(mut self, id: &ModId, private: &[PathBuf]) -> Result<Definition> {
        let texts =
            self.command.iter().chain(self.env.values()).chain(&self.url).chain(self.headers.values());
        let (secrets, settings): (Vec<_>, Vec<_>) =
            texts.flat_map(|text| references(text)).partition(|(_, kind, _)| *kind == ValueKind::Secret);
        if let Some((.., key)) = settings.iter().find(|(.., key)| !self.env.contains_key(*key)) {
            let error =
                Code::InvalidArguments.because(format!("`${{settings.{key}}}` stands for nothing here"));
            return Err(error.fix(format!("write the value itself, or {}", reference_to(key))));
        }
        self.secrets = secrets.iter().map(|&(.., key)| (key.to_owned(), ELSEWHERE.to_owned())).collect();
        let definition = self.define(id, private)?;
        let literal = definition.secrets.iter().filter(|(_, secret)| *secret != ELSEWHERE);
        match literal.map(|(key, _)| key.as_str()).collect::<Vec<_>>().as_slice() {
            [] => Ok(definition),
            keys @ [first, ..] => Err(Code::InvalidArguments
                .because(format!("what is written for `{}` looks like a secret", keys.join("`, `")))
                .fix(format!(
                    "write {} in its place, and say under [mods.{id}.secrets] where that comes from",
                    reference_to(first)
                ))),
        }
    }
}

fn reference_to(key: &str) -> String {
    format!("${{secrets.{key}}}")
}
