//! The library's host, and its builder.

use std::{fmt, path::Path, sync::Arc, time::Instant};

use axum::{Router, http::request};
use bytes::Bytes;
use modhost_common::{
    config::Config,
    error::{Code, Error, IoContext, Result},
    root::Announcement,
    util::random,
};
use modhost_engine::{
    audit,
    audit::About,
    context::HostContext,
    dispatch::Request,
    engine::Engine,
    host::{RunningHost, StartOptions, claim},
    http::{Authenticator, User},
    operations::{
        install::{InstallRequest, from_source, verbs::INSTALL},
        lifecycle,
        lifecycle::verbs::{DISABLE, ENABLE},
        status::Status,
    },
};
use modhost_protocol::{Caller, CallerKind, RawJson, messages::ToolReply};
use modhost_services::{
    events::{Event, Events, verbs::EMIT},
    scheduler::{Prompt, Prompts, Scheduler, verbs::ACKNOWLEDGE},
};
use serde::{Serialize, de::DeserializeOwned};

use super::service::{ApplicationService, Service, check_names};
#[cfg(feature = "models")]
use crate::model::ModelAdapter;

/// A running host: it supervises the mods in its root, and serves them through [`Host::router`].
///
/// Clones share one host. End it with [`Host::shutdown`]; dropping the last clone and every router begins the same
/// shutdown without waiting for it.
#[derive(Clone)]
pub struct Host {
    running: RunningHost,
    scheduler: Arc<Scheduler>,
}

/// Sets up a [`Host`]. [`Host::builder`] makes one.
#[must_use]
pub struct HostBuilder {
    config: Config,
    announcement: Option<Announcement>,
    services: Vec<Service>,
    #[cfg(feature = "models")]
    adapters: Vec<(String, Arc<dyn ModelAdapter>)>,
    authenticator: Option<Authenticator>,
}

/// What a tool answered.
#[derive(Clone, Debug)]
pub struct ToolResult(Bytes);

impl HostBuilder {
    /// The URL at which the application serves [`Host::router`], with any prefix that it nests it under.
    ///
    /// It is written to `host.json`, so that the `modhost` command can operate this host, and mods are told it.
    pub fn served_at(self, url: impl Into<String>) -> Self {
        Self { announcement: Some(Announcement::new(&url.into())), ..self }
    }

    /// Lets the application's own users call mods' routes that have `access: "user"`.
    ///
    /// It is given the head of each request for a mod's route that holds no token of the host's, with whatever
    /// extensions the application's middleware has added. `None` leaves the request anonymous.
    pub fn authenticator<F>(self, authenticate: impl Fn(request::Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<User>> + Send + 'static,
    {
        Self { authenticator: Some(Arc::new(move |request| Box::pin(authenticate(request)))), ..self }
    }

    /// Offers mods a service of the application's. A name that is not valid, or is taken, fails the start.
    pub fn service(mut self, service: Service) -> Self {
        self.services.push(service);
        self
    }

    /// Adds a way to reach models, which the operator's connections can name. It replaces one of the same name.
    #[cfg(feature = "models")]
    pub fn model_adapter(mut self, name: impl Into<String>, adapter: impl ModelAdapter) -> Self {
        self.adapters.push((name.into(), Arc::new(adapter)));
        self
    }

    /// Opens the root and starts its enabled mods. It does not wait for them: calls are held until they are ready.
    ///
    /// It fails if another host has the root, if stored secrets cannot be opened, or if the program has neither
    /// called [`init`](crate::init) nor set [`Config::keeper`].
    pub async fn start(self) -> Result<Host, Error> {
        check_names(&self.services)?;
        let claimed = claim(&self.config.root).await?;
        let options = StartOptions { announcement: self.announcement, authenticator: self.authenticator };
        let assemble = |context: &HostContext| {
            let mut all = crate::assembly::services(context);
            #[cfg(feature = "models")]
            for service in all
                .iter_mut()
                .filter(|service| service.name() == Some(modhost_protocol::services::wire::MODELS))
            {
                *service =
                    Arc::new(modhost_services::models::Models::with_adapters(context, self.adapters.clone()));
            }
            all.extend(self.services.into_iter().map(|service| Arc::new(ApplicationService(service)) as _));
            all
        };
        let running = RunningHost::start(claimed, self.config, options, assemble).await?;
        let scheduler = running.engine().service()?;
        Ok(Host { running, scheduler })
    }
}

impl Host {
    /// Begins setting up a host.
    pub fn builder(config: Config) -> HostBuilder {
        HostBuilder {
            config,
            announcement: None,
            services: Vec::new(),
            #[cfg(feature = "models")]
            adapters: Vec::new(),
            authenticator: None,
        }
    }

    /// Mods' routes, MCP, the operator API, the console and the probes, to serve as they are or to nest in another router.
    pub fn router(&self) -> Router {
        self.running.http_app().router()
    }

    /// The bearer token that may call every route, and the whole operator API.
    pub fn operator_token(&self) -> &str {
        self.running.engine().operator_token()
    }

    /// Installs the mod in a folder or an archive, or upgrades the one with its id, and returns that id.
    ///
    /// A new mod is disabled. An upgrade that fails, or that asks for more permissions, changes nothing.
    pub async fn install(&self, source: impl AsRef<Path>) -> Result<String, Error> {
        let source = std::path::absolute(&source).cannot("resolve", source.as_ref())?;
        let about = About { subject: Some(source.display().to_string()), ..About::default() };
        let request = InstallRequest { source: source.to_string_lossy().into(), ..InstallRequest::default() };
        self.change(INSTALL.action(), about, async |engine| Ok(from_source(&engine, request).await?.status))
            .await
    }

    /// Enables a mod, and returns once it has activated.
    pub async fn enable(&self, id: &str) -> Result<(), Error> {
        let about = About { mod_id: Some(id.into()), ..About::default() };
        let id = id.to_owned();
        self.change(ENABLE.action(), about, async move |engine| lifecycle::enable(&engine, &id).await)
            .await
            .map(drop)
    }

    /// Disables a mod, and returns once its processes are gone.
    pub async fn disable(&self, id: &str) -> Result<(), Error> {
        let about = About { mod_id: Some(id.into()), ..About::default() };
        let id = id.to_owned();
        self.change(DISABLE.action(), about, async move |engine| lifecycle::disable(&engine, &id).await)
            .await
            .map(drop)
    }

    /// Calls a tool as the operator. Dropping the future cancels the call.
    pub async fn call_tool(
        &self,
        id: &str,
        tool: &str,
        arguments: impl Serialize,
    ) -> Result<ToolResult, Error> {
        let arguments =
            RawJson::from_value(&arguments).map_err(|why| Error::invalid_json("the arguments", &why))?;
        let request = Request::new(Caller::new(CallerKind::Operator), None);
        let entry = self.running.engine().audit().begin_call(&request, id, tool);
        let call = async {
            let mut call_permit = self.running.engine().admit(id).await?;
            call_permit.grow(arguments.as_str().len())?;
            call_permit.call_tool(&request, tool, arguments).await
        };
        entry.end_call(call.await).map(ToolResult)
    }

    /// Emits an event, and returns its id once it is stored for every enabled mod that subscribes to it.
    pub async fn emit(&self, name: &str, payload: impl Serialize) -> Result<String, Error> {
        let id = random::hex::<12>();
        self.emit_with_id(&id, name, payload).await.map(|()| id)
    }

    /// [`Host::emit`] with an id of the application's. For a week, emitting that id again does nothing.
    pub async fn emit_with_id(&self, id: &str, name: &str, payload: impl Serialize) -> Result<(), Error> {
        let payload =
            RawJson::from_value(&payload).map_err(|why| Error::invalid_json("the payload", &why))?;
        let engine = self.running.engine();
        let event = Event { name: name.into(), payload, id: Some(id.into()) };
        self.record_traffic(EMIT.action(), name, engine.service::<Events>()?.emit(engine, event)).await
    }

    /// The work that mods have scheduled for agents. Each reader gets all of it, so keep one.
    pub fn prompts(&self) -> Prompts {
        Prompts::new(Arc::clone(&self.scheduler))
    }

    /// Ends a prompt's run with a result, or fails its attempt with a reason.
    pub async fn acknowledge(
        &self,
        prompt: &Prompt,
        outcome: Result<serde_json::Value, String>,
    ) -> Result<(), Error> {
        let acknowledging = self.scheduler.acknowledge(&prompt.id, Some(prompt.attempt), outcome);
        self.record_traffic(ACKNOWLEDGE.action(), &prompt.id, acknowledging).await
    }

    /// Lets calls in flight finish, deactivates every mod, and returns when no process is left and the root is free.
    pub async fn shutdown(&self) {
        self.running.shut_down().await;
    }

    async fn record_traffic<T>(
        &self,
        action: &str,
        subject: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        let began = Instant::now();
        let outcome = work.await.map(drop);
        let about = About { subject: Some(subject.into()), ..About::default() };
        let code = outcome.as_ref().map_or_else(Error::code, |()| audit::OK);
        self.running.engine().audit().record_traffic(action, about, code, began.elapsed());
        outcome
    }

    /// Runs a verb to its end, even if the caller stops waiting, and records it. Returns the mod's id.
    async fn change<F>(
        &self,
        action: &'static str,
        about: About,
        verb: impl FnOnce(Engine) -> F,
    ) -> Result<String>
    where
        F: Future<Output = Result<Status>> + Send + 'static,
    {
        let audit_trail = Arc::clone(self.running.engine().audit());
        let began = Instant::now();
        let changing = verb(self.running.engine().clone());
        let recorded = tokio::spawn(async move {
            let id = changing.await.map(|status| status.id);
            let about = About { mod_id: id.as_ref().ok().cloned().or(about.mod_id), ..about };
            audit_trail
                .record_change(
                    action,
                    about,
                    id.as_ref().map_or_else(Error::code, |_| audit::OK),
                    began.elapsed(),
                )
                .await;
            id
        });
        recorded.await?
    }
}

impl ToolResult {
    /// Reads the tool's value: its `json`, or the `structuredContent` of an MCP result.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let value = self.reply().and_then(|reply| reply.json.or(reply.structured_content));
        let parsed = value.ok_or_else(|| "it has only `content`".to_owned()).and_then(|value| value.parse());
        parsed
            .map_err(|why| Code::ModError.because(format!("the tool's result does not fit its type: {why}")))
    }

    /// Whether it is an MCP result with `isError`.
    pub fn is_error(&self) -> bool {
        self.reply().is_some_and(|reply| reply.is_error == Some(true))
    }

    /// The whole result as JSON text, as the mod sent it.
    pub fn as_json(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }

    fn reply(&self) -> Option<ToolReply> {
        serde_json::from_slice(&self.0).ok()
    }
}

impl fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuilder")
            .field("config", &self.config)
            .field("url", &self.announcement.as_ref().map(|announcement| &announcement.url))
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("root", &self.running.engine().root().path()).finish_non_exhaustive()
    }
}
