//! Shows a plan, and how it went.

use modhost_agents::catalog::Credential;
use modhost_common::error::Code;
use modhost_set_up::{Applied, ChangeOutcome, SetUpChange};

use crate::{
    Outcome,
    terminal::{
        Cell, Table, output,
        output::{BAD, CAUTION, DIM, GOOD},
    },
};

pub fn print(applied: &Applied, is_printed_as_json: bool) -> Outcome {
    let Applied { dry_run, changes, credentials, warnings, .. } = applied;
    if !is_printed_as_json {
        let mut table = Table::default();
        for change in changes {
            let outcome = match change.outcome {
                ChangeOutcome::Planned => Cell::styled("planned", DIM),
                ChangeOutcome::Done => Cell::styled("done", GOOD),
                ChangeOutcome::Failed => Cell::styled("failed", BAD),
                ChangeOutcome::Skipped => Cell::styled("skipped", CAUTION),
            };
            table.row([outcome, (&change.action).into(), subject_of(change).into(), (&change.detail).into()]);
        }
        table.print("");
        for Credential { id, token, url } in credentials {
            output::note(&format!("This token for {url} is not shown again:"));
            output::print(output::one_line(&format!("{id} {token}")));
        }
    }
    warnings.iter().for_each(|warning| output::warn(warning));
    let count = |outcome| changes.iter().filter(|change| change.outcome == outcome).count();
    let mut failures: Vec<_> =
        changes.iter().filter_map(|change| Some((change, change.error.as_ref()?))).collect();
    // Changes that fail together have one error.
    failures.dedup_by_key(|(change, error)| (change.mod_id.clone(), *error));
    if !failures.is_empty() {
        let done = count(ChangeOutcome::Done);
        let all = changes.len();
        let listed = failures
            .iter()
            .map(|(change, error)| format!("\n{} {}: {error}", change.action, subject_of(change)));
        let message = format!("only {done} of {all} changes were made{}", listed.collect::<String>());
        return Err(Code::Conflict
            .because(message)
            .fix("correct that, and apply the file again to make the rest")
            .into());
    }
    let number = if changes.len() == 1 { "1 change".into() } else { format!("{} changes", changes.len()) };
    output::note(&match (changes.is_empty(), dry_run) {
        (true, _) => "Nothing to change.".into(),
        (false, true) => format!("It would make {number}. Nothing was changed."),
        (false, false) => format!("Made {number}."),
    });
    Ok(())
}

/// Lists the agent, the mod and the key in the order in which the action's own command takes them.
fn subject_of(SetUpChange { agent, mod_id, key, .. }: &SetUpChange) -> String {
    [agent, mod_id, key].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" ")
}
