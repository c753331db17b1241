//! The library's host: its routers, its events and its users.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::Router;
use modhost_common::{
    config::Config,
    error::{Error, Result},
    util::random,
};
use modhost_engine::{
    audit,
    audit::About,
    engine::Engine,
    host::RunningHost,
    operations::{users, users::verbs::ERASE},
};
use modhost_protocol::{RawJson, User};
use modhost_services::{
    events::{Event, Events, verbs::EMIT},
    scheduler::{Prompt, Prompts, Scheduler, verbs::ACKNOWLEDGE},
};
use serde::Serialize;

use super::HostBuilder;

/// A running host: it supervises the mods in its root, and serves them through [`Host::router`].
///
/// Clones share one host. End it with [`Host::shutdown`]; dropping the last clone and every router begins the same
/// shutdown without waiting for it.
#[derive(Clone)]
pub struct Host {
    running: RunningHost,
    scheduler: Arc<Scheduler>,
}

impl Host {
    /// Begins setting up a host.
    pub fn builder(config: Config) -> HostBuilder {
        HostBuilder::new(config)
    }

    pub(super) fn new(running: RunningHost) -> Result<Self> {
        Ok(Self { scheduler: running.engine().service()?, running })
    }

    /// [`Host::mods_router`] and [`Host::operator_router`] in one, to serve as it is or to nest in another router.
    pub fn router(&self) -> Router {
        self.running.http_app().router()
    }

    /// All that a public site needs: mods' routes under `/api/mods/`, and the slots in the application's pages.
    pub fn mods_router(&self) -> Router {
        self.running.http_app().mods_router()
    }

    /// Puts the sites of mods with `permissions.site` in front of the application's whole router. A request whose
    /// `Host` names a site then goes to its mod, whatever its path.
    pub fn with_sites(&self, router: Router) -> Router {
        self.running.http_app().with_sites(router)
    }

    /// The operator API, the console, MCP, the probes and the traffic of a fleet. Mods' pages in the console
    /// also need mods' routes at the same address, which [`Host::router`] has.
    pub fn operator_router(&self) -> Router {
        self.running.http_app().operator_router()
    }

    /// The bearer token that may call every route, and the whole operator API.
    pub fn operator_token(&self) -> &str {
        self.running.engine().operator_token()
    }

    /// A bearer token with which the user calls routes that have `access: "user"`, on any host of the fleet. It lasts
    /// at most 30 days, and ends when the user is erased or the master key is replaced.
    pub async fn user_token(&self, user: &User, lifetime: Duration) -> Result<String, Error> {
        self.engine().context().users.issue_token(user.clone(), lifetime).await
    }

    /// Deletes the user's storage and secrets from every mod, ends their tokens, and emits `user.erased`. Returns the
    /// ids of the mods that had anything of theirs.
    pub async fn erase_user(&self, id: &str) -> Result<Vec<String>, Error> {
        let (about, id) = (About { subject: Some(id.into()), ..About::default() }, id.to_owned());
        self.change(ERASE.action(), about, async move |engine| users::erase(&engine, &id).await).await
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
        let engine = self.engine();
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

    pub(super) fn engine(&self) -> &Engine {
        self.running.engine()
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
        self.engine().audit().record_traffic(action, about, code, began.elapsed());
        outcome
    }

    /// Runs a verb to its end, even if the caller stops waiting, and records it.
    pub(super) async fn change<T: Send + 'static, F>(
        &self,
        action: &'static str,
        about: About,
        verb: impl FnOnce(Engine) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (audit_trail, began) = (Arc::clone(self.engine().audit()), Instant::now());
        self.engine().root().make_room_for_operator();
        let changing = verb(self.engine().clone());
        let recorded = tokio::spawn(async move {
            let outcome = changing.await;
            let code = outcome.as_ref().map_or_else(|error| error.code.name_and_status().0, |_| audit::OK);
            audit_trail.record_change(action, about, code, began.elapsed()).await;
            outcome
        });
        recorded.await?
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("root", &self.running.engine().root().path()).finish_non_exhaustive()
    }
}
