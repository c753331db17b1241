//! Storing, assigning and labelling skills.

use modhost_common::error::{Code, Result};
use modhost_engine::engine::Engine;
use modhost_protocol::text::excerpt;

use super::{Label, LoadedSkill, Survey, folders, queries};
use crate::catalog::Catalog;

const MAX_ID_BYTES: usize = 255;

impl Catalog {
    pub async fn skills_of(&self, engine: &Engine, agent: Option<&str>) -> Result<Survey> {
        let agent = agent.map(|name| self.existing_agent(name)).transpose()?;
        self.list_skills(agent.as_deref(), engine.enabled_releases().await?).await
    }

    /// Loads the copy of the skill that takes precedence.
    pub async fn skill(&self, engine: &Engine, id: &str, agent: Option<&str>) -> Result<LoadedSkill> {
        self.load_skill(super::pick(&self.skills_of(engine, agent).await?.skills, id)?).await
    }

    /// Returns whether a stored skill with this id was replaced.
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
        super::parse(&markdown[..markdown.floor_char_boundary(folders::HEAD_BYTES)]).map_err(refuse)?;
        let existed = self.has_stored_skill(id);
        self.edit(queries::put_skill(&self.store, id, markdown)).await.map(|()| existed)
    }

    pub async fn stored_skill(&self, id: &str) -> Result<String> {
        self.check_stored(id)?;
        Ok(queries::skill(&self.store, id).await?.unwrap_or_default())
    }

    pub async fn remove_skill(&self, id: &str) -> Result<()> {
        self.edit(async { self.check_stored(id).map(|()| queries::remove_skill(&self.store, id))?.await })
            .await
    }

    pub async fn assign_skill(&self, agent: &str, id: &str, is_assigned: bool) -> Result<()> {
        let change = async {
            self.existing_agent(agent).and_then(|_| self.check_stored(id))?;
            queries::assign_skill(&self.store, agent, id, is_assigned).await
        };
        self.edit(change).await
    }

    pub async fn label_skill(&self, engine: &Engine, id: &str, label: Option<Label>) -> Result<()> {
        if label.is_some() {
            let mut all = self.list_skills(None, engine.enabled_releases().await?).await?.skills;
            for agent in self.agents() {
                if all.iter().all(|skill| skill.id != id) {
                    all.extend(
                        self.list_skills(Some(&agent), engine.enabled_releases().await?).await?.skills,
                    );
                }
            }
            super::pick(&all, id)?;
        }
        self.edit(queries::label_skill(&self.store, id, serde_json::json!(label).as_str())).await
    }

    fn check_stored(&self, id: &str) -> Result<()> {
        self.has_stored_skill(id).then_some(()).ok_or_else(|| {
            Code::SkillNotFound
                .because(format!("the database holds no skill `{}`", excerpt(id)))
                .fix("`modhost skills import FOLDER` stores one; a skill in the workspace or in a mod needs no assigning, and a label can hide it")
        })
    }
}
