//! The commands for the services that mods use.

mod conversations;
mod events;
mod hooks;
mod jobs;
mod models;
mod points;
mod storage;
mod users;

use clap::Subcommand;
use modhost_engine::{
    engine::verb::{NoBody, Paged},
    operations::status::{ServiceStatus, verbs as status_verbs, verbs::ServiceList},
};
use modhost_protocol::services::{OperatorInfo, Page};
use modhost_services::operator::verbs as operator_verbs;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use self::{
    conversations::ConversationVerb, events::DeliveryVerb, hooks::HookVerb, jobs::JobVerb, models::ModelVerb,
    points::PointVerb, storage::StorageVerb, users::UserVerb,
};
use crate::{
    Outcome,
    args::examples,
    client::{Call, Client},
    terminal::{Cell, Table, output, output::DIM},
};

#[derive(Subcommand)]
pub enum ForServices {
    /// List the services, and the mods that may use each
    #[command(after_help = examples(&["modhost services"]))]
    Services,
    /// See, export and delete what a mod has stored
    #[command(subcommand)]
    Storage(StorageVerb),
    /// See, declare and run the application's extension points
    #[command(subcommand)]
    Points(PointVerb),
    /// Issue tokens for the application's users, and erase them
    #[command(subcommand)]
    Users(UserVerb),
    /// See, run and pause mods' scheduled jobs
    #[command(subcommand)]
    Jobs(JobVerb),
    /// Connect models for mods to use, and see what they spend
    #[command(subcommand)]
    Models(ModelVerb),
    /// See and pause the hooks that mods have around agents' tool calls
    #[command(subcommand)]
    Hooks(HookVerb),
    /// Emit an event to the mods that subscribe to it
    #[command(after_help = examples(&[r#"modhost emit order.paid '{"order": 7}' --id order-7-paid"#]))]
    Emit {
        /// The event's name
        name: String,
        /// Its payload; `-` reads it from standard input
        #[arg(value_name = "JSON", default_value = "null", allow_negative_numbers = true)]
        payload: String,
        /// With an id, emitting it again does nothing
        #[arg(long)]
        id: Option<String>,
    },
    /// See, retry and discard the events that mods have yet to take
    #[command(subcommand)]
    Deliveries(DeliveryVerb),
    /// See and delete the conversations that mods can read
    #[command(subcommand)]
    Conversations(ConversationVerb),
    /// Show or set the name and time zone that mods are told are yours
    #[command(after_help = examples(&["modhost operator --name 'Night shift' --timezone Europe/Lisbon"]))]
    Operator {
        /// What mods call you; empty for the default
        #[arg(long)]
        name: Option<String>,
        /// An IANA name, which cron jobs and daily budgets follow; empty for this machine's
        #[arg(long, value_name = "ZONE")]
        timezone: Option<String>,
    },
}

pub async fn run(client: &Client<'_>, verb: ForServices) -> Outcome {
    match verb {
        ForServices::Services => {
            client.show(Call::to(status_verbs::LIST_SERVICES, []), print_services).await.map(drop)
        }
        ForServices::Storage(verb) => storage::run(client, verb).await,
        ForServices::Points(verb) => points::run(client, verb).await,
        ForServices::Users(verb) => users::run(client, verb).await,
        ForServices::Jobs(verb) => jobs::run(client, verb).await,
        ForServices::Models(verb) => models::run(client, verb).await,
        ForServices::Hooks(verb) => hooks::run(client, verb).await,
        ForServices::Emit { name, payload, id } => events::emit(client, name, payload, id).await,
        ForServices::Deliveries(verb) => events::deliveries(client, verb).await,
        ForServices::Conversations(verb) => conversations::run(client, verb).await,
        ForServices::Operator { name: None, timezone: None } => {
            client.show(Call::to(operator_verbs::SHOW, []), print_operator).await.map(drop)
        }
        ForServices::Operator { name, timezone } => {
            let call = Call::to(operator_verbs::SET, []).json(&operator_verbs::Identity { name, timezone });
            client.show(call, print_operator).await.map(drop)
        }
    }
}

/// Reads every page, and prints them as one list: as JSON, or else through `show`.
async fn show_all<T: Serialize + DeserializeOwned, F: Serialize>(
    client: &Client<'_>,
    call: impl Fn() -> Call<Page<T>, NoBody, Paged<F>>,
    show: impl FnOnce(Vec<T>),
) -> Outcome {
    let mut items = Vec::new();
    let mut cursor = None::<String>;
    loop {
        let page: Page<T> = client.ask_quietly(call().page(cursor.as_deref())).await?;
        items.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    if client.global.json {
        output::json(&json!({"items": items, "nextCursor": null}).to_string())
    } else {
        show(items)
    }
    Ok(())
}

/// `otherwise` is printed in place of a table with no rows.
fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
    otherwise: &str,
) {
    let mut table = Table::with_header(&header);
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return output::note(otherwise);
    }
    rows.for_each(|row| table.row(row));
    table.print("");
}

fn brief(text: Option<&str>) -> Cell {
    modhost_protocol::text::shorten(text.unwrap_or_default(), 100).into()
}

fn print_services(ServiceList { services }: &ServiceList) {
    let rows = services.iter().map(|ServiceStatus { name, methods, mods }| {
        let from = methods
            .as_ref()
            .map_or("the host".into(), |methods| format!("the application: {}", methods.join(", ")));
        [
            name.into(),
            from.into(),
            if mods.is_empty() { Cell::styled("none", DIM) } else { mods.join(", ").into() },
        ]
    });
    print_table(["SERVICE", "FROM", "MODS"], rows, "There are no services.");
}

fn print_operator(operator: &OperatorInfo) {
    let mut table = Table::default();
    table.row(["Name".into(), (&operator.name).into()]);
    table.row(["Time zone".into(), (&operator.timezone).into()]);
    table.print("");
}
