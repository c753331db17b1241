//! Gets the values that a new mod needs. None leaves the operator's environment without their consent.

use std::{
    env,
    io::{self, IsTerminal},
};

use axum::http::Method;
use serde::de::IgnoredAny;

use super::{
    Outcome,
    client::{Call, Client},
    output::{self, one_line},
    values::TEXT,
};
use crate::{operator::UnsetValue, shell::quote};

pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Returns those that are still unset.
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
        let given = match inherited {
            Some(text) if from_env => Some(text),
            inherited if value.required && has_terminal() && !client.global.json => {
                // Aside, so that Ctrl-C is heard.
                let value = value.clone();
                tokio::task::spawn_blocking(move || ask(&value, inherited)).await.unwrap_or_default()
            }
            _ => None,
        };
        let Some(text) = given else {
            left.push(value);
            continue;
        };
        let call = Call::new(Method::PUT, &["mods", id, &format!("{}s", value.kind), &value.key]);
        client.ask_quietly::<IgnoredAny>(call.body(TEXT, text)).await?;
        output::note(&format!("Set the {} {}.", value.kind, one_line(&value.key)));
    }
    Ok(left)
}

pub fn tell_needed(id: &str, unset: &[UnsetValue]) {
    for UnsetValue { kind, key, .. } in unset.iter().filter(|value| value.required) {
        let value = if kind == "setting" { " VALUE" } else { "" };
        output::note(&format!(
            "It needs the {kind} {key}: run `modhost {kind}s set {id} {}{value}`.",
            quote(key)
        ));
    }
}

fn ask(value: &UnsetValue, inherited: Option<String>) -> Option<String> {
    let about = value.description.as_ref().map(|text| format!(": {}", one_line(text))).unwrap_or_default();
    output::note(&format!("It needs the {} {}{about}", value.kind, one_line(&value.key)));
    if let Some((name, text)) = value.variable.as_ref().zip(inherited)
        && ["y", "yes"]
            .contains(&&*read_line(&format!("Give it {name} from your environment? [y/N] "))?.to_lowercase())
    {
        return Some(text);
    }
    let typed = match value.kind.as_str() {
        "secret" => rpassword::prompt_password("Value (hidden; blank for later): ").ok(),
        _ => read_line("Value (blank for later): "),
    };
    typed.filter(|text| !text.trim().is_empty())
}

fn read_line(question: &str) -> Option<String> {
    anstream::eprint!("{question}");
    Some(io::stdin().lines().next()?.ok()?.trim().into())
}
