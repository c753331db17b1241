//! `modhost models`.

use axum::http::Method;
use modhost_protocol::services::Generation;
use serde::de::IgnoredAny;
use serde_json::json;

use super::print_table;
use crate::{
    cli::{
        Outcome,
        args::services::{ConnectionArgs, ModelVerb},
        client::{Call, Client},
        output::{self, DIM},
        table::Cell,
        values::read_secret,
    },
    error::Code,
    http::Connections,
    operator::ModelUsage,
    store::{ConnectionRecord, Spending},
};

pub async fn run(client: &Client<'_>, verb: ModelVerb) -> Outcome {
    let (call, done) = match verb {
        ModelVerb::List => {
            return client.show(Call::get(&["models", "connections"]), print_connections).await.map(drop);
        }
        ModelVerb::Usage { days } => {
            return client
                .show(Call::get(&["models", "usage"]).query("days", Some(days)), print_usage)
                .await
                .map(drop);
        }
        ModelVerb::Test { name, model } => return test(client, &name, model).await,
        ModelVerb::Set(given) => return set(client, given).await,
        ModelVerb::Remove { name } => {
            (Call::new(Method::DELETE, &["models", "connections", &name]), format!("Removed {name}."))
        }
        ModelVerb::Budget { id, tokens: None, .. } => {
            (Call::new(Method::DELETE, &["mods", &id, "budget"]), format!("{id} has no budget."))
        }
        ModelVerb::Budget { id, tokens: Some(tokens), .. } => (
            Call::new(Method::PUT, &["mods", &id, "budget"]).json(&json!({"dailyTokens": tokens})),
            format!("{id} may use {tokens} tokens a day."),
        ),
    };
    client.ask::<IgnoredAny>(call).await.map(|_| output::note(&done))
}

async fn set(client: &Client<'_>, given: ConnectionArgs) -> Outcome {
    let ConnectionArgs { name, adapter, url, model, key, no_key, context, default } = given;
    let typed =
        key.then(|| read_secret("the key").map_err(|error| error.fix("pipe the key in, or leave --key out")));
    let (key, models) =
        (typed.transpose()?.or(no_key.then(String::new)), Some(model).filter(|models| !models.is_empty()));
    let change = json!({"adapter": adapter, "url": url, "key": key, "models": models, "contextTokens": context, "default": default.then_some(true)});
    let saved: ConnectionRecord =
        client.ask(Call::new(Method::PUT, &["models", "connections", &name]).json(&change)).await?;
    let is_exposed = reqwest::Url::parse(&saved.url)
        .is_ok_and(|url| url.scheme() == "http" && !crate::web::is_loopback(&url));
    if saved.has_key && is_exposed {
        output::warn("its key crosses the network unencrypted; use an https:// URL if there is one");
    }
    output::note(&format!("Saved {name}. Try it with `modhost models test {name}`."));
    Ok(())
}

async fn test(client: &Client<'_>, name: &str, model: Option<String>) -> Outcome {
    let generation: Generation = client
        .ask(Call::post(&["models", "connections", name, "test"]).json(&json!({"model": model})))
        .await?;
    if let Some(error) = generation.error {
        let fix = format!("check its URL, key and models, and change them with `modhost models set {name}`");
        return Err(Code::SourceUnavailable.because(format!("{name} failed: {error}")).fix(fix).into());
    }
    output::note(&format!("{} answered: {}", generation.model, output::one_line(generation.text.trim())));
    Ok(())
}

fn print_connections(Connections { connections, .. }: &Connections) {
    let rows = connections.iter().map(|each| {
        let name = format!("{}{}", each.id, if each.default { " (default)" } else { "" });
        let key = if each.has_key { "set".into() } else { Cell::styled("none", DIM) };
        [name.into(), (&each.adapter).into(), (&each.url).into(), key, each.models.join(", ").into()]
    });
    print_table(
        ["CONNECTION", "ADAPTER", "URL", "KEY", "MODELS"],
        rows,
        "No model is connected. `modhost models set --help` shows how.",
    );
}

fn print_usage(ModelUsage { today, usage, budgets }: &ModelUsage) {
    let rows = usage.iter().map(|Spending { account, requests, input_tokens, output_tokens }| {
        let model = format!("{}/{}", account.connection, account.model);
        [
            account.day.clone(),
            account.mod_id.clone(),
            model,
            requests.to_string(),
            input_tokens.to_string(),
            output_tokens.to_string(),
        ]
        .map(Cell::from)
    });
    print_table(
        ["DAY", "MOD", "MODEL", "REQUESTS", "INPUT", "OUTPUT"],
        rows,
        "No mod has used a model in that time.",
    );
    for (id, budget) in budgets {
        let todays = usage.iter().filter(|each| each.account.day == *today && each.account.mod_id == *id);
        let used: i64 = todays.map(|each| each.input_tokens + each.output_tokens).sum();
        output::note(&format!("{id} has used {used} of its {budget} tokens today."));
    }
}
