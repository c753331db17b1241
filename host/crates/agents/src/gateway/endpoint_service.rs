//! The `rmcp` service and the sessions of one agent at one endpoint.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{HeaderValue, Request, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::Full;
use modhost_common::error::Code;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::{
    HostParts,
    endpoint::{AgentEndpoint, Scope},
    framing,
    handler::Handler,
    session_id::{SessionFacts, SessionIds},
    sessions::Sessions,
    verbatim::Exchange,
};
use crate::{catalog::Agent, wire::SESSION_HEADER};

pub(super) struct EndpointService {
    service: StreamableHttpService<Handler, Sessions>,
    pub endpoint: Arc<AgentEndpoint>,
    pub sessions: Arc<Sessions>,
    ids: Arc<SessionIds>,
    /// Held while a session is restored, so that concurrent requests restore it only once.
    restoring: tokio::sync::Mutex<()>,
}

pub(super) fn session_id_in(parts: &Parts) -> Option<&str> {
    parts.headers.get(SESSION_HEADER)?.to_str().ok()
}

impl EndpointService {
    pub fn new(host: &HostParts, agent: &Agent, scope: Scope) -> Self {
        let sessions = Arc::new(Sessions::new(host.engine.closing().clone(), host.id().map(Into::into)));
        let ids = Arc::new(SessionIds::new(&agent.record.token_hash, &scope));
        let endpoint = Arc::new(AgentEndpoint::new(host.clone(), agent, scope));
        // `rmcp`'s check of the `Host` header is off, because `serve` checks it with an error that says what to do.
        let mut config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_json_response(true)
            .with_sse_retry(None)
            .with_max_request_body_bytes(usize::MAX)
            .with_cancellation_token(agent.token_ended.child_token());
        config.session_store = Some(Arc::clone(&ids) as _);
        let for_handlers = Arc::clone(&endpoint);
        let service = StreamableHttpService::new(
            move || Ok(Handler::new(Arc::clone(&for_handlers))),
            Arc::clone(&sessions),
            config,
        );
        Self { service, endpoint, sessions, ids, restoring: Default::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.service.config.cancellation_token.is_cancelled()
    }

    pub fn session_facts(&self, id: &str) -> Option<Arc<SessionFacts>> {
        let read = || self.ids.read(id).map(Arc::new);
        let Some(client) = self.sessions.client(id) else { return read() };
        client
            .facts
            .get()
            .cloned()
            .or_else(|| read().inspect(|facts| _ = client.facts.set(Arc::clone(facts))))
    }

    pub async fn ask_rmcp(
        self: Arc<Self>,
        mut parts: Parts,
        message: Bytes,
        exchange: Arc<Exchange>,
    ) -> Response {
        framing::normalize(&mut parts.headers);
        parts.extensions.insert(Arc::clone(&exchange));
        let lock = match session_id_in(&parts).filter(|id| !self.sessions.is_open(id)) {
            Some(_) => Some(self.restoring.lock().await),
            None => None,
        };
        let mut response =
            self.service.handle(Request::from_parts(parts, Full::new(message))).await.map(Body::new);
        drop(lock);
        if let Some(key) = response.headers_mut().get_mut(SESSION_HEADER) {
            match HeaderValue::try_from(self.ids.issue(key.to_str().unwrap_or_default(), &exchange.params)) {
                Ok(id) => *key = id,
                Err(why) => return Code::Internal.because(why.to_string()).into_response(),
            }
        }
        exchange.restore_result(response).await
    }
}
