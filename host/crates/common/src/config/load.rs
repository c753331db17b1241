//! Reads the configuration: the defaults, then `modhost.toml`, then the `MODHOST_*` variables.

use std::{
    collections::BTreeMap,
    env, fs,
    net::{SocketAddr, ToSocketAddrs},
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use modhost_protocol::{
    ModId,
    manifest::Policy,
    text,
    text::{excerpt, nearest},
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::{Config, limits::Limits, oidc, variable};
use crate::{
    error::{Code, Error, IoContext, Result},
    release::{Overrides, SANDBOX, SANDBOX_CHOICES, Sandbox},
    root::CONFIG_FILE,
};

const PREFIX: &str = "MODHOST_";
const SCALAR_KEYS: &[&str] = &[
    "allowed_hosts",
    "database_url",
    "host_name",
    "keeper",
    "listen",
    "log_format",
    "log_level",
    "master_key_source",
    "otlp_endpoint",
    "peer_url",
    "public_listen",
    "public_routes_url",
    "public_url",
    "require_signatures",
    "sandbox",
    "site_url",
    "tls_cert",
    "tls_key",
    "trusted_keys",
    "trusted_proxies",
    "webhook_url",
];

impl Config {
    /// The defaults, then `modhost.toml` in the root, then the `MODHOST_*` variables.
    ///
    /// An error lists all that is wrong with them, each with its place and its fix.
    pub fn load(root: impl Into<PathBuf>) -> Result<Self, Error> {
        let mut config = Self::new(root);
        let mut reader = Reader::new(&config.root.join(CONFIG_FILE))?;
        config.public_url = reader.parse("public_url", base_url);
        config.webhook_url = reader.parse("webhook_url", http_url);
        config.database_url = reader.parse("database_url", postgres_url);
        config.host_name = reader.parse("host_name", host_name);
        config.peer_url = reader.parse("peer_url", base_url);
        config.operator_token = reader.operator_token();
        config.keeper = reader.get("keeper", "the path of a modhost binary");
        config.listen = reader.parse("listen", Self::parse_listen).unwrap_or(config.listen);
        config.log_level = reader.parse("log_level", log_level).unwrap_or(config.log_level);
        config.sandbox = reader.get("sandbox", SANDBOX_CHOICES).unwrap_or_default();
        config.master_key_source =
            reader.get("master_key_source", r#""file" or "keyring""#).unwrap_or_default();
        config.trusted_keys = reader.trusted_keys();
        config.require_signatures = reader.get("require_signatures", "true or false").unwrap_or_default();
        config.limits = reader.limits();
        // A release build ignores it, because hosts that disagree on the lease could run a singleton twice.
        if cfg!(debug_assertions) {
            let lease_ms = env::var("MODHOST_TEST_LEASE_MS").ok().and_then(|text| text.parse().ok());
            config.lease = lease_ms.map_or(config.lease, std::time::Duration::from_millis);
        }
        config.oidc = reader.oidc();
        config.mods = reader.mods();
        config.warnings = misspelt_variables();
        config.serving = reader.serving(&config.root, &mut config.warnings);
        config.master_key = env::var_os("MODHOST_MASTER_KEY")
            .filter(|key| !key.is_empty())
            .map(|key| key.to_string_lossy().into_owned().into());
        config.written = Some(reader.by_key());
        if reader.problems.is_empty() { Ok(config) } else { Err(invalid(&reader.problems.join("\n"))) }
    }

    /// Parses `ADDRESS:PORT` or `NAME:PORT`. A port alone means that port on loopback.
    #[doc(hidden)]
    pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
        let addresses = match text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
            Ok(port) => ("127.0.0.1", port).to_socket_addrs(),
            Err(_) => text.to_socket_addrs(),
        };
        let address = addresses.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        address.ok_or_else(|| r#"an address and a port, as in "127.0.0.1:7420""#.into())
    }
}

pub(super) struct Reader {
    file: String,
    /// The contents of the file.
    written: Value,
    /// By dotted key, such as `limits.calls`. They override the file.
    variables: BTreeMap<String, Value>,
    problems: Vec<String>,
}

impl Reader {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        // A dangling link is an error: without its `database_url`, a host would start on an empty store.
        let bytes =
            path.symlink_metadata().is_ok().then(|| fs::read(path)).transpose().cannot("read", path)?;
        let source = text::decode(&bytes.unwrap_or_default())
            .map_err(|why| invalid(&format!("{file}: {why}\n  fix: save it as UTF-8")))?;
        let top: Map<String, Value> = toml::from_str(&source).map_err(|error| {
            let why = without_quoted_line(&error.to_string());
            invalid(&format!("{file}: {why}\n  fix: correct the TOML there"))
        })?;
        let written = Value::Object(top.clone());
        let mut reader = Self { file, written, variables: known_variables(), problems: Vec::new() };
        reader.refuse_unknown("", &top, &[SCALAR_KEYS, &["limits", "mods", "oidc"]].concat());
        Ok(reader)
    }

    pub(super) fn get<T: DeserializeOwned>(&mut self, key: &str, expected: &str) -> Option<T> {
        let in_file = key.split('.').try_fold(&self.written, |table, name| table.get(name));
        let value = self.variables.get(key).or(in_file)?.clone();
        serde_json::from_value::<T>(value)
            .map_err(|_| self.refuse(key, "this value is not allowed", &format!("write {expected}")))
            .ok()
    }

    /// `parse` returns what it expected as its error. The value is never quoted, since it may hold a password.
    pub(super) fn parse<T>(&mut self, key: &str, parse: fn(&str) -> Result<T, String>) -> Option<T> {
        let text = match self.get(key, "a string")? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let refuse = |expected| self.refuse(key, "this value is not allowed", &format!("write {expected}"));
        parse(text.trim()).map_err(refuse).ok()
    }

    fn by_key(&self) -> BTreeMap<String, Value> {
        let mut all = BTreeMap::new();
        for (key, value) in self.written.as_object().into_iter().flatten() {
            match value.as_object() {
                Some(table) => {
                    all.extend(table.iter().map(|(name, value)| (format!("{key}.{name}"), value.clone())))
                }
                None => _ = all.insert(key.clone(), value.clone()),
            }
        }
        all.extend(self.variables.clone());
        all
    }

    fn operator_token(&mut self) -> Option<Zeroizing<String>> {
        let token = env::var_os("MODHOST_OPERATOR_TOKEN")?.to_string_lossy().trim().to_owned();
        if !token.is_empty() && (token.len() < 16 || !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            let why = "it is not a token of 16 or more printable ASCII characters";
            self.problems
                .push(format!("MODHOST_OPERATOR_TOKEN: {why}\n  fix: `openssl rand -hex 24` makes one"));
        }
        (!token.is_empty()).then(|| token.into())
    }

    /// Each entry is a key, or the whole text of a `minisign.pub` file.
    fn trusted_keys(&mut self) -> Vec<String> {
        let written = match self.get("trusted_keys", "a list of keys") {
            Some(Value::Array(keys)) => keys,
            one => Vec::from_iter(one),
        };
        let mut read = |written: &Value| {
            let key = written.as_str().and_then(|text| text.trim().lines().last()).map(str::trim);
            let key = key.filter(|key| minisign_verify::PublicKey::from_base64(key).is_ok());
            if key.is_none() {
                self.refuse(
                    "trusted_keys",
                    "one is not a public key",
                    "write the line of minisign.pub that starts with RW",
                );
            }
            key.map(String::from)
        };
        written.iter().filter_map(&mut read).collect()
    }

    fn limits(&mut self) -> Limits {
        let table: Map<String, Value> = self.get("limits", "a table, as in [limits]").unwrap_or_default();
        let names = limit_names();
        self.refuse_unknown("limits.", &table, &names.iter().map(String::as_str).collect::<Vec<_>>());
        let mut limits = serde_json::json!(Limits::default());
        for name in names {
            let key = format!("limits.{name}");
            if let Some(limit) = self.get::<NonZeroUsize>(&key, "a whole number from 1 up, with no unit") {
                limits[name.as_str()] = Value::from(limit.get());
            }
        }
        serde_json::from_value(limits).unwrap_or_default()
    }

    fn mods(&mut self) -> BTreeMap<ModId, Overrides> {
        let tables: Map<String, Value> = self.get("mods", "tables, as in [mods.notes]").unwrap_or_default();
        tables.into_iter().filter_map(|(id, table)| self.overrides(&id, table)).collect()
    }

    fn overrides(&mut self, id: &str, mut policy: Value) -> Option<(ModId, Overrides)> {
        let key = format!("mods.{}", excerpt(id));
        let id = id
            .parse::<ModId>()
            .map_err(|why| self.refuse(&key, &why.to_string(), "use the mod's id"))
            .ok()?;
        policy.as_object_mut().and_then(|table| table.remove("sandbox"));
        for mut diagnostic in Policy::default().apply(&self.file, &policy) {
            diagnostic.field = format!("{key}.{}", diagnostic.field).trim_end_matches('.').into();
            self.problems.push(diagnostic.to_string());
        }
        let sandbox: Option<Sandbox> = self.get(&format!("{key}.{SANDBOX}"), SANDBOX_CHOICES);
        let mut overrides = Overrides::of("", policy);
        // A key that begins with `//` is a comment.
        overrides.0.retain(|key, _| !key.contains("//"));
        overrides.0.extend(sandbox.map(|mode| (SANDBOX.into(), serde_json::json!(mode))));
        Some((id, overrides))
    }

    /// A misspelt key is an error, because `databse_url` would otherwise start a host on an empty store.
    pub(super) fn refuse_unknown(&mut self, prefix: &str, table: &Map<String, Value>, known: &[&str]) {
        for key in table.keys().filter(|key| !known.contains(&key.as_str())) {
            let fix = match nearest(key, known.iter().copied()) {
                _ if limit_names().contains(key) => "move it below a line `[limits]`".into(),
                _ if SCALAR_KEYS.contains(&key.as_str()) => "move it above the first `[table]` line".into(),
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("remove it; the keys are {}", known.join(", ")),
            };
            self.refuse(&format!("{prefix}{}", excerpt(key)), "there is no such key", &fix);
        }
    }

    pub(super) fn refuse(&mut self, key: &str, why: &str, fix: &str) {
        let place = if self.variables.contains_key(key) {
            format!("{PREFIX}{}", key.replace('.', "_").to_uppercase())
        } else {
            format!("{}: {key}", self.file)
        };
        self.problems.push(format!("{place}: {why}\n  fix: {fix}"));
    }
}

/// The variables that set a key, by that key. Others, such as `MODHOST_ROOT`, only share the prefix. An empty
/// variable counts as unset.
fn known_variables() -> BTreeMap<String, Value> {
    let limits = limit_names();
    let key_of = |name: &str| {
        let name = name.strip_prefix(PREFIX)?.to_ascii_lowercase();
        if let Some(key) = name.strip_prefix("oidc_") {
            return oidc::KEYS.contains(&key).then(|| format!("oidc.{key}"));
        }
        match name.strip_prefix("limits_").map(|limit| limit.trim_start_matches('_')) {
            Some(limit) => limits.iter().any(|known| known == limit).then(|| format!("limits.{limit}")),
            None => SCALAR_KEYS.contains(&name.as_str()).then(|| name.clone()),
        }
    };
    env::vars_os()
        .filter(|(_, text)| !text.is_empty())
        .filter_map(|(name, text)| Some((key_of(name.to_str()?)?, variable::typed(&text.to_string_lossy()))))
        .collect()
}

/// These are only warnings, because the environment is shared, and Kubernetes adds variables with this prefix.
fn misspelt_variables() -> Vec<String> {
    let others = ["root", "bin", "token", "operator_token", "master_key", "new_master_key"];
    let limits = limit_names().into_iter().map(|name| format!("limits_{name}"));
    let known: Vec<_> = SCALAR_KEYS
        .iter()
        .copied()
        .chain(others)
        .map(String::from)
        .chain(limits)
        .chain(oidc::KEYS.map(|key| format!("oidc_{key}")))
        .collect();
    let names = env::vars_os().filter_map(|(name, _)| Some(name.to_str()?.strip_prefix(PREFIX)?.to_owned()));
    let warn = |name: String| {
        let key = name.to_lowercase().replace("__", "_");
        let near = text::misspelling_of(&key, known.iter().map(String::as_str))?;
        Some(format!("{PREFIX}{name} is ignored; did you mean {PREFIX}{}?", near.to_uppercase()))
    };
    names.filter_map(warn).collect()
}

fn limit_names() -> Vec<String> {
    let defaults = serde_json::json!(Limits::default());
    defaults.as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

/// Removes the faulty line that the parser quotes, since it may hold a password.
fn without_quoted_line(error: &str) -> String {
    let is_quote =
        |line: &&str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
    error.lines().filter(|line| !line.is_empty() && !is_quote(line)).collect::<Vec<_>>().join(": ")
}

fn invalid(problems: &str) -> Error {
    Code::InvalidConfig.because(format!("the configuration is invalid\n{problems}"))
}

pub(super) fn http_url(text: &str) -> Result<String, String> {
    let is_http = reqwest::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if is_http { Ok(text.into()) } else { Err("a URL that starts with http:// or https://".into()) }
}

/// Checks a URL that paths will be appended to.
pub(super) fn base_url(text: &str) -> Result<String, String> {
    if text.contains(['?', '#']) { Err("a URL with no `?` or `#`".into()) } else { http_url(text) }
}

fn postgres_url(text: &str) -> Result<String, String> {
    // The store reads the rest, which may list several hosts.
    if text.split_once("://").is_some_and(|(scheme, _)| matches!(scheme, "postgres" | "postgresql")) {
        return Ok(text.into());
    }
    Err("a URL like postgres://USER:PASSWORD@HOST/DATABASE, or leave it out for SQLite in the root".into())
}

fn host_name(text: &str) -> Result<String, String> {
    let is_name = (1..=100).contains(&text.chars().count()) && !text.contains(char::is_control);
    if is_name { Ok(text.into()) } else { Err("a name of 1 to 100 characters, on one line".into()) }
}

fn log_level(text: &str) -> Result<tracing::Level, String> {
    text.parse().map_err(|_| r#""error", "warn", "info", "debug" or "trace""#.into())
}
