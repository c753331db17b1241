//! `modhost emit` and `modhost deliveries`.

use modhost_protocol::RawJson;
use serde::Deserialize;
use serde_json::json;

use super::{brief, print_table, show_all, when};
use crate::{
    cli::{
        Outcome,
        args::services::{DeliveryVerb, SomeEvents},
        client::{Call, Client},
        output::{self, BAD},
        table::Cell,
        tools::json_argument,
    },
    error::Error,
    mcp_wire::Fields,
    operator::Subscriber,
    services::Emitted,
    store::PendingEvent,
};

#[derive(Deserialize)]
struct Subscribers {
    subscribers: Vec<Subscriber>,
}

#[derive(Deserialize)]
struct Count {
    count: u64,
}

pub async fn emit(client: &Client<'_>, name: String, payload: String, id: Option<String>) -> Outcome {
    let payload = RawJson::from_slice(json_argument(payload)?.as_bytes())
        .map_err(|why| Error::invalid_json("the payload", &why))?;
    let event = Fields::default().with("name", &name).with("payload", &payload).with("id", &id);
    let Emitted { id, subscribers, replayed } =
        client.ask(Call::post(&["emit"]).body("application/json", event.to_bytes())).await?;
    output::note(&match subscribers.as_slice() {
        _ if replayed => format!("{id} has been emitted before, so nothing was done."),
        [] => format!("No enabled mod subscribes to {name}, so it goes nowhere."),
        some => format!("Emitted {id} to {}.", some.join(", ")),
    });
    Ok(())
}

pub async fn deliveries(client: &Client<'_>, verb: DeliveryVerb) -> Outcome {
    let (SomeEvents { id, event }, verb, done) = match verb {
        DeliveryVerb::List { id, failed } => {
            return show_all(
                client,
                || Call::get(&["deliveries"]).query("mod", id.as_ref()).query("failed", Some(failed)),
                print_events,
            )
            .await;
        }
        DeliveryVerb::Subscribers => {
            return client.show(Call::get(&["subscribers"]), print_subscribers).await.map(drop);
        }
        DeliveryVerb::Retry(events) => (events, "retry", "Queued"),
        DeliveryVerb::Discard(events) => (events, "discard", "Discarded"),
    };
    let Count { count } =
        client.ask(Call::post(&["mods", &id, "deliveries", verb]).json(&json!({"event": event}))).await?;
    output::note(&format!("{done} {count} of {id}'s events."));
    Ok(())
}

fn print_events(events: Vec<PendingEvent>) {
    let rows = events.iter().map(|each| {
        let next = each.next_attempt_at.map_or(Cell::styled("failed", BAD), |time| when(time).into());
        let [emitted, attempts] = [when(each.time), each.attempts.to_string()].map(Cell::from);
        [
            (&each.mod_id).into(),
            (&each.name).into(),
            (&each.id).into(),
            emitted,
            attempts,
            next,
            brief(each.error.as_deref()),
        ]
    });
    print_table(["MOD", "EVENT", "ID", "EMITTED", "ATTEMPTS", "NEXT", ""], rows, "There are none.");
}

fn print_subscribers(Subscribers { subscribers }: &Subscribers) {
    let rows = subscribers.iter().map(|each| [(&each.mod_id).into(), each.events.join(", ").into()]);
    print_table(["MOD", "EVENTS"], rows, "No enabled mod subscribes to an event.");
}
