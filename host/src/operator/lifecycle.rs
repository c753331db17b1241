//! Enabling, disabling, restarting, rolling back and uninstalling.

use std::{path::PathBuf, sync::Arc};

use modhost_protocol::{
    ModId,
    manifest::{PathAccess, Permissions},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Operator, Status};
use crate::{
    error::{Code, Result},
    release::Release,
    store::{Arrival, ModRecord},
    supervisor::{State, data, plan},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Uninstalled {
    pub id: String,
    /// Its settings, secrets, data and logs are gone too.
    pub purged: bool,
    pub warnings: Vec<String>,
}

impl Operator {
    pub async fn enable(&self, name: &str) -> Result<Status> {
        let _turn = self.turn(name).await?;
        let record = self.find(name).await?;
        let (store, id) = (&self.base.store, &record.id);
        let observed = self.supervisor.as_ref().and_then(|supervisor| supervisor.observe(id));
        let is_down_elsewhere = store.fleet().is_some()
            && self
                .status(name)
                .await?
                .hosts
                .iter()
                .any(|there| ["backoff", "failed", "exited"].contains(&&*there.state));
        // Whoever enables a mod that is down wants it up.
        let is_down =
            record.enabled && (is_down_elsewhere || observed.is_some_and(|observed| observed.is_held_back));
        let generation = if is_down { store.restart(id).await? } else { store.enable(id).await? };
        self.settle_start(&*self.current_release(&record)?, generation).await?;
        self.started(&record).await
    }

    pub async fn disable(&self, name: &str) -> Result<Status> {
        let ModRecord { id, .. } = self.find(name).await?;
        self.settle(&id, self.base.store.disable(&id).await?).await?;
        self.status(name).await
    }

    pub async fn restart(&self, name: &str) -> Result<Status> {
        let _turn = self.turn(name).await?;
        let record = self.find(name).await?;
        let id = &record.id;
        if !record.enabled {
            return Err(Code::Conflict
                .because(format!("`{id}` is disabled"))
                .fix(format!("run `modhost enable {id}`")));
        }
        self.settle(id, self.base.store.restart(id).await?).await?;
        self.started(&record).await
    }

    /// Returns to the last release before the current one that had activated.
    pub async fn roll_back(
        &self,
        name: &str,
        restores_data: bool,
        allows_new_permissions: bool,
    ) -> Result<Status> {
        let _turn = self.turn(name).await?;
        let record = self.find(name).await?;
        let (base, id) = (&self.base, &record.id);
        self.claim_data_folder(&record)?;
        let earlier = Arc::new(self.earlier_release(&record).await?);
        let to = self.data_version_of(&earlier);
        let from = record.data_version.filter(|&from| from > to && earlier.manifest.program.is_some());
        if let Some(from) = from {
            let situation =
                format!("{} needs dataVersion {to}, and the data of `{id}` is at {from}", earlier.label());
            if base.store.fleet().is_none() && !data::has_snapshot(base, id, to) {
                return Err(Code::Conflict
                    .because(format!("{situation}, with no copy from before"))
                    .fix("install a newer release"));
            }
            if !restores_data {
                let hint = "add --restore-data to put back its data, settings and secrets as they were before the upgrade";
                return Err(Code::Conflict.because(situation).fix(hint));
            }
        }
        if !allows_new_permissions {
            let mut regained = base.permissions(&earlier).await?;
            if from.is_some() {
                self.add_restored_paths(&mut regained, &earlier, to).await?;
            }
            self.refuse_gain(&record, &format!("the release {}", earlier.label()), &regained).await?;
        }
        let has_host = self.has_host().await?;
        let is_running = has_host && record.enabled && self.can_run(Some(&record)).await;
        if !is_running {
            // Nothing runs once this has settled.
            _ = self.settle(id, record.generation).await;
        }
        let arrival = if is_running { Arrival::OnTrial } else { Arrival::AtOnce };
        // Now and not at the next start, which would also undo what is set in between.
        if let Some(from) = from.filter(|_| !is_running && (!has_host || !record.enabled)) {
            data::undo(base, id).await?;
            data::begin(base, id, from, to).await?;
            base.store.roll_back_with_data(id, &earlier.digest, to).await?;
        } else {
            let generation = base.store.roll_back(id, &earlier.digest, arrival).await?;
            let concluded = self.conclude(&earlier, generation).await;
            concluded.map_err(|error| match self.current_release(&record) {
                Ok(running) if is_running => {
                    super::destinations::after_failed_trial(&running, &earlier, error)
                }
                _ => error,
            })?;
        }
        self.status(name).await
    }

    /// The settings that come back with the data of this version may grant paths that today's do not.
    async fn add_restored_paths(
        &self,
        permissions: &mut Permissions,
        release: &Release,
        version: u32,
    ) -> Result<()> {
        for (key, setting) in &release.manifest.settings {
            let granted = match setting.grants {
                Some(PathAccess::Read) => &mut permissions.read,
                Some(PathAccess::Write) => &mut permissions.write,
                None => continue,
            };
            let copied = self.base.store.copied_setting(release.id(), version, key).await?;
            let value = copied.and_then(|json| serde_json::from_str(&json).ok());
            let items = match value.or_else(|| setting.default_value().cloned()) {
                Some(Value::Array(items)) => items,
                value => Vec::from_iter(value),
            };
            for path in items.iter().filter_map(Value::as_str).map(PathBuf::from) {
                if path.is_absolute() && !granted.contains(&path) {
                    granted.push(path);
                }
            }
        }
        Ok(())
    }

    /// The one that a rollback returns to.
    pub(super) async fn earlier_release(&self, ModRecord { id, current, .. }: &ModRecord) -> Result<Release> {
        let releases = self.base.store.releases(id).await?;
        let earlier = releases.iter().find(|release| release.activated && release.digest != current.digest);
        let earlier = earlier.ok_or_else(|| {
            Code::Conflict
                .because(format!("no earlier release of `{id}` that has run is kept"))
                .fix("install the one that you want")
        })?;
        self.base.release(id, earlier)
    }

    /// With `purge`, it also clears what an earlier uninstall kept.
    pub async fn uninstall(&self, name: &str, purge: bool) -> Result<Uninstalled> {
        let (store, root) = (&self.base.store, &self.base.root);
        let id = match (self.find(name).await, name.parse::<ModId>()) {
            (Ok(record), _) => self.claim_data_folder(&record).map(|()| record.id)?,
            (_, Ok(id)) if purge && store.generation(&id).await?.is_some() => id,
            (Err(error), _) => return Err(error),
        };
        // Before its turn, to call off a trial; and again in it, in case a waiting verb enabled it.
        store.disable(&id).await?;
        let _turn = self.turn(name).await?;
        self.settle(&id, store.disable(&id).await?).await?;
        if let Some(supervisor) = &self.supervisor {
            supervisor.crashes_written(&id).await;
        }
        data::undo(&self.base, &id).await?;
        self.keep_only_restrictions(&id).await?;
        self.settle(&id, self.catalog.edit(store.uninstall(&id, purge)).await?).await?;
        self.tidy(&id).await?;
        if purge {
            data::erase(&self.base, &id).await?;
        }
        let drop_in =
            Some(root.drop_ins().join(name)).filter(|folder| folder.is_dir() && store.fleet().is_none());
        let warning = drop_in.map(|folder| {
            format!("{} is still there, so the next reload finds the mod again", folder.display())
        });
        Ok(Uninstalled { id: name.into(), purged: purge, warnings: warning.into_iter().collect() })
    }

    /// The status, unless the mod waits for a value.
    async fn started(&self, record: &ModRecord) -> Result<Status> {
        let release = self.current_release(record)?;
        plan::check_required(&self.base, &release).await.map_err(|error| match error.hint.clone() {
            Some(hint) if error.code == Code::NeedsConfig => {
                error.fix(format!("{hint}; it is enabled, and starts then"))
            }
            _ => error,
        })?;
        let status = self.status(record.id.as_str()).await?;
        match (status.enabled, status.state) {
            (false, _) => {
                Err(Code::Conflict.because(format!("`{}` was disabled before it had started", status.id)))
            }
            (_, State::Invalid) => Err(Code::StartFailed.because(status.error.unwrap_or_default())),
            (_, State::NeedsConfig) => Err(Code::NeedsConfig.because(status.error.unwrap_or_default())),
            _ => Ok(status),
        }
    }
}
