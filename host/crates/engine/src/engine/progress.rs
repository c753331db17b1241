//! Progress lines from a slow verb, for a caller that listens for them.

use std::{pin::pin, sync::Arc};

use modhost_sandbox::logs::{Entry, ModLog};
use tokio::sync::{broadcast::error::RecvError, mpsc};

const BACKLOG: usize = 1024;

tokio::task_local! {
    static LISTENER: mpsc::Sender<String>;
}

/// The lines end when the work does. Those that are not read in time are dropped.
pub fn listen_to<F: Future>(work: F) -> (impl Future<Output = F::Output>, mpsc::Receiver<String>) {
    let (listener, lines) = mpsc::channel(BACKLOG);
    (LISTENER.scope(listener, work), lines)
}

/// Passes on what the host and an installer add to the mod's log during the work. What the mod prints stays there.
pub async fn showing<T>(log: &ModLog, work: impl Future<Output = T>) -> T {
    let Ok(listener) = LISTENER.try_with(Clone::clone) else { return work.await };
    let mut entries = log.follow();
    let mut work = pin!(work);
    let pass_on = |entry: Arc<Entry>| entry.pid.is_none().then(|| listener.try_send(entry.message.clone()));
    let outcome = loop {
        tokio::select! {
            outcome = &mut work => break outcome,
            entry = entries.recv() => match entry {
                Ok(entry) => _ = pass_on(entry),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => break work.await,
            },
        }
    };
    std::iter::from_fn(|| entries.try_recv().ok()).for_each(|entry| _ = pass_on(entry));
    outcome
}
