//! The service `events`: takes the embedding application's events in, and delivers them to the mods that subscribe.

mod deliveries;
mod queries;
pub mod verbs;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use modhost_common::{
    config::LiveConfig,
    error::{Code, Result},
    util::random,
};
use modhost_engine::{
    context::{Background, HostContext},
    dispatch::Dispatcher,
    engine::{Engine, HostService, verb::Verbs},
    instance::CheckedRegistrations,
};
use modhost_protocol::{
    ModId, RawJson,
    services::{check_name, wire::EVENTS},
    text::excerpt,
};
use modhost_store::{Change, Store};
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::Instant};
use utoipa::ToSchema;

use self::deliveries::DeliveryWorker;
pub use self::queries::PendingEvent;
use crate::{labels::check_label, worker, worker::ClaimLength};

#[derive(Serialize, Deserialize, ToSchema)]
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

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Subscriber {
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub events: Vec<String>,
}

pub struct Events {
    store: Store,
    config: LiveConfig,
    background: Background,
    claim: ClaimLength,
    events_changed: Notify,
}

#[async_trait]
impl HostService for Events {
    fn name(&self) -> Option<&str> {
        Some(EVENTS)
    }

    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }

    /// Tells the mods that keep a user's data elsewhere, such as in their folders.
    async fn user_erased(&self, engine: &Engine, id: &str) -> Result<()> {
        let payload = RawJson::from_value(&serde_json::json!({"id": id})).unwrap_or_else(|_| RawJson::null());
        self.emit(engine, Event { name: "user.erased".into(), payload, id: None }).await.map(drop)
    }

    async fn prepare(&self, _: &Engine) -> Result<()> {
        if self.store.is_fleet() { Ok(()) } else { queries::release_claims(&self.store).await }
    }

    fn start(self: Arc<Self>, _: &Engine, dispatcher: &Arc<Dispatcher>) {
        let listener = Arc::downgrade(&self);
        self.store.on_change(move |change| {
            // The mod may have been enabled, and its events wait while it is disabled.
            if let (Some(events), Change::Mod(_)) = (listener.upgrade(), change) {
                events.events_changed.notify_one();
            }
        });
        let deliveries = DeliveryWorker::new(&self, dispatcher);
        self.background.tasks.spawn(worker::work(self.store.clone(), self.background.clone(), deliveries));
    }
}

impl Events {
    pub fn new(context: &HostContext) -> Self {
        Self {
            store: context.store.clone(),
            config: context.config.clone(),
            background: context.background.clone(),
            claim: ClaimLength::of(&context.config.get()),
            events_changed: Notify::new(),
        }
    }

    pub async fn emit(&self, engine: &Engine, event: Event) -> Result<Emitted> {
        // A mod that is starting for the first time may be about to subscribe.
        for mod_dispatcher in engine.dispatcher().iter().flat_map(|dispatcher| dispatcher.mod_dispatchers()) {
            let view = mod_dispatcher.view();
            if view.standing.is_none() && view.services.iter().any(|name| name == EVENTS) {
                mod_dispatcher
                    .first_registrations(Instant::now() + view.timeouts.hold.min(Duration::from_secs(10)))
                    .await;
            }
        }
        let subscribers = engine
            .listening(|registered| registered.registrations.subscription(&event.name).map(drop))
            .await?;
        self.store_event(event, subscribers.into_iter().map(|(id, ())| id).collect()).await
    }

    pub async fn subscribers(&self, engine: &Engine) -> Result<Vec<Subscriber>> {
        let names = |registered: &CheckedRegistrations| {
            registered.registrations.events.iter().map(|each| each.name.clone()).collect::<Vec<_>>()
        };
        let all =
            engine.listening(|registered| Some(names(registered)).filter(|names| !names.is_empty())).await?;
        Ok(all.into_iter().map(|(id, events)| Subscriber { mod_id: id.to_string(), events }).collect())
    }

    /// Retries a mod's deliveries from their first attempt, or discards them. Without `event`, it acts on all of them.
    pub async fn settle_deliveries(
        &self,
        engine: &Engine,
        name: &str,
        event: Option<&str>,
        is_retry: bool,
    ) -> Result<u64> {
        let id = engine.installed_id(name).await?;
        let store = &self.store;
        let count = if is_retry {
            queries::retry_deliveries(store, id.as_str(), event).await?
        } else {
            queries::delete_deliveries(store, id.as_str(), event).await?
        };
        self.events_changed.notify_one();
        match event {
            Some(event) if count == 0 => Err(Code::NotFound("delivery_not_found")
                .because(format!("no event `{}` waits for `{id}`", excerpt(event)))
                .fix(format!("`modhost deliveries list {id}` shows those that do; it may be on its way"))),
            _ => Ok(count),
        }
    }

    /// Once it returns, the event is on disk for each subscriber.
    async fn store_event(
        &self,
        Event { name, payload, id }: Event,
        subscribers: Vec<ModId>,
    ) -> Result<Emitted> {
        check_name(&name).map_err(|rule| {
            Code::InvalidArguments.because(format!("`{}` cannot name an event", excerpt(&name))).fix(rule)
        })?;
        let id = id.unwrap_or_else(random::hex::<12>);
        let limit = self.config.limits().event_bytes;
        check_label("an event's id", &id)?;
        if payload.as_str().len() > limit {
            return Err(Code::TooLarge
                .because(format!("an event's payload has at most {limit} bytes (limits.event_bytes)"))
                .fix("send an id, by which mods can ask for the rest"));
        }
        let is_new = queries::add_event(
            &self.store,
            &id,
            &name,
            payload.as_str(),
            &subscribers,
            self.config.limits().events,
        )
        .await?;
        self.events_changed.notify_one();
        Ok(Emitted {
            id,
            subscribers: subscribers.iter().filter(|_| is_new).map(ToString::to_string).collect(),
            replayed: !is_new,
        })
    }
}
