//! `/mcp/menu`: three tools that stand for all the others, so that a model's context holds only those it asks for.

use std::sync::Arc;

use modhost_common::{
    error::{Code, Error, Result},
    json::Fields,
};
use modhost_engine::dispatch::ModDispatcher;
use modhost_protocol::text::excerpt;
use serde::Deserialize;
use serde_json::json;

use super::{
    client_request::ClientRequest,
    message::HEADER_BYTES,
    own_tools::{arguments_of, failure, of_value, own_tool, read_only},
};
use crate::{
    catalog,
    catalog::Provider,
    wire::{List, apps},
};

pub(super) const PROVIDERS: &str = "mcp_providers";
pub(super) const CAPABILITIES: &str = "mcp_capabilities";
pub(super) const CALL: &str = "mcp_call";

const PREFIX: &str = "mod.";
const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 100;

#[derive(Deserialize)]
struct Search {
    provider: Option<String>,
    query: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Call {
    provider: String,
    mcp_tool_name: String,
}

pub(super) fn tools() -> Vec<Fields> {
    let text = |description: &str| json!({"type": "string", "description": description});
    let limit = json!({"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT});
    let search = json!({
        "provider": text("A provider's id. Without one, all providers are searched."),
        "query": text("Words for what the tool should do. The best matches come first."),
        "cursor": text("The `nextCursor` of the page before."),
        "limit": limit,
    });
    let call = json!({
        "provider": text("The provider's id."),
        "mcpToolName": text("The tool's name, as mcp_capabilities gives it."),
        "mcpArguments": {"type": "object", "description": "The tool's arguments, fitting its inputSchema."},
    });
    vec![
        read_only(own_tool(
            PROVIDERS,
            "Lists the providers of tools, and how many of their tools you are granted.",
            json!({}),
            &[],
        )),
        read_only(own_tool(
            CAPABILITIES,
            "Finds tools, with their input schemas. Call those that are granted with mcp_call.",
            search,
            &[],
        )),
        own_tool(CALL, "Calls a provider's tool.", call, &["provider", "mcpToolName"]),
    ]
}

impl ClientRequest<'_> {
    pub(super) async fn call_menu_tool(&self, name: &str, arguments: &Fields) -> Result<Fields> {
        if name == CALL {
            return self.call_through_menu(arguments).await;
        }
        self.endpoint.await_first_registrations(self.agent).await;
        self.endpoint.refresh(self.agent, List::Tools).await;
        match name {
            PROVIDERS => Ok(self.list_providers()),
            _ => self.find_tools(arguments_of(name, arguments)?).await,
        }
    }

    fn list_providers(&self) -> Fields {
        let describe = |mod_dispatcher: Arc<ModDispatcher>| {
            let view = mod_dispatcher.view();
            let provider = self.agent.provider(Arc::clone(&mod_dispatcher));
            let counts = provider.as_ref().map(|provider| {
                (provider.registered.registrations.tools.len(), provider.granted_tools().count())
            });
            // An unavailable mod is still listed for an agent that has a grant for it.
            let (all, granted) = counts
                .or(self.agent.grants.get(&mod_dispatcher.id).map(|_| (0, 0)))
                .filter(|(all, _)| *all > 0 || provider.is_none())?;
            let manifest = view.release.as_ref().map(|release| &release.manifest);
            Some(json!({
                "id": format!("{PREFIX}{}", mod_dispatcher.id),
                "name": manifest.map_or(mod_dispatcher.id.as_str(), |manifest| &manifest.name),
                "catalogToolCount": all,
                "grantedToolCount": granted,
                "available": provider.is_some(),
            }))
        };
        of_value(
            &json!({"providers": self.endpoint.mod_dispatchers().into_iter().filter_map(describe).collect::<Vec<_>>()}),
        )
    }

    async fn find_tools(&self, Search { provider, query, cursor, limit }: Search) -> Result<Fields> {
        let mod_dispatchers = match provider.filter(|provider| !provider.is_empty()) {
            Some(provider) => vec![self.dispatcher_of_provider(&provider)?],
            None => self.endpoint.mod_dispatchers(),
        };
        let start =
            cursor.filter(|cursor| !cursor.is_empty()).map_or(Ok(0), |cursor| cursor.parse::<usize>());
        let start = start.map_err(|_| {
            Code::InvalidArguments.because("the cursor is not one that this tool gave").fix("leave it out")
        })?;
        let providers: Vec<Provider> = mod_dispatchers
            .into_iter()
            .filter_map(|mod_dispatcher| self.agent.provider(mod_dispatcher))
            .collect();
        let rank = move || {
            let all = |(number, provider): (usize, &Provider)| {
                (0..provider.registered.registrations.tools.len()).map(move |position| (number, position))
            };
            let mut found = match query.filter(|query| !query.trim().is_empty()) {
                Some(query) => catalog::rank(&providers, &query),
                None => providers.iter().enumerate().flat_map(all).collect(),
            };
            found.retain(|(number, position)| {
                let provider = &providers[*number];
                !provider.is_withheld(*position)
                    && !apps::is_for_pages_only(&provider.listing().tools[*position].1)
            });
            (providers, found)
        };
        let (providers, found) = tokio::task::spawn_blocking(rank).await?;
        let describe = |&(number, position): &(usize, usize)| {
            let provider = &providers[number];
            let tool = &provider.registered.registrations.tools[position];
            let listed = self.fit_schemas(provider.listing().tools[position].1.clone(), true);
            let fields = Fields::default()
                .with("provider", &format!("{PREFIX}{}", provider.mod_dispatcher.id))
                .with("name", &tool.name);
            fields
                .with("description", &tool.description)
                .with("inputSchema", &listed.raw("inputSchema"))
                .with("granted", &provider.is_granted(tool))
        };
        let tools: Vec<_> = found
            .iter()
            .skip(start)
            .take(limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT))
            .map(describe)
            .collect();
        let next = Some(start.saturating_add(tools.len()))
            .filter(|next| *next < found.len())
            .map(|next| next.to_string());
        Ok(of_value(
            &Fields::default()
                .with("tools", &tools)
                .with("totalCount", &found.len())
                .with("nextCursor", &next),
        ))
    }

    async fn call_through_menu(&self, arguments: &Fields) -> Result<Fields> {
        let Call { provider, mcp_tool_name: name } = arguments_of(CALL, &arguments.short_ones(HEADER_BYTES))?;
        // Models often write an object of no fixed shape as a string.
        let quoted = arguments
            .text("mcpArguments")
            .and_then(|json| serde_json::value::RawValue::from_string(json).ok());
        let mod_dispatcher = self
            .dispatcher_of_provider(&provider)
            .inspect_err(|_| drop(self.refuse_unknown(&provider, &name)))?;
        self.call_mods_tool(mod_dispatcher, name, quoted.as_deref().or(arguments.raw("mcpArguments")))
            .await
            .or_else(|error| match error.code {
                Code::Forbidden => Ok(failure("mcp_tool_not_granted", &error)),
                Code::ToolNotFound | Code::ModNotFound => {
                    Ok(failure(error.code(), &error.clone().fix(format!("{CAPABILITIES} lists the tools"))))
                }
                _ => Err(error),
            })
    }

    fn dispatcher_of_provider(&self, provider: &str) -> Result<Arc<ModDispatcher>, Error> {
        self.endpoint.host.dispatcher.for_mod(provider.strip_prefix(PREFIX).unwrap_or(provider)).map_err(
            |_| {
                Code::InvalidArguments
                    .because(format!("there is no provider `{}`", excerpt(provider)))
                    .fix(format!("{PROVIDERS} lists them"))
            },
        )
    }
}
