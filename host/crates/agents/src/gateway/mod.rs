//! The host's MCP endpoints. `rmcp` speaks the protocol, except for the tool calls that `direct` serves.
//! The catalog decides what an agent may reach.

mod admission;
mod clearance;
mod client_request;
mod conversation;
mod direct;
mod endpoint;
mod endpoint_service;
mod fleet;
mod framing;
mod handler;
mod instructions;
mod menu;
mod message;
mod own_tools;
mod parked;
mod prompts;
mod resources;
mod session;
mod session_id;
mod sessions;
mod skills;
mod streams;
mod tools;
mod uris;
mod verbatim;
mod watch;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{Method, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Result},
    trace,
};
use modhost_engine::{
    dispatch::{CallerKey, Dispatcher, Resource},
    engine::{Engine, HostService},
    instance::ChangeBus,
};
use modhost_protocol::{CallerKind, text::excerpt, trace::TraceParent};
use parking_lot::RwLock;
use serde_json::json;

use self::{
    admission::{Admitted, METADATA_PATH, serve_metadata},
    endpoint::Scope,
    endpoint_service::{EndpointService, session_id_in},
    message::Message,
    verbatim::Exchange,
    watch::Watch,
};
use crate::{
    catalog::{Agent, Catalog},
    client::ResourceSubscriptions,
    servers::McpServers,
    wire::{STATELESS_REVISION, meta, method},
};

struct Gateway {
    host: HostParts,
    /// By token hash and scope, so that a session or request id is valid only for one agent at one endpoint.
    endpoint_services: RwLock<HashMap<(String, Scope), Arc<EndpointService>>>,
}

/// The service that serves `/mcp`.
pub struct McpGateway;

/// What the gateway uses of a running host.
#[derive(Clone)]
struct HostParts {
    engine: Engine,
    dispatcher: Arc<Dispatcher>,
    change_bus: Arc<ChangeBus>,
    catalog: Arc<Catalog>,
    subscriptions: Arc<ResourceSubscriptions>,
}

impl HostService for McpGateway {
    fn router(&self, engine: &Engine) -> Router {
        // With no host running there is nothing to serve.
        let Ok(host) = HostParts::of(engine) else { return Router::new() };
        let gateway = Arc::new(Gateway { host, endpoint_services: RwLock::default() });
        let paths = ["/mcp", "/mcp/", "/mcp/menu", "/mcp/menu/", "/mcp/mods/{mod_id}", "/mcp/mods/{mod_id}/"];
        let metadata = get(serve_metadata).layer(from_fn_with_state(Arc::clone(&gateway), for_browsers));
        let add = |router: Router<_>, path| {
            router
                .route(path, any(serve_client))
                .route(&format!("{}{path}", fleet::PREFIX), any(serve_passed_on))
                .route(&format!("{METADATA_PATH}{path}"), metadata.clone())
        };
        paths.into_iter().fold(Router::new().route(METADATA_PATH, metadata.clone()), add).with_state(gateway)
    }
}

impl HostParts {
    fn of(engine: &Engine) -> Result<Self> {
        Ok(Self {
            engine: engine.clone(),
            dispatcher: Arc::clone(engine.dispatcher()?),
            change_bus: Arc::clone(engine.change_bus()?),
            catalog: engine.service()?,
            subscriptions: Arc::clone(engine.service::<McpServers>()?.subscriptions()),
        })
    }

    /// This host's id, in a fleet.
    fn id(&self) -> Option<&str> {
        self.engine.store().coordination().host_id()
    }
}

/// Serves a request that another host of the fleet has passed on.
async fn serve_passed_on(State(gateway): State<Arc<Gateway>>, mut request: Request) -> Result<Response> {
    gateway.host.engine.admit_host(request.headers())?;
    request.extensions_mut().insert(fleet::PassedOn);
    serve(State(gateway), request).await
}

async fn serve_client(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response> {
    let takes_only_json = framing::takes_only_json(request.headers()) && request.method() == Method::POST;
    let respond = |request| serve(State(Arc::clone(&gateway)), request).map(IntoResponse::into_response);
    let response = gateway.for_local_pages(request, respond).await?;
    Ok(if takes_only_json { framing::as_json(response) } else { response })
}

async fn for_browsers(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Result<Response> {
    gateway.for_local_pages(request, |request| next.run(request)).await
}

async fn serve(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let path = parts.uri.path().trim_start_matches(fleet::PREFIX);
    let Admitted { agent, until } = match gateway.admit(&parts.headers, path).await {
        Ok(admitted) => admitted,
        Err(refusal) => return Ok(gateway.challenge(refusal, &parts.headers, path)),
    };
    let endpoint_service = gateway.endpoint_service(&agent, path)?;
    let caller = CallerKey::Named(CallerKind::Agent, agent.record.id.as_str().into());
    let mut charge = gateway.host.dispatcher.mcp_account.charge(caller);
    let read = Message::read(body, &mut charge, &gateway.host.engine.limits()).await?;
    let direct_id = direct::id_of_call(&parts.headers, &read).filter(|_| parts.method == Method::POST);
    let Message { body, fields: message, mut params, arguments, for_rmcp } = read;
    if gateway.host.id().is_some()
        && let Some(response) = Box::pin(gateway.pass_on(&parts, &message, &body)).await?
    {
        return Ok(response);
    }
    let name = message.text("method").unwrap_or_default();
    drop(body);
    let is_open_ended = parts.method == Method::GET || name == method::LISTEN;
    if is_open_ended {
        charge.add(Resource::Streams, 1)?;
    }
    if name == method::INITIALIZE && params.object("_meta").get(meta::REVISION) == Some(STATELESS_REVISION) {
        let error = json!({"code": -32601, "message": "this revision has no `initialize`"});
        return Ok((
            StatusCode::NOT_FOUND,
            Json(json!({"jsonrpc": "2.0", "id": message.raw("id"), "error": error})),
        )
            .into_response());
    }
    if gateway.host.engine.context().config.peek().serving.traces.is_some()
        && name != method::INITIALIZE
        && !params.object("_meta").has(TraceParent::NAME)
        && let Some(parent) = trace::parent_in(&parts.headers)
    {
        params.set("_meta", &params.object("_meta").with(TraceParent::NAME, &parent));
    }
    // Start watching before the request is acknowledged, so that no change is missed.
    let watch = match name.as_str() {
        method::LISTEN => Some(
            Box::pin(Watch::for_filter(&endpoint_service.endpoint, &agent, &params.object("notifications")))
                .await,
        ),
        _ => None,
    };
    let session_id = session_id_in(&parts);
    let exchange = Arc::new(Exchange::new(
        agent,
        params,
        arguments,
        session_id.and_then(|id| endpoint_service.session_facts(id)),
        watch,
        charge,
    ));
    exchange.may_write.store(name == method::CALL_TOOL, Relaxed);
    if let Some((session_id, id)) = session_id.zip(direct_id)
        && let Some((call, messages)) = endpoint_service.sessions.begin_direct(session_id, id, &exchange)
    {
        drop((message, for_rmcp));
        return Ok(direct::serve(Arc::clone(&endpoint_service.endpoint), exchange, call, messages).await);
    }
    if session_id.is_none() && !is_open_ended && name != method::INITIALIZE {
        return Ok(framing::keep_alive(Box::pin(endpoint_service.ask_rmcp(parts, for_rmcp, exchange))).await);
    }
    // In a session `rmcp` opens the stream at once, and keeps it alive itself.
    let response = Box::pin(endpoint_service.ask_rmcp(parts, for_rmcp, exchange)).await;
    // A stream of changes ends with its token, and the client opens another with the next.
    let Some(until) = until.filter(|_| is_open_ended) else { return Ok(response) };
    let expired = tokio::time::sleep(until.duration_since(Timestamp::now()).try_into().unwrap_or_default());
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(expired))))
}

impl Gateway {
    /// Refuses a page from elsewhere, and lets a local one, such as the MCP Inspector, read the response.
    async fn for_local_pages<F: Future<Output = Response>>(
        &self,
        request: Request,
        respond: impl FnOnce(Request) -> F,
    ) -> Result<Response> {
        self.host.engine.origin_policy().check_local_page(request.headers())?;
        let origin = request.headers().get(header::ORIGIN).cloned();
        let is_preflight = request.method() == Method::OPTIONS;
        let response =
            if is_preflight { framing::preflight(request.headers()) } else { respond(request).await };
        Ok(framing::allow_origin(response, origin))
    }

    fn endpoint_service(&self, agent: &Agent, path: &str) -> Result<Arc<EndpointService>> {
        let scope = match path.trim_end_matches('/').strip_prefix("/mcp").unwrap_or_default() {
            "" => Scope::Granted,
            "/menu" => Scope::Menu,
            rest => {
                let name = rest.trim_start_matches("/mods/");
                let id = name.parse().ok().filter(|id| self.host.dispatcher.knows(id));
                let unknown = || {
                    Code::ModNotFound
                        .because(format!("no mod is named `{}`", excerpt(name)))
                        .fix("`modhost list` shows the mods")
                };
                Scope::Mod(id.ok_or_else(unknown)?)
            }
        };
        let key = (agent.record.token_hash.clone(), scope);
        if let Some(endpoint_service) = self.endpoint_services.read().get(&key) {
            return Ok(Arc::clone(endpoint_service));
        }
        let mut endpoint_services = self.endpoint_services.write();
        endpoint_services.retain(|_, endpoint_service| !endpoint_service.has_ended());
        Ok(Arc::clone(endpoint_services.entry(key).or_insert_with_key(|(_, scope)| {
            Arc::new(EndpointService::new(&self.host, agent, scope.clone()))
        })))
    }
}
