//! `modhost policy`.

use clap::Subcommand;
use modhost_engine::operations::{
    policy::{PolicyReport, verbs as policy_verbs},
    status::{PolicyValue, Status, verbs as status_verbs},
};
use serde_json::Value;

use super::show;
use crate::{
    Outcome,
    args::{OneMod, examples},
    client::{Call, Client, JSON},
    terminal::{Table, output},
};

#[derive(Subcommand)]
pub enum PolicyVerb {
    /// Override a field of a mod's manifest, at once and on every host
    #[command(after_help = examples(&[
        "modhost policy set notes timeouts.callMs 5000",
        "modhost policy set docs permissions.network false",
        r#"modhost policy set files permissions.write '["/srv/shared"]'"#,
    ]))]
    Set {
        /// The mod's id
        id: String,
        /// A key that `policy list` shows
        key: String,
        /// Its value; a list takes the place of the manifest's
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        value: String,
    },
    /// Return a field, or a group of them, to the manifest's value
    #[command(after_help = examples(&["modhost policy unset notes timeouts.callMs", "modhost policy unset notes permissions"]))]
    Unset {
        /// The mod's id
        id: String,
        /// A key that `policy list` shows, or its part before the dot
        key: String,
    },
    /// List a mod's permissions, limits and timeouts, each with its source
    #[command(after_help = examples(&["modhost policy list notes"]))]
    List(OneMod),
}

pub async fn run(client: &Client<'_>, verb: PolicyVerb) -> Outcome {
    match verb {
        PolicyVerb::List(OneMod { id }) => {
            client.show(Call::to(policy_verbs::LIST, [&id]), print).await.map(drop)
        }
        PolicyVerb::Set { id, key, value } => {
            // A shell takes the quotes off a word such as "never".
            let value = serde_json::from_str(&value).unwrap_or(Value::String(value));
            let call = Call::to(policy_verbs::SET, [&id, &key]).body(JSON, value.to_string());
            change(client, &id, &key, call).await
        }
        PolicyVerb::Unset { id, key } => {
            change(client, &id, &key, Call::to(policy_verbs::UNSET, [&id, &key])).await
        }
    }
}

async fn change<B>(client: &Client<'_>, id: &str, key: &str, call: Call<PolicyReport, B>) -> Outcome {
    let PolicyReport { policy, warnings } = client.ask(call).await?;
    let is_changed = |field: &&PolicyValue| field.key == key || field.key.split('.').next() == Some(key);
    for field in policy.iter().filter(is_changed) {
        output::note(&format!(
            "{} of {id} is {} ({}).",
            field.key,
            show::policy_value(field),
            show::word(&field.source)
        ));
    }
    warnings.iter().for_each(|warning| output::warn(warning));
    if key.starts_with("permissions") || key == "sandbox" {
        let status: Status = client.ask_quietly(Call::to(status_verbs::SHOW, [id])).await?;
        show::tell_permissions(&status);
    }
    Ok(())
}

fn print(report: &PolicyReport) {
    let mut table = Table::with_header(&["KEY", "SOURCE", "VALUE"]);
    report.policy.iter().for_each(|field| table.row(show::policy_row(field)));
    table.print("");
}
