//! Taking up a changed `modhost.toml`, and changed drop-ins.

pub mod verbs;

use futures_util::{StreamExt, stream};
use modhost_common::{
    config::{Config, Reread},
    error::Result,
    release::Release,
};
use modhost_protocol::ModId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    install::{Reloaded, drop_ins},
    policy,
};
use crate::engine::Engine;

const CONCURRENT_RESTARTS: usize = 8;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ReloadReport {
    /// The drop-ins.
    pub mods: Vec<Reloaded>,
    #[serde(default)]
    pub config: ConfigReport,
}

/// What has changed in `modhost.toml`, by dotted key.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigReport {
    pub changed: Vec<String>,
    /// These keep their value until the host is restarted.
    pub need_restart: Vec<String>,
    /// Why a mod did not start with the changes.
    pub failures: Vec<String>,
}

/// A faulty file changes nothing.
pub async fn reload(engine: &Engine, allows_new_permissions: bool) -> Result<ReloadReport> {
    let config = reload_config(engine).await?;
    Ok(ReloadReport { config, mods: drop_ins::reload(engine, allows_new_permissions).await? })
}

async fn reload_config(engine: &Engine) -> Result<ConfigReport> {
    // No mod has this name.
    let _lock = engine.lock_here("modhost.toml").await;
    let before = engine.config();
    let reading = {
        let before = before.clone();
        tokio::task::spawn_blocking(move || before.reread())
    };
    let unchanged = |error: modhost_common::error::Error| error.during("nothing was changed");
    let Reread { config, changed, need_restart } = reading.await?.map_err(unchanged)?;
    let mut affected = Vec::new();
    for record in engine.or_last_known().store().all_installed().await? {
        let Ok(release) = engine.current_release(&record) else { continue };
        if starts_differently(&release, &before, &config) {
            policy::check_data_version(engine, &config, &release).await.map_err(unchanged)?;
            affected.extend(record.enabled.then_some(record.id));
        }
    }
    engine.reconfigure(config);
    let restart = async |id: ModId| engine.settle(&id, engine.store().restart(&id).await?).await;
    let outcomes =
        stream::iter(affected).map(restart).buffered(CONCURRENT_RESTARTS).collect::<Vec<_>>().await;
    let failures = outcomes.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
    Ok(ConfigReport { changed, need_restart, failures })
}

fn starts_differently(release: &Release, before: &Config, after: &Config) -> bool {
    before.policy_for(release) != after.policy_for(release)
        || before.sandbox_for(release) != after.sandbox_for(release)
        || before.limits.message_bytes != after.limits.message_bytes
}
