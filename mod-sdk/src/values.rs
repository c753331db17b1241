//! Settings and secrets.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use modhost_protocol::{
    RawJson,
    contract::{code, method},
    messages::{ConfigChanged, Key, NoParams, SetValue, ValueKind},
    peer::CallError,
    shell,
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::{
    Error, Host, Result, Secret,
    services::{WithParent, current_parent},
};

/// JSON values that the host keeps for this mod, and that the operator can change.
///
/// A key that the manifest declares is checked against its schema on every write, and reads as its `default`
/// while unset. Any other key holds any JSON.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// async fn visit(host: Host) -> Result<Option<u64>> {
///     let step: u64 = host.settings().get("step").await?;
///     host.settings().update("visits", |n: Option<u64>| Some(n.unwrap_or(0) + step)).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::builder().setting("step", 5).start(Mod::new().post("/visit", visit)).await?;
/// host.post("/visit", ()).await?;
/// assert_eq!(host.setting::<u64>("visits")?, 5);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Settings(pub(crate) Host);

impl Settings {
    /// The value, or its default. Ask for an `Option` where there may be neither.
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        parse_setting(key, &fetch(&self.0, ValueKind::Setting, key).await?)
    }

    /// Every setting, defaults included, as a struct or a map.
    pub async fn all<T: DeserializeOwned>(&self) -> Result<T> {
        let all: BTreeMap<String, RawJson> =
            self.0.0.peer.ask(method::LIST_SETTINGS, &NoParams {}).await.map_err(Error::of_request)?;
        Ok(RawJson::from_value(&all)?
            .parse()
            .map_err(|why| format!("the settings do not fit their type: {why}"))?)
    }

    /// Stores a value. Once this returns, it survives a crash of the mod or the host.
    pub async fn set<T: Serialize + ?Sized>(&self, key: &str, value: &T) -> Result<()> {
        let set = SetValue { key: key.into(), value: RawJson::from_value(value)?, expect: None };
        self.0.0.peer.ask(method::SET_SETTING, &in_call(set)).await.map_err(Error::of_request)
    }

    /// Replaces the value with `change` of it, and returns the new one. If another write comes between the two
    /// steps, `change` runs again, so no update is lost, even among replicas.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        mut change: impl FnMut(T) -> T,
    ) -> Result<T> {
        loop {
            let old = fetch(&self.0, ValueKind::Setting, key).await?;
            let new = change(parse_setting(key, &old)?);
            if replace(&self.0, method::SET_SETTING, key, old, RawJson::from_value(&new)?).await? {
                return Ok(new);
            }
        }
    }

    /// Removes the stored value, and says whether there was one.
    pub async fn delete(&self, key: &str) -> Result<bool> {
        ask_about(&self.0, method::DELETE_SETTING, key).await
    }

    /// Follows one setting.
    pub fn watch<T: DeserializeOwned>(&self, key: &str) -> Watch<T> {
        Watch::new(&self.0, ValueKind::Setting, key, parse_setting)
    }
}

/// Texts that the host keeps encrypted for this mod alone, and masks in its log.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// async fn renew(host: Host) -> Result<()> {
///     let token = host.secrets().require("token").await?;
///     host.secrets().set("token", &Secret::new(format!("{}, renewed", token.expose()))).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let app = Mod::new().post("/renew", renew);
/// let host = TestHost::builder().secret("token", "first").start(app).await?;
/// host.post("/renew", ()).await?;
/// assert_eq!(host.secret("token").as_deref(), Some("first, renewed"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Secrets(pub(crate) Host);

impl Secrets {
    /// The secret, if it is set.
    pub async fn get(&self, key: &str) -> Result<Option<Secret>> {
        Ok(ask_about::<Option<String>>(&self.0, method::GET_SECRET, key).await?.map(Secret::new))
    }

    /// The secret, or an error that says how to set it.
    pub async fn require(&self, key: &str) -> Result<Secret> {
        let command = || format!("modhost secrets set {} {}", self.0.id(), shell::operand(key));
        let unset = || format!("the secret `{key}` is not set; run `{}`", command());
        Ok(self.get(key).await?.ok_or_else(unset)?)
    }

    /// Whether the secret is set.
    pub async fn has(&self, key: &str) -> Result<bool> {
        ask_about(&self.0, method::HAS_SECRET, key).await
    }

    /// Stores a secret.
    pub async fn set(&self, key: &str, value: &Secret) -> Result<()> {
        let set = SetValue { key: key.into(), value: RawJson::from_value(value.expose())?, expect: None };
        self.0.0.peer.ask(method::SET_SECRET, &in_call(set)).await.map_err(Error::of_request)
    }

    /// Stores `new` only if the secret is still `old`, and says whether it was: for a token that replicas refresh.
    pub async fn replace(&self, key: &str, old: Option<&Secret>, new: &Secret) -> Result<bool> {
        let old = RawJson::from_value(&old.map(Secret::expose))?;
        let new = RawJson::from_value(new.expose())?;
        replace(&self.0, method::SET_SECRET, key, old, new).await
    }

    /// Removes the secret, and says whether it was set.
    pub async fn clear(&self, key: &str) -> Result<bool> {
        ask_about(&self.0, method::CLEAR_SECRET, key).await
    }

    /// Follows one secret.
    pub fn watch(&self, key: &str) -> Watch<Option<Secret>> {
        Watch::new(&self.0, ValueKind::Secret, key, |_, json| {
            Ok(json.parse::<Option<String>>()?.map(Secret::new))
        })
    }
}

/// One setting or secret, kept in memory and renewed when the host says that it changed.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Host, Result};
///
/// async fn report_changes(host: Host) -> Result<()> {
///     let mut greeting = host.settings().watch::<String>("greeting");
///     tracing::info!("watching");
///     loop {
///         let now = greeting.changed().await?;
///         tracing::info!("the greeting is now {now}");
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().task(report_changes)).await?;
/// host.logged("watching").await?;
/// host.set_setting("greeting", "Howdy")?;
/// host.logged("the greeting is now Howdy").await?;
/// # Ok(()) }
/// ```
pub struct Watch<T> {
    host: Host,
    subject: ConfigChanged,
    parse: fn(&str, &RawJson) -> Result<T>,
    /// Counts the host's notices.
    revision: watch::Receiver<u64>,
    cached: Mutex<Option<(u64, RawJson)>>,
}

impl<T> Watch<T> {
    fn new(host: &Host, kind: ValueKind, key: &str, parse: fn(&str, &RawJson) -> Result<T>) -> Self {
        let subject = ConfigChanged { kind, key: key.into() };
        let revision = host.0.notices.subscribe(subject.clone());
        Self { host: host.clone(), subject, parse, revision, cached: Mutex::default() }
    }

    /// The current value. It asks the host only the first time and after a change.
    pub async fn get(&self) -> Result<T> {
        let ConfigChanged { kind, key } = &self.subject;
        let revision = *self.revision.borrow();
        if let Some((_, json)) = self.cached.lock().as_ref().filter(|(cached, _)| *cached == revision) {
            return (self.parse)(key, json);
        }
        let json = fetch(&self.host, *kind, key).await?;
        let value = (self.parse)(key, &json);
        *self.cached.lock() = Some((revision, json));
        value
    }

    /// Waits for a write that this watch has not yet reported, and returns the value. Safe to use in `select!`.
    pub async fn changed(&mut self) -> Result<T> {
        // Marked as seen only at the end, so that a dropped wait loses no change.
        let mut revision = self.revision.clone();
        revision.changed().await?;
        let value = self.get().await;
        self.revision = revision;
        value
    }
}

impl<T> Clone for Watch<T> {
    fn clone(&self) -> Self {
        let host = self.host.clone();
        let subject = self.subject.clone();
        let revision = self.revision.clone();
        Self { host, subject, parse: self.parse, revision, cached: Mutex::default() }
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("key", &self.subject.key).finish_non_exhaustive()
    }
}

/// Passes the host's change notices to the watches.
#[derive(Default)]
pub(crate) struct Notices(Mutex<HashMap<ConfigChanged, watch::Sender<u64>>>);

impl Notices {
    pub fn announce(&self, subject: &ConfigChanged) {
        if let Some(revision) = self.0.lock().get(subject) {
            revision.send_modify(|revision| *revision += 1);
        }
    }

    fn subscribe(&self, subject: ConfigChanged) -> watch::Receiver<u64> {
        let mut watched = self.0.lock();
        watched.retain(|_, revision| !revision.is_closed());
        watched.entry(subject).or_default().subscribe()
    }
}

/// Names the current call, so that the host refuses a write which could not be undone with a transaction.
fn in_call<P>(params: P) -> WithParent<P> {
    WithParent { params, parent: current_parent() }
}

async fn ask_about<R: DeserializeOwned>(host: &Host, method: &str, key: &str) -> Result<R> {
    host.0.peer.ask(method, &in_call(Key { key: key.into() })).await.map_err(Error::of_request)
}

async fn fetch(host: &Host, kind: ValueKind, key: &str) -> Result<RawJson> {
    match kind {
        ValueKind::Setting => ask_about(host, method::GET_SETTING, key).await,
        ValueKind::Secret => {
            Ok(RawJson::from_value(&ask_about::<Option<String>>(host, method::GET_SECRET, key).await?)?)
        }
    }
}

async fn replace(host: &Host, method: &str, key: &str, old: RawJson, new: RawJson) -> Result<bool> {
    match host.0.peer.ask(method, &in_call(SetValue { key: key.into(), value: new, expect: Some(old) })).await
    {
        Ok(()) => Ok(true),
        Err(CallError::Remote(fault)) if fault.code() == code::CONFLICT => Ok(false),
        Err(other) => Err(Error::of_request(other)),
    }
}

fn parse_setting<T: DeserializeOwned>(key: &str, json: &RawJson) -> Result<T> {
    json.parse().map_err(|why| match json.as_str() {
        "null" => {
            format!("the setting `{key}` is not set; give it a default in mod.json, or read an Option").into()
        }
        _ => format!("the setting `{key}` does not fit its type: {why}").into(),
    })
}
