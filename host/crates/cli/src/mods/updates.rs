//! `modhost outdated` and `modhost update`. Git runs here, with the operator's own credentials.

use modhost_common::error::{Code, Result};
use modhost_engine::operations::{
    install::Latest,
    status::{Status, verbs as status_verbs},
};
use serde_json::json;

use super::{install, prompts, show};
use crate::{
    Outcome,
    args::InstallArgs,
    client::{Call, Client},
    terminal::{Cell, Table, output, output::CAUTION},
};

pub async fn outdated(client: &Client<'_>, pre: bool) -> Outcome {
    let mut table = Table::with_header(&["ID", "CURRENT", "LATEST", "SOURCE"]);
    let mut report = Vec::new();
    let mut failures = Vec::new();
    for (id, latest) in latest_releases(client, None, pre).await? {
        match latest {
            Ok(Latest { current, latest, outdated: true, source }) => {
                report.push(json!({"id": id, "current": current, "latest": latest, "source": source}));
                table.row([id.into(), current.into(), Cell::styled(latest, CAUTION), source.into()]);
            }
            Ok(_) => {}
            Err(error) => failures.push(format!("{id}: {error}")),
        }
    }
    match report.as_slice() {
        _ if client.global.json => output::json(&json!({"mods": report}).to_string()),
        [] if failures.is_empty() => {
            output::note("Each mod that came from a git tag has the highest release.")
        }
        [] => {}
        _ => table.print(""),
    }
    conclude("could not be checked", &failures)
}

pub async fn update(
    client: &Client<'_>,
    only: Option<&str>,
    pre: bool,
    allow_new_permissions: bool,
) -> Outcome {
    let mut updated = Vec::new();
    let mut failures = Vec::new();
    for (id, latest) in latest_releases(client, only, pre).await? {
        let outcome = match latest {
            Ok(Latest { outdated: false, .. }) => continue,
            Ok(Latest { source, .. }) => {
                install::send(
                    client,
                    &InstallArgs { source, allow_new_permissions, ..InstallArgs::default() },
                    Some(&id),
                )
                .await
            }
            Err(error) => Err(error.into()),
        };
        match outcome {
            Ok(installed) => {
                show::tell("Updated to", &installed.status);
                prompts::tell_needed(&id, &installed.unset);
                updated.push(installed);
            }
            Err(refusal) if only.is_some() => return Err(refusal),
            Err(refusal) => {
                let hint = refusal.error.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
                failures.push(format!("{id}: {}{hint}", refusal.error.message));
            }
        }
    }
    if client.global.json {
        output::json(&json!({"mods": updated}).to_string());
    } else if updated.is_empty() && failures.is_empty() {
        output::note("There is no higher release to update to.");
    }
    conclude("could not be updated", &failures)
}

/// Finds the latest release of each mod that came from a version tag. It fails if `only` names another mod.
async fn latest_releases(
    client: &Client<'_>,
    only: Option<&str>,
    pre: bool,
) -> Outcome<Vec<(String, Result<Latest>)>> {
    let mods = match only {
        Some(id) => vec![client.ask_quietly(Call::to(status_verbs::SHOW, [id])).await?],
        None => install::installed(client).await?,
    };
    let mut releases = Vec::new();
    for Status { id, source, .. } in mods {
        match Latest::of(&source, pre, prompts::has_terminal()).await {
            Some(latest) => releases.push((id, latest)),
            None if only.is_some() => return Err(Latest::has_no_tags(&id, &source).into()),
            None => {}
        }
    }
    Ok(releases)
}

fn conclude(what: &str, failures: &[String]) -> Outcome {
    match failures {
        [] => Ok(()),
        _ => Err(Code::Conflict.because(format!("some mods {what}\n{}", failures.join("\n"))).into()),
    }
}
