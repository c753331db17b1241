//! Skills, from the operator's side.

use std::path::PathBuf;

use modhost_protocol::text::excerpt;

use super::Operator;
use crate::{
    catalog::{
        Agent,
        skills::{self, Label, LoadedSkill, Survey, folders},
    },
    error::{Code, Result},
};

const MAX_ID_BYTES: usize = 255;

impl Operator {
    /// The id and the folder of each enabled mod's release.
    pub async fn enabled_releases(&self) -> Result<Vec<(String, PathBuf)>> {
        if let Some(supervisor) = &self.supervisor {
            let lanes = supervisor.dispatcher.lanes().into_iter();
            return Ok(lanes
                .filter_map(|lane| Some((lane.id.to_string(), lane.view().release.as_ref()?.folder.clone())))
                .collect());
        }
        let mut enabled = self.base.store.enabled_releases().await?;
        enabled.sort();
        Ok(enabled
            .into_iter()
            .map(|(id, digest)| (id.clone(), self.base.root.all_releases().join(id).join(digest)))
            .collect())
    }

    pub async fn survey_skills(&self, agent: Option<&Agent>) -> Result<Survey> {
        self.catalog.survey_skills(agent, self.enabled_releases().await?).await
    }

    pub async fn skills_of(&self, agent: Option<&str>) -> Result<Survey> {
        self.survey_skills(agent.map(|name| self.agent(name)).transpose()?.as_deref()).await
    }

    /// The copy that wins.
    pub async fn skill(&self, id: &str, agent: Option<&str>) -> Result<LoadedSkill> {
        self.catalog.load_skill(skills::pick(&self.skills_of(agent).await?.skills, id)?).await
    }

    /// Returns whether it replaced one.
    pub async fn store_skill(&self, id: &str, markdown: &str) -> Result<bool> {
        let refuse = |why: String| {
            Code::InvalidArguments.because(format!("the skill `{}` was not stored: {why}", excerpt(id)))
        };
        if id.is_empty()
            || id.len() > MAX_ID_BYTES
            || id.starts_with('.')
            || id.contains(|c: char| c == '/' || c.is_control())
        {
            return Err(refuse("an id is a name that a visible folder could have".into()));
        }
        if markdown.len() > folders::MAX_FILE_BYTES {
            return Err(refuse(format!("it is longer than {} bytes", folders::MAX_FILE_BYTES)));
        }
        skills::parse(&markdown[..markdown.floor_char_boundary(folders::HEAD_BYTES)]).map_err(refuse)?;
        let existed = self.catalog.has_stored_skill(id);
        self.catalog.edit(self.base.store.put_skill(id, markdown)).await.map(|()| existed)
    }

    pub async fn remove_skill(&self, id: &str) -> Result<()> {
        self.catalog
            .edit(async { self.check_stored(id).map(|()| self.base.store.remove_skill(id))?.await })
            .await
    }

    pub async fn assign_skill(&self, agent: &str, id: &str, is_assigned: bool) -> Result<()> {
        let change = async {
            self.agent(agent).and_then(|_| self.check_stored(id))?;
            self.base.store.assign_skill(agent, id, is_assigned).await
        };
        self.catalog.edit(change).await
    }

    pub async fn label_skill(&self, id: &str, label: Option<Label>) -> Result<()> {
        if label.is_some() {
            let mut all = self.survey_skills(None).await?.skills;
            for agent in self.catalog.agents() {
                if all.iter().all(|skill| skill.id != id) {
                    all.extend(self.survey_skills(Some(&agent)).await?.skills);
                }
            }
            skills::pick(&all, id)?;
        }
        self.catalog.edit(self.base.store.label_skill(id, serde_json::json!(label).as_str())).await
    }

    fn check_stored(&self, id: &str) -> Result<()> {
        self.catalog.has_stored_skill(id).then_some(()).ok_or_else(|| {
            Code::SkillNotFound
                .because(format!("the database holds no skill `{}`", excerpt(id)))
                .fix("`modhost skills import FOLDER` stores one; a skill in the workspace or in a mod needs no assigning, and a label can hide it")
        })
    }
}
