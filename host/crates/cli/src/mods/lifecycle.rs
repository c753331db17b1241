//! `enable`, `disable`, `restart`, `rollback`, `move` and `uninstall`.

use std::{fs::File, path::Path};

use indicatif::ProgressBar;
use modhost_common::error::IoContext;
use modhost_engine::backup::read;
use modhost_engine::operations::{
    folders::{
        Moved, verbs as folder_verbs,
        verbs::{Destination, MoveRequest},
    },
    lifecycle::{
        Uninstalled, verbs as lifecycle_verbs,
        verbs::{RollbackRequest, UninstallOptions},
    },
    status::Status,
};

use super::{install, reload, show, updates};
use crate::{
    Outcome,
    args::{Lifecycle, OneMod},
    client::{Call, Client},
    terminal::{output, signals::until_interrupted},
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
        Lifecycle::Move { id, to, from, as_is } => move_to(client, &id, to, from.as_deref(), as_is).await,
        Lifecycle::Uninstall { id, purge } => uninstall(client, &id, purge).await,
        Lifecycle::Reload { allow_new_permissions } => reload::run(client, allow_new_permissions).await,
    }
}

async fn change<B>(client: &Client<'_>, done: &str, call: Call<Status, B>) -> Outcome<Status> {
    client.ask(call).await.inspect(|status| show::tell(done, status))
}

async fn move_to(client: &Client<'_>, id: &str, host: String, backup: Option<&Path>, as_is: bool) -> Outcome {
    let done = format!("{id} is on the host {host}.");
    let Moved { warnings, .. } = match backup {
        Some(backup) => {
            let file =
                File::open(backup).cannot("read", backup).map_err(|error| error.fix("check the path"))?;
            read::check(&file, backup)?;
            let call = Call::to(folder_verbs::RESTORE_FOLDER, [id]).query(&Destination { host });
            client.ask(call.upload(file, ProgressBar::hidden())).await?
        }
        None => client.ask(Call::to(folder_verbs::MOVE, [id]).json(&MoveRequest { host, as_is })).await?,
    };
    output::note(&done);
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

async fn uninstall(client: &Client<'_>, id: &str, purge: bool) -> Outcome {
    let call = Call::to(lifecycle_verbs::UNINSTALL, [id]).query(&UninstallOptions { purge });
    let Uninstalled { id, purged, warnings } = client.ask(call).await?;
    let rest = if purged { "are deleted" } else { "are kept; --purge deletes them" };
    output::note(&format!("Uninstalled {id}. Its settings, secrets and data {rest}."));
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}
