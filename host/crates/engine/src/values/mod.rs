//! The rules for one mod's settings and secrets. The mod and the operator both go through them.

mod addresses;
mod as_text;
mod methods;
mod user_secrets;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use modhost_common::{
    config::LiveConfig,
    error::{Code, Error, Result},
    release::{Release, destination},
};
use modhost_protocol::{
    RawJson,
    manifest::{McpServer, PathAccess, Permissions, check_key},
    messages::ValueKind,
    text::excerpt,
};
use modhost_sandbox::logs::ModLog;
use modhost_store::{
    Store,
    values::{Effect, ValueWrite, Written},
};
use serde_json::Value;
use zeroize::Zeroizing;

pub use self::{methods::OwnValues, user_secrets::UserSecrets};
use crate::agents::AgentKey;

/// The kernel's limit for one variable, less room for its name.
const MAX_VARIABLE_BYTES: usize = 127 * 1024;

#[derive(Clone)]
pub struct Values {
    pub store: Store,
    pub config: LiveConfig,
    /// The release whose declarations apply.
    pub release: Arc<Release>,
    /// Writes go to this agent's own values, and reads fall back on the mod's.
    pub agent: Option<AgentKey>,
    pub log: Arc<ModLog>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Operator,
    Mod,
    ActivatingMod,
}

impl Values {
    /// The stored value, else the declared default, else `null`.
    pub async fn setting(&self, key: &str) -> Result<RawJson> {
        match self.stored(ValueKind::Setting, key).await? {
            Some(json) => stored_json(&json),
            None => Ok(self.default_of(key).unwrap_or_else(RawJson::null)),
        }
    }

    /// All settings, with the defaults of those that are not stored.
    pub async fn settings(&self) -> Result<BTreeMap<String, RawJson>> {
        let declared = self.release.manifest.settings.keys();
        let mut settings: BTreeMap<_, _> =
            declared.filter_map(|key| Some((key.clone(), self.default_of(key)?))).collect();
        // An agent's own key sorts after the mod's, and so replaces it.
        for (name, json) in self.store.settings(self.release.id(), self.config.limits().message_bytes).await?
        {
            let (key, owner) = AgentKey::split(&name);
            if owner.is_none() || owner == self.agent {
                settings.insert(key.into(), stored_json(&json)?);
            }
        }
        Ok(settings)
    }

    pub async fn secret(&self, key: &str) -> Result<Option<Zeroizing<String>>> {
        let Some((name, secret)) = self.find(ValueKind::Secret, key).await? else { return Ok(None) };
        // Another host of the fleet may have set it.
        if self.store.is_fleet() {
            self.log.masks.hold(&name, Some(&secret));
        }
        Ok(Some(secret))
    }

    pub async fn has_secret(&self, key: &str) -> Result<bool> {
        self.has(ValueKind::Secret, checked(key)?).await
    }

    /// Whether a value is stored. A default does not count.
    pub async fn has(&self, kind: ValueKind, key: &str) -> Result<bool> {
        for name in self.names(kind, key) {
            if self.store.has_value(self.release.id(), kind, &name).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The keys of the stored values, in order. For an agent, only those of its own.
    pub async fn keys(&self, kind: ValueKind) -> Result<BTreeSet<String>> {
        let names = self.store.keys(self.release.id(), kind).await?;
        let own_key = |name: &String| {
            let stored_key = self.release.key_in(kind, name)?;
            let (key, owner) = AgentKey::split(&stored_key);
            (owner == self.agent).then(|| key.to_owned())
        };
        Ok(names.iter().filter_map(own_key).collect())
    }

    /// By key, the names of the agents that have a value of their own.
    pub async fn agents_values(&self, kind: ValueKind) -> Result<BTreeMap<String, Vec<String>>> {
        let mut names = self.store.keys(self.release.id(), kind).await?;
        names.sort();
        let mut agents = BTreeMap::<_, Vec<_>>::new();
        for stored_key in names.iter().filter_map(|name| self.release.key_in(kind, name)) {
            if let (key, Some(agent)) = AgentKey::split(&stored_key) {
                agents.entry(key.to_owned()).or_default().push(agent.to_string());
            }
        }
        Ok(agents)
    }

    /// The key under which a write is stored.
    pub fn own_key(&self, key: &str) -> String {
        self.agent.as_ref().map_or_else(|| key.into(), |agent| agent.own_key(key))
    }

    /// The names under which the store may have the value, in the order in which they count.
    fn names(&self, kind: ValueKind, key: &str) -> Vec<String> {
        let own = self.agent.as_ref().map(|agent| agent.own_key(key));
        own.as_deref().into_iter().chain([key]).map(|key| self.release.stored_name(kind, key)).collect()
    }

    /// The stored value that counts, and its name in the store.
    pub async fn find(&self, kind: ValueKind, key: &str) -> Result<Option<(String, Zeroizing<String>)>> {
        for name in self.names(kind, checked(key)?) {
            if let Some(value) = self.store.value(self.release.id(), kind, &name).await? {
                return Ok(Some((name, value)));
            }
        }
        Ok(None)
    }

    /// The release's permissions, with the operator's overrides and the paths that its settings grant.
    pub async fn permissions(&self) -> Result<Permissions> {
        let mut permissions = self.config.get().policy_for(&self.release).permissions;
        for (key, setting) in &self.release.manifest.settings {
            let granted = match setting.grants {
                Some(PathAccess::Read) => &mut permissions.read,
                Some(PathAccess::Write) => &mut permissions.write,
                None => continue,
            };
            let paths = self.as_texts(ValueKind::Setting, key).await?;
            granted.extend(paths.into_iter().map(PathBuf::from).filter(|path| path.is_absolute()));
        }
        Ok(permissions)
    }

    /// What a command in a hint needs to concern these values: ` --agent NAME`, or nothing.
    pub fn agent_flag(&self) -> String {
        self.agent.as_ref().map(|agent| format!(" --agent {agent}")).unwrap_or_default()
    }

    /// The command that sets a value, for hints.
    pub fn command_to_set(&self, kind: ValueKind, key: &str) -> String {
        let declared =
            self.release.manifest.settings.get(key).and_then(|setting| setting.schema["type"].as_str());
        let value = match (kind, declared) {
            (ValueKind::Secret, _) => "",
            (_, Some("string")) => " TEXT",
            (_, Some("integer" | "number")) => " NUMBER",
            _ => " VALUE",
        };
        let agent = self.agent_flag();
        let key = modhost_protocol::shell::operand(key);
        format!("`modhost {}s set {} {key}{value}{agent}`", kind.as_str(), self.release.id())
    }

    /// With `expect`, it fails with a conflict unless a `get` would have returned that.
    pub async fn set(
        &self,
        kind: ValueKind,
        key: &str,
        value: &RawJson,
        expect: Option<&RawJson>,
        author: Author,
    ) -> Result<Written> {
        if kind == ValueKind::Setting && author != Author::Operator && self.grants_paths(key) {
            let error = Code::Forbidden
                .because(format!("the setting `{key}` grants a path, so only the operator sets it"));
            return Err(error.fix("keep the mod's own state under another key"));
        }
        let text = match kind {
            ValueKind::Setting => {
                self.check_setting(checked(key)?, value).await.map(|()| value.as_str().to_owned().into())?
            }
            ValueKind::Secret => self.check_secret(checked(key)?, value)?,
        };
        let fallback = match self.agent.as_ref().and(expect) {
            Some(_) => Self { agent: None, ..self.clone() }.stored(kind, key).await?,
            None => None,
        };
        let is_expected = |stored: Option<&str>| {
            let stored = stored.or(fallback.as_deref().map(String::as_str));
            expect.is_some_and(|expected| self.matches_expected(kind, key, stored, expected))
        };
        let write = ValueWrite {
            value: Some(&text),
            expect: expect.map(|_| &is_expected as _),
            ..self.new_write(kind, key, author)
        };
        self.commit(write).await
    }

    pub async fn delete(&self, kind: ValueKind, key: &str, author: Author) -> Result<Written> {
        self.commit(self.new_write(kind, checked(key)?, author)).await
    }

    async fn commit(&self, write: ValueWrite<'_>) -> Result<Written> {
        let ValueWrite { kind, key, value, .. } = write;
        let name = self.release.stored_name(kind, &self.own_key(key));
        let write = ValueWrite { key: &name, ..write };
        let is_address = self.address_keys().contains(&(kind, key.into()));
        if is_address && self.agent.is_some() {
            return Err(Code::InvalidArguments
                .because(format!(
                    "`{key}` says where the server's secrets go, so it is the same for all agents"
                ))
                .fix("for another address, connect the server under a second id"));
        }
        let written = if is_address {
            self.write_address(key, write).await?
        } else {
            self.store.write_value(write).await?
        };
        if kind == ValueKind::Secret {
            self.log.masks.hold(&name, value);
        }
        Ok(written)
    }

    /// Fails unless the value fits the setting's declaration, if it has one.
    pub async fn check_setting(&self, key: &str, value: &RawJson) -> Result<()> {
        check_size("setting", key, value.as_str(), self.config.limits().setting_bytes)?;
        let Some(declared) = self.release.manifest.settings.get(key) else { return Ok(()) };
        let refuse = |why: String| {
            let message = format!("the value does not fit the setting `{key}`: {}", self.log.clean(why));
            Code::InvalidArguments
                .because(message)
                .fix(format!("its schema is {}", excerpt(&declared.schema.to_string())))
        };
        if let Some(schema) = self.release.setting_schema(key) {
            let sender = || format!("the settings of {}", self.release.id());
            schema.check(value.as_str(), sender).await.map_err(|why| refuse(why.to_string()))?;
        }
        if declared.env.is_none() && self.release.manifest.mcp_server().is_none() {
            return Ok(());
        }
        let value: Value = value.parse().map_err(refuse)?;
        self.check_joined(key, &value)?;
        declared.env.as_ref().map_or(Ok(()), |_| check_variable(key, &Self::as_variable(&value)))
    }

    pub fn grants_paths(&self, key: &str) -> bool {
        self.release.manifest.settings.get(key).is_some_and(|declared| declared.grants.is_some())
    }

    pub fn check_secret(&self, key: &str, value: &RawJson) -> Result<Zeroizing<String>> {
        let secret = secret_text(key, value)?;
        check_size("secret", key, &secret, self.config.limits().secret_bytes)?;
        if self.release.manifest.secrets.get(key).is_some_and(|declared| declared.env.is_some()) {
            check_variable(key, &secret)?;
        }
        let limit = self.config.limits().all_secrets_bytes;
        if self.log.masks.bytes_beside(&self.release.stored_name(ValueKind::Secret, &self.own_key(key)))
            + secret.len()
            > limit
        {
            let why = format!("a mod's secrets come to at most {limit} bytes (limits.all_secrets_bytes)");
            return Err(Code::TooLarge.because(why).fix("clear some"));
        }
        // It is masked before it is stored, so that no mod can have it and print it first.
        self.log.masks.add_for_a_while(&secret);
        Ok(secret)
    }

    /// The stored value, without defaults. A setting is returned as JSON text.
    pub async fn stored(&self, kind: ValueKind, key: &str) -> Result<Option<Zeroizing<String>>> {
        Ok(self.find(kind, key).await?.map(|(_, value)| value))
    }

    fn default_of(&self, key: &str) -> Option<RawJson> {
        RawJson::from_value(self.release.manifest.settings.get(key)?.default_value()?).ok()
    }

    fn matches_expected(&self, kind: ValueKind, key: &str, stored: Option<&str>, expected: &RawJson) -> bool {
        // They are compared as parsed values, so that spacing and the order of keys do not matter.
        let equals = |json: &RawJson| {
            json.as_str() == expected.as_str()
                || json.parse::<Value>().is_ok_and(|value| Ok(value) == expected.parse())
        };
        match (kind, stored) {
            (_, None) if expected.as_str() == "null" => true,
            (ValueKind::Setting, None) => self.default_of(key).is_some_and(|default| equals(&default)),
            (ValueKind::Setting, Some(json)) => stored_json(json).is_ok_and(|json| equals(&json)),
            (ValueKind::Secret, stored) => {
                stored.is_some() && expected.parse::<String>().ok().as_deref() == stored
            }
        }
    }

    /// A write with no value yet, which as it stands deletes the key.
    fn new_write<'a>(&'a self, kind: ValueKind, key: &'a str, author: Author) -> ValueWrite<'a> {
        let manifest = &self.release.manifest;
        let (is_variable, is_required) = match kind {
            ValueKind::Setting => manifest
                .settings
                .get(key)
                .map(|declared| (declared.env.is_some() || declared.grants.is_some(), declared.required)),
            ValueKind::Secret => {
                manifest.secrets.get(key).map(|declared| (declared.env.is_some(), declared.required))
            }
        }
        .unwrap_or_default();
        let is_read_at_start = |server: &McpServer| {
            server.references().any(|reference| reference == (kind, key))
                || (kind, key) == (ValueKind::Secret, destination::SIGN_IN_SECRET)
        };
        let effect = match (is_variable || manifest.mcp_server().is_some_and(is_read_at_start), is_required) {
            // A mod that writes one while it activates would otherwise restart for ever.
            (true, _) if author != Author::ActivatingMod => Effect::Restart,
            // An operator's write in a fleet needs a new generation, so that the command can wait until every
            // host has told its instances.
            (false, false) if author != Author::Operator || !self.store.is_fleet() => Effect::None,
            _ => Effect::NextStart,
        };
        let id = self.release.id();
        let max_keys = self.config.limits().keys;
        let is_operators = author == Author::Operator;
        let agent = self.agent.as_ref().map(AgentKey::as_str);
        ValueWrite { id, kind, key, value: None, expect: None, effect, agent, is_operators, max_keys }
    }
}

fn checked(key: &str) -> Result<&str> {
    let refuse =
        |rule| Code::InvalidArguments.because(format!(r#""{}" is not a key"#, excerpt(key))).fix(rule);
    check_key(key).map(|()| key).map_err(refuse)
}

fn secret_text(key: &str, value: &RawJson) -> Result<Zeroizing<String>> {
    let not_text = |_| {
        Code::InvalidArguments
            .because(format!("the secret `{key}` must be a string"))
            .fix("send it in quotes")
    };
    Ok(value.parse::<String>().map_err(not_text)?.into())
}

fn check_size(kind: &str, key: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() <= limit {
        return Ok(());
    }
    let message =
        format!("the {kind} `{key}` is longer than the limit of {limit} bytes (limits.{kind}_bytes)");
    Err(Code::TooLarge.because(message).fix("keep bulk data in the mod's data folder"))
}

fn check_variable(key: &str, text: &str) -> Result<()> {
    if text.len() <= MAX_VARIABLE_BYTES && !text.contains('\0') {
        return Ok(());
    }
    let message = format!("`{key}` is handed to the mod as a variable, which cannot hold this value");
    Err(Code::InvalidArguments
        .because(message)
        .fix(format!("use at most {MAX_VARIABLE_BYTES} bytes, and no NUL character")))
}

fn stored_json(text: &str) -> Result<RawJson, Error> {
    RawJson::from_slice(text.as_bytes()).map_err(|why| {
        Code::Internal.because(format!("a stored setting is damaged: {why}")).fix("set it again")
    })
}
