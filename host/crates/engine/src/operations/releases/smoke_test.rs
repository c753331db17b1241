//! Installing a release's dependencies, and starting it once to see that it runs on them.

use std::sync::{Arc, Weak};

use modhost_common::{
    error::{Code, Result},
    release::Release,
};
use modhost_store::mods::ReleaseRecord;

use crate::{
    engine::{Engine, progress},
    instance::{Cause, Dependencies, InstanceSpec, Running},
    supervisor::{ModServices, plan},
};

pub enum StartFailure {
    Crashed(String),
    Misregistered(Vec<String>),
}

/// Starts an instance that no supervisor knows of, and that no call reaches.
pub async fn start_unsupervised(engine: &Engine, spec: &Arc<InstanceSpec>) -> Result<Running, StartFailure> {
    let context = engine.context();
    let release = &spec.release;
    let runtime = engine.runtime().await.map_err(|error| StartFailure::Crashed(error.to_string()))?;
    let mut spawned = runtime.spawn(Arc::clone(spec), context.logs.of(release.id())).await;
    loop {
        let mut running = spawned.map_err(|crash| StartFailure::Crashed(crash.describe()))?;
        let services =
            engine.services().for_instance(spec, context, Weak::new(), Arc::clone(&running.instance));
        let activated = running.activate(Arc::clone(&services), None).await;
        // This start is only a test, so undo what it set up. The mod sets its jobs again when it really starts.
        services.retract().await;
        match activated {
            Ok(()) => return Ok(running),
            Err(cause) if running.has_another_try() => spawned = running.try_again(cause).await,
            Err(Cause::Misregistered(problems)) => {
                running.abandon().await;
                return Err(StartFailure::Misregistered(problems));
            }
            Err(cause) => return Err(StartFailure::Crashed(running.kill(cause).await.describe())),
        }
    }
}

pub async fn install_dependencies(engine: &Engine, release: &Release) -> Result<()> {
    let Some(wanted) = Dependencies::of(release, engine.root()) else { return Ok(()) };
    install(engine, release, &wanted).await
}

/// Installs what a failed start would fall back on, for a mod that would be down meanwhile. They may never be needed.
pub async fn install_older_dependencies(engine: &Engine, release: &Release) {
    if let Some(older) = Dependencies::of(release, engine.root()).and_then(|latest| latest.fallback(release))
    {
        _ = install(engine, release, &older).await;
    }
}

async fn install(engine: &Engine, release: &Release, wanted: &Dependencies) -> Result<()> {
    let log = engine.logs().of(release.id());
    let sandbox = engine.config().sandbox_for(release);
    let installing = engine.runtime().await?.install_dependencies(wanted, release, sandbox, &log);
    let installed = engine.closing().run_until_cancelled(progress::showing(&log, installing)).await;
    installed.unwrap_or_else(|| {
        Err(Code::ModUnavailable.because("the host is shutting down").fix("install it again later"))
    })
}

/// Starts the release once, and stops it. Only MCP servers are tested, since another mod's activation may migrate its
/// data. If a required value is missing, the test is left to a later call. The caller must hold the mod's lock, and the
/// supervisor must not be running the mod.
pub async fn run(engine: &Engine, release: &Release, record: &ReleaseRecord) -> Result<()> {
    if !engine.awaits_smoke_test(release) {
        return Ok(());
    }
    let id = release.id();
    let log = engine.logs().of(release.id());
    let spec = match plan::spec(engine.context(), id, record).await {
        Err(error) if error.code == Code::NeedsConfig => return Ok(()),
        spec => Arc::new(spec?),
    };
    plan::mask_secrets(engine.context(), id).await?;
    let smoke_test = async {
        let running = start_unsupervised(engine, &spec).await?;
        let tools = running.instance.registered.load().registrations.tools.len();
        running.stop().await;
        log.note(
            "info",
            &format!("it starts, and lists {tools} {}", if tools == 1 { "tool" } else { "tools" }),
            None,
        );
        Ok(())
    };
    progress::showing(&log, smoke_test).await.map_err(|failure: StartFailure| {
        let why = failure.explain();
        let fix = if why.contains("Permission denied") {
            format!(r#"it is confined, and its own folder is read-only; allow other paths with `modhost policy set {id} permissions.write '["/PATH"]'`"#)
        } else {
            "correct its settings and secrets, or send its author this output".into()
        };
        Code::StartFailed.because(format!("{id} {} does not start: {why}", release.label())).fix(fix)
    })
}

/// Tests the current release after a value was set, since that may have been the last one it needed.
pub async fn run_on_current(engine: &Engine, name: &str) -> Result<()> {
    let _lock = engine.lock(name).await?;
    let (record, release) = engine.current(name).await?;
    if record.enabled && engine.has_host().await? {
        Ok(())
    } else {
        run(engine, &release, &record.current).await
    }
}

impl StartFailure {
    pub fn explain(self) -> String {
        match self {
            Self::Crashed(why) => why,
            Self::Misregistered(problems) => problems.join("\n"),
        }
    }
}
