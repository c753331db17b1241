//! An open root with its services, and with its supervisor if a host runs. Verbs and services work through it.

mod instance_methods;
mod lookup;
mod mod_calls;
pub mod progress;
mod registry;
mod service;
pub mod verb;

use std::{any::Any, sync::Arc};

use arc_swap::{ArcSwap, Guard};
use bytes::Bytes;
use modhost_common::{
    config::{Config, Limits, LiveConfig},
    error::{Code, Error, Result},
    net::{OriginPolicy, web},
    release::Release,
    root::Root,
    util::KeyedMutex,
};
use modhost_protocol::{ModId, RawJson};
use modhost_sandbox::{logs::Logs, process::Spawner};
use modhost_store::{
    Store,
    coordination::SharedLock,
    mods::{Generation, ModRecord},
};
use subtle::ConstantTimeEq;
use tokio::sync::{OnceCell, OwnedMutexGuard, broadcast};
use tokio_util::sync::CancellationToken;

use self::registry::ServiceRegistry;
pub use self::service::{
    HostService, MethodCall, Parent, Provider, Reply, ServiceContext, TokenHolder, Warning, reply,
};
use crate::{
    audit::Audit,
    backup::target,
    context::{Background, HostContext},
    data,
    dispatch::{CallPermit, Dispatcher, OtherHost, Request},
    identity::IdentityProvider,
    instance::{ChangeBus, Dependencies, Runtime},
    operations::install::Cancellable,
    operators::{Operator, Operators},
    points::{Point, Points, Run},
    storage::Storage,
    store_upgrade,
    store_upgrade::OnOutdatedStore,
    supervisor::{
        Supervisor,
        fleet::{Membership, settle_elsewhere},
    },
};

/// Makes the services of a build.
pub type Assemble = fn(&HostContext) -> Vec<Arc<dyn HostService>>;

#[derive(Clone)]
pub struct Engine(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    context: HostContext,
    services: ServiceRegistry,
    operator_token: String,
    origin_policy: Arc<ArcSwap<OriginPolicy>>,
    /// Absent when a command works on the root with no host running.
    supervisor: Option<Arc<Supervisor>>,
    /// One lock for each mod. The empty name is the lock of `reload`.
    locks: Arc<KeyedMutex>,
    installs: Arc<Cancellable>,
    /// For a command that must start a process with no host running.
    own_runtime: Arc<OnceCell<Arc<Runtime>>>,
}

impl Engine {
    /// The caller must hold the root's lock.
    pub async fn open(
        root: Root,
        config: Config,
        on_outdated: OnOutdatedStore,
        assemble: impl FnOnce(&HostContext) -> Vec<Arc<dyn HostService>>,
    ) -> Result<Self> {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let root = root.with_tls_key(config.serving.tls.as_ref().map(|files| &*files.key));
        let operator_token = root.operator_token()?;
        target::refuse_unfinished(&root)?;
        let store = Store::open(&root, &config).await?;
        let store = store_upgrade::make_current(store, &root, &config, on_outdated).await?;
        if !store.is_fleet() {
            store.drop_all_candidates().await?;
        }
        store_upgrade::bind_earlier_secrets(&store, &root).await?;
        let limits = config.limits;
        let config = LiveConfig::new(config);
        let storage = Arc::new(Storage::new(store.clone(), config.clone()));
        let mut context = HostContext {
            logs: Arc::new(Logs::new(root.clone(), limits.log_line_bytes, limits.log_bytes)),
            audit: Arc::new(Audit::start(store.clone(), limits.audit_entries)),
            users: Arc::clone(&storage.users),
            agents: Arc::default(),
            operators: Operators::new(&store),
            storage,
            points: Points::new(&store),
            root,
            config,
            store,
            background: Background::default(),
            adapter: None,
            folder_locks: Arc::default(),
        };
        let services = ServiceRegistry::new(assemble(&context));
        context.adapter = services.iter().find_map(|service| service.adapter());
        context.store.reload_caches().await?;
        if context.config.get().oidc.is_some()
            && services.iter().all(|service| service.identity_provider().is_none())
        {
            return Err(Error::left_out("`[oidc]`", "oidc"));
        }
        let parts = Parts {
            context,
            services,
            operator_token,
            origin_policy: Arc::default(),
            supervisor: None,
            locks: Arc::default(),
            installs: Arc::default(),
            own_runtime: Arc::default(),
        };
        Ok(Self(Arc::new(parts)))
    }

    pub(crate) fn with_supervisor(&self, supervisor: Arc<Supervisor>) -> Self {
        let engine = Self(Arc::new(Parts { supervisor: Some(supervisor), ..Parts::clone(&self.0) }));
        engine.derive_origin_policy();
        engine
    }

    pub(crate) fn reconfigure(&self, config: Config) {
        self.0.context.config.set(config);
        self.derive_origin_policy();
    }

    fn derive_origin_policy(&self) {
        let config = self.config();
        self.0.origin_policy.store(Arc::new(OriginPolicy {
            url: self.public_url().unwrap_or_default().into(),
            listens_beyond_loopback: !config.listen.ip().to_canonical().is_loopback(),
            allowed_hosts: config.serving.allowed_hosts.as_slice().into(),
            public_routes_url: config.serving.public_routes_url.clone(),
            site_url: config.serving.site_url.clone(),
        }));
    }

    /// The same engine, for reads that go on during an outage of the database.
    pub fn or_last_known(&self) -> Self {
        Self(Arc::new(Parts { context: self.0.context.or_last_known(), ..Parts::clone(&self.0) }))
    }

    pub fn context(&self) -> &HostContext {
        &self.0.context
    }

    pub fn root(&self) -> &Root {
        &self.0.context.root
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.context.config.get()
    }

    pub fn limits(&self) -> Limits {
        self.0.context.config.limits()
    }

    pub fn store(&self) -> &Store {
        &self.0.context.store
    }

    pub fn logs(&self) -> &Arc<Logs> {
        &self.0.context.logs
    }

    pub fn audit(&self) -> &Arc<Audit> {
        &self.0.context.audit
    }

    pub fn origin_policy(&self) -> Guard<Arc<OriginPolicy>> {
        self.0.origin_policy.load()
    }

    /// Fires when the host begins to shut down.
    pub fn closing(&self) -> &CancellationToken {
        &self.0.context.background.closing
    }

    pub(crate) fn services(&self) -> &ServiceRegistry {
        &self.0.services
    }

    /// Whether the host was started with a service of this name.
    pub fn has_own_service(&self, name: &str) -> bool {
        self.0.services.iter().any(|service| service.name() == Some(name))
    }

    /// The service of this type.
    pub fn service<S: HostService>(&self) -> Result<Arc<S>> {
        let found = self
            .0
            .services
            .iter()
            .find_map(|service| (Arc::clone(service) as Arc<dyn Any + Send + Sync>).downcast().ok());
        found
            .ok_or_else(|| Code::Internal.because(format!("this build lacks {}", std::any::type_name::<S>())))
    }

    pub fn operator_token(&self) -> &str {
        &self.0.operator_token
    }

    /// Whose token it is, if it is `operator.token` or a named operator's.
    pub fn operator_with(&self, token: &str) -> Option<Operator> {
        if token.as_bytes().ct_eq(self.0.operator_token.as_bytes()).into() {
            return Some(Operator::ROOT);
        }
        self.0.context.operators.with_token(token)
    }

    /// `None` unless `[oidc]` is configured.
    pub fn identity_provider(&self) -> Option<Arc<dyn IdentityProvider>> {
        self.0.services.iter().find_map(|service| service.identity_provider())
    }

    /// `None` unless this process is a host.
    pub(crate) fn running(&self) -> Option<&Arc<Supervisor>> {
        self.0.supervisor.as_ref()
    }

    /// Fails unless this process is a host.
    pub fn dispatcher(&self) -> Result<&Arc<Dispatcher>> {
        Ok(&self.supervisor()?.dispatcher)
    }

    /// Fails unless this process is a host.
    pub fn change_bus(&self) -> Result<&Arc<ChangeBus>> {
        Ok(&self.supervisor()?.runtime.change_bus)
    }

    /// Subscribes to changes of mods' states. Fails unless this process is a host.
    pub fn events(&self) -> Result<broadcast::Receiver<crate::supervisor::Event>> {
        Ok(self.supervisor()?.events())
    }

    /// Where callers reach the host, without a final slash, or empty if that is not known. Fails unless this process is
    /// a host.
    pub fn public_url(&self) -> Result<&str> {
        Ok(&self.supervisor()?.runtime.public_url)
    }

    /// The other hosts of a fleet that are not lost.
    pub fn other_hosts(&self) -> Vec<Arc<OtherHost>> {
        self.membership().map(Membership::others).unwrap_or_default()
    }

    /// Whether a host acts on changes: this one, or another of its fleet.
    pub async fn has_host(&self) -> Result<bool> {
        Ok(self.store().coordination().running_host().await?.is_some())
    }

    /// Takes a mod's lock, across all hosts. Verbs that change which release runs hold it. `disable` does not, so that
    /// it can interrupt them.
    pub async fn lock(&self, name: &str) -> Result<(OwnedMutexGuard<()>, SharedLock)> {
        let here = self.lock_here(name).await;
        Ok((here, self.store().coordination().lock(name).await?))
    }

    /// The same lock, on this host alone.
    pub(crate) async fn lock_here(&self, name: &str) -> OwnedMutexGuard<()> {
        self.0.locks.take(name).await
    }

    /// Waits until a change has taken effect on every host, or has failed to.
    pub async fn settle(&self, id: &ModId, generation: Generation) -> Result<()> {
        let here = match self.running() {
            Some(supervisor) => supervisor.settle(id, generation).await,
            None => Ok(()),
        };
        if here.as_ref().is_err_and(|error| error.code != Code::StartFailed) {
            return here;
        }
        // Wait for the other hosts even after a failed start, so that their state is final when the command returns.
        here.and(settle_elsewhere(self.store(), id, generation).await)
    }

    /// If no host is running, undoes the migrations that a killed host left unfinished, so that commands see correct
    /// values.
    pub async fn undo_migrations(&self) -> Result<()> {
        if self.has_host().await? {
            return Ok(());
        }
        for record in self.0.context.store.mid_migration().await? {
            data::undo(&self.0.context, &record.id).await?;
        }
        Ok(())
    }

    /// Writes what the audit trail still holds, and closes the store.
    pub async fn close(&self) {
        if let Some(runtime) = self.0.own_runtime.get() {
            runtime.spawner.stop().await;
        }
        self.0.context.audit.flush().await;
        self.0.context.store.close().await;
    }

    pub(crate) fn supervisor(&self) -> Result<&Arc<Supervisor>> {
        let no_host = || {
            Code::ModUnavailable
                .because("no host is running on this root")
                .fix("start one with `modhost serve`")
        };
        self.0.supervisor.as_ref().ok_or_else(no_host)
    }

    /// Admits an operator's call to a mod. A refusal gives more detail than other callers get.
    pub async fn admit(&self, name: &str, request: &Request) -> Result<CallPermit> {
        if let Some(mod_dispatcher) =
            self.0.supervisor.as_ref().and_then(|supervisor| supervisor.dispatcher.for_mod(name).ok())
        {
            return mod_dispatcher.admit(request);
        }
        let ModRecord { id, .. } =
            self.or_last_known().find(name).await.map_err(|error| match error.code {
                Code::InvalidPackage => Error { code: Code::ModNotFound, ..error },
                _ => error,
            })?;
        self.supervisor()?;
        Err(Code::ModNotFound
            .because(format!("`{id}` is disabled"))
            .fix(format!("run `modhost enable {id}`")))
    }

    /// Fails unless this process is a host.
    pub fn begin_run<'a>(&'a self, point: &'a Point, request: &'a Arc<Request>) -> Result<Run<'a>> {
        Ok(Run {
            point,
            request,
            extenders: &self.dispatcher()?.extenders,
            audit: self.audit(),
            logs: self.logs(),
        })
    }

    /// Calls a tool for the operator or the application, and records it in the audit trail.
    pub async fn call_tool(
        &self,
        request: &Arc<Request>,
        id: &str,
        tool: &str,
        arguments: RawJson,
    ) -> Result<Bytes> {
        let entry = self.audit().begin_call(request, id, tool);
        let call = async {
            let mut permit = self.admit(id, request).await?;
            permit.grow(arguments.as_str().len())?;
            permit.call_tool(request, tool, arguments).await
        };
        entry.end_call(call.await)
    }

    /// Like [`Self::settle`], for a change that starts a release. If its dependencies may still be reinstalled, its log
    /// is shown as progress.
    pub async fn settle_start(&self, release: &Release, generation: Generation) -> Result<()> {
        let log = self.0.context.logs.of(release.id());
        let settling = self.settle(release.id(), generation);
        if self.awaits_smoke_test(release) { progress::showing(&log, settling).await } else { settling.await }
    }

    /// The host's runtime. With no host running, this starts one that lasts until the engine is closed.
    pub async fn runtime(&self) -> Result<&Arc<Runtime>> {
        if let Some(supervisor) = &self.0.supervisor {
            return Ok(&supervisor.runtime);
        }
        let HostContext { root, config, .. } = &self.0.context;
        let start = async || {
            let spawner = Spawner::start(root, config.get().keeper.clone()).await?;
            Runtime::new(spawner, root.clone(), config.clone(), "http://host.invalid".into()).map(Arc::new)
        };
        self.0.own_runtime.get_or_try_init(start).await
    }

    pub fn awaits_smoke_test(&self, release: &Release) -> bool {
        let is_untested =
            Dependencies::of(release, &self.0.context.root).is_some_and(|installed| !installed.has_started);
        is_untested && release.manifest.mcp_server().is_some()
    }

    /// Fails unless a request is from another host of this fleet.
    pub fn admit_host(&self, headers: &http::HeaderMap) -> Result<()> {
        let shown = self.membership().zip(headers.get(web::FLEET_TOKEN));
        if shown.is_some_and(|(membership, token)| membership.accepts(token.as_bytes())) {
            return Ok(());
        }
        Err(Code::Forbidden.because("this is for the other hosts of a fleet alone"))
    }

    pub(crate) fn installs(&self) -> &Cancellable {
        &self.0.installs
    }

    pub fn membership(&self) -> Option<&Membership> {
        self.0.supervisor.as_ref()?.membership.as_ref()
    }
}
