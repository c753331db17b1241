//! The tools by which an agent finds and loads its skills.

use base64::{Engine, prelude::BASE64_STANDARD};
use modhost_common::{error::Result, json::Fields};
use modhost_engine::{audit, dispatch::Request};
use modhost_protocol::text;
use serde::Deserialize;
use serde_json::json;

use super::{
    client_request::ClientRequest,
    own_tools::{arguments_of, of_value, own_tool, read_only},
};
use crate::catalog::skills::{LoadedSkill, Skill, pick};

pub(super) const LIST: &str = "list_skills";
pub(super) const LOAD: &str = "load_skill";

#[derive(Deserialize)]
struct Load {
    id: String,
    file: Option<String>,
}

pub(super) fn tools() -> Vec<Fields> {
    let list = "Lists your skills: instructions for particular kinds of task. Look here before you begin a task, and load the skill that fits it.";
    let load = "Loads a skill's instructions, and names the files that come with it. With `file`, it returns one of those.";
    let properties = json!({
        "id": {"type": "string", "description": "The skill's id, as list_skills gives it."},
        "file": {"type": "string", "description": "One of the skill's `files`."},
    });
    vec![
        read_only(own_tool(LIST, list, json!({}), &[])),
        read_only(own_tool(LOAD, load, properties, &["id"])),
    ]
}

/// The text that is appended to the prompt of a skill that the model may not load, so that it can read the skill's
/// files.
///
/// The id in it holds the digest of the body, which the model cannot know until a person has invoked the skill.
pub(super) fn key_to_files(loaded: &LoadedSkill) -> String {
    let id = &loaded.id;
    let version = &loaded.version;
    let files = loaded.files.join(", ");
    format!("To read one of this skill's files, call {LOAD} with the id `{id}@{version}` and `file`: {files}")
}

impl ClientRequest<'_> {
    pub(super) async fn call_skill_tool(&self, name: &str, arguments: &Fields) -> Result<Fields> {
        let skills = self.endpoint.skills(self.agent).await;
        if skills.is_empty() {
            return Err(self.refuse_unknown("", name));
        }
        let entry =
            self.endpoint.host.engine.audit().begin_call(&Request::new(self.caller(), None), "", name);
        let describe = |skill: &Skill| {
            let fields = Fields::default()
                .with("id", &skill.id)
                .with("name", &skill.name)
                .with("description", &skill.description);
            skill.label.iter().fold(fields, |fields, label| fields.with("label", label))
        };
        let (model_invocable, manual): (Vec<_>, Vec<_>) =
            skills.into_iter().partition(|skill| skill.model_invocable);
        let outcome = match name {
            LIST => {
                Ok(of_value(&json!({"skills": model_invocable.iter().map(describe).collect::<Vec<_>>()})))
            }
            _ => self.load_skill(&model_invocable, &manual, arguments).await,
        };
        entry.end(outcome.as_ref().map_or_else(|error| error.code(), |_| audit::OK));
        outcome
    }

    /// The skill that an id from [`key_to_files`] stands for.
    async fn invoked_skill<'a>(&self, manual: &'a [Skill], key: &str) -> Option<&'a Skill> {
        let (id, version) = key.rsplit_once('@')?;
        let skill = manual.iter().find(|skill| skill.id == id && skill.user_invocable)?;
        (self.endpoint.host.catalog.load_skill(skill).await.ok()?.version == version).then_some(skill)
    }

    async fn load_skill(
        &self,
        model_invocable: &[Skill],
        manual: &[Skill],
        arguments: &Fields,
    ) -> Result<Fields> {
        let Load { id, file } = arguments_of(LOAD, arguments)?;
        let catalog = &self.endpoint.host.catalog;
        let skill = match self.invoked_skill(manual, &id).await {
            Some(skill) => skill,
            None => pick(model_invocable, &id)?,
        };
        let Some(file) = file.filter(|file| !file.is_empty()) else {
            return Ok(of_value(&catalog.load_skill(skill).await?));
        };
        let bytes = catalog.read_skill_file(skill, &file).await?;
        let content = match text::decode(&bytes).ok().filter(|text| !text.contains('\0')) {
            Some(text) => json!({"type": "text", "text": text}),
            None => {
                let encode =
                    |part| percent_encoding::utf8_percent_encode(part, percent_encoding::NON_ALPHANUMERIC);
                let uri = format!("skill:///{}/{}", encode(&skill.id), encode(&file));
                json!({"type": "resource", "resource": {"uri": uri, "mimeType": "application/octet-stream", "blob": BASE64_STANDARD.encode(bytes)}})
            }
        };
        Ok(Fields::default().with("content", &[content]))
    }
}
