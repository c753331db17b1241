//! Delivers each mod's events one at a time, until the mod has accepted them or their attempts are used up.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::error::{Code, Error, Result};
use modhost_engine::dispatch::{Dispatcher, Request};
use modhost_protocol::{Caller, CallerKind, RawJson, services::wire::Delivery};
use modhost_store::Store;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Events, queries, queries::PendingEvent};
use crate::{
    worker,
    worker::{Claim, Worker},
};

const FIRST_DELAY: Duration = Duration::from_secs(1);
/// The wait before an unavailable mod or a failing store is tried again.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) struct DeliveryWorker {
    events: Arc<Events>,
    dispatcher: Arc<Dispatcher>,
    /// The mods to which this host is delivering.
    busy: Mutex<HashSet<String>>,
}

impl Worker for DeliveryWorker {
    const WORK: &str = "events";

    fn changed(&self) -> &Notify {
        &self.events.events_changed
    }

    async fn sweep(self: &Arc<Self>) -> Result<Option<Timestamp>> {
        let firsts = queries::first_deliveries(&self.events.store).await?;
        let now = Timestamp::now();
        let (due, later): (Vec<_>, Vec<_>) = firsts.into_iter().partition(|(_, time)| *time <= now);
        for (mod_id, _) in due.into_iter().filter(|(mod_id, _)| self.busy.lock().insert(mod_id.clone())) {
            self.events.background.tasks.spawn(Arc::clone(self).drain(mod_id));
        }
        Ok(later.into_iter().map(|(_, time)| time).min())
    }
}

impl DeliveryWorker {
    pub fn new(events: &Arc<Events>, dispatcher: &Arc<Dispatcher>) -> Arc<Self> {
        Arc::new(Self {
            events: Arc::clone(events),
            dispatcher: Arc::clone(dispatcher),
            busy: Mutex::default(),
        })
    }

    async fn drain(self: Arc<Self>, mod_id: String) {
        let events = &self.events;
        while !events.background.closing.is_cancelled() {
            match self.deliver_next(&mod_id).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(_) => _ = events.background.closing.run_until_cancelled(tokio::time::sleep(PAUSE)).await,
            }
            break;
        }
        self.busy.lock().remove(&mod_id);
        events.events_changed.notify_one();
    }

    /// Returns false if no event is due. Fails only with an error that the next event would meet too.
    async fn deliver_next(&self, mod_id: &str) -> Result<bool> {
        let store = &self.events.store;
        let Some(mut waiting) = queries::due_delivery(store, mod_id).await? else { return Ok(false) };
        let attempts = waiting.attempts.saturating_add(1);
        let mut claimed =
            PendingEvent { attempts, next_attempt_at: Some(self.events.claim.end()), ..waiting.clone() };
        if !queries::change_delivery(store, &waiting, &claimed, true).await? {
            return Ok(true);
        }
        let Err(error) =
            worker::under_lease(store, self.events.claim, &mut claimed, self.call(&waiting, attempts)).await
        else {
            return worker::record(&self.events.store, &self.events.background, || {
                queries::delete_deliveries(store, mod_id, Some(&waiting.id))
            })
            .await
            .map(|_| true);
        };
        waiting.error = Some(worker::cause(&error.message));
        if worker::never_arrived(&error) {
            return queries::change_delivery(store, &claimed, &waiting, false).await.and(Err(error));
        }
        let is_hopeless = attempts as usize >= self.events.config.limits().event_attempts
            || matches!(error.code, Code::NotFound(_));
        if is_hopeless {
            tracing::warn!(
                "{mod_id} has not taken the event {}; see `modhost deliveries list --failed`",
                waiting.name
            );
        }
        let next_attempt_at =
            (!is_hopeless).then(|| Timestamp::now() + worker::backoff(FIRST_DELAY, attempts));
        queries::change_delivery(
            store,
            &claimed,
            &PendingEvent { attempts, next_attempt_at, ..waiting },
            false,
        )
        .await?;
        if is_hopeless
            && queries::trim_failed_deliveries(store, mod_id, self.events.config.limits().events).await? > 0
        {
            tracing::warn!("{mod_id} has too many failed events (limits.events), so its oldest was dropped");
        }
        Ok(true)
    }

    async fn call(&self, event: &PendingEvent, attempt: u32) -> Result<()> {
        let payload = RawJson::from_slice(event.payload.as_bytes())
            .map_err(|why| Error::invalid_json("the payload", &why))?;
        let delivery = Delivery::new(event.id.clone(), event.name.clone(), attempt, event.time);
        let request = Request::new(Caller::new(CallerKind::Application), None);
        let call_permit = self.dispatcher.for_mod(&event.mod_id)?.admit(&request)?;
        call_permit.deliver_event(&request, delivery, payload).await.map(drop)
    }
}

impl Claim for PendingEvent {
    async fn extend(&mut self, store: &Store, until: Timestamp) -> Result<bool> {
        let extended = Self { next_attempt_at: Some(until), ..self.clone() };
        queries::change_delivery(store, self, &extended, true).await.inspect(|_| *self = extended)
    }
}
