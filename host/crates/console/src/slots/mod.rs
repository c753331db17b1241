//! A mod's pages in the console, and the files that they are made of.

mod files;
pub mod verbs;

use std::{collections::HashMap, sync::Arc};

use modhost_common::{error::Result, release::Release};
use modhost_engine::{
    engine::Engine,
    operations::{status, status::slots_of},
};
use modhost_protocol::{
    ModId, PackagePath,
    manifest::{Capability, Heading, SettingsContribution},
};
use modhost_store::mods::ModRecord;
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use self::files::UiFiles;
use crate::Console;

/// Caches each mod's [`UiFiles`], with the entries and the digest that they were computed from.
pub(super) type Surveys = Arc<Mutex<HashMap<ModId, (Vec<String>, Arc<UiFiles>)>>>;

#[derive(Serialize, ToSchema)]
pub struct Pages {
    /// Stands in the URLs of this release's files, since a browser sends no token for a module.
    pub key: String,
    /// From `contributions.settings`.
    pub contributions: Vec<Contribution>,
}

#[derive(Serialize, ToSchema)]
pub struct Contribution {
    id: String,
    title: String,
    description: Option<String>,
    panes: Vec<Pane>,
}

#[derive(Serialize, ToSchema)]
pub struct Pane {
    title: String,
    description: Option<String>,
    /// `settingsUi` or `apiTargets`.
    capability: &'static str,
}

pub async fn pages(engine: &Engine, name: &str) -> Result<Pages> {
    let (_, release) = engine.current(name).await?;
    let contributions = release.manifest.contributions.iter().cloned().map(Contribution::from).collect();
    Ok(Pages { key: key_of(engine, &release), contributions })
}

/// Returns `None` for every kind of failure, because the request is not authenticated.
pub async fn ui_file(engine: &Engine, name: &str, key: &str, path: &str) -> Option<(&'static str, Vec<u8>)> {
    let path = path.parse::<PackagePath>().ok()?;
    let (record, release) = opened_by(engine, name, key).await?;
    let (_, registrations) = status::observe(engine, &record, &release).await.ok()?;
    let entries: Vec<_> =
        slots_of(&record, &release, registrations.ui).into_iter().map(|ui| ui.entry).collect();
    let surveys = Arc::clone(&engine.service::<Console>().ok()?.surveys);
    let read = move || {
        let basis: Vec<_> = entries.iter().chain([&release.digest]).cloned().collect();
        let known = surveys.lock().get(&record.id).filter(|(of, _)| *of == basis).cloned();
        let files =
            known.map(|(_, files)| files).or_else(|| UiFiles::survey(&release, &entries).map(Arc::new))?;
        surveys.lock().insert(record.id, (basis, Arc::clone(&files)));
        files.read(&path)
    };
    tokio::task::spawn_blocking(read).await.ok()?
}

/// The mod, if it is enabled and the key is its current release's.
pub async fn opened_by(engine: &Engine, name: &str, key: &str) -> Option<(ModRecord, Arc<Release>)> {
    let record = engine.store().installed(&name.parse().ok()?).await.ok()??;
    let release = engine.current_release(&record).ok().filter(|_| record.enabled)?;
    bool::from(key_of(engine, &release).as_bytes().ct_eq(key.as_bytes())).then_some((record, release))
}

fn key_of(engine: &Engine, release: &Release) -> String {
    let secret = format!("{} {} {}", engine.store().url_salt(), release.id(), release.digest);
    hex::encode(&Sha256::digest(secret)[..16])
}

impl From<SettingsContribution> for Contribution {
    fn from(SettingsContribution { id, navigation, panes }: SettingsContribution) -> Self {
        let pane = |(Heading { title, description }, capability)| Pane {
            title,
            description,
            capability: match capability {
                Capability::SettingsUi => "settingsUi",
                Capability::ApiTargets => "apiTargets",
            },
        };
        let Heading { title, description } = navigation;
        Self { id, title, description, panes: panes.into_iter().map(pane).collect() }
    }
}
