//! `modhost hooks`.

use clap::Subcommand;
use modhost_agents::catalog::hooks::{
    verbs as hook_verbs,
    verbs::{HookList, HookStatus},
};
use modhost_protocol::listeners::{Hook, OnFailure};

use super::print_table;
use crate::{
    Outcome,
    args::{OneMod, examples},
    client::{Call, Client},
    terminal::{
        Cell, output,
        output::{CAUTION, GOOD},
    },
};

#[derive(Subcommand)]
pub enum HookVerb {
    /// List the hooks, with what they have answered since the host started
    #[command(after_help = examples(&["modhost hooks list"]))]
    List,
    /// Let agents' calls go by a mod's hooks
    #[command(after_help = examples(&["modhost hooks pause guard"]))]
    Pause(OneMod),
    /// Put a mod's hooks back in force
    #[command(after_help = examples(&["modhost hooks resume guard"]))]
    Resume(OneMod),
}

pub async fn run(client: &Client<'_>, verb: HookVerb) -> Outcome {
    let (id, verb, done) = match verb {
        HookVerb::List => return client.show(Call::to(hook_verbs::LIST, []), print).await.map(drop),
        HookVerb::Pause(OneMod { id }) => {
            (id, hook_verbs::PAUSE, "is no longer asked or told about agents' calls")
        }
        HookVerb::Resume(OneMod { id }) => (id, hook_verbs::RESUME, "has its hooks in force"),
    };
    let HookList { hooks } = client.ask(Call::to(verb, [&id])).await?;
    if hooks.iter().any(|hook| hook.mod_id == id) {
        output::note(&format!("{id} {done}."))
    } else {
        output::note(&format!("{id} has no hooks at the moment. This holds for any that it registers."))
    }
    Ok(())
}

fn print(HookList { hooks }: &HookList) {
    let terms = |hook: Option<Hook>| {
        let blocks = |hook: Hook| if hook.on_failure == OnFailure::Block { ", or blocks" } else { "" };
        Cell::from(hook.map(|hook| format!("{} ms{}", hook.timeout_ms, blocks(hook))).unwrap_or_default())
    };
    let rows = hooks.iter().map(|HookStatus { mod_id, before, after, paused, tally }| {
        let state = if *paused { Cell::styled("paused", CAUTION) } else { Cell::styled("in force", GOOD) };
        let [passed, warned, blocked, failed, skipped] =
            [tally.passed, tally.warned, tally.blocked, tally.failed, tally.skipped]
                .map(|count| count.to_string().into());
        [mod_id.into(), state, terms(*before), terms(*after), passed, warned, blocked, failed, skipped]
    });
    print_table(
        ["MOD", "STATE", "BEFORE", "AFTER", "PASSED", "WARNED", "BLOCKED", "FAILED", "SKIPPED"],
        rows,
        "No enabled mod has a hook.",
    );
}
