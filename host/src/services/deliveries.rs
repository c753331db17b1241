//! Brings each mod its events, one at a time, until it has taken them or their attempts are used up.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_protocol::{Caller, CallerKind, RawJson, services::wire::Delivery};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Hub,
    worker::{self, Claim, Worker},
};
use crate::{
    dispatch::{Dispatcher, Request},
    error::{Code, Error, Result},
    store::{PendingEvent, Store},
};

const FIRST_DELAY: Duration = Duration::from_secs(1);
/// How often a mod that is away, or a store that fails, is tried.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Courier {
    hub: Arc<Hub>,
    dispatcher: Arc<Dispatcher>,
    /// The mods to which this host is delivering.
    busy: Mutex<HashSet<String>>,
}

impl Worker for Courier {
    const WORK: &str = "events";

    fn changed(hub: &Hub) -> &Notify {
        &hub.events_changed
    }

    async fn sweep(self: &Arc<Self>) -> Result<Option<Timestamp>> {
        let (firsts, now) = (self.hub.store.first_deliveries().await?, Timestamp::now());
        let (due, later): (Vec<_>, Vec<_>) = firsts.into_iter().partition(|(_, time)| *time <= now);
        for (mod_id, _) in due.into_iter().filter(|(mod_id, _)| self.busy.lock().insert(mod_id.clone())) {
            self.hub.tasks.spawn(Arc::clone(self).drain(mod_id));
        }
        Ok(later.into_iter().map(|(_, time)| time).min())
    }
}

impl Courier {
    pub fn new(hub: &Arc<Hub>, dispatcher: &Arc<Dispatcher>) -> Arc<Self> {
        Arc::new(Self { hub: Arc::clone(hub), dispatcher: Arc::clone(dispatcher), busy: Mutex::default() })
    }

    async fn drain(self: Arc<Self>, mod_id: String) {
        let hub = &self.hub;
        while !hub.closing.is_cancelled() {
            match self.deliver_next(&mod_id).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(_) => _ = hub.closing.run_until_cancelled(tokio::time::sleep(PAUSE)).await,
            }
            break;
        }
        self.busy.lock().remove(&mod_id);
        hub.events_changed.notify_one();
    }

    /// False if none is due. An error is one that the next event would meet too.
    async fn deliver_next(&self, mod_id: &str) -> Result<bool> {
        let store = &self.hub.store;
        let Some(mut waiting) = store.due_delivery(mod_id).await? else { return Ok(false) };
        let attempts = waiting.attempts.saturating_add(1);
        let mut claimed =
            PendingEvent { attempts, next_attempt_at: Some(worker::lease_end()), ..waiting.clone() };
        if !store.change_delivery(&waiting, &claimed, true).await? {
            return Ok(true);
        }
        let Err(error) = worker::under_lease(store, &mut claimed, self.call(&waiting, attempts)).await else {
            return worker::record(&self.hub, || store.delete_deliveries(mod_id, Some(&waiting.id)))
                .await
                .map(|_| true);
        };
        waiting.error = Some(worker::cause(&error.message));
        if worker::never_arrived(&error) {
            return store.change_delivery(&claimed, &waiting, false).await.and(Err(error));
        }
        let is_hopeless =
            attempts as usize >= self.hub.limits.event_attempts || matches!(error.code, Code::NotFound(_));
        if is_hopeless {
            tracing::warn!(
                "{mod_id} has not taken the event {}; see `modhost deliveries list --failed`",
                waiting.name
            );
        }
        let next_attempt_at =
            (!is_hopeless).then(|| Timestamp::now() + worker::backoff(FIRST_DELAY, attempts));
        store
            .change_delivery(&claimed, &PendingEvent { attempts, next_attempt_at, ..waiting }, false)
            .await?;
        if is_hopeless && store.trim_failed_deliveries(mod_id, self.hub.limits.events).await? > 0 {
            tracing::warn!("{mod_id} has too many failed events (limits.events), so its oldest was dropped");
        }
        Ok(true)
    }

    async fn call(&self, event: &PendingEvent, attempt: u32) -> Result<()> {
        let payload = RawJson::from_slice(event.payload.as_bytes())
            .map_err(|why| Error::invalid_json("the payload", &why))?;
        let delivery = Delivery::new(event.id.clone(), event.name.clone(), attempt, event.time);
        let ticket = self.dispatcher.lane(&event.mod_id)?.admit()?;
        ticket
            .deliver_event(&Request::new(Caller::new(CallerKind::Application), None), delivery, payload)
            .await
            .map(drop)
    }
}

impl Claim for PendingEvent {
    async fn extend(&mut self, store: &Store, until: Timestamp) -> Result<bool> {
        let extended = Self { next_attempt_at: Some(until), ..self.clone() };
        store.change_delivery(self, &extended, true).await.inspect(|_| *self = extended)
    }
}
