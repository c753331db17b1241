//! Prompts: those of MCP servers, and skills that people may invoke. Also the completion of their arguments.

use std::sync::Arc;

use modhost_common::json::Fields;
use modhost_engine::dispatch::ModDispatcher;
use modhost_protocol::text::excerpt;
use rmcp::ErrorData;
use serde_json::json;

use super::{
    client_request::ClientRequest,
    conversation::Work,
    endpoint::{page, protocol_error},
    skills::key_to_files,
};
use crate::{catalog::skills::Skill, client::Inventory, wire::method};

/// What a person types after a skill's name.
const ARGUMENT: &str = "arguments";
const PLACEHOLDER: &str = "$ARGUMENTS";

impl ClientRequest<'_> {
    pub async fn list_prompts(&self) -> Result<Fields, ErrorData> {
        self.endpoint.refresh(self.agent, crate::wire::List::Prompts).await;
        let describe = |skill: Skill| {
            let argument =
                json!([{"name": ARGUMENT, "description": "What to apply the skill to.", "required": false}]);
            Fields::default()
                .with("name", &skill.id)
                .with("title", &skill.name)
                .with("description", &skill.description)
                .with("arguments", &argument)
        };
        let mut prompts: Vec<_> = self.invocable_skills().await.map(describe).collect();
        for provider in self.endpoint.providers(self.agent).await {
            let Some(inventory) = provider.inventory() else { continue };
            for (prompt, alias) in inventory.prompts.iter().zip(&provider.listing().prompt_aliases) {
                prompts.push(if self.endpoint.is_for_one_mod() {
                    prompt.clone()
                } else {
                    prompt.clone().with("name", alias)
                });
            }
        }
        page("prompts", prompts.into_iter(), self.params)
    }

    pub async fn get_prompt(&self) -> Result<Fields, ErrorData> {
        let name = self.params.text("name").unwrap_or_default();
        if let Some((mod_dispatcher, own_name)) = self.find_prompt(&name).await {
            let mut params = Fields::default().with("name", &own_name);
            if let Some(given) = self.params.raw("arguments") {
                params.set(
                    "arguments",
                    &self.arguments_for(&mod_dispatcher, given.get()).await.map_err(protocol_error)?,
                );
            }
            let work = Work::Relay { method: method::GET_PROMPT, params };
            return self.converse(mod_dispatcher, work).await.map_err(protocol_error);
        }
        let skill = self
            .invocable_skills()
            .await
            .find(|skill| skill.id == name)
            .ok_or_else(|| self.no_prompt(&name))?;
        let loaded = self.endpoint.host.catalog.load_skill(&skill).await.map_err(protocol_error)?;
        let key = (!skill.model_invocable && !loaded.files.is_empty()).then(|| key_to_files(&loaded));
        let mut text = match self.params.object("arguments").text(ARGUMENT).unwrap_or_default() {
            given if loaded.body.contains(PLACEHOLDER) => loaded.body.replace(PLACEHOLDER, &given),
            given if given.is_empty() => loaded.body,
            given => format!("{}\n\n{given}", loaded.body.trim_end()),
        };
        text.extend(key.map(|key| format!("\n\n{key}")));
        let message = json!({"role": "user", "content": {"type": "text", "text": text}});
        Ok(Fields::default().with("description", &loaded.description).with("messages", &[message]))
    }

    pub async fn complete(&self) -> Result<Fields, ErrorData> {
        let reference = self.params.object("ref");
        let nothing = Fields::default().with("completion", &json!({"values": []}));
        let (mod_dispatcher, reference) =
            match (reference.text("uri"), reference.text("name").unwrap_or_default()) {
                (Some(uri), _) => self
                    .endpoint
                    .find_resource(self.agent, &uri)
                    .await
                    .map(|(mod_dispatcher, own_uri)| (mod_dispatcher, reference.with("uri", &own_uri)))?,
                (None, name) => match self.find_prompt(&name).await {
                    Some((mod_dispatcher, own_name)) => (mod_dispatcher, reference.with("name", &own_name)),
                    None if self.invocable_skills().await.any(|skill| skill.id == name) => {
                        return Ok(nothing);
                    }
                    None => return Err(self.no_prompt(&name)),
                },
            };
        if !mod_dispatcher.registered_for(&self.agent.key).is_some_and(|registered| {
            registered.detail::<Inventory>().is_some_and(|inventory| inventory.has("completions"))
        }) {
            return Ok(nothing);
        }
        let mut params = self.params.clone().with("ref", &reference);
        params.remove("_meta");
        self.converse(mod_dispatcher, Work::Relay { method: method::COMPLETE, params })
            .await
            .map_err(protocol_error)
    }

    async fn find_prompt(&self, name: &str) -> Option<(Arc<ModDispatcher>, String)> {
        self.endpoint.await_first_registrations(self.agent).await;
        let provider = self.agent.provider(self.endpoint.mod_dispatcher_of(name)?)?;
        let inventory = provider.inventory().filter(|inventory| inventory.has("prompts"))?;
        let own_name = if self.endpoint.is_for_one_mod() {
            name.into()
        } else {
            inventory.prompts[provider.listing().prompt_aliases.iter().position(|alias| alias == name)?]
                .text("name")?
        };
        Some((provider.mod_dispatcher, own_name))
    }

    async fn invocable_skills(&self) -> impl Iterator<Item = Skill> {
        self.endpoint.skills(self.agent).await.into_iter().filter(|skill| skill.user_invocable)
    }

    fn no_prompt(&self, name: &str) -> ErrorData {
        ErrorData::invalid_params(
            format!("`{}` has no prompt `{}` here", self.agent.record.id, excerpt(name)),
            None,
        )
    }
}
