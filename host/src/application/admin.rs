//! What an admin page needs: mods' states, their lifecycle, and their values and policy.

use std::collections::BTreeMap;

use futures_util::{Stream, StreamExt, stream};
use modhost_common::error::{Error, Result};
use modhost_engine::{
    audit::About,
    engine::Engine,
    operations::{
        lifecycle, policy,
        policy::verbs::{SET as SET_POLICY, UNSET as UNSET_POLICY},
        status,
        status::PolicyValue,
        values,
        values::{Owner, SecretInfo, verbs as value_verbs},
    },
};
use modhost_protocol::{RawJson, messages::ValueKind};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::broadcast::error::RecvError;

use super::{Host, ModStatus};

/// What a rollback may do besides returning to the earlier release. By default, it fails where it would have to.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Rollback {
    restores_data: bool,
    allows_new_permissions: bool,
}

/// Says what to read again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The status of the mod with this id may have changed, or it is gone.
    Mod(String),
    /// The reader fell behind, so any may have.
    Any,
}

/// One of a mod's settings.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// What is stored, else its default, else `null`.
    pub value: Value,
    /// Its JSON Schema, if the manifest declares it.
    pub schema: Option<Value>,
}

impl Rollback {
    /// Across a `dataVersion`, puts back the data and values from before the upgrade. What was written since is lost.
    pub fn restore_data(self) -> Self {
        Self { restores_data: true, ..self }
    }

    /// Lets the earlier release have permissions that the current one lacks.
    pub fn allow_new_permissions(self) -> Self {
        Self { allows_new_permissions: true, ..self }
    }
}

impl Host {
    /// All installed mods, in the order of their ids.
    pub async fn mods(&self) -> Result<Vec<ModStatus>, Error> {
        Ok(status::list(self.engine()).await?.into_iter().map(ModStatus::of).collect())
    }

    /// One installed mod.
    pub async fn status(&self, id: &str) -> Result<ModStatus, Error> {
        status::of(self.engine(), id).await.map(ModStatus::of)
    }

    /// The changes from now on, whoever makes them. It ends when the host shuts down.
    pub fn changes(&self) -> impl Stream<Item = Change> + Send + Unpin + use<> {
        let statuses = self.engine().change_bus().ok().map(|bus| bus.statuses());
        let changes = stream::unfold(statuses, async |mut statuses| {
            let change = match statuses.as_mut()?.recv().await {
                Ok(id) => Change::Mod(id.into()),
                Err(RecvError::Lagged(_)) => Change::Any,
                Err(RecvError::Closed) => return None,
            };
            Some((change, statuses))
        });
        Box::pin(changes.take_until(self.engine().closing().clone().cancelled_owned()))
    }

    /// Enables a mod, and returns once it has activated.
    pub async fn enable(&self, id: &str) -> Result<(), Error> {
        let enable = async |engine, id: String, _| lifecycle::enable(&engine, &id).await;
        self.change_mod(lifecycle::verbs::ENABLE.action(), id, None, enable).await.map(drop)
    }

    /// Disables a mod, and returns once its processes are gone.
    pub async fn disable(&self, id: &str) -> Result<(), Error> {
        let disable = async |engine, id: String, _| lifecycle::disable(&engine, &id).await;
        self.change_mod(lifecycle::verbs::DISABLE.action(), id, None, disable).await.map(drop)
    }

    /// Replaces a mod's processes, and returns once the new ones serve.
    pub async fn restart(&self, id: &str) -> Result<(), Error> {
        let restart = async |engine, id: String, _| lifecycle::restart(&engine, &id).await;
        self.change_mod(lifecycle::verbs::RESTART.action(), id, None, restart).await.map(drop)
    }

    /// Returns to the last earlier release that had activated.
    pub async fn rollback(&self, id: &str, how: Rollback) -> Result<ModStatus, Error> {
        let roll_back = async move |engine, id: String, _| {
            lifecycle::roll_back(&engine, &id, how.restores_data, how.allows_new_permissions).await
        };
        self.change_mod(lifecycle::verbs::ROLLBACK.action(), id, None, roll_back).await.map(ModStatus::of)
    }

    /// Uninstalls a mod. Its settings, secrets and data stay for when it is installed again.
    pub async fn uninstall(&self, id: &str) -> Result<(), Error> {
        let uninstall = async |engine, id: String, _| lifecycle::uninstall(&engine, &id, false).await;
        self.change_mod(lifecycle::verbs::UNINSTALL.action(), id, None, uninstall).await.map(drop)
    }

    /// Uninstalls a mod, and deletes its settings, secrets, data and logs.
    pub async fn purge(&self, id: &str) -> Result<(), Error> {
        let purge = async |engine, id: String, _| lifecycle::uninstall(&engine, &id, true).await;
        self.change_mod(lifecycle::verbs::UNINSTALL.action(), id, None, purge).await.map(drop)
    }

    /// The settings that are declared or stored, by key.
    pub async fn settings(&self, id: &str) -> Result<BTreeMap<String, Setting>, Error> {
        let (stored, schemas) = values::settings(self.engine(), Owner::of_mod(id)).await?;
        let declared = |(key, schema)| (key, Setting { value: Value::Null, schema: Some(schema) });
        let mut settings: BTreeMap<_, _> = schemas.into_iter().map(declared).collect();
        for (key, json) in stored {
            let value = json.parse().map_err(|why| Error::invalid_json("a stored setting", &why))?;
            settings.entry(key).or_insert(Setting { value: Value::Null, schema: None }).value = value;
        }
        Ok(settings)
    }

    /// Stores a setting, if it fits its schema.
    pub async fn set_setting(&self, id: &str, key: &str, value: impl Serialize) -> Result<(), Error> {
        self.set_value(value_verbs::SET_SETTING.action(), ValueKind::Setting, id, key, value).await
    }

    /// Returns whether it had a stored value.
    pub async fn unset_setting(&self, id: &str, key: &str) -> Result<bool, Error> {
        let delete = async |engine, id: String, key: String| {
            values::delete_value(&engine, Owner::of_mod(&id), ValueKind::Setting, &key).await
        };
        self.change_mod(value_verbs::UNSET_SETTING.action(), id, Some(key), delete).await
    }

    /// The secrets that are declared or stored, without their values.
    pub async fn secrets(&self, id: &str) -> Result<Vec<SecretInfo>, Error> {
        values::secrets(self.engine(), id).await
    }

    /// Stores a secret. Only the mod can read it again.
    pub async fn set_secret(&self, id: &str, key: &str, value: &str) -> Result<(), Error> {
        self.set_value(value_verbs::SET_SECRET.action(), ValueKind::Secret, id, key, value).await
    }

    /// Returns whether it had a value.
    pub async fn clear_secret(&self, id: &str, key: &str) -> Result<bool, Error> {
        let clear = async |engine, id: String, key: String| {
            values::delete_value(&engine, Owner::of_mod(&id), ValueKind::Secret, &key).await
        };
        self.change_mod(value_verbs::CLEAR_SECRET.action(), id, Some(key), clear).await
    }

    /// Every field that can be overridden, as the mod runs with it.
    pub async fn policy(&self, id: &str) -> Result<Vec<PolicyValue>, Error> {
        Ok(policy::report(self.engine(), id).await?.policy)
    }

    /// Overrides a field of the manifest by its dotted key, such as `timeouts.callMs`. Returns warnings.
    pub async fn set_policy(
        &self,
        id: &str,
        key: &str,
        value: impl Into<Value>,
    ) -> Result<Vec<String>, Error> {
        let value = value.into();
        let set = async |engine, id: String, key: String| policy::set_policy(&engine, &id, &key, value).await;
        Ok(self.change_mod(SET_POLICY.action(), id, Some(key), set).await?.warnings)
    }

    /// Returns to the manifest's value. Returns warnings.
    pub async fn unset_policy(&self, id: &str, key: &str) -> Result<Vec<String>, Error> {
        let unset = async |engine, id: String, key: String| policy::unset_policy(&engine, &id, &key).await;
        Ok(self.change_mod(UNSET_POLICY.action(), id, Some(key), unset).await?.warnings)
    }

    async fn set_value(
        &self,
        action: &'static str,
        kind: ValueKind,
        id: &str,
        key: &str,
        value: impl Serialize,
    ) -> Result<()> {
        let value = RawJson::from_value(&value).map_err(|why| Error::invalid_json("the value", &why))?;
        let set = async move |engine, id: String, key: String| {
            values::set_value(&engine, Owner::of_mod(&id), kind, &key, &value).await
        };
        self.change_mod(action, id, Some(key), set).await
    }

    /// The verb is given the id and the key to own.
    async fn change_mod<T: Send + 'static, F>(
        &self,
        action: &'static str,
        id: &str,
        key: Option<&str>,
        verb: impl FnOnce(Engine, String, String) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let about = About { mod_id: Some(id.into()), subject: key.map(Into::into), ..About::default() };
        self.change(action, about, |engine| verb(engine, id.into(), key.unwrap_or_default().into())).await
    }
}
