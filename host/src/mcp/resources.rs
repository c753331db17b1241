//! The resources of MCP servers.
//!
//! A URI stays as it is, so that a link in a tool's result can be read. Only where an earlier server lists the same
//! one does it get a prefix that names its mod.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use modhost_protocol::{Caller, CallerKind, text::excerpt};
use rmcp::ErrorData;
use serde_json::json;

use super::{
    conversation::Work,
    desk::{Desk, page, protocol_error},
    handler::Visit,
    watch::Subscriptions,
};
use crate::{
    catalog::{Agent, Provider},
    dispatch::{Lane, Request},
    mcp_wire::{Fields, List, method},
    runtime::mcp::{Inventory, Subscription},
};

const PREFIX: &str = "modhost://";
const MAX_SUBSCRIPTIONS: usize = 1000;
/// After this, a server's resources are listed as they were.
const FRESH_LIST_PATIENCE: Duration = Duration::from_secs(2);

impl Visit<'_> {
    pub async fn list_resources(&self) -> Result<Fields, ErrorData> {
        let limits = &self.desk.operator.base.config.limits;
        // A server that announces no changes is asked each time, unless that would wake it.
        let is_silent = |provider: &Provider| {
            provider.inventory().is_some_and(|own| {
                own.has("resources") && own.capabilities["resources"]["listChanged"] != true
            })
        };
        let readings =
            self.desk.providers_now(self.agent).into_iter().filter(is_silent).map(|provider| async move {
                let instance = Arc::clone(&provider.lane.view().seats.first()?.instance);
                tokio::time::timeout(
                    FRESH_LIST_PATIENCE,
                    instance.server.as_ref()?.read_again(List::Resources, &instance, limits),
                )
                .await
                .ok()
            });
        join_all(readings).await;
        self.list_of("resources", "uri", |inventory| &inventory.resources).await
    }

    pub async fn list_resource_templates(&self) -> Result<Fields, ErrorData> {
        self.list_of("resourceTemplates", "uriTemplate", |inventory| &inventory.templates).await
    }

    pub async fn read_resource(&self) -> Result<Fields, ErrorData> {
        let (lane, uri) =
            self.desk.find_resource(self.agent, &self.params.text("uri").unwrap_or_default()).await?;
        let work = Work::Relay { method: method::READ_RESOURCE, params: Fields::default().with("uri", &uri) };
        self.converse(lane, work).await.map_err(protocol_error)
    }

    async fn list_of(
        &self,
        field: &str,
        key: &str,
        items: fn(&Inventory) -> &Vec<Fields>,
    ) -> Result<Fields, ErrorData> {
        let (providers, mut taken, mut listed) =
            (self.desk.providers(self.agent).await, HashSet::new(), Vec::new());
        for provider in &providers {
            for item in provider.inventory().into_iter().flat_map(items) {
                let uri = item.text(key).unwrap_or_default();
                let keeps_uri =
                    self.desk.is_for_one_mod() || (!uri.starts_with(PREFIX) && taken.insert(uri.clone()));
                listed.push(if keeps_uri {
                    item.clone()
                } else {
                    item.clone().with(key, &format!("{PREFIX}{}/{uri}", provider.lane.id))
                });
            }
        }
        page(field, listed.into_iter(), self.params)
    }
}

impl Desk {
    /// The server that a URI or a template belongs to, and its own form of it.
    pub async fn find_resource(&self, agent: &Agent, uri: &str) -> Result<(Arc<Lane>, String), ErrorData> {
        let providers = self.providers(agent).await;
        let named =
            uri.strip_prefix(PREFIX).and_then(|rest| rest.split_once('/')).filter(|_| !self.is_for_one_mod());
        let servers =
            providers.iter().filter(|provider| named.is_none_or(|(id, _)| provider.lane.id.as_str() == id));
        let claims = servers.filter_map(|provider| {
            Some((claim(provider.inventory().filter(|own| own.has("resources"))?, uri), provider))
        });
        let claims: Vec<_> = claims.collect();
        // A URI that nobody claims is shown to a server only if there is no other that it could be meant for.
        let best = claims
            .iter()
            .rev()
            .filter(|(claim, _)| claim.is_some() || claims.len() == 1)
            .max_by_key(|(claim, _)| *claim);
        let missing = || {
            ErrorData::resource_not_found(
                format!("`{}` has no resource `{}` here", agent.record.id, excerpt(uri)),
                Some(json!({"uri": uri})),
            )
        };
        best.map(|(_, provider)| (Arc::clone(&provider.lane), named.map_or(uri, |(_, own)| own).into()))
            .ok_or_else(missing)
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
        let (lane, uri) = self.find_resource(agent, uri).await?;
        let subscription = self.supervisor.runtime.bulletin.subscribe((lane.id.clone(), uri.clone()));
        let request = Request::new(Caller::new(CallerKind::Agent).with_id(&agent.record.id), None);
        let subscribing = self.operator.catalog.relay(
            agent,
            lane,
            &request,
            method::SUBSCRIBE,
            Fields::default().with("uri", &uri),
        );
        subscribing.await.map(|_| subscription).map_err(protocol_error)
    }
}

/// How surely a URI is this server's: it lists it, or the start of a template fits, or else its scheme does.
fn claim(inventory: &Inventory, uri: &str) -> Option<usize> {
    let scheme = |uri: &str| uri.split_once(':').map(|(scheme, _)| scheme.to_owned());
    let listed =
        inventory.resources.iter().filter_map(|resource| resource.text("uri")).map(|own| (own, false));
    let templates =
        inventory.templates.iter().filter_map(|template| template.text("uriTemplate")).map(|own| (own, true));
    let strength = |(own, is_template): (String, bool)| match own.split('{').next().unwrap_or_default() {
        _ if own == uri => Some(usize::MAX),
        start if is_template && uri.starts_with(start) => Some(1 + start.len()),
        _ => (scheme(&own) == scheme(uri)).then_some(0),
    };
    listed.chain(templates).filter_map(strength).max()
}
