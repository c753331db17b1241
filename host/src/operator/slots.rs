//! A mod's pages in the console, and the files that they are made of.

use std::{collections::HashMap, sync::Arc};

use modhost_protocol::{
    ModId, PackagePath,
    manifest::{Capability, Heading, SettingsContribution},
    registrations::{Slot, UiEntry},
};
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::Operator;
use crate::{error::Result, package::ui::UiFiles, release::Release, store::ModRecord};

/// For each mod, the last survey, and the digest and entries that it was made of.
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

impl Operator {
    pub async fn pages(&self, name: &str) -> Result<Pages> {
        let (_, release) = self.current(name).await?;
        let contributions = release.manifest.contributions.iter().cloned().map(Contribution::from).collect();
        Ok(Pages { key: self.key_of(&release), contributions })
    }

    /// `None` for every kind of miss, since anyone may ask.
    pub async fn ui_file(&self, name: &str, key: &str, path: &str) -> Option<(&'static str, Vec<u8>)> {
        let (path, (record, release)) = (path.parse::<PackagePath>().ok()?, self.opened_by(name, key).await?);
        let (_, registrations) = self.observe(&record, &release).await.ok()?;
        let entries: Vec<_> =
            slots_of(&record, &release, registrations.ui).into_iter().map(|ui| ui.entry).collect();
        let surveys = Arc::clone(&self.surveys);
        let read = move || {
            let basis: Vec<_> = entries.iter().chain([&release.digest]).cloned().collect();
            let known = surveys.lock().get(&record.id).filter(|(of, _)| *of == basis).cloned();
            let files = known
                .map(|(_, files)| files)
                .or_else(|| UiFiles::survey(&release, &entries).map(Arc::new))?;
            surveys.lock().insert(record.id, (basis, Arc::clone(&files)));
            files.read(&path)
        };
        tokio::task::spawn_blocking(read).await.ok()?
    }

    /// The mod, if it is enabled and the key is its current release's.
    pub async fn opened_by(&self, name: &str, key: &str) -> Option<(ModRecord, Arc<Release>)> {
        let record = self.base.store.installed(&name.parse().ok()?).await.ok()??;
        let release = self.current_release(&record).ok().filter(|_| record.enabled)?;
        bool::from(self.key_of(&release).as_bytes().ct_eq(key.as_bytes())).then_some((record, release))
    }

    fn key_of(&self, release: &Release) -> String {
        let secret = format!("{} {} {}", self.base.store.url_salt(), release.id(), release.digest);
        hex::encode(&Sha256::digest(secret)[..16])
    }
}

/// What an instance registers for a slot takes the place of the manifest's entry.
pub(super) fn slots_of(record: &ModRecord, release: &Release, mut ui: Vec<UiEntry>) -> Vec<UiEntry> {
    let registered: Vec<Slot> = ui.iter().map(|entry| entry.slot).collect();
    let declared =
        release.manifest.ui.iter().filter(|(slot, _)| record.enabled && !registered.contains(slot));
    ui.extend(declared.map(|(&slot, entry)| UiEntry { slot, entry: entry.to_string(), title: None }));
    ui.sort_by_key(|entry| entry.slot);
    ui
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
