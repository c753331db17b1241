//! `modhost reload`.

use modhost_common::error::Code;
use modhost_engine::operations::{
    install::{DropInOutcome, Reloaded},
    reload::{
        ConfigReport, ReloadReport,
        verbs::{RELOAD, ReloadRequest},
    },
};

use super::show;
use crate::{
    Outcome,
    client::{Call, Client},
    terminal::{
        Cell, Table, output,
        output::{BAD, DIM, GOOD},
    },
};

pub async fn run(client: &Client<'_>, allow_new_permissions: bool) -> Outcome {
    let call = Call::to(RELOAD, []).json(&ReloadRequest { allow_new_permissions });
    let ReloadReport { mods, config } = client.show(call, |report| print_outcomes(&report.mods)).await?;
    config_taken_up(&config).iter().for_each(|line| output::note(line));
    config_not_taken_up(&config).iter().for_each(|line| output::warn(line));
    mods.iter().flat_map(|one| &one.warnings).for_each(|warning| output::warn(warning));
    let failures = Vec::from_iter(drop_in_failures(&mods));
    if !failures.is_empty() {
        let message = format!(
            "{} of {} drop-ins were not taken up\n{}",
            failures.len(),
            mods.len(),
            failures.join("\n")
        );
        return Err(Code::InvalidPackage
            .because(message)
            .fix("what was installed before serves on; correct them and reload")
            .into());
    }
    if !config.failures.is_empty() {
        let message = format!("modhost.toml is in force, and {}", config.failures.join("\n"));
        return Err(Code::StartFailed.because(message).into());
    }
    Ok(())
}

/// Writes to the host's log what the command prints.
pub fn log(ReloadReport { mods, config }: &ReloadReport) {
    tracing::info!("{}", config_taken_up(config).unwrap_or("Reloaded.".into()));
    let problems =
        config_not_taken_up(config).into_iter().chain(config.failures.clone()).chain(drop_in_failures(mods));
    problems.for_each(|problem| tracing::warn!("{problem}"));
}

fn config_taken_up(ConfigReport { changed, .. }: &ConfigReport) -> Option<String> {
    (!changed.is_empty()).then(|| format!("Took up from modhost.toml: {}.", changed.join(", ")))
}

fn config_not_taken_up(ConfigReport { need_restart, .. }: &ConfigReport) -> Option<String> {
    (!need_restart.is_empty())
        .then(|| format!("restart the host to take up from modhost.toml: {}", need_restart.join(", ")))
}

fn drop_in_failures(mods: &[Reloaded]) -> impl Iterator<Item = String> {
    mods.iter().filter_map(|one| Some(format!("{}: {}", one.id, one.error.as_ref()?)))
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
