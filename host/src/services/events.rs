//! Takes the embedding application's events in.

use modhost_protocol::{ModId, RawJson, services::check_name, text::excerpt};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Hub, conversations::check_label};
use crate::{
    error::{Code, Result},
    random,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// Such as `order.paid`.
    pub name: String,
    #[serde(default = "RawJson::null")]
    #[schema(value_type = Value)]
    pub payload: RawJson,
    /// With one, emitting it again within a week does nothing.
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Emitted {
    pub id: String,
    /// The mods for which it has been stored.
    pub subscribers: Vec<String>,
    /// Its id had been emitted before, so nothing was stored.
    pub replayed: bool,
}

impl Hub {
    /// Once it returns, the event is on disk for each subscriber.
    pub async fn emit(&self, Event { name, payload, id }: Event, subscribers: Vec<ModId>) -> Result<Emitted> {
        check_name(&name).map_err(|rule| {
            Code::InvalidArguments.because(format!("`{}` cannot name an event", excerpt(&name))).fix(rule)
        })?;
        let (id, limit) = (id.unwrap_or_else(random::hex::<12>), self.limits.event_bytes);
        check_label("an event's id", &id)?;
        if payload.as_str().len() > limit {
            return Err(Code::TooLarge
                .because(format!("an event's payload has at most {limit} bytes (limits.event_bytes)"))
                .fix("send an id, by which mods can ask for the rest"));
        }
        let is_new =
            self.store.add_event(&id, &name, payload.as_str(), &subscribers, self.limits.events).await?;
        self.events_changed.notify_one();
        Ok(Emitted {
            id,
            subscribers: subscribers.iter().filter(|_| is_new).map(ToString::to_string).collect(),
            replayed: !is_new,
        })
    }
}
