//! `modhost models`.

use clap::{Args, Subcommand};
use modhost_common::{error::Code, net::web::is_loopback};
use modhost_protocol::services::Generation;
use modhost_services::models::{
    ConnectionChange,
    queries::{ConnectionRecord, Spending},
    verbs as model_verbs,
    verbs::{Connections, Days, ModelUsage, Trial},
};

use super::print_table;
use crate::{
    Outcome,
    args::examples,
    client::{Call, Client},
    mods::read_secret,
    terminal::{Cell, output, output::DIM},
};

#[derive(Subcommand)]
pub enum ModelVerb {
    /// List the connections
    #[command(after_help = examples(&["modhost models list"]))]
    List,
    /// Add a connection, or change what you name of one
    #[command(after_help = examples(&[
        "modhost models set local --adapter openai-chat --url http://127.0.0.1:11434/v1 --model qwen3",
        "modhost models set claude --adapter anthropic --model claude-sonnet-5-6 --key < key.txt",
    ]))]
    Set(ConnectionArgs),
    /// Ask a connection's model for one word
    #[command(after_help = examples(&["modhost models test local"]))]
    Test {
        /// The connection's name
        name: String,
        /// One of its models [default: the first]
        model: Option<String>,
    },
    /// Remove a connection with its key
    #[command(after_help = examples(&["modhost models remove local"]))]
    Remove {
        /// The connection's name
        name: String,
    },
    /// Show the tokens that each mod has used, and its budget
    #[command(after_help = examples(&["modhost models usage --days 30"]))]
    Usage {
        /// Today and the days before it
        #[arg(long, default_value_t = 7)]
        days: u32,
    },
    /// Limit the tokens that a mod may use in a day
    #[command(after_help = examples(&["modhost models budget digest 200000", "modhost models budget digest --none"]))]
    Budget {
        /// The mod's id
        id: String,
        /// Input and output together
        #[arg(required_unless_present = "none")]
        tokens: Option<u64>,
        /// Remove its budget
        #[arg(long, conflicts_with = "tokens")]
        none: bool,
    },
}

#[derive(Args)]
pub struct ConnectionArgs {
    /// The connection's name
    pub name: String,
    /// openai-chat (also for Ollama, vLLM and llama.cpp), openai-responses or anthropic
    #[arg(long)]
    pub adapter: Option<String>,
    /// The API's base [default: the provider's own]
    #[arg(long)]
    pub url: Option<String>,
    /// A model that mods may use; the first is the default
    #[arg(long)]
    pub model: Vec<String>,
    /// Take its key from standard input, or ask for it
    #[arg(long)]
    pub key: bool,
    /// Remove its key
    #[arg(long, conflicts_with = "key")]
    pub no_key: bool,
    /// The size of its models' context; 0 removes it
    #[arg(long, value_name = "TOKENS")]
    pub context: Option<u64>,
    /// Give it the requests that name no connection
    #[arg(long)]
    pub default: bool,
}

pub async fn run(client: &Client<'_>, verb: ModelVerb) -> Outcome {
    let (call, done) = match verb {
        ModelVerb::List => {
            return client
                .show(Call::to(model_verbs::LIST_CONNECTIONS, []), print_connections)
                .await
                .map(drop);
        }
        ModelVerb::Usage { days } => {
            return client
                .show(Call::to(model_verbs::MODEL_USAGE, []).query(&Days { days: Some(days) }), print_usage)
                .await
                .map(drop);
        }
        ModelVerb::Test { name, model } => return test(client, &name, model).await,
        ModelVerb::Set(given) => return set(client, given).await,
        ModelVerb::Remove { name } => {
            (Call::to(model_verbs::REMOVE_CONNECTION, [&name]).ignoring_answer(), format!("Removed {name}."))
        }
        ModelVerb::Budget { id, tokens: None, .. } => {
            (Call::to(model_verbs::REMOVE_BUDGET, [&id]).ignoring_answer(), format!("{id} has no budget."))
        }
        ModelVerb::Budget { id, tokens: Some(tokens), .. } => (
            Call::to(model_verbs::SET_BUDGET, [&id])
                .json(&model_verbs::Budget { daily_tokens: Some(tokens) })
                .ignoring_answer(),
            format!("{id} may use {tokens} tokens a day."),
        ),
    };
    client.ask(call).await.map(|_| output::note(&done))
}

async fn set(client: &Client<'_>, given: ConnectionArgs) -> Outcome {
    let ConnectionArgs { name, adapter, url, model, key, no_key, context, default } = given;
    let typed =
        key.then(|| read_secret("the key").map_err(|error| error.fix("pipe the key in, or leave --key out")));
    let key = typed.transpose()?.or(no_key.then(String::new));
    let models = Some(model).filter(|models| !models.is_empty());
    let change = ConnectionChange {
        adapter,
        url,
        key,
        models,
        context_tokens: context,
        default: default.then_some(true),
    };
    let saved: ConnectionRecord =
        client.ask(Call::to(model_verbs::SET_CONNECTION, [&name]).json(&change)).await?;
    let is_exposed =
        reqwest::Url::parse(&saved.url).is_ok_and(|url| url.scheme() == "http" && !is_loopback(&url));
    if saved.has_key && is_exposed {
        output::warn("its key crosses the network unencrypted; use an https:// URL if there is one");
    }
    output::note(&format!("Saved {name}. Try it with `modhost models test {name}`."));
    Ok(())
}

async fn test(client: &Client<'_>, name: &str, model: Option<String>) -> Outcome {
    let generation: Generation =
        client.ask(Call::to(model_verbs::TEST_CONNECTION, [name]).json(&Trial { model })).await?;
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
