//! Listing and calling tools.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use modhost_common::{
    error::{Code, Error, Result},
    json::Fields,
    util::offload_if,
};
use modhost_engine::dispatch::{ModDispatcher, Request};
use modhost_protocol::{RawJson, text::excerpt};
use rmcp::ErrorData;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    client_request::ClientRequest,
    conversation::Work,
    endpoint::{AgentEndpoint, Scope, await_registrations, awaits_registrations, page, protocol_error},
    instructions, menu,
    message::LARGE_MESSAGE_BYTES,
    own_tools::failure,
    skills, uris,
};
use crate::{
    catalog::{Agent, alias},
    wire::{List, apps, to_mcp_result},
};

/// The dialect that MCP assumes. Some clients refuse a schema that names it.
const DEFAULT_DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

impl ClientRequest<'_> {
    pub async fn list_tools(&self) -> Result<Fields, ErrorData> {
        let endpoint = self.endpoint;
        endpoint.refresh(self.agent, List::Tools).await;
        let mut own = Vec::new();
        own.extend(if endpoint.scope == Scope::Menu { menu::tools() } else { Vec::new() });
        own.extend(if endpoint.skills(self.agent).await.is_empty() { Vec::new() } else { skills::tools() });
        let mut providers = endpoint.providers(self.agent).await;
        // A profile that cannot be read must not cost the agent its other tools.
        own.extend(endpoint.instructions(self.agent, &providers).await.ok().and_then(|all| all.tool()));
        let (is_menu, shows_apps) = (endpoint.scope == Scope::Menu, apps::is_shown_by(&self.capabilities));
        if is_menu && shows_apps {
            providers = endpoint.all_providers(self.agent);
        }
        // A client shows a page only for a tool that is listed, so the menu cannot stand for those.
        let is_listed = |tool: &Fields| {
            if is_menu { apps::is_part_of_app(tool) } else { shows_apps || !apps::is_for_pages_only(tool) }
        };
        let of_mods = providers.iter().flat_map(|provider| {
            let granted =
                provider.granted_tools().map(|(position, _)| provider.listing().tools[position].clone());
            granted.filter(|(_, tool)| is_listed(tool)).map(move |(alias, mut tool)| {
                let is_native = !provider.registered.is_adapted();
                if !endpoint.is_for_one_mod() {
                    tool.set("name", &alias);
                }
                self.fit_schemas(
                    self.qualify_uris(&provider.mod_dispatcher, tool),
                    is_native || !endpoint.is_for_one_mod(),
                )
            })
        });
        page("tools", own.into_iter().chain(of_mods), self.params)
    }

    pub async fn call_tool(&self) -> Result<Fields, ErrorData> {
        let name = self.params.text("name").unwrap_or_default();
        let arguments = &self.exchange.arguments;
        // The rarer branches are boxed to keep the future of a call to a mod small.
        let outcome = match (&self.endpoint.scope, name.as_str()) {
            (Scope::Granted | Scope::Menu, skills::LIST | skills::LOAD) => {
                Box::pin(self.call_skill_tool(&name, arguments)).await
            }
            (Scope::Menu, menu::PROVIDERS | menu::CAPABILITIES | menu::CALL) => {
                Box::pin(self.call_menu_tool(&name, arguments)).await
            }
            _ if !name.starts_with(instructions::TOOL) => self.call_by_listed_name(&name).await,
            _ => match Box::pin(self.call_instructions_tool(&name, arguments)).await {
                Some(outcome) => outcome,
                None => self.call_by_listed_name(&name).await,
            },
        };
        outcome.or_else(|error| match error.code {
            // An unknown tool and a forbidden one get the same error, so that an agent learns nothing about what it is
            // not granted.
            Code::ToolNotFound | Code::Forbidden | Code::ModNotFound => {
                let name = excerpt(&name);
                let agent = &self.agent.record.id;
                Err(ErrorData::invalid_params(
                    format!(
                        "`{agent}` has no tool `{name}` here; list the tools to see those that it is granted"
                    ),
                    None,
                ))
            }
            _ if error.fault.is_some()
                || (error.code == Code::InvalidArguments && self.params.has("requestState")) =>
            {
                Err(protocol_error(error))
            }
            _ => Ok(failure(error.code(), &error)),
        })
    }

    async fn call_by_listed_name(&self, name: &str) -> Result<Fields> {
        match self.endpoint.find_tool(self.agent, name).await.or_else(|| self.find_apps_tool(name)) {
            Some((mod_dispatcher, own_name)) => {
                self.call_mods_tool(mod_dispatcher, own_name, self.params.raw("arguments")).await
            }
            None => Err(self.refuse_unknown("", name)),
        }
    }

    /// An app's page knows its server's tools only by their own names. Such a name counts if just one granted app has it.
    fn find_apps_tool(&self, name: &str) -> Option<(Arc<ModDispatcher>, String)> {
        let mut owners = self.endpoint.all_providers(self.agent).into_iter().filter(|provider| {
            provider.granted_tools().any(|(_, tool)| tool.name == name)
                && provider.listing().tools.iter().any(|(_, tool)| apps::is_part_of_app(tool))
        });
        owners.next().filter(|_| owners.next().is_none()).map(|owner| (owner.mod_dispatcher, name.into()))
    }

    pub(super) async fn call_mods_tool(
        &self,
        mod_dispatcher: Arc<ModDispatcher>,
        name: String,
        arguments: Option<&RawValue>,
    ) -> Result<Fields> {
        let arguments = self.arguments_for(&mod_dispatcher, arguments.map_or("{}", RawValue::get)).await?;
        let registered = mod_dispatcher.registered_for(&self.agent.key);
        let is_read_only = registered.is_some_and(|known| known.has_read_only_tool(&name));
        self.exchange.may_write.store(!is_read_only, Relaxed);
        self.clear_call(&mod_dispatcher, &name, &arguments).await?;
        self.converse(mod_dispatcher, Work::Tool { name, arguments }).await.map(to_mcp_result)
    }

    /// Converts qualified URIs back to the mod's own form, because a model passes them on as it received them.
    pub(super) async fn arguments_for(&self, mod_dispatcher: &ModDispatcher, json: &str) -> Result<RawJson> {
        let id =
            (!self.endpoint.is_for_one_mod() && json.contains("modhost")).then(|| mod_dispatcher.id.clone());
        let json = json.to_owned();
        let parsed = offload_if(json.len() >= LARGE_MESSAGE_BYTES, move || {
            RawJson::from_slice(id.map(|id| uris::unqualify_all(&id, &json)).unwrap_or(json).as_bytes())
        });
        parsed.await?.map_err(|why| Error::invalid_json("`arguments`", &why))
    }

    /// Returns the error for an unknown tool, and records the attempt in the audit trail.
    pub(super) fn refuse_unknown(&self, mod_id: &str, name: &str) -> Error {
        let error = Code::ToolNotFound.because(format!("there is no tool `{}`", excerpt(name)));
        self.endpoint
            .host
            .engine
            .audit()
            .begin_call(&Request::new(self.caller(), None), mod_id, name)
            .end(error.code());
        error
    }

    pub(super) fn fit_schemas(&self, mut tool: Fields, drops_dialect: bool) -> Fields {
        if !self.origin.is_stateless && tool.object("outputSchema").get("type") != Some("object") {
            tool.remove("outputSchema");
        }
        for field in ["inputSchema", "outputSchema"].into_iter().filter(|_| drops_dialect) {
            if tool.raw(field).is_some_and(|schema| schema.get().contains("2020-12")) {
                let mut schema = tool.object(field);
                if schema
                    .text("$schema")
                    .is_some_and(|dialect| dialect.trim_end_matches('#') == DEFAULT_DIALECT)
                {
                    schema.remove("$schema");
                    tool.set(field, &schema);
                }
            }
        }
        tool
    }
}

impl AgentEndpoint {
    /// Resolves a listed name to the mod and its own name for the tool. The catalog checks the grant later.
    async fn find_tool(&self, agent: &Arc<Agent>, name: &str) -> Option<(Arc<ModDispatcher>, String)> {
        let mod_dispatcher = self.mod_dispatcher_of(name)?;
        if awaits_registrations(agent, &mod_dispatcher) {
            let deadline = Instant::now() + mod_dispatcher.view().timeouts.hold;
            Box::pin(await_registrations(agent, &mod_dispatcher, deadline)).await;
        }
        let own_name = match agent.provider(Arc::clone(&mod_dispatcher)) {
            _ if self.is_for_one_mod() => name.into(),
            provider if self.scope == Scope::Menu => {
                let listing = provider?.listing();
                let (_, tool) = &listing.tools[listing.position_of(name)?];
                tool.text("name").filter(|_| apps::is_part_of_app(tool))?
            }
            Some(provider) => {
                provider.registered.registrations.tools[provider.listing().position_of(name)?].name.clone()
            }
            // Let the call through, so that the dispatcher reports why the mod is unavailable.
            None => name.split_once("__")?.1.into(),
        };
        Some((mod_dispatcher, own_name))
    }

    /// The mod that a tool or prompt of this name would belong to.
    pub fn mod_dispatcher_of(&self, name: &str) -> Option<Arc<ModDispatcher>> {
        let dispatcher = &self.host.dispatcher;
        match (&self.scope, name.split_once("__")) {
            (Scope::Mod(id), _) => dispatcher.for_mod(id.as_str()).ok(),
            // An id has no underscore, unless it was shortened.
            (_, Some((prefix, _))) if prefix.contains('_') => {
                let start = prefix.split('_').next().unwrap_or_default();
                dispatcher.mod_dispatchers().into_iter().find(|mod_dispatcher| {
                    mod_dispatcher.id.as_str().starts_with(start)
                        && alias(&mod_dispatcher.id, " ").starts_with(prefix)
                })
            }
            (_, Some((id, _))) => dispatcher.for_mod(id).ok(),
            _ => None,
        }
    }

    pub fn tool_with_mirrored_arguments(&self, name: &str) -> Option<Fields> {
        let provider = self.agent()?.provider(self.mod_dispatcher_of(name)?)?;
        let listing = provider.listing();
        let tools = &provider.registered.registrations.tools;
        let position = if self.is_for_one_mod() {
            tools.iter().position(|tool| tool.name == name)
        } else {
            listing.position_of(name)
        };
        let (_, tool) = &listing.tools[position.filter(|position| provider.is_granted(&tools[*position]))?];
        tool.raw("inputSchema")?.get().contains("x-mcp-header").then(|| tool.clone())
    }
}
