//! `enable`, `disable`, `restart`, `rollback`, `uninstall` and `reload`.

use modhost_common::error::Code;
use modhost_engine::operations::{
    install::{
        DropInOutcome, Reloaded, verbs as install_verbs,
        verbs::{ReloadReport, ReloadRequest},
    },
    lifecycle::{
        Uninstalled, verbs as lifecycle_verbs,
        verbs::{RollbackRequest, UninstallOptions},
    },
    status::Status,
};

use super::{install, show, updates};
use crate::{
    Outcome,
    args::{Lifecycle, OneMod},
    client::{Call, Client},
    terminal::{
        Cell, Table, output,
        output::{BAD, DIM, GOOD},
        signals::until_interrupted,
    },
};

pub async fn run(client: &Client<'_>, verb: Lifecycle) -> Outcome {
    match verb {
        Lifecycle::Install(arguments) => until_interrupted(install::run(client, arguments)).await,
        Lifecycle::Outdated { pre } => updates::outdated(client, pre).await,
        Lifecycle::Update { id, pre, allow_new_permissions } => {
            until_interrupted(updates::update(client, id.as_deref(), pre, allow_new_permissions)).await
        }
        Lifecycle::Enable(OneMod { id }) => {
            change(client, "Enabled", Call::to(lifecycle_verbs::ENABLE, [&id]))
                .await
                .map(|status| show::tell_permissions(&status))
        }
        Lifecycle::Disable(OneMod { id }) => {
            let status = change(client, "Disabled", Call::to(lifecycle_verbs::DISABLE, [&id])).await?;
            status.last_stop.iter().flat_map(|stop| &stop.problems).for_each(|problem| output::warn(problem));
            Ok(())
        }
        Lifecycle::Restart(OneMod { id }) => {
            let done = if client.has_host().await? { "Restarted" } else { "Nothing to restart for" };
            change(client, done, Call::to(lifecycle_verbs::RESTART, [&id])).await.map(drop)
        }
        Lifecycle::Rollback { id, restore_data, allow_new_permissions } => {
            let request = RollbackRequest { restore_data, allow_new_permissions };
            let call = Call::to(lifecycle_verbs::ROLLBACK, [&id]).json(&request);
            change(client, "Rolled back to", call).await.map(|status| show::tell_permissions(&status))
        }
        Lifecycle::Uninstall { id, purge } => uninstall(client, &id, purge).await,
        Lifecycle::Reload { allow_new_permissions } => reload(client, allow_new_permissions).await,
    }
}

async fn change<B>(client: &Client<'_>, done: &str, call: Call<Status, B>) -> Outcome<Status> {
    client.ask(call).await.inspect(|status| show::tell(done, status))
}

async fn uninstall(client: &Client<'_>, id: &str, purge: bool) -> Outcome {
    let call = Call::to(lifecycle_verbs::UNINSTALL, [id]).query(&UninstallOptions { purge });
    let Uninstalled { id, purged, warnings } = client.ask(call).await?;
    let rest = if purged { "are deleted" } else { "are kept; --purge deletes them" };
    output::note(&format!("Uninstalled {id}. Its settings, secrets and data {rest}."));
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

async fn reload(client: &Client<'_>, allows_more: bool) -> Outcome {
    let call =
        Call::to(install_verbs::RELOAD, []).json(&ReloadRequest { allow_new_permissions: allows_more });
    let ReloadReport { mods } = client.show(call, |ReloadReport { mods }| print_outcomes(mods)).await?;
    mods.iter().flat_map(|one| &one.warnings).for_each(|warning| output::warn(warning));
    let failures: Vec<_> =
        mods.iter().filter_map(|one| Some(format!("{}: {}", one.id, one.error.as_ref()?))).collect();
    if failures.is_empty() {
        return Ok(());
    }
    let message =
        format!("{} of {} drop-ins were not taken up\n{}", failures.len(), mods.len(), failures.join("\n"));
    Err(Code::InvalidPackage
        .because(message)
        .fix("what was installed before serves on; correct them and reload")
        .into())
}

fn print_outcomes(mods: &[Reloaded]) {
    if mods.is_empty() {
        return output::note("There are no drop-ins in the root's mods/ folder.");
    }
    let mut table = Table::with_header(&["ID", "OUTCOME"]);
    for Reloaded { id, outcome, .. } in mods {
        let style = match outcome {
            DropInOutcome::Failed => BAD,
            DropInOutcome::Unchanged => DIM,
            _ => GOOD,
        };
        table.row([id.into(), Cell::styled(show::word(outcome), style)]);
    }
    table.print("");
}
