//! `modhost dev`: runs a mod in a host of its own, and swaps in a new build whenever its sources change.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use modhost_common::{
    config::Config,
    error::{Code, Error, IoContext, Result},
    root::Root,
};
use modhost_engine::{
    engine::Engine,
    operations::{
        install,
        install::{InstallOutcome, InstallRequest},
        lifecycle,
        points::UNDECLARED,
        status,
    },
    supervisor::State,
};
use modhost_package::{build, build::Profile};
use modhost_protocol::{ModId, manifest::Manifest, shell::quote};
use modhost_sandbox::logs::Selection;
use modhost_store::Change;
use tempfile::TempDir;
use tokio::sync::{Notify, broadcast::error::RecvError};
use tokio_util::task::AbortOnDropHandle;

use super::{
    application, introduction,
    sources::{OUTPUT_STREAK, Sources},
    values::Given,
};
use crate::{
    Outcome,
    args::Global,
    mods::logs,
    serve::Served,
    terminal::{output, signals::Signals},
};

/// Ends the loop that a build would cause by writing a file with a new name each time.
const MAX_BUILDS_IN_A_ROW: usize = 10;

struct Session<'a> {
    served: &'a Served,
    source: &'a Path,
    given: &'a Given,
    as_json: bool,
    installed: Option<Installed>,
    /// The routes and tools that the author was last shown.
    introduced: Option<String>,
    /// The points that were declared as the running build expects them.
    points: Vec<String>,
}

struct Installed {
    id: ModId,
    _log: AbortOnDropHandle<()>,
}

pub async fn run(
    global: &Global,
    source: &Path,
    listen: SocketAddr,
    attaches: bool,
    others: &[PathBuf],
    given: &Given,
) -> Outcome {
    let scratch = TempDir::with_prefix("modhost-dev-").cannot("make a root in", &std::env::temp_dir())?;
    let root = Root::open(global.root.as_deref().unwrap_or(scratch.path()))?;
    // A scratch host takes nothing from the environment, which may name the real host's database.
    let mut config =
        if global.root.is_some() { Config::load(root.path())? } else { Config::new(root.path()) };
    let source = &modhost_package::package_folder(source)?;
    let manifest = build::read_manifest(source, &config.limits)?.manifest;
    if attaches && manifest.mcp_server().is_some() {
        let error = Code::InvalidArguments
            .because("an MCP server speaks on the pipes of whoever starts it, so it cannot attach");
        return Err(error.fix("leave out --attach, or serve it over HTTP and name its `url`").into());
    }
    config.listen = listen;
    // An author wants to see the release that crashes, and not the one before it.
    config.mods.entry(manifest.id.clone()).or_default().0.insert("timeouts.probationMs".into(), 0.into());
    config.attached = attaches.then(|| manifest.id.clone());
    config.require_signatures = false;
    let mut signals = Signals::with_hangup()?;
    let stubs = given.application.services()?;
    let served =
        Served::start(config, Vec::new(), |context| [(global.assemble)(context), stubs].concat()).await?;
    let mut session = Session {
        served: &served,
        source,
        given,
        as_json: global.json,
        installed: None,
        introduced: None,
        points: Vec::new(),
    };
    let outcome = tokio::select! {
        outcome = session.run(&manifest, others) => outcome.map_err(Into::into),
        () = signals.next() => Ok(()),
    };
    for name in &session.points {
        _ = served.host.engine().context().points.remove(name).await;
    }
    let log = session.installed.take();
    let stopped = served.stop(&mut signals).await;
    drop(log);
    outcome.and(stopped)
}

impl Session<'_> {
    async fn run(&mut self, manifest: &Manifest, others: &[PathBuf]) -> Result<()> {
        let engine = self.engine().clone();
        for other in others {
            run_other(&engine, other).await?;
        }
        let mut sources = Sources::watch(self.source, engine.root().path())?;
        let mut events = engine.events()?;
        let attachment = engine.runtime().await?.attachment();
        if let Some(attachment) = attachment {
            self.deploy(Profile::Without).await?;
            introduction::explain_manual_start(self.served, manifest, attachment, self.as_json);
        }
        let value_changed = Arc::new(Notify::new());
        let signal = Arc::clone(&value_changed);
        engine.store().on_change(move |change| {
            if matches!(change, Change::Value(..)) {
                signal.notify_one();
            }
        });
        let mut is_stale = attachment.is_none();
        let mut awaits_value = false;
        loop {
            if is_stale {
                awaits_value = self.rebuild(&mut sources).await?;
            }
            self.introduce().await;
            is_stale = tokio::select! {
                () = sources.changed(), if attachment.is_none() => true,
                () = value_changed.notified(), if awaits_value => true,
                _ = events.recv() => false,
            };
        }
    }

    /// Builds until the sources stop changing. Returns whether the last build lacks only a setting or a secret.
    async fn rebuild(&mut self, sources: &mut Sources) -> Result<bool> {
        let mut builds = 0;
        loop {
            let error = self.deploy(Profile::Debug).await.err();
            let code = error.as_ref().map(|error| error.code);
            match error {
                // A command-line flag is wrong, and editing the sources cannot fix that.
                Some(error) if error.code == Code::InvalidArguments && self.introduced.is_none() => {
                    return Err(error);
                }
                Some(error) if error.code == Code::UnmetDependency => {
                    return Err(error.fix("name that mod's folder with --with PATH"));
                }
                Some(error) => self.report(error),
                None => {}
            }
            builds += 1;
            let manifest = build::read_manifest(self.source, &self.engine().config().limits);
            let may_write = manifest.is_ok_and(|read| read.manifest.build.is_some());
            let during = sources.changed_during_build(may_write);
            if let Some(file) = during.new_output.first() {
                output::warn(&format!(
                    "{} changed during each of {OUTPUT_STREAK} builds, so it is taken for their output; if it is not, save it again",
                    file.display()
                ));
            }
            if during.has_saves {
                if !may_write || builds < MAX_BUILDS_IN_A_ROW {
                    continue;
                }
                output::warn(&format!(
                    "files changed during each of {builds} builds; save one to build again"
                ));
            }
            return Ok(code == Some(Code::NeedsConfig));
        }
    }

    async fn deploy(&mut self, profile: Profile) -> Result<()> {
        let engine = self.engine().clone();
        let root = engine.root().path();
        let limits = &engine.limits();
        let built = build::build(self.source, profile, Some(root), limits).await?;
        let id = build::read_manifest(built.path(), limits)?.manifest.id;
        if let Some(renamed) = self.installed.take_if(|installed| installed.id != id) {
            self.introduced = None;
            _ = lifecycle::uninstall(&engine, renamed.id.as_str(), false).await;
        }
        if self.installed.is_none() {
            self.installed = Some(Installed { _log: follow_log(&engine, &id)?, id: id.clone() });
            // A kept root may hold an instance from before, which an upgrade would wait for.
            _ = lifecycle::disable(&engine, id.as_str()).await;
        }
        // The new build may expect other types.
        for name in std::mem::take(&mut self.points) {
            engine.context().points.remove(&name).await?;
        }
        let request = InstallRequest {
            source: built.path().to_string_lossy().into(),
            allow_new_permissions: true,
            ..InstallRequest::default()
        };
        let installed = install::from_source(&engine, request)
            .await
            .map_err(|error| Error { message: built.as_authored(&error.message), ..error })?;
        let is_news = |warning: &&String| !warning.contains(UNDECLARED);
        installed
            .warnings
            .iter()
            .filter(is_news)
            .for_each(|warning| output::warn(&built.as_authored(warning)));
        if !installed.status.enabled {
            self.given.apply(&engine, id.as_str()).await?;
            // Not awaited: a mod that is started by hand may take any time to attach.
            tokio::spawn(start(engine, id));
        } else if installed.outcome == InstallOutcome::Upgraded {
            output::note("The new build is in place.");
        }
        Ok(())
    }

    /// Prints how to use the mod once it runs, and again whenever its routes or tools change.
    async fn introduce(&mut self) {
        let Some(Installed { id, .. }) = &self.installed else { return };
        self.points
            .extend(application::declare_points(self.served.host.engine(), id).await.unwrap_or_default());
        let Ok(status) = status::of(self.engine(), id.as_str()).await else { return };
        let listing = introduction::routes_and_tools(&status);
        if status.state == State::Running && self.introduced.as_ref() != Some(&listing) {
            introduction::introduce(self.served, &status, self.given.application.user.as_ref(), self.as_json)
                .await;
            self.introduced = Some(listing);
        }
    }

    fn report(&self, error: Error) {
        report(self.engine(), error);
        let serving = if self.introduced.is_some() { "The last good build serves on. " } else { "" };
        output::note(&format!("{serving}Waiting for a change."));
    }

    fn engine(&self) -> &Engine {
        self.served.host.engine()
    }
}

async fn run_other(engine: &Engine, source: &Path) -> Result<()> {
    let built = build::build(source, Profile::Debug, Some(engine.root().path()), &engine.limits()).await?;
    let source = built.path().to_string_lossy().into();
    let request =
        InstallRequest { source, enable: true, allow_new_permissions: true, ..InstallRequest::default() };
    install::from_source(engine, request).await.map(drop)
}

async fn start(engine: Engine, id: ModId) {
    match lifecycle::enable(&engine, id.as_str()).await {
        // Its author can set the value from another terminal.
        Err(error) if error.code == Code::NeedsConfig => report(&engine, error),
        Err(error) if error.code == Code::StartFailed => {
            report(&engine, error.fix("correct the mod; it is rebuilt when you save"))
        }
        _ => {}
    }
}

/// Without `--root`, a command in the hint would act on the author's real host.
fn report(engine: &Engine, mut error: Error) {
    let here = format!("`modhost --root {} ", quote(&engine.root().path().to_string_lossy()));
    error.hint = error.hint.map(|hint| hint.replace("`modhost ", &here));
    output::report(&error.into(), false);
}

fn follow_log(engine: &Engine, id: &ModId) -> Result<AbortOnDropHandle<()>> {
    let nothing_earlier = Selection { last: 0, since: None };
    let (_, mut entries) =
        engine.logs().of(id).read(nothing_earlier).cannot("read", &engine.root().logs(id))?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            match entries.recv().await {
                Ok(entry) => output::eprint(logs::line(&entry)),
                Err(RecvError::Lagged(count)) => output::warn(&format!("{count} log lines were skipped")),
                Err(RecvError::Closed) => return,
            }
        }
    })))
}
