//! `modhost dev`: builds a mod and runs it in a host of its own, with its log inline.

use std::{net::SocketAddr, path::Path};

use modhost_protocol::{registrations::Route, routes::parameter_names};
use tempfile::TempDir;
use tokio::sync::broadcast::error::RecvError;

use super::{
    Outcome,
    args::Global,
    logs,
    output::{self, BOLD, paint},
    serve::{Served, Signals},
};
use crate::{
    config::Config,
    error::{Code, IoContext},
    operator::{InstallRequest, Operator, Status},
    package::build::{self, Profile},
    process::logs::Selection,
    root::Root,
    shell::quote,
    supervisor::State,
};

pub async fn run(global: &Global, source: &Path, listen: SocketAddr) -> Outcome {
    let scratch = TempDir::with_prefix("modhost-dev-").cannot("make a root in", &std::env::temp_dir())?;
    let root = Root::open(global.root.as_deref().unwrap_or(scratch.path()))?;
    // A scratch host takes nothing from the environment, which may name the real host's database.
    let mut config =
        if global.root.is_some() { Config::load(root.path())? } else { Config::new(root.path()) };
    config.listen = listen;
    // Ctrl-C also reaches the build, which then fails, and the scratch root is removed.
    let mut signals = Signals::listen()?;
    let built = build::build(source, Profile::Debug, Some(&root), &config.limits)?;
    let served = Served::start(config).await?;
    let outcome = tokio::select! {
        outcome = develop(&served, built.folder(), global.json) => outcome,
        () = signals.next() => Ok(()),
    };
    outcome.and(served.stop(&mut signals).await)
}

async fn develop(served: &Served, folder: &Path, as_json: bool) -> Outcome {
    let (operator, began) = (served.host.operator(), jiff::Timestamp::now());
    let installed = operator
        .install(InstallRequest { source: folder.into(), enable: false, allow_new_permissions: true })
        .await?;
    installed.warnings.iter().for_each(|warning| output::warn(warning));
    let id = &installed.status.id;
    let status = start(operator, id).await?;
    let (earlier, mut later) = operator.logs(id, Selection { last: usize::MAX, since: Some(began) }).await?;
    earlier.iter().for_each(|entry| output::aside(logs::line(entry)));
    introduce(served, &status, as_json);
    loop {
        match later.recv().await {
            Ok(entry) => output::aside(logs::line(&entry)),
            Err(RecvError::Lagged(count)) => output::warn(&format!("{count} log lines were skipped")),
            Err(RecvError::Closed) => return Ok(()),
        }
    }
}

/// A mod that needs a value is waited for: its author can set it from another terminal.
async fn start(operator: &Operator, id: &str) -> Outcome<Status> {
    let mut events = operator.supervisor()?.events();
    match operator.enable(id).await {
        Err(error) if error.code == Code::NeedsConfig => {
            let root = operator.base.root.path().to_string_lossy();
            output::note(
                &error.to_string().replace("`modhost ", &format!("`modhost --root {} ", quote(&root))),
            );
            while operator.status(id).await?.state == State::NeedsConfig {
                _ = events.recv().await;
            }
            Ok(operator.enable(id).await?)
        }
        // Its hint is about a host that goes on.
        Err(error) => Err(error.fix("correct the mod, and run this again").into()),
        Ok(status) => Ok(status),
    }
}

fn introduce(served: &Served, status: &Status, as_json: bool) {
    let (root, curl) = (served.host.operator().base.root.path().to_string_lossy(), curl_line(served, status));
    if as_json {
        let token = served.host.operator_token();
        let about =
            serde_json::json!({"url": served.url, "root": root, "token": token, "curl": curl, "mod": status});
        return output::json(&about.to_string());
    }
    let pids: Vec<_> = status.pids.iter().map(|pid| format!(", pid {pid}")).collect();
    output::aside(format_args!("\n{} is running at {}/api/mods/{0}{}", status.id, served.url, pids.concat()));
    status.routes.iter().for_each(|route| output::note(&format!("  {} {}", route.method, route.path)));
    status.tools.iter().for_each(|tool| output::note(&format!("  tool {}", tool.name)));
    output::note(&format!("Operate it with `modhost --root {} …`. Ctrl-C stops it. Try:\n", quote(&root)));
    output::print(paint(BOLD, output::one_line(&curl)));
    output::note("");
}

/// The request most likely to succeed with no knowledge of the mod, and to change nothing.
fn curl_line(served: &Served, status: &Status) -> String {
    let plain = |method: &str| {
        let is_plain =
            |route: &&Route| route.method == method && parameter_names(&route.path).next().is_none();
        let path = &status.routes.iter().find(is_plain)?.path;
        let url = reqwest::Url::parse(&format!("{}/api/mods/{}{path}", served.url, status.id)).ok()?;
        Some(quote(url.as_str()).into_owned())
    };
    let post = || {
        Some(format!(r#"-H 'Content-Type: application/json' -d '{{"hello": "world"}}' {}"#, plain("POST")?))
    };
    let request =
        plain("GET").or_else(post).unwrap_or_else(|| format!("{}/api/v1/mods/{}", served.url, status.id));
    format!("curl -H {} {request}", quote(&format!("Authorization: Bearer {}", served.host.operator_token())))
}
