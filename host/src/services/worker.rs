//! What running jobs and delivering events have in common: a loop that sleeps until work is due, and leases.

use std::{pin::pin, sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_protocol::text::shorten;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use super::Hub;
use crate::{
    error::{Code, Error, Result},
    store::Store,
};

/// The longest sleep. It covers another host's changes, and a clock that is set.
const POLL: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(5);
const HOMECOMING: Duration = Duration::from_secs(2);
const RECORD_AGAIN: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);
const MAX_ERROR_CHARACTERS: usize = 2000;

pub(super) trait Worker: Send + Sync + 'static {
    const WORK: &str;

    fn changed(hub: &Hub) -> &Notify;

    /// Begins what is due, and says when more will be.
    fn sweep(self: &Arc<Self>) -> impl Future<Output = Result<Option<Timestamp>>> + Send;
}

/// Work that this host has claimed in the store.
pub(super) trait Claim {
    /// False if it is no longer this host's.
    fn extend(&mut self, store: &Store, until: Timestamp) -> impl Future<Output = Result<bool>> + Send;
}

pub(super) async fn work<W: Worker>(hub: Arc<Hub>, worker: Arc<W>) {
    let mut was_failing = false;
    while !hub.closing.is_cancelled() {
        let swept = hub.store.unless_away(worker.sweep()).await;
        if let (Err(error), false) = (&swept, std::mem::replace(&mut was_failing, swept.is_err())) {
            tracing::warn!("{} have to wait: {error}", W::WORK);
        }
        if swept.is_err() && hub.store.fleet().is_some() {
            // What ended during an outage is recorded first, before its lease is taken for a dead host's.
            let homecoming = async { (hub.store.back().await, sleep(HOMECOMING).await) };
            hub.closing.run_until_cancelled(homecoming).await;
            continue;
        }
        let until = |next: Timestamp| Timestamp::now().duration_until(next).try_into().unwrap_or_default();
        tokio::select! {
            () = hub.closing.cancelled() => {}
            () = W::changed(&hub).notified() => {}
            () = sleep(swept.ok().flatten().map_or(POLL, until).min(POLL)) => {}
        }
    }
}

pub(super) fn lease_end() -> Timestamp {
    Timestamp::now() + LEASE
}

/// Keeps the claim while `call` runs. If it cannot, the call is cancelled before another host may take the work.
pub(super) async fn under_lease<T>(
    store: &Store,
    claim: &mut impl Claim,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (mut call, mut renewed) = (pin!(call), Instant::now());
    loop {
        if let Ok(outcome) = tokio::time::timeout(RENEWAL, &mut call).await {
            return outcome;
        }
        let (asked, last_chance) = (Instant::now(), renewed + LEASE - RENEWAL / 2);
        match timeout_at(last_chance, claim.extend(store, lease_end())).await {
            Ok(Ok(true)) => renewed = asked,
            Ok(Err(_)) if Instant::now() + RENEWAL < last_chance => {}
            _ => return Err(Code::OutcomeUnknown.because("the host lost its claim on it, and cancelled it")),
        }
    }
}

/// Records how work has ended, waiting out an outage: work whose end is not recorded may be done again.
pub(super) async fn record<T, F: Future<Output = Result<T>>>(hub: &Hub, write: impl Fn() -> F) -> Result<T> {
    loop {
        let error = match hub.store.unless_away(write()).await {
            Err(error) if error.code == Code::StoreUnavailable && hub.store.fleet().is_some() => error,
            outcome => return outcome,
        };
        let pause = async { (sleep(RECORD_AGAIN).await, hub.store.back().await) };
        if hub.abandoned.run_until_cancelled(pause).await.is_none() {
            return Err(error);
        }
    }
}

/// Such a failure uses up no attempt.
pub(super) fn never_arrived(error: &Error) -> bool {
    matches!(error.code, Code::ModUnavailable | Code::ModNotFound | Code::Overloaded)
}

/// The wait after this many attempts.
pub(super) fn backoff(first: Duration, attempts: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1))).min(MAX_BACKOFF)
}

/// Why an attempt failed, as it is stored.
pub(super) fn cause(message: &str) -> String {
    shorten(message, MAX_ERROR_CHARACTERS).to_string()
}
