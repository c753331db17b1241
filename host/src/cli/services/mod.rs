//! The commands for the services that mods use.

mod conversations;
mod events;
mod hooks;
mod jobs;
mod models;

use axum::http::Method;
use modhost_protocol::services::{OperatorInfo, Page};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Outcome,
    args::services::ForServices,
    client::{Call, Client},
    output::{self, DIM, when},
    table::{Cell, Table},
};
use crate::operator::ServiceStatus;

pub async fn run(client: &Client<'_>, verb: ForServices) -> Outcome {
    match verb {
        ForServices::Services => client.show(Call::get(&["services"]), print_services).await.map(drop),
        ForServices::Jobs(verb) => jobs::run(client, verb).await,
        ForServices::Models(verb) => models::run(client, verb).await,
        ForServices::Hooks(verb) => hooks::run(client, verb).await,
        ForServices::Emit { name, payload, id } => events::emit(client, name, payload, id).await,
        ForServices::Deliveries(verb) => events::deliveries(client, verb).await,
        ForServices::Conversations(verb) => conversations::run(client, verb).await,
        ForServices::Operator { name, timezone } => {
            let call = match (name, timezone) {
                (None, None) => Call::get(&["operator"]),
                (name, timezone) => {
                    Call::new(Method::PUT, &["operator"]).json(&json!({"name": name, "timezone": timezone}))
                }
            };
            client.show(call, print_operator).await.map(drop)
        }
    }
}

/// Reads every page, and prints them as one list: as JSON, or else through `show`.
async fn show_all<T: Serialize + DeserializeOwned>(
    client: &Client<'_>,
    call: impl Fn() -> Call,
    show: impl FnOnce(Vec<T>),
) -> Outcome {
    let (mut items, mut cursor) = (Vec::new(), None::<String>);
    loop {
        let page: Page<T> =
            client.ask_quietly(call().query("limit", Some(100)).query("cursor", cursor)).await?;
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

/// `otherwise` is said in place of a table with no rows.
fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
    otherwise: &str,
) {
    let (mut table, mut rows) = (Table::with_header(&header), rows.into_iter().peekable());
    if rows.peek().is_none() {
        return output::note(otherwise);
    }
    rows.for_each(|row| table.row(row));
    table.print("");
}

fn brief(text: Option<&str>) -> Cell {
    modhost_protocol::text::shorten(text.unwrap_or_default(), 100).into()
}

#[derive(Deserialize)]
struct ServiceList {
    services: Vec<ServiceStatus>,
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
