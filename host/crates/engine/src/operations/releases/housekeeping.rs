//! In a fleet, removes this host's copies of what commands through other hosts have removed.

use std::{collections::HashSet, fs, sync::Arc, time::Duration};

use modhost_common::error::{Code, Result};
use modhost_protocol::ModId;
use modhost_store::Change;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::prune;
use crate::{data::folder, engine::Engine};

/// One command makes several changes, so a sweep waits this long after the first.
const HOUSEKEEPING_PAUSE: Duration = Duration::from_millis(500);

/// Until the host stops, removes its copies of what commands through other hosts have removed.
pub fn spawn_cleanup(engine: &Engine) {
    if engine.membership().is_none() {
        return;
    }
    let closing = engine.closing().clone();
    let folders = [engine.root().all_releases(), engine.root().all_data()];
    let names = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.file_name());
    let ids: HashSet<ModId> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    let changed = Arc::new((Mutex::new(ids), Notify::new()));
    let listener = Arc::clone(&changed);
    let own_engine = engine.clone();
    engine.store().on_change(move |change| {
        if let Change::Mod(id) | Change::Report(id) = change {
            listener.0.lock().insert(id.clone());
            listener.1.notify_one();
        }
    });
    tokio::spawn(closing.run_until_cancelled_owned(async move {
        loop {
            let ids = std::mem::take(&mut *changed.0.lock());
            for id in ids {
                if let Err(error) = clear_leftovers(&own_engine, &id).await
                    && error.code != Code::StoreUnavailable
                {
                    tracing::warn!("{id}: its old files were not removed: {error}");
                }
            }
            changed.1.notified().await;
            tokio::time::sleep(HOUSEKEEPING_PAUSE).await;
        }
    }));
}

async fn clear_leftovers(engine: &Engine, id: &ModId) -> Result<()> {
    let store = engine.store();
    let supervisor = engine.supervisor()?;
    // Keep the files of a mod that the store does not know, because the host may be using the wrong store.
    let Some(purges) = store.purges(id).await? else { return Ok(()) };
    let in_use = supervisor.observe(id).unwrap_or_default().releases_in_use;
    if in_use.is_empty() {
        folder::follow_purge(engine.context(), id, purges).await?;
    }
    let kept: Vec<_> =
        store.releases(id).await?.into_iter().map(|release| release.digest).chain(in_use).collect();
    let mut present = fs::read_dir(engine.root().releases(id)).into_iter().flatten().flatten();
    if present.any(|entry| !kept.iter().any(|digest| entry.file_name() == digest.as_str())) {
        let _lock = engine.lock(id.as_str()).await?;
        prune(engine, id).await?;
    }
    Ok(())
}
