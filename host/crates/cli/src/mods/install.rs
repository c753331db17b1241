//! `modhost install`. Downloads and git run here and not in the host, so that they have the operator's credentials.

use std::{env, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use modhost_common::{
    config::{Config, Limits},
    error::{Code, Result},
    root::Root,
};
use modhost_engine::{
    operations::{
        install::{InstallOutcome, InstallRequest, Installed, Upload, verbs as install_verbs},
        lifecycle::verbs as lifecycle_verbs,
        status::{Probation, Status, verbs as status_verbs},
    },
    supervisor::State,
};
use modhost_package::{
    build,
    build::{Built, Profile},
    source::{Contents, FetchedPackage, Fetching, Source},
};
use serde_json::json;

use super::{prompts, show};
use crate::{
    Outcome,
    args::InstallArgs,
    client::{Call, Client},
    terminal::output,
    usage_error,
};

const VERDICT_POLL: Duration = Duration::from_millis(250);

pub async fn run(client: &Client<'_>, arguments: InstallArgs) -> Outcome {
    // Enabling is a later request, so that the install is reported even if the start fails.
    let Installed { mut status, outcome, warnings, mut unset } = send(client, &arguments, None).await?;
    let done = match outcome {
        InstallOutcome::Installed => "Installed",
        InstallOutcome::Upgraded => "Upgraded to",
        InstallOutcome::Unchanged => "Already installed:",
    };
    show::tell(done, &status);
    let is_enabling =
        arguments.enable && (!status.enabled || !matches!(status.state, State::Running | State::Idle));
    if is_enabling || arguments.allow_new_permissions || !status.enabled {
        show::tell_permissions(&status);
    }
    let unset_before = unset.len();
    let as_of_before = status.dependencies_as_of;
    unset = prompts::fill(client, &status.id, unset, arguments.from_env).await?;
    if is_enabling {
        status = client.ask_quietly(Call::to(lifecycle_verbs::ENABLE, [&status.id])).await?;
        show::tell("Enabled", &status);
    } else if unset.len() < unset_before {
        status = client.ask_quietly(Call::to(status_verbs::SHOW, [&status.id])).await?;
        if as_of_before != status.dependencies_as_of
            && let Some(note) = show::dependencies(&status)
        {
            output::warn(&note);
        }
    }
    prompts::tell_needed(&status.id, &unset);
    if !status.enabled {
        output::note(&format!("Start it with `modhost enable {}`.", status.id));
    }
    if arguments.wait {
        status = await_verdict(client, status).await?;
    }
    if client.global.json {
        output::json(&json!(Installed { status, outcome, warnings, unset }).to_string());
    }
    Ok(())
}

/// Returns the status once the release has passed its probation, or at once if it is on none.
async fn await_verdict(client: &Client<'_>, mut status: Status) -> Outcome<Status> {
    let (id, digest) = (status.id.clone(), status.release.clone());
    let is_pending = matches!(status.probation, Some(Probation::Pending));
    if is_pending {
        output::note("Waiting for the verdict on this release.");
    }
    loop {
        let why = match &status.probation {
            Some(Probation::Failed { release, message, .. }) if Some(release) == digest.as_ref() => {
                message.clone()
            }
            _ if status.release != digest => "was given another release before the verdict".into(),
            Some(Probation::Pending) if !is_judged(status.state) => {
                format!("is {}, so there is no verdict yet", status.state.name())
            }
            Some(Probation::Pending) => {
                tokio::time::sleep(VERDICT_POLL).await;
                status = client.ask_quietly(Call::to(status_verbs::SHOW, [&id])).await?;
                continue;
            }
            _ => {
                if is_pending {
                    output::note("It has passed its probation.");
                }
                return Ok(status);
            }
        };
        return Err(Code::StartFailed
            .because(format!("`{id}` {why}"))
            .fix(format!("see `modhost show {id}`"))
            .into());
    }
}

fn is_judged(state: State) -> bool {
    !matches!(state, State::Disabled | State::Stopped | State::NeedsConfig | State::Invalid)
}

/// Fetches the package if need be, and installs it. If `id` is given, the package must have that id.
pub async fn send(client: &Client<'_>, arguments: &InstallArgs, id: Option<&str>) -> Outcome<Installed> {
    let InstallArgs { source, sha256, build, allow_new_permissions, .. } = arguments;
    let mut source = Source::parse(source)?;
    if source.is_untagged() {
        let installed = installed(client).await?;
        source = source.with_pre_releases(arguments.pre, installed.iter().map(|status| &status.source));
    }
    let is_remote = client.global.host.is_some();
    let root = if is_remote { None } else { Some(Root::open(&client.global.root()?)?) };
    let limits = root
        .as_ref()
        .map_or(Ok(Limits::default()), |root| Config::load(root.path()).map(|config| config.limits))?;
    let installed = match &source {
        Source::Path(path) if !build && !is_remote => {
            let source = modhost_package::package_folder(path)?;
            let source = source.to_str().ok_or_else(|| {
                Code::InvalidArguments
                    .because(format!("{} is not UTF-8", source.display()))
                    .fix("rename the folder")
            })?;
            let request = InstallRequest {
                source: source.into(),
                sha256: sha256.clone(),
                id: id.map(Into::into),
                enable: false,
                allow_new_permissions: *allow_new_permissions,
            };
            client.ask_quietly(Call::to(install_verbs::INSTALL, []).json(&request)).await?
        }
        _ => {
            let FetchedPackage { contents, provenance, signature, name, warning } =
                fetch(&source, arguments, root.as_ref(), &limits).await?;
            if let Some(warning) = &warning {
                output::warn(warning);
            }
            let Contents::Archive(archive) = contents else {
                return Err(modhost_package::has_no_checksum(&name).into());
            };
            let upload = Upload {
                location: provenance.location,
                revision: provenance.revision,
                signature,
                sha256: sha256.clone(),
                id: id.map(Into::into),
                enable: false,
                allow_new_permissions: *allow_new_permissions,
            };
            let progress = if is_remote { progress_bar("Uploading") } else { ProgressBar::hidden() };
            client
                .ask_quietly(Call::to(install_verbs::UPLOAD, []).query(&upload).upload(archive, progress))
                .await?
        }
    };
    installed.warnings.iter().for_each(|warning| output::warn(warning));
    Ok(installed)
}

pub async fn fetch(
    source: &Source,
    arguments: &InstallArgs,
    root: Option<&Root>,
    limits: &Limits,
) -> Result<FetchedPackage> {
    let is_file = matches!(source, Source::Url(_)) || matches!(source, Source::Path(path) if path.is_file());
    match source {
        _ if arguments.sha256.is_some() && !is_file => {
            Err(modhost_package::has_no_checksum(&source.location()))
        }
        Source::Path(path) if arguments.build => {
            build::build(path, Profile::Release, root.map(Root::path), limits).await?.into_package(limits)
        }
        Source::Path(path) => Built::as_it_is(path)?.into_package(limits),
        _ if arguments.build => {
            usage_error("--build takes a folder; clone or unpack the source, and name that")
        }
        _ => {
            let bar = progress_bar("Downloading");
            let folder = env::temp_dir();
            let on_progress = |received, total: Option<u64>| {
                bar.set_length(total.unwrap_or(received));
                bar.set_position(received);
            };
            let may_ask = prompts::has_terminal();
            let is_pinned = arguments.sha256.is_some();
            source
                .fetch(&Fetching { folder: &folder, limits, may_ask, is_pinned, on_progress: &on_progress })
                .await
        }
    }
}

/// It shows only on a terminal, and only once it moves.
pub fn progress_bar(activity: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(activity).with_finish(ProgressFinish::AndClear)
}

pub async fn installed(client: &Client<'_>) -> Outcome<Vec<Status>> {
    Ok(client.ask_quietly(Call::to(status_verbs::LIST, [])).await?.mods)
}
