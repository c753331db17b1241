//! Holds a mod in any language to the protocol, by running it confined in a scratch root.
//!
//! No route is called, and no tool but a read-only one, with arguments that it must refuse.

use std::{path::Path, sync::Arc};

use modhost_protocol::registrations::Tool;
use tempfile::TempDir;

use super::{
    probes,
    values::{self, Given},
};
use crate::{
    config::Config,
    error::{Code, Error, IoContext, Result},
    operator::{Check, InstallRequest, Operator, Verdict},
    package::build::{self, Profile},
    process::Spawner,
    root::Root,
    runtime::{Blueprint, Cause, Running, Runtime, Stop},
    services,
    supervisor::plan,
};

const MANIFEST: &str = "manifest";
const ACTIVATION: &str = "activation";
const REGISTRATIONS: &str = "registrations";
const SCHEMAS: &str = "schemas";
const UI_FILES: &str = "ui files";
const PING: &str = "ping";
const UNKNOWN_METHOD: &str = "unknown method";
const BAD_ARGUMENTS: &str = "bad arguments";
const SECOND_ACTIVATION: &str = "second activation";
const SOCKET_CLOSE: &str = "socket close";
const CLEANUP: &str = "cleanup";
const ALL: [&str; 11] = [
    MANIFEST,
    ACTIVATION,
    REGISTRATIONS,
    SCHEMAS,
    UI_FILES,
    PING,
    UNKNOWN_METHOD,
    BAD_ARGUMENTS,
    SECOND_ACTIVATION,
    SOCKET_CLOSE,
    CLEANUP,
];

/// What one check found.
pub(super) type Finding = (Verdict, String);

#[derive(Default)]
struct Checklist(Vec<Check>);

struct Bench {
    operator: Operator,
    runtime: Arc<Runtime>,
    blueprint: Arc<Blueprint>,
}

/// Every check, in order. It fails only if the checking itself cannot be done.
pub async fn check(source: &Path, given: &Given) -> Result<Vec<Check>> {
    let scratch = TempDir::with_prefix("modhost-check-").cannot("make a root in", &std::env::temp_dir())?;
    let (root, mut list) = (Root::open(scratch.path())?, Checklist::default());
    let (spawner, operator) =
        (Spawner::start(&root, None).await?, Operator::open(root.clone(), Config::new(root.path())).await?);
    let base = &operator.base;
    let runtime = Arc::new(Runtime::new(
        spawner,
        root,
        base.store.clone(),
        &base.config,
        "http://host.invalid".into(),
    )?);
    let outcome = async {
        if let Some(blueprint) = prepare(&operator, source, given, &mut list).await? {
            Bench { operator: operator.clone(), runtime: Arc::clone(&runtime), blueprint }
                .run(&mut list)
                .await;
        }
        Ok(list.complete())
    };
    let outcome = outcome.await;
    runtime.spawner.stop().await;
    operator.close().await;
    outcome
}

/// `None` if there is nothing to run.
async fn prepare(
    operator: &Operator,
    source: &Path,
    given: &Given,
    list: &mut Checklist,
) -> Result<Option<Arc<Blueprint>>> {
    let install = async {
        let built = build::build(source, Profile::Debug, None, &operator.base.config.limits).await?;
        let request =
            InstallRequest { source: built.path().into(), enable: false, allow_new_permissions: false };
        let installed = operator.install(request).await?;
        let warnings: Vec<_> = installed.warnings.iter().map(|warning| built.as_authored(warning)).collect();
        Ok::<_, Error>((installed.status.id, warnings))
    };
    let (id, mut warnings) = match install.await {
        Ok(installed) => installed,
        Err(error) => return Ok(list.fail(MANIFEST, &error)),
    };
    given.apply(operator, &id).await?;
    let (record, release) = operator.current(&id).await?;
    let made_up = values::make_up_required(operator, &release).await?;
    if !made_up.is_empty() {
        warnings.push(format!(
            "made-up values stand in for {}; --setting and --secret give real ones",
            made_up.join(", ")
        ));
    }
    list.add(MANIFEST, listed(Verdict::Warning, &warnings, format!("{id} {}", release.label())));
    if release.manifest.program.is_none() {
        list.add(UI_FILES, (Verdict::Ok, format!("{} named, and all are there", release.manifest.ui.len())));
        return Ok(None);
    }
    Ok(match plan::blueprint(&operator.base, &record.id, &record.current).await {
        Ok(blueprint) => Some(Arc::new(blueprint)),
        Err(error) if error.code == Code::NeedsConfig => {
            list.fail(ACTIVATION, &error.fix("give it with --setting KEY=VALUE"))
        }
        Err(error) => return Err(error),
    })
}

impl Bench {
    async fn run(&self, list: &mut Checklist) {
        let first = match self.start().await {
            Ok(first) if first.instance.server.is_some() => return self.run_server(first, list).await,
            Ok(first) => first,
            Err(Failure::Start(why)) => return list.add(ACTIVATION, (Verdict::Problem, why)),
            Err(Failure::Registrations(problems)) => return self.judge_offer(&problems, None, list),
        };
        self.judge_offer(&[], Some(&first), list);
        let patience = self.blueprint.policy.timeouts.ping;
        list.add(PING, probes::ping(&first.instance, patience).await);
        // As in a restart: beside the first instance and on its data, unless the two must not overlap.
        let offered = first.instance.offer.load_full();
        let (stop, second) = if self.blueprint.policy.exclusive {
            (first.stop().await, self.start().await)
        } else {
            let second = self.start().await;
            (first.stop().await, second)
        };
        list.add(CLEANUP, cleanup(&stop));
        let mut second = match second {
            Ok(second) => Some(second),
            Err(failure) => {
                let overlap = if self.blueprint.policy.exclusive {
                    ""
                } else {
                    "\nif two instances cannot run at once, set `exclusive`"
                };
                list.add(
                    SECOND_ACTIVATION,
                    (Verdict::Problem, format!("a second start failed: {}{overlap}", failure.explain())),
                );
                None
            }
        };
        if let Some(running) = &second {
            let is_same = running.instance.offer.load().registrations == offered.registrations;
            list.add(
                SECOND_ACTIVATION,
                probes::activate_again(&running.instance, is_same, &self.blueprint.policy).await,
            );
        }
        // A probe that ends the instance must not fail those after it.
        if let Some(running) = self.alive(&mut second).await {
            list.add(UNKNOWN_METHOD, probes::unknown_method(&running.instance, patience).await);
        }
        if let Some(running) = self.alive(&mut second).await {
            list.add(BAD_ARGUMENTS, probes::bad_arguments(&running.instance, patience).await);
        }
        self.alive(&mut second).await;
        if let Some(running) = second {
            list.add(SOCKET_CLOSE, socket_close(running).await);
        }
    }

    async fn start(&self) -> Result<Running, Failure> {
        let (base, release) = (&self.operator.base, &self.blueprint.release);
        let mut spawned = self.runtime.spawn(Arc::clone(&self.blueprint), base.logs.of(release.id())).await;
        loop {
            let mut running = spawned.map_err(|crash| Failure::Start(crash.account()))?;
            match running
                .activate(services::for_instance(base.values(release), Arc::clone(&running.instance)), None)
                .await
            {
                Ok(()) => return Ok(running),
                Err(_) if running.has_second_try() => spawned = running.try_again().await,
                Err(Cause::Misregistered(problems)) => {
                    running.abandon().await;
                    return Err(Failure::Registrations(problems));
                }
                Err(cause) => return Err(Failure::Start(running.kill(cause).await.account())),
            }
        }
    }

    /// An MCP server is not held to the rules of a protocol that it does not speak.
    async fn run_server(&self, running: Running, list: &mut Checklist) {
        let offer = running.instance.offer.load_full();
        let tools = &offer.registrations.tools;
        let unreadable =
            |tool: &Tool| Some(format!("the tool `{}`: {}", tool.name, offer.tool(&tool.name)?.1.err()?));
        list.add(ACTIVATION, (Verdict::Ok, "it answers as an MCP server".into()));
        list.add(REGISTRATIONS, (Verdict::Ok, format!("{} tools", tools.len())));
        list.add(
            SCHEMAS,
            listed(
                Verdict::Problem,
                &tools.iter().filter_map(unreadable).collect::<Vec<_>>(),
                "each is a valid JSON Schema".into(),
            ),
        );
        list.add(
            CLEANUP,
            listed(
                Verdict::Problem,
                &running.stop().await.problems,
                "it exits, and leaves no process".into(),
            ),
        );
        for name in [UI_FILES, PING, UNKNOWN_METHOD, BAD_ARGUMENTS, SECOND_ACTIVATION, SOCKET_CLOSE] {
            list.add(name, (Verdict::Skipped, "it is an MCP server".into()));
        }
    }

    async fn alive<'a>(&self, slot: &'a mut Option<Running>) -> Option<&'a Running> {
        if let Some(dead) = slot.take_if(|running| running.instance.peer.is_closed()) {
            dead.abandon().await;
        }
        if slot.is_none() {
            *slot = self.start().await.ok();
        }
        slot.as_ref()
    }

    fn judge_offer(&self, problems: &[String], running: Option<&Running>, list: &mut Checklist) {
        list.add(ACTIVATION, (Verdict::Ok, "it says hello and answers `activate`".into()));
        let offer = running.map(|running| running.instance.offer.load_full()).unwrap_or_default();
        let (registered, manifest) = (&offer.registrations, &self.blueprint.release.manifest);
        let about = |problem: &str| match problem {
            _ if problem.starts_with("ui[") => UI_FILES,
            _ if problem.contains("Schema`") => SCHEMAS,
            _ => REGISTRATIONS,
        };
        let passes = [
            (REGISTRATIONS, format!("{} routes, {} tools", registered.routes.len(), registered.tools.len())),
            (SCHEMAS, "each is a valid JSON Schema".into()),
            (UI_FILES, format!("{} named, and all are there", registered.ui.len() + manifest.ui.len())),
        ];
        for (name, pass) in passes {
            let own: Vec<_> = problems.iter().filter(|problem| about(problem) == name).cloned().collect();
            // With one part at fault, the others may not have been read at all.
            if running.is_some() || !own.is_empty() {
                list.add(name, listed(Verdict::Problem, &own, pass));
            }
        }
    }
}

enum Failure {
    Start(String),
    Registrations(Vec<String>),
}

impl Failure {
    fn explain(self) -> String {
        match self {
            Self::Start(why) => why,
            Self::Registrations(problems) => problems.join("\n"),
        }
    }
}

fn cleanup(stop: &Stop) -> Finding {
    listed(Verdict::Problem, &stop.problems, "it answers `deactivate`, exits, and leaves no process".into())
}

async fn socket_close(running: Running) -> Finding {
    match running.hang_up().await.as_deref() {
        Some([]) => (Verdict::Ok, "it exits".into()),
        // Only a warning: it was given no `deactivate` to clean up in.
        Some(left) => {
            (Verdict::Warning, format!("it exits, and leaves it to the host to kill {}", left.join(", ")))
        }
        None => (
            Verdict::Problem,
            "it was still running at timeouts.stopMs; a mod exits when its socket closes".into(),
        ),
    }
}

fn listed(verdict: Verdict, faults: &[String], otherwise: String) -> Finding {
    if faults.is_empty() { (Verdict::Ok, otherwise) } else { (verdict, faults.join("\n")) }
}

impl Checklist {
    fn add(&mut self, name: &str, (verdict, detail): Finding) {
        self.0.push(verdict.on(name, detail, None));
    }

    fn fail<T>(&mut self, name: &str, error: &Error) -> Option<T> {
        self.0.push(Verdict::Problem.on(name, error.message(), error.hint()));
        None
    }

    fn complete(mut self) -> Vec<Check> {
        let has_failed = self.0.iter().any(|check| check.verdict == Verdict::Problem);
        let why = if has_failed { "not reached" } else { "the mod has no program" };
        let take = |name: &str| {
            let position = self.0.iter().position(|check| check.name == name);
            position
                .map_or_else(|| Verdict::Skipped.on(name, why, None), |position| self.0.swap_remove(position))
        };
        ALL.map(take).into()
    }
}
