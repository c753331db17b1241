//! Starts a host on a root, and shuts it down in order.

use std::{path::Path, sync::Arc};

use modhost_common::{
    config::Config,
    error::{Code, Result},
    root::{Announcement, Claim, Role, Root, RootLock},
    trace::Tracer,
};
use modhost_sandbox::process::Spawner;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    context::HostContext,
    engine::{Engine, HostService},
    http::{Authenticator, HttpApp},
    instance::Runtime,
    operations::{install::drop_ins, releases::housekeeping},
    store_upgrade::OnOutdatedStore,
    supervisor::Supervisor,
};

/// Clones share one host. Dropping the last clone and every router begins its shutdown.
#[derive(Clone)]
pub struct RunningHost(Arc<Owner>);

/// What a host needs besides its configuration and its services.
#[derive(Default)]
pub struct StartOptions {
    /// The address that is written to the root, so that commands can find this host.
    pub announcement: Option<Announcement>,
    pub authenticator: Option<Authenticator>,
}

/// Shuts the host down when the last user lets go of it.
struct Owner(Arc<Parts>);

struct Parts {
    engine: Engine,
    supervisor: Arc<Supervisor>,
    authenticator: Option<Authenticator>,
    lock: Mutex<Option<RootLock>>,
    shut_down: OnceCell<()>,
}

impl RunningHost {
    /// It does not wait for the mods: calls are held until they are ready.
    pub async fn start(
        (root, lock): (Root, RootLock),
        config: Config,
        StartOptions { announcement, authenticator }: StartOptions,
        assemble: impl FnOnce(&HostContext) -> Vec<Arc<dyn HostService>>,
    ) -> Result<Self> {
        let url = announcement.as_ref().map(|announcement| announcement.url.as_str());
        let public_url =
            config.public_url.as_deref().or(url).unwrap_or_default().trim_end_matches('/').to_owned();
        let spawner = Spawner::start(&root, config.keeper.clone()).await?;
        if let Some(token) = &config.operator_token {
            root.set_operator_token(token)?;
        }
        let engine = Engine::open(root, config, OnOutdatedStore::MigrateIfKeyFits, assemble).await?;
        let mut runtime =
            Runtime::new(spawner, engine.root().clone(), engine.context().config.clone(), public_url)?;
        runtime.tracer = engine.config().serving.traces.clone().map(Tracer::start).transpose()?;
        engine.store().record_key_home().await?;
        engine.store().unlock().await?;
        for service in engine.services().iter() {
            service.prepare(&engine).await?;
        }
        drop_ins::prepare_start(&engine).await?;

        let services = Arc::new(engine.services().clone());
        let supervisor = Supervisor::start(engine.context().clone(), runtime, services, url).await?;
        let engine = engine.with_supervisor(Arc::clone(&supervisor));
        engine
            .services()
            .iter()
            .for_each(|service| Arc::clone(service).start(&engine, &supervisor.dispatcher));
        housekeeping::spawn_cleanup(&engine);
        let announced = announcement.map_or(Ok(()), |announcement| lock.announce(&announcement));
        let parts =
            Parts { engine, supervisor, authenticator, lock: Some(lock).into(), shut_down: OnceCell::new() };
        let host = Self(Arc::new(Owner(Arc::new(parts))));
        announced.map(|()| host)
    }

    pub fn engine(&self) -> &Engine {
        &self.parts().engine
    }

    /// All that the host serves. It keeps the host alive.
    pub fn http_app(&self) -> HttpApp {
        HttpApp::new(self.engine().clone(), self.parts().authenticator.clone(), self.0.clone())
    }

    /// Withdraws the announcement, so that commands wait for the root's lock and no longer call this host.
    pub fn withdraw(&self) {
        self.parts().withdraw();
    }

    /// Lets calls in flight finish, deactivates every mod, and returns when no process is left and the root is free.
    pub async fn shut_down(&self) {
        self.parts().shut_down().await;
    }

    fn parts(&self) -> &Parts {
        &self.0.0
    }
}

impl Parts {
    fn withdraw(&self) {
        if let Some(lock) = self.lock.lock().as_ref() {
            lock.withdraw();
        }
    }

    async fn shut_down(&self) {
        let steps = async || {
            self.withdraw();
            self.supervisor.shut_down().await;
            if let Some(tracer) = &self.supervisor.runtime.tracer {
                tracer.flush().await;
            }
            self.engine.close().await;
            self.lock.lock().take();
        };
        self.shut_down.get_or_init(steps).await;
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // Without a runtime, the mods' sockets close with its tasks, and that ends the mods.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let parts = Arc::clone(&self.0);
            runtime.spawn(async move { parts.shut_down().await });
        }
    }
}

/// Takes the root for a host.
pub async fn claim(path: &Path) -> Result<(Root, RootLock)> {
    let root = Root::open(path)?;
    match root.claim(Role::Host).await? {
        Claim::Taken(lock) => Ok((root, lock)),
        Claim::HeldByHost { pid } => Err(Code::Conflict
            .because(format!("a host is already running on {} (pid {pid})", root.path().display()))
            .fix("stop it, or give this one a root of its own")),
    }
}
