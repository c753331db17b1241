//! The tools by which an agent finds and loads its skills.

use base64::{Engine, prelude::BASE64_STANDARD};
use modhost_protocol::text;
use serde::Deserialize;
use serde_json::json;

use super::{
    handler::Visit,
    tools::{arguments_of, of_value, own_tool, read_only},
};
use crate::{
    catalog::{
        audit,
        skills::{Skill, pick},
    },
    dispatch::Request,
    error::Result,
    mcp_wire::Fields,
};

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

impl Visit<'_> {
    pub(super) async fn call_skill_tool(&self, name: &str, arguments: &Fields) -> Result<Fields> {
        let skills = self.desk.skills(self.agent).await;
        if skills.is_empty() {
            return Err(self.refuse_unknown("", name));
        }
        let entry = self.desk.operator.catalog.audit.begin_call(&Request::new(self.caller(), None), "", name);
        let describe = |skill: &Skill| {
            let fields = Fields::default()
                .with("id", &skill.id)
                .with("name", &skill.name)
                .with("description", &skill.description);
            skill.label.iter().fold(fields, |fields, label| fields.with("label", label))
        };
        let outcome = match name {
            LIST => Ok(of_value(&json!({"skills": skills.iter().map(describe).collect::<Vec<_>>()}))),
            _ => self.load_skill(&skills, arguments).await,
        };
        entry.end(outcome.as_ref().map_or_else(|error| error.code(), |_| audit::OK));
        outcome
    }

    async fn load_skill(&self, skills: &[Skill], arguments: &Fields) -> Result<Fields> {
        let (Load { id, file }, catalog) = (arguments_of(LOAD, arguments)?, &self.desk.operator.catalog);
        let skill = pick(skills, &id)?;
        let Some(file) = file.filter(|file| !file.is_empty()) else {
            return Ok(of_value(&catalog.load_skill(skill).await?));
        };
        let bytes = catalog.read_skill_file(skill, &file).await?;
        let content = match text::decode(&bytes).ok().filter(|text| !text.contains('\0')) {
            Some(text) => json!({"type": "text", "text": text}),
            None => {
                let encode =
                    |part| percent_encoding::utf8_percent_encode(part, percent_encoding::NON_ALPHANUMERIC);
                let uri = format!("skill:///{}/{}", encode(&id), encode(&file));
                json!({"type": "resource", "resource": {"uri": uri, "mimeType": "application/octet-stream", "blob": BASE64_STANDARD.encode(bytes)}})
            }
        };
        Ok(Fields::default().with("content", &[content]))
    }
}
