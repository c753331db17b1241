//! `modhost emit` and `modhost deliveries`.

use clap::{Args, Subcommand};
use modhost_common::error::Error;
use modhost_protocol::RawJson;
use modhost_services::events::{
    Emitted, Event, PendingEvent, verbs as event_verbs,
    verbs::{Count, DeliveryFilter, Subscribers, WhichEvent},
};

use super::{brief, print_table, show_all};
use crate::{
    Outcome,
    args::examples,
    client::{Call, Client},
    mods::json_argument,
    terminal::{
        Cell, output,
        output::{BAD, when},
    },
};

#[derive(Args)]
pub struct SomeEvents {
    /// The mod's id
    pub id: String,
    /// An event's id [default: all of the mod's]
    pub event: Option<String>,
}

#[derive(Subcommand)]
pub enum DeliveryVerb {
    /// List the events that wait or have failed, oldest first
    #[command(after_help = examples(&["modhost deliveries list --failed"]))]
    List {
        /// The mod's id [default: all]
        id: Option<String>,
        /// Only those that have used up their attempts
        #[arg(long)]
        failed: bool,
    },
    /// List the enabled mods' subscriptions
    #[command(after_help = examples(&["modhost deliveries subscribers"]))]
    Subscribers,
    /// Try events again now, from their first attempt
    #[command(after_help = examples(&["modhost deliveries retry billing"]))]
    Retry(SomeEvents),
    /// Drop events, so that the mod never gets them
    #[command(after_help = examples(&["modhost deliveries discard billing order-7-paid"]))]
    Discard(SomeEvents),
}

pub async fn emit(client: &Client<'_>, name: String, payload: String, id: Option<String>) -> Outcome {
    let payload = RawJson::from_slice(json_argument(payload)?.as_bytes())
        .map_err(|why| Error::invalid_json("the payload", &why))?;
    let event = Event { name: name.clone(), payload, id };
    let Emitted { id, subscribers, replayed } =
        client.ask(Call::to(event_verbs::EMIT, []).json(&event)).await?;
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
            let filter = DeliveryFilter { mod_id: id, failed };
            return show_all(
                client,
                || Call::to(event_verbs::LIST_DELIVERIES, []).filter(&filter),
                print_events,
            )
            .await;
        }
        DeliveryVerb::Subscribers => {
            return client
                .show(Call::to(event_verbs::LIST_SUBSCRIBERS, []), print_subscribers)
                .await
                .map(drop);
        }
        DeliveryVerb::Retry(events) => (events, event_verbs::RETRY_DELIVERIES, "Queued"),
        DeliveryVerb::Discard(events) => (events, event_verbs::DISCARD_DELIVERIES, "Discarded"),
    };
    let Count { count } = client.ask(Call::to(verb, [&id]).json(&WhichEvent { event })).await?;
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
