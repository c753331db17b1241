//! Checks that a mod in any language follows the protocol, by running it confined in a scratch root.
//!
//! It calls no route. It calls only read-only tools, and only with arguments that they must refuse. It runs only
//! the points that it is given an input for.

use std::{path::Path, sync::Arc};

use modhost_agents::{catalog::skills, client::McpSession};
use modhost_common::{
    config::Config,
    error::{Code, Error, IoContext, Result},
    root::Root,
};
use modhost_engine::{
    engine::{Assemble, Engine},
    instance::{Dependencies, InstanceSpec, Running, Stop},
    operations::{
        install,
        releases::{StartFailure, smoke_test},
        watch::{Check, Verdict},
    },
    store_upgrade::OnOutdatedStore,
    supervisor::plan,
};
use modhost_package::{build, build::Profile, source::FetchedPackage};
use modhost_protocol::{
    User,
    manifest::Installer,
    registrations::{Availability, Tool},
};
use tempfile::TempDir;

use super::{Finding, probes, python, values, values::Given};

const MANIFEST: &str = "manifest";
const ACTIVATION: &str = "activation";
const REGISTRATIONS: &str = "registrations";
const SCHEMAS: &str = "schemas";
const UI_FILES: &str = "ui files";
const PING: &str = "ping";
const UNKNOWN_METHOD: &str = "unknown method";
const BAD_ARGUMENTS: &str = "bad arguments";
const POINTS: &str = "points";
const SECOND_ACTIVATION: &str = "second activation";
const SOCKET_CLOSE: &str = "socket close";
const CLEANUP: &str = "cleanup";
const SKILLS: &str = "skills";
const LOCK_FILE: &str = "lock file";
const WHEELS: &str = "wheels";
/// These checks are listed only for a package that they apply to.
const OPTIONAL: [&str; 4] = [POINTS, SKILLS, LOCK_FILE, WHEELS];
const ALL: [&str; 15] = [
    MANIFEST,
    SKILLS,
    LOCK_FILE,
    WHEELS,
    ACTIVATION,
    REGISTRATIONS,
    SCHEMAS,
    UI_FILES,
    PING,
    POINTS,
    UNKNOWN_METHOD,
    BAD_ARGUMENTS,
    SECOND_ACTIVATION,
    SOCKET_CLOSE,
    CLEANUP,
];

#[derive(Default)]
struct Checklist(Vec<Check>);

struct Checker {
    engine: Engine,
    spec: Arc<InstanceSpec>,
    /// The points to run, each with its input.
    runs: Vec<(String, String)>,
    user: Option<User>,
}

/// Runs every check, and returns them in order. It fails only if the checking itself cannot be done.
pub async fn check(
    source: &Path,
    runs: &[(String, String)],
    given: &Given,
    assemble: Assemble,
) -> Result<Vec<Check>> {
    let scratch = TempDir::with_prefix("modhost-check-").cannot("make a root in", &std::env::temp_dir())?;
    let root = Root::open(scratch.path())?;
    let mut list = Checklist::default();
    let stubs = given.application.services()?;
    let assemble = |context: &_| [assemble(context), stubs].concat();
    let engine =
        Engine::open(root.clone(), Config::new(root.path()), OnOutdatedStore::Migrate, assemble).await?;
    let outcome = async {
        if let Some(spec) = prepare(&engine, source, given, &mut list).await? {
            Checker { engine: engine.clone(), spec, runs: runs.into(), user: given.application.user.clone() }
                .run(&mut list)
                .await;
        }
        Ok(list.complete())
    };
    let outcome = outcome.await;
    engine.close().await;
    outcome
}

/// Installs the mod, and makes the checks that need no process. Returns `None` if there is nothing to run.
async fn prepare(
    engine: &Engine,
    source: &Path,
    given: &Given,
    list: &mut Checklist,
) -> Result<Option<Arc<InstanceSpec>>> {
    let root = engine.root();
    let config = engine.config();
    let install = async {
        let built = build::build(source, Profile::Debug, None, &config.limits).await?;
        let (id, check_errors, warnings) =
            install::install_without_smoke_test(engine, FetchedPackage::at(built.path())?).await?;
        let as_authored =
            |texts: Vec<String>| texts.iter().map(|text| built.as_authored(text)).collect::<Vec<_>>();
        Ok::<_, Error>((id.to_string(), as_authored(check_errors), as_authored(warnings)))
    };
    let (id, check_errors, mut warnings) = match install.await {
        Ok(installed) => installed,
        Err(error) => return Ok(list.fail(MANIFEST, &error)),
    };
    given.apply(engine, &id).await?;
    let (record, release) = engine.current(&id).await?;
    let broken_skills = skills::folders::faults_in(&release.folder);
    warnings.retain(|warning| !broken_skills.contains(warning) && !check_errors.contains(warning));
    if release.folder.join("skills").exists() {
        list.add(SKILLS, listed(Verdict::Problem, &broken_skills, "each has its front matter".into()));
    }
    if release.manifest.dependencies == Some(Installer::Uv) {
        let [lock, wheels] = python::examine(engine, &release, &root.staging().join("python")).await?;
        list.add(LOCK_FILE, lock);
        list.add(WHEELS, wheels);
        let stray = source.join(".venv");
        warnings.extend(stray.exists().then(|| {
            format!("{} must stay out of the package; `modhost pack` leaves it out", stray.display())
        }));
    }
    let made_up = values::make_up_required(engine, &release).await?;
    if !made_up.is_empty() {
        warnings.push(format!(
            "made-up values stand in for {}; --setting and --secret give real ones",
            made_up.join(", ")
        ));
    }
    let verdict = if check_errors.is_empty() { Verdict::Warning } else { Verdict::Problem };
    list.add(
        MANIFEST,
        listed(verdict, &[check_errors, warnings].concat(), format!("{id} {}", release.label())),
    );
    if release.manifest.program.is_none() {
        list.add(UI_FILES, (Verdict::Ok, format!("{} named, and all are there", release.manifest.ui.len())));
        return Ok(None);
    }
    Ok(match plan::spec(engine.context(), &record.id, &record.current).await {
        Ok(spec) => Some(Arc::new(spec)),
        Err(error) if error.code == Code::NeedsConfig => {
            list.fail(ACTIVATION, &error.fix("give it with --setting KEY=VALUE"))
        }
        Err(error) => return Err(error),
    })
}

impl Checker {
    async fn run(&self, list: &mut Checklist) {
        let first = match self.start().await {
            Ok(first) if first.instance.session::<McpSession>().is_some() => {
                return self.run_server(first, list).await;
            }
            Ok(first) => first,
            Err(StartFailure::Crashed(why)) => return list.add(ACTIVATION, (Verdict::Problem, why)),
            Err(StartFailure::Misregistered(problems)) => {
                return self.check_registrations(&problems, None, list);
            }
        };
        self.check_registrations(&[], Some(&first), list);
        let time_limit = self.spec.policy.timeouts.ping;
        list.add(PING, probes::ping(&first.instance, time_limit).await);
        if !self.runs.is_empty() || !self.spec.policy.extends.is_empty() {
            list.add(
                POINTS,
                probes::points(&first.instance, &self.spec.policy, &self.runs, self.user.clone()).await,
            );
        }
        // As in a restart, the second instance starts beside the first and on its data, unless they must not overlap.
        let first_registered = first.instance.registered.load_full();
        let (stop, second) = if self.spec.policy.runs_alone() {
            (first.stop().await, self.start().await)
        } else {
            let second = self.start().await;
            (first.stop().await, second)
        };
        list.add(CLEANUP, cleanup(&stop));
        let mut second = match second {
            Ok(second) => Some(second),
            Err(failure) => {
                let overlap = if self.spec.policy.runs_alone() {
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
            let is_same = running.instance.registered.load().registrations == first_registered.registrations;
            list.add(
                SECOND_ACTIVATION,
                probes::activate_again(&running.instance, is_same, &self.spec.policy).await,
            );
        }
        // A probe that ends the instance must not fail those after it.
        if let Some(running) = self.ensure_running(&mut second).await {
            list.add(UNKNOWN_METHOD, probes::unknown_method(&running.instance, time_limit).await);
        }
        if let Some(running) = self.ensure_running(&mut second).await {
            list.add(BAD_ARGUMENTS, probes::bad_arguments(&running.instance, time_limit).await);
        }
        self.ensure_running(&mut second).await;
        if let Some(running) = second {
            list.add(SOCKET_CLOSE, socket_close(running).await);
        }
    }

    async fn start(&self) -> Result<Running, StartFailure> {
        smoke_test::start_unsupervised(&self.engine, &self.spec).await
    }

    /// An MCP server does not speak the mod protocol, so the checks of that protocol are skipped.
    async fn run_server(&self, running: Running, list: &mut Checklist) {
        let registered = running.instance.registered.load_full();
        let tools = &registered.registrations.tools;
        let unreadable = |tool: &Tool| {
            Some(format!("the tool `{}`: {}", tool.name, registered.tool(&tool.name)?.1.verify().err()?))
        };
        let installed = Dependencies::of(&self.spec.release, self.engine.root());
        list.add(
            ACTIVATION,
            match installed.and_then(|installed| installed.as_of) {
                Some(date) => (
                    Verdict::Problem,
                    format!(
                        "it starts on the dependencies of {date}, and not on today's; bound or lock them"
                    ),
                ),
                None => (Verdict::Ok, "it answers as an MCP server".into()),
            },
        );
        list.add(REGISTRATIONS, (Verdict::Ok, format!("its tools are listed: {}", tools.len())));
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

    async fn ensure_running<'a>(&self, slot: &'a mut Option<Running>) -> Option<&'a Running> {
        if let Some(dead) = slot.take_if(|running| running.instance.peer.is_closed()) {
            dead.abandon().await;
        }
        if slot.is_none() {
            *slot = self.start().await.ok();
        }
        slot.as_ref()
    }

    fn check_registrations(&self, problems: &[String], running: Option<&Running>, list: &mut Checklist) {
        list.add(ACTIVATION, (Verdict::Ok, "it says hello and answers `activate`".into()));
        let checked = running.map(|running| running.instance.registered.load_full()).unwrap_or_default();
        let registered = &checked.registrations;
        let manifest = &self.spec.release.manifest;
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
        let lacks_permission = !self.spec.policy.permissions.ungranted_tools
            && registered.tools.iter().any(|tool| tool.availability == Availability::ModAuthorized);
        for (name, pass) in passes {
            let own: Vec<_> = problems.iter().filter(|problem| about(problem) == name).cloned().collect();
            // With one part at fault, the others may not have been read at all.
            if name == REGISTRATIONS && own.is_empty() && lacks_permission {
                let why = "its `mod-authorized` tools need a grant, unless the manifest sets `permissions.ungrantedTools`";
                list.add(name, (Verdict::Warning, why.into()));
            } else if running.is_some() || !own.is_empty() {
                list.add(name, listed(Verdict::Problem, &own, pass));
            }
        }
    }
}

fn cleanup(stop: &Stop) -> Finding {
    listed(Verdict::Problem, &stop.problems, "it answers `deactivate`, exits, and leaves no process".into())
}

async fn socket_close(running: Running) -> Finding {
    match running.hang_up().await.as_deref() {
        Some([]) => (Verdict::Ok, "it exits".into()),
        // This is only a warning, because the mod got no `deactivate` in which to clean up.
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
            let skipped = || (!OPTIONAL.contains(&name)).then(|| Verdict::Skipped.on(name, why, None));
            position.map(|position| self.0.swap_remove(position)).or_else(skipped)
        };
        ALL.into_iter().filter_map(take).collect()
    }
}
