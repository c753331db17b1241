//! Values in the form that a process is given them: variables, and an MCP server's command or address.

use std::collections::HashMap;

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    manifest::{McpServer, MissingValue, PACKAGE},
    messages::ValueKind,
};
use serde_json::Value;
use zeroize::Zeroizing;

use super::Values;

impl Values {
    /// A value as text, in the form that a process is given.
    pub async fn as_text(&self, kind: ValueKind, key: &str) -> Result<Option<Zeroizing<String>>> {
        if kind == ValueKind::Secret {
            let default = self.release.manifest.secrets.get(key).and_then(|secret| secret.default.clone());
            return Ok(self.secret(key).await?.or(default.map(Into::into)));
        }
        let value = self.setting(key).await?.parse::<Value>().ok().filter(|value| !value.is_null());
        Ok(value.map(|value| Self::as_variable(&value).into()))
    }

    /// A value as text, or each item if it is a list. Empty strings are left out.
    pub async fn as_texts(&self, kind: ValueKind, key: &str) -> Result<Vec<String>> {
        let texts = match kind {
            ValueKind::Secret => {
                Vec::from_iter(self.as_text(kind, key).await?.map(|secret| secret.to_string()))
            }
            ValueKind::Setting => match self.setting(key).await?.parse().unwrap_or_default() {
                Value::Null => Vec::new(),
                Value::Array(items) => items.iter().map(Self::as_variable).collect(),
                value => vec![Self::as_variable(&value)],
            },
        };
        Ok(texts.into_iter().filter(|text| !text.is_empty()).collect())
    }

    /// The manifest's `mcp`, with the values that it refers to in place.
    pub async fn filled_server(&self) -> Result<Option<McpServer>> {
        let Some(server) = self.release.manifest.mcp_server() else { return Ok(None) };
        let id = self.release.id();
        let mut referred = HashMap::new();
        let package = self.release.folder.to_string_lossy();
        for (kind, key) in server.references().collect::<Vec<_>>() {
            if kind == ValueKind::Setting {
                // A default, or a value that was stored for another release, has not been checked.
                let value = self.setting(key).await?.parse().unwrap_or_default();
                self.check_joined(key, &value).map_err(|error| Error { code: Code::NeedsConfig, ..error })?;
            }
            let texts = self.as_texts(kind, key).await?.into_iter();
            // A default may be a file of the package.
            let texts = texts
                .map(|text| if kind == ValueKind::Setting { text.replace(PACKAGE, &package) } else { text });
            referred.insert((kind, key.to_owned()), texts.collect::<Vec<_>>());
        }
        let filled =
            server.filled(&package, |kind, key| referred.get(&(kind, key.into())).map_or(&[], Vec::as_slice));
        filled.map(Some).map_err(|MissingValue { kind, key, reason }| {
            Code::NeedsConfig
                .because(format!("`{id}` needs the {} `{key}`, since {reason}", kind.as_str()))
                .fix(format!("run {}", self.command_to_set(kind, key)))
        })
    }

    /// Fails if an item of a list has a comma and the server gets the items joined by commas, since it would
    /// split them wrongly.
    pub(super) fn check_joined(&self, key: &str, value: &Value) -> Result<()> {
        let is_joined = |server: &McpServer| server.joins(ValueKind::Setting, key);
        let mut items = value.as_array().into_iter().flatten().map(Self::as_variable);
        if self.release.manifest.mcp_server().is_some_and(is_joined) && items.any(|item| item.contains(',')) {
            return Err(Code::InvalidArguments
                .because(format!(
                    "an item of the setting `{key}` has a comma, where the server would split it"
                ))
                .fix("give items without commas; for a path, name a link to it"));
        }
        Ok(())
    }

    /// Returns a string without quotes, and any other value as JSON.
    pub(super) fn as_variable(value: &Value) -> String {
        value.as_str().map_or_else(|| value.to_string(), Into::into)
    }
}
