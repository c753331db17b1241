//! A mod's pages, in the console and in the application, and the files that they are made of.

mod files;
pub mod verbs;

use std::{collections::HashMap, sync::Arc};

use modhost_common::{error::Result, release::Release};
use modhost_engine::{
    dispatch::ModDispatcher,
    engine::Engine,
    operations::{status, status::slots_of},
};
use modhost_protocol::{
    ModId, PackagePath, Slot,
    manifest::{Capability, Heading, SettingsContribution},
    registrations::UiEntry,
};
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use self::files::UiFiles;
use crate::Slots;

/// Caches each mod's [`UiFiles`], with the entries and the digest that they were computed from.
pub(super) type Surveys = Arc<Mutex<HashMap<(ModId, Place), (Vec<String>, Arc<UiFiles>)>>>;

/// Where a mod's page is shown. Each has its own keys, so that a user's does not open the operator's pages.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Console,
    Application,
}

/// One mod's part of a slot in the application's page.
#[derive(Serialize)]
pub struct Panel {
    #[serde(rename = "mod")]
    id: ModId,
    title: String,
    entry: String,
    key: String,
    /// It differs for each user, so that the page opens the panel anew for another.
    viewer: String,
}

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
    Ok(Pages { key: key_of(engine, Place::Console, &release), contributions })
}

/// In the order of the mods' ids. Open pages ask again and again, so this reads no database.
pub fn panels(engine: &Engine, slot: &str, viewer: &str) -> Result<Vec<Panel>> {
    let panel = |dispatcher: &Arc<ModDispatcher>| {
        let (release, entries) = serving(dispatcher)?;
        let UiEntry { entry, title, .. } = entries.into_iter().find(|entry| entry.slot.name() == slot)?;
        let title = title.unwrap_or_else(|| release.manifest.name.clone());
        Some(Panel {
            id: dispatcher.id.clone(),
            title,
            entry,
            key: key_of(engine, Place::Application, &release),
            viewer: viewer.into(),
        })
    };
    Ok(engine.dispatcher()?.mod_dispatchers().iter().filter_map(panel).collect())
}

/// Returns `None` for every kind of failure, because the request is not authenticated.
pub async fn ui_file(
    engine: &Engine,
    place: Place,
    name: &str,
    key: &str,
    path: &str,
) -> Option<(&'static str, Vec<u8>)> {
    let path = path.parse::<PackagePath>().ok()?;
    let (release, entries) = opened_by(engine, place, name, key).await?;
    let entries: Vec<_> = entries.into_iter().map(|ui| ui.entry).collect();
    let surveys = Arc::clone(&engine.service::<Slots>().ok()?.surveys);
    let read = move || {
        let basis: Vec<_> = entries.iter().chain([&release.digest]).cloned().collect();
        let survey = (release.id().clone(), place);
        let known = surveys.lock().get(&survey).filter(|(of, _)| *of == basis).cloned();
        let files =
            known.map(|(_, files)| files).or_else(|| UiFiles::survey(&release, &entries).map(Arc::new))?;
        surveys.lock().insert(survey, (basis, Arc::clone(&files)));
        files.read(&path)
    };
    tokio::task::spawn_blocking(read).await.ok()?
}

/// The release and its entries, if the mod is enabled and the key is that release's.
pub async fn opened_by(
    engine: &Engine,
    place: Place,
    name: &str,
    key: &str,
) -> Option<(Arc<Release>, Vec<UiEntry>)> {
    let opens =
        |release: &Release| bool::from(key_of(engine, place, release).as_bytes().ct_eq(key.as_bytes()));
    match place {
        Place::Application => {
            serving(&*engine.dispatcher().ok()?.for_mod(name).ok()?).filter(|(release, _)| opens(release))
        }
        Place::Console => {
            let record = engine.store().installed(&name.parse().ok()?).await.ok()??;
            let release =
                engine.current_release(&record).ok().filter(|release| record.enabled && opens(release))?;
            let (_, registrations) = status::observe(engine, &record, &release).await.ok()?;
            let entries = slots_of(&release, registrations.ui);
            Some((release, entries))
        }
    }
}

/// The release that takes the mod's calls, and its entries for the application's slots.
fn serving(dispatcher: &ModDispatcher) -> Option<(Arc<Release>, Vec<UiEntry>)> {
    let release = dispatcher.view().release.clone()?;
    let registered = dispatcher.registered().map(|registered| registered.registrations.ui.clone());
    let mut entries = slots_of(&release, registered.unwrap_or_default());
    entries.retain(|entry| matches!(entry.slot, Slot::Application(_)));
    Some((release, entries))
}

fn key_of(engine: &Engine, place: Place, release: &Release) -> String {
    let secret =
        format!("{} {} {} {}", engine.store().url_salt(), place.folder(), release.id(), release.digest);
    hex::encode(&Sha256::digest(secret)[..16])
}

impl Place {
    /// The first part of its URLs.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Console => "console",
            Self::Application => "slots",
        }
    }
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
