//! Spawns an instance, and spawns it again if a failed start has a fallback.

use std::sync::Arc;

use modhost_common::util::random;
use modhost_protocol::{manifest::McpServer, peer::Peer};
use modhost_sandbox::{
    denial::{DenialLog, Subject},
    logs::{InstanceLog, ModLog},
    process::Pipes,
    program,
};
use tokio::time::Instant;

use super::{
    Instance, InstanceSpec, Runtime,
    adapter::{Adapter, Protocol, SessionStart},
    baseline,
    dependencies::Dependencies,
    environment,
    environment::Prepared,
    link::Link,
    outcome::{Cause, Crash},
    running::Running,
    tree::Tree,
};

impl Runtime {
    pub async fn spawn(
        self: &Arc<Self>,
        spec: Arc<InstanceSpec>,
        log: Arc<ModLog>,
    ) -> Result<Running, Crash> {
        let dependencies = Dependencies::of(&spec.release, &self.root).filter(|_| !spec.is_attached);
        self.spawn_on(dependencies, spec.adapter.clone(), spec, log).await
    }

    async fn spawn_on(
        self: &Arc<Self>,
        dependencies: Option<Dependencies>,
        adapter: Option<Arc<dyn Adapter>>,
        spec: Arc<InstanceSpec>,
        log: Arc<ModLog>,
    ) -> Result<Running, Crash> {
        if let Some(wanted) = &dependencies {
            let installed = self.install_dependencies(wanted, &spec.release, spec.sandbox, &log).await;
            installed.map_err(|error| Crash { reason: error.to_string(), ..Crash::default() })?;
        }
        let log = InstanceLog::new(log);
        let not_started = |reason| Crash { reason: log.of_mod.clean(reason), ..Crash::default() };
        let peer_limits = self.peer_limits();
        let instance = match adapter {
            Some(adapter) => {
                let start =
                    SessionStart { spec: &spec, log: &log, peer_limits, change_bus: &self.change_bus };
                let session = adapter.new_session(start).await.map_err(not_started)?;
                Instance::new(Arc::clone(&log), session.peer().clone(), Protocol::Adapted(session))
            }
            None => Instance::new(Arc::clone(&log), Peer::new(peer_limits), Protocol::Native),
        };
        let (tree, token, pipes) = match self.attachment.clone().filter(|_| spec.is_attached) {
            Some(attachment) => (Tree::Attached(Arc::clone(&attachment)), attachment.token.clone(), None),
            None => self.launch(&spec, dependencies.clone(), &log).await.map_err(not_started)?,
        };
        Ok(Running {
            instance,
            runtime: Arc::clone(self),
            activation_deadline: Instant::now() + spec.policy.timeouts.activate,
            dependencies,
            spec,
            tree,
            token,
            pipes,
            link: Link::default(),
        })
    }

    /// Returns the tree, its token, and the pipes of a server that is a command.
    async fn launch(
        &self,
        spec: &Arc<InstanceSpec>,
        dependencies: Option<Dependencies>,
        log: &Arc<InstanceLog>,
    ) -> Result<(Tree, String, Option<Pipes>), String> {
        if matches!(spec.server, Some(McpServer::Remote { .. })) {
            return Ok((Tree::Remote, String::new(), None));
        }
        let namespaces = baseline::namespaces(spec.sandbox, &spec.policy.permissions.network);
        let forked = match spec.server {
            Some(_) => {
                self.spawner.piped_warden(namespaces).await.map(|(warden, pipes)| (warden, Some(pipes)))
            }
            None => self.spawner.warden(namespaces).await.map(|warden| (warden, None)),
        };
        let (warden, pipes) = forked.map_err(|error| format!("cannot start a process for it: {error}"))?;
        let token = random::hex::<24>();
        let prepare = {
            let spec = Arc::clone(spec);
            let root = self.root.clone();
            let token = token.clone();
            tokio::task::spawn_blocking(move || {
                environment::prepare(&spec, dependencies.as_ref(), &root, &token)
            })
        };
        let Prepared { launch, mut scratch, leases, folders } =
            prepare.await.map_err(|error| error.to_string())??;
        let (change_bus, id) = (Arc::clone(&self.change_bus), spec.release.id().clone());
        let subject =
            Subject { policy: spec.policy.clone(), on_new: Box::new(move || change_bus.notify_status(&id)) };
        let denials = DenialLog { log: Arc::clone(log), subject: Some(Arc::new(subject)) };
        leases.iter().for_each(|lease| lease.report_to(&denials));
        if pipes.is_some() {
            scratch.stop_listening();
        }
        let child = warden
            .start(&launch, denials)
            .await
            .map_err(|error| program::explain(&launch.program, &error))?;
        _ = log.pid.set(child.pid);
        Ok((
            Tree::Owned { child: Box::new(child), scratch, folders: folders.into(), _leases: leases },
            token,
            pipes,
        ))
    }
}

impl Running {
    /// Whether an instance that failed to activate has a fallback: another adapter, or older dependencies.
    pub fn has_another_try(&self) -> bool {
        self.second_try().is_some() || self.older_dependencies().is_some()
    }

    /// Ends this process, and spawns the next.
    pub async fn try_again(self, cause: Cause) -> Result<Self, Crash> {
        let runtime = Arc::clone(&self.runtime);
        let spec = Arc::clone(&self.spec);
        let log = Arc::clone(&self.instance.log.of_mod);
        let second_try = self.second_try();
        let older = self.older_dependencies().filter(|_| second_try.is_none());
        let Some(date) = older.as_ref().and_then(|older| older.as_of) else {
            let dependencies = self.dependencies.clone();
            self.finish().await;
            return runtime.spawn_on(dependencies, second_try, spec, log).await;
        };
        let crash = self.kill(cause).await;
        let notice = format!(
            "it does not start on today's dependencies and has no uv.lock, so they are resolved again as of {date}, its own date"
        );
        log.note(
            "warn",
            &[&crash.reason]
                .into_iter()
                .chain(crash.last_lines.last())
                .cloned()
                .collect::<Vec<_>>()
                .join(": "),
            None,
        );
        log.note("warn", &notice, None);
        let spawned = runtime.spawn_on(older, spec.adapter.clone(), spec, log).await;
        spawned.map_err(|second| Crash {
            reason: format!("{}; and as of {date}, {}", crash.reason, second.reason),
            ..crash
        })
    }

    fn second_try(&self) -> Option<Arc<dyn Adapter>> {
        match &self.instance.protocol {
            Protocol::Adapted(session) => session.second_try(),
            Protocol::Native => None,
        }
    }

    fn older_dependencies(&self) -> Option<Dependencies> {
        self.dependencies.as_ref()?.fallback(&self.spec.release)
    }
}
