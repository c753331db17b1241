//! Skills: instructions that an agent loads when it needs them. A skill grants no tool.

pub mod document;
pub mod folders;
mod manage;
pub mod queries;
pub mod verbs;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use modhost_common::{
    error::{Code, Error, Result},
    util::files,
};
use modhost_protocol::text::{excerpt, nearest};
use modhost_store::Store;
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

pub use self::document::disable_model_invocation;
use self::{
    document::{Metadata, parse},
    folders::Found,
};
use super::{Agent, Catalog, GLOBAL, queries::AgentRecord};

/// One copy of a skill.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Skill {
    /// The name of its folder.
    pub id: String,
    pub name: String,
    pub description: String,
    pub source: SkillSource,
    /// The mod that ships it.
    #[serde(rename = "mod")]
    pub mod_id: Option<String>,
    /// Its `SKILL.md`, unless it is in the database.
    #[schema(value_type = Option<String>)]
    pub path: Option<PathBuf>,
    pub label: Option<Label>,
    /// A person may invoke it, as a prompt.
    pub user_invocable: bool,
    /// The model may list and load it.
    pub model_invocable: bool,
    /// Another copy with this id takes its place.
    pub shadowed: bool,
}

/// A later one takes the place of an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SkillSource {
    Mod,
    Database,
    Global,
    Agent,
}

/// Only `disabled` hides a skill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Label {
    Experimental,
    Deprecated,
    Disabled,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Survey {
    /// By id, with the copy that wins first.
    pub skills: Vec<Skill>,
    /// Those that could not be read, each with its path, its fault and the fix.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LoadedSkill {
    pub id: String,
    pub name: String,
    pub description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Label>,
    /// The digest of `body`, as `sha256:<hex>`.
    pub version: String,
    /// What follows the front matter.
    pub body: String,
    /// The files beside it.
    pub files: Vec<String>,
}

/// The metadata of the stored skills, and the labels of all skills. Bodies are read on demand.
#[derive(Default)]
pub(super) struct Stored {
    skills: BTreeMap<String, Metadata>,
    labels: HashMap<String, Label>,
}

#[derive(Default)]
pub(super) struct SkillIndex {
    /// The skills that mods ship, by release folder. A release never changes, so it is searched only once.
    shipped: Arc<Mutex<HashMap<PathBuf, Vec<Found>>>>,
    watcher: OnceLock<Option<Mutex<RecommendedWatcher>>>,
}

impl Stored {
    pub async fn read(store: &Store) -> Result<Self> {
        let skills = queries::skills(store, folders::HEAD_BYTES as i32).await?.into_iter();
        let labels = queries::skill_labels(store).await?.into_iter();
        Ok(Self {
            skills: skills.filter_map(|skill| Some((skill.id, parse(&skill.head).ok()?.0))).collect(),
            labels: labels
                .filter_map(|(id, label)| Some((id, serde_json::from_value(label.into()).ok()?)))
                .collect(),
        })
    }
}

impl Survey {
    /// The skills that are neither shadowed nor disabled.
    pub fn usable(self) -> Vec<Skill> {
        self.skills
            .into_iter()
            .filter(|skill| !skill.shadowed && skill.label != Some(Label::Disabled))
            .collect()
    }
}

impl Catalog {
    /// Lists every copy of each skill that the agent could have. With no agent, it lists the shared skills and all
    /// those in the database.
    ///
    /// `releases` are the id and the folder of each enabled mod.
    pub async fn list_skills(
        &self,
        agent: Option<&Agent>,
        releases: Vec<(String, PathBuf)>,
    ) -> Result<Survey> {
        let workspace = self.root.workspace();
        let shipped = Arc::clone(&self.skill_index.shipped);
        let owners = [
            (SkillSource::Global, Some(GLOBAL.to_owned())),
            (SkillSource::Agent, agent.map(|agent| agent.record.id.clone())),
        ];
        let search = move || {
            let mut known = shipped.lock();
            let mut found = Vec::new();
            let mut before = std::mem::take(&mut *known);
            for (id, folder) in releases {
                let skills = before.remove(&folder).unwrap_or_else(|| folders::find(&folder.join("skills")));
                found.extend(skills.iter().map(|skill| (SkillSource::Mod, Some(id.clone()), skill.clone())));
                known.insert(folder, skills);
            }
            drop(known);
            for (source, owner) in owners.into_iter().filter_map(|(source, owner)| Some((source, owner?))) {
                found.extend(
                    folders::find(&workspace.join(owner).join("skills"))
                        .into_iter()
                        .map(|skill| (source, None, skill)),
                );
            }
            found
        };
        let found = tokio::task::spawn_blocking(search).await?;
        let snapshot = self.snapshot.load_full();
        let mut survey = Survey::default();
        let mut add = |id: String, metadata: Metadata, source, mod_id, path| {
            let Metadata { name, description, is_user_invocable, is_model_invocable } = metadata;
            let name = name.unwrap_or_else(|| id.clone());
            let label = snapshot.skills.labels.get(&id).copied();
            survey.skills.push(Skill {
                id,
                name,
                description,
                source,
                mod_id,
                path,
                label,
                user_invocable: is_user_invocable,
                model_invocable: is_model_invocable,
                shadowed: false,
            });
        };
        for (source, mod_id, Found { id, file, metadata }) in found {
            match metadata {
                Ok(metadata) => add(id, metadata, source, mod_id, Some(file)),
                Err(why) => survey.problems.push(format!("{}: {why}", file.display())),
            }
        }
        let stored = snapshot
            .skills
            .skills
            .iter()
            .filter(|(id, _)| agent.is_none_or(|agent| agent.record.skills.contains(*id)));
        for (id, metadata) in stored {
            add(id.clone(), metadata.clone(), SkillSource::Database, None, None);
        }
        survey.skills.sort_by(|a, b| a.id.cmp(&b.id).then(b.source.cmp(&a.source)));
        let mut ids = HashSet::new();
        for skill in &mut survey.skills {
            skill.shadowed = !ids.insert(skill.id.clone());
        }
        Ok(survey)
    }

    pub fn has_stored_skill(&self, id: &str) -> bool {
        self.snapshot.load().skills.skills.contains_key(id)
    }

    pub async fn load_skill(&self, skill: &Skill) -> Result<LoadedSkill> {
        let unreadable = |why: String| {
            Code::InvalidPackage.because(format!("the skill `{}` cannot be loaded: {why}", skill.id))
        };
        let (text, files) = match skill.path.clone() {
            Some(file) => {
                let read = move || {
                    (folders::read_text(&file, folders::MAX_FILE_BYTES), folders::files_for_model(&file))
                };
                let (text, files) = tokio::task::spawn_blocking(read).await?;
                let too_long = || {
                    format!(
                        "it is longer than {} bytes; move parts into files beside it",
                        folders::MAX_FILE_BYTES
                    )
                };
                (
                    text.and_then(|(text, is_whole)| is_whole.then_some(text).ok_or_else(too_long))
                        .map_err(unreadable)?,
                    files,
                )
            }
            None => (queries::skill(&self.store, &skill.id).await?.unwrap_or_default(), Vec::new()),
        };
        let (metadata, body) = parse(&text).map_err(unreadable)?;
        Ok(LoadedSkill {
            id: skill.id.clone(),
            name: skill.name.clone(),
            description: metadata.description,
            label: skill.label,
            version: format!("sha256:{}", hex::encode(Sha256::digest(body))),
            body: body.into(),
            files,
        })
    }

    pub async fn read_skill_file(&self, skill: &Skill, name: &str) -> Result<Vec<u8>> {
        let file = skill.path.clone();
        let wanted = name.to_owned();
        let labels = &self.snapshot.load_full().skills.labels;
        let is_hidden = name.rsplit('/').skip(1).any(|folder| labels.get(folder) == Some(&Label::Disabled));
        let read = move || match file {
            _ if is_hidden => Err("is in a skill that is disabled".into()),
            Some(file) => folders::read_beside(&file, &wanted),
            None => Err("is not in the skill, which is text only".into()),
        };
        tokio::task::spawn_blocking(read).await?.map_err(|why| {
            Code::SkillNotFound
                .because(format!("the file `{}` {why}", excerpt(name)))
                .fix("loading the skill lists its files")
        })
    }

    /// Renames a removed agent's folder in the workspace, so that the next agent of its name does not get its skills.
    pub(super) async fn rename_removed_folder(&self, agent: &AgentRecord) {
        let workspace = self.root.workspace();
        let folder = workspace.join(&agent.id);
        let renamed = workspace.join(agent.name_once_removed());
        match tokio::fs::rename(&folder, &renamed).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => tracing::warn!(
                "{} could not be renamed: {error}; move it, or a new agent `{}` gets its skills",
                folder.display(),
                agent.id
            ),
            _ => {}
        }
    }

    /// Starts to report changes in the workspace through [`Catalog::changes`]. Later calls do nothing.
    pub fn watch_workspace(&self) {
        self.skill_index.watcher.get_or_init(|| {
            let changes = self.changes.clone();
            let workspace = self.root.workspace();
            let on_event = move |event: notify::Result<notify::Event>| {
                if !event.is_ok_and(|event| event.kind.is_access()) {
                    changes.send_replace(());
                }
            };
            _ = files::create_private_dir(&workspace);
            let watcher = notify::recommended_watcher(on_event).and_then(|mut watcher| {
                watcher.watch(&workspace, RecursiveMode::Recursive).map(|()| watcher)
            });
            watcher
                .inspect_err(|error| {
                    tracing::warn!("agents will not be told when the workspace's skills change: {error}")
                })
                .ok()
                .map(Mutex::new)
        });
    }
}

/// Returns the first skill with this id.
pub fn pick<'a>(skills: &'a [Skill], id: &str) -> Result<&'a Skill, Error> {
    skills.iter().find(|skill| skill.id == id).ok_or_else(|| {
        let error = Code::SkillNotFound.because(format!("there is no skill `{}`", excerpt(id)));
        match nearest(id, skills.iter().map(|skill| skill.id.as_str())) {
            Some(near) => error.fix(format!("did you mean `{near}`?")),
            None => error.fix("list the skills to see their ids"),
        }
    })
}
