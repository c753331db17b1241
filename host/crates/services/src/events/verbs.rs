//! The verbs for events and their deliveries.

use modhost_common::error::Result;
use modhost_engine::engine::Engine;
use modhost_engine::engine::verb::{Input, NoBody, Paged, Verb, Verbs};
use modhost_protocol::services::Page;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Emitted, Event, Events, Subscriber, queries, queries::PendingEvent};

pub const EMIT: Verb<0, Emitted, Event> = Verb::post("emit", "emit")
    .summary("Emit an event to the mods that subscribe to it.")
    .answers("The event is stored for each subscriber")
    .audit_as_traffic("emit");

pub const LIST_DELIVERIES: Verb<0, Page<PendingEvent>, NoBody, Paged<DeliveryFilter>> =
    Verb::get("list_deliveries", "deliveries")
        .summary("List the events that mods have yet to take.")
        .answers_as::<Deliveries>("The deliveries, oldest first");

pub const LIST_SUBSCRIBERS: Verb<0, Subscribers> = Verb::get("list_subscribers", "subscribers")
    .for_viewers()
    .summary("List the enabled mods' subscriptions.")
    .answers("The subscriptions, by mod");

pub const RETRY_DELIVERIES: Verb<1, Count, WhichEvent> =
    Verb::post("retry_deliveries", "mods/{id}/deliveries/retry")
        .summary("Try a mod's events again now, from their first attempt.")
        .answers("The number of events that will be tried again")
        .audit("deliveries.retry");

pub const DISCARD_DELIVERIES: Verb<1, Count, WhichEvent> =
    Verb::post("discard_deliveries", "mods/{id}/deliveries/discard")
        .summary("Drop events that a mod has yet to take.")
        .answers("The number of events that were dropped")
        .audit("deliveries.discard");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(EMIT, async |engine, Input { body, audit, .. }| {
            audit.set_subject(Some(body.name.clone()));
            engine.service::<Events>()?.emit(&engine, body).await
        })
        .add(LIST_DELIVERIES, async |engine, Input { query: Paged { filter, paging }, .. }| {
            let id = match &filter.mod_id {
                Some(name) => Some(engine.installed_id(name).await?),
                None => None,
            };
            queries::deliveries(engine.store(), id.as_ref(), filter.failed, &paging).await
        })
        .add(LIST_SUBSCRIBERS, async |engine, _| {
            Ok(Subscribers { subscribers: engine.service::<Events>()?.subscribers(&engine).await? })
        })
        .add(RETRY_DELIVERIES, async |engine, input| settle(&engine, input, true).await)
        .add(DISCARD_DELIVERIES, async |engine, input| settle(&engine, input, false).await)
}

async fn settle(engine: &Engine, input: Input<1, WhichEvent>, is_retry: bool) -> Result<Count> {
    let Input { path: [id], body: WhichEvent { event }, audit, .. } = input;
    audit.set_subject(event.clone());
    let count =
        engine.service::<Events>()?.settle_deliveries(engine, &id, event.as_deref(), is_retry).await?;
    audit.set_subject(event.or_else(|| Some(format!("all ({count})"))));
    Ok(Count { count })
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeliveryFilter {
    /// Only this mod's.
    #[serde(rename = "mod")]
    pub mod_id: Option<String>,
    /// Only those that have used up their attempts.
    #[serde(default)]
    pub failed: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Subscribers {
    pub subscribers: Vec<Subscriber>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WhichEvent {
    /// An event's id. Without it, all of the mod's.
    pub event: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Count {
    pub count: u64,
}

/// Describes a page of deliveries.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the protocol's type")]
struct Deliveries {
    items: Vec<PendingEvent>,
    next_cursor: Option<String>,
}
