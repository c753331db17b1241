//! Checks of a host's surroundings.

use std::{env, os::unix::fs::PermissionsExt};

use modhost_common::{error::Result, net::web::certificate_fix, release::Sandbox};
use modhost_protocol::manifest::{PACKAGE, references};
use modhost_sandbox::{confine::Kernel, limits, process, program};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    engine::Engine,
    operations::{folders, status, values},
    supervisor::{AgentInstance, State},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Problem,
    Skipped,
}

impl Verdict {
    pub fn on(self, name: &str, detail: impl Into<String>, hint: Option<&str>) -> Check {
        Check { name: name.into(), verdict: self, detail: detail.into(), hint: hint.map(Into::into) }
    }
}

pub async fn check_all(engine: &Engine) -> Result<Vec<Check>> {
    let host = match engine.running() {
        Some(_) => {
            format!("modhost {} is running, pid {}", env!("CARGO_PKG_VERSION"), std::process::id())
        }
        None => "none is running".into(),
    };
    let store = match engine.store().is_fleet().then(|| engine.store().check_available()) {
        _ if engine.store().is_preview() => Verdict::Ok.on(
            "store",
            "it is from an earlier modhost; `serve` or the first change keeps a copy and migrates it",
            None,
        ),
        None => Verdict::Ok.on("store", "SQLite opens", None),
        Some(Ok(())) => Verdict::Ok.on("store", "PostgreSQL answers", None),
        Some(Err(error)) => Verdict::Problem.on("store", &error.message, error.hint()),
    };
    let key = match engine.store().unlock().await {
        Ok(home) => Verdict::Ok.on("master key", format!("in {home}"), None),
        Err(error) => Verdict::Problem.on("master key", &error.message, error.hint()),
    };
    let mut checks = vec![Verdict::Ok.on("host", host, None), check_root(engine), store, key];
    checks.extend([check_user(), check_sandbox(engine)]);
    checks.extend(engine.running().map(|_| check_limits()));
    checks.extend(check_fleet(engine).await?);
    checks.extend(check_tls(engine));
    checks.extend(check_mods(engine).await?);
    for service in engine.services().iter() {
        // In an outage, the check of the store has said why this cannot be known.
        let warnings = engine.store().unless_outage(service.warnings(engine)).await.unwrap_or_default();
        checks.extend(
            warnings.iter().map(|found| Verdict::Warning.on(&found.name, &found.detail, Some(&found.hint))),
        );
    }
    Ok(checks)
}

fn check_root(engine: &Engine) -> Check {
    let root = engine.root();
    let paths = [root.path().into(), root.token_file(), root.master_key(), root.database()];
    let is_open = |path: &&std::path::PathBuf| {
        path.metadata().is_ok_and(|found| found.permissions().mode() & 0o077 != 0)
    };
    match paths.iter().find(is_open) {
        Some(path) => Verdict::Warning.on(
            "root",
            format!("other users can open {}", path.display()),
            Some("run `chmod go=` on it"),
        ),
        None => Verdict::Ok.on("root", root.path().display().to_string(), None),
    }
}

fn check_sandbox(engine: &Engine) -> Check {
    let kernel = Kernel::running();
    let mode = engine.config().sandbox;
    if mode == Sandbox::Off {
        return Verdict::Warning.on(
            "sandbox",
            "it is off, so mods can do all that the host can",
            Some(r#"set sandbox = "auto""#),
        );
    }
    if let Some(lack) = kernel.lack() {
        let hint =
            r#"run Linux 5.15 or later with Landlock enabled, or set sandbox = "off" to run mods unconfined"#;
        return Verdict::Problem.on(
            "sandbox",
            format!("this machine has {lack}, so no confined mod starts"),
            Some(hint),
        );
    }
    let gaps = kernel.gaps().into_iter().map(|gap| format!("; a mod can {gap}"));
    Verdict::Ok.on(
        "sandbox",
        format!("{} confine mods{}", kernel.mechanisms(), String::from_iter(gaps)),
        None,
    )
}

fn check_limits() -> Check {
    let detail = if limits::has_cgroup() {
        "each instance has a cgroup"
    } else {
        "no cgroup is delegated to the host, so it polls"
    };
    Verdict::Ok.on("limits", detail, None)
}

async fn check_fleet(engine: &Engine) -> Result<Vec<Check>> {
    let hosts = status::hosts::list(engine).await?;
    let mut checks = Vec::new();
    let others = engine.other_hosts();
    for host in &hosts {
        let name = format!("host {}", host.name);
        let other = others.iter().find(|other| other.name == host.name);
        let unreached = match other.filter(|_| !host.lost) {
            Some(other) => other.probe().await.err(),
            None => None,
        };
        checks.push(match unreached {
            _ if host.lost => Verdict::Warning.on(&name, "it is silent", Some("see whether it runs")),
            Some(why) => Verdict::Warning.on(
                &name,
                format!("calls cannot be forwarded to it: {why}"),
                certificate_fix(&why)
                    .or(Some("set its `peer_url` to an address at which the other hosts reach it")),
            ),
            None => Verdict::Ok.on(&name, format!("modhost {}", host.version), None),
        });
    }
    // In an outage, the check of the store has said why this cannot be known.
    for (id, [first, other]) in folders::split::differing(engine).await.unwrap_or_default() {
        let detail = format!("its data folders on the hosts {first} and {other} differ");
        let hint = format!(
            "upgrade it if a later release merges them, or choose one with `modhost move {id} HOST`; if each may have its own, run `modhost policy set {id} dataFolder per-host`"
        );
        checks.push(Verdict::Warning.on(&format!("mod {id}"), detail, Some(&hint)));
    }
    Ok(checks)
}

fn check_tls(engine: &Engine) -> Option<Check> {
    let config = engine.config();
    let files = config.serving.tls.as_ref()?;
    if let Err(error) = files.load() {
        return Some(Verdict::Problem.on("tls", &error.message, error.hint()));
    }
    let key = files.key.canonicalize().ok()?;
    let mode = key.metadata().ok()?.permissions().mode();
    if !key.starts_with(engine.root().path()) && mode & 0o004 != 0 {
        let detail = format!("the key is {}: every user can read it", key.display());
        return Some(Verdict::Warning.on("tls", detail, Some("run `chmod o=` on it")));
    }
    Some(Verdict::Ok.on("tls", "the certificate and its key fit", None))
}

async fn check_mods(engine: &Engine) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    let all = status::list(engine).await?;
    for status in &all {
        let id = &status.id;
        let hint = format!("see `modhost show {}`", modhost_protocol::shell::operand(&status.id));
        let mut report = |verdict: Verdict, detail: &str| {
            checks.push(verdict.on(&format!("mod {id}"), detail, Some(&hint)))
        };
        let error = status.error.as_deref().and_then(|error| error.lines().next());
        let is_down = matches!(status.state, State::Failed | State::Backoff | State::NeedsConfig);
        match (status.state, error) {
            (_, error) if is_down && status.per_agent && has_agents_secrets(engine, id).await => {
                let why = error.unwrap_or_default();
                report(
                    Verdict::Warning,
                    &format!("only agents with their own credentials can use it: {why}"),
                );
            }
            (State::Failed | State::Backoff | State::Invalid | State::NeedsConfig, error) => {
                report(Verdict::Problem, &format!("{}: {}", status.state.name(), error.unwrap_or_default()));
            }
            (_, Some(error)) => report(Verdict::Warning, error),
            (State::Stopped, _) => {
                if let Some(why) = missing_program(engine, id).await {
                    report(Verdict::Problem, &why);
                }
            }
            _ => {}
        }
        for AgentInstance { agent, error, .. } in status.agents.iter().filter(|own| own.error != status.error)
        {
            if let Some(error) = error.as_deref().and_then(|error| error.lines().next()) {
                report(Verdict::Warning, &format!("the instance of the agent {agent}: {error}"));
            }
        }
        let own = engine.membership().map(|membership| &membership.own.name);
        for there in status.hosts.iter().filter(|there| Some(&there.host) != own) {
            let Some(error) = there.error.as_deref().and_then(|error| error.lines().next()) else {
                continue;
            };
            let is_down = [State::Failed, State::Backoff].iter().any(|state| state.name() == there.state);
            let verdict = if is_down { Verdict::Problem } else { Verdict::Warning };
            report(verdict, &format!("{} on the host {}: {error}", there.state, there.host));
        }
        if status.enabled && status.sandbox.mode == Sandbox::Off && engine.config().sandbox != Sandbox::Off {
            report(Verdict::Warning, "its sandbox is off");
        }
        if status.kind == "mcp" && !status.per_agent {
            let hint = format!(
                "`modhost policy set {id} instances per-agent` gives each its own, which starts with no data"
            );
            let detail = "all agents share its instance, and so see each other's data";
            checks.push(Verdict::Warning.on(&format!("mod {id}"), detail, Some(&hint)));
        }
    }
    for id in engine.config().mods.keys().filter(|id| !all.iter().any(|status| status.id == id.as_str())) {
        let detail = format!("modhost.toml has [mods.{id}], and no such mod is installed");
        checks.push(Verdict::Warning.on("config", detail, Some("correct the id, or remove the table")));
    }
    Ok(checks)
}

async fn has_agents_secrets(engine: &Engine, id: &str) -> bool {
    values::secrets(engine, id)
        .await
        .is_ok_and(|secrets| secrets.iter().any(|secret| !secret.agents.is_empty()))
}

/// What would keep a mod from starting under a host that is started from here.
async fn missing_program(engine: &Engine, name: &str) -> Option<String> {
    let (_, release) = engine.current(name).await.ok()?;
    let name = match (release.manifest.program.as_ref()?, release.manifest.dependencies) {
        // Its program may be among its dependencies, which only their installer can put there.
        (_, Some(installer)) => installer.program().into(),
        (program, None) if program.is_burrow() => "node".into(),
        (program, None) => program.words().first()?.replace(PACKAGE, "."),
    };
    if references(&name).next().is_some() {
        return None;
    }
    program::find(&name, &release.folder, &env::var_os("PATH")?)
        .and_then(|found| program::check(&found))
        .err()
}

fn check_user() -> Check {
    let hint = Some("run the host as a user of its own");
    if process::runs_as_root() {
        return Verdict::Warning.on(
            "user",
            "the host runs as root, so a mod acts as root on the paths that it is given",
            hint,
        );
    }
    Verdict::Ok.on("user", "the host does not run as root", None)
}
