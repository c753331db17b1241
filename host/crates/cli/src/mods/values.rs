//! `modhost settings` and `modhost secrets`.

use std::{
    collections::BTreeSet,
    env, io,
    io::{IsTerminal, Read},
};

use encoding_rs::UTF_8;
use modhost_common::error::{Code, Result};
use modhost_engine::{
    engine::verb::{NoBody, Verb},
    operations::values::{
        SecretInfo, verbs as value_verbs,
        verbs::{Deleted, RotateRequest, Rotated, SecretList, SettingList, Whose},
    },
};
use modhost_protocol::{
    RawJson,
    text::{misspelling_of, shorten},
};

use crate::{
    Outcome,
    args::{OneMod, OneValue, Secrets, Settings},
    client::{Call, Client, TEXT},
    terminal::{
        Cell, Table, output,
        output::{CAUTION, DIM, GOOD},
    },
    usage_error,
};

pub async fn settings(client: &Client<'_>, verb: Settings) -> Outcome {
    match verb {
        Settings::List { id, owner } => {
            let call = Call::to(value_verbs::LIST_SETTINGS, [&id]).query(&owner.query());
            client.show(call, print_settings).await.map(drop)
        }
        Settings::Get(OneValue { id, key, owner }) => {
            let print = |value: &RawJson| match value.parse::<String>() {
                Ok(text) => output::print(output::plain(&text)),
                Err(_) => output::json(value.as_str()),
            };
            client
                .show(Call::to(value_verbs::GET_SETTING, [&id, &key]).query(&owner.query()), print)
                .await
                .map(drop)
        }
        Settings::Set { at: OneValue { id, key, owner }, value } => {
            let secrets = list_secrets(client, &id).await;
            let call = Call::to(value_verbs::SET_SETTING, [&id, &key]).query(&owner.query());
            let stored: RawJson = client.ask(call.body(TEXT, value)).await?;
            output::note(&format!(
                "Set {key} of {id}{} to {}.",
                owner.suffix(),
                shorten(stored.as_str(), 200)
            ));
            if let Ok(SettingList { schemas, .. }) =
                client.ask_quietly(Call::to(value_verbs::LIST_SETTINGS, [&id])).await
            {
                warn_of_misspelling(&key, schemas.keys().map(String::as_str).collect());
            }
            warn_of_withheld(client, &id, &secrets).await;
            Ok(())
        }
        Settings::Unset(at) => delete(client, value_verbs::UNSET_SETTING, &at).await,
    }
}

pub async fn secrets(client: &Client<'_>, verb: Secrets) -> Outcome {
    match verb {
        Secrets::List(OneMod { id }) => {
            client.show(Call::to(value_verbs::LIST_SECRETS, [&id]), print_secrets).await.map(drop)
        }
        Secrets::Set { mistaken, .. } if !mistaken.is_empty() => usage_error(
            "a secret is not given as an argument, which other users and the shell's history can see; \
             leave it out to be asked for it, or pipe it in",
        ),
        Secrets::Set { at: OneValue { id, key, owner }, .. } => {
            let call = Call::to(value_verbs::SET_SECRET, [&id, &key])
                .query(&owner.query())
                .body(TEXT, read_secret(&key)?);
            // Asked first, because afterwards a misspelt key is listed like a declared one.
            let known = list_secrets(client, &id).await;
            client.ask(call).await?;
            output::note(&format!("Set the secret {key} of {id}{}.", owner.suffix()));
            warn_of_misspelling(&key, known.iter().map(|secret| &*secret.key).collect());
            warn_of_withheld(client, &id, &known).await;
            Ok(())
        }
        Secrets::Clear(at) => delete(client, value_verbs::CLEAR_SECRET, &at).await,
        Secrets::RotateKey => rotate_key(client).await,
    }
}

/// The list is only used for warnings, so a failure yields an empty one.
async fn list_secrets(client: &Client<'_>, id: &str) -> Vec<SecretInfo> {
    let list = client.ask_quietly(Call::to(value_verbs::LIST_SECRETS, [id])).await;
    list.map(|list| list.secrets).unwrap_or_default()
}

/// When a new value changes a server's address, its other secrets are withheld from the new address.
async fn warn_of_withheld(client: &Client<'_>, id: &str, before: &[SecretInfo]) {
    let had: BTreeSet<_> = before.iter().filter(|secret| secret.set).map(|secret| &secret.key).collect();
    if had.is_empty() {
        return;
    }
    for SecretInfo { key, kept_for, .. } in list_secrets(client, id).await {
        if kept_for.is_some() && had.contains(&key) {
            let set = format!("modhost secrets set {id} {}", modhost_protocol::shell::operand(&key));
            output::warn(&format!(
                "the secret `{key}` stays with the address before; give the new one its own with `{set}`"
            ));
        }
    }
}

async fn delete(
    client: &Client<'_>,
    verb: Verb<2, Deleted, NoBody, Whose>,
    OneValue { id, key, owner }: &OneValue,
) -> Outcome {
    let Deleted { existed } = client.ask(Call::to(verb, [id, key]).query(&owner.query())).await?;
    let suffix = owner.suffix();
    output::note(&if existed {
        format!("Deleted {key} of {id}{suffix}.")
    } else {
        format!("{key} of {id} had no stored value{suffix}.")
    });
    Ok(())
}

async fn rotate_key(client: &Client<'_>) -> Outcome {
    let key = env::var("MODHOST_NEW_MASTER_KEY").ok().filter(|key| !key.is_empty());
    let Rotated { secrets, location } =
        client.ask(Call::to(value_verbs::ROTATE_KEY, []).json(&RotateRequest { key })).await?;
    output::note(&format!("Secrets now encrypted under the new key: {secrets}."));
    output::note(&match location.as_str() {
        "MODHOST_MASTER_KEY" => "Put the new key in MODHOST_MASTER_KEY before the next start.".into(),
        _ => format!("It is in {location}. Back it up; a backup of the store from before needs the old key."),
    });
    Ok(())
}

/// Any key may be set, so a typo would otherwise go unnoticed.
fn warn_of_misspelling(key: &str, known: Vec<&str>) {
    if let Some(near) = misspelling_of(key, known) {
        output::warn(&format!("the mod has `{near}`; did you mean that?"));
    }
}

pub fn read_secret(key: &str) -> Result<String> {
    let refuse = |why: String| Code::InvalidArguments.because(format!("the secret was not set: {why}"));
    let secret = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("Value for {} (hidden): ", output::one_line(key)))
            .map_err(|why| refuse(why.to_string()))?
    } else {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map_err(|why| refuse(why.to_string()))?;
        decode_secret(&bytes)
            .ok_or_else(|| refuse("it is not text".into()).fix("encode binary data as base64"))?
    };
    if secret.is_empty() {
        return Err(
            refuse("no value was given".into()).fix("pipe one in; `modhost secrets clear` deletes a secret")
        );
    }
    Ok(secret)
}

/// Decodes a secret from UTF-8, or from UTF-16 with a byte-order mark, and drops one final line break.
pub fn decode_secret(bytes: &[u8]) -> Option<String> {
    let (mut text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed {
        return None;
    }
    if encoding != UTF_8 {
        // PowerShell's redirection writes UTF-16, and changes the line breaks too.
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    Some(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).into())
}

fn print_settings(SettingList { settings, schemas, .. }: &SettingList) {
    let keys: BTreeSet<_> = settings.keys().chain(schemas.keys()).collect();
    if keys.is_empty() {
        return output::note("It has no settings.");
    }
    let mut table = Table::with_header(&["KEY", "VALUE", "ABOUT"]);
    for key in keys {
        let value =
            settings.get(key).map_or(Cell::styled("unset", DIM), |value| shorten(value.as_str(), 60).into());
        let about =
            schemas.get(key).and_then(|schema| schema["title"].as_str().or(schema["description"].as_str()));
        table.row([key.into(), value, about.unwrap_or_default().into()]);
    }
    table.print("");
}

fn print_secrets(SecretList { secrets }: &SecretList) {
    if secrets.is_empty() {
        return output::note("It has no secrets.");
    }
    let mut table = Table::with_header(&["KEY", "STATE", "ABOUT"]);
    for secret in secrets {
        let state = match (secret.set, secret.required) {
            (true, _) => Cell::styled("set", GOOD),
            (_, true) => Cell::styled("needed", CAUTION),
            _ => Cell::styled("unset", DIM),
        };
        let kept = secret.kept_for.as_ref().map(|other| format!("The stored value is for {other}"));
        let about = kept.or(secret.description.clone()).unwrap_or_default();
        table.row([Cell::from(&secret.key), state, about.into()]);
        if !secret.agents.is_empty() {
            let own = format!("These agents have their own: {}", secret.agents.join(", "));
            table.row(["".into(), "".into(), Cell::styled(own, DIM)]);
        }
    }
    table.print("");
}
