//! Converts between a connected server's manifest and its entry in a set-up.

use std::collections::{BTreeMap, BTreeSet};

use modhost_common::{
    error::{Code, Result},
    release::destination,
};
use modhost_protocol::{
    ModId,
    manifest::{Manifest, McpServer, Network, references},
    messages::ValueKind,
};

use super::{ServerSpec, TOKEN, conceal::SecretSearch, secrecy::reference_to};

/// A placeholder value that reserves a secret's key while a server is concealed. No text of a server can equal it.
const ELSEWHERE: &str = "\0";

impl ServerSpec {
    /// Rebuilds the server, with references in place of its secrets. `None` for a manifest that `define` cannot have
    /// made.
    pub fn recall(manifest: &Manifest) -> Option<Self> {
        Some(match manifest.mcp_server().filter(|_| destination::is_connected(manifest))?.clone() {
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
                let network = if permissions.network == Network::open() {
                    Vec::new()
                } else {
                    permissions.network.0.clone()
                };
                Self {
                    command: words,
                    env,
                    cwd,
                    read,
                    write: permissions.write.clone(),
                    network,
                    ..Self::default()
                }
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

    /// A recalled server as `export` prints it, and the doubtful values of its manifest that are left out, by key.
    pub fn printable(self, plain: &BTreeSet<String>) -> (Self, BTreeMap<String, String>) {
        let (mut spec, withheld) =
            Self { plain: plain.clone(), ..self }.without_literal_secrets(SecretSearch::Printed);
        // `apply` takes what is written for plain, and needs a mark only for what looks secret.
        for mark in plain {
            spec.plain.remove(mark);
            if !spec.without_literal_secrets(SecretSearch::Written).1.is_empty() {
                spec.plain.insert(mark.clone());
            }
        }
        (spec, withheld)
    }

    /// Checks an entry of a set-up, and marks as plain all that it writes out.
    pub fn checked_as_written(mut self, id: &ModId) -> Result<Self> {
        self.check_marks()?;
        let settings =
            self.texts().flat_map(|text| references(text)).filter(|(_, kind, _)| *kind == ValueKind::Setting);
        if let Some(key) = settings.map(|(.., key)| key).find(|key| !self.env.contains_key(*key)) {
            let error =
                Code::InvalidArguments.because(format!("`${{settings.{key}}}` stands for nothing here"));
            return Err(error.fix(format!("write the value itself, or {}", reference_to(key))));
        }
        let (_, literal) = self.without_literal_secrets(SecretSearch::Written);
        if let [first, ..] = Vec::from_iter(literal.keys())[..] {
            let keys = Vec::from_iter(literal.keys().map(String::as_str)).join("`, `");
            return Err(Code::InvalidArguments
                .because(format!("what is written for `{keys}` looks like a secret"))
                .fix(format!(
                    "write {} in its place, and say under [mods.{id}.secrets] where that comes from; \
                     or name it in `plain`",
                    reference_to(first)
                )));
        }
        self.secrets.clear();
        self.plain.extend(self.marks_for_literals());
        Ok(self)
    }

    /// Substitutes these values for the references to their keys.
    pub fn with_values(mut self, values: &BTreeMap<String, String>) -> Self {
        let texts = self.command.iter_mut().chain(self.env.values_mut()).chain(&mut self.url);
        for text in texts.chain(self.headers.values_mut()) {
            *text = replace_references(text, |key| values.get(key).map(String::as_str));
        }
        self
    }

    /// Whether both run the same server with the same folders, whatever their variables, headers and secrets hold.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |spec: &Self| {
            let unmarked = Self { plain: BTreeSet::new(), ..spec.clone() };
            let Self { command, env, cwd, read, write, network, url, headers, .. } =
                unmarked.concealed(SecretSearch::Stored);
            // Of a URL with a secret in it, only the origin can be compared, which the caller does.
            let url = url.filter(|url| references(url).next().is_none());
            let texts = command.iter().chain(&url).map(|text| replace_references(text, |_| Some(ELSEWHERE)));
            (
                Vec::from_iter(texts),
                Vec::from_iter(env.into_keys().chain(headers.into_keys())),
                cwd,
                read,
                write,
                network,
            )
        };
        shape(self) == shape(other)
    }

    /// Also returns what it has taken out.
    fn without_literal_secrets(&self, search: SecretSearch) -> (Self, BTreeMap<String, String>) {
        let referred = self.texts().flat_map(|text| references(text));
        let secrets = referred.map(|(.., key)| (key.to_owned(), ELSEWHERE.to_owned())).collect();
        let mut spec = Self { secrets, ..self.clone() }.concealed(search);
        let mut taken = std::mem::take(&mut spec.secrets);
        taken.retain(|_, value| value != ELSEWHERE);
        (spec, taken)
    }
}

/// A reference is left unchanged if `value_of` has no value for it.
pub(super) fn replace_references<'v>(text: &str, value_of: impl Fn(&str) -> Option<&'v str>) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for (place, _, key) in references(text).filter(|(_, kind, _)| *kind == ValueKind::Secret) {
        replaced.extend([&text[copied..place.start], value_of(key).unwrap_or(&text[place.clone()])]);
        copied = place.end;
    }
    replaced + &text[copied..]
}
