//! `contributions`: how a BURROW mod introduces its settings pages.

use std::{cell::RefCell, collections::HashSet};

use super::fields::{Field, Object};
use crate::ModId;

const MAX_ENTRIES: usize = 12;
const MAX_TITLE: usize = 240;
const MAX_NAVIGATION_DESCRIPTION: usize = 600;
const MAX_PANE_DESCRIPTION: usize = 1200;
const CAPABILITIES: [(&str, Capability); 2] =
    [("settingsUi", Capability::SettingsUi), ("apiTargets", Capability::ApiTargets)];

/// An entry of `contributions.settings`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsContribution {
    pub id: String,
    pub navigation: Heading,
    /// `primary`, then `inventory` if it has one.
    pub panes: Vec<(Heading, Capability)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub title: String,
    pub description: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    SettingsUi,
    ApiTargets,
}

/// What the rest of the manifest gives the entries to point at.
#[derive(Clone, Copy)]
struct Available {
    settings_ui: bool,
    api_targets: bool,
}

pub(super) fn read(
    field: &Field<'_>,
    id: Option<&ModId>,
    has_settings_ui: bool,
) -> Option<Vec<SettingsContribution>> {
    let mut object = field.object()?;
    let targets = object.get("apiTargets");
    if let (Some(targets), Some(id)) = (&targets, id) {
        check_targets(targets, id);
    }
    let available = Available { settings_ui: has_settings_ui, api_targets: targets.is_some() };
    let settings = object.get("settings");
    object.finish();
    let settings = settings?;
    let ids = RefCell::new(HashSet::new());
    let entries = settings.list(|entry| read_entry(entry, available, &mut ids.borrow_mut()))?;
    let fits = Some(entries).filter(|entries| (1..=MAX_ENTRIES).contains(&entries.len()));
    settings.expect(fits, &format!("1 to {MAX_ENTRIES} entries"), "merge some, or leave `settings` out")
}

fn check_targets(field: &Field<'_>, id: &ModId) {
    let prefix = format!("/api/mods/{id}/");
    let stays_below = |path: &&str| path.starts_with(&prefix) && !path.split('/').any(|part| part == "..");
    field.expect(
        field.value().as_str().filter(stays_below),
        "a path of this mod's",
        format!("write it like \"{prefix}targets\""),
    );
}

fn read_entry(
    field: &Field<'_>,
    available: Available,
    ids: &mut HashSet<String>,
) -> Option<SettingsContribution> {
    let mut entry = field.object()?;
    let id = entry.required("id", r#"add one, as in "id": "general""#).and_then(|id| read_id(&id, ids));
    let navigation =
        entry.required("navigation", r#"add one, as in {"title": "General"}"#).and_then(|field| {
            let mut object = field.object()?;
            let heading = read_heading(&mut object, MAX_NAVIGATION_DESCRIPTION);
            object.finish();
            heading
        });
    let primary = entry
        .required("primary", r#"add one, as in {"title": "General", "capability": "settingsUi"}"#)
        .and_then(|pane| read_pane(&pane, available));
    let inventory = entry.get("inventory").and_then(|pane| read_pane(&pane, available));
    entry.finish();
    Some(SettingsContribution {
        id: id?,
        navigation: navigation?,
        panes: [primary?].into_iter().chain(inventory).collect(),
    })
}

fn read_id(field: &Field<'_>, taken: &mut HashSet<String>) -> Option<String> {
    let id = field.string()?;
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    let (problem, fix) = if !id.split('-').all(is_word) {
        ("is not kebab-case", "use lowercase letters and digits, in words joined by hyphens")
    } else if taken.insert(id.clone()) {
        return Some(id);
    } else {
        ("is another entry's id", "give each entry its own")
    };
    field.error(format!("{} {problem}", field.quoted()), fix);
    None
}

fn read_pane(field: &Field<'_>, available: Available) -> Option<(Heading, Capability)> {
    let mut pane = field.object()?;
    let heading = read_heading(&mut pane, MAX_PANE_DESCRIPTION);
    let capability = pane.required("capability", r#"add "capability": "settingsUi""#).and_then(|field| {
        let capability = field.choice(&CAPABILITIES)?;
        let needed = match capability {
            Capability::SettingsUi if !available.settings_ui => "ui.settings",
            Capability::ApiTargets if !available.api_targets => "contributions.apiTargets",
            _ => return Some(capability),
        };
        field.error(format!("{} needs `{needed}`", field.quoted()), "add it, or remove this entry");
        None
    });
    pane.finish();
    Some((heading?, capability?))
}

fn read_heading(object: &mut Object<'_>, max_description: usize) -> Option<Heading> {
    let title =
        object.required("title", "add one").and_then(|field| within(&field, field.non_blank()?, MAX_TITLE));
    let description =
        object.get("description").and_then(|field| within(&field, field.string()?, max_description));
    Some(Heading { title: title?, description })
}

fn within(field: &Field<'_>, text: String, most: usize) -> Option<String> {
    let length = text.chars().count();
    if length > most {
        field.error(format!("it has {length} characters, and the limit is {most}"), "shorten it");
    }
    Some(text).filter(|_| length <= most)
}
