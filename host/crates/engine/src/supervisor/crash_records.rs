//! Writes crash records outside the mod's task, so that no restart waits for the disk.

use std::{sync::Arc, time::Duration};

use modhost_protocol::ModId;
use tokio::time::sleep;

use super::{Handle, Supervisor, observed::CrashRecord};

const RETRY: Duration = Duration::from_millis(200);

impl Supervisor {
    pub(super) fn record_crash(&self, id: &ModId, handle: &Arc<Handle>, record: CrashRecord) {
        let record = CrashRecord {
            host: self.membership.as_ref().map(|membership| membership.own.name.clone()),
            ..record
        };
        let store = self.context.store.clone();
        let closing = self.closing().clone();
        let permits = Arc::clone(&self.pending_crash_permits);
        let id = id.clone();
        let handle = Arc::clone(handle);
        handle.unwritten_crashes.send_modify(|count| *count += 1);
        self.tasks.spawn(async move {
            let json = serde_json::json!(record).to_string();
            let write = || store.unless_outage(store.add_crash(&id, record.time, &json));
            let mut written = write().await;
            handle.unwritten_crashes.send_modify(|count| *count -= 1);
            let permit = permits.try_acquire();
            while permit.is_ok() && written.as_ref().is_err_and(|error| error.is_outage) {
                let pause = async { (sleep(RETRY).await, store.wait_until_available().await) };
                if closing.run_until_cancelled(pause).await.is_none() {
                    break;
                }
                written = write().await;
            }
            written.unwrap_or_else(|error| tracing::warn!("{id}: its crash was not recorded: {error}"));
        });
    }

    /// Waits until every crash that has been observed is in the store.
    pub async fn crashes_written(&self, id: &ModId) {
        if let Some(handle) = self.handle(id) {
            _ = handle.unwritten_crashes.subscribe().wait_for(|count| *count == 0).await;
        }
    }
}
