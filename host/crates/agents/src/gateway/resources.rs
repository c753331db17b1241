//! The resources of MCP servers, and which server a URI belongs to.

use std::sync::Arc;

use modhost_common::{error::Error, json::Fields};
use modhost_engine::{
    dispatch::{ModDispatcher, Request},
    instance::CheckedRegistrations,
};
use modhost_protocol::{Caller, CallerKind, ModId, text::excerpt};
use rmcp::ErrorData;
use serde_json::json;

use super::{
    client_request::ClientRequest,
    conversation::Work,
    endpoint::{AgentEndpoint, Scope, page, protocol_error},
    uris,
    watch::Subscriptions,
};
use crate::{
    catalog::Agent,
    client::{Inventory, Subscription},
    wire::{List, method},
};

const MAX_SUBSCRIPTIONS: usize = 1000;

impl ClientRequest<'_> {
    pub async fn list_resources(&self) -> Result<Fields, ErrorData> {
        self.endpoint.refresh(self.agent, List::Resources).await;
        self.list_of("resources", "uri", |inventory| &inventory.resources).await
    }

    pub async fn list_resource_templates(&self) -> Result<Fields, ErrorData> {
        self.list_of("resourceTemplates", "uriTemplate", |inventory| &inventory.templates).await
    }

    pub async fn read_resource(&self) -> Result<Fields, ErrorData> {
        let asked = self.params.text("uri").unwrap_or_default();
        let (mod_dispatcher, own_uri) = self.endpoint.find_resource(self.agent, &asked).await?;
        let params = Fields::default().with("uri", &own_uri);
        let work = Work::Relay { method: method::READ_RESOURCE, params };
        let result = self.converse(Arc::clone(&mod_dispatcher), work).await.map_err(protocol_error)?;
        // A client looks for the URI that it asked for, even where that names no mod.
        let qualified = uris::qualify(&mod_dispatcher.id, &own_uri);
        if self.endpoint.is_for_one_mod() || qualified == asked {
            return Ok(result);
        }
        Ok(uris::rewrite(result, |uri| if uri == qualified { &asked } else { uri }.to_owned()))
    }

    /// Rewrites the URIs in a mod's result or tool description to the form that this endpoint uses.
    pub(super) fn qualify_uris(&self, mod_dispatcher: &ModDispatcher, fields: Fields) -> Fields {
        if self.endpoint.is_for_one_mod() {
            return fields;
        }
        // A web link that cannot be read through its mod is only useful unchanged.
        uris::rewrite(fields, |uri| {
            if uris::is_web_link(uri) && !can_read(self.agent, mod_dispatcher) {
                uri.to_owned()
            } else {
                uris::qualify(&mod_dispatcher.id, uri)
            }
        })
    }

    async fn list_of(
        &self,
        field: &str,
        key: &str,
        items: fn(&Inventory) -> &Vec<Fields>,
    ) -> Result<Fields, ErrorData> {
        let providers = self.endpoint.providers(self.agent).await;
        let listed = providers.iter().flat_map(|provider| {
            provider.inventory().into_iter().flat_map(items).map(|item| match item.text(key) {
                Some(uri) if !self.endpoint.is_for_one_mod() => {
                    item.clone().with(key, &uris::qualify(&provider.mod_dispatcher.id, &uri))
                }
                _ => item.clone(),
            })
        });
        page(field, listed, self.params)
    }
}

impl AgentEndpoint {
    /// The server that a URI or a template belongs to, and its own form of it.
    pub async fn find_resource(
        &self,
        agent: &Agent,
        uri: &str,
    ) -> Result<(Arc<ModDispatcher>, String), ErrorData> {
        self.await_first_registrations(agent).await;
        let (candidates, own_uri) = match (&self.scope, uris::split(uri)) {
            (Scope::Mod(id), _) => (vec![id.as_str()], uri),
            (_, Some((id, own_uri))) => (vec![id], own_uri),
            (_, None) => (self.possible_owners(agent, uri).await.map_err(protocol_error)?, uri),
        };
        let is_ambiguous = candidates.len() > 1;
        let mod_dispatchers = candidates.into_iter().filter_map(|id| self.host.dispatcher.for_mod(id).ok());
        let owners: Vec<_> = mod_dispatchers
            .filter(|mod_dispatcher| {
                can_read(agent, mod_dispatcher) || agent.has_app_page(mod_dispatcher, own_uri)
            })
            .collect();
        let why = match owners.as_slice() {
            [] => format!("`{}` has no resource `{}` here", agent.record.id, excerpt(uri)),
            [owner] if !is_ambiguous => return Ok((Arc::clone(owner), own_uri.into())),
            _ => {
                let choice = |mod_dispatcher: &Arc<ModDispatcher>| {
                    format!("`{}`", uris::qualify(&mod_dispatcher.id, &excerpt(uri)))
                };
                let choices: Vec<_> = owners.iter().map(choice).collect();
                format!("this URI does not say which server it is from; ask for {}", choices.join(" or "))
            }
        };
        Err(ErrorData::resource_not_found(why, Some(json!({"uri": uri}))))
    }

    /// Returns the mods that an unqualified URI, such as one in a tool's text, may come from. These are the mods that
    /// list it or have a template for it. If there are none, they are all mods that have resources.
    async fn possible_owners<'a>(&self, agent: &'a Agent, uri: &str) -> Result<Vec<&'a str>, Error> {
        let mut claiming = Vec::new();
        let mut others = Vec::new();
        for id in agent.grants.keys().map(ModId::as_str) {
            match self.last_registrations(agent, id).await?.as_deref().and_then(resources_of) {
                Some(inventory) if claims(inventory, uri) => claiming.push(id),
                Some(_) => others.push(id),
                // Any mod may have given a web link, since those of a mod without resources pass as they are.
                None if uris::is_web_link(uri) => others.push(id),
                None => {}
            }
        }
        Ok(if claiming.is_empty() { others } else { claiming })
    }

    /// Falls back on the stored registrations, so that another server does not answer for the URIs of one that has
    /// failed or is disabled.
    async fn last_registrations(
        &self,
        agent: &Agent,
        id: &str,
    ) -> Result<Option<Arc<CheckedRegistrations>>, Error> {
        if let Some(registered) = self
            .host
            .dispatcher
            .for_mod(id)
            .ok()
            .and_then(|mod_dispatcher| mod_dispatcher.registered_for(&agent.key))
        {
            return Ok(Some(registered));
        }
        let (record, _) = self.host.engine.current(id).await?;
        Ok(record
            .current
            .registrations
            .as_deref()
            .and_then(Inventory::from_stored)
            .map(|inventory| Arc::new(inventory.into_registrations())))
    }

    pub async fn subscribe(
        &self,
        agent: &Agent,
        uri: &str,
        earlier: &Subscriptions,
    ) -> Result<Subscription, ErrorData> {
        if earlier.lock().len() >= MAX_SUBSCRIPTIONS {
            return Err(ErrorData::invalid_params(
                format!("a client has at most {MAX_SUBSCRIPTIONS} subscriptions"),
                None,
            ));
        }
        let (mod_dispatcher, uri) = self.find_resource(agent, uri).await?;
        let subscription = self.host.subscriptions.subscribe(&mod_dispatcher, &agent.key, &uri);
        let request = Request::new(Caller::new(CallerKind::Agent).with_id(&agent.record.id), None);
        let subscribing = self.host.catalog.relay(
            agent,
            mod_dispatcher,
            &request,
            method::SUBSCRIBE,
            Fields::default().with("uri", &uri),
        );
        subscribing.await.map(|_| subscription).map_err(protocol_error)
    }
}

fn can_read(agent: &Agent, mod_dispatcher: &ModDispatcher) -> bool {
    agent.has_whole(mod_dispatcher.id.as_str())
        && mod_dispatcher
            .registered_for(&agent.key)
            .is_some_and(|registered| resources_of(&registered).is_some())
}

fn resources_of(registered: &CheckedRegistrations) -> Option<&Inventory> {
    registered.detail::<Inventory>().filter(|inventory| inventory.has("resources"))
}

fn claims(inventory: &Inventory, uri: &str) -> bool {
    let mut listed = inventory.resources.iter().filter_map(|resource| resource.text("uri"));
    let mut templates = inventory.templates.iter().filter_map(|template| template.text("uriTemplate"));
    listed.any(|own| own == uri) || templates.any(|template| fits(&template, uri))
}

/// Whether the template's fixed parts are in the URI in their order, with anything for each `{variable}`.
fn fits(template: &str, uri: &str) -> bool {
    let mut fixed = template.split(['{', '}']).step_by(2);
    let Some(rest) = uri.strip_prefix(fixed.next().unwrap_or_default()) else { return false };
    let mut fixed: Vec<_> = fixed.collect();
    let Some(end) = fixed.pop() else { return rest.is_empty() };
    let middle = rest.strip_suffix(end);
    middle
        .and_then(|middle| fixed.iter().try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_claims_only_what_it_can_expand_to() {
        let template = "repo://{owner}/{name}/issues{?state}";
        let uris =
            ["repo://a/b/issues", "repo://a/b/issues?state=open", template, "repo://a/b/pulls", "x://a"];
        assert_eq!(uris.map(|uri| fits(template, uri)), [true, true, true, false, false]);
        assert_eq!(["f:///a.md", "f:///a.txt"].map(|uri| fits("f:///{name}.md", uri)), [true, false]);
        assert_eq!(["f:///a", "f:///ab"].map(|uri| fits("f:///a", uri)), [true, false]);
    }
}
