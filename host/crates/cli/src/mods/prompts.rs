//! Gets the values that a new mod needs. None is taken from the operator's environment without their consent.

use std::{env, io, io::IsTerminal};

use modhost_common::error::Code;
use modhost_engine::operations::values::{UnsetValue, verbs as value_verbs};
use modhost_package::servers::anchored;
use modhost_protocol::{messages::ValueKind, shell::operand, text::one_line};

use crate::{
    Outcome,
    client::{Call, Client, TEXT},
    terminal::output,
};

pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks for the values, or takes them from the environment. Returns those that are still unset.
pub async fn fill(
    client: &Client<'_>,
    id: &str,
    mut unset: Vec<UnsetValue>,
    from_env: bool,
) -> Outcome<Vec<UnsetValue>> {
    // The last required one starts the server, which should have the others by then.
    unset.sort_by_key(|value| value.required);
    let mut left = Vec::new();
    for value in unset {
        let inherited = value
            .variable
            .as_ref()
            .and_then(|name| env::var(name).ok())
            .filter(|text| !text.trim().is_empty());
        let is_asked =
            value.required && has_terminal() && !client.global.json && !(from_env && inherited.is_some());
        let mut inherited = inherited.filter(|_| from_env || is_asked);
        loop {
            let about = value.clone();
            let from_variable = inherited.take();
            // The prompt blocks, so it gets its own thread, and Ctrl-C is still handled.
            let given = if is_asked {
                tokio::task::spawn_blocking(move || ask(&about, from_variable)).await.unwrap_or_default()
            } else {
                from_variable
            };
            let Some(text) = given else { break left.push(value) };
            match store(client, id, &value, text).await {
                Ok(_) => {
                    break output::note(&format!(
                        "Set the {} {}.",
                        value.kind.as_str(),
                        one_line(&value.key)
                    ));
                }
                Err(refusal)
                    if is_asked && refusal.error.code == Code::InvalidArguments.name_and_status().0 =>
                {
                    _ = output::report(&refusal, false)
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }
    Ok(left)
}

pub fn tell_needed(id: &str, unset: &[UnsetValue]) {
    for UnsetValue { kind, key, .. } in unset.iter().filter(|value| value.required) {
        let value = if *kind == ValueKind::Setting { " VALUE" } else { "" };
        let kind = kind.as_str();
        output::note(&format!(
            "It needs the {kind} {key}: run `modhost {kind}s set {id} {}{value}`.",
            operand(key)
        ));
    }
}

fn ask(value: &UnsetValue, inherited: Option<String>) -> Option<String> {
    let about = value.description.as_ref().map(|text| format!(": {}", one_line(text))).unwrap_or_default();
    output::note(&format!("It needs the {} {}{about}", value.kind.as_str(), one_line(&value.key)));
    if let Some((name, text)) = value.variable.as_ref().zip(inherited)
        && ["y", "yes"]
            .contains(&&*read_line(&format!("Give it {name} from your environment? [y/N] "))?.to_lowercase())
    {
        return Some(text);
    }
    let typed = match value.kind {
        ValueKind::Secret => rpassword::prompt_password("Value (hidden; blank for later): ").ok(),
        // No shell is there to expand `~`.
        ValueKind::Setting => read_line("Value (blank for later): ").map(|typed| anchored(&typed, None)),
    };
    typed.filter(|text| !text.trim().is_empty())
}

fn read_line(question: &str) -> Option<String> {
    anstream::eprint!("{question}");
    Some(io::stdin().lines().next()?.ok()?.trim().into())
}

async fn store(client: &Client<'_>, id: &str, value: &UnsetValue, text: String) -> Outcome {
    let call = match value.kind {
        ValueKind::Secret => Call::to(value_verbs::SET_SECRET, [id, &value.key]).ignoring_answer(),
        ValueKind::Setting => Call::to(value_verbs::SET_SETTING, [id, &value.key]).ignoring_answer(),
    };
    client.ask_quietly(call.body(TEXT, text)).await.map(drop)
}
