//! One request, with what is known of its client. The methods that serve it are in the modules for each kind.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use modhost_common::json::Fields;
use rmcp::{Peer, RoleServer, model::RequestId};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    endpoint::AgentEndpoint,
    session::{DirectCall, SessionClient},
    verbatim::Exchange,
};
use crate::{catalog::Agent, wire::meta};

pub(super) struct ClientRequest<'a> {
    pub endpoint: &'a Arc<AgentEndpoint>,
    pub exchange: &'a Exchange,
    pub origin: Origin<'a>,
    pub agent: &'a Arc<Agent>,
    pub params: &'a Fields,
    pub meta: Fields,
    pub session: Option<&'a str>,
    pub capabilities: Value,
    pub log_level: Option<String>,
    pub roots_changes: u64,
}

/// The way back to the client while its request is served.
pub(super) struct Origin<'a> {
    pub id: &'a RequestId,
    pub peer: &'a Peer<RoleServer>,
    pub cancelled: &'a CancellationToken,
    pub direct: Option<&'a DirectCall>,
    pub is_stateless: bool,
}

#[derive(PartialEq)]
pub(super) enum Caching {
    Possible,
    Never,
}

impl<'a> ClientRequest<'a> {
    pub fn new(
        endpoint: &'a Arc<AgentEndpoint>,
        exchange: &'a Exchange,
        client: Option<&SessionClient>,
        origin: Origin<'a>,
    ) -> Self {
        let meta = exchange.params.object("_meta");
        let session = exchange.session.as_ref().zip(client).filter(|_| !origin.is_stateless);
        let (capabilities, log_level) = match session {
            Some((facts, client)) => {
                (facts.capabilities.clone(), Some(client.log_level.lock().clone().unwrap_or("info".into())))
            }
            None => (meta.get(meta::CAPABILITIES).unwrap_or(json!({})), meta.text(meta::LOG_LEVEL)),
        };
        Self {
            endpoint,
            exchange,
            origin,
            agent: &exchange.agent,
            params: &exchange.params,
            meta,
            session: session.map(|(facts, _)| facts.key.as_str()),
            capabilities,
            log_level,
            roots_changes: client.map_or(0, |client| client.roots_changes.load(Relaxed)),
        }
    }

    pub fn fit_to_revision(&self, mut result: Fields, caching: Caching) -> Fields {
        if !self.origin.is_stateless {
            for field in ["resultType", "ttlMs", "cacheScope"] {
                result.remove(field);
            }
            if result.raw("structuredContent").is_some_and(|content| !content.get().starts_with('{')) {
                result.remove("structuredContent");
            }
        } else if !result.requires_input() {
            result.set("resultType", "complete");
            if caching == Caching::Possible {
                // Caching is off, because each agent sees different results and a grant can be revoked at any time.
                result = result.with("ttlMs", &0).with("cacheScope", "private");
            }
        }
        result
    }
}
