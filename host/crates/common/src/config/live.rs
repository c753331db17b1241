//! The configuration in force, and what a reload of `modhost.toml` changes in it.

use std::{collections::BTreeSet, sync::Arc};

use arc_swap::{ArcSwap, Guard};
use serde_json::json;

use super::{Config, Limits};
use crate::error::Result;

/// The host sizes something by these when it starts.
const FIXED_LIMITS: [&str; 4] = ["audit_entries", "log_bytes", "log_line_bytes", "model_calls"];

/// Clones share one configuration. Read it where it is used, and keep no copy.
#[derive(Clone)]
pub struct LiveConfig(Arc<ArcSwap<Config>>);

/// A configuration with the file's changes applied. Keys are dotted, such as `limits.calls` or `mods.notes`.
pub struct Reread {
    pub config: Config,
    pub changed: Vec<String>,
    /// These have changed in the file, and keep their value until the host is restarted.
    pub need_restart: Vec<String>,
}

impl LiveConfig {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(config)))
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.load_full()
    }

    /// Quicker than [`LiveConfig::get`], for a glance on a call's path.
    pub fn peek(&self) -> Guard<Arc<Config>> {
        self.0.load()
    }

    pub fn limits(&self) -> Limits {
        self.peek().limits
    }

    pub fn set(&self, config: Config) {
        self.0.store(Arc::new(config));
    }
}

impl Config {
    /// Reads the file again. Only keys that have changed there are taken, so what a flag or an application has set stays.
    #[doc(hidden)]
    pub fn reread(&self) -> Result<Reread> {
        let mut reread = Reread { config: self.clone(), changed: Vec::new(), need_restart: Vec::new() };
        let Some(before) = &self.written else { return Ok(reread) };
        let file = Self::load(&self.root)?;
        let now = file.written.clone().unwrap_or_default();
        let mut in_force = before.clone();
        for key in BTreeSet::from_iter(before.keys().chain(now.keys())) {
            if before.get(key) == now.get(key) {
                continue;
            }
            if reread.config.apply_key(key, &file) {
                in_force.remove(key);
                in_force.extend(now.get(key).map(|value| (key.clone(), value.clone())));
                reread.changed.push(key.clone());
            } else {
                reread.need_restart.push(key.clone());
            }
        }
        reread.config.written = Some(in_force);
        Ok(reread)
    }

    /// Returns false if the key cannot change while a host runs.
    fn apply_key(&mut self, key: &str, file: &Self) -> bool {
        match key.split_once('.').unwrap_or((key, "")) {
            ("limits", name) if !FIXED_LIMITS.contains(&name) => {
                let mut limits = json!(self.limits);
                limits[name] = json!(file.limits)[name].take();
                self.limits = serde_json::from_value(limits).unwrap_or(self.limits);
            }
            ("mods", name) => {
                self.mods.retain(|id, _| id.as_str() != name);
                self.mods.extend(file.mods.clone().into_iter().filter(|(id, _)| id.as_str() == name));
            }
            ("allowed_hosts", _) => self.serving.allowed_hosts.clone_from(&file.serving.allowed_hosts),
            ("log_level", _) => self.log_level = file.log_level,
            ("require_signatures", _) => self.require_signatures = file.require_signatures,
            ("sandbox", _) => self.sandbox = file.sandbox,
            ("trusted_keys", _) => self.trusted_keys.clone_from(&file.trusted_keys),
            ("trusted_proxies", _) => self.serving.trusted_proxies.clone_from(&file.serving.trusted_proxies),
            ("webhook_url", _) => self.webhook_url.clone_from(&file.webhook_url),
            _ => return false,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::CONFIG_FILE;

    #[test]
    fn only_what_changed_in_the_file_is_taken_up() {
        let root = tempfile::tempdir().unwrap();
        let write = |text: &str| std::fs::write(root.path().join(CONFIG_FILE), text).unwrap();
        write("[limits]\ncalls = 5\nkeys = 6\n[mods.old]\nreplicas = 2");
        let mut config = Config::load(root.path()).unwrap();
        config.limits.keys = 60;
        write("listen = 1\n[limits]\nkeys = 6\ntools = 7\nlog_bytes = 8\n[mods.new]\nreplicas = 2");
        let Reread { config, changed, need_restart } = config.reread().unwrap();
        assert_eq!(changed, ["limits.calls", "limits.tools", "mods.new", "mods.old"]);
        assert_eq!(need_restart, ["limits.log_bytes", "listen"]);
        assert_eq!(config.limits, Limits { keys: 60, tools: 7, ..Limits::default() });
        assert_eq!(Vec::from_iter(config.mods.keys().map(|id| id.as_str())), ["new"]);

        let again = config.reread().unwrap();
        assert_eq!((again.changed, again.need_restart), (Vec::new(), need_restart));
        assert!(Config::new(root.path()).reread().unwrap().changed.is_empty());
    }
}
